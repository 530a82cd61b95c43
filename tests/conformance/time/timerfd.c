// Timers as files.
#include "streams.h"

#include <sys/timerfd.h>

static const struct itimerspec HOUR = {.it_value = {3600, 0}};

CASE(errors) {
    struct itimerspec old, wrong = {.it_value = {0, -1}};
    EXPECT_ERR(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
    EXPECT_ERR(timerfd_create(CLOCK_MONOTONIC, 1), EINVAL);
    EXPECT_ERR(SYS(timerfd_settime, BAD_FD, 0x80, NULL), EFAULT);
    EXPECT_ERR(timerfd_settime(BAD_FD, 0x80, &HOUR, NULL), EINVAL);
    EXPECT_ERR(timerfd_settime(BAD_FD, 0, &wrong, NULL), EINVAL);
    EXPECT_ERR(timerfd_settime(BAD_FD, 0, &HOUR, NULL), EBADF);
    EXPECT_ERR(timerfd_settime(0, 0, &HOUR, NULL), EINVAL);
    EXPECT_ERR(timerfd_gettime(0, &old), EINVAL);
    int fd = MUST(timerfd_create(CLOCK_BOOTTIME, 0));
    EXPECT_ERR(timerfd_gettime(fd, bad_pointer()), EFAULT);
    EXPECT_ERR(timerfd_settime(fd, 0, &HOUR, bad_pointer()), EFAULT);
    MUST(timerfd_gettime(fd, &old));
    EXPECT_TRUE(old.it_value.tv_sec > 3000);
}

CASE(flags) {
    int fd = MUST(timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT_STR(take(fd), "EAGAIN");
    EXPECT(timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &HOUR, NULL), 0);
    EXPECT(poll_one(fd, POLLIN, LONG_MS), POLLIN);
    EXPECT(fcntl(MUST(timerfd_create(CLOCK_REALTIME, 0)), F_GETFD), 0);
}

CASE(a_child_arms_it_and_expiries_add_up) {
    int fd = MUST(timerfd_create(CLOCK_MONOTONIC, 0));
    struct itimerspec often = {{0, MS}, {0, MS}}, old;
    EXPECT(IN_CHILD(MUST(timerfd_settime(fd, 0, &often, NULL))), 0);
    sleep_ms(10);
    uint64_t count;
    EXPECT(read(fd, &count, 8), 8);
    EXPECT_TRUE(count >= 9);
    MUST(timerfd_settime(fd, 0, &HOUR, &old));
    EXPECT(old.it_interval.tv_nsec, MS);
    EXPECT(ready(fd), 0);
}
