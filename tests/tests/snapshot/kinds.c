// Each function builds one kind of state, takes a snapshot, and checks that the state is still there.
#include "check.h"

#include <dirent.h>
#include <immintrin.h>
#include <linux/aio_abi.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <termios.h>

#define RW (PROT_READ | PROT_WRITE)

static int holds(int fd, const char *text) {
    char got[64] = "";
    return read(fd, got, sizeof got - 1) >= 0 && !strcmp(got, text);
}

static int make(const char *path, const char *text) {
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0640);
    CHECK(pwrite(fd, text, strlen(text), 0) == (ssize_t)strlen(text));
    return fd;
}

static int succeeds(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

static sigset_t block(int signal) {
    sigset_t set = {0};
    sigaddset(&set, signal);
    CHECK(sigprocmask(SIG_BLOCK, &set, NULL) == 0);
    return set;
}

static volatile int started, stop;
static __thread long own;

// Spins with a value in a general, a vector and a control register.
static void *spin(void *value) {
    long general = own = (long)value, tid = gettid();
    __m128i vector = _mm_set1_epi64x(general);
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    __sync_fetch_and_add(&started, 1);
    while (!stop) __asm__ volatile("" : "+r"(general), "+x"(vector));
    CHECK(general == (long)value && own == general && _mm_cvtsi128_si64(vector) == general);
    CHECK(_MM_GET_ROUNDING_MODE() == _MM_ROUND_UP && gettid() == tid);
    return NULL;
}

static void registers(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) CHECK(pthread_create(&threads[i], NULL, spin, (void *)(i + 70)) == 0);
    while (started < 3) sched_yield();
    snapshot();
    stop = 1;
    for (int i = 0; i < 3; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static sem_t gate;
static int ends[2];

static void *sleep_in(void *call) {
    int64_t start = now();
    __sync_fetch_and_add(&started, 1);
    switch ((long)call) {
    case 0: CHECK(sem_wait(&gate) == 0); break;
    case 1: CHECK(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1) == 1); break;
    case 2: CHECK(usleep(500000) == 0 && now() - start >= 500000000); break;
    case 3: CHECK(poll(NULL, 0, 500) == 0 && now() - start >= 500000000); break;
    }
    return NULL;
}

static void blocked_calls(void) {
    pthread_t threads[4];
    CHECK(sem_init(&gate, 0, 0) == 0 && pipe(ends) == 0);
    for (long i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, sleep_in, (void *)i) == 0);
    while (started < 4) sched_yield();
    usleep(20000);
    snapshot();
    CHECK(sem_post(&gate) == 0 && write(ends[1], "", 1) == 1);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void signals(void) {
    sigset_t set = block(SIGRTMIN);
    int fd = signalfd(-1, &set, 0);
    // More than Sedge takes from the host at once.
    enum { MANY = 600 };
    pid_t sender = fork();
    for (int i = 0; sender == 0 && i < MANY; i++)
        CHECK(sigqueue(getppid(), SIGRTMIN, (union sigval){.sival_int = i}) == 0);
    if (sender == 0) _exit(0);
    CHECK(succeeds(sender));
    snapshot();
    for (int i = 0; i < MANY; i++) {
        struct signalfd_siginfo info;
        CHECK(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 5000) == 1 && read(fd, &info, sizeof info) > 0);
        CHECK(info.ssi_int == i && info.ssi_pid == (unsigned)sender);
    }
}

static void timers(void) {
    sigset_t alarm = block(SIGALRM), user = block(SIGUSR1);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1, .sigev_value = {7}};
    int64_t end = now() + 400000000;
    struct itimerspec at = {.it_value = {end / 1000000000, end % 1000000000}};
    int fd = timerfd_create(CLOCK_MONOTONIC, 0);
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, TIMER_ABSTIME, &at, NULL) == 0);
    CHECK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &at, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 50000}, {0, 400000}}, NULL) == 0);
    snapshot();
    uint64_t ticks;
    siginfo_t info;
    CHECK(read(fd, &ticks, 8) == 8 && ticks == 1 && now() >= end);
    CHECK(sigwaitinfo(&user, &info) == SIGUSR1 && info.si_int == 7);
    CHECK(sigwaitinfo(&alarm, NULL) == SIGALRM && sigwaitinfo(&alarm, NULL) == SIGALRM);
    // A moment that a copy names lies on the clock that it sees.
    end = now() + 30000000;
    at.it_value = (struct timespec){end / 1000000000, end % 1000000000};
    CHECK(timerfd_settime(fd, TFD_TIMER_ABSTIME, &at, NULL) == 0 && read(fd, &ticks, 8) == 8 && now() >= end);
}

