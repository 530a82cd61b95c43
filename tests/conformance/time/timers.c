// POSIX timers.
#include "streams.h"

#define HOUR_MS (3600 * 1000L)

static struct timespec ms(long count) { return (struct timespec){count / 1000, count % 1000 * MS}; }

static int new_timer(clockid_t clock, int notify, int signal) {
    struct sigevent event = {.sigev_notify = notify, .sigev_signo = signal, .sigev_value.sival_int = 42};
    event._sigev_un._tid = gettid();
    int id;
    MUST(SYS(timer_create, clock, &event, &id));
    return id;
}

static void arm(int id, long first_ms, long every_ms) {
    MUST(SYS(timer_settime, id, 0, (&(struct itimerspec){ms(every_ms), ms(first_ms)})));
}

static int64_t left_ns(int id) {
    struct itimerspec now;
    MUST(SYS(timer_gettime, id, &now));
    return now.it_value.tv_sec * 1000 * MS + now.it_value.tv_nsec;
}

CASE(errors) {
    int id;
    struct itimerspec second = {.it_value = {1, 0}}, wrong = {.it_interval = {0, 1000 * MS}};
    EXPECT_ERR(SYS(timer_create, 99, NULL, &id), EINVAL);
    EXPECT_ERR(SYS(timer_create, CLOCK_MONOTONIC_RAW, NULL, &id), EOPNOTSUPP);
    EXPECT_ERR(SYS(timer_create, CLOCK_MONOTONIC, bad_pointer(), &id), EFAULT);
    EXPECT_ERR(SYS(timer_create, CLOCK_MONOTONIC, NULL, bad_pointer()), EFAULT);
    struct sigevent events[] = {
        {.sigev_signo = 0}, {.sigev_signo = 65}, {.sigev_signo = 1, .sigev_notify = 9},
        {.sigev_signo = 1, .sigev_notify = SIGEV_THREAD_ID, ._sigev_un._tid = INT_MAX}};
    for (size_t i = 0; i < COUNT(events); i++) EXPECT_ERR(SYS(timer_create, 1, &events[i], &id), EINVAL);
    id = new_timer(CLOCK_MONOTONIC, SIGEV_NONE, 0);
    EXPECT_ERR(SYS(timer_settime, id, 0, NULL), EINVAL);
    EXPECT_ERR(SYS(timer_settime, id, 0, &wrong), EINVAL);
    EXPECT_ERR(SYS(timer_settime, id, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(timer_settime, id, 0, &second, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(timer_gettime, id, bad_pointer()), EFAULT);
    EXPECT(SYS(timer_delete, id), 0);
    EXPECT_ERR(SYS(timer_delete, id), EINVAL);
    EXPECT_ERR(SYS(timer_gettime, id, &second), EINVAL);
    EXPECT_ERR(SYS(timer_settime, id, 0, &second), EINVAL);
    EXPECT_ERR(SYS(timer_getoverrun, id), EINVAL);
}

CASE(the_default_is_sigalrm_with_the_id) {
    int id;
    block_signal(SIGALRM);
    for (int expected = 0; expected < 2; expected++) {
        MUST(SYS(timer_create, CLOCK_REALTIME, NULL, &id));
        EXPECT(id, expected);
    }
    arm(id, 1, 0);
    siginfo_t info = take_signal(SIGALRM);
    EXPECT(info.si_code, SI_TIMER);
    EXPECT(info.si_timerid, id);
    EXPECT(info.si_int, id);
    EXPECT(info.si_overrun, 0);
    EXPECT(left_ns(id), 0);
}

CASE(every_clock_fires_and_never_early) {
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_TAI,
                          CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    on_signal(SIGUSR1, count_signal, 0);
    for (size_t i = 0; i < COUNT(clocks) * 2; i++) {
        clockid_t clock = clocks[i / 2];
        int id = new_timer(clock, SIGEV_SIGNAL, SIGUSR1), flags = i % 2 ? TIMER_ABSTIME : 0;
        int64_t end = now_ns(clock) + 5 * MS, value = flags ? end : 5 * MS;
        struct itimerspec once = {.it_value = {value / (1000 * MS), value % (1000 * MS)}};
        MUST(SYS(timer_settime, id, flags, &once));
        while (signal_count[SIGUSR1] == (int)i) {}
        EXPECT_TRUE(now_ns(clock) >= end);
    }
}

CASE(any_signal_can_be_sent) {
    int signals[] = {SIGSEGV, SIGPWR, SIGSYS, SIGRTMAX};
    for (size_t i = 0; i < COUNT(signals); i++) {
        block_signal(signals[i]);
        arm(new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, signals[i]), 1, 0);
        EXPECT(take_signal(signals[i]).si_int, 42);
    }
    EXPECT(IN_CHILD(arm(new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGKILL), 1, 0); idle()), KILLED(SIGKILL));
}

