// How root changes its ids and capabilities.
#include "streams.h"

#include <grp.h>
#include <linux/securebits.h>
#include <sys/prctl.h>

static struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};

static struct __user_cap_data_struct sets(void) {
    struct __user_cap_data_struct halves[2];
    MUST(SYS(capget, &header, halves));
    return halves[0];
}

static long set_sets(unsigned effective, unsigned permitted, unsigned inheritable) {
    return SYS(capset, &header, ((struct __user_cap_data_struct[2]){{effective, permitted, inheritable}}));
}

// The real, effective and saved user, as three digits.
static int users(void) {
    uid_t real, effective, saved;
    MUST(getresuid(&real, &effective, &saved));
    return real * 100 + effective * 10 + saved;
}

CASE(setuid_is_final) {
    EXPECT(setgid(4), 0);
    EXPECT(setuid(5), 0);
    EXPECT(users(), 555);
    EXPECT(getegid(), 4);
    EXPECT(sets().permitted, 0);
    EXPECT(prctl(PR_GET_DUMPABLE), 0);
    EXPECT_ERR(setuid(0), EPERM);
    EXPECT_ERR(setgid(0), EPERM);
}

CASE(seteuid_can_be_undone) {
    unsigned all = sets().effective;
    EXPECT(seteuid(5), 0);
    EXPECT_TRUE(sets().effective == 0 && sets().permitted == all);
    EXPECT_ERR(seteuid(6), EPERM);
    EXPECT(setuid(0), 0);
    EXPECT(sets().effective, all);
}

HELPER(users) { return users() == 122 && sets().permitted == 0; }

CASE(the_saved_id) {
    EXPECT(setresuid(1, 2, 3), 0);
    EXPECT(run_helper("users"), EXITED(1));
    EXPECT_ERR(setreuid(3, -1), EPERM);
    EXPECT_ERR(setuid(2), EPERM);
    EXPECT(setreuid(-1, 1), 0);
    EXPECT(users(), 113);
    EXPECT(setreuid(1, -1), 0);
    EXPECT(users(), 111);
}

CASE(the_filesystem_user) {
    EXPECT(SYS(setfsuid, 5), 0);
    EXPECT(sets().effective & (1 << CAP_CHOWN | 1 << CAP_KILL), 1 << CAP_KILL);
    EXPECT(SYS(setfsuid, 0), 5);
    EXPECT(sets().effective & 1 << CAP_CHOWN, 1);
}

CASE(groups_are_sorted_and_inherited) {
    gid_t groups[3];
    EXPECT(setgroups(3, ((gid_t[]){9, 3, 5})), 0);
    EXPECT_ERR(SYS(setgroups, 65537, groups), EINVAL);
    EXPECT_ERR(SYS(setgroups, 1, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(getgroups, 2, groups), EINVAL);
    EXPECT(IN_CHILD(EXPECT(getgroups(3, groups), 3); EXPECT_MEM(groups, ((gid_t[]){3, 5, 9}), 12)), 0);
}

HELPER(can_kill) { return sets().effective == 1 << CAP_KILL; }

CASE(an_ambient_capability_survives_exec) {
    MUST(prctl(PR_SET_KEEPCAPS, 1));
    MUST(setuid(5));
    EXPECT(set_sets(0, 1 << CAP_KILL, 1 << CAP_KILL), 0);
    EXPECT_ERR(set_sets(1, 1, 0), EPERM);
    EXPECT(run_helper("can_kill"), 0);
    EXPECT(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL), 0);
    EXPECT(run_helper("can_kill"), EXITED(1));
}

HELPER(can_chown) { return sets().permitted & 1 << CAP_CHOWN; }

CASE(bounds_and_secure_bits_hold_root_back) {
    EXPECT(run_helper("can_chown"), EXITED(1));
    EXPECT(IN_CHILD(MUST(prctl(PR_CAPBSET_DROP, CAP_CHOWN)); exec_helper("can_chown")), 0);
    EXPECT(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED), 0);
    EXPECT_ERR(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT_LOCKED), EPERM);
    EXPECT(run_helper("can_chown"), 0);
}

CASE(another_user_cannot_touch_root) {
    pid_t parent = getpid();
    struct rlimit limit;
    struct iovec span = {&limit, 1};
    EXPECT(IN_CHILD({
        MUST(setuid(5));
        EXPECT_ERR(kill(parent, 0), EPERM);
        EXPECT_ERR(setpriority(PRIO_PROCESS, parent, 19), EPERM);
        EXPECT_ERR(prlimit(parent, RLIMIT_NOFILE, NULL, &limit), EPERM);
        EXPECT_ERR(process_vm_readv(parent, &span, 1, &span, 1, 0), EPERM);
    }), 0);
}