static void tmpfs(void) {
    CHECK(mkdir("/tmp/d", 0750) == 0 && chdir("/tmp/d") == 0 && mkfifo("fifo", 0600) == 0);
    int file = make("a", "text"), removed = make("removed", "gone"), fifo = open("fifo", O_RDWR);
    int has_attribute = fsetxattr(file, "user.k", "v", 1, 0) == 0, sealed = memfd_create("m", MFD_ALLOW_SEALING);
    CHECK(link("a", "b") == 0 && symlink("a", "s") == 0 && unlink("removed") == 0 && write(fifo, "in", 2) == 2);
    CHECK(utimensat(AT_FDCWD, "a", (struct timespec[]){{1, 2}, {3, 4}}, 0) == 0);
    CHECK(pwrite(sealed, "kept", 4, 0) == 4 && fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE) == 0);
    // The C library maps this under a name that it then removes.
    sem_t *named = sem_open("/s", O_CREAT, 0600, 0);
    snapshot();
    struct stat status;
    char value;
    CHECK(stat("s", &status) == 0 && status.st_nlink == 2 && status.st_mode == (S_IFREG | 0640));
    CHECK(status.st_mtim.tv_nsec == 4 && stat(".", &status) == 0 && (status.st_mode & 0777) == 0750);
    CHECK(!has_attribute || (getxattr("b", "user.k", &value, 1) == 1 && value == 'v'));
    CHECK(write(file, "n", 1) == 1 && holds(open("b", O_RDONLY), "next"));
    CHECK(holds(removed, "gone") && holds(open("fifo", O_RDWR), "in"));
    CHECK(holds(sealed, "kept") && write(sealed, "", 1) == -1 && errno == EPERM);
    CHECK(sem_post(named) == 0 && holds(open("/dev/shm/sem.s", O_RDONLY), "\1"));
}

static void mappings(void) {
    int file = make("/tmp/shared", "host"), removed = make("/tmp/removed", "abc");
    char *shared = mmap(NULL, 4096, RW, MAP_SHARED, file, 0), *locked = aligned_alloc(4096, 4096);
    char *both = mmap(NULL, 8192, RW, MAP_SHARED, removed, 0), *view = mmap(NULL, 4096, RW, MAP_PRIVATE, removed, 0);
    char *hidden = memset(mmap(NULL, MIB, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0xc3, MIB);
    CHECK(close(removed) == 0 && unlink("/tmp/removed") == 0 && mprotect(hidden, MIB, PROT_NONE) == 0);
    CHECK(mlock(locked, 4096) == 0);
    snapshot();
    shared[0]++;
    CHECK(pread(file, locked, 1, 0) == 1 && *locked == shared[0]);
    both[0] = 'A';
    CHECK(!strcmp(view, "Abc") && write(file, both + 4096, 1) == -1 && errno == EFAULT);
    CHECK(madvise(locked, 4096, MADV_DONTNEED) == -1 && write(file, hidden, 1) == -1);
    CHECK(mprotect(hidden, MIB, PROT_READ | PROT_EXEC) == 0);
    ((void (*)(void))hidden)();
}

static void locks(void) {
    struct flock range = {.l_type = F_WRLCK, .l_start = 2, .l_len = 3}, whole = {.l_type = F_RDLCK};
    CHECK(flock(make("data/whole", ""), LOCK_EX) == 0 && fcntl(make("/tmp/part", ""), F_OFD_SETLK, &range) == 0);
    snapshot();
    CHECK(flock(open("data/whole", O_RDONLY), LOCK_SH | LOCK_NB) == -1 && errno == EAGAIN);
    CHECK(fcntl(open("/tmp/part", O_RDONLY), F_OFD_GETLK, &whole) == 0 && whole.l_start == 2 && whole.l_len == 3);
}

static void unix_sockets(void) {
    struct sockaddr_un address = {AF_UNIX, "data/socket"}, name;
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), clients[3], served[3], pair[2];
    umask(077);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 4) == 0);
    for (int i = 0; i < 3; i++) {
        CHECK(connect(clients[i] = socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
        CHECK(write(served[i] = accept(listener, NULL, NULL), &"abc"[i], 1) == 1);
    }
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0 && write(pair[0], "d", 1) == 1);
    CHECK(shutdown(served[2], SHUT_WR) == 0);
    snapshot();
    char got;
    for (int i = 0; i < 3; i++) {
        CHECK(read(clients[i], &got, 1) == 1 && got == 'a' + i && write(clients[i], &got, 1) == 1);
        CHECK(read(served[i], &got, 1) == 1 && got == 'a' + i);
    }
    struct stat status;
    socklen_t len = sizeof name;
    CHECK(read(clients[2], &got, 1) == 0 && stat("data/socket", &status) == 0 && (status.st_mode & 0777) == 0700);
    CHECK(getpeername(clients[0], (void *)&name, &len) == 0 && !strcmp(name.sun_path, "data/socket"));
    CHECK(getsockname(clients[0], (void *)&name, &len) == 0 && len == 2);
    CHECK(recvfrom(pair[1], &got, 1, 0, (void *)&name, &len) == 1 && len == 0);
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
}

