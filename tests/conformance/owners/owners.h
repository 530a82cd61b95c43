// Users, and short ways to make and look at their files.
#pragma once

#include "../files/files.h"

#include <grp.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <sys/xattr.h>

enum { ALICE = 1001, BOB = 1002, STAFF = 2001, GUESTS = 2002 };

// Runs the statements in a child that is this user, with the group of that number and with STAFF.
#define AS(user, ...) \
    ASSERT(IN_CHILD(MUST(setgroups(1, &(gid_t){STAFF})); MUST(setgid(user)); MUST(setuid(user)); __VA_ARGS__) == 0)

// Runs the statements in a child that is root with only this capability, or with -1 none.
#define WITH_ONLY(capability, ...) ASSERT(IN_CHILD(keep_only(capability); __VA_ARGS__) == 0)

static inline void keep_only(int capability) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    uint32_t set = capability < 0 ? 0 : 1u << capability;
    MUST(SYS(capset, &header, ((struct __user_cap_data_struct[2]){{set, set, 0}})));
}

// The user, the group and the permissions, as in "0:0 644".
static inline char *shown(struct stat status) {
    return format("%d:%d %o", status.st_uid, status.st_gid, status.st_mode & 07777);
}

static inline char *owners_of(const char *path) { return shown(status_of(path)); }
static inline char *owners_of_fd(int fd) { return shown(status_of_fd(fd)); }

static inline void give(const char *path, uid_t user, gid_t group, mode_t mode) {
    MUST(chown(path, user, group));
    MUST(chmod(path, mode));
}

static inline void file_of(const char *path, uid_t user, gid_t group, mode_t mode) {
    write_file(path, "text");
    give(path, user, group, mode);
}

static inline void directory_of(const char *path, uid_t user, gid_t group, mode_t mode) {
    MUST(mkdir(path, 0755));
    give(path, user, group, mode);
}

// Gives the socket, or -1. `call` is SYS_bind or SYS_connect.
static inline int socket_at(long call, const char *path) {
    struct sockaddr_un address = {AF_UNIX};
    int fd = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    strcpy(address.sun_path, path);
    return syscall(call, fd, &address, sizeof address) ? -1 : fd;
}

// Runs `body` in a new directory of /tmp, where the guest's root is not bound by the host's user.
static inline void in_tmp(void (*body)(void)) {
    char directory[] = "/tmp/owners-XXXXXX";
    ASSERT(mkdtemp(directory));
    MUST(chmod(directory, 0755));
    int status = IN_CHILD(MUST(chdir(directory)); body());
    EXPECT(system(format("rm -r %s", directory)), 0);
    EXPECT(status, 0);
}
