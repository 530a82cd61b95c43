// Reading the files of /proc.
#pragma once
#include "harness.h"

#include <dirent.h>
#include <stdarg.h>

__attribute__((format(printf, 1, 2))) static inline char *text_of(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    MUST(vasprintf(&text, format, arguments));
    va_end(arguments);
    return text;
}

static inline char *path_of(pid_t pid, const char *name) { return text_of("/proc/%d/%s", pid, name); }

// The target of a link, or the name of the error.
static inline const char *target(const char *path) {
    char *text = calloc(1, PATH_MAX);
    return readlink(path, text, PATH_MAX - 1) < 0 ? strerrorname_np(errno) : text;
}

static inline char *in_cwd(const char *name) { return text_of("%s/%s", getcwd(NULL, 0), name); }

// What follows `key:` on its line, or "missing".
static inline const char *value(const char *path, const char *key) {
    char *line = strstr(text_of("\n%s", read_file(path)), text_of("\n%s:", key));
    if (!line) return "missing";
    line += strlen(key) + 2;
    line += strspn(line, " \t");
    return strndup(line, strcspn(line, "\n"));
}

// A field of a `stat` file, numbered as in proc(5), from 3. The state is its letter.
static inline long stat_field(const char *path, int number) {
    char *field = strrchr(read_file(path), ')') + 2;
    for (int at = 3; at < number; at++) field = strchr(field, ' ') + 1;
    return number == 3 ? *field : (long)strtoull(field, NULL, 10);
}

// The entries other than `.` and `..`, in the order of their numbers, each followed by a space.
static inline char *listing(const char *path) {
    struct dirent **entries;
    char *text = "";
    for (int i = 0, count = MUST(scandir(path, &entries, NULL, versionsort)); i < count; i++)
        if (entries[i]->d_name[0] != '.') text = text_of("%s%s ", text, entries[i]->d_name);
    return text;
}

static inline bool lists(const char *path, const char *name) {
    return strstr(text_of(" %s", listing(path)), text_of(" %s ", name));
}

static inline bool same_file(const char *one, const char *other) {
    struct stat a, b;
    MUST(stat(one, &a));
    MUST(stat(other, &b));
    return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

// Waits until `child` has stopped itself, so that it can answer no question.
static inline pid_t stopped(pid_t child) {
    int status;
    MUST(waitpid(child, &status, WUNTRACED));
    ASSERT(WIFSTOPPED(status));
    return child;
}

static inline void end(pid_t child) {
    MUST(kill(child, SIGKILL));
    wait_status(child);
}
