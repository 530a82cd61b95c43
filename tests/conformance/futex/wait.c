// Plain futexes: waiting, waking and requeueing.
#include "harness.h"

#include <linux/futex.h>

#define PRIVATE FUTEX_PRIVATE_FLAG

static int word, other;

struct waiter {
    int *word, flags;
    unsigned bits;
    pthread_t thread;
};

static void *wait_once(void *argument) {
    struct waiter *waiter = argument;
    return (void *)SYS(futex, waiter->word, FUTEX_WAIT_BITSET | waiter->flags, *waiter->word, NULL, NULL, waiter->bits);
}

// Requeueing a futex to itself counts its waiters.
static long waiting_on(int *word, int flags) { return MUST(SYS(futex, word, FUTEX_CMP_REQUEUE | flags, 0, INT_MAX, word, *word)); }

static struct waiter waiters[8];
static int started;

static void add_waiter(int *word, int flags, unsigned bits) {
    long before = waiting_on(word, flags);
    struct waiter *waiter = &waiters[started++];
    *waiter = (struct waiter){word, flags, bits};
    waiter->thread = start_thread(wait_once, waiter);
    WAIT_UNTIL(waiting_on(word, flags) == before + 1);
}

static void join_waiters(void) {
    while (started) EXPECT(join_thread(waiters[--started].thread), 0);
}

CASE(errors) {
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 1), EAGAIN);
    EXPECT_ERR(SYS(futex, (char *)&word + 1, FUTEX_WAIT, 1), EINVAL);
    EXPECT_ERR(SYS(futex, (char *)&word + 2, FUTEX_WAKE, 1), EINVAL);
    EXPECT_ERR(SYS(futex, bad_pointer(), FUTEX_WAIT | PRIVATE, 0), EFAULT);
    EXPECT_ERR(SYS(futex, bad_pointer(), FUTEX_WAKE, 1), EFAULT);
    EXPECT(SYS(futex, bad_pointer(), FUTEX_WAKE | PRIVATE, 1), 0);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 1, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 1, (&(struct timespec){0, 1000 * MS})), EINVAL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 1, &(struct timespec){-1}), EINVAL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT_BITSET, 0, NULL, NULL, 0), EINVAL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAKE_BITSET, 1, NULL, NULL, 0), EINVAL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAKE | FUTEX_CLOCK_REALTIME, 1), ENOSYS);
    EXPECT_ERR(SYS(futex, &word, FUTEX_FD, 0), ENOSYS);
    EXPECT_ERR(SYS(futex, &word, 99, 0), ENOSYS);
    EXPECT_ERR(SYS(futex, &word, FUTEX_CMP_REQUEUE, 1, 1, &other, 1), EAGAIN);
    EXPECT_ERR(SYS(futex, &word, FUTEX_REQUEUE, 1, -1, &other), EINVAL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAKE_OP, 1, 1, bad_pointer(), 0), EFAULT);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(7, 0, 0, 0)), ENOSYS);
}

CASE(timeouts_are_never_early) {
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 0, (&(struct timespec){0, 3 * MS})), ETIMEDOUT);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 3 * MS);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_MONOTONIC; clock++) {
        int operation = FUTEX_WAIT_BITSET | (clock == CLOCK_REALTIME ? FUTEX_CLOCK_REALTIME : 0);
        int64_t end = now_ns(clock) + 3 * MS;
        struct timespec deadline = {end / (1000 * MS), end % (1000 * MS)};
        EXPECT_ERR(SYS(futex, &word, operation, 0, &deadline, NULL, -1), ETIMEDOUT);
        EXPECT_TRUE(now_ns(clock) >= end);
        EXPECT_ERR(SYS(futex, &word, operation, 0, &(struct timespec){0}, NULL, -1), ETIMEDOUT);
    }
}

CASE(wake_counts) {
    EXPECT(SYS(futex, &word, FUTEX_WAKE | PRIVATE, 1), 0);
    for (int i = 0; i < 5; i++) add_waiter(&word, PRIVATE, -1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE | PRIVATE, 2), 2);
    EXPECT(SYS(futex, &word, FUTEX_WAKE | PRIVATE, 0), 1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE | PRIVATE, INT_MAX), 2);
    join_waiters();
}

