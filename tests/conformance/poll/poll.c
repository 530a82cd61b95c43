// poll, ppoll, select and pselect6.
#include "streams.h"

#include <sys/select.h>

struct mask_argument {
    const sigset_t *set;
    size_t size;
};

// The fds below 64 as the first word of a set.
#define BIT(fd) (1UL << (fd))

CASE(poll_reports_each_entry) {
    struct pipe full = new_pipe(0), empty = new_pipe(0);
    put(full.w, "x");
    struct pollfd entries[] = {{full.r, POLLIN, -1},  {full.r, POLLRDNORM | POLLOUT, -1}, {empty.r, POLLIN, -1},
                               {-1, POLLIN, -1},      {BAD_FD, 0, -1},                    {full.w, 0, -1},
                               {INT_MAX, POLLIN, -1}, {MUST(open(".", O_PATH)), POLLIN, -1}};
    short want[] = {POLLIN, POLLRDNORM, 0, 0, POLLNVAL, 0, POLLNVAL, POLLNVAL};
    EXPECT(SYS(poll, entries, COUNT(entries), -1), 5);
    for (size_t i = 0; i < COUNT(entries); i++) EXPECT(entries[i].revents, want[i]);
    EXPECT(entries[0].fd, full.r);
}

CASE(a_closed_fd_ends_the_wait_at_once) {
    struct pollfd entries[] = {{new_pipe(0).r, POLLIN, 0}, {5, POLLIN, 0}};
    EXPECT(poll(entries, 2, -1), 1);
    EXPECT(entries[1].revents, POLLNVAL);
}

CASE(hangup_and_error_need_no_request) {
    struct pipe one = new_pipe(0), two = new_pipe(0);
    MUST(close(one.w));
    MUST(close(two.r));
    EXPECT(poll_one(one.r, 0, -1), POLLHUP);
    EXPECT(poll_one(two.w, 0, -1), POLLERR);
}

CASE(files_directories_and_devices_are_always_ready) {
    EXPECT(ready(open_with("file", "")), POLLIN | POLLOUT);
    EXPECT(ready(MUST(open("file", O_RDONLY))), POLLIN | POLLOUT);
    EXPECT(ready(MUST(open(".", O_RDONLY))), POLLIN | POLLOUT);
    EXPECT(ready(MUST(open("/dev/null", O_RDONLY))), POLLIN | POLLOUT);
    EXPECT(ready(MUST(open("/dev/zero", O_RDWR))), POLLIN | POLLOUT);
    EXPECT(ready(MUST(open("/proc/self/status", O_RDONLY))), POLLIN | POLLOUT);
}

CASE(poll_errors) {
    struct pollfd *entries = map_private(PAGE);
    set_soft_limit(RLIMIT_NOFILE, 20);
    EXPECT_ERR(SYS(poll, entries, 21, 0), EINVAL);
    EXPECT_ERR(SYS(poll, entries, -1, 0), EINVAL);
    EXPECT_ERR(SYS(poll, bad_pointer(), 1, 0), EFAULT);
    EXPECT(SYS(poll, bad_pointer(), 0, 0), 0);
    MUST(mprotect(entries, PAGE, PROT_READ));
    EXPECT_ERR(SYS(poll, entries, 1, 0), EFAULT);
}

