// Which user may signal, schedule and inspect which, and whom a signal names.
#include "users.h"

#include <sys/uio.h>

CASE(the_real_or_effective_user_must_be_the_targets_real_or_saved_one) {
    pid_t target = SLEEPER(MUST(setresuid(ALICE, BOB, ALICE + 10)));
    AS(ALICE, STAFF, EXPECT(kill(target, 0), 0));
    AS(ALICE + 10, STAFF, EXPECT(kill(target, 0), 0));
    int pidfd = MUST(SYS(pidfd_open, target));
    AS(BOB, STAFF, {
        EXPECT_ERR(kill(target, SIGKILL), EPERM);
        EXPECT_ERR(sigqueue(target, SIGUSR1, (union sigval){0}), EPERM);
        EXPECT_ERR(SYS(pidfd_send_signal, pidfd, SIGTERM), EPERM);
        EXPECT_ERR(kill(target, 65), EINVAL);
        EXPECT(kill(target, SIGCONT), 0);
        MUST(setsid());
        EXPECT_ERR(kill(target, SIGCONT), EPERM);
        EXPECT(kill(-1, 0), 0);
    });
    EXPECT(IN_CHILD(MUST(setresuid(BOB, ALICE, BOB)); EXPECT(kill(target, 0), 0)), 0);
    EXPECT(IN_CHILD(MUST(setresuid(BOB, BOB, ALICE)); EXPECT_ERR(kill(target, 0), EPERM)), 0);
    EXPECT(IN_CHILD(become_capable_user(BOB, STAFF, BIT(CAP_KILL)); EXPECT(kill(target, 0), 0)), 0);
    EXPECT(IN_CHILD(take_sets(0, 0, 0); EXPECT_ERR(kill(target, 0), EPERM)), 0);
    end_sleeper(target);
}

CASE(a_signal_to_a_group_reaches_those_that_it_may) {
    pid_t alices = SLEEPER(MUST(setpgid(0, 0)); become_user(ALICE, STAFF));
    pid_t bobs = SLEEPER(MUST(setpgid(0, alices)); become_user(BOB, STAFF));
    AS(BOB + 1, STAFF, EXPECT_ERR(kill(-alices, SIGKILL), EPERM));
    AS(BOB, STAFF, EXPECT(kill(-alices, SIGKILL), 0));
    EXPECT(wait_status(bobs), KILLED(SIGKILL));
    MUST(kill(alices, SIGTERM));
    EXPECT(wait_status(alices), KILLED(SIGTERM));
}

CASE(a_child_is_reported_with_its_real_user) {
    sigset_t set = block_signal(SIGCHLD);
    siginfo_t info;
    pid_t child = SPAWN(MUST(setresuid(ALICE, BOB, BOB)));
    MUST(sigwaitinfo(&set, &info));
    EXPECT(info.si_uid, ALICE);
    EXPECT_STR(status_of(child, child, "Uid"), "41001\t41002\t41002\t41002");
    MUST(waitid(P_PID, child, &info, WEXITED));
    EXPECT(info.si_uid, ALICE);
}

CASE(sigpipe_names_the_writer) {
    sigset_t set = block_signal(SIGPIPE);
    siginfo_t info;
    int ends[2];
    become_user(ALICE, STAFF);
    MUST(pipe(ends));
    MUST(close(ends[0]));
    EXPECT_ERR(write(ends[1], "", 1), EPIPE);
    MUST(sigwaitinfo(&set, &info));
    EXPECT(info.si_uid, ALICE);
}

static long peek(pid_t process) {
    static char byte;
    return process_vm_readv(process, &(struct iovec){&byte, 1}, 1, &(struct iovec){&byte, 1}, 1, 0);
}

static long read_directory_link(pid_t process) {
    char path[64], text[PATH_MAX];
    sprintf(path, "/proc/%d/cwd", process);
    return readlink(path, text, sizeof text);
}

CASE(a_process_with_more_capabilities_is_out_of_its_users_reach) {
    pid_t plain = SLEEPER(become_user(ALICE, STAFF); MUST(prctl(PR_SET_DUMPABLE, 1)));
    pid_t hidden = SLEEPER(become_user(ALICE, STAFF));
    pid_t capable = SLEEPER(become_capable_user(ALICE, STAFF, BIT(CAP_CHOWN)); MUST(prctl(PR_SET_DUMPABLE, 1)));
    AS(ALICE, STAFF, {
        EXPECT_OK(read_directory_link(plain));
        EXPECT_ERR(read_directory_link(hidden), EACCES);
        EXPECT_ERR(read_directory_link(capable), EACCES);
        EXPECT_ERR(peek(hidden), EPERM);
        EXPECT_ERR(peek(capable), EPERM);
        EXPECT(setpriority(PRIO_PROCESS, hidden, 19), 0);
        EXPECT_ERR(setpriority(PRIO_PROCESS, capable, 19), EPERM);
    });
    end_sleeper(plain), end_sleeper(hidden), end_sleeper(capable);
}
