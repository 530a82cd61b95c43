// The file policy. policy.rs lays out the working directory and lists its files.
#include "files/files.h"

CASE(policy_decides_what_opens) {
    EXPECT_STR(read_file("trusted"), "trusted");
    EXPECT_STR(read_file("tree/../tree/deep/leaf"), "tree/deep/leaf");
    EXPECT_STR(read_file("open/old"), "open/old");
    EXPECT_STR(read_file("listed_link"), "behind");
    EXPECT_STR(read_file("link_to_trusted"), "trusted");
    EXPECT_STR(read_file("open/far/leaf"), "far");
    EXPECT_STR(read_file("tree/outward"), "outside");
    EXPECT_ERR(open("outward", O_RDONLY), ENOENT);
    EXPECT_ERR(open("missing", O_RDONLY), ENOENT);
    EXPECT_ERR(open("listed_link", O_RDONLY | O_NOFOLLOW), ELOOP);
    const char *refused[] = {
        "unlisted", "opened", "link_to_unlisted", "far/leaf", "open/../unlisted", "open/far/../unlisted",
        format("/proc/self/fd/%d", MUST(open("unlisted", O_PATH))),
    };
    for (size_t i = 0; i < COUNT(refused); i++) EXPECT_ERR(open(refused[i], O_RDONLY), EACCES);
    EXPECT(status_of("unlisted").st_size, 8);
    EXPECT_STR(listing("far"), ". .. leaf ");
    write_file("/in_tmpfs", "free");
}

CASE(policy_checks_hashes) {
    EXPECT_ERR(open("changed", O_RDONLY), EPERM);
    EXPECT_ERR(open(format("/proc/self/fd/%d", MUST(open("changed", O_PATH))), O_RDONLY), EPERM);
    EXPECT_ERR(open("trusted", O_WRONLY), EACCES);
}

CASE(policy_decides_what_changes) {
    for (const char **name = (const char *[]){"trusted", "unlisted", "tree/deep/leaf", NULL}; *name; name++) {
        EXPECT_ERR(open(*name, O_RDWR), EACCES);
        EXPECT_ERR(open(*name, O_RDONLY | O_TRUNC), EACCES);
        EXPECT_ERR(truncate(*name, 0), EACCES);
        EXPECT_ERR(chmod(*name, 0600), EACCES);
        EXPECT_ERR(unlink(*name), EACCES);
        EXPECT_ERR(link(*name, "open/new"), EACCES);
        EXPECT_ERR(rename(*name, "open/new"), EACCES);
        EXPECT_ERR(rename("open/old", *name), EACCES);
    }
    EXPECT_ERR(creat("new", 0644), EACCES);
    EXPECT_ERR(creat("tree/new", 0644), EACCES);
    EXPECT_ERR(mknod("new", S_IFREG | 0644, 0), EACCES);
    EXPECT_ERR(open(".", O_TMPFILE | O_RDWR, 0644), EACCES);
    EXPECT_ERR(rename("far", "open/new"), EACCES);
    EXPECT_ERR(symlink("../unlisted", "open/new"), EACCES);
    EXPECT_ERR(symlink("unlisted", "future"), EACCES);
    EXPECT_TRUE(!exists("new") && !exists("open/new"));

    write_file("future", "text");
    EXPECT_OK(open("open", O_TMPFILE | O_RDWR, 0644));
    EXPECT(mkdir("new", 0755) + rmdir("new") + mkfifo("new", 0644) + unlink("new"), 0);
    EXPECT(rename("future", "open/new") + symlink("new", "open/link") + unlink("open/old"), 0);
    EXPECT_ERR(open("open/link", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_STR(read_file("open/link"), "text");
}

// Opens a file before and after its input ends, and exits with the second error.
HELPER(read_twice) {
    dprintf(1, "%s\n", read_file(argv[0]));
    MUST(read(0, &(char){0}, 1));
    return open(argv[0], O_RDONLY) < 0 ? errno : 0;
}
