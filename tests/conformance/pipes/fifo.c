// Named pipes.
#include "streams.h"

static int open_fifo(int flags) {
    if (mkfifo("fifo", 0666)) ASSERT(errno == EEXIST);
    return open("fifo", flags, 0666);
}

CASE(creation) {
    struct stat status;
    EXPECT(SYS(mknod, "one", S_IFIFO | 0666, 0), 0);
    EXPECT(SYS(mknodat, AT_FDCWD, "two", S_IFIFO | 0600, 0), 0);
    MUST(stat("one", &status));
    EXPECT(status.st_mode, S_IFIFO | 0644);
    EXPECT_ERR(mkfifo("one", 0666), EEXIST);
    EXPECT_ERR(mkfifo("missing/one", 0666), ENOENT);
    EXPECT_ERR(open("one", O_RDONLY | O_DIRECTORY), ENOTDIR);
    EXPECT_ERR(truncate("one", 0), EINVAL);
    EXPECT_OK(open("one", O_PATH));
    MUST(chmod("two", 0200));
    EXPECT_ERR(open("two", O_RDONLY), EACCES);
}

CASE(nonblocking_opens_and_poll_bits) {
    EXPECT_ERR(open_fifo(O_WRONLY | O_NONBLOCK), ENXIO);
    int r = EXPECT_OK(open_fifo(O_RDONLY | O_NONBLOCK));
    EXPECT(ready(r), 0);
    EXPECT_STR(take(r), "");
    int w = EXPECT_OK(open_fifo(O_WRONLY | O_NONBLOCK));
    EXPECT_STR(take(r), "EAGAIN");
    EXPECT(ready(w), POLLOUT);
    MUST(close(w));
    EXPECT(ready(r), POLLHUP);
    w = MUST(open_fifo(O_WRONLY));
    EXPECT(ready(r), 0);
    MUST(close(r));
    EXPECT(ready(w), POLLOUT | POLLERR);
}

CASE(writers_come_and_go) {
    int r = MUST(open_fifo(O_RDONLY | O_NONBLOCK));
    const char *words[] = {"one", "two"};
    for (size_t i = 0; i < COUNT(words); i++) {
        int w = MUST(open_fifo(O_WRONLY | O_CREAT | O_TRUNC));
        put(w, words[i]);
        MUST(close(w));
        EXPECT_STR(take(r), words[i]);
    }
}

CASE(an_open_waits_for_the_other_side) {
    pid_t child = SPAWN(sleep_ms(20); put(MUST(open_fifo(O_WRONLY)), "to parent"));
    int fd = MUST(open_fifo(O_RDONLY));
    EXPECT_STR(take(fd), "to parent");
    EXPECT(wait_status(child), 0);
    MUST(close(fd));
    child = SPAWN(sleep_ms(20); EXPECT_STR(take(MUST(open_fifo(O_RDONLY))), "to child"));
    put(MUST(open_fifo(O_WRONLY)), "to child");
    EXPECT(wait_status(child), 0);
}

static void *read_fifo(void *unused) { return strdup(take(MUST(open_fifo(O_RDONLY)))); }

CASE(a_waiting_open_holds_up_no_other_thread) {
    pthread_t reader = start_thread(read_fifo, NULL);
    sleep_ms(20);
    write_file("file", "");
    EXPECT(IN_CHILD(_exit(3)), EXITED(3));
    put(MUST(open_fifo(O_WRONLY)), "hello");
    EXPECT_STR(join_thread(reader), "hello");
}

CASE(a_handler_interrupts_an_open_unless_it_restarts) {
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(open_fifo(O_RDONLY), EINTR);
    EXPECT_ERR(open_fifo(O_WRONLY), EINTR);
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    SPAWN(sleep_ms(20); MUST(open_fifo(O_RDWR)); WAIT_UNTIL(access("fifo", F_OK)));
    EXPECT(open_fifo(O_RDONLY), 3);
    MUST(unlink("fifo"));
    stop_pest(pest);
}

CASE(data_lasts_while_an_fd_is_open) {
    int fd = EXPECT_OK(open_fifo(O_RDWR | O_NONBLOCK));
    put(fd, "lost");
    MUST(close(fd));
    fd = MUST(open_fifo(O_RDWR | O_NONBLOCK));
    EXPECT_STR(take(fd), "EAGAIN");
    put(fd, "kept");
    MUST(unlink("fifo"));
    EXPECT(ready(fd), POLLIN | POLLOUT);
    EXPECT(fcntl(fd, F_SETPIPE_SZ, PAGE), PAGE);
    EXPECT_ERR(lseek(fd, 0, SEEK_SET), ESPIPE);
    EXPECT_STR(take(fd), "kept");
}
