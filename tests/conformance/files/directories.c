// Making, listing, entering and removing directories.
#include "files.h"

static char buffer[PAGE];

CASE(mkdir) {
    MUST(symlink("missing", "dangling"));
    EXPECT(SYS(mkdir, "one//", 07777), 0);
    EXPECT(status_of("one").st_mode, S_IFDIR | 01755);
    EXPECT(mkdirat(open("one", O_PATH), "two", 0700), 0);
    RECORD(status_of("one").st_nlink);
    EXPECT_ERR(mkdir("one", 0755), EEXIST);
    EXPECT_ERR(mkdir("one/..", 0755), EEXIST);
    EXPECT_ERR(mkdir("/", 0755), EEXIST);
    EXPECT_ERR(mkdir("/usr", 0755), EEXIST);
    EXPECT_ERR(mkdir("/usr/bin", 0755), EEXIST);
    EXPECT_ERR(mkdir("dangling/", 0755), EEXIST);
    EXPECT_ERR(mkdir("missing/new", 0755), ENOENT);
    EXPECT_ERR(mkdir("", 0755), ENOENT);
    EXPECT_ERR(mkdirat(BAD_FD, "new", 0755), EBADF);
}

CASE(rmdir) {
    new_directory("directory");
    write_file("directory/file", "");
    MUST(symlink("directory", "link"));
    EXPECT_ERR(rmdir("directory"), ENOTEMPTY);
    EXPECT_ERR(rmdir("directory/file"), ENOTDIR);
    MUST(unlink("directory/file"));
    EXPECT_ERR(rmdir("directory/."), EINVAL);
    EXPECT_ERR(rmdir("directory/.."), ENOTEMPTY);
    EXPECT_ERR(rmdir("link"), ENOTDIR);
    EXPECT_ERR(rmdir("link/"), ENOTDIR);
    EXPECT_ERR(rmdir("/"), EBUSY);
    EXPECT(unlinkat(AT_FDCWD, "directory/", AT_REMOVEDIR), 0);
    EXPECT_ERR(rmdir("directory"), ENOENT);
}

CASE(getdents64_gives_types_and_inodes) {
    new_directory("directory");
    write_file("file", "");
    MUST(symlink("file", "link") + mkfifo("fifo", 0600));
    int fd = MUST(open(".", O_RDONLY)), count = 0;
    long len = MUST(getdents64(fd, buffer, sizeof buffer));
    for (struct dirent64 *entry = (void *)buffer; (char *)entry < buffer + len; entry = (void *)((char *)entry + entry->d_reclen)) {
        count++;
        if (strcmp(entry->d_name, "..") == 0) continue;
        struct stat status = status_of(entry->d_name);
        ASSERT(entry->d_reclen % 8 == 0 && entry->d_ino == status.st_ino && entry->d_type == IFTODT(status.st_mode));
    }
    EXPECT(count, 6);
    EXPECT(getdents64(fd, buffer, sizeof buffer), 0);
    EXPECT(lseek(fd, 0, SEEK_SET), 0);
    EXPECT(getdents64(fd, buffer, sizeof buffer), len);
}

CASE(the_old_getdents_puts_the_type_last) {
    EXPECT(SYS(getdents, open(".", O_RDONLY), buffer, sizeof buffer), 48);
    EXPECT(buffer[18], '.');
    EXPECT(buffer[23], DT_DIR);
}

CASE(getdents_errors) {
    int fd = new_directory("directory");
    EXPECT_ERR(SYS(getdents64, fd, buffer, 8), EINVAL);
    EXPECT_ERR(SYS(getdents64, fd, bad_pointer(), PAGE), EFAULT);
    EXPECT(SYS(getdents64, fd, buffer, PAGE), 48);
    EXPECT_ERR(SYS(getdents64, open_with("file", ""), buffer, PAGE), ENOTDIR);
    EXPECT_ERR(SYS(getdents64, open(".", O_PATH), buffer, PAGE), EBADF);
    MUST(rmdir("directory"));
    EXPECT_ERR(SYS(getdents64, fd, buffer, PAGE), ENOENT);
}

