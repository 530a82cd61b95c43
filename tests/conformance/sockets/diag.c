// NETLINK_SOCK_DIAG and NETLINK_KOBJECT_UEVENT.
#include "sockets.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <poll.h>
#include <sys/uio.h>

static int new_diag(void) { return MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG)); }

static void ask(int diag, int flags, const void *body, size_t len) {
    struct nlmsghdr header = {NLMSG_LENGTH(len), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | flags, 7};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)body, len}};
    ASSERT(writev(diag, parts, 2) == header.nlmsg_len);
}

// The bodies of the answers, up to a NULL. `errno` is what ended them.
static void **answers(int diag) {
    void **all = calloc(1 << 16, sizeof *all), **next = all;
    for (;;) {
        int len = MUST(recv(diag, NULL, 0, MSG_PEEK | MSG_TRUNC));
        struct nlmsghdr *message = malloc(len);
        ASSERT(recv(diag, message, len, 0) == len);
        for (; NLMSG_OK(message, len); message = NLMSG_NEXT(message, len)) {
            ASSERT(message->nlmsg_seq == 7 && message->nlmsg_pid == (unsigned)getpid());
            if (message->nlmsg_type < NLMSG_MIN_TYPE) return errno = -*(int *)NLMSG_DATA(message), all;
            *next++ = NLMSG_DATA(message);
            if (!(message->nlmsg_flags & NLM_F_MULTI)) return errno = 0, all;
        }
    }
}

static void *attribute(void *body, size_t fixed, int kind) {
    int len = ((struct nlmsghdr *)body)[-1].nlmsg_len - NLMSG_LENGTH(fixed);
    for (struct rtattr *it = body + fixed; RTA_OK(it, len); it = RTA_NEXT(it, len))
        if (it->rta_type == kind) return RTA_DATA(it);
    return NULL;
}

static unsigned inode_of(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status.st_ino;
}

static struct inet_diag_msg *find(void **all, int fd) {
    while (*all && ((struct inet_diag_msg *)*all)->idiag_inode != inode_of(fd)) all++;
    return *all;
}

static int on_loopback(int family, int type) {
    int fd = new_socket(family, type);
    MUST(bind_to(fd, loopback(family)));
    return fd;
}

INET_CASE(a_dump_describes_tcp_sockets) {
    int diag = new_diag(), listener = on_loopback(family, SOCK_STREAM), client = new_socket(family, SOCK_STREAM);
    MUST(listen(listener, 5));
    MUST(connect_to(client, name_of(listener)));
    int server = MUST(accept(listener, NULL, NULL));
    MUST(write(client, "abc", 3));
    MUST(poll(&(struct pollfd){server, POLLIN}, 1, -1));
    struct inet_diag_req_v2 request = {family, IPPROTO_TCP, 1 << (INET_DIAG_INFO - 1), 0, -1};
    ask(diag, NLM_F_DUMP, &request, sizeof request);
    EXPECT(poll(&(struct pollfd){diag, POLLIN}, 1, 0), 1);
    void **all = answers(diag);
    NEEDS(errno != ENOENT);
    struct inet_diag_msg *it = find(all, listener);
    ASSERT(it);
    EXPECT(it->idiag_state, TCP_LISTEN);
    EXPECT(it->id.idiag_sport, name_of(listener).v4.sin_port);
    EXPECT(it->id.idiag_src[family == AF_INET ? 0 : 3], htonl(family == AF_INET ? INADDR_LOOPBACK : 1));
    EXPECT(it->idiag_wqueue, 5);
    EXPECT(it->idiag_uid, getuid());
    ASSERT((it = find(all, server)));
    EXPECT(it->idiag_rqueue, 3);
    EXPECT(it->id.idiag_dport, name_of(client).v4.sin_port);
    EXPECT(((struct tcp_info *)attribute(it, sizeof *it, INET_DIAG_INFO))->tcpi_state, TCP_ESTABLISHED);

    request.id = it->id;
    ask(diag, 0, &request, sizeof request);
    EXPECT_TRUE(find(answers(diag), server) != NULL);
    request = (struct inet_diag_req_v2){family, IPPROTO_TCP, 0, 0, 1 << TCP_LISTEN};
    ask(diag, NLM_F_DUMP, &request, sizeof request);
    all = answers(diag);
    EXPECT_TRUE(find(all, listener) && !find(all, server));

    struct { struct nlmsghdr header; struct inet_diag_req body; } old = {
        {sizeof old, TCPDIAG_GETSOCK, NLM_F_REQUEST | NLM_F_DUMP, 7}, {AF_INET, .idiag_states = -1}};
    MUST(send(diag, &old, sizeof old, 0));
    EXPECT_TRUE(find(answers(diag), client) != NULL);
}

