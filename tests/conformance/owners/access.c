// Who may open, search, make, move and remove.
#include "owners.h"

#include <sys/inotify.h>

CASE(only_the_first_class_that_fits_counts) {
    file_of("file", ALICE, STAFF, 0642);
    AS(ALICE, EXPECT_OK(open("file", O_RDWR)));
    AS(BOB, EXPECT_OK(open("file", O_RDONLY)); EXPECT_ERR(open("file", O_WRONLY), EACCES);
       EXPECT_ERR(open("file", O_RDONLY | O_TRUNC), EACCES); EXPECT_ERR(truncate("file", 0), EACCES));
    become_user(BOB, BOB);
    EXPECT_OK(open("file", O_WRONLY));
    EXPECT_ERR(open("file", O_RDONLY), EACCES);
    int place = EXPECT_OK(open("file", O_PATH));
    EXPECT_ERR(open(format("/proc/self/fd/%d", place), O_RDONLY), EACCES);
    EXPECT_ERR(inotify_add_watch(MUST(inotify_init()), "file", IN_OPEN), EACCES);
    EXPECT(status_of("file").st_size, 4);
}

CASE(each_directory_on_the_way_is_searched) {
    MUST(mkdir("a", 0755) + mkdir("a/b", 0755) + mkdir("a/b/c", 0755) + symlink("a/b/c", "link"));
    write_file("a/b/c/file", "");
    int inner = MUST(open("a/b/c", O_PATH));
    const char *directories[] = {"a", "a/b", "a/b/c"};
    for (size_t i = 0; i < COUNT(directories); i++) {
        MUST(chmod(directories[i], 0744));
        AS(ALICE, struct stat status; EXPECT_ERR(stat("a/b/c/file", &status), EACCES);
           EXPECT_ERR(stat("a/b/c/missing", &status), EACCES); EXPECT_ERR(open("link/file", O_PATH), EACCES);
           EXPECT_ERR(open("a/b/c/../../../link", O_PATH), EACCES); EXPECT_ERR(chdir("a/b/c"), EACCES);
           EXPECT_ERR(readlink("a/b/c/file", (char[1]){0}, 1), EACCES);
           EXPECT(openat(inner, "file", O_RDONLY) != -1, i < 2); EXPECT_OK(open(directories[i], O_RDONLY)));
        MUST(chmod(directories[i], 0711));
    }
    AS(ALICE, EXPECT_OK(open("link/file", O_RDONLY)); EXPECT_ERR(open("a/b", O_RDONLY), EACCES);
       EXPECT_ERR(open("a/b/c/file/more", O_RDONLY), ENOTDIR));
}

