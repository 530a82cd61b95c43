// Signals between processes, and killing a process in the middle of its work.
#include "streams.h"

#include <sys/file.h>

static void expect_from(siginfo_t info, int code, pid_t sender) {
    EXPECT(info.si_code, code);
    EXPECT(info.si_pid, sender);
    EXPECT(info.si_uid, getuid());
}

// Runs the statements in a child that is reaped before the signal is taken. Yields its pid.
#define SENDER(...) ({ pid_t sender_ = SPAWN(__VA_ARGS__); ASSERT(wait_status(sender_) == 0); sender_; })

CASE(siginfo_names_the_sender) {
    block_signal(SIGUSR1);
    pid_t me = getpid(), sender = SENDER(MUST(kill(me, SIGUSR1)));
    expect_from(take_signal(SIGUSR1), SI_USER, sender);
    sender = SENDER(MUST(SYS(tgkill, me, me, SIGUSR1)));
    // libc's sigtimedwait turns SI_TKILL into SI_USER.
    sigset_t set = block_signal(SIGUSR1);
    siginfo_t info;
    EXPECT(SYS(rt_sigtimedwait, &set, &info, NULL, 8), SIGUSR1);
    expect_from(info, SI_TKILL, sender);
    sender = SENDER(MUST(sigqueue(me, SIGUSR1, (union sigval){.sival_ptr = (void *)0x123456789abc})));
    info = take_signal(SIGUSR1);
    expect_from(info, SI_QUEUE, sender);
    EXPECT(info.si_ptr, 0x123456789abc);
}

CASE(standard_signals_merge_and_real_time_signals_queue) {
    block_signal(SIGUSR1);
    block_signal(SIGRTMIN);
    pid_t senders[3];
    for (int i = 0; i < 3; i++) senders[i] = SENDER(kill(getppid(), SIGUSR1); kill(getppid(), SIGRTMIN));
    EXPECT(take_signal(SIGUSR1).si_pid, senders[0]);
    EXPECT(is_pending(SIGUSR1), false);
    for (int i = 0; i < 3; i++) EXPECT(take_signal(SIGRTMIN).si_pid, senders[i]);
}

CASE(errors) {
    pid_t child = SPAWN(idle());
    EXPECT(kill(child, 0), 0);
    EXPECT_ERR(kill(child, 65), EINVAL);
    EXPECT_ERR(kill(child, -1), EINVAL);
    EXPECT_ERR(kill(INT_MAX, 0), ESRCH);
    EXPECT_ERR(kill(INT_MIN, 0), ESRCH);
    EXPECT_ERR(SYS(tgkill, getpid(), child, 0), ESRCH);
    EXPECT(SYS(tkill, child, 0), 0);
    EXPECT_ERR(SYS(rt_sigqueueinfo, child, SIGUSR1, &(siginfo_t){.si_code = SI_USER}), EPERM);
    EXPECT_ERR(SYS(rt_tgsigqueueinfo, child, child, SIGUSR1, &(siginfo_t){.si_code = SI_TKILL}), EPERM);
    kill_and_reap(child);
}

static bool is_fatal(int signal) {
    return signal != SIGURG && signal != SIGWINCH && (signal < SIGCHLD || signal > SIGTTOU);
}

CASE(every_fatal_signal_shows_in_the_status) {
    set_soft_limit(RLIMIT_CORE, 0);
    for (int signal = 1; signal <= 64; signal++) {
        if (!is_fatal(signal)) continue;
        if (signal != SIGKILL) MUST(SYS(rt_sigaction, signal, (long[4]){0}, NULL, 8));
        pid_t child = SPAWN(idle());
        MUST(kill(child, signal));
        EXPECT(wait_status(child), KILLED(signal));
    }
}

