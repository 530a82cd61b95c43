// How tracing begins and ends, and what signals do meanwhile.
#include "tracer.h"

static pid_t sleeper(void) {
    pid_t child = SPAWN(for (;;) pause());
    WAIT_UNTIL(*status_field(child, "State") == 'S');
    return child;
}

CASE(errors) {
    pid_t child = sleeper();
    EXPECT_ERR(TRACE(ATTACH, getpid()), EPERM);
    EXPECT_ERR(TRACE(ATTACH, INT_MAX), ESRCH);
    EXPECT_ERR(TRACE(CONT, child), ESRCH);
    EXPECT_ERR(TRACE(SEIZE, child, 1), EIO);
    EXPECT_ERR(TRACE(SEIZE, child, 0, 1 << 15), EIO);
    EXPECT(TRACE(SEIZE, child), 0);
    EXPECT_ERR(TRACE(SEIZE, child), EPERM);
    EXPECT_ERR(TRACE(CONT, child), ESRCH);
    EXPECT(AFTER(INTERRUPT, child, 0), AT_EVENT(PTRACE_EVENT_STOP));
    EXPECT_ERR(TRACE(CONT, child, 0, 65), EIO);
    EXPECT_ERR(TRACE(SETOPTIONS, child, 0, 1 << 15), EINVAL);
    EXPECT_ERR(SYS(ptrace, 0x999, child), EIO);
    EXPECT(IN_CHILD(EXPECT_ERR(TRACE(CONT, child), ESRCH)), 0);
    end(child);
}

CASE(attach_and_detach) {
    pid_t child = sleeper();
    EXPECT(AFTER(ATTACH, child, 0), STOPPED(SIGSTOP));
    EXPECT(*status_field(child, "State"), 't');
    EXPECT(atoi(status_field(child, "TracerPid")), getpid());
    EXPECT_ERR(TRACE(INTERRUPT, child), EIO);
    EXPECT(TRACE(DETACH, child, 0, SIGTERM), 0);
    EXPECT(next_status(child), KILLED(SIGTERM));
}

CASE(a_signal_is_seen_and_may_be_dropped_or_replaced) {
    on_signal(SIGUSR2, count_signal, 0);
    pid_t child = TRACED(0, {
        raise(SIGWINCH), raise(SIGTERM), raise(SIGUSR1);
        _exit(signal_count[SIGUSR2]);
    });
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGWINCH));
    EXPECT(AFTER(CONT, child, SIGWINCH), STOPPED(SIGTERM));
    EXPECT(info_of(child).si_pid, child);
    EXPECT(info_of(child).si_code, SI_TKILL);
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGUSR1));
    EXPECT(AFTER(CONT, child, SIGUSR2), EXITED(1));
}

CASE(a_fault_is_seen_even_if_it_is_blocked) {
    pid_t child = TRACED(0, block_signal(SIGSEGV); *(volatile int *)bad_pointer() = 1);
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGSEGV));
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGSEGV));
    EXPECT(AFTER(CONT, child, SIGSEGV), KILLED(SIGSEGV));
}

CASE(the_mask_and_the_queue) {
    block_signal(SIGRTMIN);
    pid_t child = TRACED(0, );
    uint64_t mask = 0;
    siginfo_t queued[3];
    for (int value = 7; value < 9; value++) MUST(sigqueue(child, SIGRTMIN, (union sigval){value}));
    struct __ptrace_peeksiginfo_args shared = {0, PTRACE_PEEKSIGINFO_SHARED, 3};
    WAIT_UNTIL(TRACE(PEEKSIGINFO, child, &shared, queued) == 2);
    EXPECT(queued[1].si_value.sival_int, 8);
    EXPECT(TRACE(GETSIGMASK, child, 8, &mask), 0);
    EXPECT(mask, 1UL << (SIGRTMIN - 1));
    EXPECT(TRACE(SETSIGMASK, child, 8, &(uint64_t){0}), 0);
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGRTMIN));
    end(child);
}

