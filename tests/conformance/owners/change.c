// Who may change a file's owners, mode, times and attributes, and what takes its privileges away.
#include "owners.h"

#include <sys/sendfile.h>

CASE(chown) {
    file_of("file", ALICE, GUESTS, 0644);
    MUST(symlink("file", "link") + lchown("link", BOB, BOB));
    EXPECT_STR(owners_of("link"), "1002:1002 777");
    AS(BOB, EXPECT_ERR(chown("file", -1, STAFF), EPERM); EXPECT_ERR(chown("file", ALICE, -1), EPERM);
       EXPECT(chown("file", -1, -1), 0));
    AS(ALICE, EXPECT_ERR(chown("file", BOB, -1), EPERM); EXPECT(chown("file", ALICE, GUESTS), 0);
       EXPECT(chown("file", -1, STAFF), 0); EXPECT_ERR(chown("file", -1, GUESTS), EPERM));
    WITH_ONLY(CAP_FOWNER, EXPECT_ERR(chown("file", 0, 0), EPERM));
    WITH_ONLY(CAP_CHOWN, EXPECT(chown("file", 4000000000u, -1), 0));
    EXPECT(status_of("file").st_uid, 4000000000u);
    EXPECT(chown("file", 0, 0), 0);
    EXPECT_STR(owners_of("file"), "0:0 644");
}

CASE(chown_takes_set_id_bits_from_programs) {
    mode_t modes[][2] = {{06755, 0755}, {06644, 02644}, {01755, 01755}};
    for (size_t i = 0; i < COUNT(modes); i++) {
        file_of("file", 0, 0, modes[i][0]);
        MUST(chown("file", -1, -1));
        EXPECT(status_of("file").st_mode & 07777, modes[i][1]);
    }
    directory_of("directory", 0, 0, 06755);
    MUST(chown("directory", ALICE, STAFF) + chmod("file", 04755));
    EXPECT_STR(owners_of("directory"), "1001:2001 6755");
    AS(ALICE, EXPECT_ERR(chown("file", -1, -1), EPERM));
}

CASE(chmod) {
    file_of("file", ALICE, GUESTS, 0666);
    AS(BOB, EXPECT_ERR(chmod("file", 0666), EPERM); EXPECT_ERR(fchmod(MUST(open("file", O_RDWR)), 0600), EPERM));
    AS(ALICE, EXPECT(chmod("file", 06755), 0));
    EXPECT_STR(owners_of("file"), "1001:2002 4755");
    WITH_ONLY(CAP_FOWNER, EXPECT(chmod("file", 02755), 0));
    EXPECT_STR(owners_of("file"), "1001:2002 755");
    AS(ALICE, EXPECT(chown("file", -1, STAFF) + chmod("file", 02755), 0));
    EXPECT_STR(owners_of("file"), "1001:2001 2755");
}

static void change_content(int way, int fd) {
    int source = MUST(open("source", O_RDONLY)), ends[2];
    MUST(pipe(ends));
    MUST(write(ends[1], "a", 1));
    switch (way) {
    case 0: MUST(write(fd, "a", 1)); break;
    case 1: MUST(ftruncate(fd, 1)); break;
    case 2: MUST(truncate("file", 1)); break;
    case 3: MUST(open("file", O_WRONLY | O_TRUNC)); break;
    case 4: MUST(fallocate(fd, 0, 0, PAGE)); break;
    case 5: MUST(sendfile(fd, source, NULL, 1)); break;
    case 6: MUST(splice(ends[0], NULL, fd, NULL, 1, 0)); break;
    case 7: MUST(copy_file_range(source, NULL, fd, NULL, 1, 0)); break;
    }
}

