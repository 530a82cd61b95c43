// What the calls about mounts, handles and attributes say, against `mountinfo` and `stat`.
#include "streams.h"

#include <linux/fs.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#define SYS_statmount 457
#define SYS_listmount 458
#define SYS_file_getattr 468
#define SYS_file_setattr 469
enum { BASICS = 3, POINT = 0x10, TYPE = 0x20, UNIQUE_ID = 0x4000, HANDLE_UNIQUE = 1, HANDLE_FID = 0x200 };

struct request { uint32_t size, fd; uint64_t id, parameter; };
#define REQUEST(id, parameter) (&(struct request){24, 0, id, parameter})
static struct {
    uint32_t size, options;
    uint64_t mask;
    uint32_t major, minor;
    uint64_t magic;
    uint32_t flags, type;
    uint64_t id, parent;
    uint32_t short_id, short_parent;
    uint64_t attributes, propagation[4];
    uint32_t root, point;
    uint64_t rest[50];
    char strings[3 * PAGE];
} mount;

static uint64_t mount_of(const char *path, unsigned kind) {
    struct statx status;
    MUST(statx(AT_FDCWD, path, 0, kind, &status));
    return status.stx_mnt_id;
}

CASE(statmount_describes_proc) {
    NEEDS(HAS_CALL(statmount));
    uint64_t id = mount_of("/proc", UNIQUE_ID);
    struct stat status;
    MUST(stat("/proc", &status));
    EXPECT(SYS(statmount, REQUEST(id, BASICS | POINT | TYPE), &mount, sizeof mount), 0);
    EXPECT(mount.mask, BASICS | POINT | TYPE);
    EXPECT_STR(mount.strings + mount.point, "/proc");
    EXPECT_STR(mount.strings + mount.type, "proc");
    EXPECT(mount.magic, 0x9fa0);
    EXPECT(makedev(mount.major, mount.minor), status.st_dev);
    EXPECT(mount.id, id);
    EXPECT(mount.short_id, mount_of("/proc", STATX_MNT_ID));
    EXPECT(SYS(statmount, REQUEST(id, BASICS), &mount, 64), 0);
    EXPECT(mount.size, 64);
    EXPECT_ERR(SYS(statmount, REQUEST(id, POINT), &mount, 513), EOVERFLOW);
    EXPECT_ERR(SYS(statmount, REQUEST(-2, BASICS), &mount, sizeof mount), ENOENT);
    EXPECT_ERR(SYS(statmount, REQUEST(id, BASICS), bad_pointer(), sizeof mount), EFAULT);
    EXPECT_ERR(SYS(statmount, REQUEST(id, BASICS), &mount, sizeof mount, 0x100), EINVAL);
}

CASE(listmount_agrees_with_mountinfo) {
    NEEDS(HAS_CALL(listmount) && linux_is_at_least(6, 11));
    static uint64_t ids[4096];
    uint64_t one;
    char *table, line[64];
    MUST(asprintf(&table, "\n%s", read_file("/proc/self/mountinfo")));
    long count = EXPECT_OK(SYS(listmount, REQUEST(-1, 0), ids, COUNT(ids))), lines = -1;
    for (char *at = table; *at; at++) lines += *at == '\n';
    EXPECT(count, lines);
    for (int i = 0; i < count; i++) {
        MUST(SYS(statmount, REQUEST(ids[i], BASICS), &mount, sizeof mount));
        sprintf(line, "\n%u %u %u:%u ", mount.short_id, mount.short_parent, mount.major, mount.minor);
        ASSERT(strstr(table, line) && (i == 0 || ids[i - 1] < ids[i]));
    }
    EXPECT(SYS(listmount, REQUEST(-1, ids[0]), &one, 1), 1);
    EXPECT(one, ids[1]);
    EXPECT(SYS(listmount, REQUEST(-1, 0), &one, 1, 1), 1);
    EXPECT(one, ids[count - 1]);
    EXPECT(SYS(listmount, REQUEST(mount_of("/", UNIQUE_ID), 0), ids, COUNT(ids)), count - 1);
    EXPECT_ERR(SYS(listmount, REQUEST(0, 0), ids, 1), EINVAL);
    EXPECT_ERR(SYS(listmount, REQUEST(-2, 0), ids, 1), ENOENT);
    EXPECT_ERR(SYS(listmount, &(struct request){8}, ids, 1), EINVAL);
}

