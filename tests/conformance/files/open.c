// open, creat, openat and openat2.
#include "files.h"

#include <linux/openat2.h>

#define LARGEFILE 0100000

CASE(access_modes) {
    write_file("file", "text");
    char byte;
    for (int mode = 0; mode <= 3; mode++) {
        int fd = EXPECT_OK(SYS(open, "file", mode));
        EXPECT(fcntl(fd, F_GETFL), mode | LARGEFILE);
        if (mode == O_RDONLY || mode == O_RDWR) EXPECT(read(fd, &byte, 1), 1);
        else EXPECT_ERR(read(fd, &byte, 1), EBADF);
        if (mode == O_WRONLY || mode == O_RDWR) EXPECT(write(fd, "x", 1), 1);
        else EXPECT_ERR(write(fd, "x", 1), EBADF);
    }
}

CASE(the_lowest_free_fd_is_used) {
    EXPECT(open(".", O_RDONLY), 3);
    EXPECT_ERR(open("missing", O_RDONLY), ENOENT);
    EXPECT(open(".", O_RDONLY), 4);
    MUST(close(3) + close(0));
    EXPECT(open(".", O_RDONLY), 0);
    EXPECT(open(".", O_RDONLY), 3);
}

CASE(creating) {
    EXPECT_OK(open("file", O_RDONLY | O_CREAT | O_EXCL, 0777));
    EXPECT(status_of("file").st_mode, S_IFREG | 0755);
    EXPECT_ERR(open("file", O_RDONLY | O_CREAT | O_EXCL, 0), EEXIST);
    EXPECT_OK(open("file", O_RDONLY | O_CREAT, 0));
    EXPECT(status_of("file").st_mode, S_IFREG | 0755);
    EXPECT(write(open("locked", O_WRONLY | O_CREAT, 0), "x", 1), 1);
    EXPECT(umask(01000), 022);
    EXPECT(umask(0), 0);
    EXPECT(fcntl(SYS(creat, "all", S_IFDIR | 01666), F_GETFL), O_WRONLY | LARGEFILE);
    EXPECT(status_of("all").st_mode, S_IFREG | 01666);
    EXPECT_ERR(open("missing/file", O_CREAT, 0), ENOENT);
    EXPECT_ERR(open("new/", O_CREAT, 0), EISDIR);
    EXPECT_ERR(open(".", O_CREAT, 0), EISDIR);
    EXPECT_ERR(open(".", O_CREAT | O_EXCL, 0), EEXIST);
}

