// Process groups, sessions, stopping and continuing.
#include "streams.h"

#include <sys/prctl.h>

// Runs a case as the leader of a new session, so that all of its groups are its own.
#define SESSION_CASE(name)                                           \
    static void name##_in_session(void);                             \
    CASE(name) { EXPECT(IN_CHILD(MUST(setsid()); name##_in_session()), 0); } \
    static void name##_in_session(void)

#define STOPPED(signal) ((signal) << 8 | 0x7f)
#define CONTINUED 0xffff

static int next_change(pid_t child, int options) {
    int status;
    MUST(waitpid(child, &status, options));
    return status;
}

// Waits with `options`, and leaves the change in place.
static siginfo_t peek(pid_t child, int options) {
    siginfo_t info;
    MUST(waitid(P_PID, child, &info, options | WNOWAIT));
    return info;
}

// An idle child in `group`, or in a new group for 0.
static pid_t spawn_in(pid_t group) {
    pid_t child = SPAWN(idle());
    MUST(setpgid(child, group));
    return child;
}

SESSION_CASE(a_session_leader_leads_its_group_for_good) {
    EXPECT(getsid(0), getpid());
    EXPECT(SYS(getpgrp), getpid());
    EXPECT(getpgid(getpid()), getpid());
    EXPECT_ERR(setsid(), EPERM);
    EXPECT_ERR(setpgid(0, 0), EPERM);
    EXPECT_ERR(open("/dev/tty", O_RDWR), ENXIO);
    EXPECT(IN_CHILD(EXPECT(setsid(), getpid())), 0);
    EXPECT(IN_CHILD(MUST(setpgid(0, 0)); EXPECT_ERR(setsid(), EPERM)), 0);
}

SESSION_CASE(setpgid_moves_children_between_groups) {
    pid_t one = spawn_in(0), two = spawn_in(one);
    EXPECT(getpgid(one), one);
    EXPECT(getpgid(two), one);
    EXPECT(getsid(two), getpid());
    kill_and_reap(one);
    pid_t three = spawn_in(one);
    EXPECT(getpgid(three), one);
    EXPECT(setpgid(two, getpid()), 0);
    kill_and_reap(three);
    EXPECT_ERR(setpgid(two, one), EPERM);
    kill_and_reap(two);
}

SESSION_CASE(group_errors) {
    EXPECT_ERR(getpgid(INT_MAX), ESRCH);
    EXPECT_ERR(getsid(INT_MAX), ESRCH);
    EXPECT_ERR(getsid(-1), ESRCH);
    EXPECT_ERR(setpgid(0, -1), EINVAL);
    EXPECT_ERR(setpgid(INT_MAX, 0), ESRCH);
    EXPECT(IN_CHILD(EXPECT_ERR(setpgid(getppid(), 0), ESRCH); EXPECT_ERR(setpgid(0, INT_MAX), EPERM)), 0);
    pid_t away = SPAWN(MUST(setsid()); idle());
    WAIT_UNTIL(getsid(away) == away);
    EXPECT_ERR(setpgid(away, getpid()), EPERM);
    EXPECT(IN_CHILD(EXPECT_ERR(setpgid(0, away), EPERM)), 0);
    kill_and_reap(away);
}

SESSION_CASE(a_signal_to_a_group_reaches_its_members_only) {
    pid_t one = spawn_in(0), two = spawn_in(one), home = SPAWN(idle()), other = spawn_in(0);
    EXPECT(kill(-one, SIGTERM), 0);
    EXPECT(wait_status(one), KILLED(SIGTERM));
    EXPECT(wait_status(two), KILLED(SIGTERM));
    EXPECT_ERR(kill(-one, 0), ESRCH);
    on_signal(SIGUSR1, count_signal, 0);
    EXPECT(kill(0, SIGUSR1), 0);
    EXPECT(signal_count[SIGUSR1], 1);
    EXPECT(wait_status(home), KILLED(SIGUSR1));
    kill_and_reap(other);
}

SESSION_CASE(each_stop_signal_stops_and_is_reported_once) {
    int signals[] = {SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
    for (size_t i = 1; i < COUNT(signals); i++) signal(signals[i], SIG_DFL);
    pid_t child = spawn_in(0);
    for (size_t i = 0; i < COUNT(signals); i++) {
        MUST(kill(child, signals[i]));
        EXPECT(peek(child, WSTOPPED).si_code, CLD_STOPPED);
        EXPECT(peek(child, WSTOPPED).si_status, signals[i]);
        EXPECT(waitpid(child, NULL, WNOHANG), 0);
        EXPECT(next_change(child, WUNTRACED), STOPPED(signals[i]));
        EXPECT(waitpid(child, NULL, WNOHANG | WUNTRACED), 0);
        MUST(kill(child, SIGCONT));
        EXPECT(peek(child, WCONTINUED).si_code, CLD_CONTINUED);
        EXPECT(next_change(child, WCONTINUED), CONTINUED);
        EXPECT(waitpid(child, NULL, WNOHANG | WCONTINUED), 0);
    }
    kill_and_reap(child);
}

CASE(sigchld_reports_stop_and_continue) {
    block_signal(SIGCHLD);
    pid_t child = SPAWN(raise(SIGSTOP); idle());
    siginfo_t info = take_signal(SIGCHLD);
    EXPECT(info.si_code, CLD_STOPPED);
    EXPECT(info.si_status, SIGSTOP);
    EXPECT(info.si_pid, child);
    MUST(kill(child, SIGCONT));
    info = take_signal(SIGCHLD);
    EXPECT(info.si_code, CLD_CONTINUED);
    EXPECT(info.si_status, SIGCONT);
    kill_and_reap(child);
}

CASE(nocldstop_reports_only_the_end) {
    on_signal(SIGCHLD, count_signal, SA_NOCLDSTOP);
    block_signal(SIGCHLD);
    pid_t child = SPAWN(raise(SIGSTOP));
    EXPECT(next_change(child, WUNTRACED), STOPPED(SIGSTOP));
    MUST(kill(child, SIGCONT));
    EXPECT(take_signal(SIGCHLD).si_code, CLD_EXITED);
}

static void *count_forever(void *counter) {
    for (;;) ++*(atomic_long *)counter;
    return NULL;
}

CASE(a_stop_halts_every_thread_and_sigkill_still_works) {
    atomic_long *counter = map_shared(PAGE);
    pid_t child = SPAWN(start_thread(count_forever, counter); idle());
    WAIT_UNTIL(*counter);
    MUST(kill(child, SIGSTOP));
    EXPECT(next_change(child, WUNTRACED), STOPPED(SIGSTOP));
    long seen = *counter;
    sleep_ms(20);
    EXPECT(*counter, seen);
    MUST(kill(child, SIGCONT));
    WAIT_UNTIL(*counter != seen);
    MUST(kill(child, SIGSTOP));
    EXPECT(next_change(child, WUNTRACED), STOPPED(SIGSTOP));
    kill_and_reap(child);
}

CASE(a_stopped_process_takes_signals_when_it_continues) {
    on_signal(SIGCONT, count_signal, 0);
    on_signal(SIGUSR1, count_signal, 0);
    pid_t child = SPAWN(raise(SIGSTOP); _exit(signal_count[SIGCONT] + signal_count[SIGUSR1]));
    EXPECT(next_change(child, WUNTRACED), STOPPED(SIGSTOP));
    MUST(kill(child, SIGUSR1));
    MUST(kill(child, SIGCONT));
    EXPECT(wait_status(child), EXITED(2));
    child = SPAWN(raise(SIGSTOP));
    EXPECT(next_change(child, WUNTRACED), STOPPED(SIGSTOP));
    MUST(kill(child, SIGTERM));
    sleep_ms(20);
    EXPECT(waitpid(child, NULL, WNOHANG), 0);
    MUST(kill(child, SIGCONT));
    EXPECT(wait_status(child), KILLED(SIGTERM));
}

CASE(a_blocked_or_ignored_sigcont_still_continues) {
    pid_t children[] = {SPAWN(block_signal(SIGCONT); raise(SIGSTOP); _exit(!is_pending(SIGCONT))),
                        SPAWN(signal(SIGCONT, SIG_IGN); raise(SIGSTOP))};
    for (size_t i = 0; i < COUNT(children); i++) {
        EXPECT(next_change(children[i], WUNTRACED), STOPPED(SIGSTOP));
        MUST(kill(children[i], SIGCONT));
        EXPECT(wait_status(children[i]), 0);
    }
}

CASE(pending_stop_and_continue_cancel_each_other) {
    block_signal(SIGTSTP);
    block_signal(SIGCONT);
    raise(SIGTSTP);
    raise(SIGCONT);
    EXPECT_TRUE(!is_pending(SIGTSTP) && is_pending(SIGCONT));
    raise(SIGTSTP);
    EXPECT_TRUE(is_pending(SIGTSTP) && !is_pending(SIGCONT));
}

CASE(a_read_and_a_poll_go_on_after_a_stop) {
    struct pipe pipe = new_pipe(0);
    pid_t children[] = {SPAWN(EXPECT(read(pipe.r, &(char){0}, 1), 1)),
                        SPAWN(ASSERT(poll(&(struct pollfd){pipe.r, POLLIN, 0}, 1, LONG_MS) == 1))};
    sleep_ms(20);
    for (size_t i = 0; i < COUNT(children); i++) {
        MUST(kill(children[i], SIGSTOP));
        EXPECT(next_change(children[i], WUNTRACED), STOPPED(SIGSTOP));
        MUST(kill(children[i], SIGCONT));
    }
    sleep_ms(10);
    put(pipe.w, "ab");
    EXPECT(wait_status(children[0]) | wait_status(children[1]), 0);
}

SESSION_CASE(an_orphaned_group_drops_terminal_stops) {
    signal(SIGTSTP, SIG_DFL);
    EXPECT(next_change(SPAWN(raise(SIGTSTP); _exit(3)), WUNTRACED), EXITED(3));
}

CASE(a_stopped_group_that_is_orphaned_gets_hangup_and_continue) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    block_signal(SIGHUP);
    EXPECT(IN_CHILD({
        MUST(setsid());
        pid_t child = SPAWN(MUST(setpgid(0, 0)); raise(SIGSTOP); _exit(take_signal(SIGHUP).si_code == SI_KERNEL));
        next_change(child, WUNTRACED);
    }), 0);
    EXPECT(wait_status(-1), EXITED(1));
}