CASE(ustat_finds_a_mount_by_its_device) {
    struct { int blocks; long files; char names[16]; } space;
    struct stat status;
    MUST(stat("/proc", &status));
    EXPECT(SYS(ustat, status.st_dev, &space), 0);
    EXPECT(space.blocks + space.files, 0);
    MUST(stat("/dev/shm", &status));
    EXPECT(SYS(ustat, status.st_dev, &space), 0);
    EXPECT_TRUE(space.blocks > 0);
    EXPECT_ERR(SYS(ustat, status.st_dev, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(ustat, -1, &space), EINVAL);
}

CASE(sysfs_counts_the_types) {
    NEEDS(HAS_CALL(sysfs));
    char name[64], *all = read_file("/proc/filesystems");
    long count = EXPECT_OK(SYS(sysfs, 3)), lines = 0;
    while (*all) lines += *all++ == '\n';
    EXPECT(count, lines);
    long index = EXPECT_OK(SYS(sysfs, 1, "proc"));
    EXPECT(SYS(sysfs, 2, index, name), 0);
    EXPECT_STR(name, "proc");
    EXPECT_ERR(SYS(sysfs, 1, "no such type"), EINVAL);
    EXPECT_ERR(SYS(sysfs, 2, count, name), EINVAL);
    EXPECT_ERR(SYS(sysfs, 2, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(sysfs, 4), EINVAL);
}

CASE(open_tree_opens_a_path) {
    NEEDS(HAS_CALL(open_tree));
    struct stat status;
    write_file("file", "text");
    MUST(symlink("file", "link"));
    int directory = EXPECT_OK(SYS(open_tree, AT_FDCWD, ".", O_CLOEXEC));
    EXPECT(fcntl(directory, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(directory, F_GETFL), O_PATH);
    int file = EXPECT_OK(SYS(open_tree, directory, "link"));
    EXPECT_STR(take(file), "EBADF");
    MUST(fstat(EXPECT_OK(SYS(open_tree, file, "", AT_EMPTY_PATH)), &status));
    EXPECT(status.st_size, 4);
    MUST(fstat(EXPECT_OK(SYS(open_tree, directory, "link", AT_SYMLINK_NOFOLLOW)), &status));
    EXPECT_TRUE(S_ISLNK(status.st_mode));
    EXPECT_ERR(SYS(open_tree, directory, ""), ENOENT);
    EXPECT_ERR(SYS(open_tree, directory, ".", AT_RECURSIVE), EINVAL);
    EXPECT_ERR(SYS(open_tree, directory, ".", 1), EPERM);
}

struct handle { uint32_t len, type; char bytes[128]; };

static struct handle handle_of(const char *path, int flags) {
    struct handle handle = {.len = sizeof handle.bytes};
    MUST(SYS(name_to_handle_at, AT_FDCWD, path, &handle, &(int){0}, flags));
    return handle;
}

static bool is_same(struct handle a, struct handle b) { return !memcmp(&a, &b, sizeof a); }

CASE(a_handle_tells_files_apart) {
    struct handle handle = {0};
    int id;
    write_file("a", "");
    write_file("b", "");
    MUST(symlink("a", "link"));
    NEEDS(SYS(name_to_handle_at, AT_FDCWD, "a", &handle, &id, 0) == -1 && errno == EOVERFLOW);
    EXPECT(id, mount_of("a", STATX_MNT_ID));
    struct handle first = handle_of("a", 0);
    EXPECT(handle.len, first.len);
    EXPECT_TRUE(!is_same(first, handle_of("b", 0)) && !is_same(first, handle_of("link", 0)));
    EXPECT_TRUE(is_same(first, handle_of("link", AT_SYMLINK_FOLLOW)));
    MUST(rename("a", "b"));
    EXPECT_TRUE(is_same(first, handle_of("b", 0)));
    EXPECT_ERR(SYS(open_by_handle_at, AT_FDCWD, &first, O_RDONLY), EPERM);
    EXPECT_ERR(SYS(name_to_handle_at, AT_FDCWD, "b", &(struct handle){.len = 129}, &id, 0), EINVAL);
    EXPECT_ERR(SYS(name_to_handle_at, AT_FDCWD, "/proc/uptime", &handle, &id, 0), EOPNOTSUPP);
    NEEDS(linux_is_at_least(6, 12));
    EXPECT_TRUE(!is_same(handle_of("/proc/uptime", HANDLE_FID), handle_of("/proc/stat", HANDLE_FID)));
    uint64_t unique;
    EXPECT(SYS(name_to_handle_at, AT_FDCWD, "b", &first, &unique, HANDLE_UNIQUE), 0);
    EXPECT(unique, mount_of("b", UNIQUE_ID));
}

CASE(attributes_by_path) {
    NEEDS(HAS_CALL(file_getattr));
    uint64_t attributes[4] = {-1, -1, -1, -1};
    struct fsxattr by_fd;
    int fd = open_with("file", "");
    EXPECT_ERR(SYS(file_getattr, AT_FDCWD, "file", attributes, 23), EINVAL);
    EXPECT_ERR(SYS(file_getattr, AT_FDCWD, "file", attributes, PAGE + 1), E2BIG);
    EXPECT_ERR(SYS(file_setattr, AT_FDCWD, "file", attributes, 24), EINVAL);
    EXPECT_ERR(SYS(file_getattr, fd, "file", attributes, 24), ENOTDIR);
    EXPECT_ERR(SYS(file_getattr, AT_FDCWD, "/proc/uptime", attributes, 24), EOPNOTSUPP);
    NEEDS(ioctl(fd, FS_IOC_FSGETXATTR, &by_fd) == 0);
    EXPECT(SYS(file_getattr, AT_FDCWD, "file", attributes, 32), 0);
    EXPECT(attributes[0], by_fd.fsx_xflags);
    EXPECT(attributes[3], 0);
    attributes[0] |= FS_XFLAG_NODUMP;
    EXPECT(SYS(file_setattr, fd, NULL, attributes, 32, AT_EMPTY_PATH), 0);
    MUST(ioctl(fd, FS_IOC_FSGETXATTR, &by_fd));
    EXPECT(by_fd.fsx_xflags, attributes[0]);
}
