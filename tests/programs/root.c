// What the guest's root can do in a network of its own, whatever the root of this host may lack.
#include "users/users.h"

#include <mqueue.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/statvfs.h>

CASE(a_hard_limit_rises_again_as_far_as_the_hosts) {
    int resources[] = {RLIMIT_NPROC, RLIMIT_CORE, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE};
    for (size_t i = 0; i < COUNT(resources); i++) {
        struct rlimit hosts, now;
        MUST(prlimit(0, resources[i], &(struct rlimit){0, 0}, &hosts));
        hosts.rlim_cur = hosts.rlim_max;
        EXPECT(setrlimit(resources[i], &hosts), 0);
        MUST(getrlimit(resources[i], &now));
        EXPECT_MEM(&now, &hosts, sizeof now);
        if (hosts.rlim_max++ != RLIM_INFINITY) EXPECT_ERR(setrlimit(resources[i], &hosts), EPERM);
    }
}

CASE(a_message_queue_may_exceed_the_usual_sizes) {
    static char text[10000];
    EXPECT_ERR(mq_open("/queue", O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 65537, 1}), EINVAL);
    mqd_t queue = EXPECT_OK(mq_open("/queue", O_RDWR | O_CREAT, 0600, &(struct mq_attr){0, 11, sizeof text}));
    EXPECT(mq_send(queue, text, sizeof text, 0), 0);
    EXPECT(mq_receive(queue, text, sizeof text, NULL), sizeof text);
}

static bool says_nosuid(const char *path) {
    struct statvfs status;
    char row[64];
    MUST(statvfs(path, &status));
    sprintf(row, " %s ", path);
    char *line = strstr(read_file("/proc/mounts"), row);
    ASSERT(line && !strstr(strtok(line, "\n"), ",nosuid,") == !(status.f_flag & ST_NOSUID));
    return status.f_flag & ST_NOSUID;
}

CASE(the_hosts_read_only_directories_are_nosuid) {
    EXPECT_TRUE(says_nosuid("/usr"));
    EXPECT_TRUE(says_nosuid("/proc"));
    EXPECT_TRUE(!says_nosuid("/tmp"));
}

static int bind_port(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    return bind(MUST(socket(AF_INET, SOCK_STREAM, 0)), &address, sizeof address);
}

CASE(a_low_port_needs_its_capability) {
    NEEDS(socket(AF_INET, SOCK_STREAM, 0) != -1);
    AS(ALICE, STAFF, EXPECT_ERR(bind_port(1023), EACCES); EXPECT(bind_port(1024), 0); EXPECT(bind_port(0), 0));
    EXPECT(bind_port(22), 0);
    become_capable_user(ALICE, STAFF, BIT(CAP_NET_BIND_SERVICE));
    EXPECT(bind_port(80), 0);
}
