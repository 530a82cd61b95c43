// Cases for a guest that may use performance counters. They hold on Linux where a user may.
#include "streams.h"

#include <linux/perf_event.h>

static struct perf_event_attr clock_event = {
    .type = PERF_TYPE_SOFTWARE, .size = sizeof clock_event, .config = PERF_COUNT_SW_CPU_CLOCK,
    .disabled = 1, .exclude_kernel = 1};

static uint64_t count_of(int fd) {
    uint64_t count;
    ASSERT(read(fd, &count, 8) == 8);
    return count;
}

CASE(a_counter_counts_while_it_is_enabled) {
    int fd = EXPECT_OK(SYS(perf_event_open, &clock_event, gettid(), -1, -1, PERF_FLAG_FD_CLOEXEC));
    int member = EXPECT_OK(SYS(perf_event_open, &clock_event, 0, -1, fd));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(count_of(fd), 0);
    EXPECT(ioctl(fd, PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP), 0);
    WAIT_UNTIL(count_of(member) > 0);
    EXPECT(ioctl(fd, PERF_EVENT_IOC_DISABLE, 0), 0);
    EXPECT(ioctl(fd, PERF_EVENT_IOC_RESET, 0), 0);
    EXPECT(count_of(fd), 0);
    uint64_t id = 0;
    EXPECT_TRUE(ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0 && id != 0);
}

CASE(errors) {
    EXPECT_ERR(SYS(perf_event_open, bad_pointer(), 0, -1, -1), EFAULT);
    EXPECT_ERR(SYS(perf_event_open, &clock_event, INT_MAX, -1, -1), ESRCH);
    EXPECT_ERR(SYS(perf_event_open, &clock_event, 0, -1, BAD_FD), EBADF);
    EXPECT_ERR(SYS(perf_event_open, &clock_event, 0, -1, -1, 0x100), EINVAL);
    clock_event.size = 8;
    EXPECT_ERR(SYS(perf_event_open, &clock_event, 0, -1, -1), E2BIG);
    EXPECT_TRUE(clock_event.size >= 64);
}

static volatile int signalled_fd;

static void note_fd(int signal, siginfo_t *info, void *context) { signalled_fd = info->si_fd; }

CASE(an_overflow_signals_and_fills_the_ring) {
    clock_event.sample_period = 10 * MS;
    clock_event.sample_type = PERF_SAMPLE_PERIOD;
    int fd = MUST(SYS(perf_event_open, &clock_event, 0, -1, -1));
    struct perf_event_mmap_page *ring = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    on_signal(SIGPROF, note_fd, 0);
    MUST(fcntl(fd, F_SETOWN_EX, (&(struct f_owner_ex){F_OWNER_TID, gettid()})));
    MUST(fcntl(fd, F_SETSIG, SIGPROF));
    MUST(fcntl(fd, F_SETFL, O_ASYNC));
    EXPECT(ioctl(fd, PERF_EVENT_IOC_PERIOD, &(uint64_t){MS}), 0);
    EXPECT(ioctl(fd, PERF_EVENT_IOC_PAUSE_OUTPUT, 0), 0);
    EXPECT(ioctl(fd, PERF_EVENT_IOC_REFRESH, 1), 0);
    while (!signalled_fd) {}
    EXPECT(signalled_fd, fd);
    EXPECT_TRUE(ring->data_head > 0);
    EXPECT(((struct perf_event_header *)((char *)ring + PAGE))->type, PERF_RECORD_SAMPLE);
    EXPECT(ioctl(MUST(SYS(perf_event_open, &clock_event, 0, -1, -1)), PERF_EVENT_IOC_SET_OUTPUT, fd), 0);
}