CASE(ppoll_errors) {
    struct timespec zero = {0};
    sigset_t set = {0};
    EXPECT_ERR(SYS(ppoll, NULL, 0, (&(struct timespec){-1, 0})), EINVAL);
    EXPECT_ERR(SYS(ppoll, NULL, 0, (&(struct timespec){0, 1000 * MS})), EINVAL);
    EXPECT_ERR(SYS(ppoll, NULL, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(ppoll, NULL, 0, &zero, &set, 4), EINVAL);
    EXPECT_ERR(SYS(ppoll, NULL, 0, &zero, bad_pointer(), 8), EFAULT);
    EXPECT(SYS(ppoll, NULL, 0, &zero, NULL, 4), 0);
}

CASE(hundreds_of_fds) {
    struct pollfd entries[400];
    fd_set set;
    FD_ZERO(&set);
    // Two pipes, since hundreds would use up the user's pipe memory and shrink other cases' pipes.
    struct pipe quiet = new_pipe(0), last = new_pipe(0);
    for (size_t i = 0; i < COUNT(entries); i++) {
        entries[i] = (struct pollfd){MUST(dup(i < 399 ? quiet.r : last.r)), POLLIN, 0};
        FD_SET(entries[i].fd, &set);
    }
    SPAWN(sleep_ms(10); put(last.w, "x"));
    EXPECT(poll(entries, COUNT(entries), -5), 1);
    EXPECT(entries[399].revents, POLLIN);
    EXPECT(select(FD_SETSIZE, &set, NULL, NULL, NULL), 1);
    EXPECT_TRUE(FD_ISSET(entries[399].fd, &set) && !FD_ISSET(entries[0].fd, &set));
}

CASE(timeouts_run_in_full_and_end_at_zero) {
    struct timespec spec = {0, 10 * MS}, other = spec;
    struct timeval value = {0, 10000};
    unsigned long set = BIT(new_pipe(0).r);
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT(SYS(poll, NULL, 0, 10), 0);
    EXPECT(SYS(ppoll, NULL, 0, &spec), 0);
    EXPECT(SYS(select, 4, &set, NULL, NULL, &value), 0);
    EXPECT(SYS(pselect6, 0, NULL, NULL, NULL, &other), 0);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 40 * MS);
    EXPECT(set, 0);
    EXPECT(spec.tv_nsec + other.tv_nsec + value.tv_usec, 0);
}

CASE(the_time_left_is_written_back) {
    struct pipe pipe = new_pipe(0);
    SPAWN(sleep_ms(10); put(pipe.w, "x"));
    struct timespec spec = {1000, 0};
    // select carries whole seconds over from the microseconds.
    struct timeval value = {998, 2000000};
    unsigned long set = BIT(pipe.r);
    EXPECT(SYS(ppoll, (&(struct pollfd){pipe.r, POLLIN, 0}), 1, &spec), 1);
    EXPECT(SYS(select, 4, &set, NULL, NULL, &value), 1);
    EXPECT_TRUE(spec.tv_sec > 900 && spec.tv_sec < 1000);
    EXPECT_TRUE(value.tv_sec > 900 && value.tv_sec < 1000 && value.tv_usec < 1000000);
    static const struct timespec forever = {LONG_MAX, 999999999};
    EXPECT(SYS(pselect6, 4, &set, NULL, NULL, &forever), 1);
}

CASE(select_counts_bits_and_ignores_fds_past_the_count) {
    struct pipe pipe = new_pipe(0);
    int file = open_with("file", "");
    unsigned long in = BIT(pipe.r) | BIT(file) | BIT(30), out = BIT(pipe.w) | BIT(file), odd = in | out;
    EXPECT(SYS(select, file + 1, &in, &out, &odd), 3);
    EXPECT(in, BIT(file));
    EXPECT(out, BIT(pipe.w) | BIT(file));
    EXPECT(odd, 0);
}

CASE(select_treats_hangup_as_readable_and_error_as_both) {
    struct pipe one = new_pipe(0), two = new_pipe(0);
    MUST(close(one.w));
    MUST(close(two.r));
    unsigned long in = BIT(one.r) | BIT(two.w), out = in, odd = in;
    EXPECT(SYS(select, 8, &in, &out, &odd), 3);
    EXPECT(in, BIT(one.r) | BIT(two.w));
    EXPECT(out, BIT(two.w));
}

CASE(select_sleeps_through_a_hangup_that_it_does_not_report) {
    struct pipe pipe = new_pipe(0);
    MUST(close(pipe.w));
    unsigned long odd = BIT(pipe.r);
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT(SYS(select, 4, NULL, NULL, &odd, (&(struct timeval){0, 20000})), 0);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 20 * MS);
}

