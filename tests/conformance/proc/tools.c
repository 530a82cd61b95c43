// What debuggers, profilers and container tools read and set in /proc/PID.
#include "proc.h"

#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

static long put(const char *path, const char *text) {
    int fd = open(path, O_WRONLY);
    long written = fd < 0 ? -1 : write(fd, text, strlen(text));
    if (written >= 0) close(fd);
    return written;
}

CASE(map_files_names_each_mapped_file) {
    int fd = open_with("data", "text");
    char *shared = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    char *name = text_of("%lx-%lx", (long)shared, (long)shared + PAGE);
    char *path = text_of("/proc/self/map_files/%s", name);
    struct stat status;
    EXPECT_TRUE(lists("/proc/self/map_files", name));
    EXPECT_STR(target(path), in_cwd("data"));
    MUST(lstat(path, &status));
    EXPECT(status.st_mode, S_IFLNK | 0600);
    EXPECT_ERR(open(path, O_RDONLY), EPERM);
    MUST(munmap(shared, PAGE));
    EXPECT_STR(target(path), "ENOENT");
    EXPECT_ERR(access("/proc/thread-self/map_files", F_OK), ENOENT);
}

struct query {
    uint64_t size, flags, address, start, end, access, page_size, offset, inode;
    uint32_t major, minor, name_size, id_size;
    char *name, *id;
};
#define QUERY _IOWR('f', 17, struct query)

CASE(maps_answers_a_query) {
    NEEDS(linux_is_at_least(6, 11));
    int maps = MUST(open("/proc/self/maps", O_RDONLY)), fd = open_with("data", "text");
    char *page = (char *)map_private(2 * PAGE) + PAGE, name[PATH_MAX], id[64];
    MUST(mmap(page, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, PAGE));
    MUST(munmap(page - PAGE, PAGE));
    struct query query = {sizeof query, .address = (long)page - 1, .name = name, .name_size = sizeof name};
    EXPECT_ERR(ioctl(maps, QUERY, &query), ENOENT);
    query.flags = 0x10;
    EXPECT(ioctl(maps, QUERY, &query), 0);
    EXPECT_TRUE(query.start == (uint64_t)page && query.end == query.start + PAGE && query.offset == PAGE);
    EXPECT(query.access, 1 | 8);
    EXPECT_STR(name, in_cwd("data"));
    EXPECT(query.name_size, strlen(name) + 1);
    query.name_size = 2;
    EXPECT_ERR(ioctl(maps, QUERY, &query), ENAMETOOLONG);
    EXPECT_ERR(ioctl(maps, QUERY, &(struct query){sizeof query, 2, (long)page}), ENOENT);
    EXPECT_ERR(ioctl(maps, QUERY, &(struct query){sizeof query, 0x40, (long)page}), EINVAL);
    EXPECT_ERR(ioctl(maps, QUERY, &(struct query){8}), EINVAL);
    EXPECT_ERR(ioctl(maps, QUERY, &(struct query){-1}), E2BIG);

    query = (struct query){sizeof query, .address = (long)put, .id = id, .id_size = sizeof id};
    EXPECT(ioctl(maps, QUERY, &query), 0);
    RECORD(query.id_size);
    for (uint32_t at = 0; at < query.id_size; at += 8) RECORD(id[at] & 0xff);
}

CASE(maps_has_the_vsyscall_page_where_the_kernel_does) {
    RECORD(strstr(read_file("/proc/self/maps"), "[vsyscall]") != NULL);
    EXPECT_TRUE(strstr(read_file("/proc/self/smaps_rollup"), "ffffffffff60") == NULL);
}

CASE(syscall_shows_the_call_that_waits) {
    static char byte;
    int ends[2];
    MUST(pipe(ends));
    pid_t child = SPAWN(read(ends[0], &byte, 1));
    char *call = text_of("%d 0x%x %p 0x1 ", SYS_read, ends[0], &byte);
    WAIT_UNTIL(strncmp(read_file(path_of(child, "syscall")), call, strlen(call)) == 0);
    long stack = 0;
    sscanf(read_file(path_of(child, "syscall")), "%*s %*s %*s %*s %*s %*s %*s %lx", &stack);
    EXPECT_TRUE(labs(stack - (long)ends) < 16 * PAGE);
    end(child);
    EXPECT(atoi(read_file("/proc/thread-self/syscall")), SYS_read);
}

CASE(every_id_maps_to_itself) {
    const char *all = "         0          0 4294967295\n";
    NEEDS(strcmp(read_file("/proc/self/uid_map"), all) == 0);
    EXPECT_STR(read_file("/proc/self/gid_map"), all);
    EXPECT_STR(read_file("/proc/self/setgroups"), "allow\n");
    pid_t child = SPAWN();
    int fd = MUST(open(path_of(child, "uid_map"), O_RDONLY));
    wait_status(child);
    EXPECT(read(fd, map_private(PAGE), PAGE), strlen(all));
    EXPECT_ERR(put("/proc/self/uid_map", "0 0 1"), EPERM);
    EXPECT_ERR(put("/proc/self/setgroups", "deny"), EACCES);
}