CASE(creating_through_a_dangling_link) {
    MUST(symlink("target", "link"));
    EXPECT_ERR(open("link", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_ERR(open("link", O_CREAT | O_NOFOLLOW, 0644), ELOOP);
    EXPECT_OK(open("link", O_CREAT, 0644));
    EXPECT_TRUE(exists("target"));
    MUST(symlink(absolute("far"), "absolute"));
    EXPECT_OK(open("absolute", O_CREAT, 0644));
    EXPECT_TRUE(exists("far"));
}

CASE(truncating_and_appending) {
    write_file("file", "old");
    int first = MUST(open("file", O_WRONLY | O_TRUNC | O_APPEND)), second = MUST(open("file", O_WRONLY | O_APPEND));
    MUST(write(first, "a", 1) + write(second, "b", 1) + lseek(first, 0, SEEK_SET) + write(first, "c", 1));
    EXPECT(lseek(first, 0, SEEK_CUR), 3);
    EXPECT(pwrite(first, "d", 1, 0), 1);
    EXPECT_STR(read_file("file"), "abcd");
    EXPECT_OK(open("file", O_RDONLY | O_TRUNC));
    EXPECT_STR(read_file("file"), "");
}

CASE(which_flags_the_file_keeps) {
    write_file("file", "");
    int kept[] = {O_APPEND, O_NONBLOCK, O_SYNC, O_DSYNC, O_NOATIME, O_NOFOLLOW, O_ASYNC};
    int dropped[] = {O_CREAT, O_TRUNC, O_NOCTTY, O_EXCL, O_CLOEXEC, 1 << 30};
    for (size_t i = 0; i < COUNT(kept); i++) EXPECT(fcntl(open("file", kept[i]), F_GETFL), kept[i] | LARGEFILE);
    for (size_t i = 0; i < COUNT(dropped); i++) EXPECT(fcntl(open("file", dropped[i], 0), F_GETFL), LARGEFILE);
    EXPECT(fcntl(open(".", O_DIRECTORY), F_GETFL), O_DIRECTORY | LARGEFILE);
    EXPECT(fcntl(open("file", O_CLOEXEC), F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(open("file", 0), F_GETFD), 0);
    RECORD(fcntl(open("file", O_DIRECT), F_GETFL));
}

CASE(directories_and_links) {
    write_file("file", "");
    MUST(symlink(".", "link"));
    EXPECT_ERR(open(".", O_WRONLY), EISDIR);
    EXPECT_ERR(open(".", O_RDONLY | O_TRUNC), EISDIR);
    EXPECT_ERR(open("file", O_DIRECTORY), ENOTDIR);
    EXPECT_ERR(open("link", O_NOFOLLOW), ELOOP);
    EXPECT_ERR(open("link", O_NOFOLLOW | O_DIRECTORY), ENOTDIR);
    EXPECT_OK(open("link/", O_NOFOLLOW));
    EXPECT_OK(open("link/file", O_NOFOLLOW));
    RECORD(open("new", O_CREAT | O_DIRECTORY, 0644));
}

CASE(o_path) {
    write_file("file", "text");
    MUST(symlink("file", "link"));
    int fd = EXPECT_OK(open("file", O_PATH | O_RDWR | O_TRUNC | O_APPEND));
    char text[9] = {0};
    EXPECT(fcntl(fd, F_GETFL), O_PATH);
    EXPECT(status_of_fd(dup(fd)).st_size, 4);
    EXPECT_ERR(read(fd, text, 1), EBADF);
    EXPECT_ERR(lseek(fd, 0, SEEK_SET), EBADF);
    EXPECT_ERR(fchmod(fd, 0600), EBADF);
    EXPECT_ERR(fchown(fd, -1, -1), EBADF);
    EXPECT_ERR(fsync(fd), EBADF);
    EXPECT_ERR(fcntl(fd, F_SETFL, 0), EBADF);
    EXPECT_ERR(open("missing", O_PATH | O_CREAT, 0644), ENOENT);
    int link = EXPECT_OK(open("link", O_PATH | O_NOFOLLOW));
    EXPECT(status_of_fd(link).st_mode, S_IFLNK | 0777);
    EXPECT(readlinkat(link, "", text, 8), 4);
    EXPECT_OK(openat(open(".", O_PATH), "file", O_RDONLY));
    EXPECT(fchdir(open(".", O_PATH)), 0);
}

CASE(o_tmpfile) {
    int fd = EXPECT_OK(open(".", O_TMPFILE | O_RDWR, 0666));
    EXPECT(write(fd, "text", 4), 4);
    EXPECT(status_of_fd(fd).st_nlink, 0);
    EXPECT(status_of_fd(fd).st_mode, S_IFREG | 0644);
    EXPECT_STR(listing("."), ". .. ");
    EXPECT(linkat(AT_FDCWD, format("/proc/self/fd/%d", fd), AT_FDCWD, "named", AT_SYMLINK_FOLLOW), 0);
    EXPECT_STR(read_file("named"), "text");
    fd = EXPECT_OK(open(".", O_TMPFILE | O_WRONLY | O_EXCL, 0600));
    EXPECT_ERR(linkat(AT_FDCWD, format("/proc/self/fd/%d", fd), AT_FDCWD, "never", AT_SYMLINK_FOLLOW), ENOENT);
    EXPECT_ERR(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
    EXPECT_ERR(open("named", O_TMPFILE | O_RDWR, 0600), ENOTDIR);
}

CASE(the_directory_of_openat) {
    int directory = new_directory("directory"), file = open_with("directory/file", "");
    EXPECT_OK(openat(directory, "file", O_RDONLY));
    EXPECT_OK(openat(directory, "../directory/file", O_RDONLY));
    EXPECT_ERR(openat(directory, "", O_RDONLY), ENOENT);
    EXPECT_ERR(openat(file, "file", O_RDONLY), ENOTDIR);
    EXPECT_ERR(openat(file, ".", O_RDONLY), ENOTDIR);
    EXPECT_ERR(openat(BAD_FD, "file", O_RDONLY), EBADF);
    EXPECT_OK(openat(BAD_FD, absolute("directory/file"), O_RDONLY));
}

static int open2(int directory, const char *path, uint64_t flags, uint64_t mode, uint64_t resolve) {
    return SYS(openat2, directory, path, (&(struct open_how){flags, mode, resolve}), sizeof(struct open_how));
}

CASE(openat2_checks_its_arguments) {
    uint64_t how[4] = {0};
    EXPECT_OK(SYS(openat2, AT_FDCWD, ".", how, 32));
    how[3] = 1;
    EXPECT_ERR(SYS(openat2, AT_FDCWD, ".", how, 32), E2BIG);
    EXPECT_ERR(SYS(openat2, AT_FDCWD, ".", how, 16), EINVAL);
    EXPECT_ERR(SYS(openat2, AT_FDCWD, ".", bad_pointer(), 24), EFAULT);
    EXPECT_ERR(open2(AT_FDCWD, ".", 1UL << 60, 0, 0), EINVAL);
    EXPECT_ERR(open2(AT_FDCWD, ".", O_RDONLY, 0644, 0), EINVAL);
    EXPECT_ERR(open2(AT_FDCWD, "new", O_CREAT, 010000, 0), EINVAL);
    EXPECT_ERR(open2(AT_FDCWD, ".", O_PATH | O_RDWR, 0, 0), EINVAL);
    EXPECT_ERR(open2(AT_FDCWD, ".", 0, 0, 1UL << 60), EINVAL);
    EXPECT_ERR(open2(AT_FDCWD, ".", 0, 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
}

// A rename anywhere on the machine can make a confined `..` fail with EAGAIN.
static int resolve(int directory, const char *path, uint64_t how) {
    int fd;
    WAIT_UNTIL((fd = open2(directory, path, O_RDONLY, 0, how)) >= 0 || errno != EAGAIN);
    return fd;
}

CASE(openat2_limits_resolution) {
    int top = new_directory("top");
    new_directory("top/below");
    write_file("top/file", "");
    MUST(symlink("file", "top/relative") + symlink("/file", "top/absolute"));
    EXPECT_OK(resolve(top, "below/../relative", RESOLVE_BENEATH));
    EXPECT_ERR(resolve(top, "../top/file", RESOLVE_BENEATH), EXDEV);
    EXPECT_ERR(resolve(top, "absolute", RESOLVE_BENEATH), EXDEV);
    EXPECT_ERR(resolve(top, "/", RESOLVE_BENEATH), EXDEV);
    EXPECT_OK(resolve(top, "absolute", RESOLVE_IN_ROOT));
    EXPECT_OK(resolve(top, "/../../file", RESOLVE_IN_ROOT));
    EXPECT_ERR(resolve(top, "relative", RESOLVE_NO_SYMLINKS), ELOOP);
    EXPECT_OK(resolve(top, "relative", RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV));
    EXPECT_ERR(resolve(top, "/proc/self/cwd", RESOLVE_NO_MAGICLINKS), ELOOP);
    EXPECT_ERR(resolve(top, "/proc/self", RESOLVE_NO_XDEV), EXDEV);
}
