// Which blocking calls a handler interrupts, and which SA_RESTART resumes.
#include "harness.h"

#include <linux/futex.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/uio.h>

static int ends[2], word;
static char buffer[1 << 18];
static void (*release)(void);

// The timer repeats, so some tick falls inside the call however late that starts.
static void tick(int signal, siginfo_t *info, void *context) {
    if (++signal_count[signal] == 4 && release) release();
}

static void start_ticks(int flags, void (*on_fourth)(void)) {
    ualarm(0, 0);
    signal_count[SIGALRM] = 0;
    release = on_fourth;
    on_signal(SIGALRM, tick, flags);
    ualarm(1000, 1000);
}

static void write_a_byte(void) { MUST(write(ends[1], "x", 1)); }
static void change_word(void) { word = 1; }
static void drain(void) { MUST(read(ends[0], buffer, sizeof buffer)); }

CASE(read) {
    MUST(pipe(ends));
    start_ticks(0, NULL);
    EXPECT_ERR(read(ends[0], buffer, 1), EINTR);
    EXPECT_ERR(readv(ends[0], &(struct iovec){buffer, 1}, 1), EINTR);
    for (int round = 0; round < 3; round++) {
        start_ticks(SA_RESTART, write_a_byte);
        EXPECT(read(ends[0], buffer, 9), 1);
    }
}

CASE(write_returns_what_it_has_written) {
    MUST(pipe(ends));
    int capacity = MUST(fcntl(ends[1], F_GETPIPE_SZ));
    start_ticks(SA_RESTART, NULL);
    EXPECT(write(ends[1], buffer, sizeof buffer), capacity);
    start_ticks(0, NULL);
    EXPECT_ERR(write(ends[1], buffer, 1), EINTR);
    start_ticks(SA_RESTART, drain);
    EXPECT(write(ends[1], buffer, 1), 1);
}

CASE(a_socket_restarts_only_without_a_timeout) {
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    start_ticks(SA_RESTART, write_a_byte);
    EXPECT(recv(ends[0], buffer, 9, 0), 1);
    MUST(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){100}, sizeof(struct timeval)));
    EXPECT_ERR(recv(ends[0], buffer, 9, 0), EINTR);
    EXPECT_ERR(read(ends[0], buffer, 9), EINTR);
}

CASE(a_futex_restarts_only_without_a_timeout) {
    start_ticks(0, NULL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 0), EINTR);
    start_ticks(SA_RESTART, NULL);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 0, &(struct timespec){100}), EINTR);
    start_ticks(SA_RESTART, change_word);
    EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 0), EAGAIN);
}

CASE(wait) {
    MUST(pipe(ends));
    pid_t child = SPAWN(drain());
    start_ticks(0, NULL);
    EXPECT_ERR(waitpid(child, NULL, 0), EINTR);
    start_ticks(SA_RESTART, write_a_byte);
    EXPECT(waitpid(child, NULL, 0), child);
}

static void unlock(void) { MUST(flock(ends[0], LOCK_UN)); }
static void open_other_end(void) { MUST(open("fifo", O_RDWR)); }

CASE(flock_and_opening_a_fifo) {
    ends[0] = open_with("file", "");
    ends[1] = MUST(open("file", O_RDONLY));
    MUST(flock(ends[0], LOCK_EX));
    MUST(mkfifo("fifo", 0600));
    start_ticks(0, NULL);
    EXPECT_ERR(flock(ends[1], LOCK_EX), EINTR);
    EXPECT_ERR(open("fifo", O_RDONLY), EINTR);
    start_ticks(SA_RESTART, unlock);
    EXPECT(flock(ends[1], LOCK_EX), 0);
    start_ticks(SA_RESTART, open_other_end);
    EXPECT_OK(open("fifo", O_RDONLY));
}

CASE(waits_for_time_or_events_never_restart) {
    sigset_t set = block_signal(SIGUSR1);
    struct epoll_event event;
    int epoll = MUST(epoll_create1(0));
    start_ticks(SA_RESTART, NULL);
    EXPECT_ERR(SYS(pause), EINTR);
    EXPECT_ERR(SYS(nanosleep, &(struct timespec){100}), EINTR);
    EXPECT_ERR(SYS(poll, NULL, 0, -1), EINTR);
    EXPECT_ERR(ppoll(NULL, 0, NULL, &set), EINTR);
    EXPECT_ERR(SYS(select, 0), EINTR);
    EXPECT_ERR(pselect(0, NULL, NULL, NULL, NULL, &set), EINTR);
    EXPECT_ERR(epoll_wait(epoll, &event, 1, -1), EINTR);
    EXPECT_ERR(sigwaitinfo(&set, NULL), EINTR);
}

CASE(ignored_and_blocked_signals_interrupt_nothing) {
    struct timespec brief = {0, 5 * MS};
    int epoll = MUST(epoll_create1(0));
    signal(SIGALRM, SIG_IGN);
    ualarm(500, 500);
    for (int blocked = 0; blocked < 2; blocked++) {
        EXPECT(nanosleep(&brief, NULL), 0);
        EXPECT(poll(NULL, 0, 5), 0);
        EXPECT(epoll_wait(epoll, &(struct epoll_event){0}, 1, 5), 0);
        EXPECT_ERR(SYS(futex, &word, FUTEX_WAIT, 0, &brief), ETIMEDOUT);
        block_signal(SIGALRM);
        on_signal(SIGALRM, count_signal, 0);
        ualarm(500, 500);
    }
}

CASE(restart_syscall_with_nothing_to_restart) { EXPECT_ERR(SYS(restart_syscall), EINTR); }
