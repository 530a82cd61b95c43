// Reading clocks. No case sets one: each attempt to do so has an invalid argument.
#include "harness.h"

#include <sys/time.h>
#include <sys/times.h>
#include <sys/timex.h>

static int64_t raw_ns(clockid_t clock) {
    struct timespec now;
    MUST(SYS(clock_gettime, clock, &now));
    ASSERT(now.tv_nsec >= 0 && now.tv_nsec < 1000 * MS);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

CASE(every_clock_advances) {
    for (clockid_t clock = 0; clock <= CLOCK_TAI; clock++) {
        if (clock > CLOCK_BOOTTIME && clock < CLOCK_TAI) continue;
        note("clock %d", clock);
        struct timespec resolution;
        EXPECT(SYS(clock_getres, clock, &resolution), 0);
        EXPECT(SYS(clock_getres, clock, NULL), 0);
        RECORD(resolution.tv_nsec);
        int64_t start = raw_ns(clock);
        WAIT_UNTIL(raw_ns(clock) > start);
    }
}

CASE(errors) {
    struct timespec now, overfull = {0, 1000 * MS};
    EXPECT_ERR(SYS(clock_gettime, 10, &now), EINVAL);
    EXPECT_ERR(SYS(clock_gettime, 99, &now), EINVAL);
    EXPECT_ERR(SYS(clock_gettime, CLOCK_REALTIME, NULL), EFAULT);
    EXPECT_ERR(SYS(clock_getres, 99, NULL), EINVAL);
    EXPECT_ERR(SYS(clock_getres, CLOCK_REALTIME, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(gettimeofday, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(gettimeofday, NULL, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(time, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(times, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(adjtimex, bad_pointer()), EFAULT);
    NEEDS(HAS_CALL(clock_settime));
    EXPECT_ERR(SYS(clock_settime, CLOCK_MONOTONIC, &overfull), EINVAL);
    EXPECT_ERR(SYS(clock_settime, CLOCK_REALTIME, &overfull), EINVAL);
    EXPECT_ERR(SYS(clock_settime, CLOCK_REALTIME, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(settimeofday, bad_pointer()), EFAULT);
}

CASE(the_wall_clocks_agree) {
    int64_t start = raw_ns(CLOCK_REALTIME_COARSE) / (1000 * MS);
    time_t stored, seconds = SYS(time, &stored);
    struct timeval now;
    struct timex state = {0};
    EXPECT(SYS(gettimeofday, &now, &(struct timezone){0}), 0);
    EXPECT(SYS(gettimeofday, NULL, NULL), 0);
    EXPECT_OK(SYS(adjtimex, &state));
    EXPECT(stored, seconds);
    EXPECT_TRUE(start <= seconds && seconds <= now.tv_sec && now.tv_sec <= state.time.tv_sec);
    EXPECT_TRUE(now.tv_sec * 1000000 + now.tv_usec <= raw_ns(CLOCK_REALTIME) / 1000);
}

static void *check_order(void *latest) {
    for (int i = 0; i < 2000; i++) {
        int64_t earlier = *(atomic_long *)latest, now = i % 2 ? raw_ns(CLOCK_MONOTONIC) : now_ns(CLOCK_MONOTONIC);
        ASSERT(now >= earlier);
        *(atomic_long *)latest = now;
    }
    return NULL;
}

CASE(the_monotonic_clock_is_one_for_all_threads_and_processes) {
    void *latest = map_shared(PAGE);
    pid_t child = SPAWN(check_order(latest));
    pthread_t thread = start_thread(check_order, latest);
    check_order(latest);
    join_thread(thread);
    EXPECT(wait_status(child), EXITED(0));
}

static void burn(int64_t ns) {
    for (int64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ns; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;) {}
}

static atomic_bool burnt;

static void *burn_and_stay(void *unused) {
    burn(10 * MS);
    burnt = true;
    return (void *)(long)pause();
}

CASE(cpu_clocks_of_threads_add_up) {
    clockid_t of_thread, of_process;
    EXPECT(pthread_getcpuclockid(start_thread(burn_and_stay, NULL), &of_thread), 0);
    EXPECT(clock_getcpuclockid(getpid(), &of_process), 0);
    WAIT_UNTIL(burnt);
    EXPECT_TRUE(now_ns(of_thread) >= 10 * MS);
    int64_t mine = now_ns(CLOCK_THREAD_CPUTIME_ID);
    EXPECT_TRUE(now_ns(of_process) >= mine + 5 * MS);
    EXPECT_TRUE(now_ns(CLOCK_PROCESS_CPUTIME_ID) >= mine + 5 * MS);
}

CASE(the_cpu_clock_of_another_process) {
    pid_t child = SPAWN(burn_and_stay(NULL));
    clockid_t clock;
    EXPECT(clock_getcpuclockid(child, &clock), 0);
    WAIT_UNTIL(now_ns(clock) >= 10 * MS);
    MUST(kill(child, SIGKILL));
    wait_status(child);
    EXPECT_ERR(SYS(clock_gettime, clock, &(struct timespec){0}), EINVAL);
}

CASE(times_counts_ticks) {
    struct tms used;
    clock_t start = times(&used);
    EXPECT(used.tms_cutime + used.tms_cstime, 0);
    EXPECT(IN_CHILD(burn(30 * MS)), EXITED(0));
    EXPECT_TRUE(times(&used) - start >= 2);
    EXPECT_TRUE(used.tms_cutime + used.tms_cstime >= 1);
}
