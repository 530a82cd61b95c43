// splice, tee, vmsplice and sendfile.
#include "streams.h"

#include <sys/sendfile.h>
#include <sys/socket.h>

CASE(splice_from_a_file) {
    struct pipe pipe = new_pipe(0);
    int fd = open_with("file", "abcdef");
    loff_t offset = 4;
    EXPECT(splice(fd, NULL, pipe.w, NULL, 2, SPLICE_F_MOVE), 2);
    EXPECT(splice(fd, &offset, pipe.w, NULL, 100, SPLICE_F_MORE), 2);
    EXPECT(offset, 6);
    EXPECT(lseek(fd, 0, SEEK_CUR), 2);
    EXPECT(splice(fd, &offset, pipe.w, NULL, 100, 0), 0);
    EXPECT_STR(take(pipe.r), "abef");
}

CASE(splice_to_a_file) {
    struct pipe pipe = new_pipe(0);
    int fd = open_with("file", "......");
    loff_t offset = 4;
    put(pipe.w, "abcde");
    EXPECT(splice(pipe.r, NULL, fd, NULL, 2, 0), 2);
    EXPECT(splice(pipe.r, NULL, fd, &offset, 100, 0), 3);
    EXPECT(offset, 7);
    EXPECT(lseek(fd, 0, SEEK_CUR), 2);
    EXPECT_STR(read_file("file"), "ab..cde");
}