static void owners_and_pidfds(void) {
    sigset_t set = block(SIGIO);
    CHECK(pipe(ends) == 0 && fcntl(ends[0], F_SETOWN, getpid()) == 0 && fcntl(ends[0], F_SETFL, O_ASYNC) == 0);
    pid_t child = fork();
    if (child == 0) pause();
    int handle = syscall(SYS_pidfd_open, child, 0), status;
    snapshot();
    CHECK(write(ends[1], "", 1) == 1 && sigwaitinfo(&set, NULL) == SIGIO);
    CHECK(syscall(SYS_pidfd_send_signal, handle, SIGTERM, NULL, 0) == 0);
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGTERM);
}

static void system_v(void) {
    struct { long type; char text[4]; } message = {5, "abc"}, got;
    int queue = msgget(11, IPC_CREAT | 0600), segment = shmget(12, 4096, IPC_CREAT | 0600);
    char *first = strcpy(shmat(segment, NULL, 0), "shared");
    CHECK(msgsnd(queue, &message, 4, 0) == 0);
    snapshot();
    CHECK(msgrcv(msgget(11, 0), &got, 4, 5, IPC_NOWAIT) == 4 && !strcmp(got.text, "abc"));
    *(char *)shmat(shmget(12, 0, 0), NULL, 0) = 'S';
    CHECK(!strcmp(first, "Shared") && shmdt(first) == 0);
}

static void settings(void) {
    pid_t child = fork();
    if (child != 0) exit(!succeeds(child));
    cpu_set_t cpus = {0};
    struct rlimit limit = {40, 50};
    CPU_SET(sched_getcpu(), &cpus);
    CHECK(setsid() == getpid() && setpriority(PRIO_PROCESS, 0, 19) == 0 && setrlimit(RLIMIT_NOFILE, &limit) == 0);
    CHECK(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0 && setrlimit(RLIMIT_MSGQUEUE, &limit) == 0);
    umask(027);
    snapshot();
    CHECK(getpid() == 3 && getsid(0) == 3 && getpriority(PRIO_PROCESS, 0) == 19 && umask(0) == 027);
    CHECK(sched_getscheduler(0) == SCHED_BATCH && sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1);
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur == 40 && limit.rlim_max == 50);
    CHECK(getrlimit(RLIMIT_MSGQUEUE, &limit) == 0 && limit.rlim_cur == 40);
    if ((child = fork()) == 0) _exit(0);
    CHECK(child == 4 && succeeds(child));
}

