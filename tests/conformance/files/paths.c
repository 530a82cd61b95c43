// The resolution of paths, within a mount and across mounts.
#include "files.h"

static int look_up(const char *path) { return stat(path, &(struct stat){0}); }

CASE(dots_and_slashes) {
    new_directory("directory");
    write_file("file", "");
    EXPECT_TRUE(same_file(".//directory/././/../file", "file"));
    EXPECT_TRUE(same_file("//../.", "/"));
    EXPECT_ERR(look_up("missing/../file"), ENOENT);
    EXPECT_ERR(look_up("file/"), ENOTDIR);
    EXPECT_ERR(look_up("file/."), ENOTDIR);
    EXPECT_ERR(look_up("file/../file"), ENOTDIR);
    EXPECT_ERR(look_up("/dev/null/"), ENOTDIR);
    EXPECT_ERR(look_up("/proc/self/status/.."), ENOTDIR);
}

CASE(dot_dot_follows_the_link_not_the_text) {
    new_directory("outer"), new_directory("outer/inner");
    MUST(symlink("outer/inner", "link") + symlink("../inner/..", "outer/inner/up"));
    EXPECT_TRUE(same_file("link/..", "outer"));
    EXPECT_TRUE(same_file("link/up", "outer"));
    EXPECT_TRUE(S_ISDIR(status_of("link/").st_mode));
}

CASE(a_slash_at_the_end_of_a_link_asks_for_a_directory) {
    write_file("file", "");
    MUST(symlink("file/", "slashed") + symlink("file", "plain"));
    EXPECT_ERR(look_up("slashed"), ENOTDIR);
    EXPECT_ERR(look_up("plain/"), ENOTDIR);
}

CASE(links_and_dot_dot_cross_mounts) {
    write_file("file", "");
    char *up = "..";
    for (int i = 0; i < 20; i++) up = format("%s/..", up);
    MUST(symlink("/", "root") + symlink(format("%s/dev/null", up), "null") + symlink(absolute("file"), "absolute"));
    EXPECT_TRUE(same_file(up, "/"));
    EXPECT_TRUE(same_file("root/usr/../proc/..", "/"));
    EXPECT_TRUE(same_file("null", "/dev/null"));
    EXPECT_TRUE(same_file("absolute", "file"));
    EXPECT_TRUE(same_file(format("/dev/shm/../..%s", absolute("file")), "file"));
    EXPECT_TRUE(same_file(format("../%s/file", basename(getcwd(NULL, 0))), "file"));
    EXPECT_OK(openat(open("/usr", O_PATH), "../dev/null", O_RDONLY));
    EXPECT_OK(openat(open("/", O_RDONLY), "proc/self/cwd/file", O_RDONLY));
    EXPECT(chdir("/proc/self") + chdir("../../dev"), 0);
    EXPECT_STR(getcwd(NULL, 0), "/dev");
}

CASE(forty_links_are_followed) {
    write_file("0", "");
    for (int i = 1; i <= 41; i++) MUST(symlink(i % 2 ? format("%d", i - 1) : absolute(format("%d", i - 1)), format("%d", i)));
    // Linux counts links twice when a change of mounts elsewhere makes it start again.
    WAIT_UNTIL(look_up("40") == 0);
    EXPECT_ERR(look_up("41"), ELOOP);
    MUST(symlink("loop", "loop"));
    EXPECT_ERR(open("loop", O_CREAT, 0644), ELOOP);
    EXPECT_ERR(mkdir("loop/new", 0755), ELOOP);
    EXPECT(unlink("loop"), 0);
}

CASE(lengths) {
    EXPECT_OK(open(repeated('n', NAME_MAX), O_CREAT, 0644));
    EXPECT_ERR(open(repeated('n', NAME_MAX + 1), O_CREAT, 0644), ENAMETOOLONG);
    EXPECT_ERR(look_up(format("missing/%s", repeated('n', NAME_MAX + 1))), ENOENT);
    EXPECT(look_up(repeated('/', PATH_MAX - 1)), 0);
    EXPECT_ERR(look_up(repeated('/', PATH_MAX)), ENAMETOOLONG);
}

CASE(a_tree_can_be_deeper_than_a_path) {
    char *name = repeated('d', 250), buffer[PATH_MAX];
    for (int i = 0; i < 20; i++) MUST(mkdir(name, 0755)), MUST(chdir(name));
    write_file("../file", "text");
    EXPECT_STR(read_file("../file"), "text");
    EXPECT_ERR(SYS(getcwd, buffer, sizeof buffer), ENAMETOOLONG);
}

CASE(a_path_may_end_just_before_an_unreadable_page) {
    EXPECT(look_up(strcpy(before_guard(2), ".")), 0);
    EXPECT_ERR(look_up(memset(before_guard(2), '.', 2)), EFAULT);
}

CASE(names_are_bytes) {
    const char *name = "\xff\xfe\n\\ \"(deleted)";
    write_file(name, "text");
    EXPECT_STR(read_file(absolute(name)), "text");
    EXPECT_STR(listing("."), format(". .. %s ", name));
}

CASE(magic_links_lead_into_directories) {
    int directory = new_directory("directory");
    write_file(format("/proc/self/fd/%d/file", directory), "text");
    EXPECT_STR(read_file(format("/dev/fd/%d/../directory/file", directory)), "text");
    EXPECT_TRUE(same_file("/proc/self/root", "/"));
    EXPECT_STR(link_target("/proc/self"), format("%d", getpid()));
    EXPECT_ERR(look_up("/proc/self/fd/987"), ENOENT);
}

static void use_temporary_directory(const char *parent) {
    char *directory = mkdtemp(format("%s/sedge-case-XXXXXX", parent)), *file = absolute("file");
    ASSERT(directory);
    write_file("file", "far");
    MUST(chdir(directory));
    EXPECT_STR(getcwd(NULL, 0), format("%s/%s", realpath(parent, NULL), basename(directory)));
    write_file("one", "near");
    EXPECT(link("one", "two") + rename("one", "three") + symlink(file, "link"), 0);
    EXPECT(IN_CHILD(EXPECT_STR(read_file(absolute("two")), "near")), EXITED(0));
    EXPECT_STR(read_file("link"), "far");
    EXPECT_STR(listing("."), ". .. link three two ");
    EXPECT(unlink("two") + unlink("three") + unlink("link") + rmdir(directory), 0);
    EXPECT(status_of(parent).st_mode, S_IFDIR | 01777);
}

CASE(tmp_is_a_full_file_system) { use_temporary_directory("/tmp"); }

CASE(dev_shm_is_a_full_file_system) { use_temporary_directory("/dev/shm"); }

CASE(links_are_counted_over_the_whole_path) {
    MUST(mkdir("d", 0755));
    MUST(symlink("../d", "d/again"));
    char *path = "d";
    for (int i = 0; i < 40; i++) path = format("%s/again", path);
    EXPECT_TRUE(same_file(path, "d"));
    EXPECT_ERR(access(format("%s/again", path), F_OK), ELOOP);
    EXPECT_ERR(access(format("%s/again/again/again", path), F_OK), ELOOP);
}