CASE(select_touches_only_the_words_that_it_needs) {
    unsigned long *set = before_guard(sizeof *set);
    *set = BIT(new_pipe(0).w);
    EXPECT(SYS(select, 64, NULL, set), 1);
}

CASE(select_errors) {
    unsigned long set = BIT(9);
    struct timespec zero = {0};
    sigset_t mask = {0};
    EXPECT_ERR(SYS(select, 10, &set), EBADF);
    EXPECT(set, BIT(9));
    EXPECT_ERR(SYS(select, -1), EINVAL);
    EXPECT_ERR(SYS(select, 1, NULL, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(select, 0, NULL, NULL, NULL, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(select, 0, NULL, NULL, NULL, (&(struct timeval){0, -1})), EINVAL);
    EXPECT_ERR(SYS(pselect6, 0, NULL, NULL, NULL, (&(struct timespec){0, 1000 * MS})), EINVAL);
    EXPECT_ERR(SYS(pselect6, 0, NULL, NULL, NULL, &zero, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(pselect6, 0, NULL, NULL, NULL, &zero, (&(struct mask_argument){&mask, 4})), EINVAL);
    EXPECT_ERR(SYS(pselect6, 0, NULL, NULL, NULL, &zero, (&(struct mask_argument){bad_pointer(), 8})), EFAULT);
    EXPECT(SYS(pselect6, 0, NULL, NULL, NULL, &zero, (&(struct mask_argument){NULL, 4})), 0);
}

CASE(a_handler_interrupts_even_with_sa_restart) {
    struct pest *pest = start_interrupts(SA_RESTART);
    unsigned long set = BIT(new_pipe(0).r);
    struct timeval value = {1000, 0};
    EXPECT_ERR(SYS(poll, NULL, 0, -1), EINTR);
    EXPECT_ERR(SYS(ppoll), EINTR);
    EXPECT_ERR(SYS(pselect6), EINTR);
    EXPECT_ERR(SYS(select, 4, &set, NULL, NULL, &value), EINTR);
    EXPECT(set, BIT(3));
    EXPECT_TRUE(value.tv_sec > 900 && value.tv_sec < 1000);
    stop_pest(pest);
}

CASE(ignored_signals_neither_interrupt_nor_prolong) {
    struct pest *pest = start_pest(SIGWINCH);
    EXPECT(SYS(poll, NULL, 0, 30), 0);
    EXPECT(SYS(select, 0, NULL, NULL, NULL, (&(struct timeval){0, 30000})), 0);
    stop_pest(pest);
}

CASE(the_mask_opens_for_the_wait_only) {
    sigset_t none = {0};
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    raise(SIGUSR1);
    EXPECT_ERR(SYS(ppoll, NULL, 0, NULL, &none, 8), EINTR);
    raise(SIGUSR1);
    EXPECT_ERR(SYS(pselect6, 0, NULL, NULL, NULL, NULL, (&(struct mask_argument){&none, 8})), EINTR);
    EXPECT(signal_count[SIGUSR1], 2);
    EXPECT(is_blocked(SIGUSR1), true);
    // A ready fd wins, and the signal stays pending.
    raise(SIGUSR1);
    EXPECT(SYS(ppoll, (&(struct pollfd){new_pipe(0).w, POLLOUT, 0}), 1, NULL, &none, 8), 1);
    EXPECT(signal_count[SIGUSR1], 2);
    EXPECT(is_pending(SIGUSR1), true);
}

CASE(the_mask_holds_a_signal_off_during_the_wait) {
    sigset_t set = unblock_signal(SIGUSR1);
    struct pest *pest = start_interrupts(0);
    EXPECT(ppoll(NULL, 0, &(struct timespec){0, 20 * MS}, &set), 0);
    EXPECT(pselect(0, NULL, NULL, NULL, &(struct timespec){0, 20 * MS}, &set), 0);
    EXPECT(is_blocked(SIGUSR1), false);
    stop_pest(pest);
}
