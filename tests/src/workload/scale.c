// scale KIND FEW MANY: makes MANY processes or threads. At FEW and at MANY it says so and waits
// for a byte of input, so that it can be measured from outside.
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int few, many;
static int arrived[2], release[2];

static void reached(int count) {
    if (count != few && count != many) return;
    printf("reached %d\n", count);
    fflush(stdout);
    char byte;
    if (read(0, &byte, 1) != 1) errx(1, "the input ended");
}

static pid_t must_fork(void) {
    pid_t child = fork();
    if (child < 0) err(1, "fork");
    return child;
}

static void reap(pid_t child, int expected) {
    int status;
    if (waitpid(child, &status, 0) < 0) err(1, "waitpid");
    if (!WIFEXITED(status) || WEXITSTATUS(status) != expected) errx(1, "status %#x", status);
}

static void *linger(void *unused) {
    char byte = 0;
    if (write(arrived[1], &byte, 1) != 1 || read(release[0], &byte, 1) != 0) err(1, "linger");
    return unused;
}

static void await_arrival(void) {
    char byte;
    if (read(arrived[0], &byte, 1) != 1) err(1, "read");
}

static void row(void) {
    for (int count = 1; count <= many; count++) {
        pid_t child = must_fork();
        if (child == 0) _exit(count % 100);
        reap(child, count % 100);
        reached(count);
    }
}

static void chain(void) {
    for (int depth = 1; depth <= many; depth++) {
        pid_t child = must_fork();
        if (child != 0) {
            reap(child, 0);
            return;
        }
        reached(depth);
    }
}

static void processes(void) {
    for (int count = 1; count <= many; count++) {
        if (must_fork() == 0) {
            close(release[1]);
            linger(NULL);
            _exit(7);
        }
        await_arrival();
        reached(count);
    }
    close(release[1]);
    for (int count = 0; count < many; count++) reap(-1, 7);
}

static void threads(void) {
    for (int count = 1; count <= many; count++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, linger, NULL)) errx(1, "thread %d failed", count);
        await_arrival();
        reached(count);
    }
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: scale row|chain|processes|threads FEW MANY");
    few = atoi(argv[2]);
    many = atoi(argv[3]);
    if (pipe(arrived) || pipe(release)) err(1, "pipe");
    if (!strcmp(argv[1], "row")) row();
    else if (!strcmp(argv[1], "chain")) chain();
    else if (!strcmp(argv[1], "processes")) processes();
    else if (!strcmp(argv[1], "threads")) threads();
    else errx(2, "unknown kind %s", argv[1]);
}
