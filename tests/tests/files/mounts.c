// What mounts do to the file calls. main.rs lays out the working directory, and runs each case as
// the guest's root. The results are those of Linux with bind mounts.
#include "files/files.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

CASE(a_read_only_mount_refuses_changes_by_path) {
    EXPECT_ERR(open("ro/file", O_WRONLY), EROFS);
    EXPECT_ERR(open("ro/file", O_RDONLY | O_TRUNC), EROFS);
    EXPECT_ERR(open("ro/new", O_RDONLY | O_CREAT, 0644), EROFS);
    EXPECT_ERR(open("ro", O_TMPFILE | O_RDWR, 0644), EROFS);
    EXPECT_ERR(mkdir("ro/new", 0755), EROFS);
    EXPECT_ERR(mkfifo("ro/new", 0644), EROFS);
    EXPECT_ERR(symlink("file", "ro/new"), EROFS);
    EXPECT_ERR(link("ro/file", "ro/new"), EROFS);
    EXPECT_ERR(unlink("ro/file"), EROFS);
    EXPECT_ERR(unlink("ro/missing"), EROFS);
    EXPECT_ERR(rmdir("ro/directory"), EROFS);
    EXPECT_ERR(rename("ro/file", "ro/new"), EROFS);
    EXPECT_ERR(chmod("ro/file", 0600), EROFS);
    EXPECT_ERR(chown("ro/file", 0, 0), EROFS);
    EXPECT_ERR(utimensat(AT_FDCWD, "ro/file", NULL, 0), EROFS);
    EXPECT_ERR(truncate("ro/file", 0), EROFS);
    EXPECT_ERR(setxattr("ro/file", "user.a", "", 0, 0), EROFS);
    EXPECT_ERR(removexattr("ro/file", "user.a"), EROFS);
    EXPECT_ERR(access("ro/file", W_OK), EROFS);
    EXPECT_STR(read_file("ro/file"), "text");
}

CASE(a_read_only_mount_refuses_changes_by_fd) {
    int fd = MUST(open("ro/file", O_RDONLY)), directory = MUST(open("ro/directory", O_RDONLY));
    EXPECT_ERR(fchmod(fd, 0600), EROFS);
    EXPECT_ERR(fchown(fd, 0, 0), EROFS);
    EXPECT_ERR(futimens(fd, NULL), EROFS);
    EXPECT_ERR(fsetxattr(fd, "user.a", "", 0, 0), EROFS);
    EXPECT_ERR(ioctl(fd, FS_IOC_SETFLAGS, &(int){0}), EROFS);
    EXPECT_ERR(open(format("/proc/self/fd/%d", fd), O_RDWR), EROFS);
    EXPECT_ERR(mkdirat(directory, "new", 0755), EROFS);
    EXPECT_ERR(linkat(AT_FDCWD, format("/proc/self/fd/%d", fd), AT_FDCWD, "new", AT_SYMLINK_FOLLOW), EXDEV);
    MUST(fchdir(directory));
    EXPECT_ERR(creat("../new", 0644), EROFS);
}

CASE(a_read_only_mount_reports_other_errors_first) {
    struct statvfs status;
    EXPECT_ERR(mkdir("ro/directory", 0755), EEXIST);
    EXPECT_ERR(mkdir("ro/missing/new", 0755), ENOENT);
    EXPECT_ERR(open("ro/file", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_ERR(open("ro/directory", O_WRONLY), EISDIR);
    EXPECT_ERR(truncate("ro/directory", 0), EISDIR);
    EXPECT_ERR(chmod("ro/missing", 0600), ENOENT);
    EXPECT_OK(open("ro/file", O_RDONLY | O_CREAT, 0644));
    EXPECT_TRUE(statvfs("ro/file", &status) == 0 && status.f_flag & ST_RDONLY);
    EXPECT_TRUE(statvfs("rw", &status) == 0 && !(status.f_flag & ST_RDONLY));
}

CASE(a_link_obeys_the_mount_that_it_leads_to) {
    MUST(symlink("../ro/file", "rw/link"));
    MUST(symlink(absolute("ro/new"), "rw/dangling"));
    EXPECT_ERR(open("rw/link", O_WRONLY), EROFS);
    EXPECT_ERR(creat("rw/dangling", 0644), EROFS);
    EXPECT_OK(creat("ro/outward", 0644));
    EXPECT_TRUE(exists("rw/made"));
}

CASE(names_do_not_cross_mounts) {
    write_file("file", "");
    EXPECT_ERR(rename("file", "rw/file"), EXDEV);
    EXPECT_ERR(link("file", "rw/file"), EXDEV);
    EXPECT_ERR(rename("ro/file", "new"), EXDEV);
}

CASE(mount_points_stay) {
    MUST(mkdir("empty", 0755));
    write_file("file", "");
    EXPECT_ERR(mkdir("rw", 0755), EEXIST);
    EXPECT_ERR(rmdir("rw"), EBUSY);
    EXPECT_ERR(unlink("rw"), EISDIR);
    EXPECT_ERR(unlink("single"), EBUSY);
    EXPECT_ERR(rmdir("single"), ENOTDIR);
    EXPECT_ERR(rmdir("way"), ENOTEMPTY);
    EXPECT_ERR(rename("rw", "new"), EBUSY);
    EXPECT_ERR(rename("empty", "rw"), EBUSY);
    EXPECT_ERR(rename("file", "single"), EBUSY);
    EXPECT_STR(read_file("single"), "text");
}

CASE(listings_show_mount_points) {
    EXPECT_STR(listing("."), ". .. ro rw single way ");
    EXPECT_STR(listing("way"), ". .. down ");
    EXPECT_TRUE(same_file("way/down/../..", "."));
}

CASE(a_listing_with_mount_points_survives_removals_and_seeks) {
    for (int i = 0; i < 3000; i++) write_file(format("file-%d", i), "");
    DIR *directory = opendir(".");
    for (int i = 0; i < 100; i++) ASSERT(readdir(directory));
    long position = telldir(directory);
    char *name = strdup(readdir(directory)->d_name);
    seekdir(directory, position);
    EXPECT_STR(readdir(directory)->d_name, name);
    rewinddir(directory);
    int removed = 0, kept = 0;
    for (struct dirent *entry; (entry = readdir(directory));) ++*(unlink(entry->d_name) == 0 ? &removed : &kept);
    EXPECT(removed, 3000);
    EXPECT(kept, 6);
}

CASE(statx_tells_mounts_apart) {
    struct statx top, inside, other;
    MUST(statx(AT_FDCWD, "ro", 0, STATX_MNT_ID, &top));
    MUST(statx(AT_FDCWD, "ro/file", 0, STATX_MNT_ID, &inside));
    MUST(statx(AT_FDCWD, "rw", 0, STATX_MNT_ID, &other));
    EXPECT_TRUE(top.stx_mnt_id == inside.stx_mnt_id && top.stx_mnt_id != other.stx_mnt_id);
    EXPECT_TRUE(top.stx_attributes & ~inside.stx_attributes & STATX_ATTR_MOUNT_ROOT);
    EXPECT_TRUE(strstr(format("\n%s", read_file("/proc/self/mountinfo")), format("\n%d ", (int)top.stx_mnt_id)));
}

CASE(the_guests_root_owns_its_files) {
    write_file("file", "");
    EXPECT(chown("file", 0, 0), 0);
    EXPECT_TRUE(status_of("file").st_uid == 0 && status_of("file").st_gid == 0);
}
