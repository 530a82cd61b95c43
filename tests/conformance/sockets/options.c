// Socket options: what is set can be read back, and what is wrong is refused.
#include "sockets.h"

#include <linux/filter.h>
#include <net/if.h>

// Sets an int option on a fresh socket, and reads back `want`.
#define EXPECT_STORED(family, type, level, name, value, want)     \
    do {                                                          \
        int fd = new_socket(family, type);                        \
        note("%s", #name);                                        \
        EXPECT_TRUE(option(fd, level, name) != want);             \
        EXPECT(set_option(fd, level, name, value), 0);            \
        EXPECT(option(fd, level, name), want);                    \
        MUST(close(fd));                                          \
    } while (0)
#define SOCKET_OPTION(name, value, want) EXPECT_STORED(AF_INET, SOCK_STREAM, SOL_SOCKET, name, value, want)
#define TCP_OPTION(name, value) EXPECT_STORED(family, SOCK_STREAM, IPPROTO_TCP, name, value, value)
#define UDP_OPTION(name, value) EXPECT_STORED(family, SOCK_DGRAM, IPPROTO_UDP, name, value, value)
#define IP_OPTION(name, value) EXPECT_STORED(AF_INET, SOCK_DGRAM, IPPROTO_IP, name, value, value)
#define IPV6_OPTION(name, value) EXPECT_STORED(AF_INET6, SOCK_DGRAM, IPPROTO_IPV6, name, value, value)

CASE(socket_level) {
    SOCKET_OPTION(SO_REUSEADDR, 5, 1);
    SOCKET_OPTION(SO_REUSEPORT, 5, 1);
    SOCKET_OPTION(SO_KEEPALIVE, 5, 1);
    SOCKET_OPTION(SO_BROADCAST, 5, 1);
    SOCKET_OPTION(SO_DONTROUTE, 5, 1);
    SOCKET_OPTION(SO_OOBINLINE, 5, 1);
    SOCKET_OPTION(SO_NO_CHECK, 5, 1);
    SOCKET_OPTION(SO_TIMESTAMP, 5, 1);
    SOCKET_OPTION(SO_TIMESTAMPNS, 5, 1);
    SOCKET_OPTION(SO_TIMESTAMPING, 16, 16);
    SOCKET_OPTION(SO_RXQ_OVFL, 5, 1);
    SOCKET_OPTION(SO_SELECT_ERR_QUEUE, 5, 1);
    SOCKET_OPTION(SO_LOCK_FILTER, 5, 1);
    SOCKET_OPTION(SO_ZEROCOPY, 1, 1);
    SOCKET_OPTION(SO_PRIORITY, 3, 3);
    SOCKET_OPTION(SO_RCVLOWAT, 9, 9);
    SOCKET_OPTION(SO_INCOMING_CPU, 0, 0);
    SOCKET_OPTION(SO_MAX_PACING_RATE, 50000, 50000);
    SOCKET_OPTION(SO_SNDBUF, 10000, 20000);
    SOCKET_OPTION(SO_RCVBUF, 10000, 20000);
}

INET_CASE(tcp_level) {
    TCP_OPTION(TCP_NODELAY, 1);
    TCP_OPTION(TCP_CORK, 1);
    TCP_OPTION(TCP_KEEPIDLE, 41);
    TCP_OPTION(TCP_KEEPINTVL, 7);
    TCP_OPTION(TCP_KEEPCNT, 3);
    TCP_OPTION(TCP_MAXSEG, 1000);
    TCP_OPTION(TCP_SYNCNT, 17);
    TCP_OPTION(TCP_LINGER2, 11);
    TCP_OPTION(TCP_DEFER_ACCEPT, 7);
    TCP_OPTION(TCP_WINDOW_CLAMP, 30000);
    TCP_OPTION(TCP_QUICKACK, 0);
    TCP_OPTION(TCP_USER_TIMEOUT, 1234);
    TCP_OPTION(TCP_NOTSENT_LOWAT, 4096);
    TCP_OPTION(TCP_THIN_LINEAR_TIMEOUTS, 1);
    TCP_OPTION(TCP_FASTOPEN, 5);
    TCP_OPTION(TCP_FASTOPEN_CONNECT, 1);
    TCP_OPTION(TCP_SAVE_SYN, 1);
    TCP_OPTION(TCP_INQ, 1);
}

INET_CASE(udp_level) {
    UDP_OPTION(UDP_CORK, 1);
    UDP_OPTION(UDP_SEGMENT, 500);
    UDP_OPTION(UDP_GRO, 1);
    UDP_OPTION(UDP_NO_CHECK6_TX, 1);
    UDP_OPTION(UDP_NO_CHECK6_RX, 1);
}

CASE(ipv4_level) {
    IP_OPTION(IP_TOS, 0x10);
    IP_OPTION(IP_TTL, 9);
    IP_OPTION(IP_MINTTL, 9);
    IP_OPTION(IP_PKTINFO, 1);
    IP_OPTION(IP_RECVTTL, 1);
    IP_OPTION(IP_RECVTOS, 1);
    IP_OPTION(IP_RECVOPTS, 1);
    IP_OPTION(IP_RETOPTS, 1);
    IP_OPTION(IP_RECVERR, 1);
    IP_OPTION(IP_RECVORIGDSTADDR, 1);
    IP_OPTION(IP_FREEBIND, 1);
    IP_OPTION(IP_BIND_ADDRESS_NO_PORT, 1);
    IP_OPTION(IP_MTU_DISCOVER, IP_PMTUDISC_DO);
    IP_OPTION(IP_MULTICAST_TTL, 0);
    IP_OPTION(IP_MULTICAST_LOOP, 0);
    IP_OPTION(IP_MULTICAST_ALL, 0);
}

CASE(ipv6_level) {
    IPV6_OPTION(IPV6_UNICAST_HOPS, 9);
    IPV6_OPTION(IPV6_MULTICAST_HOPS, 0);
    IPV6_OPTION(IPV6_MULTICAST_LOOP, 0);
    IPV6_OPTION(IPV6_MULTICAST_IF, 1);
    IPV6_OPTION(IPV6_TCLASS, 0x10);
    IPV6_OPTION(IPV6_RECVPKTINFO, 1);
    IPV6_OPTION(IPV6_RECVHOPLIMIT, 1);
    IPV6_OPTION(IPV6_RECVHOPOPTS, 1);
    IPV6_OPTION(IPV6_RECVDSTOPTS, 1);
    IPV6_OPTION(IPV6_RECVRTHDR, 1);
    IPV6_OPTION(IPV6_RECVTCLASS, 1);
    IPV6_OPTION(IPV6_RECVPATHMTU, 1);
    IPV6_OPTION(IPV6_RECVERR, 1);
    IPV6_OPTION(IPV6_RECVORIGDSTADDR, 1);
    IPV6_OPTION(IPV6_DONTFRAG, 1);
    IPV6_OPTION(IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
}

CASE(facts_about_a_socket) {
    int kinds[][3] = {{AF_INET, SOCK_STREAM, IPPROTO_TCP}, {AF_INET6, SOCK_DGRAM, IPPROTO_UDP},
                      {AF_UNIX, SOCK_SEQPACKET, 0}};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        int fd = new_socket(kinds[i][0], kinds[i][1] | SOCK_NONBLOCK);
        EXPECT(option(fd, SOL_SOCKET, SO_DOMAIN), kinds[i][0]);
        EXPECT(option(fd, SOL_SOCKET, SO_TYPE), kinds[i][1]);
        EXPECT(option(fd, SOL_SOCKET, SO_PROTOCOL), kinds[i][2]);
        EXPECT(option(fd, SOL_SOCKET, SO_ACCEPTCONN), 0);
        EXPECT(option(fd, SOL_SOCKET, SO_SNDLOWAT), 1);
        EXPECT_ERR(set_option(fd, SOL_SOCKET, SO_TYPE, 1), ENOPROTOOPT);
        uint64_t cookie = 0;
        EXPECT(getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie}), 0);
        EXPECT_TRUE(cookie != 0);
    }
    EXPECT_ERR(option(3, IPPROTO_IP, IP_MTU), ENOTCONN);
    EXPECT_TRUE(option(udp_pair(AF_INET).a, IPPROTO_IP, IP_MTU) >= 1280);
    EXPECT_TRUE(option(udp_pair(AF_INET6).a, IPPROTO_IPV6, IPV6_MTU) >= 1280);
}