static void *stay_another_user(void *turns) {
    gid_t group = 9;
    CHECK(syscall(SYS_setgroups, 1, &group) == 0 && syscall(SYS_setresuid, 5, 6, 7) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    pthread_barrier_wait(turns);
    pthread_barrier_wait(turns);
    CHECK(getuid() == 5 && geteuid() == 6 && getgroups(1, &group) == 1 && group == 9);
    CHECK(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 && fork() == -1 && errno == EAGAIN);
    return NULL;
}

static void credentials(void) {
    pthread_t thread;
    pthread_barrier_t turns;
    struct rlimit limit = {1, 2};
    char name[16];
    CHECK(setrlimit(RLIMIT_NPROC, &limit) == 0 && sethostname("marsh", 5) == 0);
    CHECK(pthread_barrier_init(&turns, NULL, 2) == 0 && pthread_create(&thread, NULL, stay_another_user, &turns) == 0);
    pthread_barrier_wait(&turns);
    snapshot();
    pthread_barrier_wait(&turns);
    CHECK(pthread_join(thread, NULL) == 0 && geteuid() == 0 && getgroups(0, NULL) == 0);
    CHECK(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0 && prctl(PR_GET_DUMPABLE) == 0);
    CHECK(getrlimit(RLIMIT_NPROC, &limit) == 0 && limit.rlim_cur == 1 && limit.rlim_max == 2);
    CHECK(gethostname(name, sizeof name) == 0 && !strcmp(name, "marsh"));
}

static int poll_bits(int fd) {
    struct pollfd watch = {fd, POLLIN, 0};
    return poll(&watch, 1, 0) < 0 ? -1 : watch.revents;
}

static void fifos(void) {
    const char *paths[] = {"/tmp/awaiting", "/tmp/deserted", "/tmp/joined"};
    int readers[3];
    for (int i = 0; i < 3; i++) CHECK(mkfifo(paths[i], 0600) == 0 && (readers[i] = open(paths[i], O_NONBLOCK)) > 0);
    int second = open(paths[0], O_NONBLOCK), writer = open(paths[2], O_WRONLY);
    CHECK(close(open(paths[1], O_WRONLY)) == 0);
    snapshot();
    CHECK(poll_bits(readers[0]) == 0 && poll_bits(second) == 0 && poll_bits(readers[1]) == POLLHUP);
    CHECK(poll_bits(readers[2]) == 0 && !(fcntl(writer, F_GETFL) & O_NONBLOCK));
    CHECK(close(writer) == 0 && poll_bits(readers[2]) == POLLHUP);
    CHECK(close(open(paths[0], O_WRONLY)) == 0 && poll_bits(readers[0]) == POLLHUP);
}

static int64_t read_clock(clockid_t clock) {
    struct timespec time;
    CHECK(clock_gettime(clock, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int64_t used_by(int who) {
    struct rusage usage;
    CHECK(getrusage(who, &usage) == 0);
    timeradd(&usage.ru_utime, &usage.ru_stime, &usage.ru_utime);
    return usage.ru_utime.tv_sec * 1000000000 + usage.ru_utime.tv_usec * 1000;
}

#define WORK 200000000

static void *work(void *unused) {
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < WORK) {}
    return unused;
}

static void *work_and_wait(void *unused) {
    work(NULL);
    for (started = 1;; pause()) {}
    return unused;
}

static void *start_at_zero(void *unused) {
    CHECK(read_clock(CLOCK_THREAD_CPUTIME_ID) < WORK);
    return unused;
}

static void cpu_time(void) {
    pthread_t thread;
    clockid_t others;
    pid_t child = fork();
    if (child == 0) _exit(work(NULL) != NULL);
    CHECK(pthread_create(&thread, NULL, work_and_wait, NULL) == 0 && pthread_getcpuclockid(thread, &others) == 0);
    for (work(NULL); !started; usleep(1000)) {}
    CHECK(succeeds(child));
    int64_t before = read_clock(CLOCK_PROCESS_CPUTIME_ID), children = used_by(RUSAGE_CHILDREN);
    snapshot();
    CHECK(read_clock(CLOCK_PROCESS_CPUTIME_ID) >= before && used_by(RUSAGE_SELF) >= before);
    CHECK(read_clock(CLOCK_THREAD_CPUTIME_ID) >= WORK && used_by(RUSAGE_THREAD) >= WORK && read_clock(others) >= WORK);
    CHECK(children > WORK / 2 && used_by(RUSAGE_CHILDREN) == children);

    // Absolute times are on the clock that the guest reads.
    struct itimerspec setting = {0}, left;
    timer_t timer;
    CHECK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &setting.it_value) == 0);
    CHECK(clock_nanosleep(CLOCK_PROCESS_CPUTIME_ID, TIMER_ABSTIME, &setting.it_value, NULL) == 0);
    setting.it_value.tv_sec += 100;
    CHECK(timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer) == 0 && timer_settime(timer, TIMER_ABSTIME, &setting, NULL) == 0);
    CHECK(timer_gettime(timer, &left) == 0 && left.it_value.tv_sec < 100 && left.it_value.tv_sec > 90);

    CHECK(pthread_create(&thread, NULL, start_at_zero, NULL) == 0 && pthread_join(thread, NULL) == 0);
    if ((child = fork()) == 0) _exit(start_at_zero(NULL) || used_by(RUSAGE_SELF) >= WORK || used_by(RUSAGE_CHILDREN));
    CHECK(succeeds(child));
}

