// Resource limits, and accounts of what was used.
#include "streams.h"

#include <sys/times.h>

static long cpu_ms(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000 +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) / 1000;
}

static struct rusage usage_of(int who) {
    struct rusage usage;
    MUST(getrusage(who, &usage));
    return usage;
}

static void *burn_50_ms(void *unused) {
    while (now_ns(CLOCK_THREAD_CPUTIME_ID) < 50 * MS) {}
    return NULL;
}

CASE(the_three_limit_calls_agree) {
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit old, new;
        MUST(SYS(getrlimit, resource, &old));
        MUST(SYS(prlimit64, getpid(), resource, NULL, &new));
        EXPECT_MEM(&old, &new, sizeof old);
        EXPECT(SYS(setrlimit, resource, &old), 0);
    }
}

CASE(limit_errors) {
    struct rlimit limit = {10, 20};
    EXPECT_ERR(SYS(getrlimit, RLIM_NLIMITS, &limit), EINVAL);
    EXPECT_ERR(SYS(setrlimit, -1, &limit), EINVAL);
    EXPECT_ERR(SYS(getrlimit, RLIMIT_NOFILE, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(setrlimit, RLIMIT_NOFILE, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(prlimit64, 0, RLIMIT_NOFILE, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(prlimit64, INT_MAX, RLIMIT_NOFILE, NULL, &limit), ESRCH);
    EXPECT_ERR(setrlimit(RLIMIT_NOFILE, &(struct rlimit){21, 20}), EINVAL);
    EXPECT(setrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_ERR(setrlimit(RLIMIT_NOFILE, &(struct rlimit){10, 21}), EPERM);
}

CASE(prlimit_changes_another_process) {
    set_soft_limit(RLIMIT_NOFILE, 100);
    struct pipe gate = new_pipe(0);
    pid_t child = SPAWN(await(gate); EXPECT(soft_limit(RLIMIT_NOFILE), 5); EXPECT_ERR(dup(0), EMFILE));
    struct rlimit old;
    EXPECT(prlimit(child, RLIMIT_NOFILE, &(struct rlimit){5, 50}, &old), 0);
    EXPECT(old.rlim_cur, 100);
    post(gate);
    EXPECT(wait_status(child), 0);
    EXPECT(soft_limit(RLIMIT_NOFILE), 100);
}

CASE(nofile_bounds_fd_numbers) {
    MUST(dup2(0, 30));
    set_soft_limit(RLIMIT_NOFILE, 5);
    EXPECT(open(".", O_RDONLY), 3);
    EXPECT_ERR(pipe((int[2]){0}), EMFILE);
    EXPECT(dup(30), 4);
    EXPECT_ERR(open("new", O_RDWR | O_CREAT, 0644), EMFILE);
    EXPECT_ERR(access("new", F_OK), ENOENT);
    EXPECT_ERR(dup2(0, 5), EBADF);
    EXPECT_ERR(fcntl(0, F_DUPFD, 5), EINVAL);
}

// In a child, since the limit would also cut short a transcript that goes to a file.
CASE(fsize_cuts_a_write_short_and_then_signals) {
    int fd = open_with("file", "");
    signal(SIGXFSZ, SIG_DFL);
    EXPECT(IN_CHILD(set_soft_limit(RLIMIT_FSIZE, 4); _exit(write(fd, "abcdef", 6))), EXITED(4));
    EXPECT(IN_CHILD(set_soft_limit(RLIMIT_FSIZE, 4); _exit(write(fd, "g", 1))), KILLED(SIGXFSZ));
    on_signal(SIGXFSZ, count_signal, 0);
    EXPECT(IN_CHILD({
        set_soft_limit(RLIMIT_FSIZE, 4);
        ASSERT(write(fd, "g", 1) == -1 && errno == EFBIG);
        ASSERT(ftruncate(fd, 5) == -1 && errno == EFBIG);
        _exit(signal_count[SIGXFSZ]);
    }), EXITED(2));
}

HELPER(fsize) { return soft_limit(RLIMIT_FSIZE) == 0; }

static void *execute_fsize(void *unused) {
    exec_helper("fsize");
    return NULL;
}

CASE(fsize_does_not_hinder_exec) {
    EXPECT(IN_CHILD({
        MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}));
        join_thread(start_thread(execute_fsize, NULL));
    }), EXITED(1));
}

CASE(cpu_signals_at_the_soft_limit) {
    on_signal(SIGXCPU, count_signal, 0);
    set_soft_limit(RLIMIT_CPU, 0);
    while (!signal_count[SIGXCPU]) {}
    EXPECT_TRUE(soft_limit(RLIMIT_CPU) >= 1);
}

static void *try_map(size_t len, int protection, int sharing) {
    return mmap(NULL, len, protection, sharing | MAP_ANONYMOUS, -1, 0);
}

CASE(address_space_bounds_all_mappings) {
    set_soft_limit(RLIMIT_AS, 256 * MIB);
    EXPECT_ERR(try_map(256 * MIB, PROT_NONE, MAP_PRIVATE), ENOMEM);
    void *first = EXPECT_OK(try_map(150 * MIB, PROT_NONE, MAP_PRIVATE));
    EXPECT_ERR(try_map(150 * MIB, PROT_READ, MAP_SHARED), ENOMEM);
    MUST(munmap(first, 150 * MIB));
    EXPECT_OK(try_map(150 * MIB, PROT_READ, MAP_SHARED));
    EXPECT(IN_CHILD(_exit(3)), EXITED(3));
}

CASE(data_bounds_private_writable_memory) {
    set_soft_limit(RLIMIT_DATA, 16 * MIB);
    EXPECT_ERR(sbrk(32 * MIB), ENOMEM);
    EXPECT_ERR(try_map(32 * MIB, PROT_WRITE, MAP_PRIVATE), ENOMEM);
    EXPECT_OK(try_map(32 * MIB, PROT_READ, MAP_PRIVATE));
    EXPECT_OK(try_map(32 * MIB, PROT_WRITE, MAP_SHARED));
    EXPECT_OK(sbrk(MIB));
}

CASE(nproc_stops_fork) {
    set_soft_limit(RLIMIT_NPROC, 1);
    // Root is exempt, even without capabilities.
    if (getuid() == 0) EXPECT(IN_CHILD(_exit(7)), EXITED(7));
    else EXPECT_ERR(fork(), EAGAIN);
}

CASE(sigpending_stops_queued_signals) {
    block_signal(SIGRTMIN);
    set_soft_limit(RLIMIT_SIGPENDING, 0);
    EXPECT_ERR(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
    EXPECT(kill(getpid(), SIGRTMIN), 0);
    EXPECT(is_pending(SIGRTMIN), true);
}

CASE(usage_errors) {
    EXPECT_ERR(SYS(getrusage, 5, &(struct rusage){0}), EINVAL);
    EXPECT_ERR(SYS(getrusage, RUSAGE_SELF, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(times, bad_pointer()), EFAULT);
    EXPECT_OK(SYS(times, NULL));
}

CASE(own_usage_covers_ended_threads) {
    struct rusage before = usage_of(RUSAGE_SELF);
    join_thread(start_thread(burn_50_ms, NULL));
    pattern(MIB);
    struct rusage thread = usage_of(RUSAGE_THREAD), self = usage_of(RUSAGE_SELF);
    EXPECT_TRUE(cpu_ms(&self) >= cpu_ms(&thread) + 30);
    EXPECT_TRUE(self.ru_maxrss > 0);
    EXPECT_TRUE(self.ru_minflt > before.ru_minflt);
}

CASE(children_count_once_they_are_reaped) {
    struct rusage usage;
    siginfo_t info;
    pid_t child = SPAWN(IN_CHILD(burn_50_ms(NULL); pattern(16 * MIB)));
    EXPECT(SYS(waitid, P_PID, child, &info, WEXITED | WNOWAIT, &usage), 0);
    EXPECT_TRUE(cpu_ms(&usage) >= 40);
    usage = usage_of(RUSAGE_CHILDREN);
    EXPECT(cpu_ms(&usage), 0);
    EXPECT(wait4(child, NULL, 0, &usage), child);
    EXPECT_TRUE(cpu_ms(&usage) >= 40 && usage.ru_maxrss >= 8 * 1024);
    usage = usage_of(RUSAGE_CHILDREN);
    EXPECT_TRUE(cpu_ms(&usage) >= 40);
    struct tms ticks;
    MUST(times(&ticks));
    EXPECT_TRUE(ticks.tms_cutime + ticks.tms_cstime >= 3);
    EXPECT(IN_CHILD(usage = usage_of(RUSAGE_CHILDREN); EXPECT(cpu_ms(&usage), 0)), 0);
}