CASE(splice_through_pipes_sockets_and_devices) {
    struct pipe one = new_pipe(0), two = new_pipe(0);
    int sockets[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    put(one.w, "drop:around");
    EXPECT(splice(one.r, NULL, MUST(open("/dev/null", O_WRONLY)), NULL, 5, 0), 5);
    EXPECT(splice(one.r, NULL, two.w, NULL, 100, 0), 6);
    EXPECT(splice(two.r, NULL, sockets[0], NULL, 100, 0), 6);
    EXPECT(splice(sockets[1], NULL, one.w, NULL, 100, 0), 6);
    EXPECT_STR(take(one.r), "around");
    MUST(close(one.w));
    EXPECT(splice(one.r, NULL, two.w, NULL, 100, 0), 0);
}

CASE(splice_errors) {
    struct pipe pipe = new_pipe(0);
    int fd = open_with("file", "abc");
    loff_t offset = 0;
    put(pipe.w, "abc");
    EXPECT(splice(BAD_FD, NULL, BAD_FD, NULL, 0, 0), 0);
    EXPECT_ERR(splice(BAD_FD, NULL, pipe.w, NULL, 1, 0), EBADF);
    EXPECT_ERR(splice(pipe.w, NULL, fd, NULL, 1, 0), EBADF);
    EXPECT_ERR(splice(fd, NULL, pipe.r, NULL, 1, 0), EBADF);
    EXPECT_ERR(splice(fd, NULL, fd, NULL, 1, 0), EINVAL);
    EXPECT_ERR(splice(pipe.r, NULL, pipe.w, NULL, 1, 0), EINVAL);
    EXPECT_ERR(splice(fd, NULL, pipe.w, NULL, 1, 0x100), EINVAL);
    EXPECT_ERR(splice(pipe.r, &offset, fd, NULL, 1, 0), ESPIPE);
    EXPECT_ERR(splice(fd, NULL, pipe.w, &offset, 1, 0), ESPIPE);
    EXPECT_ERR(splice(fd, bad_pointer(), pipe.w, NULL, 1, 0), EFAULT);
    EXPECT_ERR(splice(fd, &(loff_t){-1}, pipe.w, NULL, 1, 0), EINVAL);
    EXPECT_ERR(splice(pipe.r, NULL, MUST(open("file", O_WRONLY | O_APPEND)), NULL, 1, 0), EINVAL);
}

CASE(tee_copies_without_consuming) {
    struct pipe one = new_pipe(0), two = new_pipe(0);
    put(one.w, "abcdef");
    EXPECT(tee(one.r, two.w, 3, 0), 3);
    EXPECT(tee(one.r, two.w, 100, SPLICE_F_NONBLOCK), 6);
    EXPECT_ERR(tee(one.r, one.w, 1, 0), EINVAL);
    EXPECT_ERR(tee(one.r, open_with("file", ""), 1, 0), EINVAL);
    EXPECT_ERR(tee(one.r, two.w, 1, 0x100), EINVAL);
    EXPECT_ERR(tee(one.w, two.w, 1, 0), EBADF);
    EXPECT_STR(take(two.r), "abcabcdef");
    EXPECT_STR(take(one.r), "abcdef");
    MUST(close(one.w));
    EXPECT(tee(one.r, two.w, 1, 0), 0);
}

CASE(vmsplice_in_both_directions) {
    struct pipe pipe = new_pipe(0);
    char bytes[8] = "";
    struct iovec parts[] = {{"abc", 3}, {"de", 2}};
    EXPECT(vmsplice(pipe.w, parts, 2, 0), 5);
    EXPECT(vmsplice(pipe.r, &(struct iovec){bytes, sizeof bytes}, 1, 0), 5);
    EXPECT_STR(bytes, "abcde");
    EXPECT(vmsplice(pipe.w, parts, 0, 0), 0);
    EXPECT(vmsplice(pipe.w, &(struct iovec){pattern(PAGE), PAGE}, 1, SPLICE_F_GIFT), PAGE);
    EXPECT_ERR(vmsplice(open_with("file", ""), parts, 2, 0), EBADF);
    EXPECT_ERR(vmsplice(pipe.w, parts, 2, 0x100), EINVAL);
    EXPECT_ERR(SYS(vmsplice, pipe.w, parts, IOV_MAX + 1, 0), EINVAL);
    EXPECT_ERR(SYS(vmsplice, pipe.w, bad_pointer(), 1, 0), EFAULT);
    EXPECT_ERR(vmsplice(pipe.w, &(struct iovec){bad_pointer(), 1}, 1, 0), EFAULT);
}

// Tries each call with an empty source or a full target.
static void expect_each_to_fail(int flags, int error) {
    struct pipe empty = new_pipe(0), full = new_pipe(0), other = new_pipe(0);
    int fd = open_with("file", "abc");
    fill(full.w);
    EXPECT_ERR(splice(empty.r, NULL, fd, NULL, 1, flags), error);
    EXPECT_ERR(splice(fd, NULL, full.w, NULL, 1, flags), error);
    EXPECT_ERR(tee(empty.r, other.w, 1, flags), error);
    EXPECT_ERR(vmsplice(full.w, &(struct iovec){"x", 1}, 1, flags), error);
}

CASE(nonblocking_calls) { expect_each_to_fail(SPLICE_F_NONBLOCK, EAGAIN); }

CASE(interrupted_calls) {
    struct pest *pest = start_interrupts(0);
    expect_each_to_fail(0, EINTR);
    stop_pest(pest);
}

CASE(each_call_raises_sigpipe) {
    struct pipe source = new_pipe(0), broken = new_pipe(0);
    int fd = open_with("file", "abc");
    put(source.w, "x");
    MUST(close(broken.r));
    on_signal(SIGPIPE, count_signal, 0);
    EXPECT_ERR(splice(fd, NULL, broken.w, NULL, 1, 0), EPIPE);
    EXPECT_ERR(tee(source.r, broken.w, 1, 0), EPIPE);
    EXPECT_ERR(vmsplice(broken.w, &(struct iovec){"x", 1}, 1, 0), EPIPE);
    EXPECT_ERR(sendfile(broken.w, fd, NULL, 1), EPIPE);
    EXPECT(signal_count[SIGPIPE], 4);
}

CASE(sendfile_offsets) {
    int from = open_with("from", "abcdef"), to = open_with("to", "");
    struct pipe pipe = new_pipe(0);
    off_t offset = 3;
    EXPECT(sendfile(to, from, NULL, 2), 2);
    EXPECT(sendfile(to, from, &offset, 100), 3);
    EXPECT(offset, 6);
    EXPECT(sendfile(to, from, &offset, 100), 0);
    EXPECT_STR(read_file("to"), "abdef");
    EXPECT(sendfile(pipe.w, from, NULL, 100), 4);
    EXPECT_STR(take(pipe.r), "cdef");
}

CASE(sendfile_errors) {
    int from = open_with("from", "abcdef"), to = open_with("to", "");
    struct pipe pipe = new_pipe(0);
    put(pipe.w, "x");
    EXPECT_ERR(sendfile(BAD_FD, from, NULL, 1), EBADF);
    EXPECT_ERR(sendfile(to, MUST(open("from", O_WRONLY)), NULL, 1), EBADF);
    EXPECT_ERR(sendfile(MUST(open("to", O_RDONLY)), from, NULL, 1), EBADF);
    EXPECT_ERR(sendfile(MUST(open("to", O_WRONLY | O_APPEND)), from, NULL, 1), EINVAL);
    EXPECT_ERR(sendfile(to, from, &(off_t){-1}, 1), EINVAL);
    EXPECT_ERR(sendfile(to, from, bad_pointer(), 1), EFAULT);
    EXPECT_ERR(sendfile(to, pipe.r, &(off_t){0}, 1), ESPIPE);
    EXPECT_ERR(sendfile(to, pipe.r, NULL, 1), EINVAL);
}

CASE(sendfile_sends_a_large_file_to_a_socket) {
    int fd = open_with("file", ""), sockets[2];
    ASSERT(pwrite(fd, pattern(MIB), MIB, 0) == MIB);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    pid_t reader = SPAWN(MUST(close(sockets[0])); ASSERT(drain_pattern(sockets[1]) == MIB));
    EXPECT(sendfile(sockets[0], fd, NULL, 2 * MIB), MIB);
    MUST(close(sockets[0]));
    EXPECT(wait_status(reader), 0);
}