static void expect_bytes_stored(int fd, int level, int name, const void *value, socklen_t size) {
    char seen[64];
    socklen_t len = size;
    EXPECT(setsockopt(fd, level, name, value, size), 0);
    EXPECT(getsockopt(fd, level, name, seen, &len), 0);
    EXPECT(len, size);
    EXPECT_MEM(seen, value, size);
}

CASE(structs_and_strings) {
    int fd = new_socket(AF_INET, SOCK_STREAM);
    expect_bytes_stored(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 5}, sizeof(struct linger));
    expect_bytes_stored(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){3, 500000}, sizeof(struct timeval));
    expect_bytes_stored(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){4, 0}, sizeof(struct timeval));
    expect_bytes_stored(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", 5);
    expect_bytes_stored(fd, IPPROTO_IP, IP_TTL, "\x21", 1);
    expect_bytes_stored(fd, IPPROTO_IP, IP_OPTIONS, "\1\1\1\1", 4);
    char device[IFNAMSIZ] = "";
    EXPECT(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2), 0);
    EXPECT(getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, device, &(socklen_t){sizeof device}), 0);
    EXPECT_STR(device, "lo");
}

CASE(lengths_and_pointers) {
    int fd = new_socket(AF_INET, SOCK_STREAM), words[4] = {-1, -1, -1, -1};
    socklen_t len = sizeof words;
    EXPECT(getsockopt(fd, SOL_SOCKET, SO_TYPE, words, &len), 0);
    EXPECT(len, sizeof(int));
    EXPECT(words[1], -1);
    len = 1;
    EXPECT(getsockopt(fd, SOL_SOCKET, SO_TYPE, before_guard(1), &len), 0);
    EXPECT(len, 1);
    EXPECT(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, before_guard(4), 1 << 30), 0);
    EXPECT_ERR(getsockopt(fd, SOL_SOCKET, SO_TYPE, words, &(socklen_t){-1}), EINVAL);
    EXPECT_ERR(getsockopt(fd, SOL_SOCKET, SO_TYPE, words, NULL), EFAULT);
    EXPECT_ERR(getsockopt(fd, SOL_SOCKET, SO_TYPE, bad_pointer(), &len), EFAULT);
    EXPECT_ERR(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, words, 3), EINVAL);
    EXPECT_ERR(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, words, -1), EINVAL);
    EXPECT_ERR(setsockopt(fd, SOL_SOCKET, SO_LINGER, words, 4), EINVAL);
    EXPECT_ERR(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, bad_pointer(), 4), EFAULT);
}

