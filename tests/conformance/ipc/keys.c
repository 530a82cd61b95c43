// Keys and keyrings. Each case has a session keyring of its own, which natively ends with it.
#include "streams.h"

#include <linux/keyctl.h>

enum { THREAD = KEY_SPEC_THREAD_KEYRING, PROCESS = KEY_SPEC_PROCESS_KEYRING, SESSION = KEY_SPEC_SESSION_KEYRING };
#define CTL(operation, ...) SYS(keyctl, KEYCTL_##operation, ##__VA_ARGS__)

static int own_session(void) {
    NEEDS(HAS_CALL(keyctl));
    return MUST(CTL(JOIN_SESSION_KEYRING));
}

static long add(const char *name, const char *secret, int ring) { return SYS(add_key, "user", name, secret, strlen(secret), ring); }
static int add_ring(const char *name, int ring) { return MUST(SYS(add_key, "keyring", name, NULL, 0, ring)); }
static long request(const char *name) { return SYS(request_key, "user", name, NULL, 0); }

static const char *secret_of(int key) {
    static char text[64];
    memset(text, 0, sizeof text);
    return CTL(READ, key, text, sizeof text - 1) < 0 ? strerrorname_np(errno) : text;
}

// The description, less the owners, which must be the caller's.
static const char *described(int key) {
    static char text[128], type[16], rest[96];
    unsigned uid, gid;
    ASSERT(MUST(CTL(DESCRIBE, key, text, sizeof text)) == (long)strlen(text) + 1);
    ASSERT(sscanf(text, "%15[^;];%u;%u;%95s", type, &uid, &gid, rest) == 4 && uid == getuid() && gid == getgid());
    sprintf(text, "%s;%s", type, rest);
    return text;
}

CASE(a_key_is_added_read_and_replaced) {
    int session = own_session(), key = EXPECT_OK(add("door", "first", SESSION)), links[2] = {0};
    EXPECT_STR(described(session), "keyring;3f030000;_ses");
    EXPECT_STR(described(key), "user;3f010000;door");
    EXPECT_STR(secret_of(key), "first");
    EXPECT(add("door", "second", SESSION), key);
    EXPECT(CTL(READ, key, NULL, 0), 6);
    EXPECT(CTL(UPDATE, key, "third", 5), 0);
    EXPECT_STR(secret_of(request("door")), "third");
    EXPECT(CTL(READ, SESSION, links, sizeof links), 4);
    EXPECT(links[0], key);
    EXPECT_ERR(CTL(READ, SESSION, links, 5), EINVAL);
    EXPECT(CTL(CLEAR, SESSION), 0);
    WAIT_UNTIL(CTL(DESCRIBE, key) == -1 && errno == ENOKEY);
    EXPECT_ERR(request("door"), ENOKEY);
    int logon = EXPECT_OK(SYS(add_key, "logon", "service:name", "x", 1, SESSION));
    EXPECT_STR(described(logon), "logon;3d010000;service:name");
    EXPECT_STR(secret_of(logon), "EOPNOTSUPP");
}

CASE(errors) {
    own_session();
    int key = MUST(add("a", "b", SESSION));
    EXPECT_ERR(SYS(add_key, "no such type", "a", "b", 1, SESSION), ENODEV);
    EXPECT_ERR(SYS(add_key, ".user", "a", "b", 1, SESSION), EPERM);
    EXPECT_ERR(SYS(add_key, "keyring", ".a", NULL, 0, SESSION), EPERM);
    EXPECT_ERR(SYS(add_key, "keyring", "a", "b", 1, SESSION), EINVAL);
    EXPECT_ERR(SYS(add_key, "logon", "a", "b", 1, SESSION), EINVAL);
    EXPECT_ERR(SYS(add_key, "user", "a", bad_pointer(), 1, SESSION), EFAULT);
    EXPECT_ERR(SYS(add_key, "user", "a", map_private(32768), 32768, SESSION), EINVAL);
    EXPECT_ERR(add("a", "", SESSION), EINVAL);
    EXPECT_ERR(add("", "b", SESSION), EINVAL);
    EXPECT_ERR(add("a", "b", key), ENOTDIR);
    EXPECT_ERR(add("a", "b", 0), EINVAL);
    EXPECT_ERR(CTL(GET_KEYRING_ID, THREAD, 0), ENOKEY);
    EXPECT_ERR(CTL(GET_KEYRING_ID, KEY_SPEC_GROUP_KEYRING, 1), EINVAL);
    EXPECT_ERR(CTL(UPDATE, SESSION, "b", 1), EOPNOTSUPP);
    EXPECT_ERR(CTL(SETPERM, key, 0x40), EINVAL);
    EXPECT_ERR(CTL(CHOWN, key, getuid() + 1, -1), EACCES);
    EXPECT_ERR(CTL(INSTANTIATE, key), EPERM);
    EXPECT_ERR(SYS(keyctl, 1000), EOPNOTSUPP);
    EXPECT(CTL(REVOKE, key), 0);
    EXPECT_STR(secret_of(key), "EKEYREVOKED");
    EXPECT_ERR(request("a"), EKEYREVOKED);
    EXPECT_ERR(CTL(SET_TIMEOUT, key, 1), EKEYREVOKED);
    EXPECT_TRUE(EXPECT_OK(add("a", "b", SESSION)) != key);
}

