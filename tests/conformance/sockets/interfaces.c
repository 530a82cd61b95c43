// Netlink route queries, interface ioctls, and the libc functions that rest on them.
#include "sockets.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netdb.h>

#define SEQUENCE 77

static const struct address NETLINK = {.any.sa_family = AF_NETLINK, .len = sizeof(struct sockaddr_nl)};

static struct sockaddr_nl netlink_name(struct address address) {
    struct sockaddr_nl name;
    memcpy(&name, &address, sizeof name);
    return name;
}

// Sends a request on a new socket, and returns that socket.
static int ask(int type, int flags, const void *body, size_t len) {
    int fd = bound(NETLINK, SOCK_RAW);
    struct nlmsghdr header = {NLMSG_LENGTH(len), type, NLM_F_REQUEST | flags, SEQUENCE, 0};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, len}};
    MUST(sendmsg(fd, &(struct msghdr){.msg_name = (void *)&NETLINK, .msg_namelen = NETLINK.len,
                                      .msg_iov = parts, .msg_iovlen = 2}, 0));
    return fd;
}

// The next message of a reply, which must come from the kernel and be addressed to `fd`.
static struct nlmsghdr *next_reply(int fd) {
    static struct nlmsghdr buffer[4096], *next;
    static ssize_t left;
    if (!left) {
        struct address from = {.len = sizeof from.room};
        left = MUST(recvfrom(fd, next = buffer, sizeof buffer, 0, &from.any, &from.len));
        ASSERT(same_address(from, NETLINK));
    }
    struct nlmsghdr *message = next;
    ASSERT(NLMSG_OK(message, left));
    ASSERT(message->nlmsg_seq == SEQUENCE && message->nlmsg_pid == netlink_name(name_of(fd)).nl_pid);
    next = NLMSG_NEXT(next, left);
    return message;
}

// Whether an attribute after a body of `body_len` bytes starts with `value`.
static bool has_attribute(struct nlmsghdr *message, size_t body_len, int type, const void *value, size_t len) {
    int left = NLMSG_PAYLOAD(message, body_len);
    struct rtattr *attribute = (void *)((char *)NLMSG_DATA(message) + NLMSG_ALIGN(body_len));
    for (; RTA_OK(attribute, left); attribute = RTA_NEXT(attribute, left)) {
        if (attribute->rta_type == type && memcmp(RTA_DATA(attribute), value, len) == 0) return true;
    }
    return false;
}

// How many entries of a dump have the attribute.
static int count_in_dump(int request, int family, size_t body_len, int type, const void *value, size_t len) {
    char body[32] = {family};
    int fd = ask(request, NLM_F_DUMP, body, body_len), count = 0;
    for (struct nlmsghdr *message; (message = next_reply(fd))->nlmsg_type != NLMSG_DONE;) {
        ASSERT(message->nlmsg_flags & NLM_F_MULTI);
        count += has_attribute(message, body_len, type, value, len);
    }
    return count;
}

CASE(binding_assigns_a_port) {
    EXPECT(netlink_name(name_of(new_socket(AF_NETLINK, SOCK_DGRAM))).nl_pid, 0);
    struct address first = name_of(bound(NETLINK, SOCK_RAW)), second = name_of(bound(NETLINK, SOCK_RAW));
    EXPECT(first.len, sizeof(struct sockaddr_nl));
    EXPECT_TRUE(netlink_name(first).nl_pid != 0 && !same_address(first, second));
    EXPECT(netlink_name(first).nl_groups, 0);
    EXPECT_ERR(bind_to(new_socket(AF_NETLINK, SOCK_RAW), first), EADDRINUSE);
    EXPECT_ERR(socket(AF_NETLINK, SOCK_STREAM, NETLINK_ROUTE), ESOCKTNOSUPPORT);
    EXPECT_ERR(socket(AF_NETLINK, SOCK_RAW, 99), EPROTONOSUPPORT);
}

CASE(netlink_options) {
    int fd = bound(NETLINK, SOCK_RAW);
    EXPECT(option(fd, SOL_SOCKET, SO_PROTOCOL), NETLINK_ROUTE);
    EXPECT(set_option(fd, SOL_NETLINK, NETLINK_EXT_ACK, 1), 0);
    EXPECT(option(fd, SOL_NETLINK, NETLINK_EXT_ACK), 1);
    EXPECT(set_option(fd, SOL_NETLINK, NETLINK_GET_STRICT_CHK, 1), 0);
    EXPECT(set_option(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, RTNLGRP_LINK), 0);
    EXPECT(netlink_name(name_of(fd)).nl_groups, RTMGRP_LINK);
}

CASE(dumps_list_loopback) {
    in_addr_t local = htonl(INADDR_LOOPBACK);
    EXPECT(count_in_dump(RTM_GETLINK, AF_UNSPEC, sizeof(struct ifinfomsg), IFLA_IFNAME, "lo", 3), 1);
    EXPECT(count_in_dump(RTM_GETADDR, AF_INET, sizeof(struct ifaddrmsg), IFA_LOCAL, &local, 4), 1);
    EXPECT(count_in_dump(RTM_GETADDR, AF_INET6, sizeof(struct ifaddrmsg), IFA_ADDRESS, &in6addr_loopback, 16), 1);
    EXPECT(count_in_dump(RTM_GETROUTE, AF_INET, sizeof(struct rtmsg), RTA_DST, &local, 4), 1);
}

