// Limits that count by user, and what root may do beyond them.
#include "users.h"

#include <sys/utsname.h>

static void limit_threads(rlim_t count) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_NPROC, &limit));
    MUST(setrlimit(RLIMIT_NPROC, &(struct rlimit){count, limit.rlim_max}));
}

static void *sleep_on(void *unused) {
    for (;;) pause();
}

static int try_thread(void) {
    pthread_t thread;
    return pthread_create(&thread, NULL, sleep_on, NULL);
}

CASE(nproc_counts_the_threads_and_zombies_of_the_real_user) {
    uid_t user = unused_user();
    pid_t others = SLEEPER(become_user(user + 1, STAFF); try_thread(); try_thread());
    pid_t own = SLEEPER(become_user(user, STAFF); try_thread());
    limit_threads(5);
    AS(user, STAFF, {
        EXPECT(try_thread(), 0);
        siginfo_t info;
        pid_t child = SPAWN();
        MUST(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
        EXPECT_ERR(fork(), EAGAIN);
        EXPECT(try_thread(), EAGAIN);
        EXPECT(wait_status(child), 0);
        EXPECT(try_thread(), 0);
        EXPECT_ERR(vfork(), EAGAIN);
    });
    end_sleeper(others), end_sleeper(own);
}

static void *become_alone(void *user) {
    MUST(SYS(setresuid, user, user, user));
    EXPECT(try_thread(), 0);
    EXPECT(try_thread(), EAGAIN);
    return NULL;
}

CASE(nproc_tells_the_threads_of_a_process_apart) {
    limit_threads(2);
    join_thread(start_thread(become_alone, (void *)(long)unused_user()));
    EXPECT(try_thread(), 0);
}

CASE(nproc_spares_root_and_the_capable) {
    uid_t user = unused_user();
    limit_threads(0);
    EXPECT(IN_CHILD(take_sets(0, 0, 0); EXPECT(IN_CHILD(), 0)), 0);
    NEEDS(has_capability(CAP_SYS_ADMIN));
    become_capable_user(user, STAFF, BIT(CAP_SYS_ADMIN));
    EXPECT(IN_CHILD(), 0);
    take_sets(0, 0, 0);
    EXPECT_ERR(fork(), EAGAIN);
}

HELPER(nothing) { return 0; }

CASE(execve_fails_after_setuid_to_a_user_who_is_over_the_limit) {
    uid_t user = unused_user();
    pid_t first = SLEEPER(become_user(user, STAFF));
    limit_threads(1);
    AS(user, STAFF, exec_helper("nothing"));
    pid_t second = SLEEPER(become_user(user, STAFF));
    AS(user, STAFF, {
        EXPECT_ERR(execv(self_path(), helper_argv("nothing")), EAGAIN);
        limit_threads(3);
        exec_helper("nothing");
    });
    end_sleeper(first), end_sleeper(second);
}

HELPER(shows_limits) {
    char *text = read_file("/proc/self/limits");
    EXPECT_TRUE(strstr(text, "Max processes             50                   60                   processes \n"));
    EXPECT_TRUE(strstr(text, "Max file locks            50                   60                   locks     \n"));
    return 0;
}

CASE(a_lowered_hard_limit_binds_all_but_the_capable) {
    int resources[] = {RLIMIT_NPROC, RLIMIT_LOCKS, RLIMIT_NOFILE, RLIMIT_MSGQUEUE};
    struct rlimit old[COUNT(resources)], low = {50, 60}, now;
    for (size_t i = 0; i < COUNT(resources); i++) MUST(prlimit(0, resources[i], &low, old + i));
    EXPECT(run_helper("shows_limits"), 0);
    AS(ALICE, STAFF, for (size_t i = 0; i < COUNT(resources); i++) {
        MUST(getrlimit(resources[i], &now));
        EXPECT_MEM(&now, &low, sizeof now);
        EXPECT_ERR(setrlimit(resources[i], &(struct rlimit){50, 61}), EPERM);
        EXPECT_ERR(setrlimit(resources[i], &(struct rlimit){61, 60}), EINVAL);
        EXPECT(setrlimit(resources[i], &(struct rlimit){60, 60}), 0);
    });
    NEEDS(has_capability(CAP_SYS_RESOURCE));
    for (size_t i = 0; i < COUNT(resources); i++) {
        EXPECT(setrlimit(resources[i], old + i), 0);
        MUST(getrlimit(resources[i], &now));
        EXPECT_MEM(&now, old + i, sizeof now);
    }
}

CASE(root_names_the_host) {
    struct utsname names;
    char longest[65] = {0};
    AS(ALICE, STAFF, EXPECT_ERR(sethostname("other", 5), EPERM); EXPECT_ERR(setdomainname("", 0), EPERM));
    NEEDS(has_capability(CAP_SYS_ADMIN));
    EXPECT_ERR(SYS(sethostname, longest, 65), EINVAL);
    EXPECT_ERR(SYS(sethostname, longest, -1), EINVAL);
    EXPECT_ERR(SYS(sethostname, bad_pointer(), 1), EFAULT);
    EXPECT(sethostname(memset(longest, 'x', 64), 64), 0);
    MUST(uname(&names));
    EXPECT_STR(names.nodename, longest);
    EXPECT(IN_CHILD(MUST(sethostname("marsh!", 5)); MUST(setdomainname("fen", 3))), 0);
    MUST(uname(&names));
    EXPECT_STR(names.nodename, "marsh");
    EXPECT_STR(names.domainname, "fen");
    EXPECT_STR(read_file("/proc/sys/kernel/hostname"), "marsh\n");
    EXPECT_STR(read_file("/proc/sys/kernel/domainname"), "fen\n");
}
