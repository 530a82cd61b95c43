// Changes /t at random. After each change, `stat` of every path must say what an fd on it says.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NAMES = 4, PATHS = NAMES * NAMES * NAMES };

// Of up to three names.
static char *path(int number) {
    char *text;
    int count = asprintf(&text, "%c/%c/%c", "abfl"[number % NAMES], "abfl"[number / NAMES % NAMES], "abfl"[number / 16 % NAMES]);
    text[count - 2 * (number / PATHS % 3)] = 0;
    return text;
}

static char *any(void) { return path(rand() % (3 * PATHS)); }

static void compare(int from, const char *name, int follows) {
    struct stat by_name = {}, by_fd = {};
    int said = fstatat(from, name, &by_name, follows ? 0 : AT_SYMLINK_NOFOLLOW) ? errno : 0;
    int fd = openat(from, name, O_PATH | (follows ? 0 : O_NOFOLLOW)), found = fd < 0 || fstat(fd, &by_fd) ? errno : 0;
    close(fd);
    if (said != found || memcmp(&by_name, &by_fd, sizeof by_fd)) exit(printf("%s: %d and %d\n", name, said, found));
}

int main(int argc, char **argv) {
    srand(atoi(argv[argc - 1]));
    int held = open("/t/a", O_PATH), changes = 0;
    if (chdir("/t")) return 1;
    for (int step = 0; changes < 12 && step < 2000; step++) {
        switch (rand() % 7) {
        case 0: if (remove(any())) continue; break;
        case 1: if (mkdir(any(), 0755)) continue; break;
        case 2: if (rename(any(), any())) continue; break;
        case 3: if (chmod(any(), rand() % 2 ? 0700 : 0751)) continue; break;
        case 4: if (link(any(), any())) continue; break;
        case 5: if (truncate(any(), step)) continue; break;
        case 6: if (close(creat(any(), 0644))) continue;
        }
        // Every other time as a user whom the modes bind.
        if (seteuid(changes++ % 2 ? 7 : 0)) return 1;
        for (int number = 0; number < 3 * PATHS; number += 1 + rand() % 2) compare(number % 3 ? AT_FDCWD : held, path(number), rand() % 2);
        if (seteuid(0)) return 1;
    }
    printf("%d changes\n", changes);
}
