// POSIX message queues.
#include "ipc.h"

#include <mqueue.h>
#include <sys/epoll.h>
#include <sys/select.h>

static const char *fresh_name(void) {
    char *name;
    MUST(asprintf(&name, "/conformance-%x", fresh_key()));
    return name;
}

// A queue for two messages of eight bytes, whose name is gone.
static mqd_t new_queue(int flags) {
    const char *name = fresh_name();
    mqd_t queue = MUST(mq_open(name, O_CREAT | O_RDWR | flags, 0600, &(struct mq_attr){0, 2, 8}));
    MUST(mq_unlink(name));
    return queue;
}

static int send_text(mqd_t queue, const char *text, int priority) { return mq_send(queue, text, strlen(text), priority); }

static unsigned priority;

// The text that is received, or the name of the error.
static const char *receive(mqd_t queue) {
    static char text[8193];
    ssize_t len = mq_receive(queue, text, sizeof text - 1, &priority);
    if (len < 0) return strerrorname_np(errno);
    text[len] = 0;
    return text;
}

CASE(names_and_rights) {
    const char *name = fresh_name();
    struct mq_attr attributes;
    EXPECT_ERR(mq_open(name, O_RDONLY), ENOENT);
    EXPECT_ERR(mq_open("/a/b", O_RDONLY), EACCES);
    EXPECT_ERR(mq_open(name, O_CREAT, 0600, &(struct mq_attr){0, 0, 8}), EINVAL);
    EXPECT_ERR(mq_open(name, O_CREAT, 0600, &(struct mq_attr){0, 1, 1 << 20}), EINVAL);
    umask(0200);
    mqd_t writer = EXPECT_OK(mq_open(name, O_CREAT | O_WRONLY, 0600, NULL));
    EXPECT(fcntl(writer, F_GETFD), FD_CLOEXEC);
    EXPECT_ERR(mq_open(name, O_CREAT | O_EXCL, 0600, NULL), EEXIST);
    EXPECT_ERR(mq_open(name, O_RDWR), EACCES);
    EXPECT(send_text(writer, "kept", 0), 0);
    EXPECT_STR(receive(writer), "EBADF");
    MUST(mq_close(writer));
    mqd_t reader = EXPECT_OK(mq_open(name, O_RDONLY));
    EXPECT(mq_unlink(name), 0);
    EXPECT_ERR(mq_unlink(name), ENOENT);
    EXPECT(mq_getattr(reader, &attributes), 0);
    EXPECT_TRUE(attributes.mq_maxmsg == 10 && attributes.mq_msgsize == 8192 && attributes.mq_curmsgs == 1);
    EXPECT(ready(reader), POLLIN | POLLOUT);
    EXPECT_ERR(send_text(reader, "x", 0), EBADF);
    EXPECT_STR(receive(reader), "kept");
    EXPECT_STR(receive(0), "EBADF");
}

CASE(priorities_sizes_and_poll_bits) {
    mqd_t queue = new_queue(O_NONBLOCK);
    EXPECT(ready(queue), POLLOUT);
    EXPECT_STR(receive(queue), "EAGAIN");
    EXPECT_ERR(send_text(queue, "too long!", 0), EMSGSIZE);
    EXPECT_ERR(send_text(queue, "x", 32768), EINVAL);
    MUST(send_text(queue, "low", 1));
    EXPECT(ready(queue), POLLIN | POLLOUT);
    MUST(send_text(queue, "high", 9));
    EXPECT(ready(queue), POLLIN);
    EXPECT_ERR(send_text(queue, "x", 0), EAGAIN);
    EXPECT_ERR(mq_receive(queue, (char[7]){0}, 7, NULL), EMSGSIZE);
    EXPECT_STR(receive(queue), "high");
    EXPECT(priority, 9);
    MUST(send_text(queue, "later", 1));
    EXPECT_STR(receive(queue), "low");
    EXPECT_STR(receive(queue), "later");
    EXPECT(ready(queue), POLLOUT);
}

CASE(the_first_poll_sees_what_came_before) {
    mqd_t full = new_queue(0), half = new_queue(0);
    EXPECT(send_text(full, "a", 0) + send_text(full, "b", 0) + send_text(half, "c", 0), 0);
    fd_set readable, writable;
    FD_ZERO(&readable);
    FD_SET(full, &readable);
    writable = readable;
    EXPECT(select(full + 1, &readable, &writable, NULL, &(struct timeval){0}), 1);
    EXPECT_TRUE(FD_ISSET(full, &readable));
    int list = MUST(epoll_create1(0));
    struct epoll_event event = {EPOLLIN | EPOLLOUT};
    MUST(epoll_ctl(list, EPOLL_CTL_ADD, half, &event));
    EXPECT(epoll_wait(list, &event, 1, 0) * event.events, EPOLLIN | EPOLLOUT);
    EXPECT(IN_CHILD(receive(half)), 0);
    EXPECT(epoll_wait(list, &event, 1, 0) * event.events, EPOLLOUT);
}

