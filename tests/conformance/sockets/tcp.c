// TCP over IPv4 and IPv6.
#include "sockets.h"

#include <linux/errqueue.h>
#include <sys/sendfile.h>

static struct tcp_info info_of(int fd) {
    struct tcp_info info;
    MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}));
    return info;
}

static void await_bytes(int fd, int count) { WAIT_UNTIL(ioctl_int(fd, FIONREAD) == count); }

INET_CASE(connect_accept_and_talk) {
    int server = listener(loopback(family), SOCK_STREAM);
    EXPECT_TRUE(name_of(server).v4.sin_port != 0);
    EXPECT(option(server, SOL_SOCKET, SO_ACCEPTCONN), 1);
    EXPECT(ready(server), 0);
    int client = client_of(server, SOCK_STREAM);
    await_bits(server, POLLIN);
    struct address from = {.len = sizeof from.room};
    int served = EXPECT_OK(SYS(accept, server, &from, &from.len));
    EXPECT_TRUE(same_address(from, name_of(client)) && same_address(from, peer_of(served)));
    EXPECT_TRUE(same_address(peer_of(client), name_of(server)));
    EXPECT(info_of(served).tcpi_state, TCP_ESTABLISHED);
    EXPECT(ready(client), POLLOUT);
    put(client, "ping");
    EXPECT_STR(take(served), "ping");
    EXPECT(send_text(served, "pong", name_of(server)), 4);
    struct message *message = receive(client, 0);
    EXPECT_STR(message->text, "pong");
    EXPECT(message->from.len, 0);
    EXPECT_ERR(connect_to(client, name_of(server)), EISCONN);
    EXPECT_ERR(listen(client, 1), EINVAL);
}

