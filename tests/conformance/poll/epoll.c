// The epoll calls.
#include "streams.h"

#include <sys/epoll.h>
#include <sys/socket.h>

static int control(int epoll, int operation, int fd, uint32_t events) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int watching(int fd, uint32_t events) {
    int epoll = MUST(epoll_create1(0));
    MUST(control(epoll, EPOLL_CTL_ADD, fd, events));
    return epoll;
}

// The bits of the next event, or 0.
static long next(int epoll, int timeout) {
    struct epoll_event event;
    return MUST(epoll_wait(epoll, &event, 1, timeout)) ? event.events : 0;
}

static struct pipe readable_pipe(void) {
    struct pipe pipe = new_pipe(0);
    put(pipe.w, "x");
    return pipe;
}

CASE(creation) {
    EXPECT(SYS(epoll_create, 1), 3);
    EXPECT(fcntl(3, F_GETFD), 0);
    EXPECT(fcntl(3, F_GETFL), O_RDWR);
    EXPECT(fcntl(MUST(epoll_create1(EPOLL_CLOEXEC)), F_GETFD), FD_CLOEXEC);
    EXPECT_ERR(SYS(epoll_create, 0), EINVAL);
    EXPECT_ERR(epoll_create1(O_NONBLOCK), EINVAL);
    EXPECT_STR(take(3), "EINVAL");
    char link[64] = "";
    MUST(readlink("/proc/self/fd/3", link, sizeof link - 1));
    EXPECT_STR(link, "anon_inode:[eventpoll]");
}

CASE(control_errors) {
    struct pipe pipe = new_pipe(0);
    int epoll = watching(pipe.r, EPOLLIN);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, pipe.r, EPOLLIN), EEXIST);
    EXPECT_ERR(control(epoll, EPOLL_CTL_MOD, pipe.w, EPOLLIN), ENOENT);
    EXPECT_ERR(control(epoll, EPOLL_CTL_DEL, pipe.w, 0), ENOENT);
    EXPECT_ERR(control(epoll, 9, pipe.r, 0), EINVAL);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, epoll, EPOLLIN), EINVAL);
    EXPECT_ERR(control(pipe.r, EPOLL_CTL_ADD, pipe.w, EPOLLIN), EINVAL);
    EXPECT_ERR(control(BAD_FD, EPOLL_CTL_ADD, pipe.w, EPOLLIN), EBADF);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, BAD_FD, EPOLLIN), EBADF);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, MUST(open(".", O_PATH)), EPOLLIN), EBADF);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, open_with("file", ""), EPOLLIN), EPERM);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, MUST(open(".", O_RDONLY)), EPOLLIN), EPERM);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, MUST(open("/dev/null", O_RDONLY)), EPOLLIN), EPERM);
    EXPECT_ERR(SYS(epoll_ctl, epoll, EPOLL_CTL_ADD, pipe.w, NULL), EFAULT);
    EXPECT(SYS(epoll_ctl, epoll, EPOLL_CTL_DEL, pipe.r, bad_pointer()), 0);
}

CASE(wait_errors_lose_no_event) {
    struct epoll_event event;
    sigset_t set = {0};
    int epoll = watching(readable_pipe().r, EPOLLIN | EPOLLET);
    EXPECT_ERR(SYS(epoll_wait, epoll, &event, 0, 0), EINVAL);
    EXPECT_ERR(SYS(epoll_wait, epoll, &event, -1, 0), EINVAL);
    EXPECT_ERR(SYS(epoll_wait, epoll, &event, INT_MAX, 0), EINVAL);
    EXPECT_ERR(SYS(epoll_wait, 3, &event, 1, 0), EINVAL);
    EXPECT_ERR(SYS(epoll_wait, BAD_FD, &event, 1, 0), EBADF);
    EXPECT_ERR(SYS(epoll_wait, epoll, bad_pointer(), 1, 0), EFAULT);
    EXPECT_ERR(SYS(epoll_pwait, epoll, &event, 1, 0, &set, 4), EINVAL);
    EXPECT_ERR(SYS(epoll_pwait, epoll, &event, 1, 0, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(epoll_pwait2, epoll, &event, 1, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(epoll_pwait2, epoll, &event, 1, (&(struct timespec){0, -1})), EINVAL);
    EXPECT(SYS(epoll_pwait2, epoll, &event, 1, NULL), 1);
}

CASE(level_triggered_events_repeat_and_carry_their_data) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN | EPOLLOUT);
    EXPECT(next(epoll, 0), EPOLLIN);
    EXPECT(next(epoll, 0), EPOLLIN);
    struct epoll_event event = {EPOLLRDNORM | EPOLLWAKEUP, {.u64 = 0xfedcba9876543210}}, seen;
    EXPECT(epoll_ctl(epoll, EPOLL_CTL_MOD, pipe.r, &event), 0);
    EXPECT(epoll_wait(epoll, &seen, 1, -1), 1);
    EXPECT(seen.events, EPOLLRDNORM);
    EXPECT(seen.data.u64, event.data.u64);
    take(pipe.r);
    EXPECT(next(epoll, 0), 0);
}

