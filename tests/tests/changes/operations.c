// Makes seeded random changes to the tree at the working directory, and prints what each call gave.
//
//   build SEED        fills it        run SEED COUNT    changes it        show    prints it
#define _GNU_SOURCE
#include <sys/mman.h>

#include "tree.h"

#define SLOTS 6
#define MAPPED 8192

static uint64_t state;
static char top[1024];
// What stays open from one call to the next.
static struct slot {
    int fd, is_writable;
    ino_t inode;
    unsigned char *mapping;
} files[SLOTS], directories[SLOTS];

static unsigned below(unsigned bound) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % bound;
}
#define PICK(first, ...) ({ const __typeof__(1 ? first : 0) all[] = {first, __VA_ARGS__}; all[below(COUNT(all))]; })

static const char *random_name(void) { return PICK("a", "b", "c", "d", "e", "f", "a.b", "g h"); }

static long report(const char *call, long result) {
    if (result < 0) printf(" %s=%s", call, strerrorname_np(errno));
    else printf(" %s=%ld", call, result);
    return result;
}

static int report_open(int fd) {
    report("open", fd < 0 ? fd : 0);
    return fd;
}

// A path from the top, from the working directory, or from an open directory.
struct place {
    int at;
    char path[2048];
};
#define AT(place) (place).at, (place).path

enum wanted { EXISTING, DIRECTORY, ANY_NAME };

static struct place random_place(enum wanted wanted, int may_be_at_fd) {
    struct place place = {.at = AT_FDCWD, .path = "."};
    int slot = below(SLOTS), start = below(8), is_in_directory = 1;
    if (start == 0 && may_be_at_fd && directories[slot].fd) place.at = directories[slot].fd;
    else if (start > 1) strcpy(place.path, top);
    size_t skipped = strlen(place.path);
    for (int depth = 0; is_in_directory && (below(3) || (depth == 0 && wanted == EXISTING)); depth++) {
        struct dirent **entries;
        int count = scandirat(AT(place), &entries, is_no_dot, alphasort);
        if (count <= 0) break;
        struct dirent *entry = entries[below(count)];
        is_in_directory = entry->d_type == DT_DIR;
        if (is_in_directory || wanted == EXISTING || below(10) == 0) strcat(strcat(place.path, "/"), entry->d_name);
    }
    if (wanted == ANY_NAME || (wanted == EXISTING && !place.path[skipped])) strcat(strcat(place.path, "/"), random_name());
    if (place.at != AT_FDCWD) printf(" [%d]", slot);
    printf(" '%s%s'", start > 1 ? "" : ".", place.path + skipped);
    return place;
}

// The host may give the number of a removed inode to the next.
static void forget_if_last(const struct stat *status) {
    if (S_ISDIR(status->st_mode) || status->st_nlink == 1) labels[label(status)].inode = 0;
}

static void write_some(int fd) {
    static char bytes[6000];
    size_t len = PICK(1, 7, 100, sizeof bytes);
    memset(bytes, 'a' + below(26), len);
    off_t offset = PICK(-1, -1, 0, 3, 5000, 70000);
    report("write", offset < 0 ? write(fd, bytes, len) : pwrite(fd, bytes, len, offset));
}

static void old_times(struct timespec times[2]) {
    for (int which = 0; which < 2; which++) {
        times[which].tv_sec = 1000000 + below(1000);
        times[which].tv_nsec = below(1000);
    }
}

static mode_t random_mode(void) { return PICK(0755, 0755, 0700, 0775, 01777, 0555, 0500); }

static void close_slot(struct slot *slot) {
    if (slot->mapping) munmap(slot->mapping, MAPPED);
    if (slot->fd) close(slot->fd);
    *slot = (struct slot){};
}

static void keep(struct slot *slot, int fd, int flags) {
    struct stat status;
    if (fd < 0) return;
    close_slot(slot);
    fstat(fd, &status);
    *slot = (struct slot){.fd = fd, .is_writable = (flags & O_ACCMODE) != O_RDONLY, .inode = status.st_ino};
    show_status(&status);
}

static void do_write(void) {
    struct place place = random_place(below(2) ? EXISTING : ANY_NAME, 1);
    int flags = PICK(O_CREAT, O_CREAT | O_EXCL, O_CREAT | O_TRUNC, O_APPEND, O_TRUNC, 0);
    int fd = report_open(openat(AT(place), flags | O_WRONLY | O_NONBLOCK, PICK(0644, 0644, 0755, 0444)));
    if (fd >= 0 && below(5)) write_some(fd);
    if (fd >= 0) close(fd);
}

static void do_truncate(void) {
    struct place place = random_place(EXISTING, 0);
    report("truncate", truncate(place.path, PICK(0, 2, 5000, 100000)));
}

