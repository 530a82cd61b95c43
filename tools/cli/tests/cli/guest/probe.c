// A guest that does what its first argument says, and complains as a real program would.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define FORGERY "\n[P7:T7:x] error: forged\n{\"time\":1.0,\"pid\":7}\r\033[2J\") = 0 \\"

static void ignore(int signal) { (void)signal; }

static void *chatter(void *unused) {
    char path[3000];
    memset(path, '"', sizeof path - 1);
    path[sizeof path - 1] = 0;
    for (int i = 0; i < 100; i++)
        rename(path, path + i * 29);
    return unused;
}

__attribute__((noinline)) static int store(volatile int *where) { return *where = 1; }
__attribute__((noinline)) static int middle(int *where) { return store(where) + 1; }
__attribute__((noinline)) static int descend(volatile char *above) {
    volatile char frame[256] = {*above};
    return frame[0] == 1 ? 0 : descend(frame) + 1;
}
static int compare(const void *a, const void *b) { return middle(NULL) + (a < b); }

int main(int argc, char **argv) {
    const char *what = argv[1], *path = argv[argc - 1];
#define IS(name) (!strcmp(what, name))
    if (IS("calls")) {
        open("/missing.conf", O_RDONLY | O_CLOEXEC);
        if (chdir("/tmp") || access("near", R_OK) == 0)
            return 1;
        signal(SIGUSR1, ignore);
        raise(SIGUSR1);
        usleep(1);
    } else if (IS("commands")) {
        struct flock lock = {.l_type = F_WRLCK};
        int word = 0, fd = open("/tmp/locked", O_RDWR | O_CREAT, 0644);
        if (fcntl(fd, F_SETLK, &lock) || fcntl(fd, F_SETLKW, &lock))
            err(1, "fcntl");
        syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1, 0, 0, 0);
        syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 1, 0, 0, 0);
    } else if (IS("threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, chatter, NULL);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    } else if (IS("forge")) {
        open(FORGERY, O_RDONLY);
        const char *name = "/tmp/x] error: forged\n[P7:T7:\"";
        if (write(-1, FORGERY, sizeof FORGERY) != -1 || symlink(argv[0], name))
            return 1;
        execl(name, FORGERY, "calls", NULL);
        return 1;
    } else if (IS("read")) {
        for (int i = 2; i < argc; i++)
            if (open(argv[i], O_RDONLY) < 0 && i == argc - 1)
                err(1, "%s", path);
    } else if (IS("write")) {
        if (open(path, O_WRONLY | O_CREAT, 0644) < 0)
            err(1, "%s", path);
    } else if (IS("hoard")) {
        while (dup(0) >= 0) {}
        err(1, "dup");
    } else if (IS("spawn")) {
        int status;
        pid_t child = fork();
        if (child < 0)
            err(1, "fork");
        if (child == 0) {
            execv(argv[2], argv + 2);
            err(127, "%s", argv[2]);
        }
        wait(&status);
        printf("signal %d\n", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
        return status != 0;
    } else if (IS("ring")) {
        char parameters[128] = {0};
        if (syscall(SYS_io_uring_setup, 1, parameters) < 0)
            abort();
    } else if (IS("connect")) {
        struct sockaddr_in to = {AF_INET, htons(atoi(path)), {htonl(INADDR_LOOPBACK)}, {0}};
        if (connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to))
            err(1, "connect");
    } else if (IS("getenv")) {
        puts(getenv("PROBE_TOKEN") ?: "unset");
    } else if (IS("environ")) {
        char text[64];
        int fd = open("/proc/self/environ", O_RDONLY);
        if (read(fd, text, sizeof text) < 1 || lseek(fd, 0, SEEK_SET) ||
            readv(fd, &(struct iovec){text, sizeof text}, 1) < 1)
            return 2;
        execve("/none", argv, (char *[]){getenv("TOKEN"), NULL});
        execv("/none", argv);
        return 1;
    } else if (IS("null")) {
        qsort(argv, 2, sizeof *argv, compare);
    } else if (IS("constant")) {
        return middle((int *)"a constant");
    } else if (IS("overflow")) {
        return descend("");
    } else if (IS("jump")) {
        void (*volatile nowhere)(void) = (void (*)(void))16;
        nowhere();
    } else if (IS("wait")) {
        signal(SIGTERM, strcmp(path, "stubborn") ? SIG_DFL : SIG_IGN);
        if (fork() == 0 && write(1, "ready\n", 6) != 6)
            return 1;
        char byte;
        return read(0, &byte, 1);
    }
    return 0;
}
