// Modes, owners, times and extended attributes.
#include "files.h"

#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

#define SYS_fchmodat2 452

CASE(chmod) {
    int fd = open_with("file", "");
    MUST(symlink("file", "link"));
    EXPECT(SYS(chmod, "link", S_IFDIR | 04751), 0);
    EXPECT(status_of("file").st_mode, S_IFREG | 04751);
    EXPECT(fchmod(fd, 0), 0);
    EXPECT(status_of("file").st_mode, S_IFREG);
    EXPECT(SYS(fchmodat, open(".", O_PATH), "file", 0640), 0);
    EXPECT(status_of("file").st_mode, S_IFREG | 0640);
    EXPECT(fchmodat(AT_FDCWD, "file", 0600, AT_SYMLINK_NOFOLLOW), 0);
    EXPECT_ERR(fchmodat(AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW), EOPNOTSUPP);
    EXPECT_ERR(SYS(chmod, "missing", 0), ENOENT);
    EXPECT_ERR(fchmod(BAD_FD, 0), EBADF);
    NEEDS(HAS_CALL(fchmodat2));
    RECORD(SYS(fchmodat2, fd, "", 0600, AT_EMPTY_PATH));
    RECORD(SYS(fchmodat2, AT_FDCWD, "link", 0600, AT_SYMLINK_NOFOLLOW));
    RECORD(SYS(fchmodat2, AT_FDCWD, "file", 0600, 1));
}

CASE(chown) {
    int fd = open_with("file", "");
    MUST(symlink("missing", "dangling") + chmod("file", 06755));
    EXPECT(SYS(chown, "file", getuid(), getgid()), 0);
    EXPECT(status_of("file").st_mode, S_IFREG | 0755);
    EXPECT(fchown(fd, -1, getgid()), 0);
    EXPECT(SYS(lchown, "dangling", getuid(), -1), 0);
    EXPECT(fchownat(AT_FDCWD, "dangling", -1, -1, AT_SYMLINK_NOFOLLOW), 0);
    EXPECT(fchownat(open("file", O_PATH), "", -1, -1, AT_EMPTY_PATH), 0);
    EXPECT_ERR(SYS(chown, "dangling", -1, -1), ENOENT);
    EXPECT_ERR(fchownat(AT_FDCWD, "file", -1, -1, 1), EINVAL);
    EXPECT_ERR(fchown(BAD_FD, -1, -1), EBADF);
}

// These need a user other than root.
CASE(permissions_are_enforced) {
    write_file("file", "");
    EXPECT_ERR(chown("file", getuid() + 1, -1), EPERM);
    MUST(chmod("file", 0400));
    EXPECT_ERR(open("file", O_WRONLY), EACCES);
    EXPECT_ERR(open("file", O_RDONLY | O_TRUNC), EACCES);
    EXPECT_ERR(truncate("file", 0), EACCES);
    EXPECT_ERR(access("file", W_OK), EACCES);
    MUST(chmod("file", 0200));
    EXPECT_ERR(open("file", O_RDONLY), EACCES);
    EXPECT_OK(open("file", O_PATH));

    new_directory("directory");
    write_file("directory/file", "");
    MUST(chmod("directory", 0100));
    EXPECT_OK(open("directory/file", O_RDWR));
    EXPECT_ERR(open("directory", O_RDONLY), EACCES);
    EXPECT_ERR(open("directory/new", O_CREAT, 0644), EACCES);
    EXPECT_ERR(unlink("directory/file"), EACCES);
    EXPECT_ERR(mkdir("directory/file", 0755), EEXIST);
    MUST(chmod("directory", 0600));
    EXPECT_ERR(access("directory/missing", F_OK), EACCES);
    EXPECT_ERR(access("directory/..", F_OK), EACCES);
    EXPECT_ERR(chdir("directory"), EACCES);
}

static char *times_of(const char *path) {
    struct stat status = status_of(path);
    return format("%ld.%09ld %ld.%09ld", status.st_atime, status.st_atim.tv_nsec, status.st_mtime, status.st_mtim.tv_nsec);
}

static int set_times(int directory, const char *path, struct timespec accessed, struct timespec modified, int flags) {
    return SYS(utimensat, directory, path, ((struct timespec[]){accessed, modified}), flags);
}

static const struct timespec early = {1, 2}, late = {3, 4}, omit = {9, UTIME_OMIT}, now = {9, UTIME_NOW};

CASE(utimensat) {
    int fd = open_with("file", "");
    MUST(symlink("file", "link"));
    EXPECT(set_times(AT_FDCWD, "link", early, late, 0), 0);
    EXPECT_STR(times_of("file"), "1.000000002 3.000000004");
    EXPECT(set_times(fd, NULL, omit, early, 0), 0);
    EXPECT(set_times(AT_FDCWD, "link", late, late, AT_SYMLINK_NOFOLLOW), 0);
    EXPECT_STR(times_of("file"), "1.000000002 1.000000002");
    EXPECT_STR(times_of("link"), "3.000000004 3.000000004");
    EXPECT(set_times(fd, "", now, omit, AT_EMPTY_PATH), 0);
    EXPECT_TRUE(status_of("file").st_atime > 1000 && status_of("file").st_mtime == 1);
    EXPECT(write(fd, "x", 1), 1);
    EXPECT_TRUE(status_of("file").st_mtime > 1000);
}

