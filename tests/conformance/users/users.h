// What the cases about users share.
#pragma once

#include "harness.h"

#include <grp.h>
#include <sys/prctl.h>

enum { ALICE = 41001, BOB = 41002, STAFF = 42001, GUESTS = 42002 };

#define BIT(capability) (1ULL << (capability))

struct sets {
    uint64_t effective, permitted, inheritable;
};

static inline struct sets sets_of(pid_t tid) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, tid};
    struct __user_cap_data_struct halves[2];
    MUST(SYS(capget, &header, halves));
#define BOTH_(set) ((uint64_t)halves[1].set << 32 | halves[0].set)
    return (struct sets){BOTH_(effective), BOTH_(permitted), BOTH_(inheritable)};
}

static inline void take_sets(uint64_t effective, uint64_t permitted, uint64_t inheritable) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct halves[2] = {{effective, permitted, inheritable},
                                               {effective >> 32, permitted >> 32, inheritable >> 32}};
    MUST(SYS(capset, &header, halves));
}

// Like `become_user`, but keeps these capabilities.
static inline void become_capable_user(uid_t user, gid_t group, uint64_t capabilities) {
    MUST(prctl(PR_SET_KEEPCAPS, 1));
    become_user(user, group);
    take_sets(capabilities, capabilities, 0);
}

// Runs the statements in a child of that user.
#define AS(user, group, ...) EXPECT(IN_CHILD(become_user(user, group); __VA_ARGS__), 0)

// A user that no other run on this host has at the moment, for what Linux counts by user.
static inline uid_t unused_user(void) { return 1000000 + 2 * getpid(); }

// A line of a thread's status, without its key.
static inline char *status_of(pid_t pid, pid_t tid, const char *key) {
    char path[64], start[32];
    sprintf(path, "/proc/%d/task/%d/status", pid, tid);
    sprintf(start, "\n%s:\t", key);
    char *line = strstr(read_file(path), start);
    ASSERT(line);
    return strtok(line + strlen(start), "\n") ?: "";
}

// A child that runs the statements and then sleeps. It has done so when this yields its pid.
#define SLEEPER(...)                                                        \
    ({ atomic_int *ready_ = map_shared(PAGE);                               \
       pid_t sleeper_ = SPAWN(__VA_ARGS__; *ready_ = 1; for (;;) pause());  \
       WAIT_UNTIL(*ready_);                                                 \
       sleeper_; })

static inline void end_sleeper(pid_t sleeper) {
    MUST(kill(sleeper, SIGKILL));
    ASSERT(wait_status(sleeper) == KILLED(SIGKILL));
}
