// Cases for what Sedge refuses even to root. They do not hold on Linux, and their arguments are
// such that they would change nothing there.
#include "harness.h"

#include <sys/prctl.h>

CASE(the_host_is_out_of_reach) {
    EXPECT_ERR(SYS(sethostname, bad_pointer(), 1), EPERM);
    EXPECT_ERR(SYS(setns, BAD_FD), EPERM);
    EXPECT_ERR(SYS(unshare, CLONE_NEWUSER), EPERM);
    EXPECT_ERR(SYS(settimeofday, NULL, NULL), EPERM);
    EXPECT_ERR(SYS(keyctl, -1), ENOSYS);
    EXPECT_ERR(SYS(perf_event_open, bad_pointer()), EACCES);
}

CASE(the_guest_cannot_filter_its_calls) {
    EXPECT_ERR(SYS(seccomp, -1), ENOSYS);
    EXPECT_ERR(SYS(prctl, PR_SET_SECCOMP, 2, bad_pointer()), EINVAL);
    EXPECT_ERR(SYS(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF), EINVAL);
    EXPECT(SYS(prctl, PR_GET_SECCOMP), 0);
}
