// What mounts do to sockets and passed fds. It runs as mounts.c does.
#include "sockets/sockets.h"

static int passed(int fd) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    MUST(send_control(pair.a, "m", SOL_SOCKET, SCM_RIGHTS, &fd, sizeof fd));
    return *(int *)control_data(receive(pair.b, 0), SOL_SOCKET, SCM_RIGHTS);
}

CASE(a_passed_fd_stays_in_its_mount) {
    EXPECT_ERR(mkdirat(passed(MUST(open("ro/directory", O_RDONLY))), "new", 0755), EROFS);
    EXPECT_STR(take(openat(passed(MUST(open(".", O_PATH))), "ro/file", O_RDONLY)), "text");
    // One host file lies in two mounts.
    const char *paths[] = {"/top/ro/file", "/top/single"};
    for (size_t i = 0; i < COUNT(paths); i++) {
        char link[32], path[PATH_MAX] = "";
        int fd = passed(MUST(open(paths[i], O_RDONLY)));
        EXPECT_ERR(fchmod(fd, 0600), EROFS);
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        MUST(readlink(link, path, sizeof path - 1));
        EXPECT_STR(path, paths[i]);
    }
}

CASE(no_socket_is_bound_in_a_read_only_mount) {
    EXPECT_ERR(bind_to(new_socket(AF_UNIX, SOCK_STREAM), path_address("ro/socket")), EROFS);
    EXPECT_ERR(bind_to(new_socket(AF_UNIX, SOCK_STREAM), path_address("ro/file")), EADDRINUSE);
}
