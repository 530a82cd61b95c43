// Tries seeded random paths in the tree at the working directory, and prints what each call gave.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t state;
static char top[1024];

static unsigned below(unsigned bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}

// The names of directories, files and links overlap, and `x` is never there.
static const char *random_path(void) {
    static const char *names[] = {"a", "b", "c", "a", "b", "c", "l", "m", "n", "l", "m", "f", "..", "..", ".", "x"};
    static char path[2048];
    strcpy(path, below(5) ? "" : top);
    for (int left = 1 + below(4); left > 0; left--) {
        strcat(path, names[below(sizeof names / sizeof *names)]);
        if (left > 1 || below(8) == 0) strcat(path, below(10) ? "/" : "//");
    }
    return path;
}

static void build(int directory, int depth) {
    close(openat(directory, "f", O_CREAT | O_WRONLY, 0644));
    for (const char *name = "l\0m\0n\0"; *name; name += 2)
        if (symlinkat(random_path(), directory, name)) exit(1);
    for (const char *name = "a\0b\0c\0"; *name; name += 2) {
        // The directories `a/b`, `b/a` and `c` always exist, so that they can be mount points.
        if (depth >= 3 || (depth == 2 && below(2))) continue;
        if (mkdirat(directory, name, 0755)) exit(1);
        build(openat(directory, name, O_PATH), depth + 1);
    }
    close(directory);
}

static void report(const char *call, long result, const struct stat *status) {
    if (result < 0) printf(" %s=%s", call, strerrorname_np(errno));
    else printf(" %s=%lu", call, status ? status->st_ino : (unsigned long)result);
}

static void try_open(const char *call, int directory, const char *path, int flags, int resolve) {
    struct open_how how = {.flags = flags, .resolve = resolve};
    struct stat status;
    int fd;
    // A rename anywhere on the machine makes the kernel doubt a scoped `..`.
    do fd = syscall(SYS_openat2, directory, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    report(call, fd < 0 ? fd : fstat(fd, &status), &status);
    if (fd >= 0) close(fd);
}

static void probe(int may_write) {
    int start = open(".", O_PATH);
    for (int round = 0; round < 250; round++) {
        int directory = round % 2 && !fchdir(start) ? AT_FDCWD : start;
        const char *path = random_path();
        char text[2048];
        struct stat status;
        printf("%s:", path);
        // The second answer may come from a cache.
        for (int again = 0; again < 2; again++) {
            struct statx extended = {};
            report("stat", fstatat(directory, path, &status, 0), &status);
            report("lstat", fstatat(directory, path, &status, AT_SYMLINK_NOFOLLOW), &status);
            int result = statx(directory, path, 0, STATX_INO, &extended);
            report("statx", result, &(struct stat){.st_ino = extended.stx_ino});
        }
        report("readlink", readlinkat(directory, path, text, sizeof text), NULL);
        try_open("open", directory, path, O_RDONLY, 0);
        if (may_write) try_open("write", directory, path, O_WRONLY, 0);
        try_open("nofollow", directory, path, O_RDONLY | O_NOFOLLOW, 0);
        try_open("directory", directory, path, O_PATH | O_DIRECTORY | O_NOFOLLOW, 0);
        try_open("beneath", directory, path, O_RDONLY, RESOLVE_BENEATH);
        try_open("in_root", directory, path, O_RDONLY, RESOLVE_IN_ROOT);
        try_open("no_links", directory, path, O_RDONLY, RESOLVE_NO_SYMLINKS);
        // Later paths start from wherever this one led, if that is inside the tree.
        int next = openat(directory, path, O_PATH | O_DIRECTORY);
        if (next >= 0 && !fchdir(next) && getcwd(text, sizeof text - 1) && !strncmp(strcat(text, "/"), top, strlen(top))) {
            printf(" cwd=%s", text);
            dup2(next, start);
        }
        if (next >= 0) close(next);
        putchar('\n');
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || !getcwd(top, sizeof top - 1)) return 2;
    strcat(top, "/");
    state = atol(argv[2]);
    if (strcmp(argv[1], "build") == 0) build(open(".", O_PATH), 0);
    else probe(strcmp(argv[1], "probe") == 0);
}
