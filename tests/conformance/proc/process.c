// What /proc tells about a process, to itself and to others.
#include "proc.h"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>

static void expect_bytes(const char *path, const char *want, size_t len) {
    char text[PATH_MAX];
    int fd = MUST(open(path, O_RDONLY));
    EXPECT(read(fd, text, sizeof text), len);
    EXPECT_MEM(text, want, len);
    close(fd);
}

HELPER(stop) { return raise(SIGSTOP); }

HELPER(retitle) {
    // Without its last NUL, the command line runs on into the environment.
    char *title = program_invocation_name;
    memset(title, 'x', environ[0] + 2 - title);
    environ[0][2] = 0;
    EXPECT_STR(read_file("/proc/self/cmdline"), title);
    finish();
}

CASE(another_program) {
    char *arguments[] = {"name", "--helper", "stop", "", "a b", NULL};
    char *environment[] = {"A=1", "B=2", NULL};
    MUST(mkdir("inner", 0700));
    pid_t child = stopped(SPAWN(MUST(chdir("inner")), execve(self_path(), arguments, environment)));
    expect_bytes(path_of(child, "cmdline"), "name\0--helper\0stop\0\0a b", 24);
    expect_bytes(path_of(child, "environ"), "A=1\0B=2", 8);
    EXPECT_STR(target(path_of(child, "exe")), target("/proc/self/exe"));
    EXPECT_TRUE(same_file(path_of(child, "exe"), self_path()));
    EXPECT_STR(target(path_of(child, "cwd")), in_cwd("inner"));
    write_file(path_of(child, "cwd/file"), "text");
    EXPECT_STR(read_file("inner/file"), "text");
    EXPECT_STR(read_file(path_of(child, "comm")), read_file("/proc/self/comm"));
    EXPECT_STR(value(path_of(child, "status"), "State"), "T (stopped)");
    end(child);
}

CASE(title_longer_than_the_arguments) {
    char *environment[] = {"LONG=value", NULL};
    EXPECT(IN_CHILD(execve(self_path(), helper_argv("retitle"), environment)), 0);
}

CASE(ids) {
    pid_t child = stopped(SPAWN(MUST(setsid()), raise(SIGSTOP)));
    char *stat = path_of(child, "stat"), *status = path_of(child, "status");
    EXPECT(atoi(read_file(stat)), child);
    EXPECT(stat_field(stat, 4), getpid());
    EXPECT(stat_field(stat, 5), child);
    EXPECT(stat_field(stat, 6), child);
    EXPECT(stat_field(stat, 7), 0);
    EXPECT(stat_field(stat, 8), -1);
    const char *keys[] = {"Pid", "Tgid", "NSpid", "NStgid", "NSpgid", "NSsid"};
    for (size_t i = 0; i < COUNT(keys); i++) EXPECT(atoi(value(status, keys[i])), child);
    EXPECT(atoi(value(status, "PPid")), getpid());
    EXPECT_STR(value(status, "Uid"), text_of("%1$d\t%1$d\t%1$d\t%1$d", getuid()));
    EXPECT_STR(value(status, "Gid"), text_of("%1$d\t%1$d\t%1$d\t%1$d", getgid()));
    EXPECT_STR(value(status, "Umask"), "0022");
    EXPECT_STR(read_file("/proc/thread-self/children"), text_of("%d ", child));
    EXPECT(stat_field("/proc/self/stat", 4), getppid());
    EXPECT(stat_field("/proc/self/stat", 5), getpgrp());
    end(child);
}

CASE(privileges) {
    pid_t child = stopped(SPAWN(MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)), raise(SIGSTOP)));
    EXPECT_STR(value(path_of(child, "status"), "NoNewPrivs"), "1");
    EXPECT_STR(value(path_of(child, "status"), "CapEff"), "0000000000000000");
    EXPECT(atoi(value("/proc/self/status", "NoNewPrivs")), prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    EXPECT(stat_field("/proc/self/stat", 9) & 0x40, 0);
    EXPECT(stat_field(path_of(child, "stat"), 9) & 0x40, 0x40);
    end(child);
    child = stopped(SPAWN(MUST(prctl(PR_SET_DUMPABLE, 0)), raise(SIGSTOP)));
    EXPECT_ERR(open(path_of(child, "environ"), O_RDONLY), EACCES);
    // The directory has become root's.
    if (geteuid() != 0) EXPECT_ERR(open(path_of(child, "fd"), O_RDONLY), EACCES);
    EXPECT_STR(target(path_of(child, "fd/0")), "EACCES");
    EXPECT_STR(target(path_of(child, "exe")), "EACCES");
    EXPECT_STR(read_file(path_of(child, "cmdline")), read_file("/proc/self/cmdline"));
    end(child);
}