CASE(entries_take_the_right_to_write_their_directory) {
    file_of("file", ALICE, ALICE, 0644);
    directory_of("own", ALICE, ALICE, 0755);
    MUST(mkdir("own/roots", 0755) + mkdir("own/inner", 0777) + chmod("own/inner", 0777));
    become_user(ALICE, ALICE);
    EXPECT_ERR(creat("new", 0644), EACCES);
    EXPECT_ERR(open("file", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_ERR(open(".", O_TMPFILE | O_RDWR, 0644), EACCES);
    EXPECT_ERR(mkdir("new", 0755), EACCES);
    EXPECT_ERR(mkdir("own", 0755), EEXIST);
    EXPECT_ERR(symlink("file", "new"), EACCES);
    EXPECT_ERR(link("file", "new"), EACCES);
    EXPECT_ERR(socket_at(SYS_bind, "new"), EACCES);
    EXPECT_ERR(socket_at(SYS_bind, "file"), EADDRINUSE);
    EXPECT_ERR(unlink("file"), EACCES);
    EXPECT_ERR(unlink("missing"), ENOENT);
    EXPECT_ERR(rename("file", "own/file"), EACCES);
    EXPECT(rename("file", "file"), 0);
    EXPECT_ERR(rename("own", "own/inner/own"), EINVAL);
    EXPECT_ERR(rename("own/roots", "own/inner/roots"), EACCES);
    EXPECT(rename("own/roots", "own/moved"), 0);
    EXPECT(rmdir("own/moved"), 0);
}

CASE(a_removed_directory_is_missing_before_it_is_closed) {
    directory_of("own", ALICE, ALICE, 0755);
    int gone = new_directory("gone");
    MUST(rmdir("gone"));
    become_user(ALICE, ALICE);
    write_file("own/file", "");
    EXPECT_ERR(mkdirat(gone, "new", 0755), ENOENT);
    EXPECT_ERR(openat(gone, "new", O_CREAT | O_WRONLY, 0644), ENOENT);
    EXPECT_ERR(renameat(AT_FDCWD, "own/file", gone, "new"), ENOENT);
}

CASE(a_sticky_directory_keeps_each_to_their_own) {
    directory_of("sticky", BOB, BOB, 01777);
    MUST(chdir("sticky"));
    file_of("roots", 0, 0, 0666);
    file_of("own", ALICE, ALICE, 0600);
    AS(ALICE, EXPECT_ERR(unlink("roots"), EPERM); EXPECT_ERR(rename("roots", "new"), EPERM);
       EXPECT_ERR(rename("own", "roots"), EPERM); EXPECT(rename("own", "new"), 0));
    WITH_ONLY(CAP_DAC_OVERRIDE, EXPECT_ERR(unlink("new"), EPERM));
    WITH_ONLY(CAP_FOWNER, EXPECT(unlink("new"), 0));
    AS(BOB, EXPECT(unlink("roots"), 0));
}

// What these give depends on the host's fs.protected_* settings.
CASE(protected_links_and_files) {
    directory_of("sticky", 0, 0, 01777);
    MUST(chdir("sticky"));
    file_of("secret", BOB, BOB, 0600);
    file_of("open", BOB, BOB, 0666);
    file_of("program", BOB, BOB, 04777);
    MUST(symlink("open", "link") + lchown("link", BOB, BOB));
    become_user(ALICE, ALICE);
    EXPECT(link("open", "second"), 0);
    RECORD(link("secret", "third"));
    RECORD(link("program", "fourth"));
    RECORD(access("link", R_OK));
    RECORD(open("open", O_CREAT | O_RDWR, 0) != -1);
}

CASE(access_asks_for_the_real_ids) {
    directory_of("closed", 0, 0, 0700);
    write_file("closed/file", "");
    file_of("secret", 0, 0, 0600);
    MUST(setresuid(ALICE, 0, 0));
    EXPECT_ERR(access("secret", R_OK), EACCES);
    EXPECT_ERR(access("closed/file", F_OK), EACCES);
    EXPECT(faccessat(AT_FDCWD, "closed/file", W_OK, AT_EACCESS), 0);
    MUST(setresuid(0, ALICE, 0));
    EXPECT(access("closed/file", R_OK | W_OK), 0);
    EXPECT_ERR(access("secret", X_OK), EACCES);
    EXPECT_ERR(faccessat(AT_FDCWD, "secret", R_OK, AT_EACCESS), EACCES);
}

CASE(each_capability_has_its_own_part) {
    directory_of("closed", ALICE, ALICE, 0700);
    file_of("closed/file", ALICE, ALICE, 0600);
    WITH_ONLY(-1, EXPECT_ERR(open("closed/file", O_RDONLY), EACCES));
    WITH_ONLY(CAP_DAC_READ_SEARCH, EXPECT_OK(open("closed/file", O_RDONLY)); EXPECT_OK(open("closed", O_RDONLY));
              EXPECT_ERR(open("closed/file", O_RDWR), EACCES); EXPECT_ERR(mkdir("closed/new", 0755), EACCES));
    WITH_ONLY(CAP_DAC_OVERRIDE, EXPECT_OK(open("closed/file", O_RDWR)); EXPECT(mkdir("closed/new", 0755), 0);
              EXPECT_ERR(faccessat(AT_FDCWD, "closed/file", X_OK, AT_EACCESS), EACCES);
              EXPECT_ERR(chmod("closed/file", 0644), EPERM);
              EXPECT_ERR(open("closed/file", O_RDONLY | O_NOATIME), EPERM));
}

CASE(no_access_time_and_leases_are_the_owners) {
    file_of("file", ALICE, ALICE, 0644);
    AS(ALICE, EXPECT_OK(open("file", O_RDONLY | O_NOATIME)));
    AS(BOB, int fd = MUST(open("file", O_RDONLY)); EXPECT_ERR(open("file", O_RDONLY | O_NOATIME), EPERM);
       EXPECT_ERR(fcntl(fd, F_SETFL, O_NOATIME), EPERM); EXPECT_ERR(fcntl(fd, F_SETLEASE, F_RDLCK), EACCES));
}

CASE(connecting_takes_the_right_to_write) {
    MUST(listen(MUST(socket_at(SYS_bind, "socket")), 5));
    AS(ALICE, EXPECT_ERR(socket_at(SYS_connect, "socket"), EACCES));
    give("socket", 0, STAFF, 0620);
    AS(ALICE, EXPECT_OK(socket_at(SYS_connect, "socket")));
}

HELPER(succeed) { return 0; }

CASE(a_program_need_not_be_readable) {
    MUST(system(format("cp %s program", self_path())));
    char **arguments = helper_argv("succeed");
    MUST(chmod("program", 0744));
    AS(ALICE, EXPECT_ERR(execv("program", arguments), EACCES));
    MUST(chmod("program", 0711));
    AS(ALICE, EXPECT_ERR(open("program", O_RDONLY), EACCES); MUST(execv("program", arguments)));
}

static void use_what_has_no_permissions(void) {
    umask(0777);
    MUST(mkdir("a", 0777));
    EXPECT(mkdir("a/b", 0777), 0);
    EXPECT(mkdir("a/moved", 0777) + rename("a/moved", "a/b/moved"), 0);
    const char *names[] = {"a/b/read", "a/b/cut", "a/b/marked", "a/b/asked", "a/b/watched"};
    for (size_t i = 0; i < COUNT(names); i++) write_file(names[i], "text");
    EXPECT_STR(read_file("a/b/read"), "text");
    EXPECT(truncate("a/b/cut", 1), 0);
    EXPECT_TRUE(getxattr("a/b/marked", "user.a", NULL, 0) == -1 && errno != EACCES);
    EXPECT(access("a/b/asked", R_OK | W_OK), 0);
    EXPECT_ERR(access("a/b/asked", X_OK), EACCES);
    EXPECT_OK(inotify_add_watch(MUST(inotify_init()), "a/b/watched", IN_OPEN));
    EXPECT_OK(socket_at(SYS_bind, "a/b/socket"));
    EXPECT(chmod("a/b", 0) + chdir("a/b") + chmod(".", 0), 0);
    EXPECT_STR(listing(".."), ". .. b ");
    EXPECT_STR(owners_of("."), "0:0 0");
    EXPECT_STR(owners_of("read"), "0:0 0");
    WITH_ONLY(-1, EXPECT_ERR(open("read", O_PATH), EACCES));
}

CASE(root_needs_no_permissions) { in_tmp(use_what_has_no_permissions); }

static void connect_without_permissions(void) {
    MUST(listen(MUST(socket_at(SYS_bind, "socket")), 5) + chmod("socket", 0));
    EXPECT_OK(socket_at(SYS_connect, "socket"));
}

CASE(root_needs_none_to_connect) { in_tmp(connect_without_permissions); }
