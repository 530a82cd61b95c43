// Each thread has credentials of its own. Only the C library makes them change together.
#include "users.h"

static atomic_int *changed_tid;

static void *change_alone(void *unused) {
    MUST(SYS(setgroups, 2, ((gid_t[]){GUESTS, STAFF})));
    MUST(SYS(setresgid, STAFF, STAFF, STAFF));
    MUST(SYS(setresuid, ALICE, BOB, ALICE));
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    return NULL;
}

static void *change_and_sleep(void *unused) {
    change_alone(NULL);
    *changed_tid = gettid();
    for (;;) pause();
}

static void start_changed_thread(void) {
    start_thread(change_and_sleep, NULL);
    WAIT_UNTIL(*changed_tid);
}

static void expect_shown(pid_t pid, pid_t tid) {
    EXPECT_STR(status_of(pid, tid, "Uid"), "41001\t41002\t41001\t41002");
    EXPECT_STR(status_of(pid, tid, "Gid"), "42001\t42001\t42001\t42001");
    EXPECT_STR(status_of(pid, tid, "Groups"), "42001 42002 ");
    EXPECT_STR(status_of(pid, tid, "CapPrm"), "0000000000000000");
    EXPECT_STR(status_of(pid, tid, "NoNewPrivs"), "1");
    EXPECT(sets_of(tid).permitted, 0);
    EXPECT_STR(status_of(pid, pid, "Uid"), "0\t0\t0\t0");
    EXPECT_STR(status_of(pid, pid, "Groups"), " ");
    EXPECT_TRUE(sets_of(pid).permitted != 0);
}

CASE(a_raw_call_changes_one_thread) {
    int had_no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0);
    changed_tid = map_shared(PAGE);
    start_changed_thread();
    EXPECT_TRUE(getuid() == 0 && geteuid() == 0 && getgid() == 0 && getgroups(0, NULL) == 0);
    EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), had_no_new_privs);
    // That belongs to the memory.
    EXPECT(prctl(PR_GET_DUMPABLE), 0);
    expect_shown(getpid(), *changed_tid);
}

CASE(another_process_tells_the_threads_apart) {
    NEEDS(has_capability(CAP_KILL));
    changed_tid = map_shared(PAGE);
    pid_t child = SLEEPER(start_changed_thread());
    expect_shown(child, *changed_tid);
    AS(ALICE, STAFF, {
        EXPECT(SYS(tgkill, child, *changed_tid, 0), 0);
        EXPECT(setpriority(PRIO_PROCESS, *changed_tid, 19), 0);
        EXPECT_ERR(SYS(tgkill, child, child, 0), EPERM);
        EXPECT_ERR(kill(child, 0), EPERM);
        EXPECT_ERR(setpriority(PRIO_PROCESS, child, 19), EPERM);
    });
    end_sleeper(child);
}

static bool is_changed(void) {
    return getuid() == ALICE && geteuid() == BOB && getgroups(0, NULL) == 2 &&
           prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1;
}

static void *report_change(void *unused) { return (void *)is_changed(); }

HELPER(is_changed) { return is_changed() && !strcmp(status_of(getpid(), getpid(), "Groups"), "42001 42002 "); }

static void *change_and_pass_on(void *unused) {
    change_alone(NULL);
    EXPECT(join_thread(start_thread(report_change, NULL)), true);
    EXPECT(IN_CHILD(_exit(is_changed())), EXITED(1));
    EXPECT(run_helper("is_changed"), EXITED(1));
    exec_helper("is_changed");
    return NULL;
}

CASE(clone_and_execve_take_those_of_the_calling_thread) {
    EXPECT(IN_CHILD(join_thread(start_thread(change_and_pass_on, NULL))), EXITED(1));
}

static void *wait_for_change(void *go) {
    WAIT_UNTIL(*(atomic_int *)go);
    return (void *)(long)(getuid() == ALICE && getegid() == STAFF);
}

CASE(the_library_changes_all_threads) {
    atomic_int go = 0;
    pthread_t other = start_thread(wait_for_change, &go);
    become_user(ALICE, STAFF);
    go = 1;
    EXPECT(join_thread(other), true);
}

static void *change_and_signal(void *unused) {
    change_alone(NULL);
    EXPECT(kill(getpid(), SIGUSR1), 0);
    return NULL;
}

CASE(a_signal_names_the_real_user_of_the_sending_thread) {
    sigset_t set = block_signal(SIGUSR1);
    siginfo_t info;
    join_thread(start_thread(change_and_signal, NULL));
    MUST(sigwaitinfo(&set, &info));
    EXPECT(info.si_uid, ALICE);
}

static void *use_file_as_alice(void *unused) {
    SYS(setfsuid, ALICE);
    EXPECT_ERR(open("secret", O_RDONLY), EACCES);
    return NULL;
}

CASE(files_are_checked_for_each_thread) {
    MUST(open("secret", O_CREAT, 0600));
    join_thread(start_thread(use_file_as_alice, NULL));
    EXPECT_OK(open("secret", O_RDONLY));
}
