// The arguments of the socket calls, whatever the protocol.
#include "sockets.h"

CASE(creation_flags) {
    EXPECT(socket(AF_INET, SOCK_STREAM, IPPROTO_TCP), 3);
    EXPECT(fcntl(3, F_GETFL), O_RDWR);
    EXPECT(fcntl(3, F_GETFD), 0);
    EXPECT(socket(AF_INET6, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_UDP), 4);
    EXPECT(fcntl(4, F_GETFL), O_RDWR | O_NONBLOCK);
    EXPECT(fcntl(4, F_GETFD), FD_CLOEXEC);
    struct pair pair = unix_pair(SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);
    EXPECT(fcntl(pair.a, F_GETFL) & fcntl(pair.b, F_GETFL), O_RDWR | O_NONBLOCK);
    EXPECT(fcntl(pair.a, F_GETFD) & fcntl(pair.b, F_GETFD), FD_CLOEXEC);
}

CASE(a_failed_creation_leaves_no_fd) {
    int fds[2];
    EXPECT_ERR(socket(AF_UNSPEC, SOCK_STREAM, 0), EAFNOSUPPORT);
    EXPECT_ERR(socket(AF_INET, 15, 0), EINVAL);
    EXPECT_ERR(socket(AF_INET, SOCK_STREAM | 0x100, 0), EINVAL);
    EXPECT_ERR(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    EXPECT_ERR(socket(AF_INET, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    EXPECT_ERR(socket(AF_INET, SOCK_RAW, IPPROTO_ICMP), EPERM);
    EXPECT_ERR(socket(AF_UNIX, SOCK_STREAM, IPPROTO_TCP), EPROTONOSUPPORT);
    EXPECT_ERR(socketpair(AF_INET, SOCK_STREAM, 0, fds), EOPNOTSUPP);
    EXPECT_ERR(SYS(socketpair, AF_UNIX, SOCK_STREAM, 0, bad_pointer()), EFAULT);
    EXPECT(dup(0), 3);
}

CASE(an_unknown_family) {
    NEEDS(socket(999, SOCK_STREAM, 0) != -1 || errno != EPERM);
    EXPECT_ERR(socket(999, SOCK_STREAM, 0), EAFNOSUPPORT);
}

CASE(as_a_file) {
    int fd = unix_pair(SOCK_STREAM).a;
    struct stat status;
    char link[64] = "", want[64];
    MUST(fstat(fd, &status));
    EXPECT(status.st_mode, S_IFSOCK | 0777);
    MUST(readlink("/proc/self/fd/3", link, sizeof link - 1));
    snprintf(want, sizeof want, "socket:[%lu]", status.st_ino);
    EXPECT_STR(link, want);
    EXPECT_ERR(open("/proc/self/fd/3", O_RDWR), ENXIO);
    EXPECT_ERR(lseek(fd, 0, SEEK_SET), ESPIPE);
    EXPECT_ERR(pwrite(fd, "x", 1, 0), ESPIPE);
    EXPECT_ERR(fsync(fd), EINVAL);
    EXPECT_ERR(ioctl(fd, TCGETS, link), ENOTTY);
    EXPECT(read(fd, link, 0), 0);
}

static void expect_every_call_to_fail(int fd, int error) {
    struct address address = loopback(AF_INET);
    struct mmsghdr message = {0};
    char byte = 0;
    EXPECT_ERR(bind_to(fd, address), error);
    EXPECT_ERR(connect_to(fd, address), error);
    EXPECT_ERR(listen(fd, 1), error);
    EXPECT_ERR(accept(fd, NULL, NULL), error);
    EXPECT_ERR(accept4(fd, NULL, NULL, 0), error);
    EXPECT_ERR(shutdown(fd, SHUT_RD), error);
    EXPECT_ERR(getsockname(fd, &address.any, &address.len), error);
    EXPECT_ERR(getpeername(fd, &address.any, &address.len), error);
    EXPECT_ERR(option(fd, SOL_SOCKET, SO_TYPE), error);
    EXPECT_ERR(set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1), error);
    EXPECT_ERR(send(fd, &byte, 1, 0), error);
    EXPECT_ERR(recv(fd, &byte, 1, 0), error);
    EXPECT_ERR(sendmsg(fd, &message.msg_hdr, 0), error);
    EXPECT_ERR(recvmsg(fd, &message.msg_hdr, 0), error);
    EXPECT_ERR(sendmmsg(fd, &message, 1, 0), error);
    EXPECT_ERR(recvmmsg(fd, &message, 1, 0, NULL), error);
}

CASE(on_a_closed_fd) { expect_every_call_to_fail(BAD_FD, EBADF); }
CASE(on_a_file) { expect_every_call_to_fail(open_with("file", ""), ENOTSOCK); }

INET_CASE(names_are_cut_to_the_buffer) {
    int fd = bound(loopback(family), SOCK_STREAM);
    struct address whole = name_of(fd);
    char *four = before_guard(4);
    socklen_t len = 4;
    EXPECT(whole.len, loopback(family).len);
    EXPECT(SYS(getsockname, fd, four, &len), 0);
    EXPECT(len, whole.len);
    EXPECT_MEM(four, &whole, 4);
    EXPECT(SYS(getsockname, fd, NULL, &(int){0}), 0);
    EXPECT_ERR(SYS(getsockname, fd, four, &(int){-1}), EINVAL);
    EXPECT_ERR(SYS(getsockname, fd, four, NULL), EFAULT);
    EXPECT_ERR(SYS(getsockname, fd, bad_pointer(), &len), EFAULT);
}

INET_CASE(bad_addresses) {
    int fd = new_socket(family, SOCK_STREAM);
    struct address address = loopback(family);
    EXPECT_ERR(SYS(bind, fd, &address, 8), EINVAL);
    EXPECT_ERR(SYS(bind, fd, &address, 129), EINVAL);
    EXPECT_ERR(SYS(bind, fd, &address, -1), EINVAL);
    EXPECT_ERR(SYS(bind, fd, bad_pointer(), address.len), EFAULT);
    EXPECT_ERR(SYS(connect, fd, &address, 1), EINVAL);
    EXPECT_ERR(SYS(connect, fd, bad_pointer(), address.len), EFAULT);
    address.any.sa_family = AF_UNIX;
    EXPECT_ERR(bind_to(fd, address), EAFNOSUPPORT);
    address.any.sa_family = family;
    EXPECT(SYS(bind, fd, &address, 128), 0);
    EXPECT_ERR(bind_to(fd, address), EINVAL);
}

CASE(bad_messages) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    struct iovec part = {"x", 1}, bad = {bad_pointer(), 1}, huge = {"x", -1};
    EXPECT_ERR(SYS(sendto, pair.a, bad_pointer(), 1), EFAULT);
    EXPECT_ERR(SYS(sendto, pair.a, "x", 1, 0, bad_pointer(), 8), EFAULT);
    EXPECT_ERR(SYS(sendmsg, pair.a, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(recvmsg, pair.b, bad_pointer()), EFAULT);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_iov = bad_pointer(), .msg_iovlen = 1}, 0), EFAULT);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_iov = &bad, .msg_iovlen = 1}, 0), EFAULT);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_iov = &huge, .msg_iovlen = 1}, 0), EINVAL);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_iov = &part, .msg_iovlen = IOV_MAX + 1}, 0), EMSGSIZE);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_name = &part, .msg_namelen = -1}, 0), EINVAL);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_control = bad_pointer(), .msg_controllen = 16}, 0), EFAULT);
    EXPECT_ERR(sendmsg(pair.a, &(struct msghdr){.msg_control = &part, .msg_controllen = 1L << 40}, 0), ENOBUFS);
    struct cmsghdr entry = {.cmsg_len = 200, .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    struct msghdr header = {.msg_control = &entry, .msg_controllen = sizeof entry};
    EXPECT_ERR(sendmsg(pair.a, &header, 0), EINVAL);
    entry.cmsg_len = 0;
    EXPECT_ERR(sendmsg(pair.a, &header, 0), EINVAL);
    EXPECT_ERR(send_control(pair.a, "x", SOL_SOCKET, 99, "", 0), EINVAL);
    EXPECT(ready(pair.b), POLLOUT);
}

