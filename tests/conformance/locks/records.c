// POSIX and open-file-description (OFD) record locks.
#include "streams.h"

static int lock(int fd, int command, short type, off_t start, off_t len) {
    return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = len});
}

static struct flock blocker(int fd, int command, off_t start) {
    struct flock range = {.l_type = F_WRLCK, .l_start = start};
    MUST(fcntl(fd, command, &range));
    return range;
}

static int reopen(void) { return MUST(open("file", O_RDWR)); }

// The locks on the file as "W5+10 R20+0", seen through `probe`, whose open file holds none.
// They must have one owner, since only then does Linux report them in order.
static const char *locks(int probe) {
    static char text[128];
    char *end = text;
    *end = 0;
    for (struct flock range = blocker(probe, F_OFD_GETLK, 0); range.l_type != F_UNLCK;) {
        end += sprintf(end, "%s%c%ld+%ld", end == text ? "" : " ", range.l_type == F_WRLCK ? 'W' : 'R',
                       range.l_start, range.l_len);
        if (!range.l_len) break;
        range = blocker(probe, F_OFD_GETLK, range.l_start + range.l_len);
    }
    return text;
}

CASE(getlk_names_the_range_and_its_holder) {
    int fd = open_with("file", "");
    EXPECT(lock(fd, F_SETLK, F_WRLCK, 5, 10), 0);
    EXPECT(blocker(fd, F_GETLK, 0).l_type, F_UNLCK);
    EXPECT(blocker(fd, F_OFD_GETLK, 0).l_pid, getpid());
    EXPECT(IN_CHILD({
        struct flock range = blocker(fd, F_GETLK, 0);
        EXPECT(range.l_type, F_WRLCK);
        EXPECT(range.l_start, 5);
        EXPECT(range.l_len, 10);
        EXPECT(range.l_pid, getppid());
        range = (struct flock){.l_type = F_RDLCK, .l_whence = SEEK_END, .l_start = 15, .l_len = 3, .l_pid = 77};
        MUST(fcntl(fd, F_GETLK, &range));
        EXPECT(range.l_type, F_UNLCK);
        EXPECT_TRUE(range.l_whence == SEEK_END && range.l_start == 15 && range.l_len == 3 && range.l_pid == 77);
    }), 0);
}

CASE(readers_share_and_writers_exclude) {
    int fd = open_with("file", "");
    MUST(lock(fd, F_SETLK, F_RDLCK, 0, 10));
    MUST(lock(fd, F_SETLK, F_WRLCK, 20, 10));
    EXPECT(IN_CHILD({
        EXPECT(lock(fd, F_SETLK, F_RDLCK, 0, 10), 0);
        EXPECT_ERR(lock(fd, F_SETLK, F_WRLCK, 9, 1), EAGAIN);
        EXPECT_ERR(lock(fd, F_SETLK, F_RDLCK, 29, 0), EAGAIN);
        EXPECT(lock(fd, F_SETLK, F_WRLCK, 10, 10), 0);
        EXPECT(pwrite(fd, "advisory", 8, 20), 8);
        EXPECT(lock(fd, F_SETLK, F_UNLCK, 0, 0), 0);
    }), 0);
    EXPECT_STR(locks(fd), "R0+10 W20+10");
}

CASE(ranges_split_and_merge) {
    int probe = open_with("file", ""), fd = reopen();
    int commands[] = {F_SETLK, F_OFD_SETLK};
    for (size_t i = 0; i < COUNT(commands); i++) {
        MUST(lock(fd, commands[i], F_WRLCK, 0, 30));
        MUST(lock(fd, commands[i], F_RDLCK, 10, 5));
        MUST(lock(fd, commands[i], F_UNLCK, 20, 5));
        EXPECT_STR(locks(probe), "W0+10 R10+5 W15+5 W25+5");
        MUST(lock(fd, commands[i], F_WRLCK, 10, 15));
        MUST(lock(fd, commands[i], F_WRLCK, 30, 0));
        EXPECT_STR(locks(probe), "W0+0");
        MUST(lock(fd, commands[i], F_UNLCK, 0, 0));
    }
}

