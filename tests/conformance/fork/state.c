// What a forked child shares with its parent, what it copies, and what starts afresh.
#include "streams.h"

#include <dirent.h>
#include <sys/prctl.h>
#include <sys/time.h>

CASE(ids) {
    pid_t parent = getpid(), *seen = map_shared(PAGE);
    uid_t uid = getuid();
    pid_t child = MUST(SYS(fork));
    if (!child) {
        *seen = getpid();
        EXPECT(getppid(), parent);
        EXPECT(gettid(), getpid());
        EXPECT(getuid(), uid);
        EXPECT(getpgid(0), getpgid(parent));
        EXPECT(getsid(0), getsid(parent));
        finish();
    }
    EXPECT(wait_status(child), 0);
    EXPECT(*seen, child);
    EXPECT_TRUE(child != parent);
}

CASE(offsets_are_shared) {
    int fd = open_with("file", "abcdef"), other = MUST(open("file", O_RDONLY));
    char bytes[4];
    EXPECT(IN_CHILD(EXPECT(read(fd, bytes, 4), 4)), 0);
    EXPECT(lseek(fd, 0, SEEK_CUR), 4);
    EXPECT_STR(take(fd), "ef");
    EXPECT(lseek(other, 0, SEEK_CUR), 0);
    EXPECT(IN_CHILD(put(fd, "g")), 0);
    put(fd, "h");
    EXPECT_STR(read_file("file"), "abcdefgh");
}

CASE(racing_writers_share_one_offset) {
    int fd = open_with("file", "");
    pid_t child = SPAWN(for (int i = 0; i < 500; i++) put(fd, "c"));
    for (int i = 0; i < 500; i++) put(fd, "p");
    EXPECT(wait_status(child), 0);
    EXPECT(strlen(read_file("file")), 1000);
}

CASE(directory_offsets_are_shared) {
    write_file("file", "");
    int fd = MUST(open(".", O_RDONLY | O_DIRECTORY));
    char entries[PAGE];
    EXPECT(IN_CHILD(while (MUST(getdents64(fd, entries, sizeof entries))) {}), 0);
    EXPECT(getdents64(fd, entries, sizeof entries), 0);
    EXPECT(IN_CHILD(MUST(lseek(fd, 0, SEEK_SET))), 0);
    EXPECT(getdents64(fd, entries, sizeof entries), 72);
}

