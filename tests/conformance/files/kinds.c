// Every kind of file against the calls that belong to some kind: in the process that opened it,
// and in one that has only been handed it.
#include "../sockets/sockets.h"

#include <mqueue.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/sendfile.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>

// What a call returns on success may be a size or an fd, on which the two runs need not agree.
#define TRY(expr) harness_record(#expr, RESULT_(expr) == -1 ? -1 : 0)

static void probe(int fd) {
    char bytes[256] = "", link[32], name[PATH_MAX] = "";
    struct iovec vector = {bytes, sizeof bytes};
    struct pipe pipe = new_pipe(O_NONBLOCK);
    int file = open_with("other", "text");
    sigset_t set = block_signal(SIGUSR1);
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    MUST(readlink(link, name, sizeof name - 1));
    note("%s", strncmp(name, "anon_inode:", 11) ? "not anonymous" : name);

    TRY(timerfd_settime(fd, 0, &(struct itimerspec){0}, NULL));
    TRY(timerfd_gettime(fd, &(struct itimerspec){0}));
    TRY(signalfd(fd, &set, 0));
    TRY(epoll_wait(fd, &(struct epoll_event){0}, 1, 0));
    TRY(epoll_ctl(fd, EPOLL_CTL_DEL, pipe.r, NULL));
    TRY(inotify_add_watch(fd, ".", IN_DELETE_SELF));
    TRY(inotify_rm_watch(fd, 77));
    TRY(mq_getattr(fd, &(struct mq_attr){0}));
    TRY(SYS(pidfd_send_signal, fd, 0));
    TRY(getsockopt(fd, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){4}));
    TRY(recv(fd, bytes, 1, MSG_DONTWAIT));
    TRY(isatty(fd) - 1);
    TRY(fcntl(fd, F_GETPIPE_SZ));
    TRY(fcntl(fd, F_SETPIPE_SZ, 4 * PAGE));
    TRY(vmsplice(fd, &vector, 1, SPLICE_F_NONBLOCK));
    TRY(tee(fd, pipe.w, 1, SPLICE_F_NONBLOCK));
    TRY(SYS(getdents64, fd, bytes, sizeof bytes));
    TRY(ftruncate(fd, 0));
    TRY(fsync(fd));
    TRY(sync_file_range(fd, 0, 0, 0));
    TRY(fallocate(fd, 0, 0, 1));
    TRY(SYS(fadvise64, fd, 0, 0, POSIX_FADV_NORMAL));
    TRY(copy_file_range(file, NULL, fd, NULL, 1, 0));
    TRY(lseek(fd, 0, SEEK_SET));
    TRY(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0));
    TRY(preadv2(fd, &vector, 1, -1, 1 << 30));
    TRY(pwritev2(fd, &vector, 1, -1, 1 << 30));
    TRY(pread(fd, bytes, sizeof bytes, 0));
    MUST(fcntl(fd, F_SETFL, O_NONBLOCK));
    TRY(read(fd, bytes, sizeof bytes));
}

// Each side gets a new file, since probing changes it.
static void probe_everywhere(int (*make)(void)) {
    note("opened");
    probe(make());
    note("passed");
    struct pair pair = unix_pair(SOCK_STREAM);
    pid_t child = SPAWN(probe(*(int *)control_data(receive(pair.b, 0), SOL_SOCKET, SCM_RIGHTS)));
    MUST(send_control(pair.a, "m", SOL_SOCKET, SCM_RIGHTS, &(int){make()}, sizeof(int)));
    EXPECT(wait_status(child), 0);
}

