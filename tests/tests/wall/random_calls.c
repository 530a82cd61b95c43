// Makes syscalls with seeded random arguments: PROGRAM --helper drive SEED COUNT, as the guest's root.
//
// Children of another user make the calls, so that they cannot harm the driver. It interrupts them,
// and reports each one that Sedge ends with its own status or that stays in a call.
#include "harness.h"

#include <elf.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

enum { CALLS = 472, ROUND = 2000, SEDGE_FAILURE = 125, ARENA_SIZE = 16 * PAGE, SLOT = 256 };
#define ARENA ((char *)0x10000000)
#define HANG_NS (30000 * MS)
#define STALL_NS (30 * MS)

// What a child shows the driver. It lies below the program, where long ranges do not reach.
static volatile struct {
    long made, is_calling, number, arguments[6];
} *const progress = (void *)0x200000;

static uint64_t state;

static uint64_t next(void) {
    uint64_t z = state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

#define PICK(array) (array)[next() % COUNT(array)]

static const char *const PATHS[] = {
    "", ".", "..", "/", "file", "other", "dir", "dir/", "dir/../file", "link", "loop", "fifo", "user.a",
    "/tmp", "/dev/null", "/dev/zero", "/dev/ptmx", "/dev/pts/0", "/dev/fd/3", "/dev/shm/a", "/proc",
    "/proc/self/exe", "/proc/self/cwd", "/proc/self/maps", "/proc/self/fd/4", "/proc/self/mem",
    "/proc/self/comm", "/proc/1/stat", "/proc/self/task", "/proc/net/unix", "/sys/devices/system/cpu",
};

static long random_value(void) {
    static const long EDGES[] = {
        -1, -2, AT_FDCWD, AT_FDCWD, 8, 16, 24, 128, 255, PAGE - 1, PAGE, 2 * PAGE, 999999999, 1000000000,
        INT_MAX, INT_MIN, UINT_MAX, 1L << 32, LONG_MAX, LONG_MAX - PAGE + 1, LONG_MIN, -PAGE, 1L << 47,
    };
    switch (next() % 16) {
    case 0 ... 2: return 0;
    case 3 ... 4: return next() % 4;
    case 5 ... 7: return next() % 24;
    case 8: return 1L << next() % 32 | next() % 4;
    case 9 ... 10: return PICK(EDGES);
    case 11: return (long)ARENA + SLOT * (next() % COUNT(PATHS));
    case 12 ... 13: return (long)ARENA + 2 * PAGE + 8 * (next() % (2 * PAGE / 8));
    case 14: return (long)ARENA + PAGE * (1 + next() % 16) - (next() % 4 ? 0 : next() % 16);
    default: return next() % 2 ? (long)(next() % 1100) : (long)(0x5400 + next() % 96);
    }
}

static void fill_arena(void) {
    MUST(mmap(ARENA, ARENA_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    for (size_t i = 0; i < COUNT(PATHS); i++) strcpy(ARENA + SLOT * i, PATHS[i]);
    for (long *word = (long *)(ARENA + 2 * PAGE); word < (long *)(ARENA + 4 * PAGE); word++)
        *word = next() % 4 ? random_value() : random_value() << 32 | (uint32_t)random_value();
}

static void open_one_of_each(void) {
    int ends[2];
    syscall(SYS_close_range, 0, ~0u, 0);
    mkdir("dir", 0777), mkfifo("fifo", 0666), symlink("file", "link"), symlink("loop", "loop");
    open("file", O_RDWR | O_CREAT, 0777), open(".", O_RDONLY), pipe(ends);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends), socket(AF_UNIX, SOCK_DGRAM, 0);
    socket(AF_INET, SOCK_STREAM, 0), socket(AF_INET6, SOCK_DGRAM, 0), socket(AF_NETLINK, SOCK_RAW, 0);
    epoll_create1(0), eventfd(1, 0), timerfd_create(CLOCK_MONOTONIC, 0), inotify_init();
    memfd_create("m", MFD_ALLOW_SEALING), SYS(pidfd_open, getpid()), SYS(signalfd4, -1, &state, 8);
    open("/dev/ptmx", O_RDWR | O_NOCTTY), open("/proc/self", O_RDONLY), open("/proc/self/stat", O_RDONLY);
    open("/proc/self/comm", O_RDWR), open("link", O_PATH | O_NOFOLLOW);
}

static void stay_interruptible(void) {
    on_signal(SIGUSR1, count_signal, 0);
    sigset_t others;
    sigfillset(&others);
    sigdelset(&others, SIGUSR1);
    sigprocmask(SIG_SETMASK, &others, NULL);
}

static bool is_among(long number, const long *list) {
    while (*list && *list != number) list++;
    return *list;
}
#define IS_AMONG(number, ...) is_among(number, (const long[]){__VA_ARGS__, 0})

// A new task ends at once, without touching the stack that it may share.
static long call(long number, const long *a) {
    register long r10 __asm__("r10") = a[3], r8 __asm__("r8") = a[4], r9 __asm__("r9") = a[5];
    long forks = IS_AMONG(number, SYS_clone, SYS_clone3, SYS_fork, SYS_vfork), result;
    __asm__ volatile("syscall; test %%rax, %%rax; jnz 1f; test %[forks], %[forks]; jz 1f;"
                     "mov $60, %%eax; xor %%edi, %%edi; syscall; 1:"
                     : "=a"(result)
                     : "0"(number), "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9),
                       [forks] "b"(forks)
                     : "rcx", "r11", "memory");
    return result;
}

static void make_calls(long count) {
    // Arguments that have worked are varied one at a time, which gets past the first checks.
    static long worked[CALLS][6];
    static bool has_worked[CALLS];
    while (count > 0) {
        long number = next() % CALLS, arguments[6];
        bool is_final = IS_AMONG(number, SYS_exit, SYS_exit_group, SYS_rt_sigreturn);
        // `sync` takes no argument, and would flush all of the host's disks.
        if (number == SYS_sync || (number > SYS_rseq && number < 424) || (is_final && next() % 8)) continue;
        for (int tries = 0; tries < 8; tries++, count--) {
            for (int i = 0; i < 6; i++)
                progress->arguments[i] = arguments[i] =
                    has_worked[number] && next() % 4 ? worked[number][i] : random_value();
            progress->number = number, progress->made++, progress->is_calling = true;
            long result = call(number, arguments);
            progress->is_calling = false;
            if (result >= 0) has_worked[number] = memcpy(worked[number], arguments, sizeof arguments);
            if (IS_AMONG(number, SYS_rt_sigaction, SYS_rt_sigprocmask)) stay_interruptible();
            if (result == -EINTR) break;
        }
        if (next() % 16 == 0) fill_arena();
    }
}

static void run_child(long count) {
    char directory[32];
    sprintf(directory, "/tmp/%d", (int)(next() % 8));
    mkdir(directory, 0777), chmod(directory, 0777), chdir(directory);
    MUST(setsid());
    MUST(setresgid(1000, 1000, 1000));
    MUST(setresuid(1000, 1000, 1000));
    stay_interruptible();
    fill_arena();
    open_one_of_each();
    make_calls(count);
    _exit(0);
}

static int report(const char *what, long seed) {
    printf("%s: seed %ld, syscall %ld(", what, seed, progress->number);
    for (int i = 0; i < 6; i++) printf("%#lx%s", progress->arguments[i], i < 5 ? ", " : ")\n");
    fflush(stdout);
    return 1;
}

// Returns the number of findings.
static int watch(pid_t child, long seed) {
    int status = 0, findings = 0;
    int64_t since = now_ns(CLOCK_MONOTONIC);
    for (long seen = progress->made; waitpid(child, &status, WNOHANG) != child; sleep_ms(1)) {
        if (seen != progress->made) {
            seen = progress->made, since = now_ns(CLOCK_MONOTONIC);
            continue;
        }
        kill(child, SIGCONT), kill(child, SIGUSR1);
        // These may block the signal, or wait where Linux does not heed it.
        bool may_stay = !progress->is_calling || IS_AMONG(progress->number, SYS_rt_sigsuspend, SYS_ppoll,
            SYS_pselect6, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_io_pgetevents, SYS_rt_sigreturn,
            SYS_execve, SYS_execveat, SYS_exit);
        int64_t patience = !progress->made ? HANG_NS : may_stay ? STALL_NS : HANG_NS;
        if (now_ns(CLOCK_MONOTONIC) - since > patience) {
            if (patience == HANG_NS) findings += report("hang", seed);
            kill(child, SIGKILL);
            since = now_ns(CLOCK_MONOTONIC);
        }
    }
    return findings + (status == EXITED(SEDGE_FAILURE) ? report("failure", seed) : 0);
}

HELPER(drive) {
    long seed = atol(argv[0]), wanted = atol(argv[1]), made = 0;
    int findings = 0, flags = MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    MUST(mmap((void *)progress, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0));
    // The host's memory and disks are not what is under test.
    MUST(setrlimit(RLIMIT_AS, &(struct rlimit){1L << 30, 1L << 30}));
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 24, 1 << 24}));
    MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    stay_interruptible();
    for (; made < wanted && findings < 20; seed++) {
        state = seed, progress->made = progress->is_calling = 0;
        findings += watch(SPAWN(run_child(ROUND)), seed);
        made += progress->made > 0 && progress->made <= 2 * ROUND ? progress->made : 1;
    }
    printf("%ld calls, %d findings\n", made, findings);
    return findings > 0;
}

