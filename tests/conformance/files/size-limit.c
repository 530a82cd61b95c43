// RLIMIT_FSIZE binds what the guest writes to regular files, and nothing else.
#include "harness.h"
#include <linux/aio_abi.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

static void limit_to(rlim_t bytes) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_FSIZE, &limit));
    limit.rlim_cur = bytes;
    MUST(setrlimit(RLIMIT_FSIZE, &limit));
    on_signal(SIGXFSZ, count_signal, 0);
}

// How many have come since the last call.
static int signals(void) { return atomic_exchange(&signal_count[SIGXFSZ], 0); }

HELPER(reads_its_maps) { return strstr(read_file("/proc/self/maps"), "[stack]") ? 0 : 1; }

HELPER(writes) { return write(MUST(creat("new", 0644)), "x", 1); }

CASE(a_program_that_writes_no_file_runs_under_a_limit_of_zero) {
    limit_to(0);
    EXPECT(run_helper("reads_its_maps"), EXITED(0));
    EXPECT(write(MUST(open("/dev/null", O_WRONLY)), "x", 1), 1);
    EXPECT(write(MUST(open("/proc/self/comm", O_WRONLY)), "name", 4), 4);
    EXPECT_OK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    EXPECT(signals(), 0);
    EXPECT(run_helper("writes"), KILLED(SIGXFSZ));
}

CASE(writes_are_cut_and_then_refused) {
    int fd = open_with("f", "");
    limit_to(5);
    struct iovec parts[] = {{"ab", 2}, {"", 0}, {"cdef", 4}, {"gh", 2}};
    EXPECT(write(fd, "0", 1), 1);
    EXPECT(writev(fd, parts, 4), 4);
    EXPECT(lseek(fd, 0, SEEK_CUR), 5);
    EXPECT_STR(read_file("f"), "0abcd");
    EXPECT(pwrite(fd, "XYZ", 3, 3), 2);
    EXPECT(write(fd, "", 0), 0);
    EXPECT_ERR(pwrite(MUST(open("f", O_RDONLY)), "x", 1, 9), EBADF);
    EXPECT(signals(), 0);
    EXPECT_ERR(write(fd, "x", 1), EFBIG);
    EXPECT_ERR(pwritev2(fd, parts, 4, 0, RWF_APPEND), EFBIG);
    EXPECT_ERR(pwrite(MUST(open("f", O_WRONLY | O_APPEND)), "x", 1, 0), EFBIG);
    EXPECT_ERR(pwrite(MUST(memfd_create("m", 0)), "x", 1, 5), EFBIG);
    EXPECT(signals(), 4);
    EXPECT_STR(read_file("f"), "0abXY");
}

CASE(a_file_may_shrink_but_not_grow_beyond_it) {
    int fd = open_with("f", "0123456789");
    limit_to(5);
    EXPECT(ftruncate(fd, 9), 0);
    EXPECT(truncate("f", 8), 0);
    EXPECT(fallocate(fd, 0, 0, 8), 0);
    EXPECT_ERR(truncate(".", 9), EISDIR);
    EXPECT(signals(), 0);
    EXPECT_ERR(ftruncate(fd, 9), EFBIG);
    EXPECT_ERR(truncate("f", 9), EFBIG);
    EXPECT_ERR(fallocate(fd, 0, 4, 5), EFBIG);
    EXPECT(signals(), 3);
}

CASE(copies_between_fds_stop_at_it) {
    int from = open_with("from", "0123456789"), to = open_with("to", ""), ends[2];
    MUST(pipe(ends));
    limit_to(5);
    EXPECT(sendfile(to, from, &(off_t){5}, 100), 5);
    EXPECT(sendfile(to, from, &(off_t){10}, 100), 0);
    EXPECT(copy_file_range(from, &(off_t){0}, to, &(off_t){3}, 100, 0), 2);
    EXPECT(signals(), 0);
    EXPECT_ERR(sendfile(to, from, NULL, 1), EFBIG);
    EXPECT_ERR(copy_file_range(from, NULL, to, NULL, 1, 0), EFBIG);
    EXPECT(signals(), 2);
    EXPECT_ERR(splice(ends[0], NULL, to, NULL, 9, SPLICE_F_NONBLOCK), EAGAIN);
    MUST(write(ends[1], "abc", 3));
    EXPECT(splice(ends[0], NULL, to, &(off_t){4}, 9, 0), 1);
    EXPECT(signals(), 1);
    EXPECT_ERR(splice(ends[0], NULL, to, NULL, 9, 0), EFBIG);
    EXPECT(signals(), 1);
    EXPECT_STR(read_file("to"), "5670a");
}

static long write_later(aio_context_t context, int fd, off_t offset) {
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd,
                           .aio_buf = (uintptr_t) "abcd", .aio_nbytes = 4, .aio_offset = offset};
    struct io_event event;
    MUST(SYS(io_submit, context, 1, &(struct iocb *){&request}));
    MUST(SYS(io_getevents, context, 1, 1, &event, NULL));
    return event.res;
}

CASE(asynchronous_writes_stop_at_it) {
    aio_context_t context = 0;
    NEEDS(SYS(io_setup, 1, &context) == 0);
    int fd = open_with("f", "");
    limit_to(5);
    EXPECT(write_later(context, fd, 0), 4);
    EXPECT(write_later(context, fd, 3), 2);
    EXPECT(write_later(context, fd, 5), -EFBIG);
    EXPECT(signals(), 1);
    EXPECT_STR(read_file("f"), "abcab");
}