#define KIND(name, expr)                            \
    static int make_##name(void) { return MUST(expr); } \
    CASE(name) { probe_everywhere(make_##name); }

static int new_signalfd(void) {
    sigset_t set = block_signal(SIGUSR1);
    return signalfd(-1, &set, 0);
}

static int new_queue(void) {
    char name[32];
    snprintf(name, sizeof name, "/kinds-%d", getpid());
    mqd_t queue = MUST(mq_open(name, O_CREAT | O_RDWR, 0600, &(struct mq_attr){.mq_maxmsg = 2, .mq_msgsize = 8}));
    MUST(mq_unlink(name));
    return queue;
}

KIND(regular_file, open_with("file", "text"))
KIND(directory, open(".", O_RDONLY))
KIND(memfd, memfd_create("file", 0))
KIND(pipe_end, new_pipe(0).r)
KIND(unix_socket, unix_pair(SOCK_STREAM).a)
KIND(netlink_socket, socket(AF_NETLINK, SOCK_RAW, 0))
KIND(eventfd, eventfd(0, 0))
KIND(timerfd, timerfd_create(CLOCK_MONOTONIC, 0))
KIND(signalfd, new_signalfd())
KIND(epoll, epoll_create1(0))
KIND(inotify, inotify_init())
KIND(message_queue, new_queue())
KIND(proc_file, open("/proc/meminfo", O_RDONLY))
KIND(proc_directory, open("/proc/sys", O_RDONLY))
KIND(null_device, open("/dev/null", O_RDWR))
KIND(random_device, open("/dev/urandom", O_RDONLY))

CASE(nowait_does_not_wait) {
    char bytes[128];
    struct iovec vector = {bytes, sizeof bytes};
    NEEDS(linux_is_at_least(6, 10));
    int fds[] = {new_signalfd(), eventfd(0, 0), timerfd_create(CLOCK_MONOTONIC, 0), new_pipe(0).r,
                 unix_pair(SOCK_STREAM).a};
    for (size_t i = 0; i < COUNT(fds); i++)
        EXPECT_ERR(preadv2(fds[i], &vector, 1, -1, RWF_NOWAIT), EAGAIN);
    EXPECT_ERR(preadv2(open("/proc/self/comm", O_RDONLY), &vector, 1, 0, RWF_NOWAIT), EOPNOTSUPP);
}

CASE(a_proc_file_gives_a_pipe_what_fits) {
    struct pipe pipe = new_pipe(0);
    int fd = MUST(open("/proc/cpuinfo", O_RDONLY));
    MUST(fcntl(pipe.w, F_SETPIPE_SZ, 2 * PAGE));
    MUST(write(pipe.w, map_private(PAGE), PAGE));
    ssize_t sent = sendfile(pipe.w, fd, NULL, 16 * PAGE);
    EXPECT_TRUE(sent > 0 && sent <= PAGE);
    EXPECT(lseek(fd, 0, SEEK_CUR), sent);
    EXPECT_ERR(splice(fd, &(off64_t){0}, pipe.w, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
    EXPECT_ERR(splice(fd, &(off64_t){0}, open_with("file", ""), NULL, 1, 0), EINVAL);
}

CASE(a_passed_signalfd_reads_the_signals_of_its_reader) {
    struct pair pair = unix_pair(SOCK_STREAM);
    block_signal(SIGUSR1);
    pid_t child = SPAWN({
        int fd = *(int *)control_data(receive(pair.b, 0), SOL_SOCKET, SCM_RIGHTS);
        struct signalfd_siginfo info;
        raise(SIGUSR1);
        EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, LONG_MS), 1);
        EXPECT(read(fd, &info, sizeof info), sizeof info);
        EXPECT(info.ssi_signo, SIGUSR1);
    });
    MUST(send_control(pair.a, "m", SOL_SOCKET, SCM_RIGHTS, &(int){new_signalfd()}, sizeof(int)));
    EXPECT(wait_status(child), 0);
}

CASE(a_passed_queue_keeps_its_messages) {
    struct pair pair = unix_pair(SOCK_STREAM);
    ASSERT(IN_CHILD({
        int queue = new_queue();
        MUST(mq_send(queue, "first", 6, 3));
        MUST(send_control(pair.a, "m", SOL_SOCKET, SCM_RIGHTS, &queue, sizeof queue));
    }) == 0);
    int queue = *(int *)control_data(receive(pair.b, 0), SOL_SOCKET, SCM_RIGHTS);
    char text[8];
    EXPECT(mq_receive(queue, text, sizeof text, NULL), 6);
    EXPECT_STR(text, "first");
}

CASE(an_fd_taken_from_a_child_keeps_its_kind) {
    NEEDS(HAS_CALL(pidfd_getfd));
    struct pipe ready = new_pipe(0);
    pid_t child = SPAWN(dup2(new_signalfd(), 50), dup2(new_queue(), 51), dup2(make_proc_file(), 52),
                        put(ready.w, "x"), pause());
    MUST(read(ready.r, &(char){0}, 1));
    int pidfd = MUST(SYS(pidfd_open, child));
    for (int fd = 50; fd <= 52; fd++)
        probe(MUST(SYS(pidfd_getfd, pidfd, fd)));
    kill(child, SIGKILL);
    wait_status(child);
}
