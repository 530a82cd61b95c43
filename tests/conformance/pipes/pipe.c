// Anonymous pipes.
#include "streams.h"

CASE(creation_flags) {
    int fds[2];
    EXPECT(SYS(pipe, fds), 0);
    EXPECT_TRUE(fds[0] == 3 && fds[1] == 4);
    EXPECT(fcntl(3, F_GETFL), O_RDONLY);
    EXPECT(fcntl(4, F_GETFL), O_WRONLY);
    EXPECT(fcntl(3, F_GETFD), 0);
    struct pipe pipe = new_pipe(O_CLOEXEC | O_NONBLOCK | O_DIRECT);
    EXPECT(fcntl(pipe.r, F_GETFL), O_RDONLY | O_NONBLOCK);
    EXPECT(fcntl(pipe.w, F_GETFL), O_WRONLY | O_NONBLOCK | O_DIRECT);
    EXPECT(fcntl(pipe.r, F_GETFD) & fcntl(pipe.w, F_GETFD), FD_CLOEXEC);
}

CASE(a_failed_creation_leaves_no_fd) {
    EXPECT_ERR(SYS(pipe2, (int[2]){0}, O_APPEND), EINVAL);
    EXPECT_ERR(SYS(pipe2, bad_pointer(), 0), EFAULT);
    EXPECT_ERR(SYS(pipe, before_guard(sizeof(int))), EFAULT);
    EXPECT(dup(0), 3);
}

CASE(both_ends_are_one_fifo_inode) {
    struct pipe pipe = new_pipe(0);
    struct stat r, w;
    put(pipe.w, "abc");
    MUST(fstat(pipe.r, &r));
    MUST(fstat(pipe.w, &w));
    EXPECT(r.st_mode, S_IFIFO | 0600);
    EXPECT(r.st_ino, w.st_ino);
    EXPECT(r.st_size, 0);
    EXPECT(r.st_uid, geteuid());
    char link[64] = "", want[64];
    MUST(readlink("/proc/self/fd/3", link, sizeof link - 1));
    snprintf(want, sizeof want, "pipe:[%lu]", r.st_ino);
    EXPECT_STR(link, want);
    put(MUST(open("/proc/self/fd/3", O_WRONLY)), "def");
    EXPECT_STR(take(MUST(open("/dev/fd/4", O_RDONLY))), "abcdef");
}

CASE(calls_that_do_not_apply) {
    struct pipe pipe = new_pipe(0);
    char bytes[64] = "";
    EXPECT_ERR(read(pipe.w, bytes, 1), EBADF);
    EXPECT_ERR(write(pipe.r, bytes, 1), EBADF);
    EXPECT_ERR(lseek(pipe.r, 0, SEEK_CUR), ESPIPE);
    EXPECT_ERR(pread(pipe.r, bytes, 1, 0), ESPIPE);
    EXPECT_ERR(pwrite(pipe.w, bytes, 1, 0), ESPIPE);
    EXPECT_ERR(ftruncate(pipe.w, 0), EINVAL);
    EXPECT_ERR(fsync(pipe.w), EINVAL);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, pipe.r, 0), ENODEV);
    EXPECT_ERR(ioctl(pipe.r, TCGETS, bytes), ENOTTY);
    EXPECT_ERR(ioctl(pipe.w, TIOCGWINSZ, bytes), ENOTTY);
}

CASE(bytes_form_a_stream) {
    struct pipe pipe = new_pipe(O_NONBLOCK);
    char one[2], two[3];
    EXPECT_STR(take(pipe.r), "EAGAIN");
    EXPECT(read(pipe.r, one, 0), 0);
    EXPECT(write(pipe.w, "", 0), 0);
    put(pipe.w, "abc");
    EXPECT(writev(pipe.w, (struct iovec[]){{"de", 2}, {NULL, 0}, {"fg", 2}}, 3), 4);
    EXPECT(ioctl_int(pipe.r, FIONREAD), 7);
    EXPECT(readv(pipe.r, (struct iovec[]){{one, 2}, {two, 3}}, 2), 5);
    EXPECT_MEM(two, "cde", 3);
    EXPECT(ioctl_int(pipe.w, FIONREAD), 2);
    MUST(close(pipe.w));
    EXPECT_STR(take(pipe.r), "fg");
    EXPECT_STR(take(pipe.r), "");
}

CASE(a_bad_buffer_loses_nothing) {
    struct pipe pipe = new_pipe(0);
    EXPECT_ERR(SYS(write, pipe.w, bad_pointer(), 1), EFAULT);
    put(pipe.w, "kept");
    EXPECT_ERR(SYS(read, pipe.r, bad_pointer(), 4), EFAULT);
    EXPECT_ERR(ioctl(pipe.r, FIONREAD, bad_pointer()), EFAULT);
    EXPECT_STR(take(pipe.r), "kept");
}

