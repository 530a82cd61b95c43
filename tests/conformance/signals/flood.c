// A process that queues real-time signals for another one faster than that takes them.
#include "harness.h"

#include <poll.h>
#include <sys/signalfd.h>

enum { LIMIT = 1000, FLOOD = 3000 };

static sigset_t limit_and_block(void) {
    MUST(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){LIMIT, LIMIT}));
    return block_signal(SIGRTMIN);
}

// Whether the signal was queued. The limit counts what is pending for all of the user's processes.
static int offer(pid_t receiver, int value) {
    int result = sigqueue(receiver, SIGRTMIN, (union sigval){.sival_int = value});
    ASSERT(result == 0 || errno == EAGAIN);
    if (result != 0) sched_yield();
    return result == 0;
}

static pid_t start_flood(void) {
    pid_t receiver = getpid();
    return SPAWN(for (int sent = 0; sent < FLOOD;) sent += offer(receiver, sent));
}

CASE(the_receivers_limit_holds_the_sender_back) {
    sigset_t set = limit_and_block();
    int *sent = map_shared(sizeof *sent);
    pid_t receiver = getpid();
    EXPECT(IN_CHILD(for (int refused = 0; refused < 20 && *sent < FLOOD;) {
        if (offer(receiver, *sent)) ++*sent;
        else refused++, sleep_ms(1);
    }), EXITED(0));
    EXPECT_TRUE(*sent < FLOOD);
    siginfo_t info;
    for (int i = 0; i < *sent; i++)
        ASSERT(sigtimedwait(&set, &info, &(struct timespec){0}) == SIGRTMIN && info.si_int == i);
    EXPECT_ERR(sigtimedwait(&set, &info, &(struct timespec){0}), EAGAIN);
}

CASE(a_polled_signalfd_gets_all_in_order) {
    sigset_t set = limit_and_block();
    struct pollfd entry = {.fd = MUST(signalfd(-1, &set, SFD_NONBLOCK)), .events = POLLIN};
    pid_t sender = start_flood();
    for (int i = 0; i < FLOOD; i++) {
        struct signalfd_siginfo info;
        MUST(poll(&entry, 1, -1));
        ASSERT(read(entry.fd, &info, sizeof info) == sizeof info && info.ssi_int == i);
    }
    EXPECT(wait_status(sender), EXITED(0));
}

CASE(a_handler_gets_all) {
    limit_and_block();
    on_signal(SIGRTMIN, count_signal, 0);
    pid_t sender = start_flood();
    sigset_t none = {0};
    while (signal_count[SIGRTMIN] < FLOOD) sigsuspend(&none);
    EXPECT(wait_status(sender), EXITED(0));
    EXPECT(signal_count[SIGRTMIN], FLOOD);
}
