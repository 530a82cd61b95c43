// micro WORK [heap=MIB] [fds=N] [maps=N] [threads=N] [children=N] [size=N] [path=PATH] [cd=PATH] [warm=SECONDS]
// Repeats one operation, checks each result, and prints the nanoseconds that one takes.
// The options first load the process with dirty memory, open files, mappings, idle threads or children.
// Some work takes a size or a path. It is repeated untimed for as long as `warm` says.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <mqueue.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "line %d: %s", __LINE__, #condition))
#define REPEAT(count) for (long done = 0; done < (count); done++)
#define PAGE 4096
// One page of 'x', five levels deep.
#define DEEP_FILE "deep/b/c/d/file"

static char *true_argv[] = {"/bin/true", NULL};
// Work that has something to set up restarts the clock afterwards.
static double started;
static const char *path = DEEP_FILE;
static long size, warm;

static double now(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static char *map(size_t length, int protection) {
    char *memory = mmap(NULL, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0);
    return thread;
}

static void reap(pid_t child) {
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void do_getppid(long count) {
    pid_t parent = getppid();
    REPEAT(count) CHECK(getppid() == parent);
}

static void do_sigprocmask(long count) {
    sigset_t set, old;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR2);
    CHECK(sigprocmask(SIG_UNBLOCK, &set, NULL) == 0);
    REPEAT(count) {
        CHECK(sigprocmask(done % 2 ? SIG_UNBLOCK : SIG_BLOCK, &set, &old) == 0);
        CHECK(sigismember(&old, SIGUSR2) == done % 2);
    }
}

static volatile sig_atomic_t handled;
static void handle(int number) { handled = number; }

static void do_signal(long count) {
    signal(SIGUSR1, handle);
    pid_t self = getpid();
    REPEAT(count) {
        handled = 0;
        CHECK(kill(self, SIGUSR1) == 0 && handled == SIGUSR1);
    }
}

static void do_clock(long count) { REPEAT(count) CHECK(now() >= started); }

static void *read_pages(void *count) {
    char page[PAGE];
    int fd = open(DEEP_FILE, O_RDONLY);
    REPEAT((long)count) {
        page[PAGE - 1] = 0;
        CHECK(pread(fd, page, PAGE, 0) == PAGE && page[PAGE - 1] == 'x');
    }
    close(fd);
    return NULL;
}

static void do_pread(long count) { read_pages((void *)count); }

static void do_pread_pair(long count) {
    pthread_t other = start_thread(read_pages, (void *)count);
    do_pread(count);
    pthread_join(other, NULL);
}

// Only the sends are timed. Draining the socket between bursts keeps them from being dropped.
static void do_sendto(long count) {
    enum { BURST = 32 };
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int from = socket(AF_INET, SOCK_DGRAM, 0), to = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(bind(from, &address, length) == 0 && bind(to, &address, length) == 0);
    CHECK(getsockname(to, &address, &length) == 0);
    char data[64] = "";
    double sending = 0;
    for (long left = count; left > 0; left -= BURST) {
        long burst = left < BURST ? left : BURST;
        double before = now();
        REPEAT(burst) CHECK(sendto(from, data, sizeof data, 0, &address, length) == sizeof data);
        sending += now() - before;
        REPEAT(burst) CHECK(recv(to, data, sizeof data, 0) == sizeof data);
    }
    close(from);
    close(to);
    started = now() - sending;
}

static void do_stat(long count) {
    struct stat status;
    REPEAT(count) CHECK(stat(path, &status) == 0 && status.st_size == PAGE);
}

static void do_missing(long count) {
    struct stat status;
    REPEAT(count) CHECK(stat(path, &status) == -1 && errno == ENOENT);
}

static void do_cat(long count) {
    static char text[16 * PAGE];
    REPEAT(count) {
        int fd = open(path, O_RDONLY);
        long total = 0, len;
        while ((len = read(fd, text, sizeof text)) > 0) total += len;
        CHECK(len == 0 && total > 0 && close(fd) == 0);
    }
}

static void do_head(long count) {
    char text[100];
    REPEAT(count) {
        int fd = open(path, O_RDONLY);
        CHECK(read(fd, text, sizeof text) == sizeof text && close(fd) == 0);
    }
}

// A file of `size` MiB, which the first call makes.
static int large_file(void) {
    static int fd;
    static char block[1 << 20];
    if (!fd) {
        fd = open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
        REPEAT(size) CHECK(write(fd, memset(block, 'x', sizeof block), sizeof block) == sizeof block);
        CHECK(fsync(fd) == 0 && unlink(path) == 0);
    }
    started = now();
    return fd;
}

static void touch_mapping(long count, int syncs) {
    int fd = large_file();
    REPEAT(count) {
        volatile char *bytes = mmap(NULL, size << 20, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        CHECK(bytes != MAP_FAILED && bytes[PAGE] == 'x');
        if (syncs) CHECK((bytes[PAGE + 1] ^= 1) && fsync(fd) == 0);
        CHECK(munmap((void *)bytes, size << 20) == 0);
    }
}

static void do_touch(long count) { touch_mapping(count, 0); }

static void do_fsync(long count) { touch_mapping(count, 1); }

// It makes its own file, which may so be an encrypted one. Closing that is not timed.
static void use_new_file(long count, int appends) {
    char page[PAGE];
    int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_APPEND, 0600);
    CHECK(write(fd, memset(page, 'x', PAGE), PAGE) == PAGE && unlink(path) == 0);
    started = now();
    REPEAT(count) {
        page[PAGE - 1] = 0;
        CHECK(appends ? write(fd, page, 100) == 100 : pread(fd, page, PAGE, 0) == PAGE && page[PAGE - 1] == 'x');
    }
    double finished = now();
    CHECK(close(fd) == 0);
    started += now() - finished;
}

static void do_reread(long count) { use_new_file(count, 0); }

static void do_append(long count) { use_new_file(count, 1); }

static void do_msg(long count) {
    struct { long kind; char text[64]; } message = {1, ""};
    int queue = msgget(IPC_PRIVATE, 0600);
    REPEAT(size) CHECK(msgsnd(queue, &message, 64, 0) == 0);
    REPEAT(count) CHECK(msgsnd(queue, &message, 64, 0) == 0 && msgrcv(queue, &message, 64, 0, 0) == 64);
    CHECK(msgctl(queue, IPC_RMID, NULL) == 0);
}

static void do_sem(long count) {
    int set = semget(IPC_PRIVATE, size ?: 1, 0600);
    REPEAT(count) CHECK(semop(set, &(struct sembuf){0, done % 2 ? -1 : 1, 0}, 1) == 0);
    CHECK(semctl(set, 0, IPC_RMID) == 0);
}

static void do_shm(long count) {
    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    REPEAT(count) CHECK(shmdt(shmat(segment, NULL, 0)) == 0);
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
}

static void do_mq(long count) {
    char text[64] = "";
    mqd_t queue = mq_open("/sedge-micro", O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 10, .mq_msgsize = 64});
    CHECK(mq_unlink("/sedge-micro") == 0);
    REPEAT(count) CHECK(mq_send(queue, text, 64, 0) == 0 && mq_receive(queue, text, 64, NULL) == 64);
    CHECK(mq_close(queue) == 0);
}