CASE(bad_names_and_values) {
    int tcp = new_socket(AF_INET, SOCK_STREAM), udp = new_socket(AF_INET, SOCK_DGRAM);
    int local = new_socket(AF_UNIX, SOCK_STREAM), levels[] = {SOL_SOCKET, IPPROTO_IP, IPPROTO_TCP};
    for (size_t i = 0; i < COUNT(levels); i++) {
        EXPECT_ERR(option(tcp, levels[i], 9999), ENOPROTOOPT);
        EXPECT_ERR(set_option(tcp, levels[i], 9999, 1), ENOPROTOOPT);
    }
    EXPECT_ERR(option(tcp, 9999, 1), EOPNOTSUPP);
    EXPECT_ERR(option(tcp, IPPROTO_UDP, 9999), EOPNOTSUPP);
    EXPECT_ERR(set_option(tcp, 9999, 1, 1), ENOPROTOOPT);
    EXPECT_ERR(set_option(udp, IPPROTO_TCP, TCP_NODELAY, 1), ENOPROTOOPT);
    EXPECT_ERR(set_option(tcp, IPPROTO_IPV6, IPV6_V6ONLY, 1), ENOPROTOOPT);
    EXPECT_ERR(set_option(local, IPPROTO_TCP, TCP_NODELAY, 1), EOPNOTSUPP);
    EXPECT_ERR(set_option(tcp, IPPROTO_TCP, TCP_KEEPIDLE, 0), EINVAL);
    EXPECT_ERR(set_option(tcp, IPPROTO_IP, IP_TTL, 256), EINVAL);
    EXPECT_ERR(setsockopt(tcp, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000000}, sizeof(struct timeval)), EDOM);
    EXPECT_ERR(set_option(tcp, SOL_SOCKET, SO_SNDBUFFORCE, 4096), EPERM);
    EXPECT_ERR(set_option(tcp, SOL_SOCKET, SO_MARK, 1), EPERM);
}

CASE(multicast_membership_on_loopback) {
    int v4 = new_socket(AF_INET, SOCK_DGRAM), v6 = new_socket(AF_INET6, SOCK_DGRAM), lo = if_nametoindex("lo");
    struct ip_mreqn group = {.imr_multiaddr = {inet_addr("239.255.0.1")}, .imr_ifindex = lo};
    EXPECT(setsockopt(v4, IPPROTO_IP, IP_MULTICAST_IF, &group, sizeof group), 0);
    EXPECT(setsockopt(v4, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group), 0);
    EXPECT_ERR(setsockopt(v4, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group), EADDRINUSE);
    EXPECT(setsockopt(v4, IPPROTO_IP, IP_DROP_MEMBERSHIP, &group, sizeof group), 0);
    struct ipv6_mreq group6 = {.ipv6mr_interface = lo};
    ASSERT(inet_pton(AF_INET6, "ff01::114", &group6.ipv6mr_multiaddr) == 1);
    EXPECT(setsockopt(v6, IPPROTO_IPV6, IPV6_JOIN_GROUP, &group6, sizeof group6), 0);
    EXPECT(setsockopt(v6, IPPROTO_IPV6, IPV6_LEAVE_GROUP, &group6, sizeof group6), 0);
    EXPECT_ERR(setsockopt(v6, IPPROTO_IPV6, IPV6_LEAVE_GROUP, &group6, sizeof group6), EADDRNOTAVAIL);
}

CASE(a_filter_trims_datagrams) {
    struct pair pair = unix_pair(SOCK_DGRAM);
    struct sock_fprog program = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 2)};
    EXPECT(setsockopt(pair.b, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program), 0);
    put(pair.a, "abcdef");
    EXPECT_STR(take(pair.b), "ab");
    EXPECT(set_option(pair.b, SOL_SOCKET, SO_DETACH_FILTER, 0), 0);
    EXPECT_ERR(set_option(pair.b, SOL_SOCKET, SO_DETACH_FILTER, 0), ENOENT);
}
