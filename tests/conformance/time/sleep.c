// nanosleep, clock_nanosleep, alarm and the interval timers.
#include "harness.h"

#include <sys/time.h>

static const clockid_t sleepable[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI};

static struct timespec from_ns(int64_t ns) { return (struct timespec){ns / (1000 * MS), ns % (1000 * MS)}; }

CASE(errors) {
    struct timespec none = {0}, negative = {-1, 0}, overfull = {0, 1000 * MS};
    EXPECT_ERR(SYS(nanosleep, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(nanosleep, &negative), EINVAL);
    EXPECT_ERR(SYS(nanosleep, &overfull), EINVAL);
    EXPECT(SYS(nanosleep, &none, bad_pointer()), 0);
    EXPECT_ERR(SYS(clock_nanosleep, 99, 0, bad_pointer()), EINVAL);
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_MONOTONIC, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, &negative), EINVAL);
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_THREAD_CPUTIME_ID, 0, &none), EOPNOTSUPP);
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_MONOTONIC_RAW, 0, &none), EOPNOTSUPP);
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_REALTIME_COARSE, 0, &none), EOPNOTSUPP);
}

CASE(a_sleep_is_never_short) {
    struct timespec brief = from_ns(2 * MS);
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT(SYS(nanosleep, &brief), 0);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 2 * MS);
    for (size_t i = 0; i < COUNT(sleepable); i++) {
        start = now_ns(sleepable[i]);
        struct timespec deadline = from_ns(start + 4 * MS);
        EXPECT(SYS(clock_nanosleep, sleepable[i], 0, &brief), 0);
        EXPECT_TRUE(now_ns(sleepable[i]) - start >= 2 * MS);
        EXPECT(SYS(clock_nanosleep, sleepable[i], TIMER_ABSTIME, &deadline), 0);
        EXPECT_TRUE(now_ns(sleepable[i]) - start >= 4 * MS);
        EXPECT(SYS(clock_nanosleep, sleepable[i], TIMER_ABSTIME, &brief), 0);
    }
}

CASE(an_interrupted_sleep_reports_what_is_left) {
    on_signal(SIGALRM, count_signal, 0);
    ualarm(2000, 2000);
    struct timespec hour = {3600}, forever = {LONG_MAX, 999999999}, left = {0};
    EXPECT_ERR(SYS(nanosleep, &hour, &left), EINTR);
    EXPECT_TRUE(left.tv_sec > 3500 && left.tv_sec <= 3600);
    left.tv_sec = 0;
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_BOOTTIME, 0, &hour, &left), EINTR);
    EXPECT_TRUE(left.tv_sec > 3500 && left.tv_sec <= 3600);
    EXPECT_ERR(SYS(nanosleep, &hour, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(nanosleep, &forever), EINTR);
    left.tv_sec = 7;
    EXPECT_ERR(SYS(clock_nanosleep, CLOCK_REALTIME, TIMER_ABSTIME, &forever, &left), EINTR);
    EXPECT(left.tv_sec, 7);
}

static void *spin(void *unused) {
    for (;;) {}
    return NULL;
}

CASE(sleeping_on_the_cpu_time_of_the_process) {
    int64_t start = now_ns(CLOCK_PROCESS_CPUTIME_ID);
    start_thread(spin, NULL);
    EXPECT(SYS(clock_nanosleep, CLOCK_PROCESS_CPUTIME_ID, 0, (&(struct timespec){0, 2 * MS})), 0);
    EXPECT_TRUE(now_ns(CLOCK_PROCESS_CPUTIME_ID) - start >= 2 * MS);
}

CASE(alarm_and_itimer_real_are_one_timer) {
    struct itimerval timer;
    EXPECT(SYS(alarm, 1000), 0);
    EXPECT(getitimer(ITIMER_REAL, &timer), 0);
    EXPECT_TRUE(timer.it_value.tv_sec > 900 && timer.it_value.tv_sec <= 1000);
    EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){{7, 8}, {500}}, NULL), 0);
    EXPECT(getitimer(ITIMER_REAL, &timer), 0);
    EXPECT_TRUE(timer.it_interval.tv_sec == 7 && timer.it_interval.tv_usec == 8);
    long left = SYS(alarm, 0);
    EXPECT_TRUE(left > 400 && left <= 500);
    EXPECT(getitimer(ITIMER_REAL, &timer), 0);
    EXPECT_MEM(&timer, &(struct itimerval){0}, sizeof timer);
    EXPECT(IN_CHILD(ualarm(1000, 0); pause()), KILLED(SIGALRM));
}

CASE(itimer_errors) {
    struct itimerval timer = {.it_value = {0, 1000000}};
    EXPECT_ERR(SYS(setitimer, ITIMER_REAL, &timer), EINVAL);
    EXPECT_ERR(SYS(setitimer, 3, &(struct itimerval){0}), EINVAL);
    EXPECT_ERR(SYS(setitimer, ITIMER_REAL, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(getitimer, 3, &timer), EINVAL);
    EXPECT_ERR(SYS(getitimer, ITIMER_REAL, bad_pointer()), EFAULT);
}

CASE(each_itimer_repeats_its_own_signal) {
    int signals[] = {[ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
    for (int which = 0; which < 3; which++) {
        on_signal(signals[which], count_signal, 0);
        EXPECT(setitimer(which, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL), 0);
        while (signal_count[signals[which]] < 2) {}
        EXPECT(setitimer(which, &(struct itimerval){0}, NULL), 0);
    }
}
