// Takes 600 MB of one kind of memory, or too much of something else: hog KIND.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MIB = 1 << 20, WHOLE = 600 * MIB };

static void *map(size_t len, int flags) {
    return mmap(NULL, len, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static void touch(volatile char *start, size_t len) {
    for (size_t at = 0; at < len; at += 4096) start[at] = 1;
}

static void fill(int fd) {
    static char block[MIB];
    for (int count = 0; count < WHOLE / MIB; count++)
        if (write(fd, block, MIB) != MIB) exit(1);
}

static void *use_stack(void *unused) {
    char frame[4 * MIB];
    touch(frame, sizeof frame);
    pause();
    return unused;
}

static double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void spin(double duration) {
    while (seconds(CLOCK_PROCESS_CPUTIME_ID) < duration)
        for (volatile int turn = 0; turn < 1000000; turn++) {}
}

int main(int count, char **words) {
#define KIND(name) if (count == 2 && !strcmp(words[1], name))
    pthread_t thread;
    KIND("private") touch(map(WHOLE, MAP_PRIVATE), WHOLE);
    // From rest, and close to a limit of 200 MB.
    KIND("late") touch(map(190 * MIB, MAP_PRIVATE), 190 * MIB), usleep(700000 + clock() % 25000), touch(map(WHOLE, MAP_PRIVATE), WHOLE);
    KIND("shared") touch(map(WHOLE, MAP_SHARED), WHOLE);
    KIND("segment") touch(shmat(shmget(IPC_PRIVATE, WHOLE, 0600), NULL, 0), WHOLE);
    KIND("tmpfs") fill(open("/tmp/file", O_WRONLY | O_CREAT, 0600));
    KIND("nameless") fill(open("/tmp", O_WRONLY | O_TMPFILE, 0600));
    KIND("memfd") fill(memfd_create("hog", 0));
    KIND("stacks") for (int made = 0; made < 150; made++) pthread_create(&thread, NULL, use_stack, NULL);
    KIND("children") for (int made = 0; made < 4; made++) if (!fork()) touch(map(WHOLE / 4, MAP_PRIVATE), WHOLE / 4), pause();
    KIND("crowd") for (int made = 0; made < 50; made++) if (!fork()) usleep(300000), touch(map(WHOLE / 50, MAP_PRIVATE), WHOLE / 50), pause();
    // Together these hold 150 MB.
    KIND("cousins") {
        touch(map(WHOLE / 4, MAP_PRIVATE), WHOLE / 4);
        for (int made = 0; made < 4; made++) if (!fork()) return usleep(500000);
        while (wait(NULL) > 0) {}
        return 0;
    }
    // So do these, at any one time.
    KIND("relay") {
        for (int made = 0; made < 6; made++) {
            if (!fork()) return touch(map(WHOLE / 4, MAP_PRIVATE), WHOLE / 4), usleep(30000);
            wait(NULL);
        }
        return 0;
    }
    KIND("bomb") for (;;) if (fork() < 0) usleep(50000);
    KIND("threads") {
        int made = 0;
        while (made < 1000 && !pthread_create(&thread, NULL, use_stack, NULL)) made++;
        return printf("%d\n", made) < 0;
    }
    KIND("spin") return fork(), spin(0.3), wait(NULL), 0;
    KIND("ring") return syscall(SYS_io_uring_setup, 1, NULL) != -1;
    KIND("hold") touch(map(40 * MIB, MAP_PRIVATE), 40 * MIB), spin(0.2), puts("ready"), fflush(stdout);
    pause();
}
