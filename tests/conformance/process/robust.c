// Robust locks of a process that SIGKILL ends.
#include "harness.h"

static pthread_mutex_t *new_lock(int protocol) {
    pthread_mutex_t *lock = map_shared(PAGE);
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setprotocol(&kind, protocol);
    pthread_mutex_init(lock, &kind);
    return lock;
}

static atomic_int *is_held;

static _Noreturn void *hold(void *lock) {
    pthread_mutex_lock(lock);
    *is_held = 1;
    for (;;) pause();
}

CASE(the_next_try_learns_of_the_death) {
    enum { ITSELF, RUNNING, STOPPED, GROUP, WAYS };
    for (int round = 0; round < 2 * WAYS; round++) {
        int way = round / 2;
        pthread_mutex_t *lock = new_lock(round % 2 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
        is_held = map_shared(PAGE);
        pid_t child = SPAWN({
            MUST(setpgid(0, 0));
            start_thread(hold, lock);
            WAIT_UNTIL(*is_held);
            if (way == ITSELF) raise(SIGKILL);
            for (;;) pause();
        });
        WAIT_UNTIL(*is_held);
        if (way == STOPPED) MUST(kill(child, SIGSTOP) + waitpid(child, NULL, WUNTRACED));
        if (way != ITSELF) MUST(kill(way == GROUP ? -child : child, SIGKILL));
        EXPECT(wait_status(child), KILLED(SIGKILL));
        EXPECT(pthread_mutex_trylock(lock), EOWNERDEAD);
    }
}