static void do_rename(void) {
    struct place from = random_place(below(4) ? EXISTING : DIRECTORY, 1), to = random_place(below(3) ? ANY_NAME : EXISTING, 1);
    struct stat moved, replaced;
    if (strcmp(from.path, top) == 0) return;
    int flags = PICK(0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE);
    int replaces = !fstatat(AT(to), &replaced, AT_SYMLINK_NOFOLLOW) && !fstatat(AT(from), &moved, AT_SYMLINK_NOFOLLOW) &&
                   moved.st_ino != replaced.st_ino && !flags;
    printf(" flags=%d", flags);
    if (!report("rename", renameat2(AT(from), AT(to), flags)) && replaces) forget_if_last(&replaced);
}

static void do_link(void) {
    struct place from = random_place(EXISTING, 1), to = random_place(ANY_NAME, 1);
    report("link", linkat(AT(from), AT(to), PICK(0, 0, AT_SYMLINK_FOLLOW)));
}

// No target leads upwards, so none leads out of the tree.
static void do_symlink(void) {
    struct place place = random_place(ANY_NAME, 1);
    report("symlink", symlinkat(below(4) ? random_name() : "a/b", AT(place)));
}

static void remove_one(int at, const char *path, int flags) {
    struct stat status;
    fstatat(at, path, &status, AT_SYMLINK_NOFOLLOW);
    if (!report(flags ? "rmdir" : "unlink", unlinkat(at, path, flags))) forget_if_last(&status);
}

static void do_remove(void) {
    struct place place = random_place(EXISTING, 1);
    remove_one(AT(place), PICK(0, 0, AT_REMOVEDIR));
}

static void remove_all(int at, const char *path) {
    struct dirent **entries;
    int fd = openat(at, path, O_DIRECTORY | O_NOFOLLOW);
    int count = fd < 0 ? 0 : scandirat(fd, ".", &entries, is_no_dot, alphasort);
    for (int each = 0; each < count; each++) remove_all(fd, entries[each]->d_name);
    remove_one(at, path, fd < 0 ? 0 : AT_REMOVEDIR);
    if (fd >= 0) close(fd);
}

static void do_remove_all(void) {
    struct place place = random_place(EXISTING, 1);
    if (below(3) == 0) remove_all(AT(place));
}

static void do_mkdir(void) {
    struct place place = random_place(ANY_NAME, 1);
    report("mkdir", mkdirat(AT(place), 0755));
}

static void do_mkfifo(void) {
    struct place place = random_place(ANY_NAME, 1);
    if (below(2)) report("mkfifo", mkfifoat(AT(place), 0644));
}

static void do_chmod(void) {
    struct place place = random_place(EXISTING, 1);
    report("chmod", fchmodat(AT(place), random_mode(), 0));
}

static void do_utimes(void) {
    struct place place = random_place(below(4) ? EXISTING : DIRECTORY, 1);
    struct timespec times[2];
    old_times(times);
    report("utimes", utimensat(AT(place), below(4) ? times : NULL, PICK(0, AT_SYMLINK_NOFOLLOW)));
}

static void do_xattr(void) {
    struct place place = random_place(below(4) ? EXISTING : DIRECTORY, 0);
    const char *name = xattr_names[below(COUNT(xattr_names))], *value = PICK("", "one", "two");
    if (below(3) == 0) report("removexattr", lremovexattr(place.path, name));
    else report("setxattr", lsetxattr(place.path, name, value, strlen(value), PICK(0, 0, XATTR_CREATE, XATTR_REPLACE)));
}

static void do_look(void) {
    struct place place = random_place(EXISTING, 0);
    struct stat status;
    show_file(place.path, &status);
    if (!report("stat", stat(place.path, &status))) show_status(&status);
    report("access", access(place.path, W_OK));
}

static void list(int at, const char *path) {
    struct dirent **entries;
    struct stat status;
    int count = report("list", scandirat(at, path, &entries, is_no_dot, alphasort));
    for (int each = 0; each < count; each++) {
        char below[4096];
        snprintf(below, sizeof below, "%s/%s", path, entries[each]->d_name);
        int is_same = !fstatat(at, below, &status, AT_SYMLINK_NOFOLLOW) && status.st_ino == entries[each]->d_ino;
        printf(" %s:%d%s", entries[each]->d_name, entries[each]->d_type, is_same ? "" : ":other inode");
    }
}

static void do_list(void) {
    struct place place = random_place(DIRECTORY, 1);
    list(AT(place));
}

static void do_open(void) {
    struct place place = random_place(EXISTING, 1);
    int flags = PICK(O_RDONLY, O_RDONLY, O_RDWR, O_RDWR | O_APPEND), slot = below(SLOTS);
    int fd = report_open(openat(AT(place), flags | O_NONBLOCK));
    struct stat status;
    if (fd < 0 || fstat(fd, &status)) return;
    printf(" [%d] flags=%o", slot, flags);
    if (S_ISFIFO(status.st_mode)) close(fd);
    else keep(S_ISDIR(status.st_mode) ? &directories[slot] : &files[slot], fd, flags);
}

