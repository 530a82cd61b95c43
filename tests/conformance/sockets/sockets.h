// Helpers for the socket cases. Every address is on loopback, with a port that the kernel picks.
#pragma once

#include "streams.h"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sys/socket.h>
#include <sys/un.h>

// Defines NAME_v4 and NAME_v6 from one body, which sees `family`.
#define INET_CASE(name)                     \
    static void name##_for(int family);     \
    CASE(name##_v4) { name##_for(AF_INET); }  \
    CASE(name##_v6) { name##_for(AF_INET6); } \
    static void name##_for(int family)

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
        struct sockaddr_un local;
        struct sockaddr_storage room;
    };
    socklen_t len;
};

// Two connected sockets.
struct pair {
    int a, b;
};

static inline struct address loopback(int family) {
    if (family == AF_INET) {
        return (struct address){.v4 = {.sin_family = family, .sin_addr = {htonl(INADDR_LOOPBACK)}},
                                .len = sizeof(struct sockaddr_in)};
    }
    return (struct address){.v6 = {.sin6_family = family, .sin6_addr = IN6ADDR_LOOPBACK_INIT},
                            .len = sizeof(struct sockaddr_in6)};
}

static inline struct address path_address(const char *path) {
    struct address address = {.local.sun_family = AF_UNIX, .len = sizeof(sa_family_t) + strlen(path) + 1};
    memcpy(address.local.sun_path, path, strlen(path));
    return address;
}

static inline struct address name_of(int fd) {
    struct address address = {.len = sizeof address.room};
    MUST(getsockname(fd, &address.any, &address.len));
    return address;
}

static inline struct address peer_of(int fd) {
    struct address address = {.len = sizeof address.room};
    MUST(getpeername(fd, &address.any, &address.len));
    return address;
}

static inline bool same_address(struct address one, struct address two) {
    return one.len == two.len && memcmp(&one.room, &two.room, one.len) == 0;
}

static inline int new_socket(int family, int type) { return MUST(socket(family, type, 0)); }
static inline int bind_to(int fd, struct address address) { return bind(fd, &address.any, address.len); }
static inline int connect_to(int fd, struct address address) { return connect(fd, &address.any, address.len); }

static inline int bound(struct address address, int type) {
    int fd = new_socket(address.any.sa_family, type);
    MUST(bind_to(fd, address));
    return fd;
}

static inline int listener(struct address address, int type) {
    int fd = bound(address, type);
    MUST(listen(fd, 16));
    return fd;
}

static inline int client_of(int server, int type) {
    struct address address = name_of(server);
    int fd = new_socket(address.any.sa_family, type);
    MUST(connect_to(fd, address));
    return fd;
}

static inline struct pair tcp_pair(int family) {
    int server = listener(loopback(family), SOCK_STREAM), client = client_of(server, SOCK_STREAM);
    struct pair pair = {client, MUST(accept(server, NULL, NULL))};
    MUST(close(server));
    return pair;
}

static inline struct pair udp_pair(int family) {
    struct pair pair = {bound(loopback(family), SOCK_DGRAM), bound(loopback(family), SOCK_DGRAM)};
    MUST(connect_to(pair.a, name_of(pair.b)));
    MUST(connect_to(pair.b, name_of(pair.a)));
    return pair;
}

static inline struct pair unix_pair(int type) {
    int fds[2];
    MUST(socketpair(AF_UNIX, type, 0, fds));
    return (struct pair){fds[0], fds[1]};
}

static inline int set_option(int fd, int level, int name, int value) {
    return setsockopt(fd, level, name, &value, sizeof value);
}

// The value of an int option, or -1.
static inline int option(int fd, int level, int name) {
    int value;
    return getsockopt(fd, level, name, &value, &(socklen_t){sizeof value}) ? -1 : value;
}

static inline ssize_t send_text(int fd, const char *text, struct address to) {
    return sendto(fd, text, strlen(text), 0, &to.any, to.len);
}

// All that one recvmsg gives.
struct message {
    ssize_t len;
    char text[256];
    struct address from;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[2048];
};

// Receives with room for `text_len` and `control_len` bytes. The result lasts until the next call.
static inline struct message *receive_within(int fd, int flags, size_t text_len, size_t control_len) {
    static struct message message;
    static struct iovec part;
    memset(&message, 0, sizeof message);
    part = (struct iovec){message.text, text_len};
    message.header = (struct msghdr){.msg_name = &message.from, .msg_namelen = sizeof message.from.room,
                                     .msg_iov = &part, .msg_iovlen = 1,
                                     .msg_control = message.control, .msg_controllen = control_len};
    message.len = MUST(recvmsg(fd, &message.header, flags));
    message.from.len = message.header.msg_namelen;
    return &message;
}

static inline struct message *receive(int fd, int flags) { return receive_within(fd, flags, 255, 2048); }

// The data of a control message that must be there.
static inline void *control_data(struct message *message, int level, int type) {
    struct cmsghdr *entry = CMSG_FIRSTHDR(&message->header);
    while (entry && (entry->cmsg_level != level || entry->cmsg_type != type)) {
        entry = CMSG_NXTHDR(&message->header, entry);
    }
    ASSERT(entry);
    return CMSG_DATA(entry);
}

// Sends `text` with one control message.
static inline ssize_t send_control(int fd, const char *text, int level, int type, const void *data, size_t len) {
    struct cmsghdr *entry = calloc(1, CMSG_SPACE(len));
    *entry = (struct cmsghdr){.cmsg_len = CMSG_LEN(len), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(entry), data, len);
    struct iovec part = {(void *)text, strlen(text)};
    return sendmsg(fd, &(struct msghdr){.msg_iov = &part, .msg_iovlen = 1, .msg_control = entry,
                                        .msg_controllen = CMSG_SPACE(len)}, 0);
}
