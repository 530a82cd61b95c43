// The basic files of /dev.
#include "files.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/sysmacros.h>
#include <termios.h>

static const char zeros[64];
static char buffer[64];

CASE(they_are_character_devices) {
    const char *names[] = {[3] = "null", [5] = "zero", [7] = "full", "random", "urandom"};
    for (size_t minor = 0; minor < COUNT(names); minor++) {
        if (!names[minor]) continue;
        note("%s", names[minor]);
        char *path = format("/dev/%s", names[minor]);
        int fd = EXPECT_OK(open(path, O_RDWR | O_CREAT | O_TRUNC, 0));
        EXPECT(status_of(path).st_mode, S_IFCHR | 0666);
        EXPECT(status_of_fd(fd).st_rdev, makedev(1, minor));
        EXPECT(status_of_fd(fd).st_ino, status_of(path).st_ino);
        EXPECT(access(path, R_OK | W_OK), 0);
        EXPECT(poll(&(struct pollfd){fd, POLLIN}, 1, 0), 1);
        EXPECT_STR(link_target(format("/proc/self/fd/%d", fd)), path);
        EXPECT_TRUE(strstr(listing("/dev"), format(" %s ", names[minor])));
        EXPECT_TRUE(!isatty(fd));
    }
}

CASE(null) {
    int fd = MUST(open("/dev/null", O_RDWR));
    EXPECT(read(fd, buffer, 9), 0);
    EXPECT(SYS(write, fd, bad_pointer(), 9), 9);
    EXPECT(pwrite(fd, buffer, 9, 100), 9);
    EXPECT(lseek(fd, 100, SEEK_SET), 0);
    EXPECT_ERR(ioctl(fd, TCGETS, buffer), ENOTTY);
    EXPECT_ERR(fsync(fd), EINVAL);
    EXPECT_ERR(write(open("/dev/null", O_RDONLY), buffer, 1), EBADF);
    EXPECT_ERR(open("/dev/null", O_CREAT | O_EXCL, 0), EEXIST);
}

CASE(zero_and_full) {
    int zero = MUST(open("/dev/zero", O_RDWR)), full = MUST(open("/dev/full", O_RDWR));
    memset(buffer, 1, sizeof buffer);
    EXPECT(read(zero, buffer, 32), 32);
    EXPECT(read(full, buffer + 32, 32), 32);
    EXPECT_MEM(buffer, zeros, 64);
    EXPECT(write(zero, buffer, 9), 9);
    EXPECT_ERR(write(full, buffer, 9), ENOSPC);
    EXPECT_ERR(SYS(read, zero, bad_pointer(), 9), EFAULT);
}

CASE(random_bytes) {
    EXPECT(read(open("/dev/urandom", O_RDONLY), buffer, 16), 16);
    EXPECT(read(open("/dev/random", O_RDONLY), buffer + 16, 16), 16);
    EXPECT(SYS(getrandom, buffer + 32, 16, 0), 16);
    EXPECT(SYS(getrandom, buffer + 48, 16, GRND_NONBLOCK | GRND_RANDOM), 16);
    for (int i = 0; i < 4; i++) EXPECT_TRUE(memcmp(buffer + 16 * i, zeros, 16) && memcmp(buffer + 16 * i, buffer + 16 * ((i + 1) % 4), 16));
    EXPECT(SYS(getrandom, NULL, 0, GRND_INSECURE), 0);
    EXPECT_ERR(SYS(getrandom, buffer, 1, GRND_INSECURE | GRND_RANDOM), EINVAL);
    EXPECT_ERR(SYS(getrandom, buffer, 1, 8), EINVAL);
    EXPECT_ERR(SYS(getrandom, bad_pointer(), 1, 0), EFAULT);
}

CASE(the_standard_streams_by_name) {
    EXPECT_STR(link_target("/dev/stdin"), "/proc/self/fd/0");
    EXPECT_STR(link_target("/dev/fd"), "/proc/self/fd");
    EXPECT(write(open("/dev/stdout", O_WRONLY), "through /dev/stdout\n", 20), 20);
    MUST(dup2(open_with("file", "text"), 0));
    EXPECT_STR(read_file("/dev/stdin"), "text");
}

CASE(there_is_no_controlling_terminal) { EXPECT_ERR(open("/dev/tty", O_RDWR), ENXIO); }
