// Builds common state, reads /dev/sedge/snapshot, and checks that all of it is still there.
#include "check.h"

#include <arpa/inet.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

static int stream[2];
static char bytes[MIB];

static void *write_much(void *unused) {
    CHECK(write(stream[1], bytes, MIB) == MIB);
    return unused;
}

static char *map(int flags) {
    char *start = mmap(NULL, MIB, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED);
    return memset(start, 7, MIB);
}

static void show(const char *path) {
    char text[64];
    int fd = open(path, O_RDONLY);
    ssize_t len = read(fd, text, sizeof text);
    CHECK(len >= 0 && write(1, text, len) == len);
}

int main(void) {
    char *private = map(MAP_PRIVATE), *moved = map(MAP_PRIVATE), *shared = map(MAP_SHARED), text[8];
    int pair[2], go[2], status, file = open("/tmp/file", O_RDWR | O_CREAT, 0600);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(write(file, "abcdef", 6) == 6 && lseek(file, 1, SEEK_SET) == 1);
    CHECK(fcntl(file, F_SETLK, &lock) == 0 && pipe(stream) == 0 && pipe(go) == 0);
    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    CHECK(write(pair[0], "one", 3) == 3 && write(pair[0], "four", 4) == 4);

    pid_t parent = getpid(), zombie = fork();
    if (zombie == 0) _exit(5);
    siginfo_t info;
    CHECK(waitid(P_PID, zombie, &info, WEXITED | WNOWAIT) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(go[0], text, 1) == 1 && getppid() == parent && getpgrp() == getpid());
        CHECK(read(file, text, 2) == 2 && fcntl(file, F_GETLK, &lock) == 0 && lock.l_pid == parent);
        shared[MIB - 1] = 9;
        _exit(0);
    }
    CHECK(setpgid(child, child) == 0);

    int counter = eventfd(3, 0), epoll = epoll_create1(0), timer = timerfd_create(CLOCK_MONOTONIC, 0);
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = 77};
    struct itimerspec hour = {.it_value.tv_sec = 3600}, left;
    timer_t alarm_clock;
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, counter, &event) == 0);
    CHECK(timerfd_settime(timer, 0, &hour, NULL) == 0 && alarm(3600) == 0);
    CHECK(timer_create(CLOCK_MONOTONIC, NULL, &alarm_clock) == 0);
    CHECK(timer_settime(alarm_clock, 0, &hour, NULL) == 0);
    sigset_t user;
    sigemptyset(&user);
    sigaddset(&user, SIGUSR1);
    CHECK(sigprocmask(SIG_BLOCK, &user, NULL) == 0 && kill(parent, SIGUSR1) == 0);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0);
    CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 4) == 0);
    CHECK(getsockname(listener, (void *)&address, &size) == 0);
    CHECK(connect(client, (void *)&address, size) == 0 && accept(listener, NULL, NULL) >= 0);

    pthread_t writer;
    for (int at = 0; at < MIB; at++) bytes[at] = at % 251;
    CHECK(pthread_create(&writer, NULL, write_much, NULL) == 0);
    CHECK(read(stream[0], text, 1) == 1);

    int64_t before = now();
    int is_copy = snapshot();
    CHECK(now() >= before);
    show("/dev/sedge/arguments");
    show("/dev/sedge/environment");

    for (int at = 1, len; at < MIB; at += len) {
        char piece[4096];
        CHECK((len = read(stream[0], piece, sizeof piece)) > 0 && !memcmp(piece, bytes + at, len));
    }
    CHECK(pthread_join(writer, NULL) == 0 && close(stream[1]) == 0);
    CHECK(getpid() == parent && write(go[1], "", 1) == 1);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && shared[MIB - 1] == 9);
    CHECK(read(stream[0], text, 1) == 0);
    CHECK(waitpid(zombie, &status, 0) == zombie && WEXITSTATUS(status) == 5);
    CHECK(read(file, text, 8) == 3 && !memcmp(text, "def", 3) && shared[0] == 7);
    CHECK(read(pair[1], text, 8) == 3 && read(pair[1], text, 8) == 4);
    CHECK(write(pair[1], "x", 1) == 1 && read(pair[0], text, 8) == 1);
    CHECK(epoll_wait(epoll, &event, 1, 0) == 1 && event.data.u64 == 77);
    eventfd_t count;
    CHECK(eventfd_read(counter, &count) == 0 && count == 3);
    CHECK(timerfd_gettime(timer, &left) == 0 && left.it_value.tv_sec > 3000 && alarm(0) > 3000);
    CHECK(timer_gettime(alarm_clock, &left) == 0 && left.it_value.tv_sec > 3000);
    CHECK(sigtimedwait(&user, NULL, &(struct timespec){0}) == SIGUSR1);
    before = now();
    CHECK(usleep(20000) == 0 && now() >= before + 20000000);

    CHECK(madvise(private, 4096, MADV_DONTNEED) == 0 && private[0] == 0 && private[4096] == 7);
    moved = mremap(moved, MIB, 2 * MIB, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved[MIB - 1] == 7 && moved[MIB] == 0);
    CHECK(connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size) == 0);
    if (is_copy) CHECK(read(client, text, 1) == -1 && errno == ECONNRESET);
}
