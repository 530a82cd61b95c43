// Storms of signals at threads that are entering, inside and leaving syscalls. A lost signal or a
// lost wake-up shows as a hang.
#include "harness.h"

#include <linux/futex.h>
#include <poll.h>
#include <semaphore.h>

enum { THREADS = 4, ROUNDS = 1000 };

static sem_t handled;
static atomic_bool over;
static atomic_long sum;
static pthread_t threads[THREADS];

static void acknowledge(int signal, siginfo_t *info, void *context) {
    sum += info->si_int;
    signal_count[signal]++;
    sem_post(&handled);
}

static void take(sem_t *semaphore) { MUST(TEMP_FAILURE_RETRY(sem_wait(semaphore))); }

static void start_all(void *(*function)(void *)) {
    for (long i = 0; i < THREADS; i++) threads[i] = start_thread(function, (void *)i);
}

static void join_all(void) {
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
}

static int idle_pipe[2];

// Only a signal ends these calls, until the pipe closes.
static void *sleep_forever(void *kind) {
    char byte;
    while (!over) {
        switch ((long)kind) {
        case 0: read(idle_pipe[0], &byte, 1); break;
        case 1: poll(&(struct pollfd){idle_pipe[0], POLLIN}, 1, -1); break;
        case 2: SYS(futex, &(int){0}, FUTEX_WAIT_PRIVATE, 0); break;
        case 3: nanosleep(&(struct timespec){1000}, NULL); break;
        }
    }
    return NULL;
}

// Each signal is sent as soon as the last was handled, when its target is about to sleep again.
CASE(each_signal_reaches_a_thread_that_is_going_to_sleep) {
    MUST(pipe(idle_pipe));
    sem_init(&handled, 0, 0);
    start_all(sleep_forever);
    for (int i = 0; i < THREADS; i++) {
        for (int round = 0; round < ROUNDS; round++) {
            if (round % 100 == 0) on_signal(SIGUSR1, acknowledge, round % 200 ? SA_RESTART : 0);
            ASSERT(pthread_kill(threads[i], SIGUSR1) == 0);
            take(&handled);
        }
    }
    EXPECT(signal_count[SIGUSR1], THREADS * ROUNDS);
}

// Threads pass a token round a ring of pipes, and nothing but the token wakes the next one.
static int ring[THREADS][2];

static void *pass_token(void *argument) {
    long me = (long)argument, token, last = me - THREADS;
    unblock_signal(SIGRTMIN);
    do {
        ASSERT(TEMP_FAILURE_RETRY(read(ring[me][0], &token, sizeof token)) == sizeof token);
        if (token >= 0) {
            ASSERT(token == last + THREADS);
            last = token;
            token = over ? -1 : token + 1;
        }
        ASSERT(TEMP_FAILURE_RETRY(write(ring[(me + 1) % THREADS][1], &token, sizeof token)) == sizeof token);
    } while (token >= 0);
    return NULL;
}

// The same with semaphores, and so with futexes.
static sem_t turns[THREADS];

static void *pass_turn(void *argument) {
    long me = (long)argument;
    unblock_signal(SIGRTMIN);
    for (bool last = false; !last;) {
        take(&turns[me]);
        last = over;
        sem_post(&turns[(me + 1) % THREADS]);
    }
    return NULL;
}

// Sends bursts of queued signals, in turn to the threads and to the process.
static void storm(int flags, void *(*work)(void *)) {
    enum { BURST = 20, TOTAL = 4 * ROUNDS };
    sem_init(&handled, 0, 0);
    on_signal(SIGRTMIN, acknowledge, flags);
    block_signal(SIGRTMIN);
    for (int i = 0; i < THREADS; i++) MUST(pipe(ring[i])), sem_init(&turns[i], 0, i == 0);
    MUST(write(ring[0][1], &(long){0}, sizeof(long)));
    start_all(work);
    for (int sent = 1; sent <= TOTAL; sent++) {
        union sigval value = {sent};
        int target = sent % (THREADS + 1);
        if (target == THREADS) MUST(sigqueue(getpid(), SIGRTMIN, value));
        else ASSERT(pthread_sigqueue(threads[target], SIGRTMIN, value) == 0);
        for (int i = 0; sent % BURST == 0 && i < BURST; i++) take(&handled);
    }
    over = true;
    join_all();
    EXPECT(signal_count[SIGRTMIN], TOTAL);
    EXPECT(sum, (long)TOTAL * (TOTAL + 1) / 2);
}

CASE(pipes_with_eintr) { storm(0, pass_token); }
CASE(pipes_with_restarts) { storm(SA_RESTART, pass_token); }
CASE(futexes_with_eintr) { storm(0, pass_turn); }
CASE(futexes_with_restarts) { storm(SA_RESTART, pass_turn); }

// Calls that cannot block never fail with EINTR, and never run twice.
static void *use_files_and_memory(void *argument) {
    char name[] = {'a' + (long)argument, 0};
    while (!over) {
        unblock_signal(SIGRTMIN);
        int fd = MUST(open(name, O_RDWR | O_CREAT | O_EXCL, 0600));
        ASSERT(MUST(write(fd, "abc", 3)) == 3 && lseek(fd, 1, SEEK_CUR) == 4);
        MUST(munmap(map_private(PAGE), PAGE));
        MUST(close(fd));
        MUST(unlink(name));
        block_signal(SIGRTMIN);
    }
    return NULL;
}

CASE(quick_calls_and_changing_masks) { storm(0, use_files_and_memory); }

static void *suspend_for_each(void *unused) {
    sigset_t none;
    sigemptyset(&none);
    for (int round = 0; round < ROUNDS; round++) {
        sem_post(&turns[0]);
        if (round % 2) sigsuspend(&none);
        else ppoll(NULL, 0, NULL, &none);
        ASSERT(signal_count[SIGUSR1] == round + 1);
    }
    return NULL;
}

CASE(sigsuspend_and_ppoll_unblock_and_sleep_in_one_step) {
    sem_init(&turns[0], 0, 0);
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    pthread_t thread = start_thread(suspend_for_each, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        take(&turns[0]);
        MUST(kill(getpid(), SIGUSR1));
    }
    EXPECT(join_thread(thread), NULL);
}

static void *accept_briefly(void *unused) {
    unblock_signal(SIGRTMIN);
    return NULL;
}

CASE(a_signal_outlives_the_thread_that_was_chosen_for_it) {
    on_signal(SIGRTMIN, count_signal, 0);
    block_signal(SIGRTMIN);
    for (int round = 0; round < 200; round++) {
        pthread_t thread = start_thread(accept_briefly, NULL);
        for (int i = 0; i < 5; i++) MUST(sigqueue(getpid(), SIGRTMIN, (union sigval){0}));
        join_thread(thread);
    }
    unblock_signal(SIGRTMIN);
    EXPECT(signal_count[SIGRTMIN], 1000);
}
