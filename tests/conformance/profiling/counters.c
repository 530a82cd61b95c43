// perf_event_open on oneself.
#include "harness.h"

#include <linux/perf_event.h>
#include <sys/ioctl.h>

static uint64_t count_of(int counter) {
    uint64_t count;
    ASSERT(read(counter, &count, sizeof count) == sizeof count);
    return count;
}

CASE(a_counter_runs_only_while_it_is_enabled) {
    struct perf_event_attr clock = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof clock, .config = PERF_COUNT_SW_TASK_CLOCK,
        .disabled = 1, .exclude_kernel = 1,
    };
    int counter = SYS(perf_event_open, &clock, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    NEEDS(counter != -1);
    EXPECT(fcntl(counter, F_GETFD), FD_CLOEXEC);
    EXPECT(count_of(counter), 0);
    EXPECT(ioctl(counter, PERF_EVENT_IOC_ENABLE, 0), 0);
    WAIT_UNTIL(count_of(counter) > 0);
    EXPECT(ioctl(counter, PERF_EVENT_IOC_DISABLE, 0), 0);
    EXPECT(ioctl(counter, PERF_EVENT_IOC_RESET, 0), 0);
    EXPECT(count_of(counter), 0);
    EXPECT_ERR(SYS(perf_event_open, NULL, 0, -1, -1, 0), EFAULT);
    EXPECT_ERR(SYS(perf_event_open, &clock, 0, -1, BAD_FD, 0), EBADF);
    EXPECT_ERR(SYS(perf_event_open, &clock, 0, -1, -1, 1 << 20), EINVAL);
}
