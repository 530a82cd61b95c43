// Reading, writing, seeking, resizing and copying regular files.
#include "files.h"

#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <termios.h>

static char buffer[2 * PAGE];

static long offset_of(int fd) { return lseek(fd, 0, SEEK_CUR); }

CASE(read_and_write_move_the_offset) {
    int fd = open_with("file", "abcdef");
    EXPECT(read(fd, buffer, 2), 2);
    EXPECT(write(fd, "X", 1), 1);
    EXPECT(read(fd, buffer + 2, 99), 3);
    EXPECT(read(fd, buffer, 99), 0);
    EXPECT_STR(buffer, "abdef");
    EXPECT_STR(read_file("file"), "abXdef");
}

CASE(pread_and_pwrite_leave_the_offset) {
    int fd = open_with("file", "abc");
    EXPECT(pwrite(fd, "X", 1, 5), 1);
    EXPECT(pread(fd, buffer, 99, 1), 5);
    EXPECT_MEM(buffer, "bc\0\0X", 5);
    EXPECT(pread(fd, buffer, 1, 99), 0);
    EXPECT(offset_of(fd), 0);
    EXPECT(pwrite(fd, "Y", 1, 5L << 30), 1);
    EXPECT(status_of_fd(fd).st_size, (5L << 30) + 1);
}

CASE(errors) {
    int fd = open_with("file", "abc"), directory = new_directory("directory");
    EXPECT_ERR(SYS(read, BAD_FD, bad_pointer(), 1), EBADF);
    EXPECT_ERR(SYS(write, -1, buffer, 0), EBADF);
    EXPECT_ERR(SYS(read, fd, bad_pointer(), 1), EFAULT);
    EXPECT_ERR(SYS(write, fd, bad_pointer(), 1), EFAULT);
    EXPECT(SYS(read, fd, NULL, 0), 0);
    EXPECT(SYS(write, fd, NULL, 0), 0);
    EXPECT_ERR(SYS(read, fd, buffer, -1L), EFAULT);
    EXPECT_ERR(read(directory, buffer, 1), EISDIR);
    EXPECT_ERR(write(directory, buffer, 1), EBADF);
    EXPECT_ERR(pread(BAD_FD, buffer, 1, -1), EINVAL);
    EXPECT_ERR(pwrite(fd, buffer, 1, -1), EINVAL);
    EXPECT_ERR(pread(fd, buffer, 2, LONG_MAX), EINVAL);
    EXPECT_ERR(pwrite(1, buffer, 1, 0), ESPIPE);
    EXPECT(offset_of(fd), 0);
}

CASE(a_buffer_that_ends_early_gives_a_short_count) {
    int fd = open_with("file", "");
    MUST(pwrite(fd, buffer, sizeof buffer, 0));
    EXPECT(SYS(read, fd, before_guard(PAGE), 2 * PAGE), PAGE);
    EXPECT(SYS(write, fd, before_guard(PAGE), 2 * PAGE), PAGE);
    EXPECT(SYS(pread64, fd, before_guard(1), PAGE, 2 * PAGE - 1), 1);
}

CASE(vectors) {
    int fd = open_with("file", "");
    struct iovec out[] = {{"ab", 2}, {NULL, 0}, {"cde", 3}}, in[] = {{buffer + 3, 1}, {buffer, 3}};
    EXPECT(writev(fd, out, 3), 5);
    EXPECT(SYS(pwritev, fd, out, 1, 6), 2);
    EXPECT(SYS(preadv, fd, in, 2, 1), 4);
    EXPECT_STR(buffer, "cdeb");
    EXPECT(readv(fd, in, 2), 3);
    EXPECT_MEM(buffer, "abe", 4);
    EXPECT(readv(fd, NULL, 0), 0);
    static struct iovec many[IOV_MAX + 1];
    for (int i = 0; i <= IOV_MAX; i++) many[i] = (struct iovec){"x", 1};
    EXPECT(writev(fd, many, IOV_MAX), IOV_MAX);
    EXPECT_ERR(writev(fd, many, IOV_MAX + 1), EINVAL);
}