CASE(personality_shows_to_others) {
    MUST(personality(PER_LINUX));
    pid_t child = stopped(SPAWN(personality(ADDR_NO_RANDOMIZE); raise(SIGSTOP)));
    EXPECT_STR(read_file(path_of(child, "personality")), "00040000\n");
    EXPECT_STR(read_file("/proc/self/personality"), "00000000\n");
    end(child);
}

HELPER(login_user) { return atoi(read_file("/proc/self/loginuid")); }

CASE(the_login_user_is_set_once_and_inherited) {
    NEEDS(access("/proc/self/loginuid", F_OK) == 0 && !strcmp(read_file("/proc/self/loginuid"), "4294967295"));
    EXPECT_ERR(put("/proc/self/loginuid", "x"), EINVAL);
    EXPECT(put("/proc/self/loginuid", "77"), 2);
    EXPECT(run_helper("login_user"), EXITED(77));
    EXPECT_ERR(put("/proc/self/loginuid", "78"), EPERM);
}

CASE(any_process_has_settings_of_its_own) {
    char *before = read_file("/proc/self/coredump_filter");
    pid_t child = stopped(SPAWN({
        EXPECT(put("/proc/self/coredump_filter", "0x15"), 4);
        EXPECT(put("/proc/self/oom_score_adj", "999\n"), 4);
        EXPECT_ERR(put("/proc/self/oom_score_adj", "1001"), EINVAL);
        EXPECT_ERR(put("/proc/self/oom_score_adj", "high"), EINVAL);
        EXPECT(put("/proc/self/timerslack_ns", "1234"), 4);
        EXPECT(prctl(PR_GET_TIMERSLACK), 1234);
        EXPECT(IN_CHILD(EXPECT_STR(read_file("/proc/self/coredump_filter"), "00000015\n")), EXITED(0));
        raise(SIGSTOP);
    }));
    EXPECT_STR(read_file("/proc/self/coredump_filter"), before);
    EXPECT_STR(read_file(path_of(child, "oom_score_adj")), "999\n");
    EXPECT(put(path_of(child, "oom_score_adj"), "1000"), 4);
    EXPECT_STR(read_file(path_of(child, "oom_adj")), "15\n");
    kill(child, SIGCONT);
    EXPECT(wait_status(child), EXITED(0));
}

// The kind and the access of each lock on a file.
static char *locks_on(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    char *found = "", *all = read_file("/proc/locks"), kind[16], access[16];
    for (char *line; (line = strsep(&all, "\n"));)
        if (strstr(line, text_of(":%lu ", status.st_ino)) && sscanf(line, "%*s %15s %*s %15s", kind, access) == 2)
            found = text_of("%s%s %s;", found, kind, access);
    return found;
}

CASE(locks_lists_every_kind) {
    int ofd = open_with("a", ""), whole = open_with("b", ""), posix = open_with("c", "");
    MUST(fcntl(ofd, F_OFD_SETLK, &(struct flock){F_WRLCK}));
    MUST(dup(ofd));
    MUST(flock(whole, LOCK_SH));
    MUST(fcntl(posix, F_SETLK, &(struct flock){F_RDLCK}));
    EXPECT_STR(locks_on(ofd), "OFDLCK WRITE;");
    EXPECT_STR(locks_on(whole), "FLOCK READ;");
    EXPECT_STR(locks_on(posix), "POSIX READ;");
    EXPECT(IN_CHILD(EXPECT_STR(locks_on(ofd), "OFDLCK WRITE;")), EXITED(0));
    MUST(fcntl(ofd, F_OFD_SETLK, &(struct flock){F_UNLCK}));
    EXPECT_STR(locks_on(ofd), "");
}

CASE(a_zombie_has_left_its_namespaces) {
    pid_t child = SPAWN();
    int directory = MUST(open(path_of(child, ""), O_RDONLY));
    MUST(waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT));
    EXPECT_STR(target(path_of(child, "ns/net")), "ENOENT");
    EXPECT_STR(target(path_of(child, "ns/pid")), target("/proc/self/ns/pid"));
    wait_status(child);
    EXPECT_ERR(openat(directory, "status", O_RDONLY), ESRCH);
}

static atomic_int *shared;

static void *end_when_told(void *unused) {
    shared[0] = gettid();
    WAIT_UNTIL(shared[1]);
    return unused;
}

CASE(a_traced_thread_is_a_zombie_until_it_is_waited_for) {
    shared = map_shared(PAGE);
    pid_t child = SPAWN(start_thread(end_when_told, NULL); for (;;) pause());
    WAIT_UNTIL(shared[0]);
    pid_t tid = shared[0];
    MUST(ptrace(PTRACE_SEIZE, tid, 0, 0));
    shared[1] = 1;
    MUST(waitid(P_PID, tid, &(siginfo_t){}, WEXITED | WNOWAIT | __WALL));
    char *status = text_of("/proc/%d/task/%d/status", child, tid);
    WAIT_UNTIL(strcmp(value(status, "State"), "Z (zombie)") == 0);
    EXPECT(atoi(value(status, "Tgid")), child);
    EXPECT(atoi(value(status, "TracerPid")), getpid());
    EXPECT(stat_field(path_of(tid, "stat"), 3), 'Z');
    EXPECT_TRUE(lists(path_of(child, "task"), text_of("%d", tid)));
    EXPECT(waitpid(tid, NULL, __WALL), tid);
    EXPECT_ERR(access(status, F_OK), ENOENT);
    end(child);
}
