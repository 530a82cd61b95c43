// Orphans, subreapers and the signal at a parent's death.
#include "streams.h"

#include <sys/prctl.h>

CASE(an_orphan_gets_a_new_parent_and_can_still_fork) {
    struct pipe report = new_pipe(0);
    EXPECT(IN_CHILD({
        pid_t parent = getpid();
        SPAWN({
            WAIT_UNTIL(getppid() != parent);
            put(report.w, IN_CHILD(_exit(5)) == EXITED(5) ? "forked" : "failed");
        });
    }), 0);
    MUST(close(report.w));
    EXPECT_STR(take(report.r), "forked");
    EXPECT_STR(take(report.r), "");
}

// The orphan's line is missing from the transcript if it dies with the first process.
CASE(an_orphan_outlives_the_first_process) {
    struct pipe alive = new_pipe(0);
    SPAWN({
        MUST(close(alive.w));
        take(alive.r);
        sleep_ms(50);
        EXPECT(IN_CHILD(_exit(5)), EXITED(5));
    });
}

CASE(the_subreaper_flag_is_not_inherited) {
    int flag = -1;
    EXPECT(prctl(PR_GET_CHILD_SUBREAPER, &flag), 0);
    EXPECT(flag, 0);
    EXPECT(prctl(PR_SET_CHILD_SUBREAPER, 7), 0);
    MUST(prctl(PR_GET_CHILD_SUBREAPER, &flag));
    EXPECT(flag, 1);
    EXPECT(IN_CHILD(MUST(prctl(PR_GET_CHILD_SUBREAPER, &flag)); _exit(flag)), 0);
    EXPECT_ERR(prctl(PR_GET_CHILD_SUBREAPER, bad_pointer()), EFAULT);
}

CASE(a_subreaper_adopts_live_and_dead_orphans) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    pid_t me = getpid(), *orphans = map_shared(PAGE);
    EXPECT(IN_CHILD({
        pid_t live = SPAWN(WAIT_UNTIL(getppid() == me); _exit(1)), dead = SPAWN(_exit(2));
        orphans[0] = live;
        orphans[1] = dead;
        MUST(waitid(P_PID, dead, NULL, WEXITED | WNOWAIT));
        raise(SIGKILL);
    }), KILLED(SIGKILL));
    EXPECT(wait_status(orphans[0]), EXITED(1));
    EXPECT(wait_status(orphans[1]), EXITED(2));
}

CASE(the_nearest_subreaper_adopts) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    EXPECT(IN_CHILD({
        MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
        pid_t near = getpid();
        EXPECT(IN_CHILD(SPAWN(WAIT_UNTIL(getppid() == near); _exit(6))), 0);
        EXPECT(wait_status(-1), EXITED(6));
    }), 0);
    EXPECT_ERR(wait(NULL), ECHILD);
}

CASE(pdeathsig_is_set_read_and_cleared_by_fork) {
    int signal = -1;
    EXPECT(prctl(PR_SET_PDEATHSIG, SIGWINCH), 0);
    EXPECT_ERR(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
    EXPECT_ERR(prctl(PR_GET_PDEATHSIG, bad_pointer()), EFAULT);
    MUST(prctl(PR_GET_PDEATHSIG, &signal));
    EXPECT(signal, SIGWINCH);
    EXPECT(IN_CHILD(MUST(prctl(PR_GET_PDEATHSIG, &signal)); _exit(signal)), 0);
}

static pid_t spawn_dependant(int signal) {
    struct pipe armed = new_pipe(0);
    pid_t parent = getpid();
    block_signal(SIGUSR1);
    pid_t child = SPAWN({
        MUST(prctl(PR_SET_PDEATHSIG, signal));
        post(armed);
        siginfo_t info = take_signal(SIGUSR1);
        _exit(info.si_code == SI_USER && info.si_pid == parent ? 42 : 1);
    });
    await(armed);
    return child;
}

CASE(pdeathsig_comes_however_the_parent_ends) {
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    EXPECT(IN_CHILD(spawn_dependant(SIGUSR1)), 0);
    EXPECT(wait_status(-1), EXITED(42));
    EXPECT(IN_CHILD(spawn_dependant(SIGUSR1); raise(SIGKILL)), KILLED(SIGKILL));
    EXPECT(wait_status(-1), EXITED(42));
    EXPECT(IN_CHILD(spawn_dependant(SIGKILL)), 0);
    EXPECT(wait_status(-1), KILLED(SIGKILL));
}

static void *spawn_and_end(void *unused) { return (void *)(long)spawn_dependant(SIGUSR1); }

CASE(pdeathsig_comes_when_the_forking_thread_ends) {
    EXPECT(wait_status((long)join_thread(start_thread(spawn_and_end, NULL))), EXITED(42));
}
