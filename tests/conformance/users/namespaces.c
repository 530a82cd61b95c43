// Root joins the namespaces that it is in, and gives keys away.
#include "streams.h"

#include <linux/keyctl.h>

CASE(joining_the_mounts_again_leads_to_their_root) {
    NEEDS(has_capability(CAP_SYS_ADMIN) && has_capability(CAP_SYS_CHROOT));
    int mounts = MUST(open("/proc/self/ns/mnt", O_RDONLY));
    EXPECT(setns(MUST(open("/proc/self/ns/uts", O_RDONLY)), CLONE_NEWUTS), 0);
    MUST(chroot("."));
    EXPECT_ERR(access("/proc", F_OK), ENOENT);
    EXPECT(setns(mounts, 0), 0);
    EXPECT(access("/proc", F_OK), 0);
    EXPECT_STR(getcwd(NULL, 0), "/");
}

CASE(a_key_counts_against_its_owner) {
    NEEDS(HAS_CALL(keyctl) && has_capability(CAP_SYS_ADMIN));
    enum { USER = 54321 };
    MUST(SYS(keyctl, KEYCTL_JOIN_SESSION_KEYRING));
    int small = MUST(SYS(add_key, "user", "small", "x", 1, KEY_SPEC_SESSION_KEYRING));
    int large = MUST(SYS(add_key, "user", "large", map_private(30000), 30000, KEY_SPEC_SESSION_KEYRING));
    EXPECT(SYS(keyctl, KEYCTL_CHOWN, small, USER, USER), 0);
    EXPECT_ERR(SYS(keyctl, KEYCTL_CHOWN, large, USER, -1), EDQUOT);
    EXPECT(IN_CHILD({
        become_user(USER, USER);
        MUST(SYS(keyctl, KEYCTL_JOIN_SESSION_KEYRING));
        EXPECT_OK(SYS(keyctl, KEYCTL_DESCRIBE, small));
        EXPECT_ERR(SYS(keyctl, KEYCTL_DESCRIBE, large), EACCES);
    }), 0);
}
