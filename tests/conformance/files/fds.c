// The fd table: dup, close and fcntl.
#include "files.h"

CASE(duplicates_share_offset_and_status_but_not_cloexec) {
    write_file("file", "abc");
    int fd = MUST(open("file", O_RDWR | O_CLOEXEC)), copy = dup(fd), apart = open("file", O_RDWR);
    MUST(lseek(fd, 2, SEEK_SET) + fcntl(fd, F_SETFL, O_APPEND));
    EXPECT(fcntl(copy, F_GETFD), 0);
    EXPECT(close(fd), 0);
    EXPECT(lseek(copy, 0, SEEK_CUR), 2);
    EXPECT(fcntl(copy, F_GETFL) & O_APPEND, O_APPEND);
    EXPECT(lseek(apart, 0, SEEK_CUR), 0);
    EXPECT(fcntl(apart, F_GETFL) & O_APPEND, 0);
}

CASE(dup2_and_dup3) {
    int one = open_with("one", "1"), two = open_with("two", "22");
    EXPECT(dup3(one, 500, O_CLOEXEC), 500);
    EXPECT(dup2(500, 500), 500);
    EXPECT(fcntl(500, F_GETFD), FD_CLOEXEC);
    EXPECT_ERR(dup2(BAD_FD, 500), EBADF);
    EXPECT(status_of_fd(500).st_size, 1);
    EXPECT(dup2(two, 500), 500);
    EXPECT(status_of_fd(500).st_size, 2);
    EXPECT(fcntl(500, F_GETFD), 0);
    EXPECT_ERR(dup(BAD_FD), EBADF);
    EXPECT_ERR(dup2(BAD_FD, BAD_FD), EBADF);
    EXPECT_ERR(dup2(one, -1), EBADF);
    EXPECT_ERR(dup2(one, INT_MAX), EBADF);
    EXPECT_ERR(dup3(one, one, 0), EINVAL);
    EXPECT_ERR(dup3(one, 9, O_NONBLOCK), EINVAL);
}

CASE(f_dupfd) {
    EXPECT(fcntl(0, F_DUPFD, 0), 3);
    EXPECT(fcntl(0, F_DUPFD, 70), 70);
    EXPECT(fcntl(0, F_DUPFD_CLOEXEC, 70), 71);
    EXPECT(fcntl(71, F_GETFD), FD_CLOEXEC);
    EXPECT_ERR(fcntl(0, F_DUPFD, -1), EINVAL);
    EXPECT_ERR(fcntl(0, F_DUPFD, INT_MAX), EINVAL);
    EXPECT_ERR(fcntl(0, 9999), EINVAL);
    EXPECT_ERR(fcntl(BAD_FD, 9999), EBADF);
}

CASE(only_some_flags_can_be_set) {
    int fd = open_with("file", "abc"), before = fcntl(fd, F_GETFL);
    EXPECT(fcntl(fd, F_SETFL, O_WRONLY | O_TRUNC | O_SYNC | O_CLOEXEC | O_NONBLOCK | O_APPEND | O_NOATIME), 0);
    EXPECT(fcntl(fd, F_GETFL), before | O_NONBLOCK | O_APPEND | O_NOATIME);
    EXPECT(write(fd, "d", 1), 1);
    EXPECT_STR(read_file("file"), "abcd");
    EXPECT(fcntl(fd, F_SETFL, 0), 0);
    EXPECT(fcntl(fd, F_GETFL), before);
    EXPECT(fcntl(fd, F_SETFD, 0xff), 0);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

CASE(no_fd_is_open_but_the_standard_ones) {
    int open_fds = 0;
    for (int fd = 3; fd < 1024; fd++) open_fds += close(fd) == 0 || errno != EBADF;
    EXPECT(open_fds, 0);
    EXPECT_ERR(close(-1), EBADF);
    EXPECT_STR(listing("/proc/self/fd"), ". .. 0 1 2 3 ");
}

CASE(close_range) {
    for (int fd = 3; fd < 9; fd++) MUST(dup(0));
    EXPECT(close_range(4, 5, 0), 0);
    EXPECT(close_range(7, ~0U, CLOSE_RANGE_CLOEXEC), 0);
    int want[] = {0, -1, -1, 0, FD_CLOEXEC, FD_CLOEXEC};
    for (int fd = 3; fd < 9; fd++) EXPECT(fcntl(fd, F_GETFD), want[fd - 3]);
    EXPECT_ERR(close_range(5, 4, 0), EINVAL);
    EXPECT_ERR(close_range(3, 4, 1), EINVAL);
    EXPECT(close_range(3, ~0U, CLOSE_RANGE_UNSHARE), 0);
    EXPECT(open(".", O_RDONLY), 3);
}

CASE(rlimit_nofile) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){8, 8}));
    for (int fd = 3; fd < 8; fd++) EXPECT(open(".", O_RDONLY), fd);
    EXPECT_ERR(open("new", O_CREAT, 0644), EMFILE);
    EXPECT_TRUE(!exists("new"));
    EXPECT_ERR(dup(0), EMFILE);
    EXPECT_ERR(dup2(0, 8), EBADF);
    EXPECT_ERR(fcntl(0, F_DUPFD, 7), EMFILE);
    EXPECT_ERR(fcntl(0, F_DUPFD, 8), EINVAL);
    EXPECT(dup2(0, 7), 7);
    EXPECT(mkdir("needs no fd", 0755), 0);
}

CASE(closed_files_are_released) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}));
    for (int i = 0; i < 1500; i++) MUST(close(MUST(dup2(MUST(open(".", O_RDONLY)), 9))) + close(3));
    EXPECT(dup(0), 3);
}

CASE(an_open_file_outlives_its_name) {
    int fd = open_with("file", "abc");
    char *magic = format("/proc/self/fd/%d", fd);
    EXPECT_STR(link_target(magic), absolute("file"));
    MUST(rename("file", "moved"));
    EXPECT_STR(link_target(magic), absolute("moved"));
    MUST(unlink("moved"));
    EXPECT_STR(link_target(magic), absolute("moved (deleted)"));
    EXPECT(status_of_fd(fd).st_nlink, 0);
    EXPECT(fchmod(fd, 0600), 0);
    EXPECT(write(fd, "X", 1), 1);
    EXPECT_STR(read_file(magic), "Xbc");
    EXPECT(lseek(fd, 0, SEEK_CUR), 1);
}

static void *open_own_file(void *name) {
    write_file(name, name);
    for (int i = 0; i < 500; i++) {
        char byte;
        int fd = MUST(open(name, O_RDONLY));
        ASSERT(read(fd, &byte, 1) == 1 && byte == *(char *)name);
        MUST(close(fd));
    }
    return NULL;
}

CASE(threads_never_get_the_same_fd) {
    pthread_t threads[] = {start_thread(open_own_file, "a"), start_thread(open_own_file, "b"), start_thread(open_own_file, "c")};
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    EXPECT(dup(0), 3);
}
