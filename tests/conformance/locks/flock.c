// Whole-file locks.
#include "streams.h"

#include <sys/file.h>

static int reopen(void) { return MUST(open("file", O_RDONLY | O_CREAT, 0644)); }

static bool is_free(void) {
    int fd = reopen();
    bool granted = flock(fd, LOCK_EX | LOCK_NB) == 0;
    MUST(close(fd));
    return granted;
}

CASE(two_opens_in_one_process_conflict) {
    int one = reopen(), two = reopen();
    EXPECT(flock(one, LOCK_EX), 0);
    EXPECT(flock(one, LOCK_EX | LOCK_NB), 0);
    EXPECT_ERR(flock(two, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    EXPECT_ERR(flock(two, LOCK_SH | LOCK_NB), EWOULDBLOCK);
    MUST(close(one));
    EXPECT(flock(two, LOCK_EX | LOCK_NB), 0);
}

CASE(a_failed_upgrade_drops_the_shared_lock) {
    int one = reopen(), two = reopen();
    MUST(flock(one, LOCK_EX));
    EXPECT(flock(one, LOCK_SH), 0);
    EXPECT(flock(two, LOCK_SH | LOCK_NB), 0);
    EXPECT_ERR(flock(one, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    EXPECT(flock(two, LOCK_UN), 0);
    EXPECT(is_free(), true);
}

CASE(errors) {
    int fd = reopen();
    EXPECT_ERR(flock(BAD_FD, LOCK_SH), EBADF);
    EXPECT_ERR(flock(MUST(open("file", O_PATH)), LOCK_SH), EBADF);
    EXPECT_ERR(flock(fd, LOCK_NB), EINVAL);
    EXPECT_ERR(flock(fd, LOCK_SH | LOCK_EX), EINVAL);
    EXPECT(flock(fd, LOCK_UN), 0);
}

CASE(dup_and_fork_share_the_lock) {
    int fd = reopen(), copy = MUST(dup(fd));
    MUST(flock(fd, LOCK_EX));
    MUST(close(fd));
    EXPECT(IN_CHILD(EXPECT(flock(copy, LOCK_EX | LOCK_NB), 0)), 0);
    EXPECT(is_free(), false);
    EXPECT(IN_CHILD(MUST(flock(copy, LOCK_UN))), 0);
    EXPECT(is_free(), true);
    MUST(flock(copy, LOCK_SH));
    pid_t child = SPAWN(idle());
    MUST(close(copy));
    EXPECT(is_free(), false);
    kill_and_reap(child);
    EXPECT(is_free(), true);
}

HELPER(report_free) { return is_free() ? 10 : 20; }

CASE(the_lock_survives_exec_unless_its_fd_closes) {
    EXPECT(IN_CHILD(MUST(flock(reopen(), LOCK_EX)); exec_helper("report_free")), EXITED(20));
    EXPECT(IN_CHILD(MUST(flock(MUST(open("file", O_RDONLY | O_CLOEXEC)), LOCK_EX)); exec_helper("report_free")),
           EXITED(10));
}

CASE(record_locks_are_separate) {
    int fd = open_with("file", "");
    MUST(flock(reopen(), LOCK_EX));
    EXPECT(IN_CHILD(EXPECT(lockf(fd, F_TLOCK, 0), 0)), 0);
}

CASE(directories_can_be_locked) {
    EXPECT(flock(MUST(open(".", O_RDONLY)), LOCK_EX), 0);
    EXPECT_ERR(flock(MUST(open(".", O_RDONLY)), LOCK_SH | LOCK_NB), EWOULDBLOCK);
}

CASE(a_wait_ends_with_a_signal_or_an_unlock) {
    int held = reopen(), fd = reopen();
    MUST(flock(held, LOCK_EX));
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(flock(fd, LOCK_SH), EINTR);
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    SPAWN(sleep_ms(20); MUST(flock(held, LOCK_UN)));
    EXPECT(flock(fd, LOCK_SH), 0);
    stop_pest(pest);
}