// It passes an open file, or with `size` a socket.
static void do_pass(long count) {
    int ends[2], fd = size ? socket(AF_INET, SOCK_STREAM, 0) : open(path, O_RDONLY);
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof fd)]; } control = {
        .head = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    int *passed = (int *)CMSG_DATA(&control.head);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    REPEAT(count) {
        *passed = fd;
        CHECK(sendmsg(ends[0], &message, 0) == 0 && recvmsg(ends[1], &message, 0) == 0 && close(*passed) == 0);
    }
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0 && close(fd) == 0);
}

static void do_open(long count) { REPEAT(count) CHECK(close(open(DEEP_FILE, O_RDONLY)) == 0); }

static void do_chmod(long count) { REPEAT(count) CHECK(chmod(DEEP_FILE, 0644) == 0); }

static void do_connect(long count) {
    struct sockaddr_un address = {AF_UNIX, "socket"};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    unlink(address.sun_path);
    CHECK(bind(listener, &address, sizeof address) == 0 && listen(listener, 1) == 0);
    REPEAT(count) {
        int client = socket(AF_UNIX, SOCK_STREAM, 0);
        CHECK(connect(client, &address, sizeof address) == 0);
        CHECK(close(accept(listener, NULL, NULL)) == 0 && close(client) == 0);
    }
    close(listener);
}

static void do_pipe(long count) {
    int ping[2], pong[2];
    char byte = 0;
    CHECK(pipe(ping) == 0 && pipe(pong) == 0);
    pid_t child = fork();
    if (child == 0) {
        REPEAT(count + 1) CHECK(read(ping[0], &byte, 1) == 1 && write(pong[1], &byte, 1) == 1);
        _exit(0);
    }
    REPEAT(count + 1) {
        if (done == 1) started = now();
        byte = done;
        CHECK(write(ping[1], &byte, 1) == 1 && read(pong[0], &byte, 1) == 1 && byte == (char)done);
    }
    double finished = now();
    reap(child);
    REPEAT(2) CHECK(close(ping[done]) == 0 && close(pong[done]) == 0);
    started += now() - finished;
}

static atomic_int turn;

static void take_turns(int me, long count) {
    REPEAT(count) {
        while (turn != me) syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !me, NULL, NULL, 0);
        turn = !me;
        CHECK(syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0) >= 0);
    }
}

