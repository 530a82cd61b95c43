// Robust futexes: what happens to the locks of a thread that ends.
#include "streams.h"

#include <linux/futex.h>

struct lock {
    struct robust_list link;
    atomic_uint word;
};

static struct robust_list_head head = {{&head.list}, offsetof(struct lock, word)};
static struct lock locks[3];

static void hold(struct lock *lock, unsigned word) {
    lock->word = word;
    lock->link.next = head.list.next;
    head.list.next = &lock->link;
}

static void *register_after(void *prepare) {
    ((void (*)(void))prepare)();
    MUST(SYS(set_robust_list, &head, sizeof head));
    return NULL;
}

static void in_dying_thread(void (*prepare)(void)) { join_thread(start_thread(register_after, prepare)); }

CASE(the_list_reads_back) {
    void *got;
    size_t len;
    EXPECT_ERR(SYS(set_robust_list, &head, sizeof head - 1), EINVAL);
    EXPECT(SYS(set_robust_list, &head, sizeof head), 0);
    EXPECT(SYS(get_robust_list, 0, &got, &len), 0);
    EXPECT_TRUE(got == &head && len == sizeof head);
    EXPECT(SYS(get_robust_list, gettid(), &got, &len), 0);
    EXPECT_ERR(SYS(get_robust_list, 0x3fffffff, &got, &len), ESRCH);
    EXPECT_ERR(SYS(get_robust_list, 0, bad_pointer(), &len), EFAULT);
    EXPECT_ERR(SYS(get_robust_list, 0, &got, bad_pointer()), EFAULT);
}

static void hold_three(void) {
    hold(&locks[0], gettid());
    hold(&locks[1], gettid() | FUTEX_WAITERS);
    hold(&locks[2], getpid());
}

CASE(only_the_dead_threads_locks_are_marked) {
    in_dying_thread(hold_three);
    EXPECT(locks[0].word, FUTEX_OWNER_DIED);
    EXPECT(locks[1].word, FUTEX_OWNER_DIED | FUTEX_WAITERS);
    EXPECT(locks[2].word, getpid());
}

static void be_about_to_link(void) {
    locks[0].word = gettid();
    head.list_op_pending = &locks[0].link;
}

CASE(the_pending_lock_is_marked) {
    in_dying_thread(be_about_to_link);
    EXPECT(locks[0].word, FUTEX_OWNER_DIED);
}

static void link_a_cycle(void) {
    hold(&locks[0], gettid());
    locks[0].link.next = &locks[0].link;
}

static void link_to_nowhere(void) {
    hold(&locks[1], gettid());
    locks[1].link.next = bad_pointer();
}

CASE(a_broken_list_is_followed_as_far_as_it_goes) {
    in_dying_thread(link_a_cycle);
    EXPECT(locks[0].word, FUTEX_OWNER_DIED);
    in_dying_thread(link_to_nowhere);
    EXPECT(locks[1].word, FUTEX_OWNER_DIED);
}

static pthread_mutex_t *robust_mutex(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_t *mutex = map_shared(PAGE);
    ASSERT(pthread_mutex_init(mutex, &attributes) == 0);
    return mutex;
}

static unsigned word_of(pthread_mutex_t *mutex) { return *(atomic_uint *)mutex; }

static void *lock_until_contended(void *mutex) {
    ASSERT(pthread_mutex_lock(mutex) == 0);
    WAIT_UNTIL(word_of(mutex) & FUTEX_WAITERS);
    return NULL;
}

static void expect_owner_to_die(pthread_mutex_t *mutex) {
    WAIT_UNTIL(word_of(mutex));
    EXPECT(pthread_mutex_lock(mutex), EOWNERDEAD);
    EXPECT(pthread_mutex_consistent(mutex), 0);
    EXPECT(pthread_mutex_unlock(mutex), 0);
}

CASE(a_waiter_learns_that_the_owning_thread_ended) {
    pthread_mutex_t *mutex = robust_mutex();
    start_thread(lock_until_contended, mutex);
    expect_owner_to_die(mutex);
}

static void *lock_and_exit_process(void *mutex) {
    lock_until_contended(mutex);
    finish();
}

static void *lock_and_stay(void *mutex) {
    lock_until_contended(mutex);
    return (void *)(long)pause();
}

CASE(a_waiter_learns_that_the_owning_process_exited) {
    pthread_mutex_t *mutex = robust_mutex();
    pid_t child = SPAWN(lock_and_exit_process(mutex));
    expect_owner_to_die(mutex);
    EXPECT(wait_status(child), EXITED(0));
    child = SPAWN(start_thread(lock_and_stay, mutex); WAIT_UNTIL(word_of(mutex) & FUTEX_WAITERS));
    expect_owner_to_die(mutex);
    EXPECT(wait_status(child), EXITED(0));
}

HELPER(do_nothing) { return 0; }

CASE(a_waiter_learns_that_the_owner_executed_a_program) {
    pthread_mutex_t *mutex = robust_mutex();
    pid_t child = SPAWN(lock_until_contended(mutex); exec_helper("do_nothing"));
    expect_owner_to_die(mutex);
    EXPECT(wait_status(child), EXITED(0));
}

static void owner_is_killed_by(int signal) {
    pthread_mutex_t *mutex = robust_mutex();
    pid_t child = SPAWN(lock_until_contended(mutex); raise(signal));
    expect_owner_to_die(mutex);
    EXPECT(wait_status(child), KILLED(signal));
}

CASE(a_waiter_learns_that_the_owner_was_terminated) { owner_is_killed_by(SIGTERM); }

CASE(a_waiter_learns_that_the_owner_was_killed) { owner_is_killed_by(SIGKILL); }

CASE(the_list_of_another_process) {
    static long head[3] = {(long)head};
    struct pipe gate = new_pipe(0);
    pid_t child = SPAWN(MUST(SYS(set_robust_list, head, sizeof head)); post(gate); idle());
    void *got;
    size_t len;
    await(gate);
    EXPECT(SYS(get_robust_list, child, &got, &len), 0);
    EXPECT(got, head);
    kill_and_reap(child);
}
