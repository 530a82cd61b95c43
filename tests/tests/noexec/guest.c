// Each case runs as /tmp/guest, next to /tmp/library.so. All but `refusals` pass on Linux too.
#include "check.h"
#include <dlfcn.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/statvfs.h>

#define PAGE 4096
#define RW (PROT_READ | PROT_WRITE)
#define RX (PROT_READ | PROT_EXEC)
#define RETURNS(value) (char[]){0xb8, value, 0, 0, 0, 0xc3}, 6

static int call(void *code) { return ((int (*)(void))code)(); }

// The code on page N returns N + 1.
static int code_file(const char *path) {
    int fd = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (char page = 0; page < 3; page++) CHECK(pwrite(fd, RETURNS(page + 1), page * PAGE) == 6);
    return fd;
}

static char *map(int fd, int first, int pages, int protection, int flags) {
    char *start = mmap(NULL, pages * PAGE, protection, flags, fd, first * PAGE);
    CHECK(start != MAP_FAILED);
    return start;
}

// Whether /proc/self/maps has the address in this file.
static int is_listed(void *address, const char *path) {
    char line[512], name[256];
    uintptr_t start = 0, end = 0, inode;
    struct stat file;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (end <= (uintptr_t)address && fgets(line, sizeof line, maps))
        sscanf(line, "%lx-%lx %*s %*s %*s %lu %255[^\n]", &start, &end, &inode, name);
    fclose(maps);
    return stat(path, &file) == 0 && inode == file.st_ino && strcmp(name, path) == 0;
}

static int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

#define IN_CHILD(work) ({ pid_t child = fork(); if (!child) work, _exit(0); status_of(child); })

static char *library, *mapped, *protected, *removed;

static void check_code(void) {
    CHECK(call(library) == 42 && is_listed(library, "/tmp/library.so"));
    CHECK(call(mapped) == 2 && call(mapped + PAGE) == 3 && is_listed(mapped, "/tmp/code"));
    CHECK(call(protected) == 2 && call(protected + PAGE) == 77 && is_listed(protected, "/tmp/code"));
    CHECK(call(removed) == 88 && call(removed + PAGE) == 2);
    CHECK(is_listed(check_code, "/tmp/renamed"));
    CHECK(WTERMSIG(IN_CHILD(call(mapped + 2 * PAGE))) == SIGBUS);
}

static void map_code(void) {
    int fd = code_file("/tmp/code"), other = code_file("/tmp/removed");
    library = dlsym(dlopen("/tmp/library.so", RTLD_NOW), "answer");
    mapped = map(fd, 1, 3, RX, MAP_PRIVATE);
    protected = map(fd, 0, 3, RW, MAP_PRIVATE) + PAGE;
    removed = map(other, 0, 2, RW, MAP_PRIVATE);
    CHECK(library && close(fd) == 0 && close(other) == 0 && unlink("/tmp/removed") == 0);
    memcpy(protected + PAGE, RETURNS(77));
    memcpy(removed, RETURNS(88));
    CHECK(mprotect(protected, 2 * PAGE, RX) == 0);
    CHECK(mprotect(removed, 2 * PAGE, PROT_NONE) == 0 && mprotect(removed, 2 * PAGE, RX) == 0);
    CHECK(rename("/tmp/guest", "/tmp/renamed") == 0);
}

static void forks(void) {
    map_code();
    check_code();
    CHECK(IN_CHILD(check_code()) == 0);
    char *own = map(code_file("/tmp/own"), 0, 1, RW, MAP_PRIVATE);
    CHECK(madvise(own, PAGE, MADV_DONTFORK) == 0 && mprotect(own, PAGE, RX) == 0);
    CHECK(call(own) == 1 && WTERMSIG(IN_CHILD(call(own))) == SIGSEGV);
}

static void saves(void) {
    map_code();
    snapshot();
    check_code();
    CHECK(IN_CHILD(check_code()) == 0);
}

static void rights(void) {
    struct statvfs system;
    CHECK(statvfs("/tmp", &system) == 0 && !(system.f_flag & ST_NOEXEC));
    CHECK(access("/tmp/guest", R_OK | X_OK) == 0);
    int fd = code_file("/tmp/code");
    CHECK(access("/tmp/code", X_OK) == -1 && errno == EACCES);
    CHECK(execl("/tmp/code", "code", NULL) == -1 && errno == EACCES);

    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    CHECK(call(map(fd, 1, 1, RX, MAP_PRIVATE)) == 2);

    CHECK(personality(READ_IMPLIES_EXEC) >= 0);
    CHECK(call(map(fd, 2, 1, PROT_READ, MAP_PRIVATE)) == 3);
    CHECK(mprotect(map(fd, 0, 1, PROT_READ, MAP_SHARED), PAGE, RW) == 0);
}

// /host is a mount of a host's directory that is noexec, with the program `true`.
static void refusals(void) {
    int fd = code_file("/tmp/code");
    CHECK(mmap(NULL, PAGE, RX, MAP_SHARED, fd, 0) == MAP_FAILED && errno == EPERM);
    CHECK(mprotect(map(fd, 0, 1, RW, MAP_SHARED), PAGE, RX) == -1 && errno == EACCES);
    CHECK(shmat(shmget(IPC_PRIVATE, PAGE, 0700), NULL, SHM_EXEC) == (void *)-1 && errno == EPERM);

    struct statvfs system;
    CHECK(statvfs("/host", &system) == 0 && system.f_flag & ST_NOEXEC);
    CHECK(access("/host/true", X_OK) == -1 && errno == EACCES);
    CHECK(execl("/host/true", "true", NULL) == -1 && errno == EACCES);
    fd = open("/host/true", O_RDONLY);
    CHECK(mmap(NULL, PAGE, RX, MAP_PRIVATE, fd, 0) == MAP_FAILED && errno == EPERM);
    CHECK(mprotect(map(fd, 0, 1, PROT_READ, MAP_PRIVATE), PAGE, RX) == -1 && errno == EACCES);
}

int main(int count, char **words) {
    CHECK(count == 2);
#define CASE(name) if (strcmp(words[1], #name) == 0) return name(), puts("passed") < 0
    CASE(forks);
    CASE(saves);
    CASE(rights);
    CASE(refusals);
    return 2;
}
