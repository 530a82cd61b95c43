// Access control lists, the fd in a signal, and the order of some errors.
#include "harness.h"
#include <sys/xattr.h>

CASE(an_access_control_list_names_the_caller) {
    struct { uint32_t version; struct { uint16_t tag, rights; uint32_t id; } entries[6]; } got, list = {
        2, {{1, 6, -1}, {2, 4, getuid()}, {4, 4, -1}, {8, 6, getgid()}, {16, 6, -1}, {32, 0, -1}}};
    const char *name = "system.posix_acl_access";
    write_file("f", "");
    NEEDS(getxattr("f", name, NULL, 0) == -1 && errno == ENODATA);
    EXPECT(setxattr("f", name, &list, sizeof list, 0), 0);
    EXPECT(getxattr("f", name, NULL, 0), sizeof list);
    EXPECT_ERR(getxattr("f", name, &got, 8), ERANGE);
    EXPECT(getxattr("f", name, &got, sizeof got), sizeof list);
    EXPECT_MEM(&got, &list, sizeof list);
}

CASE(a_length_beyond_an_int_lists_nothing) {
    char room[256];
    EXPECT_ERR(SYS(getdents, MUST(open(".", O_RDONLY)), room, 1U << 31), EINVAL);
}

CASE(a_path_has_no_owner_to_set) {
    EXPECT_ERR(fcntl(MUST(open(".", O_PATH)), F_SETOWN_EX, NULL), EBADF);
}

CASE(a_signal_names_the_fd_that_asked_for_it_after_that_is_closed) {
    int ends[2];
    siginfo_t info;
    sigset_t set = block_signal(SIGUSR1);
    MUST(pipe(ends));
    MUST(fcntl(ends[0], F_SETOWN, getpid()) | fcntl(ends[0], F_SETSIG, SIGUSR1));
    MUST(fcntl(ends[0], F_SETFL, O_ASYNC));
    MUST(dup(ends[0]));
    MUST(close(ends[0]));
    MUST(write(ends[1], "x", 1));
    EXPECT(sigwaitinfo(&set, &info), SIGUSR1);
    EXPECT(info.si_fd, ends[0]);
}