CASE(utimensat_errors) {
    EXPECT_ERR(set_times(AT_FDCWD, ".", early, (struct timespec){0, 1000 * MS}, 0), EINVAL);
    EXPECT_ERR(set_times(AT_FDCWD, ".", early, late, 1), EINVAL);
    EXPECT_ERR(set_times(AT_FDCWD, "missing", early, late, 0), ENOENT);
    EXPECT(set_times(AT_FDCWD, "missing", omit, omit, 0), 0);
    EXPECT_ERR(set_times(AT_FDCWD, NULL, early, late, 0), EFAULT);
    EXPECT_ERR(set_times(BAD_FD, NULL, early, late, 0), EBADF);
    EXPECT_ERR(SYS(utimensat, AT_FDCWD, ".", bad_pointer(), 0), EFAULT);
}

CASE(the_older_time_calls) {
    write_file("file", "");
    struct timeval times[] = {{5, 6}, {7, 8}};
    EXPECT(SYS(utimes, "file", times), 0);
    EXPECT_STR(times_of("file"), "5.000006000 7.000008000");
    EXPECT(SYS(utime, "file", (&(struct utimbuf){1, 2})), 0);
    EXPECT_STR(times_of("file"), "1.000000000 2.000000000");
    EXPECT(SYS(futimesat, open(".", O_RDONLY), "file", times), 0);
    EXPECT_STR(times_of("file"), "5.000006000 7.000008000");
    EXPECT(SYS(utime, "file", NULL), 0);
    EXPECT_TRUE(status_of("file").st_mtime > 1000);
    times[1].tv_usec = 1000000;
    EXPECT_ERR(SYS(utimes, "file", times), EINVAL);
}

CASE(extended_attributes) {
    int fd = open_with("file", "");
    char value[256] = {0};
    MUST(symlink("file", "link"));
    long others = MUST(listxattr("file", NULL, 0));
    EXPECT(setxattr("link", "user.a", "one", 3, XATTR_CREATE), 0);
    EXPECT(fsetxattr(fd, "user.a", "three", 5, XATTR_REPLACE), 0);
    EXPECT(getxattr("link", "user.a", NULL, 0), 5);
    EXPECT(fgetxattr(fd, "user.a", value, sizeof value), 5);
    EXPECT_STR(value, "three");
    EXPECT(lsetxattr("file", "user.empty", NULL, 0, 0), 0);
    EXPECT(lgetxattr("file", "user.empty", value, 1), 0);
    EXPECT(listxattr("link", value, sizeof value), others + 18);
    EXPECT_TRUE(memmem(value, sizeof value, "user.empty", 11));
    EXPECT(lremovexattr("file", "user.empty"), 0);
    EXPECT(flistxattr(fd, NULL, 0), others + 7);
    EXPECT(llistxattr("link", NULL, 0), others);
    EXPECT(fremovexattr(fd, "user.a"), 0);
    EXPECT_ERR(removexattr("link", "user.a"), ENODATA);
}

CASE(extended_attribute_errors) {
    static char value[65537];
    write_file("file", "");
    MUST(symlink("file", "link") + setxattr("file", "user.a", "one", 3, 0));
    EXPECT_ERR(setxattr("file", "user.a", "", 0, XATTR_CREATE), EEXIST);
    EXPECT_ERR(setxattr("file", "user.b", "", 0, XATTR_REPLACE), ENODATA);
    EXPECT_ERR(setxattr("file", "user.b", "", 0, 4), EINVAL);
    EXPECT_ERR(setxattr("file", "", "", 0, 0), ERANGE);
    EXPECT_ERR(setxattr("file", repeated('n', 256), "", 0, 0), ERANGE);
    EXPECT_ERR(setxattr("file", "other.a", "", 0, 0), EOPNOTSUPP);
    EXPECT_ERR(setxattr("file", "user.b", value, sizeof value, 0), E2BIG);
    EXPECT_ERR(SYS(setxattr, "file", "user.b", bad_pointer(), 1, 0), EFAULT);
    EXPECT_ERR(lsetxattr("link", "user.a", "", 0, 0), EPERM);
    EXPECT_ERR(lgetxattr("link", "user.a", value, 9), ENODATA);
    EXPECT_ERR(getxattr("file", "user.a", value, 2), ERANGE);
    EXPECT(SYS(getxattr, "file", "user.a", value, 1L << 40), 3);
    EXPECT_ERR(getxattr("missing", "user.a", value, 9), ENOENT);
    EXPECT_ERR(listxattr("file", value, 2), ERANGE);
    EXPECT_ERR(fgetxattr(open("file", O_PATH), "user.a", value, 9), EBADF);
}
