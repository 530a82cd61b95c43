// Claims one name of each kind that only one process may hold, and keeps them until stdin ends.
#include <fcntl.h>
#include <linux/netlink.h>
#include <mqueue.h>
#include <stdio.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define CLAIM(what, call) printf("%s ", (call) == -1 ? "FAILED:" what : what)

int main(void) {
    const int key = 0x5ed6e, exclusive = IPC_CREAT | IPC_EXCL | 0600;
    struct sockaddr_un name = {AF_UNIX, "\0claimed"};
    struct sockaddr_nl port = {.nl_family = AF_NETLINK, .nl_pid = getpid()};
    CLAIM("short", bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, 10));
    CLAIM("long", bind(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&name, sizeof name));
    CLAIM("port", bind(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE), (void *)&port, sizeof port));
    CLAIM("shm", shmget(key, 1, exclusive));
    CLAIM("sem", semget(key, 1, exclusive));
    CLAIM("msg", msgget(key, exclusive));
    CLAIM("mq", mq_open("/claimed", O_CREAT | O_EXCL, 0600, NULL));
    puts("");
    fflush(stdout);
    return getchar() != EOF;
}
