// Signals as a file.
#include "streams.h"

#include <sys/epoll.h>
#include <sys/signalfd.h>

static int watch(int signal, int flags) {
    sigset_t set = block_signal(signal);
    return MUST(signalfd(-1, &set, flags));
}

static struct signalfd_siginfo next(int fd) {
    struct signalfd_siginfo info;
    ASSERT(MUST(read(fd, &info, sizeof info)) == sizeof info);
    return info;
}

CASE(flags_and_errors) {
    uint64_t set = 0;
    int fd = watch(SIGUSR1, SFD_CLOEXEC | SFD_NONBLOCK);
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(EXPECT_OK(SYS(signalfd, -1, &set, 8)), F_GETFD), 0);
    EXPECT_STR(take(fd), "EAGAIN");
    EXPECT_ERR(read(fd, &set, 8), EINVAL);
    EXPECT_ERR(write(fd, &set, 8), EINVAL);
    EXPECT_ERR(SYS(signalfd4, -1, &set, 4), EINVAL);
    EXPECT_ERR(SYS(signalfd4, -1, &set, 8, 1), EINVAL);
    EXPECT_ERR(SYS(signalfd4, -1, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(signalfd4, BAD_FD, &set, 8), EBADF);
    EXPECT_ERR(SYS(signalfd4, 0, &set, 8), EINVAL);
}

CASE(it_is_readable_while_a_signal_is_pending) {
    block_signal(SIGUSR1);
    raise(SIGUSR1);
    int fd = watch(SIGUSR1, 0), other = watch(SIGUSR2, 0);
    EXPECT(ready(fd), POLLIN);
    EXPECT(ready(other), 0);
    take_signal(SIGUSR1);
    EXPECT(ready(fd), 0);
    kill(getpid(), SIGUSR1);
    EXPECT(ready(fd), POLLIN);
    signal(SIGUSR1, SIG_IGN);
    EXPECT(ready(fd), 0);
}

CASE(one_read_takes_several) {
    int fd = watch(SIGRTMIN, 0);
    struct signalfd_siginfo infos[4];
    for (int i = 0; i < 3; i++) MUST(sigqueue(getpid(), SIGRTMIN, (union sigval){i}));
    EXPECT(read(fd, infos, 2 * 128 + 100), 2 * 128);
    EXPECT(infos[1].ssi_int, 1);
    EXPECT(infos[1].ssi_code, SI_QUEUE);
    EXPECT_TRUE(infos[1].ssi_pid == (unsigned)getpid() && infos[1].ssi_uid == getuid());
    NEEDS(linux_is_at_least(6, 10));
    EXPECT(readv(fd, ((struct iovec[]){{infos, 100}, {(char *)infos + 100, 400}}), 2), 128);
    EXPECT(infos[0].ssi_ptr, 2);
}

CASE(epoll_reports_a_child) {
    int fd = watch(SIGCHLD, 0), epoll = MUST(epoll_create1(0));
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    for (int round = 0; round < 2; round++) {
        pid_t child = SPAWN(sleep_ms(5); _exit(7));
        EXPECT(epoll_wait(epoll, &event, 1, LONG_MS), 1);
        struct signalfd_siginfo info = next(fd);
        EXPECT(info.ssi_pid, child);
        EXPECT(info.ssi_code, CLD_EXITED);
        EXPECT(info.ssi_status, 7);
        EXPECT(epoll_wait(epoll, &event, 1, 0), 0);
    }
}

CASE(a_timer_is_described) {
    int fd = watch(SIGALRM, 0), id;
    for (int i = 0; i < 2; i++) MUST(SYS(timer_create, CLOCK_MONOTONIC, NULL, &id));
    MUST(SYS(timer_settime, id, 0, (&(struct itimerspec){{0, MS}, {0, MS}})));
    sleep_ms(10);
    struct signalfd_siginfo info = next(fd);
    EXPECT_TRUE(info.ssi_code == SI_TIMER && info.ssi_tid == 1 && info.ssi_int == 1);
    EXPECT_TRUE(info.ssi_overrun >= 5);
}

