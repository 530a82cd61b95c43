// Priority-inheritance futexes.
#include "streams.h"

#include <linux/futex.h>

static atomic_uint *word;

static long pi(int operation, const struct timespec *end) { return SYS(futex, word, operation, 0, end); }
static unsigned owner(void) { return *word & FUTEX_TID_MASK; }

CASE(uncontended_and_errors) {
    word = map_private(PAGE);
    EXPECT_ERR(pi(FUTEX_UNLOCK_PI, NULL), EPERM);
    EXPECT(pi(FUTEX_LOCK_PI, NULL), 0);
    EXPECT(*word, gettid());
    EXPECT_ERR(pi(FUTEX_LOCK_PI, NULL), EDEADLK);
    EXPECT_ERR(pi(FUTEX_TRYLOCK_PI, NULL), EDEADLK);
    EXPECT(pi(FUTEX_UNLOCK_PI, NULL), 0);
    EXPECT(*word, 0);
    *word = FUTEX_OWNER_DIED;
    EXPECT(pi(FUTEX_TRYLOCK_PI_PRIVATE, NULL), 0);
    EXPECT(*word, gettid() | FUTEX_OWNER_DIED);
    *word = FUTEX_TID_MASK;
    EXPECT_ERR(pi(FUTEX_LOCK_PI, NULL), ESRCH);
    EXPECT_ERR(SYS(futex, (char *)word + 1, FUTEX_LOCK_PI), EINVAL);
    EXPECT_ERR(SYS(futex, bad_pointer(), FUTEX_LOCK_PI), EFAULT);
}

CASE(another_process_times_out_and_then_gets_it) {
    word = map_shared(PAGE);
    *word = gettid();
    EXPECT(IN_CHILD({
        EXPECT_ERR(pi(FUTEX_TRYLOCK_PI, NULL), EAGAIN);
        EXPECT_ERR(pi(FUTEX_LOCK_PI, (&(struct timespec){1, 0})), ETIMEDOUT);
        int64_t end = now_ns(CLOCK_MONOTONIC) + 120 * MS;
        EXPECT_ERR(pi(FUTEX_LOCK_PI2, (&(struct timespec){end / 1000 / MS, end % (1000 * MS)})), ETIMEDOUT);
        EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) >= end);
    }), 0);
    *word = gettid();
    pid_t child = SPAWN(MUST(pi(FUTEX_LOCK_PI, NULL)); ASSERT(owner() == (unsigned)gettid()));
    WAIT_UNTIL(*word & FUTEX_WAITERS);
    EXPECT(pi(FUTEX_UNLOCK_PI, NULL), 0);
    EXPECT(wait_status(child), 0);
}

CASE(a_waiter_inherits_from_an_owner_that_is_killed) {
    word = map_shared(PAGE);
    pid_t child = SPAWN(*word = gettid(); WAIT_UNTIL(*word & FUTEX_WAITERS); sleep_ms(200); raise(SIGKILL));
    WAIT_UNTIL(*word);
    EXPECT(pi(FUTEX_LOCK_PI, NULL), 0);
    EXPECT(owner(), gettid());
    EXPECT_TRUE(*word & FUTEX_OWNER_DIED);
    EXPECT(wait_status(child), KILLED(SIGKILL));
}

static pthread_mutex_t mutex;
static long total;

static void *add_many(void *unused) {
    for (int i = 0; i < 2000; i++) {
        ASSERT(pthread_mutex_lock(&mutex) == 0);
        long before = total;
        if (i % 100 == 0) sched_yield();
        total = before + 1;
        ASSERT(pthread_mutex_unlock(&mutex) == 0);
    }
    return NULL;
}

CASE(a_mutex_excludes) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    EXPECT(pthread_mutex_init(&mutex, &attributes), 0);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start_thread(add_many, NULL);
    for (int i = 0; i < 4; i++) join_thread(threads[i]);
    EXPECT(total, 8000);
}

static void *wait_then_own(void *condition) {
    MUST(SYS(futex, condition, FUTEX_WAIT_REQUEUE_PI, 0, NULL, word));
    return (void *)(long)(owner() == (unsigned)gettid());
}

CASE(a_requeued_waiter_returns_with_the_lock) {
    static int condition;
    word = map_private(PAGE);
    EXPECT_ERR(SYS(futex, &condition, FUTEX_WAIT_REQUEUE_PI, 1, NULL, word), EAGAIN);
    EXPECT_ERR(SYS(futex, word, FUTEX_WAIT_REQUEUE_PI, 0, NULL, word), EINVAL);
    EXPECT_ERR(SYS(futex, &condition, FUTEX_CMP_REQUEUE_PI, 2, 0, word, 0), EINVAL);
    EXPECT_ERR(SYS(futex, &condition, FUTEX_CMP_REQUEUE_PI, 1, 0, word, 1), EAGAIN);
    pthread_t thread = start_thread(wait_then_own, &condition);
    WAIT_UNTIL(SYS(futex, &condition, FUTEX_CMP_REQUEUE_PI, 1, 0, word, 0) == 1);
    EXPECT(join_thread(thread), true);
}

static void *wait_plainly(void *condition) { return (void *)SYS(futex, condition, FUTEX_WAIT_PRIVATE, 0); }

CASE(a_plain_waiter_is_not_requeued) {
    static int condition, lock;
    pthread_t thread = start_thread(wait_plainly, &condition);
    long result;
    WAIT_UNTIL((result = SYS(futex, &condition, FUTEX_CMP_REQUEUE_PI_PRIVATE, 1, 0, &lock, 0)) != 0);
    EXPECT_TRUE(result == -1 && errno == EINVAL);
    WAIT_UNTIL(SYS(futex, &condition, FUTEX_WAKE_PRIVATE, 1) == 1);
    EXPECT(join_thread(thread), 0);
}

CASE(a_robust_lock_outlives_an_owner_that_the_kernel_kills) {
    pthread_mutex_t *lock = map_shared(PAGE);
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
    ASSERT(pthread_mutex_init(lock, &kind) == 0);
    EXPECT(IN_CHILD({
        struct pipe pipe = new_pipe(0);
        ASSERT(pthread_mutex_lock(lock) == 0);
        MUST(fcntl(pipe.r, F_SETOWN, getpid()));
        MUST(fcntl(pipe.r, F_SETSIG, SIGKILL));
        MUST(fcntl(pipe.r, F_SETFL, O_ASYNC));
        post(pipe);
        idle();
    }), KILLED(SIGKILL));
    EXPECT(pthread_mutex_lock(lock), EOWNERDEAD);
    EXPECT(pthread_mutex_consistent(lock), 0);
    EXPECT(pthread_mutex_unlock(lock), 0);
}