CASE(keyrings_nest) {
    own_session();
    int outer = add_ring("outer", SESSION), inner = add_ring("inner", outer), key = MUST(add("deep", "x", inner));
    EXPECT(CTL(SEARCH, SESSION, "user", "deep", 0), key);
    EXPECT_ERR(CTL(LINK, outer, inner), EDEADLK);
    EXPECT_ERR(CTL(UNLINK, key, outer), ENOENT);
    EXPECT(CTL(MOVE, key, inner, outer, KEYCTL_MOVE_EXCL), 0);
    EXPECT_ERR(CTL(SEARCH, inner, "user", "deep", 0), ENOKEY);
    EXPECT(CTL(SEARCH, outer, "user", "deep", inner), key);
    EXPECT(CTL(READ, inner), 4);
    EXPECT(CTL(RESTRICT_KEYRING, inner), 0);
    EXPECT_ERR(add("more", "x", inner), EPERM);
    EXPECT(CTL(INVALIDATE, key), 0);
    WAIT_UNTIL(CTL(READ, inner) == 0);
}

CASE(possession_and_permissions_decide) {
    own_session();
    int key = MUST(add("mine", "secret", SESSION));
    EXPECT(IN_CHILD(MUST(CTL(JOIN_SESSION_KEYRING)); EXPECT_STR(secret_of(key), "EACCES");
                    EXPECT_STR(described(key), "user;3f010000;mine"); EXPECT_ERR(CTL(LINK, key, SESSION), EACCES)), 0);
    EXPECT(CTL(SETPERM, key, 0x3b030000), 0);
    EXPECT(IN_CHILD(MUST(CTL(JOIN_SESSION_KEYRING)); EXPECT_STR(secret_of(key), "secret")), 0);
    EXPECT_ERR(CTL(UPDATE, key, "x", 1), EACCES);
    EXPECT_ERR(add("mine", "x", SESSION), EACCES);
}

static void list_reachable(const char *who) {
    note("%s: thread %d, process %d, session %d", who, request("t") > 0, request("p") > 0, request("s") > 0);
}

static void *list_in_thread(void *unused) { return list_reachable("thread"), unused; }
HELPER(list_after_exec) { return list_reachable("program"), 0; }

CASE(what_is_inherited) {
    own_session();
    MUST(add("t", "x", THREAD));
    MUST(add("p", "x", PROCESS));
    MUST(add("s", "x", SESSION));
    EXPECT_STR(described(THREAD), "keyring;3f010000;_tid");
    EXPECT(CTL(SET_REQKEY_KEYRING, KEY_REQKEY_DEFL_SESSION_KEYRING), KEY_REQKEY_DEFL_DEFAULT);
    join_thread(start_thread(list_in_thread, NULL));
    EXPECT(IN_CHILD(list_reachable("child"); EXPECT(CTL(SET_REQKEY_KEYRING, -1), KEY_REQKEY_DEFL_SESSION_KEYRING)), 0);
    EXPECT(IN_CHILD(MUST(add("p", "x", PROCESS)); exec_helper("list_after_exec")), 0);
    list_reachable("parent");
    EXPECT_STR(secret_of(request("t")), "x");
}

CASE(a_session_keyring_lasts_as_long_as_its_last_process) {
    own_session();
    int *key = map_shared(PAGE);
    struct pipe gate = new_pipe(0);
    pid_t child = SPAWN(MUST(CTL(JOIN_SESSION_KEYRING)); *key = MUST(add("theirs", "x", SESSION)); post(gate); idle());
    await(gate);
    EXPECT_STR(described(*key), "user;3f010000;theirs");
    kill_and_reap(child);
    WAIT_UNTIL(CTL(DESCRIBE, *key) == -1 && errno == ENOKEY);
}
