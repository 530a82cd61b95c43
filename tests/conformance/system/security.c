// Namespaces and security modules, as an ordinary user meets them.
#include "streams.h"

#define SYS_lsm_get_self_attr 459
#define SYS_lsm_set_self_attr 460
#define SYS_lsm_list_modules 461

CASE(setns_checks_the_fd_before_the_privilege) {
    NEEDS(HAS_CALL(setns));
    int uts = MUST(open("/proc/self/ns/uts", O_RDONLY)), self = MUST(SYS(pidfd_open, getpid()));
    EXPECT_ERR(setns(BAD_FD, 0), EBADF);
    EXPECT_ERR(setns(0, 0), EINVAL);
    EXPECT_ERR(setns(uts, CLONE_NEWNET), EINVAL);
    EXPECT_ERR(setns(uts, CLONE_NEWUTS), EPERM);
    EXPECT_ERR(setns(MUST(open("/proc/self/ns/user", O_RDONLY)), 0), EINVAL);
    EXPECT_ERR(setns(self, 0), EINVAL);
    EXPECT_ERR(setns(self, CLONE_FILES), EINVAL);
    EXPECT_ERR(setns(self, CLONE_NEWIPC | CLONE_NEWUTS), EPERM);
}

CASE(capabilities_are_a_security_module) {
    NEEDS(HAS_CALL(lsm_list_modules));
    uint64_t ids[32], context[4] = {1, 0, sizeof context, 0};
    uint32_t size = 0;
    EXPECT_ERR(SYS(lsm_list_modules, ids, &size), E2BIG);
    EXPECT_ERR(SYS(lsm_list_modules, NULL, &size), EFAULT);
    long count = EXPECT_OK(SYS(lsm_list_modules, ids, &size));
    EXPECT(count * 8, size);
    EXPECT_TRUE(memmem(ids, size, &(uint64_t){100}, 8));
    EXPECT_ERR(SYS(lsm_get_self_attr, 0, context, &size), EINVAL);
    EXPECT_ERR(SYS(lsm_get_self_attr, 100, context, NULL), EINVAL);
    // No module has the id that `context` names.
    EXPECT_ERR(SYS(lsm_get_self_attr, 100, context, &size, 1), EOPNOTSUPP);
    EXPECT_ERR(SYS(lsm_set_self_attr, 100, context, sizeof context), EOPNOTSUPP);
    EXPECT_ERR(SYS(lsm_set_self_attr, 100, context, 8), EINVAL);
    EXPECT_ERR(SYS(lsm_set_self_attr, 100, context, PAGE + 1), E2BIG);
}
