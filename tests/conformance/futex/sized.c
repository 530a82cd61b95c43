// futex_waitv, futex_wait, futex_wake and futex_requeue.
#include "harness.h"

#ifndef SYS_futex_wake
#define SYS_futex_wake 454
#define SYS_futex_wait 455
#define SYS_futex_requeue 456
#endif

enum { FLAGS = 2 | 128 };

static int words[2];
static struct {
    uint64_t value;
    int *word;
    uint32_t flags, reserved;
} list[2] = {{0, words, FLAGS, 0}, {0, words + 1, FLAGS, 0}};
static const struct timespec PAST = {0, 1};

static void *wait_on_both(void *unused) { return (void *)SYS(futex_waitv, list, 2); }
static void *wait_on_first(void *unused) { return (void *)SYS(futex_wait, words, 0, 1, FLAGS); }

CASE(waitv_tells_which_was_woken) {
    NEEDS(HAS_CALL(futex_wake));
    pthread_t thread = start_thread(wait_on_both, NULL);
    WAIT_UNTIL(SYS(futex_wake, words + 1, 1, 1, FLAGS) == 1);
    EXPECT(join_thread(thread), 1);
}

CASE(a_waiter_is_moved_and_woken) {
    NEEDS(HAS_CALL(futex_wake));
    pthread_t thread = start_thread(wait_on_first, NULL);
    WAIT_UNTIL(SYS(futex_requeue, list, 0, 0, 1) == 1);
    EXPECT(SYS(futex_wake, words + 1, 2, 1, FLAGS), 0);
    EXPECT(SYS(futex_wake, words + 1, 1, 0, FLAGS), 0);
    EXPECT(SYS(futex_wake, words + 1, 1, 1, FLAGS), 1);
    EXPECT(join_thread(thread), 0);
}

CASE(errors) {
    EXPECT_ERR(SYS(futex_waitv, list, 0), EINVAL);
    EXPECT_ERR(SYS(futex_waitv, list, 2, 1), EINVAL);
    EXPECT_ERR(SYS(futex_waitv, bad_pointer(), 2), EFAULT);
    EXPECT_ERR(SYS(futex_waitv, list, 2, 0, &PAST, CLOCK_TAI), EINVAL);
    EXPECT_ERR(SYS(futex_waitv, list, 2, 0, &PAST, CLOCK_REALTIME), ETIMEDOUT);
    NEEDS(HAS_CALL(futex_wake));
    EXPECT_ERR(SYS(futex_wait, words, 0, 1, FLAGS, &PAST, CLOCK_MONOTONIC), ETIMEDOUT);
    EXPECT_ERR(SYS(futex_wait, words, 1, 1, FLAGS), EAGAIN);
    EXPECT_ERR(SYS(futex_wait, words, 1L << 32, 1, FLAGS), EINVAL);
    EXPECT_ERR(SYS(futex_wake, words, 0, 1, FLAGS), EINVAL);
    EXPECT_ERR(SYS(futex_wake, words, 1, 1, 3), EINVAL);
    EXPECT_ERR(SYS(futex_requeue, list, 1), EINVAL);
    words[0] = 1;
    EXPECT_ERR(SYS(futex_requeue, list, 0, 1, 1), EAGAIN);
}