CASE(a_new_mask_applies_to_duplicates) {
    int fd = watch(SIGUSR1, 0), copy = dup(fd);
    sigset_t set = block_signal(SIGUSR2);
    raise(SIGUSR2);
    EXPECT(signalfd(fd, &set, 0), fd);
    close(fd);
    EXPECT(ready(copy), POLLIN);
    EXPECT(next(copy).ssi_signo, SIGUSR2);
}

HELPER(reads_fd_3) {
    EXPECT(ready(3), POLLIN);
    return next(3).ssi_signo;
}

CASE(each_process_sees_its_own_signals) {
    int fd = watch(SIGUSR1, SFD_NONBLOCK);
    raise(SIGUSR1);
    EXPECT(IN_CHILD({
        EXPECT(ready(fd), 0);
        EXPECT_STR(take(fd), "EAGAIN");
        raise(SIGUSR1);
        exec_helper("reads_fd_3");
    }), EXITED(SIGUSR1));
    EXPECT(ready(fd), POLLIN);
    EXPECT(next(fd).ssi_pid, getpid());
}

static void *read_number(void *fd) { return (void *)(long)next((long)fd).ssi_signo; }

CASE(a_read_sleeps_until_a_signal_or_a_handler) {
    long fd = watch(SIGUSR2, 0);
    pthread_t thread = start_thread(read_number, (void *)fd);
    sleep_ms(10);
    kill(getpid(), SIGUSR2);
    EXPECT(join_thread(thread), SIGUSR2);
    struct pest *pest = start_interrupts(0);
    EXPECT_STR(take(fd), "EINTR");
    stop_pest(pest);
}

static int own_fd, own_list;

// Bits for `poll`, `select` and epoll.
static int who_sees_it(void) {
    fd_set set = {0};
    struct epoll_event event;
    FD_SET(own_fd, &set);
    int polled = ready(own_fd) == POLLIN, selected = MUST(select(own_fd + 1, &set, NULL, NULL, &(struct timeval){0}));
    // Linux drops an entry that is not ready for the thread that asks, until this puts it back.
    MUST(epoll_ctl(own_list, EPOLL_CTL_MOD, own_fd, &(struct epoll_event){.events = EPOLLIN}));
    return polled | selected << 1 | MUST(epoll_wait(own_list, &event, 1, 0)) << 2;
}

static void *look(void *unused) { return (void)unused, (void *)(long)who_sees_it(); }

static void watch_in_list(void) {
    own_fd = watch(SIGUSR1, SFD_NONBLOCK);
    own_list = MUST(epoll_create1(0));
    MUST(epoll_ctl(own_list, EPOLL_CTL_ADD, own_fd, &(struct epoll_event){.events = EPOLLIN}));
}

CASE(a_signal_for_one_thread_polls_in_no_other) {
    watch_in_list();
    MUST(raise(SIGUSR1));
    EXPECT(join_thread(start_thread(look, NULL)), 0);
    EXPECT(who_sees_it(), 7);
    next(own_fd);
    MUST(kill(getpid(), SIGUSR1));
    EXPECT(join_thread(start_thread(look, NULL)), 7);
}

static void *poll_and_read(void *rounds) {
    for (long left = (long)rounds; left > 0; left--) {
        ASSERT(poll_one(own_fd, POLLIN, LONG_MS) == POLLIN);
        next(own_fd);
        signal_count[SIGUSR1]++;
    }
    return NULL;
}

static void *sleep_in_epoll(void *unused) {
    ASSERT(epoll_wait(own_list, &(struct epoll_event){0}, 1, LONG_MS) == 1);
    next(own_fd);
    return unused;
}

CASE(only_the_sleeper_that_is_meant_wakes) {
    watch_in_list();
    pthread_t bystander = start_thread(sleep_in_epoll, NULL);
    pthread_t threads[2] = {start_thread(poll_and_read, (void *)50), start_thread(poll_and_read, (void *)50)};
    for (int sent = 0; sent < 100; sent++) {
        ASSERT(pthread_kill(threads[sent % 2], SIGUSR1) == 0);
        WAIT_UNTIL(signal_count[SIGUSR1] == sent + 1);
    }
    for (int i = 0; i < 2; i++) join_thread(threads[i]);
    EXPECT(pthread_tryjoin_np(bystander, NULL), EBUSY);
    EXPECT(pthread_kill(bystander, SIGUSR1), 0);
    join_thread(bystander);
}
