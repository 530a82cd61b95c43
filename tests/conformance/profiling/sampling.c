// What sampling profilers count on: SIGPROF reaches every busy thread, with the thread's own PC.
#include "harness.h"

#include <execinfo.h>
#include <sys/time.h>
#include <ucontext.h>

enum { THREADS = 3, WANTED = 10 };

extern const char __start_sampled[], __stop_sampled[];
static _Thread_local int me = -1;
static _Thread_local void *caller;
static atomic_int inside[THREADS], elsewhere, unwound;
static volatile bool done;

__attribute__((section("sampled"), noinline)) static void spin(void) {
    caller = __builtin_return_address(0);
    while (!done) {}
}

// Spends nearly all its time in a syscall, at a site that is run often enough to be rewritten.
__attribute__((section("sampled"), noinline)) static void call(void) {
    caller = __builtin_return_address(0);
    while (!done) __asm__ volatile("mov $110, %%eax; syscall" ::: "rax", "rcx", "r11");
}

static void sample(int signal, siginfo_t *info, void *context) {
    if (!caller || done) return;
    const char *pc = (const char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (pc < __start_sampled || pc >= __stop_sampled) {
        elsewhere++;
        return;
    }
    void *frames[16];
    int count = backtrace(frames, COUNT(frames));
    for (int i = 0; i < count; i++) unwound += frames[i] == caller;
    inside[me]++;
}

static void (*work)(void);

static void *run(void *index) {
    me = (long)index;
    unblock_signal(SIGPROF);
    work();
    return NULL;
}

static void profile(void (*function)(void)) {
    void *first;
    backtrace(&first, 1); // Loads the unwinder, which a handler must not do.
    work = function;
    on_signal(SIGPROF, sample, SA_RESTART);
    block_signal(SIGPROF);
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) threads[i] = start_thread(run, (void *)i);
    MUST(setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL));
    WAIT_UNTIL(inside[0] >= WANTED && inside[1] >= WANTED && inside[2] >= WANTED);
    done = true;
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
    EXPECT(elsewhere, 0);
    EXPECT(unwound, inside[0] + inside[1] + inside[2]);
}

CASE(threads_that_compute) { profile(spin); }
CASE(threads_that_make_syscalls) { profile(call); }
