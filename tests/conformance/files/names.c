// link, symlink, unlink, rename and mknod.
#include "files.h"

CASE(hard_links) {
    int directory = new_directory("directory");
    write_file("file", "text");
    EXPECT(SYS(link, "file", "second"), 0);
    EXPECT(linkat(AT_FDCWD, "second", directory, "third", 0), 0);
    EXPECT(status_of("file").st_nlink, 3);
    EXPECT_TRUE(same_file("file", "directory/third"));
    EXPECT(SYS(unlink, "file"), 0);
    EXPECT(unlinkat(directory, "third", 0), 0);
    EXPECT(status_of("second").st_nlink, 1);
    EXPECT_STR(read_file("second"), "text");
}

CASE(a_hard_link_follows_a_symlink_only_when_asked) {
    write_file("file", "");
    MUST(symlink(absolute("file"), "link"));
    EXPECT(link("link", "to_link"), 0);
    EXPECT_TRUE(S_ISLNK(status_of("to_link").st_mode));
    EXPECT(linkat(AT_FDCWD, "link", AT_FDCWD, "to_file", AT_SYMLINK_FOLLOW), 0);
    EXPECT(status_of("to_file").st_ino, status_of("file").st_ino);
    NEEDS(linux_is_at_least(6, 10));
    RECORD(linkat(open("file", O_PATH), "", AT_FDCWD, "by_fd", AT_EMPTY_PATH));
}

CASE(link_errors) {
    write_file("file", "");
    new_directory("directory");
    EXPECT_ERR(link("file", "directory"), EEXIST);
    EXPECT_ERR(link("missing", "file"), ENOENT);
    EXPECT_ERR(link("directory", "new"), EPERM);
    EXPECT_ERR(link("file", "new/"), ENOENT);
    EXPECT_ERR(link("file/", "new"), ENOTDIR);
    EXPECT_ERR(link("/proc/self/status", "new"), EXDEV);
    EXPECT_ERR(linkat(AT_FDCWD, "file", AT_FDCWD, "new", AT_SYMLINK_NOFOLLOW), EINVAL);
    EXPECT_ERR(linkat(AT_FDCWD, "file", BAD_FD, "new", 0), EBADF);
}

CASE(a_symlink_keeps_its_text) {
    char text[8] = "-------";
    int directory = new_directory("directory");
    EXPECT(SYS(symlink, "/a//../b/", "link"), 0);
    EXPECT_STR(link_target("link"), "/a//../b/");
    EXPECT(SYS(readlink, "link", text, 2), 2);
    EXPECT(symlinkat("\xff", directory, "odd"), 0);
    EXPECT(readlinkat(directory, "odd", text + 3, 4), 1);
    EXPECT_STR(text, "/a-\xff---");
    EXPECT(symlink(repeated('x', 1000), "long"), 0);
    EXPECT(status_of("long").st_size, 1000);
}

CASE(symlink_errors) {
    char text[8];
    MUST(symlink("missing", "link"));
    EXPECT_ERR(symlink("x", "link"), EEXIST);
    EXPECT_ERR(symlink("", "new"), ENOENT);
    EXPECT_ERR(symlink("x", "new/"), ENOENT);
    EXPECT_ERR(symlink(repeated('x', PATH_MAX), "new"), ENAMETOOLONG);
    EXPECT_ERR(SYS(symlink, bad_pointer(), "new"), EFAULT);
    EXPECT_ERR(readlink(".", text, 8), EINVAL);
    EXPECT_ERR(readlink("missing", text, 8), ENOENT);
    EXPECT_ERR(readlink("", text, 8), ENOENT);
    EXPECT_ERR(SYS(readlink, "link", text, 0), EINVAL);
    EXPECT_ERR(SYS(readlink, "link", text, -1), EINVAL);
    EXPECT_ERR(SYS(readlink, "link", bad_pointer(), 8), EFAULT);
}

