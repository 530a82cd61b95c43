// Set-ID programs and file capabilities.
#include "users.h"

#include <sys/auxv.h>
#include <sys/personality.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

static bool is_nosuid(const char *path) {
    struct statvfs status;
    MUST(statvfs(path, &status));
    return status.f_flag & ST_NOSUID;
}

// A copy of this program.
static void install(const char *path, uid_t user, gid_t group, mode_t mode) {
    NEEDS(!is_nosuid(".") && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0);
    int from = MUST(open(self_path(), O_RDONLY)), to = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    while (MUST(sendfile(to, from, NULL, 1 << 20))) {}
    MUST(close(from));
    MUST(close(to));
    MUST(chown(path, user, group));
    MUST(chmod(path, mode));
}

static int give(const char *path, uint32_t permitted, uint32_t inheritable, bool is_effective) {
    struct vfs_cap_data value = {VFS_CAP_REVISION_2 | is_effective, {{permitted, inheritable}}};
    return setxattr(path, "security.capability", &value, XATTR_CAPS_SZ_2, 0);
}

static const char *name_of(uint64_t set) {
    char *name;
    ASSERT(asprintf(&name, "%llx", (unsigned long long)set) > 0);
    return set & BIT(CAP_SETUID) ? "all" : name;
}

// Compares what it runs as with its last argument.
HELPER(runs_as) {
    unsigned uid[3], gid[3];
    char text[256];
    struct sets sets = sets_of(0);
    MUST(getresuid(uid, uid + 1, uid + 2));
    MUST(getresgid(gid, gid + 1, gid + 2));
    ASSERT(uid[2] == uid[1] && SYS(setfsuid, -1) == uid[1] && gid[2] == gid[1] && SYS(setfsgid, -1) == gid[1]);
    ASSERT(getauxval(AT_UID) == uid[0] && getauxval(AT_EUID) == uid[1]);
    ASSERT(getauxval(AT_GID) == gid[0] && getauxval(AT_EGID) == gid[1]);
    sprintf(text, "%u/%u %u/%u %s/%s%s%s", uid[0], uid[1], gid[0], gid[1], name_of(sets.permitted),
            name_of(sets.effective), getauxval(AT_SECURE) ? " secure" : "",
            prctl(PR_GET_DUMPABLE) == 1 ? "" : " hidden");
    EXPECT_STR(text, argv[argc - 1]);
    return 0;
}

static int run(const char *path, const char *expected) {
    return IN_CHILD(MUST(execl(path, path, "--helper", "runs_as", expected, NULL)));
}

CASE(set_user_id) {
    install("roots", 0, 0, 04755);
    install("bobs", BOB, GUESTS, 04755);
    install("alices", ALICE, STAFF, 04755);
    EXPECT(run("./roots", "0/0 0/0 all/all"), 0);
    EXPECT(run("./bobs", "0/41002 0/0 all/0 secure hidden"), 0);
    become_user(ALICE, STAFF);
    EXPECT(run("./roots", "41001/0 42001/42001 all/all secure hidden"), 0);
    EXPECT(run("./bobs", "41001/41002 42001/42001 0/0 secure hidden"), 0);
    EXPECT(run("./alices", "41001/41001 42001/42001 0/0"), 0);
    char *argv[] = {"bobs", "--helper", "runs_as", "41001/41002 42001/42001 0/0 secure hidden", NULL};
    EXPECT(IN_CHILD(MUST(fexecve(MUST(open("bobs", O_PATH)), argv, environ))), 0);
}

CASE(set_group_id_needs_the_groups_right_to_execute) {
    install("guests", 0, GUESTS, 02755);
    install("marked", 0, GUESTS, 02745);
    become_user(ALICE, STAFF);
    EXPECT(run("./guests", "41001/41001 42001/42002 0/0 secure hidden"), 0);
    EXPECT(run("./marked", "41001/41001 42001/42001 0/0"), 0);
}

CASE(no_new_privs_takes_their_effect) {
    install("roots", 0, GUESTS, 06755);
    become_user(ALICE, STAFF);
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EXPECT(run("./roots", "41001/41001 42001/42001 0/0"), 0);
}

HELPER(is_bob) { return geteuid() == BOB; }

