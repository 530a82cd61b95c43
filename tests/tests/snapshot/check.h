#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(test) ((test) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #test), exit(1)))
#define MIB (1 << 20)

// Takes a snapshot, prints the answer, and says whether this is a copy.
static inline int snapshot(void) {
    char answer[16] = "";
    int fd = open("/dev/sedge/snapshot", O_RDONLY);
    CHECK(read(fd, answer, sizeof answer - 1) > 0 && close(fd) == 0);
    CHECK(write(1, answer, strlen(answer)) > 0);
    return answer[0] == 'r';
}

static inline int64_t now(void) {
    struct timespec time;
    CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}