CASE(one_link_by_index) {
    struct ifinfomsg query = {.ifi_index = if_nametoindex("lo")};
    int fd = ask(RTM_GETLINK, NLM_F_ACK, &query, sizeof query);
    EXPECT(ready(fd), POLLIN | POLLOUT);
    long size = MUST(recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC));
    struct nlmsghdr *message = next_reply(fd);
    EXPECT(message->nlmsg_type, RTM_NEWLINK);
    EXPECT(message->nlmsg_len, size);
    EXPECT(((struct ifinfomsg *)NLMSG_DATA(message))->ifi_type, ARPHRD_LOOPBACK);
    EXPECT(((struct nlmsgerr *)NLMSG_DATA(next_reply(fd)))->error, 0);
    query.ifi_index = INT_MAX;
    message = next_reply(ask(RTM_GETLINK, 0, &query, sizeof query));
    EXPECT(message->nlmsg_type, NLMSG_ERROR);
    EXPECT(((struct nlmsgerr *)NLMSG_DATA(message))->error, -ENODEV);
}

static struct ifreq about_loopback(unsigned long request) {
    struct ifreq entry = {.ifr_name = "lo"};
    MUST(ioctl(new_socket(AF_INET, SOCK_DGRAM), request, &entry));
    return entry;
}

static const char *dotted(struct sockaddr address) { return inet_ntoa((struct address){.any = address}.v4.sin_addr); }

CASE(ioctls_describe_loopback) {
    EXPECT(about_loopback(SIOCGIFFLAGS).ifr_flags & (IFF_UP | IFF_LOOPBACK), IFF_UP | IFF_LOOPBACK);
    EXPECT(about_loopback(SIOCGIFINDEX).ifr_ifindex, 1);
    EXPECT(about_loopback(SIOCGIFHWADDR).ifr_hwaddr.sa_family, ARPHRD_LOOPBACK);
    EXPECT(about_loopback(SIOCGIFMETRIC).ifr_metric, 0);
    EXPECT_STR(dotted(about_loopback(SIOCGIFADDR).ifr_addr), "127.0.0.1");
    EXPECT_STR(dotted(about_loopback(SIOCGIFDSTADDR).ifr_addr), "127.0.0.1");
    EXPECT_STR(dotted(about_loopback(SIOCGIFNETMASK).ifr_addr), "255.0.0.0");
    EXPECT_STR(dotted(about_loopback(SIOCGIFBRDADDR).ifr_addr), "0.0.0.0");
    RECORD(about_loopback(SIOCGIFMTU).ifr_mtu);
    RECORD(about_loopback(SIOCGIFTXQLEN).ifr_qlen);
    EXPECT_STR(if_indextoname(1, (char[IFNAMSIZ]){0}), "lo");
}

CASE(ioctl_errors) {
    int fd = new_socket(AF_UNIX, SOCK_DGRAM);
    EXPECT_ERR(ioctl(fd, SIOCGIFINDEX, &(struct ifreq){.ifr_name = "no such name"}), ENODEV);
    EXPECT_ERR(ioctl(fd, SIOCGIFNAME, &(struct ifreq){.ifr_ifindex = INT_MAX}), ENODEV);
    EXPECT_ERR(ioctl(fd, SIOCGIFFLAGS, bad_pointer()), EFAULT);
    EXPECT_ERR(ioctl(fd, SIOCSIFFLAGS, bad_pointer()), EFAULT);
    EXPECT_ERR(ioctl(fd, SIOCGIFCONF, bad_pointer()), EFAULT);
    EXPECT_ERR(ioctl(new_pipe(0).r, SIOCGIFFLAGS, &(struct ifreq){.ifr_name = "lo"}), ENOTTY);
}

CASE(ifconf_sizes_and_fills_a_list) {
    int fd = new_socket(AF_INET, SOCK_DGRAM);
    struct ifconf list = {0};
    EXPECT(ioctl(fd, SIOCGIFCONF, &list), 0);
    EXPECT_TRUE(list.ifc_len > 0 && list.ifc_len % sizeof(struct ifreq) == 0);
    list = (struct ifconf){sizeof(struct ifreq) + 1, {before_guard(sizeof(struct ifreq))}};
    EXPECT(ioctl(fd, SIOCGIFCONF, &list), 0);
    EXPECT(list.ifc_len, sizeof(struct ifreq));
    EXPECT_STR(list.ifc_req->ifr_name, "lo");
}

CASE(getifaddrs_lists_loopback_in_each_family) {
    struct ifaddrs *list;
    long families = 0;
    EXPECT(getifaddrs(&list), 0);
    for (; list; list = list->ifa_next) {
        if (strcmp(list->ifa_name, "lo") == 0) families |= 1L << list->ifa_addr->sa_family;
    }
    EXPECT(families, 1L << AF_INET | 1L << AF_INET6 | 1L << AF_PACKET);
}

// Sorting two results makes libc ask netlink for the interfaces.
CASE(getaddrinfo_finds_both_loopback_addresses) {
    struct addrinfo *list, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | AI_NUMERICHOST};
    ASSERT(getaddrinfo(NULL, "0", &hints, &list) == 0);
    int count = 0;
    for (; list; list = list->ai_next) {
        struct address want = loopback(list->ai_family);
        count += memcmp(list->ai_addr, &want, want.len) == 0;
    }
    EXPECT(count, 2);
}