CASE(a_blocked_signal_counts_overruns) {
    block_signal(SIGRTMIN);
    int id = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGRTMIN);
    MUST(SYS(timer_settime, id, 0, (&(struct itimerspec){{0, 1000}, {0, 1000}})));
    sleep_ms(20);
    EXPECT_TRUE(left_ns(id) <= 1000);
    siginfo_t info = take_signal(SIGRTMIN);
    EXPECT_TRUE(info.si_overrun >= 19000);
    EXPECT(SYS(timer_getoverrun, id), info.si_overrun);
    arm(id, 0, 0);
    EXPECT(SYS(timer_getoverrun, id), 0);
}

CASE(timers_do_not_merge_with_a_pending_signal) {
    block_signal(SIGUSR1);
    raise(SIGUSR1);
    int id = new_timer(CLOCK_MONOTONIC, SIGEV_THREAD_ID, SIGUSR1);
    arm(id, 1, 0);
    WAIT_UNTIL(left_ns(id) == 0);
    EXPECT(take_signal(SIGUSR1).si_pid, getpid());
    EXPECT(take_signal(SIGUSR1).si_code, SI_TIMER);
}

CASE(deleting_a_timer_withdraws_its_signal) {
    NEEDS(linux_is_at_least(6, 13));
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    int id = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGUSR1);
    arm(id, 1, 0);
    WAIT_UNTIL(is_pending(SIGUSR1));
    MUST(SYS(timer_delete, id));
    unblock_signal(SIGUSR1);
    EXPECT(signal_count[SIGUSR1], 0);
}

CASE(a_periodic_timer_outlasts_being_ignored) {
    int id = new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGUSR1);
    signal(SIGUSR1, SIG_IGN);
    arm(id, 1, 1);
    sleep_ms(10);
    on_signal(SIGUSR1, count_signal, 0);
    WAIT_UNTIL(signal_count[SIGUSR1] >= 3);

    NEEDS(linux_is_at_least(6, 13));
    block_signal(SIGUSR1);
    WAIT_UNTIL(is_pending(SIGUSR1));
    signal(SIGUSR1, SIG_IGN);
    on_signal(SIGUSR1, count_signal, 0);
    EXPECT(take_signal(SIGUSR1).si_timerid, id);
}

CASE(a_silent_timer_counts_down) {
    int id = new_timer(CLOCK_MONOTONIC, SIGEV_NONE, 0);
    arm(id, HOUR_MS, 7);
    EXPECT_TRUE(left_ns(id) > 0 && left_ns(id) < HOUR_MS * MS);
    struct itimerspec old, soon = {.it_value = ms(1)};
    MUST(SYS(timer_settime, id, 0, &soon, &old));
    EXPECT(old.it_interval.tv_nsec, 7 * MS);
    sleep_ms(2);
    EXPECT(left_ns(id), 0);
}

static void *await_own_timer(void *unused) {
    arm(new_timer(CLOCK_MONOTONIC, SIGEV_THREAD_ID, SIGUSR1), 1, 0);
    WAIT_UNTIL(is_pending(SIGUSR1));
    return NULL;
}

CASE(a_signal_for_one_thread_ends_with_it) {
    block_signal(SIGUSR1);
    join_thread(start_thread(await_own_timer, NULL));
    EXPECT(is_pending(SIGUSR1), false);
}

static void count_call(union sigval value) { ++*(atomic_int *)value.sival_ptr; }

CASE(libc_runs_a_function_in_a_thread) {
    static atomic_int calls;
    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD, .sigev_notify_function = count_call, .sigev_value.sival_ptr = &calls};
    timer_t timer;
    MUST(timer_create(CLOCK_MONOTONIC, &event, &timer));
    EXPECT(timer_settime(timer, 0, (&(struct itimerspec){ms(2), ms(2)}), NULL), 0);
    WAIT_UNTIL(calls >= 3);
}

HELPER(has_no_timer) {
    EXPECT_ERR(SYS(timer_getoverrun, 0), EINVAL);
    sleep_ms(10);
    EXPECT(is_pending(SIGUSR1), false);
    finish();
}

CASE(fork_and_exec_keep_no_timer) {
    block_signal(SIGUSR1);
    arm(new_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL, SIGUSR1), 1, 1);
    EXPECT(IN_CHILD(EXPECT_ERR(SYS(timer_getoverrun, 0), EINVAL)), 0);
    WAIT_UNTIL(is_pending(SIGUSR1));
    exec_helper("has_no_timer");
}
