// Whom a Unix socket names as its peer, and as the sender of a message.
#include "users.h"

#include <sys/socket.h>
#include <sys/un.h>

static struct sockaddr_un address = {AF_UNIX, "socket"};

static int listener(void) {
    int fd = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(bind(fd, &address, sizeof address));
    MUST(chmod("socket", 0777));
    MUST(listen(fd, 4));
    return fd;
}

static int connected(void) {
    int fd = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(connect(fd, &address, sizeof address));
    return fd;
}

static bool is_peer(int fd, uid_t user, gid_t group) {
    struct ucred peer;
    MUST(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}));
    return peer.uid == user && peer.gid == group;
}

CASE(a_peer_is_who_it_was_when_it_listened_or_connected) {
    int server = listener(), pair[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    MUST(setegid(STAFF));
    MUST(seteuid(ALICE));
    int client = connected();
    MUST(seteuid(0));
    become_user(BOB, GUESTS);
    EXPECT_TRUE(is_peer(client, 0, 0));
    EXPECT_TRUE(is_peer(MUST(accept(server, NULL, NULL)), ALICE, STAFF));
    EXPECT_TRUE(is_peer(pair[0], 0, 0));
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
    EXPECT_TRUE(is_peer(pair[1], BOB, GUESTS));
}

CASE(a_peer_that_has_ended_keeps_its_user) {
    int server = listener();
    AS(ALICE, STAFF, connected());
    EXPECT(IN_CHILD(connected(); become_user(BOB, GUESTS)), 0);
    EXPECT_TRUE(is_peer(MUST(accept(server, NULL, NULL)), ALICE, STAFF));
    EXPECT_TRUE(is_peer(MUST(accept(server, NULL, NULL)), 0, 0));
}

static void *connect_as_alice(void *unused) {
    MUST(SYS(setresuid, -1, ALICE, -1));
    connected();
    return NULL;
}

CASE(a_peer_is_the_thread_that_connected) {
    int server = listener();
    join_thread(start_thread(connect_as_alice, NULL));
    EXPECT_TRUE(is_peer(MUST(accept(server, NULL, NULL)), ALICE, 0));
}

CASE(a_peer_has_its_groups) {
    int server = listener();
    gid_t wanted[] = {STAFF, GUESTS}, groups[3];
    pid_t client = SLEEPER(MUST(setgroups(2, wanted)); connected());
    int fd = MUST(accept(server, NULL, NULL));
    socklen_t len = sizeof(gid_t);
    EXPECT_ERR(getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &len), ERANGE);
    EXPECT(len, sizeof wanted);
    len = sizeof groups;
    EXPECT(getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &len), 0);
    EXPECT(len, sizeof wanted);
    EXPECT_MEM(groups, wanted, sizeof wanted);
    end_sleeper(client);
}

struct message {
    struct cmsghdr header;
    struct ucred sender;
};

static long send_as(int fd, uid_t user, gid_t group) {
    struct message claim = {{CMSG_LEN(sizeof claim.sender), SOL_SOCKET, SCM_CREDENTIALS}, {getpid(), user, group}};
    return sendmsg(fd, &(struct msghdr){NULL, 0, &(struct iovec){"", 1}, 1, &claim, sizeof claim}, 0);
}

static bool is_from(int fd, uid_t user, gid_t group) {
    struct message got;
    MUST(recvmsg(fd, &(struct msghdr){NULL, 0, &(struct iovec){&(char){0}, 1}, 1, &got, sizeof got}, 0));
    return got.sender.uid == user && got.sender.gid == group;
}

CASE(a_message_has_the_real_ids_or_those_that_were_claimed) {
    int pair[2];
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
    MUST(setsockopt(pair[0], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)));
    EXPECT(send_as(pair[1], BOB, GUESTS), 1);
    EXPECT_TRUE(is_from(pair[0], BOB, GUESTS));
    MUST(send(pair[1], "", 1, 0));
    EXPECT_TRUE(is_from(pair[0], 0, 0));
    AS(ALICE, STAFF, MUST(write(pair[1], "", 1)));
    EXPECT_TRUE(is_from(pair[0], ALICE, STAFF));
    MUST(setresuid(ALICE, BOB, BOB));
    MUST(write(pair[1], "", 1));
    EXPECT_TRUE(is_from(pair[0], ALICE, 0));
    EXPECT(send_as(pair[1], BOB, 0), 1);
    EXPECT_TRUE(is_from(pair[0], BOB, 0));
    EXPECT_ERR(send_as(pair[1], 0, 0), EPERM);
    EXPECT_ERR(send_as(pair[1], BOB, STAFF), EPERM);
}
