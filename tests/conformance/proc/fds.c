// /proc/PID/fd and fdinfo.
#include "proc.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>

CASE(links_name_their_files) {
    int fd = open_with("file", "text"), ends[2];
    struct stat status;
    EXPECT_STR(listing("/proc/self/fd"), "0 1 2 3 4 ");
    EXPECT_STR(target("/proc/self/fd/3"), in_cwd("file"));
    MUST(rename("file", "moved"));
    EXPECT_STR(target("/proc/self/fd/3"), in_cwd("moved"));
    MUST(unlink("moved"));
    EXPECT_STR(target("/proc/self/fd/3"), in_cwd("moved (deleted)"));
    EXPECT_STR(read_file("/proc/self/fd/3"), "text");
    EXPECT(lseek(fd, 0, SEEK_CUR), 0);
    MUST(pipe(ends));
    MUST(fstat(ends[0], &status));
    EXPECT_STR(target("/proc/self/fd/4"), text_of("pipe:[%lu]", status.st_ino));
    MUST(lstat("/proc/self/fd/4", &status));
    EXPECT(status.st_mode, S_IFLNK | 0500);
    MUST(lstat("/proc/self/fd/5", &status));
    EXPECT(status.st_mode, S_IFLNK | 0300);
    EXPECT_STR(target(text_of("/proc/self/fd/%d", MUST(eventfd(0, 0)))), "anon_inode:[eventfd]");
    EXPECT_STR(target(text_of("/proc/self/fd/%d", MUST(memfd_create("m", 0)))), "/memfd:m (deleted)");
    EXPECT_STR(target("/proc/self/fd/99"), "ENOENT");
    EXPECT_STR(target("/proc/self/fd/03"), "ENOENT");
}

CASE(of_another_process) {
    pid_t child = stopped(SPAWN({
        int fd = open_with("file", "text");
        MUST(lseek(fd, 2, SEEK_SET));
        MUST(dup3(fd, 700, O_CLOEXEC));
        MUST(dup2(MUST(open("/proc/uptime", O_RDONLY)), 9));
        MUST(close(fd));
        raise(SIGSTOP);
    }));
    EXPECT_STR(listing(path_of(child, "fd")), "0 1 2 4 9 700 ");
    EXPECT_STR(target(path_of(child, "fd/700")), in_cwd("file"));
    EXPECT_STR(target(path_of(child, "fd/9")), "/proc/uptime");
    EXPECT_STR(target(path_of(child, "fd/3")), "ENOENT");
    EXPECT_STR(read_file(path_of(child, "fd/700")), "text");
    EXPECT_STR(value(path_of(child, "fdinfo/700"), "pos"), "2");
    EXPECT_STR(value(path_of(child, "fdinfo/700"), "flags"), "02100002");
    end(child);
}

CASE(fdinfo) {
    int fd = open_with("file", "text");
    EXPECT_STR(value("/proc/self/fdinfo/3", "flags"), "0100002");
    MUST(fcntl(fd, F_SETFD, FD_CLOEXEC));
    EXPECT_STR(value("/proc/self/fdinfo/3", "flags"), "02100002");
    char *mount = text_of("\n%s ", value("/proc/self/fdinfo/3", "mnt_id"));
    EXPECT_TRUE(strstr(text_of("\n%s", read_file("/proc/self/mountinfo")), mount));
    MUST(flock(fd, LOCK_EX));
    EXPECT_TRUE(strstr(value("/proc/self/fdinfo/3", "lock"), text_of("WRITE %d ", getpid())));
    EXPECT_TRUE(strstr(read_file("/proc/locks"), text_of("WRITE %d ", getpid())));
    int events = MUST(dup2(MUST(eventfd(5, 0)), 40)), poller = MUST(epoll_create1(0));
    EXPECT_STR(value("/proc/self/fdinfo/40", "eventfd-count"), "5");
    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, events, &(struct epoll_event){.events = EPOLLIN}));
    EXPECT(atoi(value(text_of("/proc/self/fdinfo/%d", poller), "tfd")), 40);
}
