// nanosleep and clock_nanosleep.
#include "harness.h"

CASE(nanosleep_errors) {
    EXPECT_ERR(SYS(nanosleep, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(nanosleep, (&(struct timespec){-1, 0})), EINVAL);
}