CASE(vector_errors) {
    int fd = open_with("file", "abcd");
    struct iovec good_then_bad[] = {{buffer, 2}, {bad_pointer(), 2}}, negative[] = {{buffer, -1}, {buffer, 1}};
    EXPECT_ERR(SYS(readv, BAD_FD, bad_pointer(), 1), EBADF);
    EXPECT_ERR(SYS(readv, fd, bad_pointer(), 1), EFAULT);
    EXPECT_ERR(SYS(readv, fd, good_then_bad, -1), EINVAL);
    EXPECT_ERR(readv(fd, negative, 2), EINVAL);
    EXPECT_ERR(readv(fd, good_then_bad + 1, 1), EFAULT);
    EXPECT(readv(fd, good_then_bad, 2), 2);
    EXPECT_ERR(SYS(preadv, fd, good_then_bad, 1, -1), EINVAL);
}

CASE(preadv2_and_pwritev2) {
    int fd = open_with("file", "abc");
    struct iovec in = {buffer, 2}, out = {"X", 1};
    EXPECT(SYS(preadv2, fd, &in, 1, -1, 0, 0), 2);
    EXPECT(SYS(pwritev2, fd, &out, 1, 0, 0, RWF_APPEND), 1);
    EXPECT(SYS(pwritev2, fd, &out, 1, -1, 0, RWF_DSYNC), 1);
    EXPECT(offset_of(fd), 3);
    EXPECT_STR(read_file("file"), "abXX");
    EXPECT_ERR(SYS(preadv2, fd, &in, 1, -2, 0, 0), EINVAL);
    EXPECT_ERR(SYS(preadv2, fd, &in, 1, 0, 0, 1 << 30), EOPNOTSUPP);
}

CASE(lseek) {
    int fd = open_with("file", "abcdef");
    EXPECT(lseek(fd, 2, SEEK_SET), 2);
    EXPECT(lseek(fd, -1, SEEK_CUR), 1);
    EXPECT(lseek(fd, 10, SEEK_END), 16);
    EXPECT(status_of_fd(fd).st_size, 6);
    EXPECT_ERR(lseek(fd, -7, SEEK_END), EINVAL);
    EXPECT_ERR(lseek(fd, 0, 5), EINVAL);
    EXPECT_ERR(lseek(BAD_FD, 0, 5), EBADF);
    EXPECT_ERR(lseek(1, 0, SEEK_CUR), ESPIPE);
    EXPECT(offset_of(fd), 16);
    EXPECT(lseek(fd, 1, SEEK_DATA), 1);
    EXPECT(lseek(fd, 1, SEEK_HOLE), 6);
    EXPECT_ERR(lseek(fd, 6, SEEK_DATA), ENXIO);
}

CASE(truncate) {
    int fd = open_with("file", "abcdef");
    MUST(symlink("file", "link") + lseek(fd, 5, SEEK_SET));
    EXPECT(ftruncate(fd, 2), 0);
    EXPECT(truncate("link", 4), 0);
    EXPECT(pread(fd, buffer, 9, 0), 4);
    EXPECT_MEM(buffer, "ab\0", 4);
    EXPECT(offset_of(fd), 5);
    EXPECT_ERR(ftruncate(fd, -1), EINVAL);
    EXPECT_ERR(ftruncate(open("file", O_RDONLY), 0), EINVAL);
    EXPECT_ERR(ftruncate(BAD_FD, 0), EBADF);
    EXPECT_ERR(ftruncate(1, 0), EINVAL);
    EXPECT_ERR(truncate(".", 0), EISDIR);
    EXPECT_ERR(truncate("missing", 0), ENOENT);
    EXPECT_ERR(truncate("missing", -1), EINVAL);
    EXPECT_ERR(truncate("/dev/null", 0), EINVAL);
}

CASE(fallocate) {
    int fd = open_with("file", "abcdef");
    EXPECT(fallocate(fd, 0, 0, 100), 0);
    EXPECT(fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, 9000), 0);
    EXPECT(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2), 0);
    EXPECT(read(fd, buffer, sizeof buffer), 100);
    EXPECT_MEM(buffer, "a\0\0def", 7);
    RECORD(fallocate(fd, FALLOC_FL_ZERO_RANGE, 0, 1));
    EXPECT_ERR(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
    EXPECT_ERR(fallocate(fd, 1 << 20, 0, 1), EOPNOTSUPP);
    EXPECT_ERR(fallocate(fd, 0, 0, 0), EINVAL);
    EXPECT_ERR(fallocate(open("file", O_RDONLY), 0, 0, 1), EBADF);
    EXPECT_ERR(fallocate(1, 0, 0, 1), ESPIPE);
}

