// What the cases of this area have in common.
#pragma once
#include "harness.h"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>

#define STOPPED(signal) ((signal) << 8 | 0x7f)
#define AT_EVENT(event) STOPPED(SIGTRAP | (event) << 8)
#define AT_CALL STOPPED(SIGTRAP | 0x80)
#define TRACE(request, ...) SYS(ptrace, PTRACE_##request, ##__VA_ARGS__)

static inline int next_status(pid_t thread) {
    int status;
    ASSERT(TEMP_FAILURE_RETRY(waitpid(thread, &status, __WALL)) == thread);
    return status & ~(WIFSIGNALED(status) ? 0x80 : 0);
}

// A child that has stopped for its parent, and runs the statements when it goes on.
#define TRACED(options, ...)                                                           \
    ({ pid_t traced_ = SPAWN(MUST(TRACE(TRACEME)); kill(getpid(), SIGSTOP); __VA_ARGS__); \
       ASSERT(next_status(traced_) == STOPPED(SIGSTOP));                               \
       MUST(TRACE(SETOPTIONS, traced_, 0, options)); traced_; })

// Resumes a thread, and yields its next status.
#define AFTER(request, thread, signal) (MUST(TRACE(request, thread, 0, signal)), next_status(thread))

static inline struct user_regs_struct registers_of(pid_t thread) {
    struct user_regs_struct registers;
    MUST(TRACE(GETREGS, thread, 0, &registers));
    return registers;
}

static inline long message_of(pid_t thread) {
    long message;
    MUST(TRACE(GETEVENTMSG, thread, 0, &message));
    return message;
}

static inline siginfo_t info_of(pid_t thread) {
    siginfo_t info;
    MUST(TRACE(GETSIGINFO, thread, 0, &info));
    return info;
}

static inline long word_at(pid_t thread, const volatile void *address) {
    long word;
    MUST(TRACE(PEEKDATA, thread, address, &word));
    return word;
}

// The text after "KEY:\t" in the thread's status.
static inline char *status_field(pid_t thread, const char *key) {
    char path[64];
    sprintf(path, "/proc/%d/status", thread);
    return strstr(read_file(path), key) + strlen(key) + 2;
}

static inline void end(pid_t process) {
    MUST(kill(process, SIGKILL));
    ASSERT(next_status(process) == KILLED(SIGKILL));
}