CASE(edge_triggered_events_come_once_for_each_write) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN | EPOLLET);
    EXPECT(next(epoll, 0), EPOLLIN);
    EXPECT(next(epoll, 0), 0);
    put(pipe.w, "more");
    EXPECT(next(epoll, 0), EPOLLIN);
    MUST(control(epoll, EPOLL_CTL_MOD, pipe.r, EPOLLIN | EPOLLET));
    EXPECT(next(epoll, 0), EPOLLIN);
    MUST(close(pipe.w));
    EXPECT(next(epoll, 0), EPOLLIN | EPOLLHUP);
    EXPECT(next(epoll, 0), 0);
}

CASE(oneshot_needs_rearming) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN | EPOLLONESHOT);
    EXPECT(next(epoll, 0), EPOLLIN);
    MUST(close(pipe.w));
    EXPECT(next(epoll, 0), 0);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, pipe.r, EPOLLIN), EEXIST);
    EXPECT(control(epoll, EPOLL_CTL_MOD, pipe.r, 0), 0);
    EXPECT(next(epoll, 0), EPOLLHUP);
}

CASE(exclusive_entries_are_restricted) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN | EPOLLEXCLUSIVE);
    EXPECT(next(epoll, 0), EPOLLIN);
    EXPECT_ERR(control(epoll, EPOLL_CTL_MOD, pipe.r, EPOLLIN), EINVAL);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, pipe.w, EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, MUST(epoll_create1(0)), EPOLLEXCLUSIVE), EINVAL);
}

CASE(a_sockets_shutdown_and_close) {
    int sockets[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    int epoll = watching(sockets[0], EPOLLRDHUP);
    MUST(shutdown(sockets[1], SHUT_WR));
    EXPECT(next(epoll, 0), EPOLLRDHUP);
    MUST(close(sockets[1]));
    EXPECT(next(epoll, 0), EPOLLRDHUP | EPOLLHUP);
}

CASE(a_short_array_takes_ready_fds_in_turn) {
    int epoll = MUST(epoll_create1(0)), fds[3];
    for (int i = 0; i < 3; i++) MUST(control(epoll, EPOLL_CTL_ADD, fds[i] = readable_pipe().r, EPOLLIN));
    struct epoll_event events[8];
    for (int i = 0; i < 6; i++) {
        MUST(epoll_wait(epoll, events, 1, 0));
        EXPECT(events[0].data.fd, fds[i % 3]);
    }
    EXPECT(epoll_wait(epoll, events, 8, 0), 3);
}

CASE(an_entry_is_an_fd_and_its_open_file) {
    struct pipe pipe = readable_pipe();
    struct epoll_event events[4];
    int epoll = watching(pipe.r, EPOLLIN), copy = MUST(dup(pipe.r));
    EXPECT_ERR(control(epoll, EPOLL_CTL_DEL, copy, 0), ENOENT);
    EXPECT(control(epoll, EPOLL_CTL_ADD, copy, EPOLLIN), 0);
    MUST(close(pipe.r));
    EXPECT(epoll_wait(epoll, events, 4, 0), 2);
    EXPECT_ERR(control(epoll, EPOLL_CTL_DEL, pipe.r, 0), EBADF);
    EXPECT(new_pipe(0).r, pipe.r);
    EXPECT(control(epoll, EPOLL_CTL_ADD, pipe.r, EPOLLIN), 0);
    MUST(close(copy));
    EXPECT(epoll_wait(epoll, events, 4, 0), 0);
}

CASE(an_entry_is_found_after_dup2_puts_its_file_back) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN), saved = MUST(dup(pipe.r));
    MUST(dup2(saved, pipe.r));
    struct pipe other = new_pipe(0);
    EXPECT(control(epoll, EPOLL_CTL_MOD, pipe.r, EPOLLRDNORM), 0);
    EXPECT(next(epoll, 0), EPOLLRDNORM);
    EXPECT(IN_CHILD(EXPECT(control(epoll, EPOLL_CTL_DEL, pipe.r, 0), 0)), 0);
    EXPECT(next(epoll, 0), 0);
    put(other.w, "untouched");
    EXPECT_STR(take(other.r), "untouched");
}

