// kill, tkill, tgkill and the queueing calls, within one process.
#include "harness.h"

#define NO_SUCH_ID 0x3fffffff

static siginfo_t received;
static atomic_int receiver;

static void keep(int signal, siginfo_t *info, void *context) {
    received = *info;
    receiver = gettid();
}

static void expect_from_myself(int code) {
    EXPECT(received.si_signo, SIGUSR1);
    EXPECT(received.si_code, code);
    EXPECT(received.si_errno, 0);
    EXPECT(received.si_pid, getpid());
    EXPECT(received.si_uid, getuid());
    memset(&received, 0, sizeof received);
}

CASE(siginfo_tells_the_sender) {
    on_signal(SIGUSR1, keep, 0);
    EXPECT(kill(getpid(), SIGUSR1), 0);
    expect_from_myself(SI_USER);
    EXPECT(SYS(tkill, gettid(), SIGUSR1), 0);
    expect_from_myself(SI_TKILL);
    EXPECT(tgkill(getpid(), gettid(), SIGUSR1), 0);
    expect_from_myself(SI_TKILL);
    EXPECT(sigqueue(getpid(), SIGUSR1, (union sigval){.sival_ptr = &received}), 0);
    EXPECT(received.si_ptr, &received);
    expect_from_myself(SI_QUEUE);
    EXPECT(pthread_sigqueue(pthread_self(), SIGUSR1, (union sigval){7}), 0);
    EXPECT(received.si_int, 7);
    expect_from_myself(SI_QUEUE);
}

CASE(errors) {
    EXPECT(kill(getpid(), 0), 0);
    EXPECT(tgkill(getpid(), gettid(), 0), 0);
    EXPECT_ERR(kill(getpid(), 65), EINVAL);
    EXPECT_ERR(kill(getpid(), -1), EINVAL);
    EXPECT_ERR(kill(NO_SUCH_ID, 0), ESRCH);
    EXPECT_ERR(SYS(tkill, 0, 0), EINVAL);
    EXPECT_ERR(SYS(tkill, NO_SUCH_ID, 0), ESRCH);
    EXPECT_ERR(SYS(tkill, gettid(), 65), EINVAL);
    EXPECT_ERR(tgkill(-1, gettid(), 0), EINVAL);
    EXPECT_ERR(tgkill(NO_SUCH_ID, gettid(), 0), ESRCH);
    EXPECT_ERR(tgkill(getpid(), NO_SUCH_ID, 0), ESRCH);
    siginfo_t info = {.si_code = SI_QUEUE};
    EXPECT_ERR(SYS(rt_sigqueueinfo, getpid(), SIGUSR1, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(rt_sigqueueinfo, getpid(), 65, &info), EINVAL);
    EXPECT_ERR(SYS(rt_sigqueueinfo, NO_SUCH_ID, 0, &info), ESRCH);
    EXPECT_ERR(SYS(rt_tgsigqueueinfo, getpid(), 0, 0, &info), EINVAL);
}

// Crash handlers raise a fault again in this way.
CASE(kernel_codes_can_be_queued_only_to_oneself) {
    on_signal(SIGSEGV, keep, 0);
    siginfo_t info = {.si_code = SEGV_ACCERR, .si_errno = 5, .si_addr = (void *)0x1234};
    EXPECT(SYS(rt_tgsigqueueinfo, getpid(), gettid(), SIGSEGV, &info), 0);
    EXPECT(received.si_signo, SIGSEGV);
    EXPECT(received.si_code, SEGV_ACCERR);
    EXPECT(received.si_errno, 5);
    EXPECT(received.si_addr, 0x1234);
    EXPECT(IN_CHILD(EXPECT_ERR(SYS(rt_sigqueueinfo, getppid(), 0, &info), EPERM)), EXITED(0));
}

static void check_order(int signal, siginfo_t *info, void *context) { ASSERT(info->si_int == signal_count[signal]++); }

CASE(real_time_signals_queue_in_order) {
    on_signal(SIGRTMIN, check_order, 0);
    sigset_t set = block_signal(SIGRTMIN);
    for (int i = 0; i < 1000; i++) MUST(sigqueue(getpid(), SIGRTMIN, (union sigval){i}));
    siginfo_t first;
    EXPECT(sigwaitinfo(&set, &first), SIGRTMIN);
    EXPECT(first.si_int, signal_count[SIGRTMIN]++);
    unblock_signal(SIGRTMIN);
    EXPECT(signal_count[SIGRTMIN], 1000);
}

CASE(a_standard_signal_keeps_its_first_siginfo) {
    on_signal(SIGUSR1, keep, 0);
    block_signal(SIGUSR1);
    for (int i = 1; i <= 3; i++) EXPECT(sigqueue(getpid(), SIGUSR1, (union sigval){i}), 0);
    unblock_signal(SIGUSR1);
    EXPECT(received.si_int, 1);
}

CASE(rlimit_sigpending_refuses_queueing_but_not_kill) {
    on_signal(SIGRTMIN, count_signal, 0);
    block_signal(SIGRTMIN);
    MUST(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}));
    EXPECT_ERR(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
    EXPECT(kill(getpid(), SIGRTMIN), 0);
    unblock_signal(SIGRTMIN);
    EXPECT(signal_count[SIGRTMIN], 1);
}

static atomic_int worker;

// Makes no syscall, so only a real interruption can deliver the signal.
static void *spin(void *unused) {
    unblock_signal(SIGUSR1);
    worker = gettid();
    while (!receiver) {}
    return NULL;
}

CASE(a_thread_is_interrupted_in_a_busy_loop) {
    on_signal(SIGUSR1, keep, 0);
    pthread_t thread = start_thread(spin, NULL);
    WAIT_UNTIL(worker);
    EXPECT(tgkill(getpid(), worker, SIGUSR1), 0);
    join_thread(thread);
    EXPECT(receiver, worker);
}

CASE(a_process_signal_goes_to_a_thread_that_accepts_it) {
    on_signal(SIGUSR1, keep, 0);
    block_signal(SIGUSR1);
    for (int sent_first = 0; sent_first < 2; sent_first++) {
        receiver = worker = 0;
        if (sent_first) MUST(kill(getpid(), SIGUSR1));
        pthread_t thread = start_thread(spin, NULL);
        WAIT_UNTIL(worker);
        if (!sent_first) MUST(kill(getpid(), SIGUSR1));
        join_thread(thread);
        EXPECT(receiver, worker);
    }
}

static void *wait_for(void *set) {
    worker = gettid();
    return (void *)(long)sigwaitinfo(set, NULL);
}

CASE(a_process_signal_wakes_a_thread_in_sigwait) {
    sigset_t set = block_signal(SIGTERM);
    pthread_t thread = start_thread(wait_for, &set);
    WAIT_UNTIL(worker);
    sleep_ms(2);
    EXPECT(kill(getpid(), SIGTERM), 0);
    EXPECT(join_thread(thread), SIGTERM);
}

static void *leave_one_pending(void *unused) { return (void *)(long)raise(SIGUSR1); }

CASE(a_threads_pending_signal_ends_with_it) {
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    join_thread(start_thread(leave_one_pending, NULL));
    unblock_signal(SIGUSR1);
    EXPECT(signal_count[SIGUSR1], 0);
}

CASE(a_fatal_signal_to_one_thread_ends_them_all) {
    EXPECT(IN_CHILD(start_thread(leave_one_pending, NULL); pause()), KILLED(SIGUSR1));
}