CASE(private_and_shared_waiters_are_apart) {
    add_waiter(&word, PRIVATE, -1);
    add_waiter(&word, 0, -1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE, INT_MAX), 1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE | PRIVATE, INT_MAX), 1);
    join_waiters();
}

CASE(bitsets_select_waiters) {
    for (unsigned bits = 1; bits <= 3; bits++) add_waiter(&word, 0, bits);
    EXPECT(SYS(futex, &word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, 4), 0);
    EXPECT(SYS(futex, &word, FUTEX_WAKE_BITSET, INT_MAX, NULL, NULL, 2), 2);
    EXPECT(SYS(futex, &word, FUTEX_WAKE, INT_MAX), 1);
    join_waiters();
}

CASE(requeue_moves_waiters) {
    for (int i = 0; i < 5; i++) add_waiter(&word, 0, -1);
    EXPECT(SYS(futex, &word, FUTEX_CMP_REQUEUE, 1, 2, &other, 0), 3);
    EXPECT(SYS(futex, &word, FUTEX_REQUEUE, 0, 1, &other), 1);
    EXPECT(SYS(futex, &other, FUTEX_WAKE, INT_MAX), 3);
    EXPECT(SYS(futex, &word, FUTEX_WAKE, INT_MAX), 1);
    join_waiters();
}

CASE(a_stop_takes_a_waiter_off_its_queue) {
    int *first = map_shared(PAGE), *second = first + 1;
    pid_t child = SPAWN(MUST(SYS(futex, first, FUTEX_WAIT, 0)));
    WAIT_UNTIL(SYS(futex, first, FUTEX_REQUEUE, 0, 1, second) == 1);
    MUST(kill(child, SIGSTOP));
    ASSERT(waitpid(child, NULL, WUNTRACED) == child);
    EXPECT(waiting_on(first, 0) + waiting_on(second, 0), 0);
    MUST(kill(child, SIGCONT));
    WAIT_UNTIL(SYS(futex, first, FUTEX_WAKE, 1) == 1);
    EXPECT(wait_status(child), EXITED(0));
}

CASE(wake_op_changes_the_second_word) {
    int operations[] = {FUTEX_OP_SET, FUTEX_OP_ADD, FUTEX_OP_OR, FUTEX_OP_ANDN, FUTEX_OP_XOR, FUTEX_OP_SET | FUTEX_OP_OPARG_SHIFT};
    int want[] = {6, 18, 14, 8, 10, 64};
    for (size_t i = 0; i < COUNT(want); i++) {
        other = 12;
        MUST(SYS(futex, &word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(operations[i], 6, FUTEX_OP_CMP_EQ, 0)));
        EXPECT(other, want[i]);
    }
    add_waiter(&word, 0, -1);
    add_waiter(&other, 0, -1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_GT, 64)), 1);
    EXPECT(SYS(futex, &word, FUTEX_WAKE_OP, 1, 1, &other, FUTEX_OP(FUTEX_OP_ADD, 1, FUTEX_OP_CMP_GT, 64)), 1);
    join_waiters();
}

CASE(two_views_of_a_file_hold_one_futex) {
    int fd = open_with("file", "word");
    int *first = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    int *second = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    add_waiter(first, 0, -1);
    EXPECT(SYS(futex, second, FUTEX_WAKE, 1), 1);
    join_waiters();
}

CASE(a_shared_futex_wakes_another_process) {
    int *shared = map_shared(PAGE);
    pid_t child = SPAWN(MUST(SYS(futex, shared, FUTEX_WAIT, 0)));
    WAIT_UNTIL(SYS(futex, shared, FUTEX_WAKE, 1) == 1);
    EXPECT(wait_status(child), EXITED(0));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *count_in_turn(void *me) {
    for (int round = 0; round < 300; round++) {
        pthread_mutex_lock(&mutex);
        while (word % 4 != (long)me) pthread_cond_wait(&changed, &mutex);
        word++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return NULL;
}

CASE(condition_variables_lose_no_wake_up) {
    pthread_t threads[4];
    for (long i = 0; i < 4; i++) threads[i] = start_thread(count_in_turn, (void *)i);
    for (int i = 0; i < 4; i++) join_thread(threads[i]);
    EXPECT(word, 1200);
}