CASE(status_flags_are_shared_and_fd_flags_are_not) {
    int fds[] = {open_with("file", "x"), new_pipe(0).w, MUST(open("/dev/null", O_RDWR))};
    for (size_t i = 0; i < COUNT(fds); i++) {
        MUST(fcntl(fds[i], F_SETFD, FD_CLOEXEC));
        EXPECT(IN_CHILD({
            EXPECT(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
            MUST(fcntl(fds[i], F_SETFD, 0));
            MUST(fcntl(fds[i], F_SETFL, O_APPEND | O_NONBLOCK));
            MUST(close(fds[i]));
        }), 0);
        EXPECT(fcntl(fds[i], F_GETFD), FD_CLOEXEC);
        EXPECT(fcntl(fds[i], F_GETFL) & (O_APPEND | O_NONBLOCK), O_APPEND | O_NONBLOCK);
    }
}

CASE(the_fd_table_is_copied_with_its_holes) {
    int fd = open_with("file", "abc");
    MUST(dup2(fd, 5));
    MUST(dup2(fd, 700));
    EXPECT(IN_CHILD({
        EXPECT(dup(0), 4);
        EXPECT(dup(0), 6);
        MUST(lseek(5, 1, SEEK_SET));
        EXPECT_STR(take(700), "bc");
    }), 0);
    EXPECT(is_open(4), false);
}

CASE(directory_and_umask_are_copied) {
    MUST(mkdir("inner", 0755));
    MUST(chdir("inner"));
    write_file("file", "here");
    MUST(rename("../inner", "../renamed"));
    umask(027);
    EXPECT(IN_CHILD(EXPECT_STR(read_file("file"), "here"); EXPECT(umask(0), 027); MUST(chdir("/"))), 0);
    EXPECT(umask(0), 027);
    EXPECT(access("file", F_OK), 0);
}

CASE(actions_mask_and_signal_stack_are_copied) {
    on_signal(SIGUSR1, count_signal, SA_RESTART | SA_ONSTACK);
    signal(SIGUSR2, SIG_IGN);
    block_signal(SIGHUP);
    stack_t stack = {.ss_sp = map_private(64 * PAGE), .ss_size = 64 * PAGE}, seen;
    MUST(sigaltstack(&stack, NULL));
    EXPECT(IN_CHILD({
        raise(SIGUSR1);
        raise(SIGUSR2);
        EXPECT(signal_count[SIGUSR1], 1);
        EXPECT(action_of(SIGUSR1).sa_flags & (SA_RESTART | SA_ONSTACK), SA_RESTART | SA_ONSTACK);
        EXPECT(is_blocked(SIGHUP), true);
        MUST(sigaltstack(NULL, &seen));
        EXPECT(seen.ss_sp, stack.ss_sp);
        signal(SIGUSR1, SIG_DFL);
    }), 0);
    EXPECT(action_of(SIGUSR1).sa_sigaction, count_signal);
}

CASE(pending_signals_stay_with_the_parent) {
    block_signal(SIGUSR1);
    block_signal(SIGRTMIN);
    raise(SIGUSR1);
    MUST(kill(getpid(), SIGRTMIN));
    EXPECT(IN_CHILD(EXPECT(is_pending(SIGUSR1), false); EXPECT(is_pending(SIGRTMIN), false)), 0);
    EXPECT_TRUE(is_pending(SIGUSR1) && is_pending(SIGRTMIN));
}

CASE(timers_stay_with_the_parent) {
    alarm(1000);
    struct itimerval interval = {.it_value = {1000, 0}};
    MUST(setitimer(ITIMER_PROF, &interval, NULL));
    int timer;
    struct itimerspec left;
    MUST(SYS(timer_create, CLOCK_MONOTONIC, NULL, &timer));
    EXPECT(IN_CHILD({
        EXPECT(alarm(0), 0);
        MUST(getitimer(ITIMER_PROF, &interval));
        EXPECT(interval.it_value.tv_sec, 0);
        EXPECT_ERR(SYS(timer_gettime, timer, &left), EINVAL);
    }), 0);
    EXPECT_TRUE(alarm(0) > 900);
}

CASE(name_limits_and_niceness_are_copied) {
    MUST(prctl(PR_SET_NAME, "elder"));
    MUST(setpriority(PRIO_PROCESS, 0, 19));
    set_soft_limit(RLIMIT_NOFILE, 99);
    char name[16];
    EXPECT(IN_CHILD({
        MUST(prctl(PR_GET_NAME, name));
        EXPECT_STR(name, "elder");
        EXPECT(getpriority(PRIO_PROCESS, 0), 19);
        EXPECT(soft_limit(RLIMIT_NOFILE), 99);
        set_soft_limit(RLIMIT_NOFILE, 50);
    }), 0);
    EXPECT(soft_limit(RLIMIT_NOFILE), 99);
}

static pid_t forked_in_handler;

static void fork_now(int signal, siginfo_t *info, void *context) { forked_in_handler = MUST(fork()); }

CASE(both_sides_return_from_a_handler_that_forks) {
    on_signal(SIGUSR1, fork_now, 0);
    raise(SIGUSR1);
    if (!forked_in_handler) _exit(is_blocked(SIGUSR1) ? 1 : 42);
    EXPECT(wait_status(forked_in_handler), EXITED(42));
}

CASE(a_signal_sent_at_once_reaches_the_child) {
    block_signal(SIGUSR1);
    for (int i = 0; i < 30; i++) {
        pid_t child = SPAWN(_exit(take_signal(SIGUSR1).si_pid == getppid()));
        MUST(kill(child, SIGUSR1));
        EXPECT(wait_status(child), EXITED(1));
    }
}

static int descend(int depth) { return depth ? WEXITSTATUS(IN_CHILD(_exit(descend(depth - 1)))) + 1 : 0; }

CASE(a_deep_chain) { EXPECT(descend(40), 40); }

CASE(many_live_children_have_distinct_pids) {
    pid_t children[64];
    struct pipe gate = new_pipe(0);
    for (size_t i = 0; i < COUNT(children); i++) {
        children[i] = SPAWN(await(gate); _exit(i));
        for (size_t j = 0; j < i; j++) ASSERT(children[j] != children[i]);
    }
    for (size_t i = 0; i < COUNT(children); i++) post(gate);
    for (size_t i = 0; i < COUNT(children); i++) EXPECT(wait_status(children[i]), EXITED(i));
}

CASE(forks_in_a_row_need_no_spare_fds) {
    set_soft_limit(RLIMIT_NOFILE, 3);
    for (int i = 0; i < 200; i++) ASSERT(IN_CHILD(_exit(i)) == EXITED(i));
    EXPECT_ERR(wait(NULL), ECHILD);
}
