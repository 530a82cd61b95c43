// An unprivileged user may read the clock's discipline, and change nothing.
#include "harness.h"

#include <linux/capability.h>
#include <sys/time.h>
#include <sys/timex.h>

CASE(setting_is_refused_once_the_arguments_are_right) {
    NEEDS(HAS_CALL(clock_settime));
    // Each valid value is the present one, so that a host which allowed it would come to no harm.
    struct timespec now;
    MUST(clock_gettime(CLOCK_REALTIME, &now));
    EXPECT_ERR(SYS(clock_settime, CLOCK_MONOTONIC, &now), EINVAL);
    EXPECT_ERR(SYS(clock_settime, CLOCK_REALTIME, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(clock_settime, CLOCK_REALTIME, (&(struct timespec){0, -1})), EINVAL);
    EXPECT_ERR(SYS(settimeofday, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(settimeofday, (&(struct timeval){0, -1})), EINVAL);
    struct __user_cap_data_struct held[2];
    MUST(SYS(capget, &(struct __user_cap_header_struct){.version = _LINUX_CAPABILITY_VERSION_3}, held));
    ASSERT(!(held[0].effective & CAP_TO_MASK(CAP_SYS_TIME)));
    EXPECT_ERR(SYS(clock_settime, CLOCK_REALTIME, &now), EPERM);
    EXPECT_ERR(SYS(settimeofday, NULL, NULL), EPERM);
    EXPECT_ERR(SYS(adjtimex, &(struct timex){.modes = ADJ_SETOFFSET}), EPERM);
}

CASE(the_discipline_can_be_read) {
    struct timex state = {0};
    EXPECT_OK(SYS(adjtimex, &state));
    EXPECT_TRUE(state.tick >= 9000 && state.tick <= 11000);
    EXPECT_TRUE(labs(state.time.tv_sec - time(NULL)) < 60);
    state.modes = ADJ_OFFSET_SS_READ;
    EXPECT_OK(SYS(clock_adjtime, CLOCK_REALTIME, &state));
    EXPECT_ERR(SYS(clock_adjtime, CLOCK_MONOTONIC, &state), EOPNOTSUPP);
    EXPECT_ERR(SYS(clock_adjtime, 99, &state), EINVAL);
    EXPECT_ERR(SYS(adjtimex, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(adjtimex, &(struct timex){.modes = 0x8000}), EINVAL);
}
