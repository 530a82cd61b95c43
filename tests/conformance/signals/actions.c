// rt_sigaction and default actions.
#include "harness.h"

#define SA_RESTORER 0x04000000
#define BIT(signal) (1UL << ((signal) - 1))

struct kernel_action {
    unsigned long handler, flags, restorer, mask;
};

CASE(errors) {
    struct kernel_action action = {(long)SIG_IGN}, old;
    EXPECT_ERR(SYS(rt_sigaction, 0, &action, NULL, 8), EINVAL);
    EXPECT_ERR(SYS(rt_sigaction, 65, NULL, &old, 8), EINVAL);
    EXPECT_ERR(SYS(rt_sigaction, -1, NULL, NULL, 8), EINVAL);
    EXPECT_ERR(SYS(rt_sigaction, SIGKILL, &action, NULL, 8), EINVAL);
    EXPECT_ERR(SYS(rt_sigaction, SIGSTOP, &action, NULL, 8), EINVAL);
    EXPECT(SYS(rt_sigaction, SIGKILL, NULL, &old, 8), 0);
    EXPECT_ERR(SYS(rt_sigaction, SIGUSR1, &action, NULL, 16), EINVAL);
    EXPECT_ERR(SYS(rt_sigaction, SIGUSR1, bad_pointer(), NULL, 8), EFAULT);
    EXPECT_ERR(SYS(rt_sigaction, SIGUSR1, &action, bad_pointer(), 8), EFAULT);
    EXPECT(signal(SIGUSR1, SIG_DFL), SIG_IGN);
}

CASE(an_action_reads_back_without_what_linux_drops) {
    struct kernel_action action = {0x1234, SA_RESTART | SA_ONSTACK | SA_RESTORER | 0x400, 0x5678, -1};
    EXPECT(SYS(rt_sigaction, SIGUSR1, &action, NULL, 8), 0);
    EXPECT(SYS(rt_sigaction, SIGUSR1, &action, &action, 8), 0);
    EXPECT(action.handler, 0x1234);
    EXPECT(action.restorer, 0x5678);
    EXPECT(action.flags, SA_RESTART | SA_ONSTACK | SA_RESTORER);
    EXPECT(action.mask, ~(BIT(SIGKILL) | BIT(SIGSTOP)));
}

// Includes the signals that libc, or a library OS, keeps for itself.
CASE(every_signal_can_be_caught_blocked_and_ignored) {
    struct kernel_action catch, ignore = {(long)SIG_IGN};
    on_signal(SIGUSR1, count_signal, 0);
    MUST(SYS(rt_sigaction, SIGUSR1, NULL, &catch, 8));
    for (int number = 1; number <= 64; number++) {
        if (number == SIGKILL || number == SIGSTOP) continue;
        note("signal %d", number);
        unsigned long set = BIT(number);
        MUST(SYS(rt_sigaction, number, &catch, NULL, 8));
        MUST(kill(getpid(), number));
        ASSERT(signal_count[number] == 1);
        MUST(SYS(rt_sigprocmask, SIG_BLOCK, &set, NULL, 8));
        MUST(SYS(tkill, gettid(), number));
        ASSERT(signal_count[number] == 1);
        MUST(SYS(rt_sigprocmask, SIG_UNBLOCK, &set, NULL, 8));
        ASSERT(signal_count[number] == 2);
        MUST(SYS(rt_sigaction, number, &ignore, NULL, 8));
        MUST(kill(getpid(), number));
        ASSERT(signal_count[number] == 2);
    }
}

CASE(default_actions) {
    for (int number = 1; number <= 64; number++) {
        if (number >= SIGSTOP && number <= SIGTTOU) continue;
        bool harmless = number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH;
        note("signal %d", number);
        EXPECT(IN_CHILD(kill(getpid(), number)), harmless ? EXITED(0) : KILLED(number));
    }
}

static unsigned long mask_in_handler;

static void note_mask(int signal, siginfo_t *info, void *context) {
    MUST(SYS(rt_sigprocmask, SIG_BLOCK, NULL, &mask_in_handler, 8));
}

CASE(the_mask_during_a_handler) {
    struct sigaction action = {.sa_sigaction = note_mask, .sa_flags = SA_SIGINFO};
    sigaddset(&action.sa_mask, SIGTERM);
    block_signal(SIGHUP);
    MUST(sigaction(SIGUSR1, &action, NULL));
    raise(SIGUSR1);
    EXPECT(mask_in_handler, BIT(SIGHUP) | BIT(SIGTERM) | BIT(SIGUSR1));
    on_signal(SIGUSR1, note_mask, SA_NODEFER);
    raise(SIGUSR1);
    EXPECT(mask_in_handler, BIT(SIGHUP));
}

CASE(sa_resethand) {
    on_signal(SIGUSR1, note_mask, SA_RESETHAND);
    raise(SIGUSR1);
    EXPECT(mask_in_handler, BIT(SIGUSR1));
    EXPECT(IN_CHILD(raise(SIGUSR1)), KILLED(SIGUSR1));
}

static int depth, deepest, calls;

static void raise_again(int signal, siginfo_t *info, void *context) {
    if (++depth > deepest) deepest = depth;
    if (++calls < 50) raise(signal);
    depth--;
}

CASE(handlers_nest_only_with_sa_nodefer) {
    on_signal(SIGUSR1, raise_again, 0);
    raise(SIGUSR1);
    EXPECT(calls, 50);
    EXPECT(deepest, 1);
    calls = 0;
    on_signal(SIGUSR1, raise_again, SA_NODEFER);
    raise(SIGUSR1);
    EXPECT(deepest, 50);
}

CASE(a_handler_without_a_restorer_is_fatal) {
    struct kernel_action action = {(long)count_signal};
    EXPECT(IN_CHILD(SYS(rt_sigaction, SIGUSR1, &action, NULL, 8); raise(SIGUSR1)), KILLED(SIGSEGV));
}

CASE(abort_ends_the_process_despite_a_handler) {
    on_signal(SIGABRT, count_signal, 0);
    EXPECT(IN_CHILD(abort()), KILLED(SIGABRT));
}
