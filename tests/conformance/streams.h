// Helpers for cases about descriptors that carry data, and about calls that block on them.
#pragma once

#include "harness.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

// A timeout that only a hang reaches.
#define LONG_MS 20000
#define MIB (1024 * 1024L)

// The layout that pipe(2) fills in.
struct pipe {
    int r, w;
};

static inline struct pipe new_pipe(int flags) {
    int fds[2];
    MUST(pipe2(fds, flags));
    return (struct pipe){fds[0], fds[1]};
}

static inline void put(int fd, const char *text) {
    ASSERT(MUST(write(fd, text, strlen(text))) == (ssize_t)strlen(text));
}

// What one read returns, or the name of its error. The text lasts until the next call.
static inline const char *take(int fd) {
    static _Thread_local char text[256];
    ssize_t len = read(fd, text, sizeof text - 1);
    if (len < 0) return strerrorname_np(errno);
    text[len] = 0;
    return text;
}

// The same as a thread's function.
static inline void *read_text(void *fd) { return strdup(take((long)fd)); }

// One process posts a byte, and another awaits it.
static inline void post(struct pipe gate) { put(gate.w, "!"); }

static inline void await(struct pipe gate) {
    char byte;
    ASSERT(TEMP_FAILURE_RETRY(read(gate.r, &byte, 1)) == 1);
}

static inline _Noreturn void idle(void) {
    for (;;) pause();
}

static inline void kill_and_reap(pid_t child) {
    MUST(kill(child, SIGKILL));
    ASSERT(wait_status(child) == KILLED(SIGKILL));
}

static inline bool is_open(int fd) { return fcntl(fd, F_GETFD) != -1; }

static inline void set_nonblocking(int fd, bool on) { MUST(ioctl(fd, FIONBIO, &(int){on})); }

// The int that an ioctl reports, or -1.
static inline int ioctl_int(int fd, unsigned long request) {
    int value;
    return ioctl(fd, request, &value) ? -1 : value;
}

static inline int poll_one(int fd, int events, int timeout) {
    struct pollfd entry = {.fd = fd, .events = events};
    MUST(TEMP_FAILURE_RETRY(poll(&entry, 1, timeout)));
    return entry.revents;
}

// The poll bits that hold now.
static inline int ready(int fd) { return poll_one(fd, POLLIN | POLLOUT | POLLPRI | POLLRDHUP, 0); }

static inline void await_bits(int fd, int bits) { WAIT_UNTIL((ready(fd) & bits) == bits); }

// Writes until a write would block, and returns how much that took. Keeps the fd's mode.
static inline long fill(int fd) {
    static const char zeros[PAGE];
    int flags = MUST(fcntl(fd, F_GETFL));
    set_nonblocking(fd, true);
    long total = 0;
    for (ssize_t len; (len = write(fd, zeros, sizeof zeros)) > 0;) total += len;
    ASSERT(errno == EAGAIN);
    MUST(fcntl(fd, F_SETFL, flags));
    return total;
}

// Bytes whose period divides no buffer size, so that a lost or repeated block shows.
static inline unsigned char *pattern(size_t len) {
    unsigned char *bytes = map_private(len);
    for (size_t i = 0; i < len; i++) bytes[i] = i % 251;
    return bytes;
}

// Reads to the end of file, checks that all of it is the pattern, and returns its length.
static inline long drain_pattern(int fd) {
    unsigned char block[16384];
    long total = 0;
    for (ssize_t len; (len = MUST(TEMP_FAILURE_RETRY(read(fd, block, sizeof block))));) {
        for (ssize_t i = 0; i < len; i++) ASSERT(block[i] == total++ % 251);
    }
    return total;
}

// A thread that signals its creator every millisecond, so that a blocking call is sure to be hit.
struct pest {
    pthread_t thread, victim;
    int signal;
    atomic_bool stop;
};

static inline void *run_pest(void *argument) {
    struct pest *pest = argument;
    while (!pest->stop) {
        pthread_kill(pest->victim, pest->signal);
        sleep_ms(1);
    }
    return NULL;
}

static inline struct pest *start_pest(int signal) {
    struct pest *pest = map_private(sizeof *pest);
    pest->victim = pthread_self();
    pest->signal = signal;
    pest->thread = start_thread(run_pest, pest);
    return pest;
}

static inline void stop_pest(struct pest *pest) {
    pest->stop = true;
    join_thread(pest->thread);
}

// Pesters the caller with a handled SIGUSR1, whose action has `flags`.
static inline struct pest *start_interrupts(int flags) {
    on_signal(SIGUSR1, count_signal, flags);
    return start_pest(SIGUSR1);
}

// Waits for a blocked signal.
static inline siginfo_t take_signal(int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    siginfo_t info;
    MUST(TEMP_FAILURE_RETRY(sigtimedwait(&set, &info, &(struct timespec){LONG_MS / 1000, 0})));
    return info;
}

static inline bool is_pending(int signal) {
    sigset_t set;
    MUST(sigpending(&set));
    return sigismember(&set, signal);
}

static inline bool is_blocked(int signal) {
    sigset_t set;
    MUST(sigprocmask(SIG_BLOCK, NULL, &set));
    return sigismember(&set, signal);
}

static inline struct sigaction action_of(int signal) {
    struct sigaction action;
    MUST(sigaction(signal, NULL, &action));
    return action;
}

static inline void set_soft_limit(int resource, rlim_t value) {
    struct rlimit limit;
    MUST(getrlimit(resource, &limit));
    limit.rlim_cur = value;
    MUST(setrlimit(resource, &limit));
}

static inline rlim_t soft_limit(int resource) {
    struct rlimit limit;
    MUST(getrlimit(resource, &limit));
    return limit.rlim_cur;
}