// Executes copies of this program with damaged headers. Each may fail or crash, but Sedge must not.
HELPER(damage_programs) {
    struct stat status;
    int source = MUST(open(self_path(), O_RDONLY)), findings = 0;
    MUST(fstat(source, &status));
    char *original = MUST(mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, source, 0));
    int fd = MUST(open("/tmp/damaged", O_WRONLY | O_CREAT, 0755));
    MUST(write(fd, original, status.st_size));
    MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}));
    for (long seed = atol(argv[0]), end = seed + atol(argv[1]); seed < end; seed++) {
        long headers[(sizeof(Elf64_Ehdr) + 6 * sizeof(Elf64_Phdr)) / 8];
        memcpy(headers, original, sizeof headers);
        state = seed;
        for (int changes = 1 + next() % 3; changes--;) PICK(headers) = random_value();
        MUST(pwrite(fd, headers, sizeof headers, 0));
        close(fd);
        if (IN_CHILD(alarm(5); close(1); close(2); execl("/tmp/damaged", "damaged", "--list", NULL))
            == EXITED(SEDGE_FAILURE))
            findings += printf("failure: seed %ld\n", seed) > 0;
        fd = MUST(open("/tmp/damaged", O_WRONLY));
    }
    printf("%s programs, %d findings\n", argv[1], findings);
    return findings > 0;
}