CASE(the_entry_of_a_closed_fd_is_not_taken_for_another) {
    struct pipe pipe = readable_pipe();
    int epoll = watching(pipe.r, EPOLLIN), saved = MUST(dup(pipe.r));
    MUST(close(pipe.r));
    MUST(dup2(saved, 40));
    EXPECT(control(epoll, EPOLL_CTL_ADD, 40, EPOLLRDNORM), 0);
    EXPECT_ERR(control(epoll, EPOLL_CTL_ADD, 40, EPOLLRDNORM), EEXIST);
    EXPECT(control(epoll, EPOLL_CTL_DEL, 40, 0), 0);
    EXPECT(next(epoll, 0), EPOLLIN);
}

CASE(epoll_fds_nest_but_do_not_loop) {
    struct pipe pipe = new_pipe(0);
    int inner = watching(pipe.r, EPOLLIN), outer = watching(inner, EPOLLIN);
    EXPECT(ready(outer), 0);
    put(pipe.w, "x");
    EXPECT(ready(outer), POLLIN);
    EXPECT(next(outer, 0), EPOLLIN);
    EXPECT_ERR(control(inner, EPOLL_CTL_ADD, outer, EPOLLIN), ELOOP);
}

CASE(a_forked_child_shares_the_list) {
    struct pipe one = readable_pipe(), two = new_pipe(0);
    int epoll = watching(one.r, EPOLLIN);
    EXPECT(IN_CHILD({
        EXPECT(next(epoll, 0), EPOLLIN);
        EXPECT(control(epoll, EPOLL_CTL_DEL, one.r, 0), 0);
        EXPECT(control(epoll, EPOLL_CTL_ADD, two.w, EPOLLOUT), 0);
    }), 0);
    EXPECT(next(epoll, 0), EPOLLOUT);
    EXPECT(control(epoll, EPOLL_CTL_DEL, two.w, 0), 0);
    EXPECT(next(epoll, 0), 0);
}

static void *wait_long(void *epoll) { return (void *)next((long)epoll, LONG_MS); }

CASE(adding_a_ready_fd_wakes_a_waiter) {
    long epoll = MUST(epoll_create1(0));
    pthread_t waiter = start_thread(wait_long, (void *)epoll);
    sleep_ms(20);
    MUST(control(epoll, EPOLL_CTL_ADD, readable_pipe().r, EPOLLIN | EPOLLET));
    EXPECT(join_thread(waiter), EPOLLIN);
    EXPECT(next(epoll, 10), 0);
}

CASE(timeouts_run_in_full_despite_ignored_signals) {
    struct epoll_event event;
    struct timespec timeout = {0, 10 * MS};
    int epoll = MUST(epoll_create1(0));
    struct pest *pest = start_pest(SIGWINCH);
    int64_t start = now_ns(CLOCK_MONOTONIC);
    EXPECT(SYS(epoll_wait, epoll, &event, 1, 10), 0);
    EXPECT(SYS(epoll_pwait, epoll, &event, 1, 10), 0);
    EXPECT(SYS(epoll_pwait2, epoll, &event, 1, &timeout), 0);
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 30 * MS);
    EXPECT(timeout.tv_nsec, 10 * MS);
    stop_pest(pest);
}

CASE(a_handler_interrupts_even_with_sa_restart) {
    struct epoll_event event;
    struct pest *pest = start_interrupts(SA_RESTART);
    EXPECT_ERR(epoll_wait(MUST(epoll_create1(0)), &event, 1, -1), EINTR);
    stop_pest(pest);
}

CASE(the_mask_opens_for_the_wait_only) {
    struct epoll_event event;
    sigset_t none = {0};
    int epoll = MUST(epoll_create1(0));
    on_signal(SIGUSR1, count_signal, 0);
    block_signal(SIGUSR1);
    raise(SIGUSR1);
    EXPECT_ERR(SYS(epoll_pwait, epoll, &event, 1, -1, &none, 8), EINTR);
    raise(SIGUSR1);
    EXPECT_ERR(SYS(epoll_pwait2, epoll, &event, 1, NULL, &none, 8), EINTR);
    EXPECT(signal_count[SIGUSR1], 2);
    EXPECT(is_blocked(SIGUSR1), true);
}
