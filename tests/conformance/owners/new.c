// Whose a new file is.
#include "owners.h"

#include <sys/ioctl.h>

static const char *const KINDS[] = {"open", "node", "fifo", "socket", "linked", "link", "directory"};

static void make_each_kind(void) {
    MUST(open("open", O_CREAT | O_WRONLY, 0666) + mknod("node", 0666, 0) + mkfifo("fifo", 0666));
    MUST(socket_at(SYS_bind, "socket"));
    MUST(symlink("open", "link") + mkdir("directory", 0777));
    int unnamed = MUST(open(".", O_TMPFILE | O_RDWR, 0666));
    RECORD_STR(owners_of_fd(unnamed));
    RECORD_STR(owners_of_fd(MUST(open(".", O_TMPFILE | O_EXCL | O_RDWR, 0666))));
    MUST(linkat(AT_FDCWD, format("/proc/self/fd/%d", unnamed), AT_FDCWD, "linked", AT_SYMLINK_FOLLOW));
}

static void expect_each_kind(uid_t user, gid_t group) {
    for (size_t i = 0; i < COUNT(KINDS); i++) {
        note("%s is %s", KINDS[i], owners_of(KINDS[i]));
        EXPECT_TRUE(status_of(KINDS[i]).st_uid == user && status_of(KINDS[i]).st_gid == group);
    }
}

CASE(each_kind_is_its_makers) {
    directory_of("shared", 0, GUESTS, 0777);
    MUST(chdir("shared"));
    AS(ALICE, make_each_kind());
    expect_each_kind(ALICE, ALICE);
    AS(BOB, umask(0); EXPECT_OK(open("open", O_CREAT | O_RDONLY, 0666)));
    EXPECT_STR(owners_of("open"), "1001:1001 644");
}

CASE(a_set_group_id_directory_gives_its_group) {
    directory_of("shared", 0, GUESTS, 02777);
    MUST(chdir("shared"));
    AS(ALICE, make_each_kind(); MUST(mkdir("directory/deeper", 0700)));
    expect_each_kind(ALICE, GUESTS);
    EXPECT_STR(owners_of("directory/deeper"), "1001:2002 2700");
    AS(ALICE, MUST(creat("program", 06755) + creat("locked", 02644)));
    MUST(creat("roots", 02755));
    EXPECT_STR(owners_of("program"), "1001:2002 4755");
    EXPECT_STR(owners_of("roots"), "0:2002 2755");
    EXPECT_STR(owners_of("locked"), "1001:2002 2644");
}

CASE(the_ids_for_files_count) {
    MUST(chmod(".", 0777));
    SYS(setfsgid, STAFF);
    SYS(setfsuid, BOB);
    write_file("file", "");
    EXPECT_STR(owners_of("file"), "1002:2001 644");
}

CASE(a_maker_may_write_whatever_the_mode) {
    MUST(chmod(".", 0777));
    AS(ALICE, EXPECT(write(EXPECT_OK(open("file", O_CREAT | O_RDWR, 0)), "a", 1), 1);
       EXPECT_ERR(open("file", O_CREAT | O_RDWR, 0), EACCES));
    EXPECT_STR(owners_of("file"), "1001:1001 0");
}