CASE(packet_mode_keeps_boundaries) {
    struct pipe pipe = new_pipe(O_DIRECT);
    put(pipe.w, "one");
    put(pipe.w, "two");
    put(pipe.w, "three");
    EXPECT_STR(take(pipe.r), "one");
    EXPECT(read(pipe.r, &(char){0}, 1), 1);
    EXPECT_STR(take(pipe.r), "three");
}

CASE(poll_bits) {
    struct pipe pipe = new_pipe(0);
    EXPECT(ready(pipe.r), 0);
    EXPECT(poll_one(pipe.w, -1, 0), POLLOUT | POLLWRNORM);
    fill(pipe.w);
    EXPECT(poll_one(pipe.r, -1, 0), POLLIN | POLLRDNORM);
    EXPECT(ready(pipe.w), 0);
    MUST(close(pipe.w));
    EXPECT(ready(pipe.r), POLLIN | POLLHUP);
    MUST(read(pipe.r, map_private(MIB), MIB));
    EXPECT(ready(pipe.r), POLLHUP);
    pipe = new_pipe(0);
    MUST(close(pipe.r));
    EXPECT(ready(pipe.w), POLLOUT | POLLERR);
}

CASE(end_of_file_waits_for_every_writer) {
    struct pipe pipe = new_pipe(0);
    int copy = MUST(dup(pipe.w));
    pid_t child = SPAWN(idle());
    MUST(close(pipe.w));
    MUST(close(copy));
    EXPECT(ready(pipe.r), 0);
    MUST(kill(child, SIGKILL));
    EXPECT_STR(take(pipe.r), "");
}

static void *write_broken(void *fd) {
    block_signal(SIGPIPE);
    EXPECT_ERR(write((long)fd, "x", 1), EPIPE);
    siginfo_t info = take_signal(SIGPIPE);
    EXPECT(info.si_code, SI_USER);
    EXPECT(info.si_pid, getpid());
    return NULL;
}

CASE(sigpipe_goes_to_the_writing_thread) {
    struct pipe pipe = new_pipe(0);
    MUST(close(pipe.r));
    signal(SIGPIPE, SIG_DFL);
    EXPECT(write(pipe.w, "", 0), 0);
    EXPECT(IN_CHILD(put(pipe.w, "x")), KILLED(SIGPIPE));
    join_thread(start_thread(write_broken, (void *)(long)pipe.w));
    on_signal(SIGPIPE, count_signal, 0);
    EXPECT_ERR(writev(pipe.w, &(struct iovec){"x", 1}, 1), EPIPE);
    EXPECT(signal_count[SIGPIPE], 1);
    signal(SIGPIPE, SIG_IGN);
    EXPECT_ERR(write(pipe.w, "x", 1), EPIPE);
}

CASE(a_write_whose_reader_leaves_is_short_and_signals) {
    struct pipe pipe = new_pipe(0);
    on_signal(SIGPIPE, count_signal, 0);
    int size = MUST(fcntl(pipe.w, F_GETPIPE_SZ));
    SPAWN(WAIT_UNTIL(ioctl_int(pipe.r, FIONREAD) == size));
    MUST(close(pipe.r));
    EXPECT(write(pipe.w, pattern(MIB), MIB), size);
    EXPECT(signal_count[SIGPIPE], 1);
}

CASE(sizes) {
    struct pipe pipe = new_pipe(0);
    EXPECT(fcntl(pipe.r, F_GETPIPE_SZ), 16 * PAGE);
    EXPECT(fcntl(pipe.w, F_SETPIPE_SZ, 0), PAGE);
    EXPECT(fcntl(pipe.r, F_SETPIPE_SZ, 2 * PAGE + 1), 4 * PAGE);
    EXPECT(fill(pipe.w), 4 * PAGE);
    EXPECT_ERR(fcntl(pipe.w, F_SETPIPE_SZ, PAGE), EBUSY);
    EXPECT_ERR(fcntl(pipe.w, F_SETPIPE_SZ, 1 << 30), EPERM);
    EXPECT_ERR(fcntl(pipe.w, F_SETPIPE_SZ, (1L << 31) + 1), EINVAL);
    EXPECT(fcntl(pipe.w, F_SETPIPE_SZ, 32 * PAGE), 32 * PAGE);
    EXPECT(fill(pipe.w), 28 * PAGE);
    EXPECT_ERR(fcntl(open_with("file", ""), F_GETPIPE_SZ), EBADF);
}

CASE(a_small_nonblocking_write_is_all_or_nothing) {
    struct pipe pipe = new_pipe(O_NONBLOCK);
    unsigned char *bytes = pattern(4 * PAGE);
    MUST(fcntl(pipe.w, F_SETPIPE_SZ, 2 * PAGE));
    EXPECT(write(pipe.w, bytes, 2 * PAGE - 10), 2 * PAGE - 10);
    EXPECT_ERR(write(pipe.w, bytes, 11), EAGAIN);
    EXPECT(write(pipe.w, bytes, 10), 10);
    MUST(read(pipe.r, bytes, PAGE));
    EXPECT(write(pipe.w, bytes, 4 * PAGE), PAGE);
}

