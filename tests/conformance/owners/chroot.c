// link: static
// Changing the root.
#include "owners.h"

#include <linux/openat2.h>

// Gives an fd on /proc, which cannot be named from there.
static int make_jail(void) {
    NEEDS(has_capability(CAP_SYS_CHROOT));
    MUST(mkdir("jail", 0755) + mkdir("jail/a", 0755) + mkdir("jail/a/b", 0755));
    write_file("name", "outside");
    write_file("jail/name", "inside");
    MUST(symlink("/name", "jail/a/absolute") + symlink("../../../name", "jail/a/upward"));
    return MUST(open("/proc", O_PATH));
}

static char *link_in(int directory, const char *path) {
    char *target = calloc(PATH_MAX, 1);
    MUST(readlinkat(directory, path, target, PATH_MAX));
    return target;
}

CASE(no_path_leads_out) {
    make_jail();
    MUST(chroot("jail") + chdir("/"));
    const char *paths[] = {"/name", "../name", "/../name", "a/b/../../../name", "a/absolute", "/a/upward"};
    for (size_t i = 0; i < COUNT(paths); i++) EXPECT_STR(read_file(paths[i]), "inside");
    EXPECT_TRUE(same_file("/", "/..") && !exists("/proc") && !exists("/jail"));
    EXPECT_STR(listing("/"), ". .. a name ");
    EXPECT(mkdir("/a/new", 0755) + rename("/a/new", "/../moved") + chdir("moved"), 0);
    EXPECT_STR(getcwd(NULL, 0), "/moved");
    EXPECT_ERR(rmdir("/"), EBUSY);
    MUST(listen(MUST(socket_at(SYS_bind, "/socket")), 1));
    EXPECT_OK(socket_at(SYS_connect, "../socket"));
    EXPECT(chroot("/a") + chdir("/b/../.."), 0);
    EXPECT_STR(getcwd(NULL, 0), "/");
    EXPECT_ERR(open("absolute", O_RDONLY), ENOENT);
}

CASE(the_working_directory_stays_outside) {
    char before[PATH_MAX], after[PATH_MAX];
    int proc = make_jail(), inside = MUST(open("jail/name", O_RDONLY)), outside = MUST(open("name", O_RDONLY));
    ASSERT(getcwd(before, sizeof before));
    MUST(chroot("jail"));
    EXPECT_STR(read_file("name"), "outside");
    EXPECT_STR(read_file("jail/../name"), "inside");
    MUST(SYS(getcwd, after, sizeof after));
    EXPECT_TRUE(!strcmp(after, format("(unreachable)%s", before)));
    EXPECT_STR(link_in(proc, format("self/fd/%d", inside)), "/name");
    EXPECT_TRUE(!strcmp(link_in(proc, format("self/fd/%d", outside)), format("%s/name", before)));
    EXPECT_STR(link_in(proc, "self/root"), "/");
    struct open_how how = {.resolve = RESOLVE_IN_ROOT};
    EXPECT(status_of_fd(EXPECT_OK(SYS(openat2, AT_FDCWD, "/name", &how, sizeof how))).st_size, 7);
}

static void *read_name(void *unused) { return read_file("/name"); }

CASE(threads_share_it_and_children_have_their_own) {
    int proc = make_jail(), ready[2];
    MUST(pipe(ready));
    pid_t child = SPAWN(MUST(chroot("jail")); EXPECT_STR(join_thread(start_thread(read_name, NULL)), "inside");
                        ASSERT(IN_CHILD(EXPECT_STR(read_file("/name"), "inside")) == 0);
                        MUST(write(ready[1], "", 1)); pause());
    MUST(read(ready[0], &(char){0}, 1));
    EXPECT_TRUE(!strcmp(link_in(proc, format("%d/root", child)), absolute("jail")));
    EXPECT_STR(read_file(format("/proc/%d/root/name", child)), "inside");
    EXPECT_TRUE(exists("/proc"));
    MUST(kill(child, SIGKILL));
}

CASE(it_takes_a_capability) {
    make_jail();
    AS(ALICE, EXPECT_ERR(chroot("jail"), EPERM));
    give("jail", ALICE, ALICE, 0700);
    WITH_ONLY(CAP_SYS_CHROOT, EXPECT_ERR(chroot("jail"), EACCES); EXPECT(chroot("."), 0));
}

HELPER(is_inside) { return strcmp(read_file("/../name"), "inside"); }

CASE(a_new_program_keeps_it) {
    make_jail();
    char **arguments = helper_argv("is_inside");
    int program = MUST(open(self_path(), O_RDONLY));
    MUST(chroot("jail"));
    EXPECT(IN_CHILD(MUST(fexecve(program, arguments, environ))), 0);
}
