// Prints files so that two trees can be compared, whatever their inode numbers and ages.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

// Any time that a test sets is before this one.
#define RECENT 1500000000
#define COUNT(array) (sizeof(array) / sizeof *(array))

static struct { dev_t device; ino_t inode; } labels[1 << 16];
static int label_count;

// Inodes are numbered as they are met.
static int label(const struct stat *status) {
    for (int known = 0; known < label_count; known++)
        if (labels[known].device == status->st_dev && labels[known].inode == status->st_ino) return known;
    labels[label_count].device = status->st_dev;
    labels[label_count].inode = status->st_ino;
    return label_count++;
}

static void show_status(const struct stat *status) {
    printf(" %o links=%lu", status->st_mode, status->st_nlink);
    if (status->st_nlink) printf(" #%d", label(status));
    if (!S_ISDIR(status->st_mode)) printf(" size=%ld", status->st_size);
    if (status->st_mtim.tv_sec < RECENT) printf(" time=%ld.%ld", status->st_mtim.tv_sec, status->st_mtim.tv_nsec);
}

static uint32_t mix(uint32_t hash, const unsigned char *bytes, size_t len) {
    while (len--) hash = hash * 31 + *bytes++ + 1;
    return hash;
}

static void show_content(int fd) {
    static unsigned char bytes[1 << 16];
    uint32_t hash = 0;
    ssize_t len;
    for (off_t done = 0; (len = pread(fd, bytes, sizeof bytes, done)) > 0; done += len) hash = mix(hash, bytes, len);
    if (len < 0) printf(" content=%s", strerrorname_np(errno));
    else printf(" content=%x", hash);
}

static const char *const xattr_names[] = {"user.a", "user.b"};

static void show_xattrs(const char *path) {
    char names[1024], value[64];
    ssize_t names_len = llistxattr(path, names, sizeof names);
    for (size_t which = 0; which < COUNT(xattr_names); which++) {
        const char *name = xattr_names[which];
        ssize_t len = lgetxattr(path, name, value, sizeof value);
        if (len >= 0) printf(" %s=%.*s", name, (int)len, value);
        if (names_len > 0 && memmem(names, names_len, name, strlen(name) + 1)) printf(" listed");
    }
}

static int is_no_dot(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
}

static void show_file(const char *path, struct stat *status) {
    char target[4096];
    if (lstat(path, status)) {
        printf(" %s", strerrorname_np(errno));
        status->st_mode = 0;
        return;
    }
    show_status(status);
    show_xattrs(path);
    if (S_ISLNK(status->st_mode)) printf(" -> %.*s", (int)readlink(path, target, sizeof target), target);
    int fd = S_ISREG(status->st_mode) ? open(path, O_RDONLY) : -1;
    if (fd >= 0) show_content(fd), close(fd);
}

static void show_tree(const char *path) {
    struct stat status;
    struct dirent **entries;
    printf("%s:", path);
    show_file(path, &status);
    putchar('\n');
    int count = S_ISDIR(status.st_mode) ? scandir(path, &entries, is_no_dot, alphasort) : 0;
    for (int each = 0; each < count; each++) {
        char below[4096];
        snprintf(below, sizeof below, "%s/%s", path, entries[each]->d_name);
        show_tree(below);
    }
}
