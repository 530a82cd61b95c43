// Processes that share their fds or their directory, over time.
#include "harness.h"

#include <linux/kcmp.h>

#define SHARING(flags, ...) \
    ({ pid_t child_ = MUST(SYS(clone, (flags) | SIGCHLD)); if (!child_) { __VA_ARGS__; finish(); } child_; })

CASE(what_one_closes_is_closed_for_a_peer_that_sleeps) {
    int ends[2];
    char byte;
    MUST(pipe(ends));
    pid_t child = SHARING(CLONE_FILES, for (;;) pause());
    MUST(close(ends[1]));
    EXPECT(read(ends[0], &byte, 1), 0);
    MUST(kill(child, SIGKILL));
    EXPECT(wait_status(child), KILLED(SIGKILL));
}

CASE(a_file_outlives_the_process_that_opened_it) {
    char text[5] = "";
    EXPECT(wait_status(SHARING(CLONE_FILES, ASSERT(open_with("file", "text") == 3); fcntl(3, F_SETFD, FD_CLOEXEC); raise(SIGKILL))), KILLED(SIGKILL));
    EXPECT(read(3, text, 4), 4);
    EXPECT(fcntl(3, F_GETFD), FD_CLOEXEC);
    EXPECT(dup(0), 4);
}

CASE(racing_peers_never_get_one_number) {
    enum { EACH = 150 };
    int *numbers = map_shared(PAGE);
    pid_t child = SHARING(CLONE_FILES, for (int at = 0; at < EACH; at++) numbers[at] = MUST(dup(0)));
    for (int at = 0; at < EACH; at++) numbers[EACH + at] = MUST(dup(0));
    EXPECT(wait_status(child), 0);
    for (int at = 0; at < 2 * EACH; at++) MUST(close(numbers[at]));
    EXPECT(dup(0), 3);
}

HELPER(leave) { return close(3) + chdir(".."); }

CASE(unshare_and_exec_end_the_sharing_of_fds_but_exec_not_that_of_the_directory) {
    MUST(dup(0));
    MUST(mkdir("inner", 0700));
    MUST(chdir("inner"));
    EXPECT(wait_status(SHARING(CLONE_FILES | CLONE_FS, MUST(unshare(CLONE_FILES | CLONE_FS)); close(3); MUST(chdir("/")); umask(7))), 0);
    EXPECT_TRUE(fcntl(3, F_GETFD) == 0 && access("../inner", F_OK) == 0 && umask(022) == 022);
    EXPECT(wait_status(SHARING(CLONE_FILES | CLONE_FS, umask(7); exec_helper("leave"))), 0);
    EXPECT_TRUE(fcntl(3, F_GETFD) == 0 && access("inner", F_OK) == 0 && umask(022) == 7);
}

CASE(a_plain_child_of_a_peer_shares_nothing) {
    pid_t peer = SHARING(CLONE_FILES, for (;;) pause());
    EXPECT(IN_CHILD(close(0)), 0);
    EXPECT(fcntl(0, F_GETFD), 0);
    bool can_compare = HAS_CALL(kcmp);
    if (can_compare) ASSERT(SYS(kcmp, getpid(), peer, KCMP_FILES) == 0 && SYS(kcmp, getpid(), peer, KCMP_FS) > 0);
    MUST(kill(peer, SIGKILL));
    EXPECT(wait_status(peer), KILLED(SIGKILL));
}

static void *with_own_umask(void *unused) {
    MUST(unshare(CLONE_FS));
    MUST(SYS(close_range, 0, 0, CLOSE_RANGE_UNSHARE));
    umask(077);
    write_file("private", "");
    return unused;
}

CASE(a_thread_may_have_its_own_umask) {
    struct stat file;
    join_thread(start_thread(with_own_umask, NULL));
    MUST(stat("private", &file));
    EXPECT(file.st_mode & 0777, 0600);
    EXPECT(umask(0), 022);
    EXPECT(fcntl(0, F_GETFD), 0);
}