CASE(scatter_and_gather) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    char one[3] = "", two[8] = "";
    struct iovec out[] = {{"a", 1}, {NULL, 0}, {"bcde", 4}}, in[] = {{one, 2}, {two, 7}};
    EXPECT(sendmsg(pair.a, &(struct msghdr){.msg_iov = out, .msg_iovlen = 3, .msg_flags = -1}, 0), 5);
    struct msghdr header = {.msg_iov = in, .msg_iovlen = 2, .msg_flags = -1};
    EXPECT(recvmsg(pair.b, &header, 0), 5);
    EXPECT_STR(one, "ab");
    EXPECT_STR(two, "cde");
    EXPECT(header.msg_flags, 0);
}

static struct iovec parts[3];
static struct mmsghdr batch[3];
static char texts[3][8];

static void prepare_batch(const char *one, const char *two, const char *three) {
    const char *words[] = {one, two, three};
    for (int i = 0; i < 3; i++) {
        parts[i] = (struct iovec){strcpy(texts[i], words[i]), strlen(words[i])};
        batch[i] = (struct mmsghdr){{.msg_iov = &parts[i], .msg_iovlen = 1}, 99};
    }
}

CASE(batches) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    prepare_batch("a", "bb", "cccc");
    EXPECT(sendmmsg(pair.a, batch, 0, 0), 0);
    EXPECT(sendmmsg(pair.a, batch, 3, 0), 3);
    EXPECT(batch[2].msg_len, 4);
    prepare_batch("...", "...", "...");
    EXPECT(recvmmsg(pair.b, batch, 3, 0, NULL), 3);
    EXPECT_STR(texts[1], "bb.");
    EXPECT(batch[0].msg_len, 1);
    EXPECT(batch[1].msg_hdr.msg_flags, 0);
    EXPECT(batch[2].msg_hdr.msg_flags, MSG_TRUNC);
}

