// How the files of /proc, /sys and /dev seek, poll and take watches.
#include "proc.h"

#include <mntent.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

static const char *const FILES[] = {
    "/proc/meminfo",        "/proc/self/status",   "/proc/self/cmdline",        "/proc/self/mounts",
    "/proc/self/mountinfo", "/proc/net/dev",       "/proc/self/oom_score_adj",  "/proc/sys/kernel/pid_max",
    "/proc/self",           "/sys/class/net/lo/mtu", "/sys/devices/system/cpu/online",
};

CASE(only_some_have_an_end) {
    for (size_t i = 0; i < COUNT(FILES); i++) {
        int fd = MUST(open(FILES[i], O_RDONLY));
        note("%s", FILES[i]);
        RECORD(lseek(fd, 0, SEEK_END));
        EXPECT(lseek(fd, 100000, SEEK_SET), 100000);
        EXPECT(lseek(fd, -1, SEEK_CUR), 99999);
    }
    EXPECT_ERR(lseek(MUST(open("/proc/stat", O_RDONLY)), 0, SEEK_END), EINVAL);
}

CASE(epoll_accepts_most_of_them) {
    int epoll = MUST(epoll_create1(0));
    for (size_t i = 0; i < COUNT(FILES); i++) {
        struct pollfd entry = {MUST(open(FILES[i], O_RDONLY)), POLLIN | POLLOUT | POLLPRI};
        note("%s", FILES[i]);
        read(entry.fd, &(char){0}, 1);
        EXPECT(poll(&entry, 1, 0), 1);
        RECORD(entry.revents);
        RECORD(epoll_ctl(epoll, EPOLL_CTL_ADD, entry.fd, &(struct epoll_event){EPOLLPRI}));
        EXPECT(fcntl(entry.fd, F_GETFL) & O_ACCMODE, O_RDONLY);
    }
    EXPECT(epoll_wait(epoll, &(struct epoll_event){}, 1, 0), 0);
}

CASE(a_pollable_one_has_an_offset_and_locks_of_its_own) {
    char *whole = read_file("/proc/version"), part[8] = "";
    int fd = MUST(open("/proc/version", O_RDONLY)), out = open_with("copy", "");
    EXPECT(read(fd, part, 2), 2);
    EXPECT(IN_CHILD(EXPECT(read(fd, part, 3), 3); EXPECT_STR(part, "nux")), EXITED(0));
    EXPECT(sendfile(out, fd, NULL, PAGE), strlen(whole) - 5);
    EXPECT_STR(read_file("copy"), whole + 5);
    EXPECT(read(fd, part, 1), 0);
    EXPECT(flock(fd, LOCK_SH | LOCK_NB), 0);
    EXPECT(flock(MUST(open("/proc/sys/kernel/pid_max", O_RDONLY)), LOCK_SH | LOCK_NB), 0);
}

static int next_event(int watcher) {
    struct inotify_event event;
    return read(watcher, &event, sizeof event) < 0 ? 0 : event.mask;
}

CASE(a_watch_sees_who_uses_the_file) {
    int watcher = MUST(inotify_init1(IN_NONBLOCK));
    char *path = path_of(getpid(), "limits");
    // Linux forgets the inode of a file that nobody holds.
    MUST(open(path, O_PATH));
    int watch = EXPECT_OK(inotify_add_watch(watcher, path, IN_ALL_EVENTS));
    EXPECT(inotify_add_watch(watcher, "/proc/self/limits", IN_ALL_EVENTS), watch);
    EXPECT(IN_CHILD(read(MUST(open(path, O_RDONLY)), &(char){0}, 1)), EXITED(0));
    EXPECT(next_event(watcher), IN_OPEN);
    EXPECT(next_event(watcher), IN_ACCESS);
    EXPECT(next_event(watcher), IN_CLOSE_NOWRITE);
    EXPECT(next_event(watcher), 0);
    EXPECT_ERR(inotify_add_watch(watcher, path, IN_OPEN | IN_ONLYDIR), ENOTDIR);
    EXPECT_OK(inotify_add_watch(watcher, "/dev", IN_CREATE | IN_ONLYDIR));
    EXPECT_OK(inotify_add_watch(watcher, "/sys/class/net", IN_CREATE));
}

CASE(small_errors) {
    char value[8];
    write_file("file", "");
    EXPECT_TRUE(link("file", "/sys/new") == -1 && (errno == EXDEV || errno == EROFS));
    EXPECT_ERR(link("file", "/proc/new"), ENOENT);
    EXPECT_ERR(getxattr("/dev/zero", "user.x", value, sizeof value), ENODATA);
    EXPECT_ERR(getxattr("/proc/version", "user.x", value, sizeof value), EOPNOTSUPP);
}

CASE(a_mount_has_the_type_of_its_file_system) {
    FILE *table = setmntent("/proc/self/mounts", "r");
    char *type = "none";
    bool is_own_mount = false;
    for (struct mntent *mount; (mount = getmntent(table));)
        if (!strcmp(mount->mnt_dir, "/usr") || (!strcmp(mount->mnt_dir, "/") && !is_own_mount)) {
            type = strdup(mount->mnt_type);
            is_own_mount = mount->mnt_dir[1];
        }
    RECORD_STR(type);
    EXPECT_TRUE(strstr(read_file("/proc/filesystems"), text_of("\t%.*s\n", (int)strcspn(type, "."), type)) != NULL);
}