static void *second_player(void *count) {
    take_turns(1, (long)count);
    return NULL;
}

static void do_futex(long count) {
    pthread_t other = start_thread(second_player, (void *)count);
    take_turns(0, count);
    pthread_join(other, NULL);
}

static void do_mmap(long count) {
    REPEAT(count) {
        volatile char *page = map(PAGE, PROT_READ | PROT_WRITE);
        page[0] = 1;
        CHECK(page[1] == 0 && munmap((void *)page, PAGE) == 0);
    }
}

static void *echo(void *argument) { return argument; }

static void do_thread(long count) {
    void *result;
    REPEAT(count) CHECK(pthread_join(start_thread(echo, &result), &result) == 0 && result == &result);
}

static void do_fork(long count) {
    REPEAT(count) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        reap(child);
    }
}

static void do_exec(long count) {
    REPEAT(count) {
        pid_t child = fork();
        if (child == 0) _exit(execv(true_argv[0], true_argv));
        reap(child);
    }
}

static void do_spawn(long count) {
    REPEAT(count) {
        pid_t child;
        CHECK(posix_spawn(&child, true_argv[0], NULL, NULL, true_argv, environ) == 0);
        reap(child);
    }
}

static const struct {
    const char *name;
    void (*run)(long count);
} works[] = {
    {"getppid", do_getppid}, {"sigprocmask", do_sigprocmask},
    {"signal", do_signal},   {"clock_gettime", do_clock},
    {"pread", do_pread},     {"pread-pair", do_pread_pair},
    {"sendto", do_sendto},   {"stat", do_stat},
    {"open", do_open},       {"pipe", do_pipe},
    {"futex", do_futex},     {"mmap", do_mmap},
    {"thread", do_thread},   {"fork", do_fork},
    {"exec", do_exec},       {"spawn", do_spawn},
    {"chmod", do_chmod},     {"connect", do_connect},
    {"missing", do_missing}, {"cat", do_cat},
    {"reread", do_reread},   {"append", do_append},
    {"msg", do_msg},         {"sem", do_sem},
    {"shm", do_shm},         {"mq", do_mq},
    {"pass", do_pass},       {"head", do_head},
    {"touch", do_touch},     {"fsync", do_fsync},
};

static void *idle(void *running) {
    CHECK(sem_post(running) == 0);
    for (;;) pause();
    return NULL;
}

static void load(const char *option) {
    long count;
    if (sscanf(option, "heap=%ld", &count) == 1) {
        memset(map(count << 20, PROT_READ | PROT_WRITE), 1, count << 20);
    } else if (sscanf(option, "fds=%ld", &count) == 1) {
        struct rlimit limit;
        CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
        limit.rlim_cur = limit.rlim_max;
        CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
        REPEAT(count) CHECK(open(DEEP_FILE, O_RDONLY) >= 0);
    } else if (sscanf(option, "maps=%ld", &count) == 1) {
        // Neighbours differ, so that they cannot merge.
        REPEAT(count) map(PAGE, done % 2 ? PROT_READ : PROT_NONE);
    } else if (sscanf(option, "threads=%ld", &count) == 1) {
        pthread_attr_t small;
        pthread_t thread;
        CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 64 << 10) == 0);
        static sem_t running;
        CHECK(sem_init(&running, 0, 0) == 0);
        REPEAT(count) CHECK(pthread_create(&thread, &small, idle, &running) == 0);
        // A thread that is still starting can take a signal that is meant for this one.
        REPEAT(count) CHECK(sem_wait(&running) == 0);
    } else if (sscanf(option, "children=%ld", &count) == 1) {
        int ends[2];
        CHECK(pipe(ends) == 0);
        // They end with this process.
        REPEAT(count) if (fork() == 0) _exit(close(ends[1]) || read(ends[0], &count, 1));
    } else if (!strncmp(option, "path=", 5)) {
        path = option + 5;
    } else if (!strncmp(option, "cd=", 3)) {
        CHECK(chdir(option + 3) == 0);
    } else if (sscanf(option, "size=%ld", &size) != 1 && sscanf(option, "warm=%ld", &warm) != 1) {
        errx(2, "unknown option %s", option);
    }
}

// Doubles the count until one batch lasts 0.1 s. The shorter batches are the warm-up.
static double measure(void (*run)(long)) {
    for (double until = now() + warm * 1e9; now() < until;) run(1000);
    for (long count = 4;; count *= 2) {
        started = now();
        run(count);
        double elapsed = now() - started;
        if (elapsed > 1e8 && count > 4) return elapsed / count;
    }
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) load(argv[i]);
    for (size_t i = 0; argc > 1 && i < sizeof works / sizeof *works; i++)
        if (!strcmp(argv[1], works[i].name)) return printf("%f\n", measure(works[i].run)) < 0;
    errx(2, "usage: micro WORK [OPTION=VALUE]...");
}