CASE(relative_and_backward_ranges) {
    int fd = open_with("file", "0123456789");
    MUST(lseek(fd, 4, SEEK_SET));
    MUST(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK, SEEK_CUR, -1, 2, 0}));
    MUST(fcntl(fd, F_SETLK, &(struct flock){F_RDLCK, SEEK_END, 5, -3, 0}));
    EXPECT_STR(locks(fd), "W3+2 R12+3");
}

CASE(errors) {
    int fd = open_with("file", "");
    EXPECT_ERR(lock(MUST(open("file", O_RDONLY)), F_SETLK, F_WRLCK, 0, 0), EBADF);
    EXPECT_ERR(lock(MUST(open("file", O_WRONLY)), F_OFD_SETLK, F_RDLCK, 0, 0), EBADF);
    EXPECT_ERR(lock(MUST(open("file", O_PATH)), F_GETLK, F_RDLCK, 0, 0), EBADF);
    EXPECT_ERR(lock(BAD_FD, F_SETLK, F_RDLCK, 0, 0), EBADF);
    EXPECT_ERR(lock(fd, F_SETLK, 9, 0, 0), EINVAL);
    EXPECT_ERR(lock(fd, F_GETLK, F_UNLCK, 0, 0), EINVAL);
    EXPECT_ERR(lock(fd, F_SETLK, F_RDLCK, -1, 0), EINVAL);
    EXPECT_ERR(lock(fd, F_SETLK, F_RDLCK, 2, -3), EINVAL);
    EXPECT_ERR(lock(fd, F_SETLK, F_RDLCK, LONG_MAX, 2), EOVERFLOW);
    EXPECT_ERR(fcntl(fd, F_SETLK, &(struct flock){.l_whence = 7}), EINVAL);
    EXPECT_ERR(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_pid = 1}), EINVAL);
    EXPECT_ERR(fcntl(fd, F_OFD_GETLK, &(struct flock){.l_pid = 1}), EINVAL);
    EXPECT_ERR(fcntl(fd, F_SETLKW, bad_pointer()), EFAULT);
    EXPECT_ERR(fcntl(fd, F_GETLK, bad_pointer()), EFAULT);
}

CASE(closing_any_fd_drops_posix_locks) {
    int fd = open_with("file", "");
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    MUST(close(MUST(dup(fd))));
    EXPECT_STR(locks(fd), "");
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    MUST(link("file", "link"));
    MUST(close(MUST(open("link", O_RDONLY))));
    EXPECT_STR(locks(fd), "");
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    MUST(dup2(0, reopen()));
    EXPECT_STR(locks(fd), "");
}

CASE(other_uses_of_the_file_keep_posix_locks) {
    int fd = open_with("file", "abc");
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    MUST(stat("file", &(struct stat){0}));
    MUST(access("file", R_OK));
    MUST(chmod("file", 0600));
    MUST(truncate("file", 2));
    MUST(utimensat(AT_FDCWD, "file", NULL, 0));
    MUST(close(MUST(open("file", O_PATH))));
    EXPECT_STR(locks(fd), "W0+0");
    MUST(munmap(MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0)), PAGE));
    EXPECT_STR(locks(fd), "W0+0");
    EXPECT(IN_CHILD(MUST(close(fd))), 0);
    MUST(rename("file", "renamed"));
    EXPECT_STR(locks(fd), "W0+0");
}

CASE(unmapping_a_closed_fds_mapping_keeps_posix_locks) {
    int first = open_with("file", "abc");
    void *page = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, first, 0));
    MUST(close(first));
    int fd = reopen();
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 0));
    MUST(munmap(page, PAGE));
    EXPECT_STR(locks(fd), "W0+0");
}

HELPER(expect_locks) {
    EXPECT_STR(locks(reopen()), argv[0]);
    return 0;
}

CASE(posix_locks_survive_exec) {
    MUST(lock(open_with("file", ""), F_SETLK, F_WRLCK, 1, 2));
    exec_helper("expect_locks", "W1+2");
}