CASE(a_zombie_and_its_end) {
    pid_t child = SPAWN(_exit(3));
    siginfo_t info;
    MUST(waitid(P_PID, child, &info, WEXITED | WNOWAIT));
    EXPECT_TRUE(lists("/proc", text_of("%d", child)));
    EXPECT(stat_field(path_of(child, "stat"), 3), 'Z');
    EXPECT(stat_field(path_of(child, "stat"), 4), getpid());
    EXPECT(stat_field(path_of(child, "stat"), 52), EXITED(3));
    EXPECT_STR(read_file(path_of(child, "cmdline")), "");
    EXPECT_STR(read_file(path_of(child, "statm")), "0 0 0 0 0 0 0\n");
    int fd = MUST(open(path_of(child, "stat"), O_RDONLY));
    wait_status(child);
    char byte;
    EXPECT_ERR(read(fd, &byte, 1), ESRCH);
    EXPECT_ERR(open(path_of(child, "stat"), O_RDONLY), ENOENT);
    EXPECT_TRUE(!lists("/proc", text_of("%d", child)));
}

static void expect_signals(pid_t pid) {
    char *status = path_of(pid, "status");
    EXPECT_STR(value(status, "SigCgt"), "0000000000000200");
    EXPECT(strtoul(value(status, "SigIgn"), NULL, 16) & 0x7fffffff, 1 << (SIGHUP - 1));
    EXPECT_STR(value(status, "SigBlk"), "0000000000000800");
    EXPECT_STR(value(status, "ShdPnd"), "0000000000000800");
    EXPECT_STR(value(status, "SigPnd"), "0000000000000000");
    EXPECT(stat_field(path_of(pid, "stat"), 34), 0x200);
}

CASE(signals) {
    pid_t child = stopped(SPAWN({
        on_signal(SIGUSR1, count_signal, 0);
        signal(SIGHUP, SIG_IGN);
        block_signal(SIGUSR2);
        kill(getpid(), SIGUSR2);
        expect_signals(getpid());
        kill(getpid(), SIGSTOP);
    }));
    expect_signals(child);
    end(child);
}

static atomic_int worker_id, may_end;

static void *work(void *unused) {
    MUST(prctl(PR_SET_NAME, "a) (worker"));
    ASSERT(!strcmp(target("/proc/thread-self"), text_of("%d/task/%d", getpid(), gettid())));
    worker_id = gettid();
    WAIT_UNTIL(may_end);
    return unused;
}

CASE(threads) {
    pthread_t worker = start_thread(work, NULL);
    WAIT_UNTIL(worker_id);
    char *directory = text_of("/proc/self/task/%d", worker_id), name[16];
    struct stat status;
    EXPECT_TRUE(lists("/proc/self/task", text_of("%d", worker_id)));
    EXPECT_TRUE(!lists("/proc", text_of("%d", worker_id)));
    EXPECT(atoi(value(path_of(worker_id, "status"), "Tgid")), getpid());
    EXPECT(atoi(value(text_of("%s/status", directory), "Pid")), worker_id);
    EXPECT_STR(value("/proc/self/status", "Threads"), "2");
    EXPECT(stat_field(text_of("%s/stat", directory), 20), 2);
    MUST(stat("/proc/self/task", &status));
    EXPECT(status.st_nlink, 4);
    EXPECT_STR(read_file(text_of("%s/comm", directory)), "a) (worker\n");
    EXPECT(pthread_setname_np(worker, "renamed"), 0);
    EXPECT(pthread_getname_np(worker, name, sizeof name), 0);
    EXPECT_STR(name, "renamed");
    pid_t parent = getpid();
    EXPECT(IN_CHILD(EXPECT_TRUE(lists(path_of(parent, "task"), text_of("%d", worker_id))),
                    EXPECT_ERR(access(directory, F_OK), ENOENT)), 0);
    may_end = 1;
    join_thread(worker);
    WAIT_UNTIL(access(directory, F_OK) < 0);
    EXPECT_STR(listing("/proc/self/task"), text_of("%d ", getpid()));
}

static unsigned long auxiliary(pid_t pid, unsigned long key) {
    unsigned long pair[2];
    int fd = MUST(open(path_of(pid, "auxv"), O_RDONLY));
    do ASSERT(read(fd, pair, sizeof pair) == sizeof pair);
    while (pair[0] != key);
    close(fd);
    return pair[1];
}

CASE(auxiliary_vector) {
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    EXPECT(auxiliary(getpid(), AT_ENTRY), getauxval(AT_ENTRY));
    EXPECT(auxiliary(getpid(), AT_NULL), 0);
    EXPECT(auxiliary(child, AT_SYSINFO_EHDR), getauxval(AT_SYSINFO_EHDR));
    end(child);
}

