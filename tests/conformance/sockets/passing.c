// Descriptors and credentials that travel over Unix sockets.
#include "sockets.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>

static ssize_t send_fds(int socket, const char *text, const int *fds, size_t count) {
    return send_control(socket, text, SOL_SOCKET, SCM_RIGHTS, fds, count * sizeof *fds);
}

static int *fds_in(struct message *message) { return control_data(message, SOL_SOCKET, SCM_RIGHTS); }
static struct ucred sender_of(struct message *message) {
    return *(struct ucred *)control_data(message, SOL_SOCKET, SCM_CREDENTIALS);
}

static struct ucred peer_credentials(int fd) {
    struct ucred peer;
    MUST(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    return peer;
}

static void expect_credentials(struct ucred credentials, pid_t pid) {
    EXPECT(credentials.pid, pid);
    EXPECT(credentials.uid, getuid());
    EXPECT(credentials.gid, getgid());
}

// Opens an fd in a child, and yields the copy that arrives after the child has ended.
#define FROM_CHILD(expr)                                                      \
    ({                                                                        \
        struct pair pair_ = unix_pair(SOCK_STREAM);                           \
        ASSERT(IN_CHILD(MUST(send_fds(pair_.a, "m", &(int){MUST(expr)}, 1))) == 0); \
        *fds_in(receive(pair_.b, 0));                                         \
    })

static int filled_pipe(void) {
    struct pipe pipe = new_pipe(0);
    put(pipe.w, "via passed fd");
    return pipe.r;
}

CASE(a_pipe_outlives_its_sender) {
    int fd = FROM_CHILD(filled_pipe());
    EXPECT_STR(take(fd), "via passed fd");
    EXPECT_STR(take(fd), "");
}

CASE(files_and_directories_arrive_whole) {
    MUST(mkdir("inner", 0755));
    write_file("inner/file", "text");
    write_file("outer", "above");
    int file = FROM_CHILD(open("inner/file", O_RDONLY)), directory = FROM_CHILD(open("inner", O_PATH));
    EXPECT_STR((char *)MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 0)), "text");
    EXPECT_ERR(write(file, "x", 1), EBADF);
    EXPECT_STR(take(openat(directory, "../outer", O_RDONLY)), "above");
    char link[32], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    MUST(readlink(link, path, sizeof path - 1));
    EXPECT_STR(path, realpath("inner/file", NULL));
    EXPECT(fchdir(directory), 0);
    EXPECT_STR(basename(getcwd(NULL, 0)), "inner");
}

CASE(each_file_arrives_in_its_own_mount) {
    char in_tmp[] = "/tmp/passed-XXXXXX", in_shm[] = "/dev/shm/passed-XXXXXX";
    MUST(mkstemp(in_tmp) | mkstemp(in_shm));
    write_file("here", "");
    const char *paths[] = {in_tmp, realpath("here", NULL), in_shm, "/usr/bin/env", "/usr", "/dev/null"};
    for (int i = 0; i < 12; i++) {
        char link[32], path[PATH_MAX] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", FROM_CHILD(open(paths[i % 6], i < 6 ? O_RDONLY : O_PATH)));
        MUST(readlink(link, path, sizeof path - 1));
        EXPECT_TRUE(strcmp(path, realpath(paths[i % 6], NULL)) == 0);
    }
    MUST(unlink(in_tmp) | unlink(in_shm));
}

CASE(other_kinds_arrive_whole) {
    eventfd_t value;
    int counter = FROM_CHILD(eventfd(7, 0)), epoll = FROM_CHILD(epoll_create1(0));
    EXPECT(epoll_ctl(epoll, EPOLL_CTL_ADD, counter, &(struct epoll_event){.events = EPOLLIN}), 0);
    EXPECT(ready(epoll), POLLIN);
    MUST(eventfd_read(counter, &value));
    EXPECT(value, 7);
    int zero = FROM_CHILD(open("/dev/zero", O_RDONLY));
    EXPECT(read(zero, &value, 8), 8);
    int memory = FROM_CHILD(memfd_create("passed", MFD_ALLOW_SEALING));
    EXPECT(fcntl(memory, F_ADD_SEALS, F_SEAL_GROW), 0);
    int status = FROM_CHILD(open("/proc/meminfo", O_RDONLY));
    EXPECT_MEM(take(status), "MemTotal:", 9);
    int server = FROM_CHILD(listener(path_address("s"), SOCK_STREAM));
    EXPECT_TRUE(same_address(name_of(server), path_address("s")));
    put(client_of(server, SOCK_STREAM), "hello");
    EXPECT_STR(take(accept(server, NULL, NULL)), "hello");
}

CASE(a_copy_shares_offset_flags_and_locks_but_not_cloexec) {
    int types[] = {SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET};
    for (size_t i = 0; i < COUNT(types); i++) {
        struct pair pair = unix_pair(types[i]);
        int fd = open_with("file", "abc");
        MUST(fcntl(fd, F_SETFD, FD_CLOEXEC));
        MUST(flock(fd, LOCK_EX));
        MUST(send_fds(pair.a, "m", &fd, 1));
        int copy = *fds_in(receive(pair.b, 0));
        EXPECT(copy, fd + 1);
        EXPECT(fcntl(copy, F_GETFD), 0);
        EXPECT(flock(copy, LOCK_EX | LOCK_NB), 0);
        MUST(fcntl(copy, F_SETFL, O_APPEND));
        put(fd, "d");
        EXPECT(lseek(copy, 0, SEEK_CUR), 4);
        MUST(flock(copy, LOCK_UN));
    }
}