CASE(bytecode_chooses_among_sockets) {
    int diag = new_diag(), one = on_loopback(AF_INET, SOCK_DGRAM), other = on_loopback(AF_INET, SOCK_DGRAM);
    struct { struct inet_diag_req_v2 fixed; struct rtattr header; struct inet_diag_bc_op code[2]; } request = {
        {AF_INET, IPPROTO_UDP, 0, 0, -1},
        {12, INET_DIAG_REQ_BYTECODE},
        {{INET_DIAG_BC_S_EQ, 8, 12}, {.no = ntohs(name_of(one).v4.sin_port)}}};
    ask(diag, NLM_F_DUMP, &request, sizeof request);
    void **all = answers(diag);
    NEEDS(errno != ENOENT);
    EXPECT_TRUE(find(all, one) && !find(all, other));
    request.code[0].yes = request.code[0].no = 0;
    ask(diag, NLM_F_DUMP, &request, sizeof request);
    EXPECT_TRUE(!*answers(diag) && errno == EINVAL);
}

CASE(a_long_dump_has_every_socket_once) {
    int diag = new_diag(), fds[200], seen = 0;
    MUST(setsockopt(diag, SOL_SOCKET, SO_RCVBUF, &(int){8192}, sizeof(int)));
    MUST(setsockopt(diag, SOL_NETLINK, NETLINK_CAP_ACK, &(int){1}, sizeof(int)));
    for (size_t i = 0; i < COUNT(fds); i++) fds[i] = on_loopback(AF_INET, SOCK_DGRAM);
    struct inet_diag_req_v2 request = {AF_INET, IPPROTO_UDP, 0, 0, -1};
    ask(diag, NLM_F_DUMP, &request, sizeof request);
    void **all = answers(diag);
    NEEDS(errno != ENOENT);
    for (size_t i = 0; i < COUNT(fds); i++) {
        unsigned inode = inode_of(fds[i]);
        for (void **it = all; *it; it++) seen += ((struct inet_diag_msg *)*it)->idiag_inode == inode;
    }
    EXPECT(seen, COUNT(fds));
    EXPECT_ERR(recv(diag, NULL, 0, MSG_DONTWAIT), EAGAIN);
}

CASE(a_unix_socket_has_its_name) {
    int diag = new_diag(), fd = new_socket(AF_UNIX, SOCK_STREAM);
    MUST(bind_to(fd, path_address("name")));
    MUST(listen(fd, 1));
    struct unix_diag_req request = {AF_UNIX, .udiag_ino = inode_of(fd), UDIAG_SHOW_NAME, {-1, -1}};
    ask(diag, 0, &request, sizeof request);
    struct unix_diag_msg *it = *answers(diag);
    NEEDS(errno != ENOENT);
    EXPECT(it->udiag_type, SOCK_STREAM);
    EXPECT(it->udiag_state, TCP_LISTEN);
    EXPECT_STR(attribute(it, sizeof *it, UNIX_DIAG_NAME), "name");
    close(fd);
    ask(diag, 0, &request, sizeof request);
    EXPECT_TRUE(!*answers(diag) && errno == ENOENT);
    ask(diag, NLM_F_DUMP, &request, 4);
    EXPECT_TRUE(!*answers(diag) && errno == EINVAL);
}

CASE(a_uevent_socket_joins_groups_and_may_not_send) {
    int fd = EXPECT_OK(socket(AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT)), protocol;
    struct sockaddr_nl name = {AF_NETLINK, .nl_groups = 4};
    EXPECT(bind(fd, (void *)&name, sizeof name), 0);
    EXPECT(setsockopt(fd, SOL_NETLINK, NETLINK_ADD_MEMBERSHIP, &(int){4}, sizeof(int)), 0);
    MUST(getsockname(fd, (void *)&name, &(socklen_t){sizeof name}));
    EXPECT_TRUE(name.nl_groups == 12 && name.nl_pid == (unsigned)getpid());
    MUST(getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}));
    EXPECT(protocol, NETLINK_KOBJECT_UEVENT);
    ask(fd, 0, "add@/x\0", 8);
    EXPECT_TRUE(!*answers(fd) && errno == EPERM);
}