static long limit(pid_t pid, const char *name, int column) {
    long limits[2];
    ASSERT(sscanf(strstr(read_file(path_of(pid, "limits")), name) + 26, "%ld %ld", limits, limits + 1) == 2);
    return limits[column];
}

CASE(limits) {
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){50, 60}));
    MUST(setrlimit(RLIMIT_CPU, &(struct rlimit){700, 800}));
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    EXPECT(limit(getpid(), "Max open files", 0), 50);
    EXPECT(limit(child, "Max open files", 0), 50);
    EXPECT(limit(child, "Max open files", 1), 60);
    EXPECT(limit(child, "Max cpu time", 1), 800);
    end(child);
}

CASE(out_of_memory_score) {
    int fd = MUST(open("/proc/self/oom_score_adj", O_WRONLY));
    EXPECT(write(fd, "1000\n", 5), 5);
    EXPECT_ERR(write(fd, "1001\n", 5), EINVAL);
    EXPECT_STR(read_file("/proc/self/oom_score_adj"), "1000\n");
}

CASE(namespace_requests) {
    int uts = MUST(open("/proc/self/ns/uts", O_RDONLY)), user = MUST(open("/proc/self/ns/user", O_RDONLY));
    int pid = MUST(open("/proc/self/ns/pid_for_children", O_RDONLY));
    uid_t owner;
    EXPECT(ioctl(uts, NS_GET_NSTYPE), CLONE_NEWUTS);
    EXPECT(ioctl(pid, NS_GET_NSTYPE), CLONE_NEWPID);
    EXPECT_ERR(ioctl(uts, NS_GET_PARENT), EINVAL);
    EXPECT_ERR(ioctl(pid, NS_GET_PARENT), EPERM);
    EXPECT_ERR(ioctl(user, NS_GET_USERNS), EPERM);
    int above = EXPECT_OK(ioctl(uts, NS_GET_USERNS));
    EXPECT(fcntl(above, F_GETFD), FD_CLOEXEC);
    EXPECT_TRUE(same_file(text_of("/proc/self/fd/%d", above), "/proc/self/ns/user"));
    EXPECT(ioctl(user, NS_GET_OWNER_UID, &owner), 0);
    EXPECT_ERR(ioctl(user, NS_GET_OWNER_UID, bad_pointer()), EFAULT);
    EXPECT_ERR(ioctl(uts, NS_GET_OWNER_UID, &owner), EINVAL);
    EXPECT_ERR(ioctl(MUST(open("/proc/self/stat", O_RDONLY)), NS_GET_NSTYPE), ENOTTY);
}

CASE(namespaces) {
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    const char *kinds[] = {"ipc", "mnt", "net", "pid", "user", "uts"};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        char *path = text_of("/proc/self/ns/%s", kinds[i]);
        struct stat status;
        MUST(fstat(MUST(open(path, O_RDONLY)), &status));
        EXPECT_STR(target(path), text_of("%s:[%lu]", kinds[i], status.st_ino));
        EXPECT_TRUE(same_file(path, text_of("/proc/%d/ns/%s", child, kinds[i])));
    }
    EXPECT_TRUE(!same_file("/proc/self/ns/net", "/proc/self/ns/pid"));
    end(child);
}

CASE(each_read_tells_of_its_own_process_as_it_is_then) {
    EXPECT_TRUE(strcmp(value("/proc/self/status", "Name"), "child") != 0);
    for (int number = SIGUSR1; number <= SIGUSR2; number += SIGUSR2 - SIGUSR1) {
        pid_t child = stopped(SPAWN({
            prctl(PR_SET_NAME, "child");
            EXPECT_STR(value("/proc/self/status", "Name"), "child");
            raise(SIGSTOP);
            signal(number, SIG_IGN);
            raise(SIGSTOP);
        }));
        long before = stat_field(path_of(child, "stat"), 33);
        MUST(kill(child, SIGCONT));
        EXPECT(stat_field(path_of(stopped(child), "stat"), 33) ^ before, 1 << (number - 1));
        int fd = MUST(open(path_of(child, "stat"), O_RDONLY));
        end(child);
        EXPECT_ERR(read(fd, &(char){0}, 1), ESRCH);
    }
}

CASE(the_fd_table_is_as_large_as_its_fds_need) {
    EXPECT(IN_CHILD({
        MUST(dup2(0, 200));
        EXPECT_STR(value("/proc/self/status", "FDSize"), "256");
    }), EXITED(0));
    MUST(dup2(0, 500));
    MUST(close(500));
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    EXPECT_TRUE(atoi(value(path_of(child, "status"), "FDSize")) < 512);
    end(child);
}