CASE(unlink) {
    write_file("file", "");
    new_directory("directory");
    MUST(symlink("directory", "link"));
    EXPECT_ERR(unlink("directory"), EISDIR);
    EXPECT_ERR(unlink("."), EISDIR);
    EXPECT_ERR(unlink("file/"), ENOTDIR);
    EXPECT_ERR(unlink("link/"), ENOTDIR);
    EXPECT_ERR(unlink("missing"), ENOENT);
    EXPECT_ERR(unlinkat(AT_FDCWD, "file", 1), EINVAL);
    EXPECT(unlink("link"), 0);
    EXPECT_STR(listing("."), ". .. directory file ");
}

CASE(rename_replaces) {
    int old = open_with("target", "old"), directory = new_directory("directory");
    write_file("source", "new");
    EXPECT(SYS(rename, "source", "target"), 0);
    EXPECT(status_of_fd(old).st_nlink, 0);
    EXPECT(SYS(renameat, AT_FDCWD, "target", directory, "file"), 0);
    new_directory("empty");
    EXPECT(rename("directory/", "empty/"), 0);
    MUST(symlink("empty/file", "link") + symlink("empty", "other"));
    EXPECT(rename("link", "other"), 0);
    EXPECT_STR(read_file("other"), "new");
    EXPECT_STR(listing("."), ". .. empty other ");
}

CASE(renaming_to_the_same_file_does_nothing) {
    write_file("one", "");
    MUST(link("one", "two"));
    EXPECT(rename("one", "one"), 0);
    EXPECT(rename("one", "two"), 0);
    EXPECT_STR(listing("."), ". .. one two ");
}

CASE(rename_errors) {
    write_file("file", "");
    new_directory("empty"), new_directory("full"), new_directory("full/inner");
    EXPECT_ERR(rename("missing", "new"), ENOENT);
    EXPECT_ERR(rename("file", "missing/new"), ENOENT);
    EXPECT_ERR(rename("file", "empty"), EISDIR);
    EXPECT_ERR(rename("empty", "file"), ENOTDIR);
    EXPECT_ERR(rename("file", "new/"), ENOTDIR);
    EXPECT_ERR(rename("empty", "full"), ENOTEMPTY);
    EXPECT_ERR(rename("full", "full/inner/new"), EINVAL);
    EXPECT_ERR(rename("empty/.", "new"), EBUSY);
    EXPECT_ERR(rename("empty", "full/inner/.."), EBUSY);
    EXPECT_ERR(rename("file", "/proc/new"), EXDEV);
    EXPECT_ERR(SYS(rename, "file", bad_pointer()), EFAULT);
}

static int rename_with(const char *from, const char *to, int flags) { return SYS(renameat2, AT_FDCWD, from, AT_FDCWD, to, flags); }

CASE(renameat2_flags) {
    write_file("one", "text");
    new_directory("two");
    EXPECT_ERR(rename_with("one", "two", RENAME_NOREPLACE), EEXIST);
    EXPECT(rename_with("one", "two", RENAME_EXCHANGE), 0);
    EXPECT_TRUE(S_ISDIR(status_of("one").st_mode));
    EXPECT_ERR(rename_with("two", "three", RENAME_EXCHANGE), ENOENT);
    EXPECT(rename_with("two", "three", RENAME_NOREPLACE), 0);
    EXPECT_STR(read_file("three"), "text");
    EXPECT_ERR(rename_with("one", "three", RENAME_EXCHANGE | RENAME_NOREPLACE), EINVAL);
    EXPECT_ERR(rename_with("one", "four", 8), EINVAL);
}

CASE(mknod) {
    EXPECT(SYS(mknod, "file", 0666, 0), 0);
    EXPECT(SYS(mknod, "fifo", S_IFIFO | 0666, 0), 0);
    EXPECT(mknodat(open(".", O_PATH), "socket", S_IFSOCK | 0600, 0), 0);
    EXPECT(status_of("file").st_mode, S_IFREG | 0644);
    EXPECT(status_of("fifo").st_mode, S_IFIFO | 0644);
    EXPECT(status_of("socket").st_mode, S_IFSOCK | 0600);
    EXPECT_ERR(open("socket", O_RDONLY), ENXIO);
    EXPECT_ERR(SYS(mknod, "file", S_IFIFO, 0), EEXIST);
    EXPECT_ERR(SYS(mknod, "new", S_IFDIR, 0), EPERM);
    EXPECT_ERR(SYS(mknod, "new", S_IFLNK, 0), EINVAL);
}