CASE(of_a_script_only_the_interpreters_bits_count) {
    install("plain", 0, 0, 0755);
    install("bobs", BOB, 0, 04755);
    // The script's name is the helper's.
    char *argv[] = {"is_bob", NULL};
    write_file("is_bob", "#!./plain --helper\n");
    MUST(chown("is_bob", BOB, 0));
    MUST(chmod("is_bob", 04755));
    EXPECT(IN_CHILD(MUST(execv("is_bob", argv))), EXITED(0));
    write_file("is_bob", "#!./bobs --helper\n");
    MUST(chown("is_bob", ALICE, 0));
    MUST(chmod("is_bob", 04755));
    EXPECT(IN_CHILD(MUST(execv("is_bob", argv))), EXITED(1));
}

CASE(a_program_that_cannot_be_read_is_hidden) {
    install("closed", 0, 0, 0711);
    become_user(ALICE, STAFF);
    EXPECT(run("./closed", "41001/41001 42001/42001 0/0 hidden"), 0);
}

HELPER(has_defaults) {
    int signal;
    struct rlimit stack;
    MUST(prctl(PR_GET_PDEATHSIG, &signal));
    MUST(getrlimit(RLIMIT_STACK, &stack));
    EXPECT(signal, 0);
    EXPECT(personality(-1) & ADDR_NO_RANDOMIZE, 0);
    EXPECT_TRUE(stack.rlim_cur <= 8 << 20);
    EXPECT_STR(getenv("LD_LIBRARY_PATH") ?: "none", "none");
    EXPECT_OK(open("secret", O_RDONLY));
    return 0;
}

CASE(the_caller_cannot_weaken_a_set_id_program) {
    struct rlimit stack;
    install("roots", 0, 0, 04755);
    MUST(open("secret", O_CREAT, 0600));
    become_user(ALICE, STAFF);
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
    MUST(personality(ADDR_NO_RANDOMIZE));
    MUST(getrlimit(RLIMIT_STACK, &stack));
    MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){stack.rlim_max, stack.rlim_max}));
    MUST(setenv("LD_LIBRARY_PATH", ".", 1));
    MUST(execl("./roots", "roots", "--helper", "has_defaults", NULL));
}

CASE(file_capabilities) {
    const char *names[] = {"aware", "effective", "inheriting", "roots"};
    for (size_t i = 0; i < COUNT(names); i++) install(names[i], 0, 0, i == 3 ? 04755 : 0755);
    NEEDS(has_capability(CAP_SETFCAP) && give("aware", BIT(CAP_KILL), 0, false) == 0);
    MUST(give("effective", BIT(CAP_KILL), 0, true));
    MUST(give("inheriting", 0, BIT(CAP_CHOWN) | BIT(CAP_KILL), true));
    MUST(give("roots", BIT(CAP_CHOWN), 0, true));
    EXPECT(run("./aware", "0/0 0/0 all/all"), 0);
    AS(ALICE, STAFF, {
        EXPECT(run("./aware", "41001/41001 42001/42001 20/0 secure hidden"), 0);
        EXPECT(run("./effective", "41001/41001 42001/42001 20/20 secure hidden"), 0);
        EXPECT(run("./roots", "41001/0 42001/42001 1/1 secure hidden"), 0);
        MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        EXPECT(run("./aware", "41001/41001 42001/42001 0/0"), 0);
    });
    EXPECT(IN_CHILD({
        take_sets(sets_of(0).effective, sets_of(0).permitted, BIT(CAP_CHOWN));
        become_user(ALICE, STAFF);
        EXPECT(run("./inheriting", "41001/41001 42001/42001 1/1 secure hidden"), 0);
    }), 0);
    MUST(prctl(PR_CAPBSET_DROP, CAP_KILL));
    EXPECT_ERR(execl("./effective", "effective", NULL), EPERM);
    AS(ALICE, STAFF, EXPECT(run("./aware", "41001/41001 42001/42001 0/0"), 0));
}

CASE(a_privileged_program_gets_no_ambient_capability) {
    install("plain", 0, 0, 0755);
    install("bobs", BOB, 0, 04755);
    become_capable_user(ALICE, STAFF, BIT(CAP_KILL));
    take_sets(0, BIT(CAP_KILL), BIT(CAP_KILL));
    MUST(SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL));
    EXPECT(run("./plain", "41001/41001 42001/42001 20/20"), 0);
    EXPECT(run("./bobs", "41001/41002 42001/42001 0/0 secure hidden"), 0);
}