// A program's own data is mapped from the snapshot too, and stays private to each copy.
static char table[MIB] = {1};

static void program_data(void) {
    memset(table, 5, MIB / 2);
    snapshot();
    CHECK(table[MIB / 2 - 1]++ == 5 && table[MIB / 2] == 0);
    pid_t child = fork();
    if (child == 0) _exit(table[0]++ != 5);
    CHECK(succeeds(child) && table[0] == 5);
}

static void zeros_and_clean_pages(void) {
    int file = open("data/large", O_RDWR | O_CREAT, 0600);
    char *zeros = mmap(NULL, 64 * MIB, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(write(file, memset(zeros, 1, 16 * MIB), 16 * MIB) == 16 * MIB);
    char *clean = mmap(NULL, 16 * MIB, RW, MAP_PRIVATE | MAP_POPULATE, file, 0);
    CHECK(madvise(clean, 16 * MIB, MADV_DONTNEED) == 0 && !memcmp(clean, zeros, 16 * MIB));
    memset(zeros, 0, 64 * MIB);
    clean[5] = 2;
    snapshot();
    CHECK(!memchr(zeros, 1, 64 * MIB) && clean[5] == 2 && clean[16 * MIB - 1] == 1);
}

static void eventfds(void) {
    int fds[2][4];
    for (int kind = 0; kind < 2; kind++)
        for (int count = 0; count < 4; count++) fds[kind][count] = eventfd(count, kind ? EFD_SEMAPHORE : 0);
    snapshot();
    for (int count = 0; count < 4; count++) {
        eventfd_t got;
        CHECK(eventfd_write(fds[0][count], 2) == 0 && eventfd_read(fds[0][count], &got) == 0 && got == count + 2u);
        for (int left = count; left > 0; left--) CHECK(eventfd_read(fds[1][count], &got) == 0 && got == 1);
        CHECK(poll(&(struct pollfd){fds[1][count], POLLIN, 0}, 1, 0) == 0);
        CHECK(eventfd_write(fds[1][count], 2) == 0 && eventfd_read(fds[1][count], &got) == 0 && got == 1);
    }
}

static void rare_socket_options(void) {
    int fd = socket(AF_INET, SOCK_DGRAM, 0), on = 1, got = 0;
    CHECK(setsockopt(fd, IPPROTO_IP, IP_RECVFRAGSIZE, &on, sizeof on) == 0);
    snapshot();
    CHECK(getsockopt(fd, IPPROTO_IP, IP_RECVFRAGSIZE, &got, &(socklen_t){sizeof got}) == 0 && got == 1);
}

static void wiped_pages(void) {
    enum { DROPPABLE = 8 };
    char *wiped = mmap(NULL, 2 * MIB, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *droppable = mmap(NULL, 4096, RW, DROPPABLE | MAP_ANONYMOUS, -1, 0);
    CHECK(madvise(memset(wiped, 1, 2 * MIB), 2 * MIB - 4096, MADV_WIPEONFORK) == 0);
    // Linux has it from 6.11.
    if (droppable != MAP_FAILED) *droppable = 1;
    int is_copy = snapshot();
    CHECK(wiped[0] == !is_copy && wiped[MIB] == !is_copy && wiped[2 * MIB - 1] == 1);
    CHECK(droppable == MAP_FAILED || !is_copy || *droppable == 0);
    *wiped = 2;
    pid_t child = fork();
    if (child == 0) _exit(*wiped);
    CHECK(succeeds(child));
}

static void terminals(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY), status;
    CHECK(unlockpt(master) == 0 && pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(setsid() > 0 && open(ptsname(master), O_RDWR) > 0 && write(ends[1], "", 1) == 1);
        pause();
    }
    int peer = open(ptsname(master), O_RDWR | O_NOCTTY);
    struct termios modes;
    struct winsize size = {31, 97, 0, 0};
    CHECK(read(ends[0], &status, 1) == 1 && tcgetattr(peer, &modes) == 0);
    modes.c_lflag &= ~ECHO;
    CHECK(tcsetattr(peer, TCSANOW, &modes) == 0 && ioctl(master, TIOCSWINSZ, &size) == 0);
    CHECK(write(master, "one\ntwo\nhalf", 12) == 12 && write(peer, "shown\n", 6) == 6);
    snapshot();
    CHECK(holds(master, "shown\r\n") && holds(peer, "one\n") && holds(peer, "two\n"));
    CHECK(write(master, "way\n", 4) == 4 && holds(open(ptsname(master), O_RDWR | O_NOCTTY), "halfway\n"));
    CHECK(tcgetattr(peer, &modes) == 0 && !(modes.c_lflag & ECHO) && ioctl(peer, TIOCGWINSZ, &size) == 0 && size.ws_col == 97);
    CHECK(tcgetpgrp(master) == child && write(master, "\3", 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == SIGINT);
}

static int next_watch(int fd, uint32_t mask) {
    struct { struct inotify_event head; char name[16]; } event;
    return read(fd, &event, sizeof event) > 0 && event.head.mask == mask ? event.head.wd : -1;
}

static void watches(void) {
    int fd = inotify_init(), file = make("data/watched", "");
    CHECK(mkdir("/tmp/old", 0700) == 0 && inotify_add_watch(fd, "/usr", IN_MOVE_SELF) == 1);
    CHECK(inotify_add_watch(fd, "/tmp/old", IN_CREATE) == 2 && inotify_add_watch(fd, "data/watched", IN_ACCESS) == 3);
    CHECK(inotify_rm_watch(fd, 1) == 0 && next_watch(fd, IN_IGNORED) == 1 && rename("/tmp/old", "/tmp/new") == 0);
    CHECK(write(file, "x", 1) == 1 && close(file) == 0);
    snapshot();
    CHECK(poll_bits(fd) == 0 && make("/tmp/new/a", "") > 0 && next_watch(fd, IN_CREATE) == 2);
    CHECK(holds(open("data/watched", O_RDONLY), "x") && next_watch(fd, IN_ACCESS) == 3);
    CHECK(inotify_add_watch(fd, "/tmp", IN_CREATE) == 4);
}

static void aio_contexts(void) {
    aio_context_t context = 0;
    char got[8] = "";
    struct iocb request = {.aio_data = 7, .aio_fildes = make("/tmp/file", "text"), .aio_buf = (long)got, .aio_nbytes = 4};
    struct io_event event;
    CHECK(syscall(SYS_io_setup, 4, &context) == 0 && syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1);
    snapshot();
    for (int round = 0; round < 2; round++) {
        CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1 && event.data == 7 && event.res == 4);
        CHECK(event.obj == (uintptr_t)&request && !strcmp(got, "text"));
        CHECK(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1);
    }
    CHECK(syscall(SYS_io_destroy, context) == 0);
}

static void semaphores(void) {
    int set = semget(13, 2, IPC_CREAT | 0600);
    pid_t child = fork();
    if (child == 0) _exit(semop(set, &(struct sembuf){0, 5, SEM_UNDO}, 1) || semop(set, &(struct sembuf){1, -1, 0}, 1));
    while (semctl(set, 1, GETNCNT) == 0) usleep(1000);
    snapshot();
    CHECK(semget(13, 0, 0) == set && semctl(set, 0, GETVAL) == 5 && semctl(set, 0, GETPID) == child);
    CHECK(semop(set, &(struct sembuf){1, 1, 0}, 1) == 0 && succeeds(child));
    CHECK(semctl(set, 0, GETVAL) == 0 && semctl(set, 1, GETVAL) == 0);
}

static void posix_queues(void) {
    struct mq_attr shape = {.mq_maxmsg = 4, .mq_msgsize = 8};
    mqd_t full = mq_open("/full", O_RDWR | O_CREAT, 0600, &shape), gone = mq_open("/gone", O_RDWR | O_CREAT, 0600, &shape);
    sigset_t set = block(SIGUSR1);
    CHECK(mq_send(full, "low", 4, 1) == 0 && mq_send(full, "high", 5, 2) == 0 && mq_unlink("/gone") == 0);
    CHECK(mq_notify(gone, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}) == 0);
    snapshot();
    char got[8];
    CHECK(poll_bits(full) == POLLIN && poll_bits(gone) == 0 && mq_open("/gone", O_RDWR) == -1);
    CHECK(mq_receive(mq_open("/full", O_RDONLY), got, 8, NULL) == 5 && mq_receive(full, got, 8, NULL) == 4 && poll_bits(full) == 0);
    CHECK(mq_send(gone, "", 1, 0) == 0 && sigwaitinfo(&set, NULL) == SIGUSR1 && poll_bits(gone) == POLLIN);
}

