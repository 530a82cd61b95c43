// Native asynchronous I/O.
#include "streams.h"

#include <linux/aio_abi.h>
#include <sys/eventfd.h>

static aio_context_t new_context(void) {
    aio_context_t context = 0;
    MUST(SYS(io_setup, 8, &context));
    return context;
}

static long submit(aio_context_t context, struct iocb *request) { return SYS(io_submit, context, 1, &request); }

// Submits a request and yields its result.
static long complete(aio_context_t context, struct iocb request) {
    struct io_event event;
    MUST(submit(context, &request));
    ASSERT(SYS(io_getevents, context, 1, 1, &event, NULL) == 1);
    ASSERT(event.obj == (uintptr_t)&request && event.data == request.aio_data);
    return event.res;
}

#define REQUEST(command, fd, buffer, len, ...) \
    ((struct iocb){.aio_lio_opcode = IOCB_CMD_##command, .aio_fildes = fd, .aio_buf = (uintptr_t)(buffer), \
                   .aio_nbytes = len, __VA_ARGS__})

CASE(reads_writes_and_syncs) {
    aio_context_t context = new_context();
    int fd = MUST(dup2(open_with("file", "......"), 77));
    char bytes[8] = "";
    struct iovec parts[] = {{bytes + 4, 2}, {bytes, 4}};
    EXPECT(complete(context, REQUEST(PWRITE, fd, "ab", 2, .aio_offset = 1, .aio_data = 42)), 2);
    EXPECT(complete(context, REQUEST(PREAD, fd, bytes, 7, .aio_data = -1)), 6);
    EXPECT_STR(bytes, ".ab...");
    EXPECT(complete(context, REQUEST(PREADV, fd, parts, 2)), 6);
    EXPECT_STR(bytes, "b....a");
    EXPECT(complete(context, REQUEST(PWRITEV, fd, parts, 1, .aio_rw_flags = RWF_APPEND)), 2);
    EXPECT(complete(context, REQUEST(FSYNC, fd, 0, 0)), 0);
    EXPECT(complete(context, REQUEST(FDSYNC, fd, 0, 0)), 0);
    EXPECT_STR(read_file("file"), ".ab....a");
    EXPECT(SYS(io_destroy, context), 0);
    EXPECT_ERR(SYS(io_destroy, context), EINVAL);
}

CASE(an_eventfd_counts_completions) {
    int counter = MUST(dup2(MUST(eventfd(0, 0)), 78)), fd = open_with("file", "");
    eventfd_t count;
    EXPECT(complete(new_context(), REQUEST(PWRITE, fd, "a", 1, .aio_flags = IOCB_FLAG_RESFD, .aio_resfd = counter)), 1);
    MUST(eventfd_read(counter, &count));
    EXPECT(count, 1);
}

CASE(a_poll_waits_and_can_be_cancelled) {
    aio_context_t context = new_context();
    struct pipe pipe = new_pipe(0);
    struct iocb request = REQUEST(POLL, pipe.r, POLLIN, 0);
    struct io_event event;
    EXPECT(submit(context, &request), 1);
    EXPECT(SYS(io_getevents, context, 1, 1, &event, &(struct timespec){.tv_nsec = MS}), 0);
    EXPECT_ERR(SYS(io_cancel, context, &request, &event), EINPROGRESS);
    EXPECT(SYS(io_getevents, context, 1, 1, &event, NULL), 1);
    EXPECT(event.obj, &request);
    EXPECT_ERR(SYS(io_cancel, context, &request, &event), EINVAL);
    put(pipe.w, "x");
    EXPECT(complete(context, request) & POLLIN, POLLIN);
}

CASE(a_signal_ends_a_wait) {
    aio_context_t context = new_context();
    struct io_event event;
    sigset_t none;
    sigemptyset(&none);
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    MUST(raise(SIGUSR1));
    uintptr_t mask[] = {(uintptr_t)&none, 8}, wrong_size[] = {(uintptr_t)&none, 4};
    EXPECT_ERR(SYS(io_pgetevents, context, 1, 1, &event, NULL, wrong_size), EINVAL);
    EXPECT_ERR(SYS(io_pgetevents, context, 1, 1, &event, NULL, mask), EINTR);
    EXPECT(signal_count[SIGUSR1], 1);
}

CASE(errors) {
    aio_context_t context = new_context(), unset = 0;
    int fd = open_with("file", "");
    struct iocb good = REQUEST(FSYNC, fd, 0, 0), bad = REQUEST(FSYNC, BAD_FD, 0, 0), *both[] = {&good, &bad};
    struct io_event event;
    EXPECT_ERR(SYS(io_setup, 1, &context), EINVAL);
    EXPECT_ERR(SYS(io_setup, 0, &unset), EINVAL);
    EXPECT_ERR(SYS(io_setup, 1, bad_pointer()), EFAULT);
    EXPECT_ERR(submit(0, &good), EINVAL);
    EXPECT_ERR(submit(context, &bad), EBADF);
    EXPECT_ERR(submit(context, bad_pointer()), EFAULT);
    EXPECT_ERR(submit(context, &REQUEST(NOOP, fd, 0, 0)), EINVAL);
    EXPECT_ERR(SYS(io_submit, context, -1, both), EINVAL);
    EXPECT(SYS(io_submit, context, 2, both), 1);
    EXPECT_ERR(SYS(io_getevents, context, 2, 1, &event, NULL), EINVAL);
    EXPECT_ERR(SYS(io_getevents, context, 1, 1, bad_pointer(), NULL), EFAULT);
    EXPECT(IN_CHILD(EXPECT_ERR(submit(context, &good), EINVAL)), 0);
}
