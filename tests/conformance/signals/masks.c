// Masks, pending signals, and the calls that wait for signals.
#include "harness.h"

#define BIT(signal) (1UL << ((signal) - 1))

static long change_mask(int how, unsigned long set) {
    MUST(SYS(rt_sigprocmask, how, &set, &set, 8));
    return set;
}

static long pending(void) {
    long set;
    MUST(SYS(rt_sigpending, &set, 8));
    return set;
}

static const struct timespec no_time;

CASE(block_unblock_and_set) {
    EXPECT(change_mask(SIG_BLOCK, BIT(1) | BIT(64)), 0);
    EXPECT(change_mask(SIG_BLOCK, BIT(2)), BIT(1) | BIT(64));
    EXPECT(change_mask(SIG_UNBLOCK, BIT(1) | BIT(3)), BIT(1) | BIT(2) | BIT(64));
    EXPECT(change_mask(SIG_SETMASK, -1), BIT(2) | BIT(64));
    EXPECT(change_mask(SIG_SETMASK, 0), ~(BIT(SIGKILL) | BIT(SIGSTOP)));
}

CASE(errors) {
    long set = BIT(SIGUSR1);
    EXPECT_ERR(SYS(rt_sigprocmask, 3, &set, NULL, 8), EINVAL);
    EXPECT(SYS(rt_sigprocmask, 3, NULL, NULL, 8), 0);
    EXPECT_ERR(SYS(rt_sigprocmask, SIG_BLOCK, &set, NULL, 4), EINVAL);
    EXPECT_ERR(SYS(rt_sigprocmask, SIG_BLOCK, bad_pointer(), NULL, 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigprocmask, SIG_BLOCK, &set, bad_pointer(), 8), EFAULT);
    EXPECT(change_mask(SIG_BLOCK, 0), set);
    EXPECT_ERR(SYS(rt_sigpending, &set, 16), EINVAL);
    EXPECT_ERR(SYS(rt_sigpending, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigsuspend, &set, 4), EINVAL);
    EXPECT_ERR(SYS(rt_sigsuspend, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigtimedwait, &set, NULL, &no_time, 4), EINVAL);
    EXPECT_ERR(SYS(rt_sigtimedwait, bad_pointer(), NULL, &no_time, 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigtimedwait, &set, NULL, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigtimedwait, &set, NULL, (&(struct timespec){0, -1}), 8), EINVAL);
    raise(SIGUSR1);
    EXPECT_ERR(SYS(rt_sigtimedwait, &set, bad_pointer(), &no_time, 8), EFAULT);
    EXPECT(pending(), 0);
}

CASE(a_standard_signal_is_pending_once_for_the_thread_and_once_for_the_process) {
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    for (int i = 0; i < 3; i++) raise(SIGUSR1), kill(getpid(), SIGUSR1);
    EXPECT(pending(), BIT(SIGUSR1));
    unblock_signal(SIGUSR1);
    EXPECT(signal_count[SIGUSR1], 2);
    EXPECT(pending(), 0);
}

CASE(ignoring_discards_a_pending_signal) {
    change_mask(SIG_SETMASK, -1);
    raise(SIGUSR1), kill(getpid(), SIGRTMIN), raise(SIGWINCH);
    EXPECT(pending(), BIT(SIGUSR1) | BIT(SIGRTMIN) | BIT(SIGWINCH));
    signal(SIGUSR1, SIG_IGN), signal(SIGRTMIN, SIG_IGN), signal(SIGWINCH, SIG_DFL);
    EXPECT(pending(), 0);
    raise(SIGUSR1);
    EXPECT(pending(), BIT(SIGUSR1));
}

CASE(sigcont_and_stop_signals_cancel_each_other) {
    change_mask(SIG_SETMASK, -1);
    kill(getpid(), SIGTSTP);
    kill(getpid(), SIGCONT);
    EXPECT(pending(), BIT(SIGCONT));
    kill(getpid(), SIGTTIN);
    EXPECT(pending(), BIT(SIGTTIN));
}

CASE(a_fatal_signal_waits_until_it_is_unblocked) {
    EXPECT(IN_CHILD(block_signal(SIGTERM); raise(SIGTERM); note("alive"); unblock_signal(SIGTERM)), KILLED(SIGTERM));
}

CASE(signals_are_taken_in_linux_order) {
    long all = -1;
    change_mask(SIG_SETMASK, all);
    int to_process[] = {40, SIGTERM, 35, SIGSEGV, SIGHUP}, want[] = {SIGUSR2, SIGSEGV, SIGHUP, SIGTERM, 35, 40};
    for (size_t i = 0; i < COUNT(to_process); i++) kill(getpid(), to_process[i]);
    raise(SIGUSR2);
    for (size_t i = 0; i < COUNT(want); i++) EXPECT(SYS(rt_sigtimedwait, &all, NULL, &no_time, 8), want[i]);
}

static void say(int signal, siginfo_t *info, void *context) { note("handler of %d", signal); }

// Their frames stack up, so the last one to be taken runs first.
CASE(signals_unblocked_together_all_run) {
    change_mask(SIG_SETMASK, -1);
    for (int number = 1; number <= 3; number++) on_signal(number, say, 0), raise(number);
    change_mask(SIG_SETMASK, 0);
    EXPECT(pending(), 0);
}

CASE(sigsuspend_swaps_the_mask_for_the_wait) {
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    on_signal(SIGUSR2, count_signal, 0);
    block_signal(SIGUSR1);
    raise(SIGUSR1);
    long during = BIT(SIGUSR2);
    EXPECT_ERR(SYS(rt_sigsuspend, &during, 8), EINTR);
    EXPECT(signal_count[SIGUSR1], 1);
    EXPECT(change_mask(SIG_BLOCK, 0), BIT(SIGUSR1));
}

CASE(sigsuspend_sleeps_through_an_ignored_signal) {
    on_signal(SIGALRM, count_signal, 0);
    change_mask(SIG_SETMASK, -1);
    raise(SIGWINCH);
    ualarm(5000, 0);
    EXPECT_ERR(SYS(rt_sigsuspend, &(long){0}, 8), EINTR);
    EXPECT(signal_count[SIGALRM], 1);
    EXPECT(change_mask(SIG_BLOCK, 0), ~(BIT(SIGKILL) | BIT(SIGSTOP)));
}

CASE(sigtimedwait_takes_a_signal_in_place_of_its_handler) {
    on_signal(SIGALRM, count_signal, 0);
    sigset_t set = block_signal(SIGALRM);
    EXPECT_ERR(sigtimedwait(&set, NULL, &no_time), EAGAIN);
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT_ERR(sigtimedwait(&set, NULL, &(struct timespec){0, 5 * MS}), EAGAIN);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 5 * MS);
    ualarm(2000, 0);
    siginfo_t info;
    EXPECT(sigwaitinfo(&set, &info), SIGALRM);
    EXPECT(info.si_code, SI_KERNEL);
    unblock_signal(SIGALRM);
    EXPECT(signal_count[SIGALRM], 0);
}