static void inode_numbers(void) {
    int fds[] = {make("/tmp/file", ""), open("/tmp", O_RDONLY), open("/tmp", O_RDWR | O_TMPFILE, 0600), memfd_create("m", 0)};
    struct stat before[4], after;
    for (int i = 0; i < 4; i++) CHECK(fstat(fds[i], &before[i]) == 0);
    snapshot();
    for (int i = 0; i < 4; i++) CHECK(fstat(fds[i], &after) == 0 && after.st_ino == before[i].st_ino && after.st_dev == before[i].st_dev);
    CHECK(stat("/tmp/file", &after) == 0 && after.st_ino == before[0].st_ino);
    for (DIR *listing = opendir("/tmp");;) {
        struct dirent *entry = readdir(listing);
        if (!strcmp(entry->d_name, "file") && (CHECK(entry->d_ino == after.st_ino), 1)) break;
    }
    for (int made = 0; made < 20; made++) {
        CHECK(fstat(open("/tmp", O_RDWR | O_TMPFILE, 0600), &after) == 0 && after.st_dev == before[0].st_dev);
        for (int i = 0; i < 3; i++) CHECK(after.st_ino != before[i].st_ino);
    }
}

static void zombies(void) {
    int signals[] = {SIGKILL, SIGTERM, SIGQUIT}, status;
    pid_t children[3];
    struct rlimit core;
    CHECK(chdir("/tmp") == 0 && getrlimit(RLIMIT_CORE, &core) == 0);
    core.rlim_cur = core.rlim_max;
    CHECK(setrlimit(RLIMIT_CORE, &core) == 0);
    siginfo_t info;
    for (int i = 0; i < 3; i++) {
        if (!(children[i] = fork())) signal(SIGQUIT, SIG_DFL), raise(signals[i]);
        CHECK(waitid(P_PID, children[i], &info, WEXITED | WNOWAIT) == 0);
    }
    int has_core = unlink("core") == 0;
    snapshot();
    for (int i = 0; i < 3; i++) CHECK(waitpid(children[i], &status, 0) > 0 && WTERMSIG(status) == signals[i]);
    CHECK((info.si_code == CLD_DUMPED) == !!WCOREDUMP(status) && has_core == !!WCOREDUMP(status));
}

int main(int count, char **words) {
#define KIND(name) if (count == 2 && !strcmp(words[1], #name)) return name(), 0
    KIND(registers);
    KIND(blocked_calls);
    KIND(signals);
    KIND(timers);
    KIND(tmpfs);
    KIND(mappings);
    KIND(locks);
    KIND(unix_sockets);
    KIND(owners_and_pidfds);
    KIND(system_v);
    KIND(settings);
    KIND(credentials);
    KIND(fifos);
    KIND(cpu_time);
    KIND(program_data);
    KIND(zeros_and_clean_pages);
    KIND(eventfds);
    KIND(rare_socket_options);
    KIND(wiped_pages);
    KIND(terminals);
    KIND(watches);
    KIND(aio_contexts);
    KIND(semaphores);
    KIND(posix_queues);
    KIND(inode_numbers);
    KIND(zombies);
    return 2;
}
