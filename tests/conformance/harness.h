// The harness of the conformance suite; docs/conformance.md tells how to use it.
//
// A file AREA/TOPIC.c includes this header, defines cases and becomes one program:
//
//   PROGRAM --list    prints the names of its cases
//   PROGRAM NAME      runs one case, in the current directory, which should be empty
//
// A case writes a transcript to fd 1 and starts with only fds 0, 1 and 2 open. The transcripts of
// the native run and of the run under Sedge must be equal, so the order of lines must be fixed, and
// no line may hold a time, an address or an id. EXPECT lines hold source text only, so they may
// compare anything. Racing threads and processes use the silent MUST and ASSERT.
//
// The first line of a file may be a comment that holds either or both of:
//
//   link: pie no-pie static static-pie    builds one program for each mode (default: pie)
//   flags: -O2 -z execstack               passes the rest of the line to the compiler
#pragma once

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// ---- Defining cases

// Defines a case. It passes if it returns and no expectation has failed, in any process.
#define CASE(name)                                                     \
    static void case_##name(void);                                     \
    __attribute__((constructor)) static void register_##name(void) {   \
        static struct entry entry = {#name, case_##name, NULL, NULL};  \
        harness_register(&entry);                                      \
    }                                                                  \
    static void case_##name(void)

// Defines a `main` for a new execution of this program, which `exec_helper` starts. `argc` and
// `argv` cover only the arguments after the helper's name. The result is the exit status.
#define HELPER(name)                                                         \
    static int helper_##name(int argc, char **argv);                         \
    __attribute__((constructor)) static void register_helper_##name(void) {  \
        static struct entry entry = {#name, NULL, helper_##name, NULL};      \
        harness_register(&entry);                                            \
    }                                                                        \
    static int helper_##name(__attribute__((unused)) int argc, __attribute__((unused)) char **argv)

// ---- Stating results. Each writes one line; after a failure the case goes on, and fails.