CASE(peeking_installs_copies_and_cloexec_is_on_request) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    EXPECT(send_fds(pair.a, "", (int[]){0, 0}, 2), 0);
    struct message *message = receive(pair.b, MSG_PEEK);
    EXPECT(message->header.msg_controllen, CMSG_SPACE(2 * sizeof(int)));
    EXPECT(fds_in(message)[1], 6);
    EXPECT(fds_in(receive(pair.b, MSG_CMSG_CLOEXEC))[1], 8);
    EXPECT(fcntl(8, F_GETFD), FD_CLOEXEC);
}

CASE(fds_that_do_not_fit_are_closed) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    struct pipe pipe = new_pipe(0);
    for (int i = 0; i < 3; i++) MUST(send_fds(pair.a, "m", (int[]){0, pipe.w}, 2));
    MUST(close(pipe.w));
    struct message *message = receive_within(pair.b, 0, 1, CMSG_LEN(sizeof(int)));
    EXPECT(message->header.msg_flags, MSG_CTRUNC);
    EXPECT(CMSG_FIRSTHDR(&message->header)->cmsg_len, CMSG_LEN(sizeof(int)));
    EXPECT_STR(take(pair.b), "m");
    EXPECT(ready(pipe.r), 0);
    set_soft_limit(RLIMIT_NOFILE, 8);
    message = receive(pair.b, 0);
    EXPECT(message->header.msg_flags, MSG_CTRUNC);
    EXPECT(*fds_in(message), 7);
    EXPECT(ready(pipe.r), POLLHUP);
}

CASE(closing_the_socket_closes_fds_in_flight) {
    struct pair pair = unix_pair(SOCK_STREAM);
    struct pipe pipe = new_pipe(0);
    MUST(send_fds(pair.a, "m", &pipe.w, 1));
    MUST(close(pipe.w));
    EXPECT(ready(pipe.r), 0);
    MUST(close(pair.b));
    EXPECT(poll_one(pipe.r, POLLIN, LONG_MS), POLLHUP);
}

CASE(a_stream_read_stops_after_the_bytes_that_carry_fds) {
    struct pair pair = unix_pair(SOCK_STREAM);
    put(pair.a, "a");
    MUST(send_fds(pair.a, "b", &(int){0}, 1));
    put(pair.a, "c");
    struct message *message = receive(pair.b, 0);
    EXPECT_STR(message->text, "ab");
    EXPECT(*fds_in(message), 5);
    EXPECT(receive(pair.b, 0)->header.msg_controllen, 0);
}

CASE(limits_on_what_is_sent) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    int zeros[254] = {0};
    EXPECT_ERR(send_fds(pair.a, "m", (int[]){0, BAD_FD}, 2), EBADF);
    EXPECT_ERR(send_fds(pair.a, "m", &(int){-1}, 1), EBADF);
    EXPECT_ERR(send_fds(pair.a, "m", zeros, 254), EINVAL);
    EXPECT(send_fds(pair.a, "m", zeros, 253), 1);
    EXPECT(fds_in(receive(pair.b, 0))[252], 257);
}

CASE(peer_credentials_name_who_listened_and_who_connected) {
    expect_credentials(peer_credentials(unix_pair(SOCK_STREAM).a), getpid());
    int server = listener(path_address("s"), SOCK_STREAM);
    pid_t child = SPAWN(expect_credentials(peer_credentials(client_of(server, SOCK_STREAM)), getppid()));
    ASSERT(wait_status(child) == 0);
    expect_credentials(peer_credentials(MUST(accept(server, NULL, NULL))), child);
    struct ucred nobody = peer_credentials(new_socket(AF_UNIX, SOCK_STREAM));
    EXPECT(nobody.pid, 0);
    EXPECT(nobody.uid, (uid_t)-1);
}

CASE(passcred_names_each_sender) {
    struct pair pair = unix_pair(SOCK_STREAM);
    EXPECT(set_option(pair.b, SOL_SOCKET, SO_PASSCRED, 1), 0);
    pid_t child = SPAWN(put(pair.a, "child"));
    ASSERT(wait_status(child) == 0);
    MUST(send_fds(pair.a, "parent", &(int){0}, 1));
    struct message *message = receive(pair.b, 0);
    EXPECT_STR(message->text, "child");
    expect_credentials(sender_of(message), child);
    message = receive(pair.b, 0);
    expect_credentials(sender_of(message), getpid());
    EXPECT(*fds_in(message), 5);
}

static ssize_t send_as(int fd, struct ucred claim) {
    return send_control(fd, "m", SOL_SOCKET, SCM_CREDENTIALS, &claim, sizeof claim);
}

CASE(claimed_credentials_are_checked) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    MUST(set_option(pair.b, SOL_SOCKET, SO_PASSCRED, 1));
    EXPECT(send_as(pair.a, (struct ucred){getpid(), getuid(), getgid()}), 1);
    expect_credentials(sender_of(receive(pair.b, 0)), getpid());
    EXPECT(IN_CHILD(EXPECT_ERR(send_as(pair.a, (struct ucred){getppid(), getuid(), getgid()}), EPERM)), 0);
    EXPECT_ERR(send_control(pair.a, "m", SOL_SOCKET, SCM_CREDENTIALS, "four", 4), EINVAL);
}