INET_CASE(calls_before_a_connection) {
    int fd = new_socket(family, SOCK_STREAM);
    struct address address = name_of(fd);
    EXPECT(address.any.sa_family, family);
    EXPECT(address.v4.sin_port, 0);
    EXPECT(ready(fd), POLLOUT | POLLHUP);
    EXPECT_STR(take(fd), "ENOTCONN");
    EXPECT_ERR(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
    EXPECT_ERR(getpeername(fd, &address.any, &address.len), ENOTCONN);
    EXPECT_ERR(accept(fd, NULL, NULL), EINVAL);
    EXPECT_ERR(shutdown(fd, SHUT_RDWR), ENOTCONN);
    EXPECT_ERR(shutdown(fd, 3), EINVAL);
}

CASE(accept_passes_on_options_but_not_file_flags) {
    int server = listener(loopback(AF_INET), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);
    MUST(set_option(server, IPPROTO_TCP, TCP_NODELAY, 1));
    EXPECT_ERR(accept(server, NULL, NULL), EAGAIN);
    EXPECT_ERR(accept4(server, NULL, NULL, 1), EINVAL);
    client_of(server, SOCK_STREAM);
    client_of(server, SOCK_STREAM);
    await_bits(server, POLLIN);
    int plain = MUST(accept(server, NULL, NULL));
    EXPECT(fcntl(plain, F_GETFL), O_RDWR);
    EXPECT(fcntl(plain, F_GETFD), 0);
    EXPECT(option(plain, IPPROTO_TCP, TCP_NODELAY), 1);
    await_bits(server, POLLIN);
    int flagged = MUST(accept4(server, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    EXPECT(fcntl(flagged, F_GETFL), O_RDWR | O_NONBLOCK);
    EXPECT(fcntl(flagged, F_GETFD), FD_CLOEXEC);
}

CASE(accept_without_a_free_fd_keeps_the_connection) {
    int server = listener(loopback(AF_INET), SOCK_STREAM);
    put(client_of(server, SOCK_STREAM), "kept");
    set_soft_limit(RLIMIT_NOFILE, 5);
    EXPECT_ERR(accept(server, NULL, NULL), EMFILE);
    set_soft_limit(RLIMIT_NOFILE, 6);
    EXPECT_STR(take(MUST(accept(server, NULL, NULL))), "kept");
}

INET_CASE(nonblocking_connect) {
    int server = listener(loopback(family), SOCK_STREAM), fd = new_socket(family, SOCK_STREAM | SOCK_NONBLOCK);
    EXPECT_ERR(connect_to(fd, name_of(server)), EINPROGRESS);
    EXPECT(poll_one(fd, POLLOUT, LONG_MS), POLLOUT);
    EXPECT(option(fd, SOL_SOCKET, SO_ERROR), 0);
    EXPECT(connect_to(fd, name_of(server)), 0);
    EXPECT_ERR(connect_to(fd, name_of(server)), EISCONN);
}

INET_CASE(refused_connect) {
    struct address deaf = name_of(bound(loopback(family), SOCK_STREAM));
    EXPECT_ERR(connect_to(new_socket(family, SOCK_STREAM), deaf), ECONNREFUSED);
    int fd = new_socket(family, SOCK_STREAM | SOCK_NONBLOCK);
    EXPECT_ERR(connect_to(fd, deaf), EINPROGRESS);
    await_bits(fd, POLLERR | POLLHUP | POLLOUT);
    EXPECT(option(fd, SOL_SOCKET, SO_ERROR), ECONNREFUSED);
    EXPECT(option(fd, SOL_SOCKET, SO_ERROR), 0);
}

CASE(connect_to_a_full_backlog_stays_in_progress) {
    int server = bound(loopback(AF_INET), SOCK_STREAM), fd = new_socket(AF_INET, SOCK_STREAM);
    MUST(listen(server, 0));
    client_of(server, SOCK_STREAM);
    await_bits(server, POLLIN);
    struct pest *pest = start_interrupts(0);
    EXPECT_ERR(connect_to(fd, name_of(server)), EINTR);
    stop_pest(pest);
    set_nonblocking(fd, true);
    EXPECT_ERR(connect_to(fd, name_of(server)), EALREADY);
    EXPECT(ready(fd), 0);
}

static int bind_with(int name, struct address address) {
    int fd = new_socket(address.any.sa_family, SOCK_STREAM);
    MUST(set_option(fd, SOL_SOCKET, name, 1));
    return bind_to(fd, address) ? -1 : fd;
}

INET_CASE(reuseaddr_shares_a_port_until_someone_listens) {
    int first = MUST(bind_with(SO_REUSEADDR, loopback(family)));
    EXPECT_ERR(bind_to(new_socket(family, SOCK_STREAM), name_of(first)), EADDRINUSE);
    int second = EXPECT_OK(bind_with(SO_REUSEADDR, name_of(first)));
    EXPECT(listen(first, 1), 0);
    EXPECT_ERR(listen(second, 1), EADDRINUSE);
    EXPECT_ERR(bind_with(SO_REUSEADDR, name_of(first)), EADDRINUSE);
}

INET_CASE(reuseport_shares_a_port_between_listeners) {
    struct address address = loopback(family);
    struct pollfd servers[3];
    for (int i = 0; i < 3; i++) {
        servers[i] = (struct pollfd){EXPECT_OK(bind_with(SO_REUSEPORT, address)), POLLIN, 0};
        EXPECT(listen(servers[i].fd, 1), 0);
        address = name_of(servers[i].fd);
    }
    EXPECT_TRUE(same_address(address, name_of(servers[0].fd)));
    client_of(servers[0].fd, SOCK_STREAM);
    EXPECT(poll(servers, 3, LONG_MS), 1);
}

CASE(a_dual_stack_socket_serves_ipv4) {
    struct address mapped = loopback(AF_INET6), plain = loopback(AF_INET);
    ASSERT(inet_pton(AF_INET6, "::ffff:127.0.0.1", &mapped.v6.sin6_addr) == 1);
    int server = new_socket(AF_INET6, SOCK_STREAM);
    MUST(set_option(server, IPPROTO_IPV6, IPV6_V6ONLY, 1));
    EXPECT_ERR(bind_to(server, mapped), EINVAL);
    MUST(set_option(server, IPPROTO_IPV6, IPV6_V6ONLY, 0));
    EXPECT(bind_to(server, mapped), 0);
    EXPECT_ERR(set_option(server, IPPROTO_IPV6, IPV6_V6ONLY, 1), EINVAL);
    MUST(listen(server, 1));
    plain.v4.sin_port = name_of(server).v6.sin6_port;
    EXPECT(connect_to(new_socket(AF_INET, SOCK_STREAM), plain), 0);
    struct address from = peer_of(MUST(accept(server, NULL, NULL)));
    EXPECT_MEM(&from.v6.sin6_addr, &mapped.v6.sin6_addr, 16);
}

INET_CASE(half_close) {
    struct pair pair = tcp_pair(family);
    put(pair.a, "last");
    EXPECT(shutdown(pair.a, SHUT_WR), 0);
    await_bits(pair.b, POLLRDHUP);
    EXPECT(ready(pair.b), POLLIN | POLLOUT | POLLRDHUP);
    EXPECT_STR(take(pair.b), "last");
    EXPECT_STR(take(pair.b), "");
    put(pair.b, "reply");
    EXPECT_STR(take(pair.a), "reply");
    on_signal(SIGPIPE, count_signal, 0);
    EXPECT_ERR(send(pair.a, "x", 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(signal_count[SIGPIPE], 0);
    EXPECT_ERR(send(pair.a, "x", 1, 0), EPIPE);
    EXPECT_ERR(write(pair.a, "x", 1), EPIPE);
    EXPECT(signal_count[SIGPIPE], 2);
    MUST(close(pair.b));
    await_bits(pair.a, POLLHUP);
    EXPECT(ready(pair.a), POLLIN | POLLOUT | POLLRDHUP | POLLHUP);
}

static void *accept_error(void *fd) { return (void *)(long)(accept((long)fd, NULL, NULL) < 0 ? errno : 0); }

CASE(shutdown_wakes_readers_and_acceptors) {
    long fd = tcp_pair(AF_INET).a, server = listener(loopback(AF_INET), SOCK_STREAM);
    pthread_t reader = start_thread(read_text, (void *)fd), acceptor = start_thread(accept_error, (void *)server);
    sleep_ms(20);
    EXPECT(shutdown(fd, SHUT_RD), 0);
    EXPECT(shutdown(server, SHUT_RDWR), 0);
    EXPECT_STR(join_thread(reader), "");
    EXPECT(join_thread(acceptor), EINVAL);
}

static void expect_reset(int fd) {
    await_bits(fd, POLLERR | POLLHUP);
    EXPECT_STR(take(fd), "ECONNRESET");
    EXPECT_STR(take(fd), "");
    EXPECT_ERR(send(fd, "x", 1, MSG_NOSIGNAL), EPIPE);
}

CASE(closing_with_unread_data_resets) {
    struct pair pair = tcp_pair(AF_INET);
    put(pair.a, "unread");
    await_bytes(pair.b, 6);
    MUST(close(pair.b));
    expect_reset(pair.a);
}

CASE(closing_with_zero_linger_resets) {
    struct pair pair = tcp_pair(AF_INET);
    MUST(setsockopt(pair.b, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    MUST(close(pair.b));
    expect_reset(pair.a);
}

CASE(connecting_to_af_unspec_resets) {
    struct pair pair = tcp_pair(AF_INET);
    EXPECT(connect_to(pair.b, (struct address){.len = sizeof(struct sockaddr)}), 0);
    expect_reset(pair.a);
}

INET_CASE(receive_flags) {
    struct pair pair = tcp_pair(family);
    char bytes[8] = "";
    EXPECT_ERR(recv(pair.b, bytes, 1, MSG_DONTWAIT), EAGAIN);
    EXPECT_ERR(recv(pair.b, bytes, 1, MSG_ERRQUEUE), EAGAIN);
    EXPECT(send(pair.a, "abcdef", 6, MSG_EOR | MSG_DONTROUTE | MSG_CONFIRM | MSG_DONTWAIT), 6);
    EXPECT(recv(pair.b, bytes, 2, MSG_PEEK), 2);
    EXPECT(recv(pair.b, NULL, 3, MSG_TRUNC), 3);
    EXPECT(ioctl_int(pair.b, FIONREAD), 3);
    SPAWN(sleep_ms(20); put(pair.a, "gh"); sleep_ms(5); put(pair.a, "ijk"); shutdown(pair.a, SHUT_WR));
    EXPECT(recv(pair.b, bytes, 7, MSG_WAITALL), 7);
    EXPECT_STR(bytes, "defghij");
    EXPECT(recv(pair.b, bytes, 7, MSG_WAITALL), 1);
}

// Corked data leaves by itself after 200 ms, so a round that the machine delays is repeated.
static bool holds_back(struct pair pair, int flags) {
    ASSERT(send(pair.a, "held", 4, flags) == 4);
    return ioctl_int(pair.a, SIOCOUTQNSD) == 4 && ready(pair.b) == POLLOUT;
}

INET_CASE(msg_more_corks) {
    struct pair pair;
    WAIT_UNTIL(holds_back(pair = tcp_pair(family), MSG_MORE));
    EXPECT(send(pair.a, "!", 1, 0), 1);
    await_bytes(pair.b, 5);
    EXPECT_STR(take(pair.b), "held!");
}

static struct pair corked_pair(void) {
    struct pair pair = tcp_pair(AF_INET);
    MUST(set_option(pair.a, IPPROTO_TCP, TCP_CORK, 1));
    return pair;
}

CASE(tcp_cork_corks) {
    struct pair pair;
    WAIT_UNTIL(holds_back(pair = corked_pair(), 0));
    EXPECT(set_option(pair.a, IPPROTO_TCP, TCP_CORK, 0), 0);
    EXPECT_STR(take(pair.b), "held");
    WAIT_UNTIL(ioctl_int(pair.a, SIOCOUTQ) == 0);
}

INET_CASE(urgent_data) {
    struct pair pair = tcp_pair(family);
    char byte;
    block_signal(SIGURG);
    MUST(fcntl(pair.b, F_SETOWN, getpid()));
    EXPECT_ERR(recv(pair.b, &byte, 1, MSG_OOB), EINVAL);
    EXPECT(send(pair.a, "ab!", 3, MSG_OOB), 3);
    await_bits(pair.b, POLLPRI);
    EXPECT(take_signal(SIGURG).si_code, SI_KERNEL);
    unsigned long odd = 1UL << pair.b;
    EXPECT(SYS(select, pair.b + 1, NULL, NULL, &odd), 1);
    EXPECT(sockatmark(pair.b), 0);
    EXPECT_STR(take(pair.b), "ab");
    EXPECT(sockatmark(pair.b), 1);
    struct message *message = receive(pair.b, MSG_OOB);
    EXPECT_STR(message->text, "!");
    EXPECT(message->header.msg_flags, MSG_OOB);
}

CASE(inline_urgent_data) {
    struct pair pair = tcp_pair(AF_INET);
    MUST(set_option(pair.b, SOL_SOCKET, SO_OOBINLINE, 1));
    MUST(send(pair.a, "ab!", 3, MSG_OOB));
    EXPECT_STR(take(pair.b), "ab");
    EXPECT_STR(take(pair.b), "!");
}

CASE(the_low_water_mark_delays_readiness) {
    struct pair pair = tcp_pair(AF_INET);
    MUST(set_option(pair.b, SOL_SOCKET, SO_RCVLOWAT, 4));
    put(pair.a, "abc");
    await_bytes(pair.b, 3);
    EXPECT(ready(pair.b), POLLOUT);
    put(pair.a, "d");
    EXPECT(poll_one(pair.b, POLLIN, LONG_MS), POLLIN);
}

CASE(tcp_inq_reports_what_is_left) {
    struct pair pair = tcp_pair(AF_INET);
    MUST(set_option(pair.b, IPPROTO_TCP, TCP_INQ, 1));
    put(pair.a, "abcdef");
    EXPECT(*(int *)control_data(receive_within(pair.b, 0, 2, 64), IPPROTO_TCP, TCP_CM_INQ), 4);
}

CASE(fast_open_connects_and_sends) {
    int server = listener(loopback(AF_INET), SOCK_STREAM), fd = new_socket(AF_INET, SOCK_STREAM);
    struct address to = name_of(server);
    EXPECT(sendto(fd, "early", 5, MSG_FASTOPEN, &to.any, to.len), 5);
    EXPECT_STR(take(MUST(accept(server, NULL, NULL))), "early");
}

CASE(zerocopy_reports_completion) {
    struct pair pair = tcp_pair(AF_INET);
    EXPECT(set_option(pair.a, SOL_SOCKET, SO_ZEROCOPY, 1), 0);
    EXPECT(send(pair.a, "zero", 4, MSG_ZEROCOPY), 4);
    EXPECT_STR(take(pair.b), "zero");
    await_bits(pair.a, POLLERR);
    struct sock_extended_err *error = control_data(receive(pair.a, MSG_ERRQUEUE), IPPROTO_IP, IP_RECVERR);
    EXPECT(error->ee_origin, SO_EE_ORIGIN_ZEROCOPY);
}

INET_CASE(a_large_send_is_whole_despite_ignored_signals) {
    struct pair pair = tcp_pair(family);
    MUST(set_option(pair.a, SOL_SOCKET, SO_SNDBUF, 128 * 1024));
    pid_t reader = SPAWN(await_bits(pair.b, POLLIN); sleep_ms(20); ASSERT(drain_pattern(pair.b) == 4 * MIB));
    struct pest *pest = start_pest(SIGWINCH);
    EXPECT(send(pair.a, pattern(4 * MIB), 4 * MIB, 0), 4 * MIB);
    stop_pest(pest);
    MUST(shutdown(pair.a, SHUT_WR));
    EXPECT(wait_status(reader), 0);
}

CASE(sendfile_and_splice) {
    struct pair pair = tcp_pair(AF_INET);
    struct pipe pipe = new_pipe(0);
    EXPECT(sendfile(pair.a, open_with("file", "served"), NULL, 100), 6);
    EXPECT(splice(pair.b, NULL, pipe.w, NULL, 100, 0), 6);
    EXPECT_STR(take(pipe.r), "served");
}

CASE(forked_workers_share_a_listener) {
    int server = listener(loopback(AF_INET), SOCK_STREAM);
    for (int i = 0; i < 3; i++) SPAWN(put(MUST(accept(server, NULL, NULL)), "worker"));
    for (int i = 0; i < 3; i++) EXPECT_STR(take(client_of(server, SOCK_STREAM)), "worker");
    for (int i = 0; i < 3; i++) EXPECT(wait_status(-1), 0);
}