// `expr` equals `want`. Both are integers or pointers.
#define EXPECT(expr, want) \
    ({ long got_ = RESULT_(expr); int errno_ = errno; \
       harness_equal(HERE_, #expr " == " #want, got_, errno_, (long)(want)); })
// `expr` is not -1 (or MAP_FAILED). Yields its value.
#define EXPECT_OK(expr) ({ (__typeof__(expr))harness_ok(HERE_, #expr " succeeds", RESULT_(expr)); })
// `expr` is -1 (or MAP_FAILED) and sets errno to `error`.
#define EXPECT_ERR(expr, error) harness_error(HERE_, #expr, RESULT_(expr), error)
#define EXPECT_TRUE(cond) harness_true(HERE_, #cond, (cond))
#define EXPECT_STR(expr, want) harness_string(HERE_, #expr " is " #want, (expr), (want))
#define EXPECT_MEM(expr, want, len) harness_memory(HERE_, #expr " holds " #want, (expr), (want), (len))

// ---- Recording facts that Linux does not fix, but on which both runs must agree.

// The value of `expr`, or its errno by name when it is -1.
#define RECORD(expr) harness_record(#expr, RESULT_(expr))
#define RECORD_STR(expr) note("%s = \"%s\"", #expr, (expr))
// A line of free text, such as the label of a loop's round.
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

// ---- Set-up, long loops and racing threads: silent on success, and fatal on failure.

// `expr` is not -1 (or MAP_FAILED). Yields its value.
#define MUST(expr) ({ (__typeof__(expr))harness_must(HERE_, #expr, RESULT_(expr)); })
#define ASSERT(cond) ((cond) ? (void)0 : harness_abort(HERE_, #cond))
// Polls until `cond` holds, and gives up after a time that only a hang reaches.
#define WAIT_UNTIL(cond) \
    for (int64_t since_ = now_ns(CLOCK_MONOTONIC); !(cond);) harness_poll(HERE_, #cond, since_)

// ---- What an old kernel or a container may lack. Only the case's first thread may ask.

// Ends the case unless `cond` holds. If it ends so natively, the rest of it is not judged.
#define NEEDS(cond) ((cond) ? (void)0 : harness_lacks(#cond))
// Whether a call exists and no filter refuses it. The call must fail when every argument is -1.
#define HAS_CALL(name) (SYS(name, -1, -1, -1, -1, -1, -1) == -1 && errno != ENOSYS && errno != EPERM)
// For a change in Linux that cannot be probed apart from the behaviour under test.
bool linux_is_at_least(int major, int minor);

// ---- Raw calls and memory

// SYS(openat, AT_FDCWD, "f", 0) makes the call without libc's wrapper. Missing arguments are 0.
#define SYS(name, ...) SYS_(SYS_##name, ##__VA_ARGS__, 0, 0, 0, 0, 0, 0)
// An address that can be neither read nor written, and a number that is no open fd.
void *bad_pointer(void);
#define BAD_FD 987
// `len` zeroed, writable bytes, followed at once by a page that faults.
void *before_guard(size_t len);
// Zeroed, writable pages: private, or shared with forked children.
void *map_private(size_t len);
void *map_shared(size_t len);

// ---- Files

// Creates or replaces a file of mode 0644, less the umask (022 at the start).
void write_file(const char *path, const char *text);
// The same, and returns the file open for reading and writing at offset 0.
int open_with(const char *path, const char *text);
// The whole of a file, NUL-terminated, in memory from malloc.
char *read_file(const char *path);

// ---- Processes. A status is a wait status without the core-dump bit.

#define EXITED(code) ((code) << 8)
#define KILLED(signal) (signal)
// Runs the statements in a forked child, which then exits with 0. Yields the pid.
#define SPAWN(...) ({ pid_t child_ = MUST(fork()); if (!child_) { __VA_ARGS__; finish(); } child_; })
// The same, but waits, and yields the status: EXPECT(IN_CHILD(abort()), KILLED(SIGABRT)).
#define IN_CHILD(...) wait_status(SPAWN(__VA_ARGS__))
int wait_status(pid_t child);
// Ends this process: with 0, or with 1 if one of its expectations has failed.
_Noreturn void finish(void);

// The absolute path of this program.
const char *self_path(void);
// The argv that runs a HELPER: {self_path(), "--helper", name, args..., NULL}, from malloc.
#define helper_argv(...) harness_argv((const char *[]){__VA_ARGS__, NULL})
// exec_helper("name", "arg", ...) replaces this process; run_helper forks first and yields the status.
#define exec_helper(...) ((void)MUST(execv(self_path(), helper_argv(__VA_ARGS__))))
#define run_helper(...) IN_CHILD(exec_helper(__VA_ARGS__))

// ---- Users, for the areas `owners` and `users`, whose cases start as root

// Whether the calling thread has it in effect. A container's root may lack some: ask with NEEDS.
bool has_capability(int capability);
// Makes the process this user and group for good, without supplementary groups.
void become_user(uid_t user, gid_t group);

// ---- Threads, signals and time

pthread_t start_thread(void *(*function)(void *), void *argument);
void *join_thread(pthread_t thread);
// Installs `handler` with SA_SIGINFO and `flags`.
void on_signal(int signal, void (*handler)(int, siginfo_t *, void *), int flags);
// A handler that adds one to `signal_count[signal]`.
void count_signal(int signal, siginfo_t *info, void *context);
extern atomic_int signal_count[65];
// Change the calling thread's mask, and return the set that holds only `signal`.
sigset_t block_signal(int signal);
sigset_t unblock_signal(int signal);
#define MS 1000000L
int64_t now_ns(clockid_t clock);
// Sleeps for the whole time, whatever signals arrive.
void sleep_ms(long milliseconds);

// ---- The macros' own parts

struct entry {
    const char *name;
    void (*run_case)(void);
    int (*helper)(int, char **);
    struct entry *next;
};

#define TEXT_(line) #line
#define LINE_(line) TEXT_(line)
#define HERE_ __FILE__ ":" LINE_(__LINE__)
#define RESULT_(expr) (errno = 0, (long)(expr))
#define SYS_(number, a, b, c, d, e, f, ...) \
    syscall(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

void harness_register(struct entry *entry);
void harness_equal(const char *at, const char *text, long got, int error, long want);
long harness_ok(const char *at, const char *text, long got);
void harness_error(const char *at, const char *text, long got, int want);
void harness_true(const char *at, const char *text, bool holds);
void harness_string(const char *at, const char *text, const char *got, const char *want);
void harness_memory(const char *at, const char *text, const void *got, const void *want, size_t len);
void harness_record(const char *text, long got);
long harness_must(const char *at, const char *text, long got);
_Noreturn void harness_abort(const char *at, const char *text);
_Noreturn void harness_lacks(const char *text);
void harness_poll(const char *at, const char *text, int64_t since);
char **harness_argv(const char **words);
