// Process descriptors.
#include "streams.h"

#include <sys/epoll.h>

#define PIDFD_NONBLOCK O_NONBLOCK

CASE(open_flags_and_errors) {
    int fd = EXPECT_OK(SYS(pidfd_open, getpid(), 0));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(fd, F_GETFL) & (O_ACCMODE | O_NONBLOCK), O_RDWR);
    EXPECT(fcntl(MUST(SYS(pidfd_open, getpid(), PIDFD_NONBLOCK)), F_GETFL) & O_NONBLOCK, O_NONBLOCK);
    EXPECT_STR(take(fd), "EINVAL");
    EXPECT_ERR(SYS(pidfd_open, getpid(), 1), EINVAL);
    EXPECT_ERR(SYS(pidfd_open, 0, 0), EINVAL);
    EXPECT_ERR(SYS(pidfd_open, -1, 0), EINVAL);
    EXPECT_ERR(SYS(pidfd_open, INT_MAX, 0), ESRCH);
}

CASE(it_becomes_readable_when_the_process_ends) {
    struct pipe gate = new_pipe(0);
    pid_t child = SPAWN(await(gate); _exit(3));
    int fd = MUST(SYS(pidfd_open, child, 0)), epoll = MUST(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN};
    MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    EXPECT(ready(fd), 0);
    post(gate);
    EXPECT(epoll_wait(epoll, &event, 1, LONG_MS), 1);
    EXPECT(ready(MUST(SYS(pidfd_open, child, 0))), POLLIN);
    siginfo_t info;
    EXPECT(waitid(P_PIDFD, fd, &info, WEXITED), 0);
    EXPECT(info.si_pid, child);
    EXPECT(info.si_status, 3);
    EXPECT_ERR(waitid(P_PIDFD, fd, &info, WEXITED), ECHILD);
    EXPECT_ERR(SYS(pidfd_send_signal, fd, 0), ESRCH);
}

CASE(waitid_errors) {
    pid_t child = SPAWN(idle());
    int fd = MUST(SYS(pidfd_open, child, PIDFD_NONBLOCK));
    EXPECT_ERR(waitid(P_PIDFD, fd, NULL, WEXITED), EAGAIN);
    EXPECT(waitid(P_PIDFD, fd, NULL, WEXITED | WNOHANG), 0);
    EXPECT_ERR(waitid(P_PIDFD, BAD_FD, NULL, WEXITED), EBADF);
    EXPECT_ERR(waitid(P_PIDFD, new_pipe(0).r, NULL, WEXITED), EBADF);
    EXPECT_ERR(waitid(P_PIDFD, MUST(SYS(pidfd_open, getpid(), 0)), NULL, WEXITED), ECHILD);
    kill_and_reap(child);
}

CASE(send_signal_through_an_inherited_pidfd) {
    block_signal(SIGRTMIN);
    int fd = MUST(SYS(pidfd_open, getpid(), 0));
    siginfo_t info = {.si_signo = SIGRTMIN, .si_code = SI_QUEUE};
    info.si_int = 77;
    pid_t child = SPAWN({
        EXPECT(SYS(pidfd_send_signal, fd, SIGRTMIN), 0);
        EXPECT(SYS(pidfd_send_signal, fd, SIGRTMIN, &info), 0);
        EXPECT_ERR(SYS(pidfd_send_signal, fd, SIGUSR1, &info), EINVAL);
        info.si_code = SI_USER;
        EXPECT_ERR(SYS(pidfd_send_signal, fd, SIGRTMIN, &info), EPERM);
    });
    EXPECT(wait_status(child), 0);
    info = take_signal(SIGRTMIN);
    EXPECT(info.si_code, SI_USER);
    EXPECT(info.si_pid, child);
    EXPECT(take_signal(SIGRTMIN).si_int, 77);
}

CASE(send_signal_errors) {
    int fd = MUST(SYS(pidfd_open, getpid(), 0));
    EXPECT_ERR(SYS(pidfd_send_signal, fd, 65), EINVAL);
    EXPECT_ERR(SYS(pidfd_send_signal, fd, 0, NULL, 0x100), EINVAL);
    EXPECT_ERR(SYS(pidfd_send_signal, fd, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(pidfd_send_signal, BAD_FD, 0), EBADF);
    EXPECT_ERR(SYS(pidfd_send_signal, new_pipe(0).r, 0), EBADF);
}

CASE(clone_returns_a_pidfd) {
    int fd = -1;
    pid_t child = MUST(SYS(clone, CLONE_PIDFD | SIGCHLD, 0, &fd));
    if (!child) idle();
    char *line;
    MUST(asprintf(&line, "\nPid:\t%d\n", child));
    EXPECT(fd, 3);
    EXPECT(SYS(pidfd_send_signal, fd, SIGTERM), 0);
    EXPECT_TRUE(strstr(read_file("/proc/self/fdinfo/3"), line));
    EXPECT(wait_status(child), KILLED(SIGTERM));
}

CASE(getfd_copies_an_fd_of_a_child) {
    NEEDS(HAS_CALL(pidfd_getfd));
    struct pipe opened = new_pipe(0);
    pid_t child = SPAWN(MUST(dup2(open_with("file", "theirs"), 20)); post(opened); idle());
    await(opened);
    int fd = MUST(SYS(pidfd_open, child, 0)), copy = EXPECT_OK(SYS(pidfd_getfd, fd, 20, 0));
    EXPECT(fcntl(copy, F_GETFD), FD_CLOEXEC);
    EXPECT_STR(take(copy), "theirs");
    EXPECT(lseek(SYS(pidfd_getfd, fd, 20, 0), 0, SEEK_CUR), 6);
    EXPECT_ERR(SYS(pidfd_getfd, fd, BAD_FD, 0), EBADF);
    EXPECT_ERR(SYS(pidfd_getfd, fd, 20, 1), EINVAL);
    EXPECT_ERR(SYS(pidfd_getfd, opened.r, 20, 0), EBADF);
    kill_and_reap(child);
    EXPECT_ERR(SYS(pidfd_getfd, fd, 20, 0), ESRCH);
}

CASE(get_info_tells_the_ids) {
    NEEDS(linux_is_at_least(6, 13));
    struct { uint64_t mask, cgroup; uint32_t pid, tgid, ppid, ids[8], exit_code; } info = {0};
    const unsigned long request = _IOWR(0xff, 11, info);
    pid_t child = SPAWN(idle());
    int fd = MUST(SYS(pidfd_open, child));
    EXPECT(ioctl(fd, request, &info), 0);
    EXPECT(info.mask & 3, 3);
    EXPECT_TRUE((pid_t)info.pid == child && (pid_t)info.tgid == child && (pid_t)info.ppid == getpid());
    for (int i = 0; i < 8; i++) EXPECT(info.ids[i], i % 2 ? getgid() : getuid());
    EXPECT_ERR(ioctl(fd, request, bad_pointer()), EFAULT);
    kill_and_reap(child);
    EXPECT_ERR(ioctl(fd, request, &info), ESRCH);
}