CASE(pipes_sockets_and_memfds) {
    int roots[2], ends[2], pair[2];
    MUST(pipe(roots));
    become_user(ALICE, STAFF);
    MUST(pipe(ends) + socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    EXPECT_STR(owners_of_fd(roots[0]), "0:0 600");
    EXPECT_STR(owners_of_fd(ends[1]), "1001:2001 600");
    EXPECT_STR(owners_of_fd(pair[1]), "1001:2001 777");
    EXPECT_STR(owners_of_fd(MUST(socket(AF_UNIX, SOCK_STREAM, 0))), "1001:2001 777");
    EXPECT(status_of_fd(MUST(memfd_create("own", 0))).st_uid, ALICE);
    EXPECT(fchmod(ends[0], 0640), 0);
    EXPECT_STR(owners_of_fd(ends[1]), "1001:2001 640");
    EXPECT_ERR(fchown(ends[0], BOB, -1), EPERM);
}

static char *new_terminal(int *master) {
    *master = MUST(posix_openpt(O_RDWR | O_NOCTTY));
    MUST(unlockpt(*master));
    return ptsname(*master);
}

CASE(a_terminal_is_its_openers_until_root_gives_it_away) {
    int master;
    char *path = new_terminal(&master);
    AS(ALICE, EXPECT_ERR(open(path, O_RDWR | O_NOCTTY), EACCES));
    give(path, ALICE, 5, 0620);
    AS(ALICE, EXPECT_STR(owners_of_fd(EXPECT_OK(open(path, O_RDWR | O_NOCTTY))), "1001:5 620");
       EXPECT(chmod(path, 0600), 0));
    AS(BOB, EXPECT_ERR(open(path, O_RDWR | O_NOCTTY), EACCES); EXPECT_ERR(chmod(path, 0666), EPERM));
    MUST(close(master));
    EXPECT(status_of(new_terminal(&master)).st_uid, 0);
    AS(BOB, path = new_terminal(&master); EXPECT(status_of(path).st_uid, BOB);
       EXPECT_OK(open(path, O_RDWR | O_NOCTTY)));
}

// Some file systems give a removed file's number to the next.
CASE(owners_stay_with_an_inode_and_end_with_it) {
    for (int round = 0; round < 3; round++) {
        file_of("file", ALICE, STAFF, 04750);
        MUST(link("file", "other") + rename("file", "moved") + unlink("moved"));
        EXPECT_STR(owners_of("other"), "1001:2001 4750");
        int kept = MUST(open("other", O_RDONLY));
        write_file("new", "");
        MUST(round == 0 ? unlink("other") : rename("new", "other"));
        EXPECT_STR(owners_of_fd(kept), "1001:2001 4750");
        MUST(close(kept));
        write_file("next", "");
        EXPECT_STR(owners_of("next"), "0:0 644");
        MUST(unlink("next") + unlink(round == 0 ? "new" : "other"));
    }
}

CASE(nobody_sees_a_new_directory_as_anothers) {
    enum { ROUNDS = 100 };
    MUST(chmod(".", 0777));
    become_user(ALICE, ALICE);
    pid_t maker = SPAWN(for (int i = 0; i < ROUNDS; i++) MUST(mkdir(format("%d", i), 0700)));
    for (int i = 0; i < ROUNDS; i++) {
        char *path = format("%d/inner", i);
        while (mkdir(path, 0700)) ASSERT(errno == ENOENT && sched_yield() == 0);
    }
    EXPECT(wait_status(maker), 0);
}

static int listed_type(const char *name) {
    DIR *directory = opendir(".");
    for (struct dirent *entry; (entry = readdir(directory));)
        if (!strcmp(entry->d_name, name)) return entry->d_type;
    return -1;
}

CASE(devices) {
    struct statx extended;
    MUST(chmod(".", 0777));
    AS(ALICE, EXPECT_ERR(mknod("null", S_IFCHR | 0666, makedev(1, 3)), EPERM);
       EXPECT_ERR(mknod(".", S_IFBLK | 0666, makedev(1, 3)), EEXIST));
    NEEDS(has_capability(CAP_MKNOD));
    MUST(mknod("null", S_IFCHR | 0666, makedev(1, 3)) + mknod("disk", S_IFBLK | 0660, makedev(300, 70000)));
    MUST(link("null", "same") + rename("disk", "moved") + chown("moved", ALICE, STAFF));
    EXPECT(status_of("same").st_mode, S_IFCHR | 0644);
    EXPECT(status_of("moved").st_rdev, makedev(300, 70000));
    MUST(statx(AT_FDCWD, "moved", 0, STATX_BASIC_STATS, &extended));
    EXPECT_TRUE(extended.stx_mode == (S_IFBLK | 0640) && extended.stx_uid == ALICE);
    EXPECT_TRUE(extended.stx_rdev_major == 300 && extended.stx_rdev_minor == 70000);
    EXPECT(listed_type("null"), DT_CHR);
    EXPECT(listed_type("moved"), DT_BLK);
    EXPECT_ERR(truncate("null", 0), EINVAL);
    EXPECT_ERR(setxattr("null", "user.a", "", 0, 0), EPERM);
    EXPECT(status_of_fd(EXPECT_OK(open("moved", O_PATH))).st_mode, S_IFBLK | 0640);
    AS(ALICE, EXPECT_ERR(open("null", O_WRONLY), EACCES));
    int null = open("null", O_RDWR | O_CREAT | O_TRUNC, 0);
    NEEDS(null != -1);
    EXPECT(write(null, "text", 4), 4);
    EXPECT(status_of_fd(null).st_rdev, makedev(1, 3));
    EXPECT_STR(read_file("./null"), "");
}

CASE(a_whiteout) {
    write_file("old", "");
    NEEDS(renameat2(AT_FDCWD, "old", AT_FDCWD, "new", RENAME_WHITEOUT) == 0);
    EXPECT(status_of("old").st_mode, S_IFCHR);
    EXPECT(status_of("old").st_rdev, 0);
    EXPECT_STR(listing("."), ". .. new old ");
}

CASE(proc_is_roots_while_a_process_is_undumpable) {
    become_user(ALICE, STAFF);
    EXPECT_STR(owners_of("/proc/self/"), "1001:2001 555");
    EXPECT_STR(owners_of("/proc/self/environ"), "0:0 400");
    EXPECT_ERR(open("/proc/self/environ", O_RDONLY), EACCES);
    EXPECT_ERR(open("/proc/self/oom_score_adj", O_WRONLY), EACCES);
    EXPECT_OK(open("/proc/self/fd", O_RDONLY));
    EXPECT(access("/proc/self/fd", R_OK), 0);
    MUST(SYS(prctl, 4 /* PR_SET_DUMPABLE */, 1));
    EXPECT_STR(owners_of("/proc/self/environ"), "1001:2001 400");
    EXPECT_OK(open("/proc/self/environ", O_RDONLY));
}