CASE(rlimit_fsize) {
    int fd = open_with("file", "");
    on_signal(SIGXFSZ, count_signal, 0);
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){10, 10}));
    EXPECT(write(fd, buffer, 20), 10);
    EXPECT(signal_count[SIGXFSZ], 0);
    EXPECT_ERR(write(fd, buffer, 1), EFBIG);
    EXPECT_ERR(ftruncate(fd, 11), EFBIG);
    EXPECT(signal_count[SIGXFSZ], 2);
}

CASE(syncing_and_advice) {
    int fd = open_with("file", "abc");
    EXPECT(fsync(fd), 0);
    EXPECT(fdatasync(fd), 0);
    EXPECT(fsync(open(".", O_RDONLY)), 0);
    EXPECT(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE), 0);
    EXPECT(readahead(fd, 0, PAGE), 0);
    for (int advice = POSIX_FADV_NORMAL; advice <= POSIX_FADV_NOREUSE; advice++) EXPECT(SYS(fadvise64, fd, 0, 0, advice), 0);
    EXPECT_ERR(fsync(1), EINVAL);
    EXPECT_ERR(fdatasync(BAD_FD), EBADF);
    EXPECT_ERR(syncfs(BAD_FD), EBADF);
    EXPECT_ERR(sync_file_range(fd, 0, 0, 8), EINVAL);
    EXPECT_ERR(readahead(1, 0, PAGE), EBADF);
    EXPECT_ERR(SYS(fadvise64, fd, 0, 0, 99), EINVAL);
    EXPECT_ERR(SYS(fadvise64, 1, 0, 0, 0), ESPIPE);
}

CASE(copy_file_range_and_sendfile) {
    int from = open_with("from", "abcdef"), to = open_with("to", "");
    off_t source = 4, target = 2;
    EXPECT(copy_file_range(from, NULL, to, NULL, 2, 0), 2);
    EXPECT(copy_file_range(from, &source, to, &target, 99, 0), 2);
    EXPECT_TRUE(source == 6 && target == 4 && offset_of(from) == 2 && offset_of(to) == 2);
    EXPECT_STR(read_file("to"), "abef");
    source = 1;
    EXPECT(sendfile(to, from, &source, 1), 1);
    EXPECT(sendfile(to, from, NULL, 99), 4);
    EXPECT(source, 2);
    EXPECT_STR(read_file("to"), "abbcdef");
    EXPECT_ERR(copy_file_range(from, NULL, to, NULL, 1, 1), EINVAL);
    EXPECT_ERR(copy_file_range(from, NULL, 1, NULL, 1, 0), EINVAL);
    EXPECT_ERR(copy_file_range(from, bad_pointer(), to, NULL, 1, 0), EFAULT);
    EXPECT_ERR(copy_file_range(from, NULL, open("to", O_WRONLY | O_APPEND), NULL, 1, 0), EBADF);
    EXPECT_ERR(sendfile(open("to", O_RDONLY), from, NULL, 1), EBADF);
}

CASE(ioctls_on_a_file) {
    int fd = open_with("file", "abc"), count = 0;
    EXPECT(ioctl(fd, FIONREAD, &count), 0);
    EXPECT(count, 3);
    EXPECT(ioctl(fd, FIONBIO, &count), 0);
    EXPECT(fcntl(fd, F_GETFL) & O_NONBLOCK, O_NONBLOCK);
    EXPECT(ioctl(fd, FIOCLEX), 0);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(ioctl(fd, FIONCLEX), 0);
    EXPECT(fcntl(fd, F_GETFD), 0);
    EXPECT_ERR(ioctl(fd, FIONREAD, bad_pointer()), EFAULT);
    EXPECT_ERR(ioctl(fd, TCGETS, buffer), ENOTTY);
    EXPECT_ERR(ioctl(fd, TIOCGWINSZ, buffer), ENOTTY);
    EXPECT_ERR(ioctl(fd, 0x12345678, buffer), ENOTTY);
    EXPECT_ERR(ioctl(BAD_FD, TCGETS, buffer), EBADF);
}

CASE(sync_cannot_fail) {
    EXPECT(SYS(sync), 0);
}
