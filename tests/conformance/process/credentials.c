// Users, groups and capabilities, for a user who is not root.
#include "harness.h"

#include <linux/capability.h>
#include <linux/securebits.h>
#include <sys/prctl.h>

CASE(the_calls_agree) {
    unsigned ids[3];
    MUST(getresuid(ids, ids + 1, ids + 2));
    EXPECT_TRUE(ids[0] == getuid() && ids[1] == geteuid() && ids[2] == getuid());
    MUST(getresgid(ids, ids + 1, ids + 2));
    EXPECT_TRUE(ids[0] == getgid() && ids[1] == getegid() && ids[2] == getgid());
    EXPECT_ERR(getresuid(ids, ids, bad_pointer()), EFAULT);
    EXPECT_ERR(getresgid(bad_pointer(), ids, ids), EFAULT);
}

CASE(only_ones_own_ids_can_be_taken) {
    long uid = getuid(), gid = getgid();
    EXPECT(SYS(setuid, uid), 0);
    EXPECT(SYS(setgid, gid), 0);
    EXPECT(SYS(setreuid, uid, -1), 0);
    EXPECT(SYS(setregid, -1, gid), 0);
    EXPECT(SYS(setresuid, -1, uid, uid), 0);
    EXPECT(SYS(setresgid, -1, -1, -1), 0);
    EXPECT_ERR(SYS(setuid, -1), EINVAL);
    EXPECT_ERR(SYS(setgid, -1), EINVAL);
    EXPECT_ERR(SYS(setuid, 7), EPERM);
    EXPECT_ERR(SYS(setgid, 7), EPERM);
    EXPECT_ERR(SYS(setreuid, -1, 7), EPERM);
    EXPECT_ERR(SYS(setregid, 7, -1), EPERM);
    EXPECT_ERR(SYS(setresuid, uid, uid, 7), EPERM);
    EXPECT_ERR(SYS(setresgid, gid, 7, gid), EPERM);
    EXPECT(SYS(setfsuid, 7), uid);
    EXPECT(SYS(setfsuid, -1), uid);
    EXPECT(SYS(setfsgid, 7), gid);
    EXPECT(SYS(setfsgid, -1), gid);
    EXPECT(prctl(PR_GET_DUMPABLE), 1);
}

CASE(groups) {
    static gid_t groups[65536];
    EXPECT(getgroups(COUNT(groups), groups), getgroups(0, NULL));
    EXPECT_ERR(SYS(getgroups, -1, groups), EINVAL);
    EXPECT_ERR(SYS(setgroups, 0, NULL), EPERM);
}

CASE(capget_and_capset) {
    struct __user_cap_header_struct header = {0, 0};
    struct __user_cap_data_struct sets[2] = {{1, 1, 1}, {1, 1, 1}};
    EXPECT(SYS(capget, &header, NULL), 0);
    EXPECT(header.version, _LINUX_CAPABILITY_VERSION_3);
    header.version = 0;
    EXPECT_ERR(SYS(capget, &header, sets), EINVAL);
    EXPECT_ERR(SYS(capset, &header, sets), EPERM);
    header.version = _LINUX_CAPABILITY_VERSION_1;
    EXPECT(SYS(capget, &header, sets), 0);
    EXPECT_TRUE(sets[0].permitted == 0 && sets[1].permitted == 1);
    header = (struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, getpid()};
    EXPECT(SYS(capget, &header, sets), 0);
    EXPECT(sets[1].permitted, 0);
    EXPECT(SYS(capset, &header, sets), 0);
    EXPECT_ERR(SYS(capget, bad_pointer(), sets), EFAULT);
    EXPECT_ERR(SYS(capget, &header, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(capset, &header, bad_pointer()), EFAULT);
    header.pid = -1;
    EXPECT_ERR(SYS(capget, &header, sets), EINVAL);
    header.pid = INT_MAX;
    EXPECT_ERR(SYS(capget, &header, sets), ESRCH);
    EXPECT_ERR(SYS(capset, &header, sets), EPERM);
}

HELPER(keeps_capabilities) { return prctl(PR_GET_KEEPCAPS); }

CASE(capability_settings) {
    // The runner empties root's bounding set.
    EXPECT(prctl(PR_CAPBSET_READ, CAP_KILL), getuid() != 0);
    EXPECT_ERR(prctl(PR_CAPBSET_READ, 64), EINVAL);
    EXPECT_ERR(prctl(PR_CAPBSET_DROP, CAP_KILL), EPERM);
    EXPECT_ERR(prctl(PR_SET_SECUREBITS, SECBIT_NOROOT), EPERM);
    EXPECT_ERR(prctl(PR_SET_KEEPCAPS, 2), EINVAL);
    EXPECT(prctl(PR_SET_KEEPCAPS, 1), 0);
    EXPECT(prctl(PR_GET_KEEPCAPS), 1);
    EXPECT(prctl(PR_GET_SECUREBITS), SECBIT_KEEP_CAPS);
    EXPECT(run_helper("keeps_capabilities"), 0);
    EXPECT(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_IS_SET, CAP_KILL), 0);
    EXPECT(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_LOWER, CAP_KILL), 0);
    EXPECT(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL), 0);
    EXPECT_ERR(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL), EPERM);
    EXPECT_ERR(SYS(prctl, PR_CAP_AMBIENT, 9), EINVAL);
}