CASE(cloexec_drops_posix_locks_but_not_ofd_locks) {
    int fd = open_with("file", "");
    MUST(lock(fd, F_SETLK, F_WRLCK, 1, 2));
    MUST(lock(fd, F_OFD_SETLK, F_RDLCK, 5, 2));
    MUST(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    exec_helper("expect_locks", "R5+2");
}

static void *lock_again(void *unused) { return (void *)(long)lock(reopen(), F_SETLK, F_WRLCK, 0, 9); }

CASE(threads_are_one_posix_owner) {
    int fd = open_with("file", "");
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 5));
    EXPECT(join_thread(start_thread(lock_again, NULL)), 0);
    EXPECT_STR(locks(fd), "W0+9");
}

CASE(ofd_locks_belong_to_the_open_file) {
    int probe = open_with("file", ""), fd = reopen(), copy = MUST(dup(fd));
    EXPECT(lock(fd, F_OFD_SETLK, F_WRLCK, 0, 5), 0);
    EXPECT_ERR(lock(probe, F_OFD_SETLK, F_RDLCK, 0, 5), EAGAIN);
    EXPECT_ERR(lock(fd, F_SETLK, F_RDLCK, 0, 5), EAGAIN);
    EXPECT(blocker(probe, F_GETLK, 0).l_pid, -1);
    EXPECT(IN_CHILD(EXPECT(lock(copy, F_OFD_SETLK, F_WRLCK, 0, 8), 0)), 0);
    MUST(close(fd));
    EXPECT_STR(locks(probe), "W0+8");
    MUST(close(copy));
    EXPECT_STR(locks(probe), "");
}

static void expect_waiting(int command) {
    int fd = open_with("file", "");
    struct pipe held = new_pipe(0), release = new_pipe(0);
    pid_t child = SPAWN(MUST(lock(reopen(), command, F_WRLCK, 0, 0)); post(held); await(release); sleep_ms(20);
                        raise(SIGKILL));
    await(held);
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(lock(fd, command, F_RDLCK, 0, 1), EINTR);
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    post(release);
    EXPECT(lock(fd, command, F_RDLCK, 0, 1), 0);
    stop_pest(pest);
    EXPECT(wait_status(child), KILLED(SIGKILL));
}

CASE(a_posix_wait_ends_with_a_signal_or_the_holder) { expect_waiting(F_SETLKW); }
CASE(an_ofd_wait_ends_with_a_signal_or_the_holder) { expect_waiting(F_OFD_SETLKW); }

// Waits for the other byte, and says whether that would have been a deadlock.
static bool cross_over(int fd, off_t other) {
    bool deadlock = lock(fd, F_SETLKW, F_WRLCK, other, 1) == -1 && errno == EDEADLK;
    MUST(lock(fd, F_SETLK, F_UNLCK, 0, 0));
    return deadlock;
}

CASE(one_side_of_a_deadlock_is_told) {
    int fd = open_with("file", "");
    struct pipe held = new_pipe(0);
    MUST(lock(fd, F_SETLK, F_WRLCK, 0, 1));
    pid_t child = SPAWN(MUST(lock(fd, F_SETLK, F_WRLCK, 1, 1)); post(held); _exit(cross_over(fd, 0)));
    await(held);
    bool told = cross_over(fd, 1);
    EXPECT(wait_status(child), EXITED(!told));
}

CASE(a_lock_guards_a_counter) {
    int fd = open_with("file", "");
    volatile int *counter = map_shared(PAGE);
    for (int i = 0; i < 4; i++) {
        SPAWN(for (int j = 0; j < 100; j++) {
            MUST(lock(fd, F_SETLKW, F_WRLCK, 0, 0));
            int seen = *counter;
            MUST(pwrite(fd, "x", 1, 0));
            *counter = seen + 1;
            MUST(lock(fd, F_SETLK, F_UNLCK, 0, 0));
        });
    }
    for (int i = 0; i < 4; i++) EXPECT(wait_status(-1), 0);
    EXPECT(*counter, 400);
}
