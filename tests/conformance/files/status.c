// stat, statx, statfs and access.
#include "files.h"

#include <sys/sysmacros.h>
#include <sys/vfs.h>

CASE(the_stat_calls_agree) {
    int fd = open_with("file", "abc");
    struct stat first, other;
    EXPECT(SYS(stat, "file", &first), 0);
    EXPECT(first.st_mode, S_IFREG | 0644);
    EXPECT(first.st_size, 3);
    EXPECT(first.st_nlink, 1);
    EXPECT(first.st_uid, getuid());
    EXPECT(first.st_gid, getgid());
    EXPECT(first.st_rdev, 0);
    EXPECT(first.st_dev, status_of(".").st_dev);
    EXPECT_TRUE(first.st_ino != status_of(".").st_ino);
    EXPECT_TRUE(labs(time(NULL) - first.st_mtime) < 100);
    RECORD(first.st_blksize);
    EXPECT(SYS(lstat, "file", &other) || memcmp(&first, &other, sizeof first), 0);
    EXPECT(SYS(fstat, fd, &other) || memcmp(&first, &other, sizeof first), 0);
    EXPECT(SYS(newfstatat, fd, "", &other, AT_EMPTY_PATH) || memcmp(&first, &other, sizeof first), 0);
}

CASE(links_are_followed_unless_asked) {
    write_file("file", "abc");
    MUST(symlink("./file", "link") + symlink("missing", "dangling"));
    struct stat status;
    EXPECT(SYS(stat, "link", &status) + status.st_size, 3);
    EXPECT(SYS(lstat, "link", &status) + status.st_size, 6);
    EXPECT(fstatat(AT_FDCWD, "dangling", &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT), 0);
    EXPECT(status.st_mode, S_IFLNK | 0777);
    EXPECT_ERR(SYS(stat, "dangling", &status), ENOENT);
}

CASE(stat_errors) {
    struct stat status;
    EXPECT_ERR(SYS(stat, "", &status), ENOENT);
    EXPECT_ERR(SYS(stat, bad_pointer(), &status), EFAULT);
    EXPECT_ERR(SYS(stat, ".", bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(stat, "missing", bad_pointer()), ENOENT);
    EXPECT_ERR(SYS(fstat, BAD_FD, bad_pointer()), EBADF);
    EXPECT_ERR(SYS(fstat, AT_FDCWD, &status), EBADF);
    EXPECT_ERR(SYS(newfstatat, AT_FDCWD, ".", &status, 1), EINVAL);
    EXPECT_ERR(SYS(newfstatat, 0, "", &status, 0), ENOENT);
    EXPECT(SYS(newfstatat, AT_FDCWD, "", &status, AT_EMPTY_PATH), 0);
    EXPECT(status.st_ino, status_of(".").st_ino);
    NEEDS(linux_is_at_least(6, 11));
    RECORD(SYS(newfstatat, 0, NULL, &status, AT_EMPTY_PATH));
}

CASE(statx_agrees_with_stat) {
    int fd = open_with("file", "abc");
    MUST(symlink("file", "link"));
    struct stat want = status_of("file");
    struct statx got;
    EXPECT(SYS(statx, AT_FDCWD, "link", 0, STATX_BASIC_STATS | STATX_BTIME, &got), 0);
    EXPECT(got.stx_mask & STATX_BASIC_STATS, STATX_BASIC_STATS);
    EXPECT_TRUE(got.stx_ino == want.st_ino && makedev(got.stx_dev_major, got.stx_dev_minor) == want.st_dev);
    EXPECT_TRUE(got.stx_mode == want.st_mode && got.stx_size == 3 && got.stx_nlink == 1);
    EXPECT_TRUE(got.stx_uid == getuid() && got.stx_gid == getgid());
    EXPECT_TRUE(got.stx_mtime.tv_sec == want.st_mtime && got.stx_mtime.tv_nsec == want.st_mtim.tv_nsec);
    RECORD(got.stx_mask & STATX_BTIME);
    EXPECT(SYS(statx, AT_FDCWD, "link", AT_SYMLINK_NOFOLLOW, STATX_TYPE, &got), 0);
    EXPECT_TRUE(S_ISLNK(got.stx_mode));
    EXPECT(SYS(statx, fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &got), 0);
    EXPECT(got.stx_ino, want.st_ino);
}

CASE(statx_errors) {
    struct statx got;
    EXPECT_ERR(SYS(statx, AT_FDCWD, ".", AT_STATX_FORCE_SYNC | AT_STATX_DONT_SYNC, 0, &got), EINVAL);
    EXPECT_ERR(SYS(statx, AT_FDCWD, ".", 1, 0, &got), EINVAL);
    EXPECT_ERR(SYS(statx, AT_FDCWD, ".", 0, STATX__RESERVED, &got), EINVAL);
    EXPECT_ERR(SYS(statx, AT_FDCWD, ".", 0, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(statx, BAD_FD, "file", 0, 0, &got), EBADF);
    // Rust's standard library probes for statx in this way.
    EXPECT_ERR(SYS(statx, 0, NULL, 0, STATX_ALL, NULL), EFAULT);
}

CASE(statfs) {
    struct statfs by_path, by_fd;
    EXPECT(statfs(".", &by_path), 0);
    EXPECT(fstatfs(open(".", O_PATH), &by_fd), 0);
    EXPECT(by_fd.f_type, by_path.f_type);
    RECORD(by_path.f_type);
    RECORD(by_path.f_bsize);
    RECORD(by_path.f_namelen);
    EXPECT(statfs("/proc/self", &by_path) + by_path.f_type, 0x9fa0);
    EXPECT(statfs("/dev/shm", &by_path) + by_path.f_type, 0x01021994);
    EXPECT_ERR(statfs("missing", &by_path), ENOENT);
    EXPECT_ERR(statfs(".", bad_pointer()), EFAULT);
    EXPECT_ERR(fstatfs(BAD_FD, &by_fd), EBADF);
}

CASE(access) {
    int fd = open_with("file", "");
    MUST(symlink("missing", "dangling"));
    EXPECT(SYS(access, "file", R_OK | W_OK), 0);
    EXPECT_ERR(SYS(access, "file", X_OK), EACCES);
    EXPECT_ERR(SYS(access, "file", 8), EINVAL);
    EXPECT_ERR(SYS(access, "dangling", F_OK), ENOENT);
    // The older call has no flags.
    EXPECT(SYS(faccessat, AT_FDCWD, ".", X_OK, -1), 0);
    EXPECT(SYS(faccessat2, AT_FDCWD, "dangling", F_OK, AT_SYMLINK_NOFOLLOW), 0);
    EXPECT(SYS(faccessat2, fd, "", W_OK, AT_EMPTY_PATH | AT_EACCESS), 0);
    EXPECT_ERR(SYS(faccessat2, AT_FDCWD, "file", F_OK, 1), EINVAL);
    EXPECT_ERR(SYS(faccessat2, BAD_FD, "file", F_OK, 0), EBADF);
}