CASE(a_signal_reaches_a_process_that_makes_no_calls) {
    on_signal(SIGUSR1, count_signal, 0);
    struct pipe running = new_pipe(0);
    pid_t child = SPAWN(post(running); while (!signal_count[SIGUSR1]) {} post(running); for (;;) {});
    await(running);
    MUST(kill(child, SIGUSR1));
    await(running);
    MUST(kill(child, SIGTERM));
    EXPECT(wait_status(child), KILLED(SIGTERM));
}

static void *report_and_wait(void *tid) {
    *(atomic_int *)tid = gettid();
    _exit(take_signal(SIGUSR1).si_pid == getppid());
}

CASE(tgkill_reaches_a_thread_of_another_process) {
    block_signal(SIGUSR1);
    atomic_int *tid = map_shared(PAGE);
    pid_t child = SPAWN(start_thread(report_and_wait, tid); idle());
    WAIT_UNTIL(*tid);
    EXPECT_TRUE(*tid != child && *tid != getpid());
    EXPECT(SYS(tgkill, child, *tid, SIGUSR1), 0);
    EXPECT(wait_status(child), EXITED(1));
}

CASE(ping_pong_loses_no_signal) {
    block_signal(SIGUSR1);
    pid_t child = SPAWN(for (int i = 0; i < 300; i++) MUST(kill(take_signal(SIGUSR1).si_pid, SIGUSR1)));
    for (int i = 0; i < 300; i++) {
        MUST(kill(child, SIGUSR1));
        ASSERT(take_signal(SIGUSR1).si_pid == child);
    }
    EXPECT(wait_status(child), 0);
}

HELPER(exec_forever) {
    exec_helper("exec_forever");
    return 1;
}

// Kills many children at seeded moments of `work`, and then sees that processes still cooperate.
static void kill_during(void (*work)(void)) {
    unsigned seed = 1;
    block_signal(SIGUSR1);
    for (int i = 0; i < 40; i++) {
        pid_t child = SPAWN(MUST(setpgid(0, 0)); for (;;) work());
        setpgid(child, child);
        usleep(rand_r(&seed) % 3000);
        MUST(kill(-child, SIGKILL));
        ASSERT(wait_status(child) == KILLED(SIGKILL));
    }
    block_signal(SIGUSR2);
    pid_t sender = SENDER(MUST(kill(getppid(), SIGUSR2)));
    EXPECT(take_signal(SIGUSR2).si_pid, sender);
}

static void send_signal(void) { MUST(kill(getppid(), SIGUSR1)); }
static void fork_and_reap(void) { IN_CHILD(_exit(0)); }
static void exec_forever(void) { exec_helper("exec_forever"); }
static void *return_at_once(void *unused) { return NULL; }
static void start_and_join(void) { join_thread(start_thread(return_at_once, NULL)); }

static void lock_file(void) {
    int fd = MUST(open("file", O_RDWR));
    MUST(flock(fd, LOCK_EX));
    MUST(lockf(fd, F_LOCK, 0));
    MUST(close(fd));
}

CASE(killed_while_signalling) { kill_during(send_signal); }
CASE(killed_while_forking) { kill_during(fork_and_reap); }
CASE(killed_while_executing) { kill_during(exec_forever); }
CASE(killed_while_starting_threads) { kill_during(start_and_join); }

CASE(killed_while_locking) {
    int fd = open_with("file", "");
    kill_during(lock_file);
    EXPECT(flock(fd, LOCK_EX), 0);
    EXPECT(lockf(fd, F_TLOCK, 0), 0);
}

CASE(a_signal_to_a_group_misses_no_child_that_is_being_forked) {
    for (int i = 0; i < 20; i++) {
        struct pipe alive = new_pipe(0);
        pid_t child = SPAWN(MUST(setpgid(0, 0)); for (int j = 0; j < 10; j++) SPAWN(idle()); idle());
        MUST(setpgid(child, child));
        MUST(close(alive.w));
        usleep(i * 100);
        MUST(kill(-child, SIGTERM));
        EXPECT(poll_one(alive.r, POLLIN, LONG_MS), POLLHUP);
        ASSERT(wait_status(child) == KILLED(SIGTERM));
    }
}