CASE(small_writes_never_interleave) {
    struct pipe pipe = new_pipe(0);
    enum { LEN = PIPE_BUF - 6 };
    char record[LEN];
    for (int id = 0; id < 4; id++) {
        memset(record, id, LEN);
        struct iovec halves[] = {{record, LEN / 2}, {record + LEN / 2, LEN / 2}};
        SPAWN(for (int i = 0; i < 100; i++) ASSERT(writev(pipe.w, halves, 2) == LEN));
    }
    MUST(close(pipe.w));
    FILE *stream = fdopen(pipe.r, "r");
    int whole = 0;
    while (fread(record, LEN, 1, stream)) whole += memcmp(record, record + 1, LEN - 1) == 0;
    EXPECT(whole, 400);
}

// Writes a megabyte to a slow reader while `signal` keeps arriving.
static void expect_whole_write_despite(int signal) {
    struct pipe pipe = new_pipe(0);
    pid_t reader = SPAWN(MUST(close(pipe.w)); await_bits(pipe.r, POLLIN); sleep_ms(30);
                         ASSERT(drain_pattern(pipe.r) == MIB));
    pid_t me = getpid(), sender = SPAWN(MUST(close(pipe.w)); while (kill(me, signal) == 0) sleep_ms(1));
    struct pest *pest = start_pest(signal);
    EXPECT(write(pipe.w, pattern(MIB), MIB), MIB);
    stop_pest(pest);
    kill_and_reap(sender);
    MUST(close(pipe.w));
    EXPECT(wait_status(reader), 0);
}

CASE(an_ignored_signal_does_not_cut_a_write_short) {
    signal(SIGUSR1, SIG_IGN);
    expect_whole_write_despite(SIGUSR1);
}

CASE(a_signal_ignored_by_default_does_not_cut_a_write_short) { expect_whole_write_despite(SIGWINCH); }

CASE(a_blocked_signal_does_not_cut_a_write_short) {
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    expect_whole_write_despite(SIGUSR1);
}

CASE(a_childs_exit_does_not_cut_a_write_short) {
    struct pipe pipe = new_pipe(0);
    unsigned char *bytes = pattern(MIB);
    SPAWN(await_bits(pipe.r, POLLIN));
    pid_t reader = SPAWN(MUST(close(pipe.w)); await_bits(pipe.r, POLLIN); sleep_ms(50);
                         ASSERT(drain_pattern(pipe.r) == MIB));
    EXPECT(write(pipe.w, bytes, MIB), MIB);
    MUST(close(pipe.w));
    EXPECT(wait_status(reader), 0);
}

CASE(a_handler_interrupts_reads_and_writes) {
    struct pipe pipe = new_pipe(0);
    unsigned char *bytes = pattern(MIB);
    struct pest *pest = start_interrupts(0);
    EXPECT_STR(take(pipe.r), "EINTR");
    fill(pipe.w);
    EXPECT_ERR(write(pipe.w, "x", 1), EINTR);
    // Even with SA_RESTART, a write that has made progress returns its count.
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    pipe = new_pipe(0);
    EXPECT(write(pipe.w, bytes, MIB), fcntl(pipe.w, F_GETPIPE_SZ));
    pipe = new_pipe(0);
    SPAWN(sleep_ms(30); put(pipe.w, "late"));
    EXPECT_STR(take(pipe.r), "late");
    stop_pest(pest);
}

CASE(async_mode_signals_the_owner) {
    struct pipe pipe = new_pipe(0);
    block_signal(SIGIO);
    block_signal(SIGRTMIN);
    EXPECT(fcntl(pipe.r, F_SETOWN, getpid()), 0);
    EXPECT(fcntl(pipe.r, F_GETOWN), getpid());
    EXPECT(fcntl(pipe.r, F_SETFL, O_ASYNC), 0);
    put(pipe.w, "a");
    EXPECT(take_signal(SIGIO).si_code, SI_KERNEL);
    EXPECT(fcntl(pipe.r, F_SETSIG, SIGRTMIN), 0);
    EXPECT(fcntl(pipe.r, F_GETSIG), SIGRTMIN);
    put(pipe.w, "b");
    siginfo_t info = take_signal(SIGRTMIN);
    EXPECT(info.si_code, POLL_IN);
    EXPECT(info.si_fd, pipe.r);
    EXPECT(info.si_band, POLLIN | POLLRDNORM);
    EXPECT_ERR(fcntl(pipe.r, F_SETOWN, INT_MAX), ESRCH);
    EXPECT_ERR(fcntl(pipe.r, F_SETSIG, 65), EINVAL);
}
