// Short ways to look at files.
#pragma once

#include "harness.h"

#include <dirent.h>

// What lstat and fstat say.
static inline struct stat status_of(const char *path) {
    struct stat status;
    MUST(lstat(path, &status));
    return status;
}

static inline struct stat status_of_fd(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status;
}

static inline bool exists(const char *path) { return lstat(path, &(struct stat){0}) == 0; }

static inline bool same_file(const char *left, const char *right) {
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static inline int new_directory(const char *path) {
    MUST(mkdir(path, 0755));
    return MUST(open(path, O_RDONLY | O_DIRECTORY));
}

// The strings below are in memory from malloc.

__attribute__((format(printf, 1, 2))) static inline char *format(const char *pattern, ...) {
    char *text;
    __builtin_va_list arguments;
    __builtin_va_start(arguments, pattern);
    MUST(vasprintf(&text, pattern, arguments));
    __builtin_va_end(arguments);
    return text;
}

static inline char *absolute(const char *name) { return format("%s/%s", getcwd(NULL, 0), name); }

static inline char *repeated(char letter, size_t count) { return memset(calloc(count + 1, 1), letter, count); }

static inline char *link_target(const char *path) {
    char *target = calloc(PATH_MAX + 1, 1);
    MUST(readlink(path, target, PATH_MAX));
    return target;
}

// The sorted names in a directory, each followed by a space.
static inline char *listing(const char *path) {
    struct dirent **entries;
    char *names = "";
    for (int i = 0, count = MUST(scandir(path, &entries, NULL, alphasort)); i < count; i++)
        names = format("%s%s ", names, entries[i]->d_name);
    return names;
}
