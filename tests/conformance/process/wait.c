// wait4, waitid, zombies and SIGCHLD.
#include "streams.h"

static siginfo_t wait_info(idtype_t type, id_t id, int options) {
    siginfo_t info;
    memset(&info, 0xff, sizeof info);
    MUST(waitid(type, id, &info, options));
    return info;
}

static pid_t zombie(int code) {
    pid_t child = SPAWN(_exit(code));
    wait_info(P_PID, child, WEXITED | WNOWAIT);
    return child;
}

CASE(exit_codes_keep_eight_bits) {
    EXPECT(IN_CHILD(SYS(exit_group, 255)), EXITED(255));
    EXPECT(IN_CHILD(SYS(exit_group, 0x1234)), EXITED(0x34));
    EXPECT(IN_CHILD(SYS(exit, -2)), EXITED(254));
    EXPECT(IN_CHILD(_exit(128 + SIGTERM)), EXITED(128 + SIGTERM));
}

static void *exit_group_now(void *unused) { _exit(8); }

static void *exit_after(void *leader) {
    join_thread((pthread_t)leader);
    put(4, "!");
    take(5);
    _exit(9);
}

CASE(any_thread_can_end_the_process) { EXPECT(IN_CHILD(start_thread(exit_group_now, NULL); idle()), EXITED(8)); }

CASE(a_process_lives_until_its_last_thread_ends) {
    struct pipe leader_gone = new_pipe(0), may_exit = new_pipe(0);
    pid_t child = SPAWN(start_thread(exit_after, (void *)pthread_self()); SYS(exit, 1));
    await(leader_gone);
    EXPECT(waitpid(child, NULL, WNOHANG), 0);
    post(may_exit);
    EXPECT(wait_status(child), EXITED(9));
}

