// Makes one thing that cannot be saved. A snapshot must fail, and succeed once the thing is gone.
#include "check.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <sys/inotify.h>
#include <sys/un.h>

static void refused(void) {
    char answer[16];
    int fd = open("/dev/sedge/snapshot", O_RDONLY);
    CHECK(read(fd, answer, sizeof answer) == -1 && errno == EIO && close(fd) == 0);
}

static void refused_with(int fd) {
    CHECK(fd >= 0);
    refused();
    CHECK(close(fd) == 0);
}

int main(int count, char **words) {
#define KIND(name) if (count == 2 && !strcmp(words[1], name))
    int pair[2];
    KIND("terminal") {
        int master = posix_openpt(O_RDWR | O_NOCTTY);
        CHECK(unlockpt(master) == 0);
        int peer = open(ptsname(master), O_RDWR | O_NOCTTY);
        CHECK(close(master) == 0);
        refused_with(peer);
    }
    KIND("events") {
        int fd = inotify_init();
        CHECK(inotify_add_watch(fd, "/tmp", IN_CREATE) == 1 && mkdir("/tmp/new", 0700) == 0);
        refused_with(fd);
    }
    KIND("netlink") refused_with(socket(AF_NETLINK, SOCK_RAW, 0));
    KIND("cpu-timer") {
        timer_t timer;
        CHECK(timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer) == 0);
        refused();
        CHECK(timer_delete(timer) == 0);
    }
    KIND("lease") {
        int fd = open("/tmp/file", O_RDONLY | O_CREAT, 0600);
        CHECK(fcntl(fd, F_SETLEASE, F_RDLCK) == 0);
        refused_with(fd);
    }
    KIND("notify") {
        int fd = open("/tmp", O_RDONLY);
        CHECK(fcntl(fd, F_NOTIFY, DN_CREATE) == 0);
        refused_with(fd);
    }
    KIND("directory") {
        CHECK(mkdir("/tmp/d", 0700) == 0);
        int fd = open("/tmp/d", O_RDONLY);
        CHECK(rmdir("/tmp/d") == 0);
        refused_with(fd);
    }
    KIND("mode") refused_with(open("data/file", O_WRONLY | O_CREAT, 0400));
    KIND("filter") {
        int fd = socket(AF_INET, SOCK_DGRAM, 0);
        struct sock_fprog program = {1, &(struct sock_filter)BPF_STMT(BPF_RET, 0)};
        CHECK(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
        refused_with(fd);
    }
    KIND("multicast") {
        int fd = socket(AF_INET, SOCK_DGRAM, 0);
        struct ip_mreq group = {{htonl(0xe00000fb)}, {htonl(INADDR_LOOPBACK)}};
        CHECK(setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group) == 0);
        refused_with(fd);
    }
    KIND("passing") {
        struct { struct cmsghdr head; int fd; } rights = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}, 1};
        struct msghdr message = {NULL, 0, &(struct iovec){"", 1}, 1, &rights, sizeof rights, 0};
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && sendmsg(pair[0], &message, 0) == 1);
        refused_with(pair[1]);
        CHECK(close(pair[0]) == 0);
    }
    KIND("credentials") {
        CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
        CHECK(setsockopt(pair[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 && write(pair[0], "", 1) == 1);
        refused();
        CHECK(read(pair[1], &(char){0}, 1) == 1);
    }
    KIND("waiting") {
        struct sockaddr_un address = {AF_UNIX, "/tmp/socket"};
        int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
        CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
        CHECK(connect(client, (void *)&address, sizeof address) == 0);
        refused();
        CHECK(accept(listener, NULL, NULL) >= 0);
    }
    KIND("stopped") {
        pid_t child = fork();
        if (child == 0) _exit(raise(SIGSTOP));
        CHECK(waitpid(child, NULL, WUNTRACED) == child);
        refused();
        CHECK(kill(child, SIGCONT) == 0);
    }
    snapshot();
}