CASE(as_a_file) {
    mqd_t queue = new_queue(0);
    MUST(send_text(queue, "abc", 0));
    EXPECT_MEM(take(queue), "QSIZE:3 ", 8);
    EXPECT_ERR(write(queue, "x", 1), EINVAL);
    EXPECT_STR(receive(queue), "abc");
}

CASE(waits_end_with_a_peer_a_time_or_a_handler) {
    mqd_t queue = new_queue(O_NONBLOCK);
    struct mq_attr old;
    char text[8];
    EXPECT_ERR(mq_setattr(queue, &(struct mq_attr){O_APPEND}, NULL), EINVAL);
    EXPECT(mq_setattr(queue, &(struct mq_attr){0}, &old), 0);
    EXPECT(old.mq_flags, O_NONBLOCK);
    EXPECT_ERR(mq_timedreceive(queue, text, 8, NULL, &(struct timespec){0, -1}), EINVAL);
    EXPECT_ERR(mq_timedreceive(queue, text, 8, NULL, &(struct timespec){1, 0}), ETIMEDOUT);
    struct pest *pest = start_interrupts(0);
    EXPECT_STR(receive(queue), "EINTR");
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    SPAWN(sleep_ms(20); for (char i = 0; i < 50; i++) MUST(mq_send(queue, &i, 1, 0)));
    for (char i = 0; i < 50; i++) ASSERT(*receive(queue) == i);
    stop_pest(pest);
}

CASE(a_signal_tells_of_the_first_message_once) {
    mqd_t queue = new_queue(0);
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR2, .sigev_value.sival_int = 42};
    block_signal(SIGUSR2);
    EXPECT_ERR(mq_notify(queue, &(struct sigevent){.sigev_notify = 9}), EINVAL);
    EXPECT(mq_notify(queue, &event), 0);
    pid_t child = SPAWN(ASSERT(mq_notify(queue, &event) == -1 && errno == EBUSY); MUST(send_text(queue, "x", 0)));
    siginfo_t info = take_signal(SIGUSR2);
    EXPECT_TRUE(info.si_code == SI_MESGQ && info.si_int == 42 && info.si_pid == child && info.si_uid == getuid());
    EXPECT(mq_notify(queue, &event), 0);
    MUST(send_text(queue, "second", 0));
    EXPECT(is_pending(SIGUSR2), false);
}

CASE(a_registration_ends_on_request_on_close_and_on_exit) {
    mqd_t queue = new_queue(0);
    struct sigevent event = {.sigev_notify = SIGEV_NONE};
    EXPECT(IN_CHILD(MUST(mq_notify(queue, &event))), 0);
    EXPECT(mq_notify(queue, &event), 0);
    EXPECT_ERR(mq_notify(queue, &event), EBUSY);
    MUST(close(MUST(dup(queue))));
    EXPECT(mq_notify(queue, &event), 0);
    EXPECT(mq_notify(queue, NULL), 0);
    EXPECT(mq_notify(queue, &event), 0);
}

static void tell(union sigval fd) { put(fd.sival_int, "told"); }

CASE(a_thread_is_told_of_a_message) {
    mqd_t queue = new_queue(0);
    struct pipe pipe = new_pipe(0);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD, .sigev_notify_function = tell, .sigev_value.sival_int = pipe.w};
    EXPECT(mq_notify(queue, &event), 0);
    EXPECT(IN_CHILD(MUST(send_text(queue, "x", 0))), 0);
    EXPECT_STR(take(pipe.r), "told");
}

CASE(each_priority_keeps_its_order) {
    const char *name = fresh_name();
    mqd_t queue = MUST(mq_open(name, O_CREAT | O_RDWR | O_NONBLOCK, 0600, &(struct mq_attr){0, 10, 8}));
    MUST(mq_unlink(name));
    for (int round = 0; round < 3; round++) {
        char order[11] = "";
        for (int i = 0; i < 10; i++) MUST(send_text(queue, (char[]){'a' + i, 0}, "3503851850"[i] - '0'));
        for (int i = 0; i < 10; i++) strcat(order, receive(queue));
        EXPECT_STR(order, "ehbfiadgcj");
    }
}