CASE(a_large_directory_lists_each_name_once_while_it_is_emptied) {
    enum { FILES = 300 };
    for (int i = 0; i < FILES; i++) MUST(symlink("x", format("%03d", i)));
    int fd = MUST(open(".", O_RDONLY)), removed = 0;
    struct dirent64 *entry = (void *)buffer;
    // There is room for one entry at a time.
    while (MUST(getdents64(fd, buffer, 40)))
        if (entry->d_name[0] != '.') removed += MUST(unlink(entry->d_name)) == 0;
    EXPECT(removed, FILES);
}

static void expect_seekable(const char *path) {
    DIR *directory = opendir(path);
    ASSERT(directory && readdir(directory) && readdir(directory));
    long position = telldir(directory);
    char *third = strdup(readdir(directory)->d_name);
    while (readdir(directory)) {}
    seekdir(directory, position);
    EXPECT_STR(readdir(directory)->d_name, third);
}

CASE(positions_can_be_returned_to) {
    for (int i = 0; i < 5; i++) write_file(format("%d", i), "");
    expect_seekable(".");
    expect_seekable("/");
    expect_seekable("/dev");
    expect_seekable("/proc/self");
}

CASE(the_working_directory) {
    char *start = getcwd(NULL, 0), *inner = absolute("inner");
    int here = MUST(open(".", O_RDONLY)), file = open_with("file", "");
    new_directory("inner");
    MUST(symlink("inner", "link"));
    EXPECT(chdir("link"), 0);
    EXPECT(SYS(getcwd, buffer, sizeof buffer), strlen(inner) + 1);
    EXPECT_STR(buffer, inner);
    EXPECT_STR(link_target("/proc/self/cwd"), inner);
    EXPECT_ERR(SYS(getcwd, buffer, strlen(inner)), ERANGE);
    EXPECT_ERR(SYS(getcwd, bad_pointer(), PAGE), EFAULT);
    EXPECT(chdir("/.."), 0);
    EXPECT_STR(getcwd(NULL, 0), "/");
    EXPECT(fchdir(here), 0);
    EXPECT_ERR(chdir("file"), ENOTDIR);
    EXPECT_ERR(chdir(""), ENOENT);
    EXPECT_ERR(fchdir(file), ENOTDIR);
    EXPECT_ERR(fchdir(AT_FDCWD), EBADF);
    EXPECT_STR(getcwd(NULL, 0), start);
}

CASE(chroot_checks_its_path_before_the_capability) {
    open_with("file", "");
    MUST(mkdir("closed", 0600) + symlink("loop", "loop"));
    EXPECT_ERR(chroot("missing"), ENOENT);
    EXPECT_ERR(chroot("file"), ENOTDIR);
    EXPECT_ERR(chroot("loop"), ELOOP);
    EXPECT_ERR(chroot("closed"), EACCES);
    EXPECT_ERR(SYS(chroot, bad_pointer()), EFAULT);
    EXPECT_ERR(chroot("."), EPERM);
}

CASE(an_open_directory_follows_a_rename) {
    int top = MUST(open(".", O_RDONLY)), moved = new_directory("old");
    char *want = absolute("parent/new");
    new_directory("parent");
    write_file("parent/sibling", "text");
    MUST(chdir("old"));
    EXPECT(IN_CHILD(MUST(renameat(top, "old", top, "parent/new"))), EXITED(0));
    EXPECT_STR(getcwd(NULL, 0), want);
    EXPECT_STR(read_file("../sibling"), "text");
    EXPECT_OK(openat(moved, "../sibling", O_RDONLY));
    EXPECT(mkdirat(moved, "inside", 0755), 0);
    EXPECT_STR(listing(want), ". .. inside ");
}

CASE(a_removed_working_directory) {
    char *start = getcwd(NULL, 0), *gone = absolute("gone");
    new_directory("gone");
    MUST(chdir("gone") + rmdir(gone) + mkdir(gone, 0755));
    EXPECT_ERR(SYS(getcwd, buffer, sizeof buffer), ENOENT);
    EXPECT_ERR(open("new", O_CREAT, 0644), ENOENT);
    EXPECT(status_of(".").st_nlink, 0);
    EXPECT(chdir(".."), 0);
    EXPECT_STR(getcwd(NULL, 0), start);
}