static void show_mapping(struct slot *slot, size_t len) {
    if (!slot->mapping) {
        void *mapping = mmap(NULL, MAPPED, PROT_READ | (slot->is_writable ? PROT_WRITE : 0), MAP_SHARED, slot->fd, 0);
        if (report("mmap", mapping == MAP_FAILED ? -1 : 0)) return;
        slot->mapping = mapping;
    }
    if (slot->is_writable && len && below(2)) {
        size_t offset = below(len);
        slot->mapping[offset] = 'A' + below(26);
        // Whether the store itself moves the time depends on when the host last wrote the page.
        report("store", futimens(slot->fd, NULL));
    }
    printf(" mapped=%x", mix(0, slot->mapping, len));
}

static void do_use_file(void) {
    struct slot *slot = &files[below(SLOTS)];
    struct stat status;
    struct timespec times[2];
    unsigned char bytes[5];
    if (!slot->fd) return;
    printf(" [%ld]", slot - files);
    switch (below(12)) {
    case 0 ... 2: write_some(slot->fd); break;
    case 3: report("ftruncate", ftruncate(slot->fd, PICK(0, 10, 9000))); break;
    case 4: report("fchmod", fchmod(slot->fd, random_mode())); break;
    case 5: old_times(times), report("futimens", futimens(slot->fd, times)); break;
    case 6: report("fsetxattr", fsetxattr(slot->fd, xattr_names[0], "fd", 2, 0)); break;
    case 7 ... 8: {
        ssize_t len = report("read", read(slot->fd, bytes, sizeof bytes));
        printf(" %x at %ld", mix(0, bytes, len > 0 ? len : 0), lseek(slot->fd, 0, SEEK_CUR));
    }
    }
    if (report("fstat", fstat(slot->fd, &status))) return;
    printf(status.st_ino == slot->inode ? " same" : " other inode");
    show_status(&status);
    show_content(slot->fd);
    if (slot->mapping || below(3) == 0) show_mapping(slot, status.st_size < MAPPED ? status.st_size : MAPPED);
}

static void do_use_directory(void) {
    struct slot *slot = &directories[below(SLOTS)];
    struct stat status;
    if (!slot->fd) return;
    printf(" [%ld]", slot - directories);
    if (below(6) == 0) report("fchmod", fchmod(slot->fd, random_mode()));
    if (report("fstat", fstat(slot->fd, &status))) return;
    printf(status.st_ino == slot->inode ? " same" : " other inode");
    show_status(&status);
    list(slot->fd, ".");
    if (below(3) == 0) report("fchdir", fchdir(slot->fd));
}

static void do_chdir(void) {
    char path[4096];
    struct stat status;
    if (below(3) == 0) report("chdir", chdir(random_place(DIRECTORY, 0).path));
    if (report("getcwd", getcwd(path, sizeof path) ? 0 : -1)) return;
    printf(" '%s'", path + strlen(top));
    if (strcmp(path, top) == 0) return;
    if (!report("parent", stat("..", &status))) show_status(&status);
    if (below(4) == 0) report("up", chdir(".."));
}

static void run(int count) {
    static void (*const operations[])(void) = {
        do_write, do_write, do_write, do_truncate, do_rename, do_rename, do_rename, do_link, do_symlink,
        do_remove, do_remove, do_remove_all, do_mkdir, do_mkdir, do_mkfifo, do_chmod, do_utimes, do_xattr,
        do_look, do_look, do_list, do_open, do_open, do_use_file, do_use_file, do_use_file, do_use_file,
        do_use_directory, do_chdir, do_chdir,
    };
    for (int round = 0; round < count; round++) {
        printf("%d:", round);
        operations[below(COUNT(operations))]();
        putchar('\n');
    }
}

// Every file gets an old time, so that a call which moves one shows.
static void age(int at, const char *path) {
    struct dirent **entries;
    struct timespec times[2];
    int fd = openat(at, path, O_DIRECTORY | O_NOFOLLOW);
    int count = fd < 0 ? 0 : scandirat(fd, ".", &entries, is_no_dot, alphasort);
    for (int each = 0; each < count; each++) age(fd, entries[each]->d_name);
    old_times(times);
    if (utimensat(at, path, times, AT_SYMLINK_NOFOLLOW)) exit(1);
    if (fd >= 0) close(fd);
}

static void build(void) {
    for (int round = 0; round < 16; round++) do_mkdir();
    for (int round = 0; round < 130; round++)
        PICK(do_write, do_write, do_write, do_write, do_write, do_link, do_link, do_symlink, do_mkdir, do_mkfifo, do_xattr)();
    for (int round = 0; round < 5; round++) do_chmod();
    age(AT_FDCWD, ".");
}

int main(int argc, char **argv) {
    if (argc < 2 || !getcwd(top, sizeof top)) return 2;
    umask(022);
    state = argc > 2 ? strtoull(argv[2], NULL, 10) * 0x9e3779b97f4a7c15u : 0;
    if (strcmp(argv[1], "build") == 0) return build(), 0;
    if (argc > 3) run(atoi(argv[3]));
    if (chdir(top)) return 2;
    show_tree(".");
}
