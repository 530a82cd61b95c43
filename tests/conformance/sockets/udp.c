// UDP over IPv4 and IPv6.
#include "sockets.h"

#include <linux/errqueue.h>
#include <net/if.h>

// A socket connected to a port that is ours, but takes datagrams only from someone else.
static int refused_socket(int family) {
    int fd = bound(loopback(family), SOCK_DGRAM);
    MUST(connect_to(fd, name_of(udp_pair(family).a)));
    return fd;
}

INET_CASE(datagrams_keep_boundaries_and_name_their_sender) {
    int from = bound(loopback(family), SOCK_DGRAM), to = bound(loopback(family), SOCK_DGRAM);
    EXPECT(ready(to), POLLOUT);
    const char *words[] = {"one", "", "three"};
    for (size_t i = 0; i < COUNT(words); i++) {
        char text[8] = "";
        struct address sender = {.len = sizeof sender.room};
        EXPECT(send_text(from, words[i], name_of(to)), strlen(words[i]));
        await_bits(to, POLLIN);
        EXPECT(ioctl_int(to, FIONREAD), strlen(words[i]));
        EXPECT(recvfrom(to, text, 7, MSG_WAITALL, &sender.any, &sender.len), strlen(words[i]));
        EXPECT_STR(text, words[i]);
        EXPECT_TRUE(same_address(sender, name_of(from)));
    }
}

INET_CASE(truncation_and_peeking) {
    struct pair pair = udp_pair(family);
    put(pair.a, "abcdef");
    EXPECT(recv(pair.b, NULL, 0, MSG_PEEK | MSG_TRUNC), 6);
    struct message *message = receive_within(pair.b, 0, 2, 0);
    EXPECT_STR(message->text, "ab");
    EXPECT(message->header.msg_flags, MSG_TRUNC);
    EXPECT_ERR(recv(pair.b, NULL, 0, MSG_DONTWAIT), EAGAIN);
}

INET_CASE(errors) {
    int fd = bound(loopback(family), SOCK_DGRAM);
    EXPECT_ERR(send(fd, "x", 1, 0), EDESTADDRREQ);
    EXPECT_ERR(send_text(fd, "x", loopback(family)), EINVAL);
    EXPECT_ERR(listen(fd, 1), EOPNOTSUPP);
    EXPECT_ERR(accept(fd, NULL, NULL), EOPNOTSUPP);
    EXPECT_ERR(bind_to(new_socket(family, SOCK_DGRAM), name_of(fd)), EADDRINUSE);
    EXPECT_ERR(shutdown(fd, SHUT_RD), ENOTCONN);
    struct pair pair = udp_pair(family);
    long most = family == AF_INET ? 65507 : 65527;
    EXPECT_ERR(send(pair.a, pattern(MIB), most + 1, 0), EMSGSIZE);
    EXPECT(send(pair.a, pattern(MIB), most, 0), most);
    EXPECT(recv(pair.b, NULL, 0, MSG_TRUNC), most);
}

INET_CASE(disconnecting_and_shutting_down) {
    struct pair pair = udp_pair(family);
    EXPECT_TRUE(same_address(peer_of(pair.a), name_of(pair.b)));
    EXPECT(connect_to(pair.a, (struct address){.len = sizeof(struct sockaddr)}), 0);
    EXPECT_ERR(SYS(getpeername, pair.a, NULL, &(int){0}), ENOTCONN);
    EXPECT(shutdown(pair.b, SHUT_RDWR), 0);
    EXPECT_STR(take(pair.b), "");
    EXPECT_ERR(send(pair.b, "x", 1, 0), EPIPE);
}

INET_CASE(corking_joins_sends_into_one_datagram) {
    struct pair pair = udp_pair(family);
    EXPECT(send(pair.a, "ab", 2, MSG_MORE), 2);
    EXPECT(ready(pair.b), POLLOUT);
    EXPECT(send(pair.a, "cd", 2, MSG_CONFIRM), 2);
    EXPECT_STR(take(pair.b), "abcd");
    MUST(set_option(pair.a, IPPROTO_UDP, UDP_CORK, 1));
    put(pair.a, "ef");
    put(pair.a, "gh");
    MUST(set_option(pair.a, IPPROTO_UDP, UDP_CORK, 0));
    EXPECT_STR(take(pair.b), "efgh");
}

CASE(segmentation_splits_a_send_and_gro_keeps_it_whole) {
    struct pair pair = udp_pair(AF_INET);
    EXPECT(send_control(pair.a, "abcde", IPPROTO_UDP, UDP_SEGMENT, &(uint16_t){3}, 2), 5);
    EXPECT_STR(take(pair.b), "abc");
    EXPECT_STR(take(pair.b), "de");
    MUST(set_option(pair.a, IPPROTO_UDP, UDP_SEGMENT, 2));
    MUST(set_option(pair.b, IPPROTO_UDP, UDP_GRO, 1));
    put(pair.a, "abcde");
    struct message *message = receive(pair.b, 0);
    EXPECT_STR(message->text, "abcde");
    EXPECT(*(int *)control_data(message, IPPROTO_UDP, UDP_GRO), 2);
}