CASE(short_batches) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    prepare_batch("a", "b", "c");
    parts[2].iov_base = bad_pointer();
    EXPECT(sendmmsg(pair.a, batch, 3, 0), 2);
    EXPECT(batch[2].msg_len, 99);
    EXPECT_ERR(sendmmsg(pair.a, batch + 2, 1, 0), EFAULT);
    prepare_batch(".", ".", ".");
    EXPECT(recvmmsg(pair.b, batch, 3, MSG_WAITFORONE, NULL), 2);
    EXPECT_ERR(recvmmsg(pair.b, batch, 3, MSG_DONTWAIT, NULL), EAGAIN);
    EXPECT_ERR(recvmmsg(pair.b, batch, 3, 0, &(struct timespec){0, -1}), EINVAL);
    // The timeout is looked at only after each message.
    put(pair.a, "x");
    put(pair.a, "y");
    EXPECT(recvmmsg(pair.b, batch, 3, 0, &(struct timespec){0, 0}), 1);
    struct timespec left = {1000, 0};
    EXPECT(recvmmsg(pair.b, batch, 1, 0, &left), 1);
    EXPECT_TRUE(left.tv_sec > 900 && left.tv_sec < 1000);
}

INET_CASE(batches_carry_addresses) {
    int from = bound(loopback(family), SOCK_DGRAM), to = bound(loopback(family), SOCK_DGRAM);
    struct address names[2] = {name_of(to), name_of(to)};
    prepare_batch("a", "b", "");
    for (int i = 0; i < 2; i++) {
        batch[i].msg_hdr.msg_name = &names[i];
        batch[i].msg_hdr.msg_namelen = names[i].len;
    }
    EXPECT(sendmmsg(from, batch, 2, 0), 2);
    EXPECT(recvmmsg(to, batch, 2, 0, NULL), 2);
    EXPECT_TRUE(same_address(names[0], name_of(from)) && same_address(names[1], name_of(from)));
}

static void set_timeout(int fd, int name, struct timeval timeout) {
    MUST(setsockopt(fd, SOL_SOCKET, name, &timeout, sizeof timeout));
}

CASE(timeouts_give_eagain) {
    struct pair pair = unix_pair(SOCK_STREAM);
    int server = listener(loopback(AF_INET), SOCK_STREAM);
    struct timeval brief = {0, 20000};
    set_timeout(pair.a, SO_RCVTIMEO, brief);
    set_timeout(pair.a, SO_SNDTIMEO, brief);
    set_timeout(server, SO_RCVTIMEO, brief);
    fill(pair.a);
    struct pest *pest = start_pest(SIGWINCH);
    EXPECT_STR(take(pair.a), "EAGAIN");
    EXPECT_ERR(send(pair.a, "x", 1, 0), EAGAIN);
    EXPECT_ERR(accept(server, NULL, NULL), EAGAIN);
    stop_pest(pest);
}

CASE(a_handler_interrupts_and_only_calls_without_a_timeout_restart) {
    struct pair pair = unix_pair(SOCK_STREAM);
    int server = listener(loopback(AF_INET), SOCK_STREAM);
    char byte;
    fill(pair.a);
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(recv(pair.a, &byte, 1, 0), EINTR);
    EXPECT_ERR(send(pair.a, "x", 1, 0), EINTR);
    EXPECT_ERR(accept(server, NULL, NULL), EINTR);
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    SPAWN(sleep_ms(20); put(pair.b, "x"); sleep_ms(20); client_of(server, SOCK_STREAM));
    EXPECT(recv(pair.a, &byte, 1, 0), 1);
    EXPECT(accept(server, NULL, NULL), 6);
    set_timeout(pair.a, SO_RCVTIMEO, (struct timeval){1000, 0});
    set_timeout(pair.a, SO_SNDTIMEO, (struct timeval){1000, 0});
    set_timeout(server, SO_RCVTIMEO, (struct timeval){1000, 0});
    EXPECT_ERR(recv(pair.a, &byte, 1, 0), EINTR);
    EXPECT_ERR(read(pair.a, &byte, 1), EINTR);
    EXPECT_ERR(write(pair.a, "x", 1), EINTR);
    EXPECT_ERR(accept(server, NULL, NULL), EINTR);
    stop_pest(pest);
}

CASE(async_mode_signals_the_owner) {
    struct pair pair = unix_pair(SOCK_STREAM);
    block_signal(SIGIO);
    EXPECT(ioctl(pair.b, FIOSETOWN, &(int){getpid()}), 0);
    EXPECT(ioctl_int(pair.b, SIOCGPGRP), getpid());
    EXPECT(ioctl(pair.b, FIOASYNC, &(int){1}), 0);
    put(pair.a, "x");
    EXPECT(take_signal(SIGIO).si_code, SI_KERNEL);
}