CASE(the_tracer_gets_sigchld_and_waitid_says_trapped) {
    sigset_t only = block_signal(SIGCHLD);
    pid_t child = sleeper();
    siginfo_t info;
    MUST(TRACE(ATTACH, child));
    EXPECT(sigwaitinfo(&only, &info), SIGCHLD);
    EXPECT_TRUE(info.si_code == CLD_TRAPPED && info.si_pid == child && info.si_status == SIGSTOP);
    for (int options = WNOWAIT, round = 0; round < 2; round++, options = 0) {
        MUST(waitid(P_ALL, 0, &info, WEXITED | options));
        EXPECT_TRUE(info.si_code == CLD_TRAPPED && info.si_pid == child && info.si_status == SIGSTOP);
    }
    EXPECT(waitpid(child, NULL, WNOHANG), 0);
    end(child);
}

CASE(a_group_stop) {
    pid_t child = TRACED(0, _exit(3));
    siginfo_t info;
    EXPECT(AFTER(CONT, child, SIGSTOP), STOPPED(SIGSTOP));
    EXPECT_ERR(TRACE(GETSIGINFO, child, 0, &info), EINVAL);
    MUST(TRACE(DETACH, child));
    WAIT_UNTIL(*status_field(child, "State") == 'T');
    MUST(kill(child, SIGCONT));
    EXPECT(next_status(child), EXITED(3));
}

CASE(a_stopped_process_is_seized_and_listened_to) {
    pid_t child = SPAWN(raise(SIGSTOP); _exit(4));
    int status;
    MUST(waitpid(child, &status, WUNTRACED));
    EXPECT(AFTER(SEIZE, child, 0), STOPPED(SIGSTOP | PTRACE_EVENT_STOP << 8));
    EXPECT(TRACE(LISTEN, child), 0);
    EXPECT_ERR(TRACE(CONT, child), ESRCH);
    EXPECT(waitpid(child, &status, WNOHANG | WCONTINUED), 0);
    MUST(kill(child, SIGCONT));
    EXPECT(next_status(child), AT_EVENT(PTRACE_EVENT_STOP));
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGCONT));
    EXPECT(AFTER(CONT, child, SIGCONT), EXITED(4));
}

CASE(the_parent_hears_of_a_stop_at_once_and_of_the_end_after_the_tracer) {
    atomic_int *step = map_shared(PAGE);
    pid_t child = sleeper();
    pid_t tracer = SPAWN({
        ASSERT(AFTER(ATTACH, child, 0) == STOPPED(SIGSTOP));
        ASSERT(AFTER(CONT, child, SIGSTOP) == STOPPED(SIGSTOP));
        WAIT_UNTIL(*step == 1);
        ASSERT(next_status(child) == KILLED(SIGKILL));
    });
    int status;
    EXPECT(waitpid(child, &status, WUNTRACED), child);
    EXPECT(status, STOPPED(SIGSTOP));
    WAIT_UNTIL(*status_field(child, "State") == 't');
    sleep_ms(50);
    MUST(kill(child, SIGKILL));
    WAIT_UNTIL(*status_field(child, "State") == 'Z');
    EXPECT(waitpid(child, &status, WNOHANG), 0);
    *step = 1;
    EXPECT(next_status(child), KILLED(SIGKILL));
    EXPECT(wait_status(tracer), 0);
}

CASE(a_tracee_outlives_its_tracer_unless_it_is_to_be_killed) {
    for (int round = 0; round < 4; round++) {
        pid_t child = sleeper();
        bool kills = round & 1, is_killed = round & 2;
        IN_CHILD({
            MUST(TRACE(SEIZE, child, 0, kills ? PTRACE_O_EXITKILL : 0));
            ASSERT(AFTER(INTERRUPT, child, 0) == AT_EVENT(PTRACE_EVENT_STOP));
            if (is_killed) raise(SIGKILL);
        });
        if (!kills) WAIT_UNTIL(atoi(status_field(child, "TracerPid")) == 0);
        if (!kills) MUST(kill(child, SIGTERM));
        EXPECT(next_status(child), KILLED(kills ? SIGKILL : SIGTERM));
    }
}