INET_CASE(a_refusal_shows_once) {
    int fd = refused_socket(family);
    put(fd, "x");
    await_bits(fd, POLLERR);
    EXPECT_STR(take(fd), "ECONNREFUSED");
    EXPECT(ready(fd), POLLOUT);
}

INET_CASE(the_error_queue_returns_a_refused_datagram) {
    int fd = refused_socket(family);
    int level = family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6, name = family == AF_INET ? IP_RECVERR : IPV6_RECVERR;
    MUST(set_option(fd, level, name, 1));
    put(fd, "back");
    await_bits(fd, POLLERR);
    struct message *message = receive(fd, MSG_ERRQUEUE);
    struct sock_extended_err *error = control_data(message, level, name);
    EXPECT_STR(message->text, "back");
    EXPECT(message->header.msg_flags, MSG_ERRQUEUE);
    EXPECT(error->ee_errno, ECONNREFUSED);
    EXPECT_TRUE(same_address(message->from, peer_of(fd)));
}

CASE(ipv4_control_messages) {
    struct pair pair = udp_pair(AF_INET);
    int names[] = {IP_PKTINFO, IP_RECVTTL, IP_RECVTOS, IP_RECVORIGDSTADDR};
    for (size_t i = 0; i < COUNT(names); i++) MUST(set_option(pair.b, IPPROTO_IP, names[i], 1));
    MUST(set_option(pair.a, IPPROTO_IP, IP_TOS, 0x10));
    EXPECT(send_control(pair.a, "x", IPPROTO_IP, IP_TTL, &(int){7}, sizeof(int)), 1);
    struct message *message = receive(pair.b, MSG_PEEK);
    struct in_pktinfo *packet = control_data(message, IPPROTO_IP, IP_PKTINFO);
    struct address name = name_of(pair.b);
    EXPECT(packet->ipi_addr.s_addr, htonl(INADDR_LOOPBACK));
    EXPECT(packet->ipi_ifindex, if_nametoindex("lo"));
    EXPECT(*(int *)control_data(message, IPPROTO_IP, IP_TTL), 7);
    EXPECT(*(char *)control_data(message, IPPROTO_IP, IP_TOS), 0x10);
    EXPECT_MEM(control_data(message, IPPROTO_IP, IP_ORIGDSTADDR), &name, name.len);
    EXPECT(receive_within(pair.b, 0, 1, CMSG_LEN(0))->header.msg_flags, MSG_CTRUNC);
}

CASE(ipv6_control_messages) {
    struct pair pair = udp_pair(AF_INET6);
    int names[] = {IPV6_RECVPKTINFO, IPV6_RECVHOPLIMIT, IPV6_RECVTCLASS};
    for (size_t i = 0; i < COUNT(names); i++) MUST(set_option(pair.b, IPPROTO_IPV6, names[i], 1));
    MUST(set_option(pair.a, IPPROTO_IPV6, IPV6_UNICAST_HOPS, 7));
    EXPECT(send_control(pair.a, "x", IPPROTO_IPV6, IPV6_TCLASS, &(int){0x10}, sizeof(int)), 1);
    struct message *message = receive(pair.b, 0);
    EXPECT_MEM(control_data(message, IPPROTO_IPV6, IPV6_PKTINFO), &in6addr_loopback, 16);
    EXPECT(*(int *)control_data(message, IPPROTO_IPV6, IPV6_HOPLIMIT), 7);
    EXPECT(*(int *)control_data(message, IPPROTO_IPV6, IPV6_TCLASS), 0x10);
}

CASE(timestamps) {
    struct pair pair = udp_pair(AF_INET);
    time_t start = time(NULL);
    MUST(set_option(pair.b, SOL_SOCKET, SO_TIMESTAMP, 1));
    put(pair.a, "x");
    struct timeval *coarse = control_data(receive(pair.b, 0), SOL_SOCKET, SCM_TIMESTAMP), last;
    EXPECT_TRUE(labs(coarse->tv_sec - start) < 100 && coarse->tv_usec < 1000000);
    MUST(set_option(pair.b, SOL_SOCKET, SO_TIMESTAMPNS, 1));
    put(pair.a, "x");
    struct timespec *fine = control_data(receive(pair.b, 0), SOL_SOCKET, SCM_TIMESTAMPNS);
    EXPECT_TRUE(labs(fine->tv_sec - start) < 100);
    put(pair.b, "x");
    take(pair.a);
    ioctl(pair.a, SIOCGSTAMP, &last);
    put(pair.b, "x");
    take(pair.a);
    EXPECT(ioctl(pair.a, SIOCGSTAMP, &last), 0);
    EXPECT_TRUE(labs(last.tv_sec - start) < 100);
}