CASE(wait4_errors) {
    EXPECT_ERR(SYS(wait4, -1), ECHILD);
    EXPECT_ERR(SYS(wait4, -1, NULL, WNOHANG), ECHILD);
    EXPECT_ERR(SYS(wait4, -1, NULL, WNOWAIT), EINVAL);
    EXPECT_ERR(SYS(wait4, -1, NULL, WEXITED), EINVAL);
    EXPECT_ERR(SYS(wait4, INT_MIN), ESRCH);
    pid_t child = zombie(0);
    EXPECT_ERR(SYS(wait4, getpid()), ECHILD);
    EXPECT_ERR(SYS(wait4, -INT_MAX), ECHILD);
    EXPECT(IN_CHILD(EXPECT_ERR(SYS(wait4, child), ECHILD)), 0);
    // The child is reaped even though its status is lost.
    EXPECT_ERR(SYS(wait4, child, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(wait4, child), ECHILD);
    EXPECT_ERR(SYS(wait4, zombie(0), NULL, 0, bad_pointer()), EFAULT);
}

CASE(waitid_errors) {
    siginfo_t info;
    EXPECT_ERR(waitid(P_ALL, 0, &info, WEXITED), ECHILD);
    EXPECT_ERR(waitid(P_ALL, 0, &info, WNOHANG), EINVAL);
    EXPECT_ERR(waitid(P_ALL, 0, &info, WEXITED | 0x100), EINVAL);
    EXPECT_ERR(waitid(9, 0, &info, WEXITED), EINVAL);
    EXPECT_ERR(waitid(P_PID, 0, &info, WEXITED), EINVAL);
    EXPECT_ERR(waitid(P_PGID, -1, &info, WEXITED), EINVAL);
    pid_t child = zombie(0);
    EXPECT_ERR(waitid(P_PID, child, &info, WSTOPPED | WNOHANG), ECHILD);
    EXPECT_ERR(SYS(waitid, P_PID, child, bad_pointer(), WEXITED), EFAULT);
    EXPECT(SYS(waitid, P_PID, zombie(0), NULL, WEXITED), 0);
}

CASE(wnohang_with_a_live_child) {
    pid_t child = SPAWN(idle());
    int status = 77;
    EXPECT(waitpid(child, &status, WNOHANG | WUNTRACED | WCONTINUED), 0);
    EXPECT(status, 77);
    siginfo_t info = wait_info(P_ALL, 0, WEXITED | WNOHANG);
    EXPECT(info.si_pid, 0);
    EXPECT(info.si_signo, 0);
    kill_and_reap(child);
}

CASE(waitid_describes_the_end) {
    pid_t child = zombie(3);
    siginfo_t info = wait_info(P_ALL, 12345, WEXITED);
    EXPECT(info.si_signo, SIGCHLD);
    EXPECT(info.si_errno, 0);
    EXPECT(info.si_code, CLD_EXITED);
    EXPECT(info.si_status, 3);
    EXPECT(info.si_pid, child);
    EXPECT(info.si_uid, getuid());
    info = wait_info(P_PID, SPAWN(raise(SIGTERM)), WEXITED);
    EXPECT(info.si_code, CLD_KILLED);
    EXPECT(info.si_status, SIGTERM);
}

CASE(the_oldest_zombie_comes_first) {
    pid_t first = zombie(1), second = zombie(2), third = zombie(3);
    EXPECT(waitpid(second, NULL, 0), second);
    EXPECT(wait(NULL), first);
    EXPECT(wait(NULL), third);
}

CASE(waiting_by_group) {
    // A group of our own, since the first one's leader may be out of sight.
    EXPECT(IN_CHILD({
        MUST(setpgid(0, 0));
        pid_t away = SPAWN(MUST(setpgid(0, 0)));
        wait_info(P_PID, away, WEXITED | WNOWAIT);
        EXPECT_ERR(waitpid(0, NULL, 0), ECHILD);
        pid_t home = zombie(0);
        EXPECT(wait_info(P_PGID, 0, WEXITED | WNOWAIT).si_pid, home);
        EXPECT(wait_info(P_PGID, away, WEXITED | WNOWAIT).si_pid, away);
        EXPECT(waitpid(0, NULL, 0), home);
        EXPECT(waitpid(-away, NULL, 0), away);
    }), 0);
}

CASE(a_zombie_keeps_its_pid_and_nothing_else) {
    struct pipe pipe = new_pipe(0);
    pid_t child = zombie(4);
    MUST(close(pipe.w));
    EXPECT(ready(pipe.r), POLLHUP);
    EXPECT(kill(child, SIGKILL), 0);
    EXPECT(getpgid(child), getpgid(0));
    EXPECT(wait_status(child), EXITED(4));
    EXPECT_ERR(kill(child, 0), ESRCH);
    EXPECT_ERR(getpgid(child), ESRCH);
}

static void *reap_for_another_thread(void *child) {
    EXPECT_ERR(waitpid((long)child, NULL, __WNOTHREAD), ECHILD);
    return (void *)(long)wait_status((long)child);
}

CASE(any_thread_may_wait) {
    EXPECT(join_thread(start_thread(reap_for_another_thread, (void *)(long)zombie(2))), EXITED(2));
}

static void *reap_all(void *unused) {
    long count = 0;
    while (wait(NULL) > 0) count++;
    ASSERT(errno == ECHILD);
    return (void *)count;
}

CASE(each_child_goes_to_one_of_several_waiters) {
    struct pipe gate = new_pipe(0);
    for (int i = 0; i < 20; i++) SPAWN(await(gate));
    pthread_t one = start_thread(reap_all, NULL), two = start_thread(reap_all, NULL);
    for (int i = 0; i < 20; i++) post(gate);
    EXPECT((long)join_thread(one) + (long)join_thread(two), 20);
}

CASE(a_handler_interrupts_a_wait_unless_it_restarts) {
    pid_t child = SPAWN(idle());
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(waitpid(child, NULL, 0), EINTR);
    EXPECT_ERR(waitid(P_ALL, 0, NULL, WEXITED), EINTR);
    kill_and_reap(child);
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    child = SPAWN(sleep_ms(30));
    EXPECT(waitpid(child, NULL, 0), child);
    stop_pest(pest);
}

CASE(sigchld_describes_the_end) {
    block_signal(SIGCHLD);
    pid_t child = SPAWN(_exit(3));
    siginfo_t info = take_signal(SIGCHLD);
    EXPECT(info.si_code, CLD_EXITED);
    EXPECT(info.si_status, 3);
    EXPECT(info.si_pid, child);
    EXPECT(info.si_uid, getuid());
    EXPECT(waitpid(child, NULL, WNOHANG), child);
    child = SPAWN(raise(SIGUSR2));
    info = take_signal(SIGCHLD);
    EXPECT(info.si_code, CLD_KILLED);
    EXPECT(info.si_status, SIGUSR2);
    EXPECT(info.si_pid, child);
}

CASE(a_handled_sigchld_does_not_interrupt_the_wait_for_that_child) {
    on_signal(SIGCHLD, count_signal, 0);
    for (int i = 0; i < 20; i++) {
        pid_t child = SPAWN(usleep(i * 100));
        ASSERT(waitpid(child, NULL, 0) == child);
        WAIT_UNTIL(signal_count[SIGCHLD] == i + 1);
    }
    EXPECT(signal_count[SIGCHLD], 20);
}

CASE(a_default_sigchld_interrupts_nothing) {
    pid_t child = SPAWN(sleep_ms(5));
    EXPECT(poll(NULL, 0, 50), 0);
    EXPECT(wait_status(child), 0);
}

CASE(ignoring_sigchld_leaves_no_new_zombies) {
    pid_t old = zombie(1);
    signal(SIGCHLD, SIG_IGN);
    EXPECT(wait(NULL), old);
    pid_t child = SPAWN(sleep_ms(20); write_file("done", ""));
    EXPECT_ERR(wait(NULL), ECHILD);
    EXPECT(access("done", F_OK), 0);
    WAIT_UNTIL(kill(child, 0) == -1);
}

CASE(nocldwait_signals_but_leaves_no_zombie) {
    on_signal(SIGCHLD, count_signal, SA_NOCLDWAIT | SA_RESTART);
    SPAWN(_exit(1));
    EXPECT_ERR(wait(NULL), ECHILD);
    WAIT_UNTIL(signal_count[SIGCHLD] == 1);
}

static atomic_int reaped;

static void reap(int signal, siginfo_t *info, void *context) {
    int saved = errno;
    while (waitpid(-1, NULL, WNOHANG) > 0) reaped++;
    errno = saved;
}

CASE(a_reaping_handler_misses_no_child) {
    on_signal(SIGCHLD, reap, SA_RESTART);
    for (int i = 0; i < 50; i++) SPAWN(_exit(0));
    WAIT_UNTIL(reaped == 50);
    EXPECT_ERR(wait(NULL), ECHILD);
}