CASE(a_write_takes_set_id_bits_away_unless_it_is_roots) {
    write_file("source", "text");
    int fd = open_with("file", "text");
    for (int way = 0; way < 8; way++) {
        note("way %d", way);
        MUST(chmod("file", 06777));
        change_content(way, fd);
        AS(ALICE, MUST(write(fd, "", 0)); MUST(open("file", O_WRONLY)));
        EXPECT_STR(owners_of("file"), "0:0 6777");
        AS(ALICE, change_content(way, fd));
        EXPECT_STR(owners_of("file"), "0:0 777");
    }
}

CASE(times) {
    struct timespec given[] = {{1, 0}, {2, 0}}, half[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
    file_of("open", ALICE, STAFF, 0664);
    file_of("closed", ALICE, STAFF, 0644);
    AS(BOB, EXPECT(utimensat(AT_FDCWD, "open", NULL, 0), 0); EXPECT_ERR(utimensat(AT_FDCWD, "closed", NULL, 0), EACCES);
       EXPECT_ERR(utimensat(AT_FDCWD, "open", given, 0), EPERM); EXPECT_ERR(utimensat(AT_FDCWD, "open", half, 0), EPERM));
    AS(ALICE, MUST(chmod("closed", 0)); EXPECT(utimensat(AT_FDCWD, "closed", given, 0), 0));
    EXPECT(status_of("closed").st_mtime, 2);
}

CASE(user_attributes_go_by_the_mode) {
    file_of("file", ALICE, STAFF, 0640);
    directory_of("sticky", 0, 0, 01777);
    AS(ALICE, EXPECT(setxattr("file", "user.a", "1", 1, 0), 0); EXPECT_ERR(setxattr("sticky", "user.a", "", 0, 0), EPERM));
    AS(BOB, EXPECT(getxattr("file", "user.a", NULL, 0), 1); EXPECT_ERR(removexattr("file", "user.a"), EACCES));
    become_user(BOB, BOB);
    EXPECT_ERR(getxattr("file", "user.a", NULL, 0), EACCES);
}

CASE(an_access_control_list_sets_the_mode) {
    // The version, and then the tag, rights and id of the owner, the group and the others.
    uint32_t list[] = {2, 1 | 7 << 16, -1, 4 | 5 << 16, -1, 32, -1};
    file_of("file", ALICE, STAFF, 04666);
    AS(BOB, RECORD(setxattr("file", "system.posix_acl_access", list, sizeof list, 0)));
    NEEDS(setxattr("file", "system.posix_acl_access", list, sizeof list, 0) == 0);
    EXPECT_STR(owners_of("file"), "1001:2001 4750");
}

CASE(file_capabilities) {
    const char *name = "security.capability";
    uint32_t value[5] = {VFS_CAP_REVISION_2 | 1, 1 << CAP_NET_RAW}, found[6];
    char names[256] = {0};
    file_of("file", ALICE, ALICE, 0755);
    AS(ALICE, EXPECT_ERR(setxattr("file", name, value, sizeof value, 0), EPERM));
    NEEDS(has_capability(CAP_SETFCAP));
    EXPECT_ERR(setxattr("file", name, value, 7, 0), EINVAL);
    EXPECT_ERR(setxattr("file", name, value, sizeof value, XATTR_REPLACE), ENODATA);
    for (int way = 0; way < 3; way++) {
        EXPECT(setxattr("file", name, value, sizeof value, 0), 0);
        AS(ALICE, EXPECT_ERR(removexattr("file", name), EPERM); EXPECT(chmod("file", 0750), 0);
           EXPECT(getxattr("file", name, found, sizeof found), sizeof value); EXPECT_MEM(found, value, sizeof value));
        EXPECT_ERR(getxattr("file", name, found, 4), ERANGE);
        EXPECT_TRUE(memmem(names, MUST(listxattr("file", names, sizeof names)), name, strlen(name) + 1));
        MUST(way == 0 ? removexattr("file", name) : way == 1 ? chown("file", -1, -1) : write(open("file", O_WRONLY), "a", 1));
        EXPECT_ERR(getxattr("file", name, NULL, 0), ENODATA);
    }
    EXPECT_ERR(removexattr("file", name), ENODATA);
}
