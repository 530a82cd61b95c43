// Priorities and scheduling policy.
#include "streams.h"

enum { IO_PROCESS = 1, IO_GROUP = 2, BEST_EFFORT = 2 << 13 };

struct attributes {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice, priority;
    uint64_t times[3];
};

static const struct sched_param NONE = {0};

CASE(nice_values_of_a_process_and_a_group) {
    pid_t child = SPAWN(idle()), other = SPAWN(idle());
    int own = getpriority(PRIO_PROCESS, 0);
    MUST(setpgid(child, child));
    MUST(setpgid(other, child));
    EXPECT(setpriority(PRIO_PGRP, child, 18), 0);
    EXPECT(setpriority(PRIO_PROCESS, child, 99), 0);
    EXPECT(getpriority(PRIO_PROCESS, child), 19);
    EXPECT(getpriority(PRIO_PGRP, child), 18);
    EXPECT(getpriority(PRIO_PROCESS, 0), own);
    EXPECT_TRUE(getpriority(PRIO_USER, 0) <= own);
    EXPECT_ERR(setpriority(PRIO_PROCESS, child, 0), EACCES);
    EXPECT_ERR(SYS(getpriority, 3, 0), EINVAL);
    EXPECT_ERR(SYS(getpriority, PRIO_PGRP, INT_MAX), ESRCH);
    EXPECT_ERR(SYS(setpriority, PRIO_PROCESS, INT_MAX, 1), ESRCH);
    kill_and_reap(child);
    kill_and_reap(other);
}

CASE(io_priority) {
    EXPECT(SYS(ioprio_set, IO_PROCESS, getpid(), BEST_EFFORT | 6), 0);
    EXPECT(SYS(ioprio_get, IO_PROCESS, 0), BEST_EFFORT | 6);
    EXPECT(IN_CHILD(MUST(setpgid(0, 0)); EXPECT(SYS(ioprio_get, IO_GROUP, 0), BEST_EFFORT | 6)), 0);
    EXPECT_ERR(SYS(ioprio_set, IO_PROCESS, 0, 7 << 13), EINVAL);
    EXPECT_ERR(SYS(ioprio_get, 0, 0), EINVAL);
    EXPECT_ERR(SYS(ioprio_get, IO_PROCESS, INT_MAX), ESRCH);
}

CASE(the_policy_of_another_process) {
    pid_t child = SPAWN(idle());
    struct sched_param parameters = {7};
    struct timespec slice;
    EXPECT(sched_setscheduler(child, SCHED_BATCH | SCHED_RESET_ON_FORK, &NONE), 0);
    EXPECT(sched_setparam(child, &NONE), 0);
    EXPECT(sched_getscheduler(child), SCHED_BATCH | SCHED_RESET_ON_FORK);
    EXPECT(sched_getscheduler(0), SCHED_OTHER);
    EXPECT_ERR(sched_setparam(child, &parameters), EINVAL);
    EXPECT(sched_getparam(child, &parameters), 0);
    EXPECT(parameters.sched_priority, 0);
    EXPECT(sched_rr_get_interval(child, &slice), 0);
    kill_and_reap(child);
}

CASE(attributes) {
    struct attributes set = {.size = sizeof set, .policy = SCHED_BATCH, .nice = 19}, got;
    EXPECT(SYS(sched_setattr, gettid(), &set), 0);
    EXPECT(SYS(sched_getattr, 0, &got, sizeof got), 0);
    EXPECT_TRUE(got.policy == SCHED_BATCH && got.nice == 19);
    EXPECT_ERR(SYS(sched_getattr, 0, &got, 8), EINVAL);
    EXPECT_ERR(SYS(sched_getattr, INT_MAX, &got, sizeof got), ESRCH);
    EXPECT_ERR(SYS(sched_setattr, 0, &set, 1), EINVAL);
    set.size = 8;
    EXPECT_ERR(SYS(sched_setattr, 0, &set), E2BIG);
    EXPECT_TRUE(set.size >= sizeof set);
}

CASE(ranges_and_errors) {
    EXPECT_ERR(SYS(sched_setscheduler, 1, 99, &(struct sched_param){0}), EINVAL);
    EXPECT_ERR(SYS(sched_setparam, 1, &(struct sched_param){.sched_priority = 100}), EINVAL);
    cpu_set_t set;
    for (int policy = -1; policy < 7; policy++) {
        RECORD(sched_get_priority_min(policy));
        RECORD(sched_get_priority_max(policy));
    }
    EXPECT(sched_yield(), 0);
    EXPECT_ERR(sched_getscheduler(-1), EINVAL);
    EXPECT_ERR(sched_getscheduler(INT_MAX), ESRCH);
    EXPECT_ERR(sched_setscheduler(0, 99, &NONE), EINVAL);
    EXPECT_ERR(SYS(sched_setscheduler, 0, SCHED_OTHER, NULL), EINVAL);
    EXPECT_ERR(sched_setparam(0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(sched_getparam, 0, NULL), EINVAL);
    EXPECT_ERR(sched_rr_get_interval(0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(sched_getaffinity, 0, 7, &set), EINVAL);
    EXPECT_ERR(SYS(sched_getaffinity, INT_MAX, sizeof set, &set), ESRCH);
    EXPECT_ERR(SYS(sched_setaffinity, 0, sizeof set, bad_pointer()), EFAULT);
}
