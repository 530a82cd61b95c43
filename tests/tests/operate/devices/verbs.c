// Uses the first RDMA device, with two queue pairs that are joined to each other.
// Usage: verbs fork [init] | fds | written | rounds COUNT | hold
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(value) ({ __auto_type it = (value); if (!it) fail(__LINE__, #value); it; })
enum { SIZE = 16384, PORT = 1 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static void fail(int line, const char *what) {
    fprintf(stderr, "line %d: %s: %m\n", line, what);
    _exit(1);
}

struct link {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp[2];
};

static struct ibv_context *open_device(void) { return MUST(ibv_open_device(MUST(*MUST(ibv_get_device_list(NULL))))); }

// RoCE has the entry for IPv4 last.
static void join(struct ibv_qp *own, struct ibv_qp *other) {
    struct ibv_port_attr port;
    MUST(!ibv_query_port(own->context, PORT, &port));
    struct ibv_ah_attr route = {.port_num = PORT, .dlid = port.lid, .is_global = 1, .grh.hop_limit = 1};
    union ibv_gid gid;
    for (int index = 0; !ibv_query_gid(own->context, PORT, index, &gid) && gid.global.interface_id; index++)
        route.grh.dgid = gid, route.grh.sgid_index = index;
    struct ibv_qp_attr to = {.qp_state = IBV_QPS_INIT, .port_num = PORT, .qp_access_flags = ACCESS,
                             .path_mtu = IBV_MTU_1024, .dest_qp_num = other->qp_num, .ah_attr = route,
                             .max_dest_rd_atomic = 1, .max_rd_atomic = 1, .min_rnr_timer = 12,
                             .timeout = 20, .retry_cnt = 7, .rnr_retry = 7};
    MUST(!ibv_modify_qp(own, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    to.qp_state = IBV_QPS_RTR;
    MUST(!ibv_modify_qp(own, &to, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    to.qp_state = IBV_QPS_RTS;
    MUST(!ibv_modify_qp(own, &to, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static struct link make_link(struct ibv_context *context) {
    struct link link = {.context = context, .pd = MUST(ibv_alloc_pd(context))};
    link.channel = MUST(ibv_create_comp_channel(context));
    link.cq = MUST(ibv_create_cq(context, 16, NULL, link.channel, 0));
    link.srq = MUST(ibv_create_srq(link.pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 8, .max_sge = 1}}));
    struct ibv_qp_init_attr kind = {.send_cq = link.cq, .recv_cq = link.cq, .srq = link.srq, .qp_type = IBV_QPT_RC,
                                    .cap = {.max_send_wr = 8, .max_send_sge = 1}, .sq_sig_all = 1};
    for (int end = 0; end < 2; end++) link.qp[end] = MUST(ibv_create_qp(link.pd, &kind));
    for (int end = 0; end < 2; end++) join(link.qp[end], link.qp[!end]);
    return link;
}

static struct ibv_mr *enrol(struct link *link, void *memory) { return MUST(ibv_reg_mr(link->pd, memory, SIZE, ACCESS)); }

static void *map(int kind) { return mmap(NULL, SIZE, PROT_READ | PROT_WRITE, kind | MAP_ANONYMOUS, -1, 0); }

// Has the device move bytes that were never there before.
static void move(struct link *link, enum ibv_wr_opcode how, struct ibv_mr *from, struct ibv_mr *to) {
    static unsigned char turn;
    turn++;
    for (int at = 0; at < SIZE; at++) ((unsigned char *)from->addr)[at] = turn + at % 251;
    memset(to->addr, 0, SIZE);
    struct ibv_mr *near = how == IBV_WR_RDMA_READ ? to : from, *far = near == to ? from : to;
    struct ibv_sge own = {(uintptr_t)near->addr, SIZE, near->lkey}, other = {(uintptr_t)far->addr, SIZE, far->lkey};
    struct ibv_recv_wr receive = {.sg_list = &other, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr send = {.sg_list = &own, .num_sge = 1, .opcode = how, .wr.rdma = {other.addr, far->rkey}}, *bad;
    if (how == IBV_WR_SEND) MUST(!ibv_post_srq_recv(link->srq, &receive, &bad_receive));
    MUST(!ibv_post_send(link->qp[0], &send, &bad));
    struct ibv_wc done;
    for (int left = 1 + (how == IBV_WR_SEND); left; left--) {
        while (!ibv_poll_cq(link->cq, 1, &done)) {}
        MUST(done.status == IBV_WC_SUCCESS);
    }
    for (int at = 0; at < SIZE; at++) MUST(((unsigned char *)to->addr)[at] == (unsigned char)(turn + at % 251));
}

static void reap(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0) == child && status == 0);
}

static void across_forks(void) {
    static char data[SIZE] __attribute__((aligned(4096)));
    char stack[SIZE] __attribute__((aligned(4096)));
    void *kinds[] = {data, stack, aligned_alloc(4096, SIZE), map(MAP_PRIVATE), map(MAP_SHARED)};
    enum { KINDS = sizeof kinds / sizeof *kinds };
    struct link link = make_link(open_device());
    struct ibv_mr *regions[KINDS];
    for (int kind = 0; kind < KINDS; kind++) regions[kind] = enrol(&link, kinds[kind]);
    for (int stage = 0; stage < 4; stage++) {
        int hold[2];
        MUST(!pipe(hold));
        pid_t child = stage == 1 ? fork() : -1;
        if (!child) {
            printf("the child has");
            for (int kind = 0; kind < KINDS; kind++) printf(" %d", !msync(kinds[kind], SIZE, MS_ASYNC));
            struct link own = make_link(open_device());
            move(&own, IBV_WR_SEND, enrol(&own, map(MAP_PRIVATE)), enrol(&own, map(MAP_PRIVATE)));
            puts(" and sends");
            close(hold[1]);
            _exit(read(hold[0], &(char){0}, 1));
        }
        if (stage == 2) MUST(system("exit 3") == 3 << 8);
        for (int kind = 0; kind < KINDS; kind++) {
            move(&link, IBV_WR_SEND, regions[kind], regions[(kind + 1) % KINDS]);
            move(&link, IBV_WR_RDMA_WRITE, regions[kind], regions[(kind + 2) % KINDS]);
            move(&link, IBV_WR_RDMA_READ, regions[kind], regions[(kind + 3) % KINDS]);
        }
        close(hold[0]), close(hold[1]);
        if (child > 0) reap(child);
    }
    puts("the bytes are right");
}

static void describe(const char *name, int fd) {
    char path[32], target[128] = "";
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    MUST(readlink(path, target, sizeof target - 1) > 0);
    printf("%s: %d %s, flags %d %#x\n", name, fd, target, fcntl(fd, F_GETFD), fcntl(fd, F_GETFL));
}

static int passed_over_a_socket(int fd) {
    int ends[2];
    union { struct cmsghdr head; char room[CMSG_SPACE(sizeof fd)]; } control = {
        .head = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_control = &control, .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
    MUST(!socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) && !sendmsg(ends[0], &message, 0) && !recvmsg(ends[1], &message, 0));
    memcpy(&fd, CMSG_DATA(&control.head), sizeof fd);
    return fd;
}

// Each kind of fd that the kernel makes or takes within a command.
static void fds(void) {
    struct link link = make_link(open_device());
    struct ibv_mr *from = enrol(&link, map(MAP_PRIVATE)), *to = enrol(&link, map(MAP_PRIVATE));
    describe("commands", link.context->cmd_fd);
    describe("events", link.context->async_fd);
    describe("completions", link.channel->fd);

    struct ibv_cq *cq;
    void *cookie;
    int list = epoll_create1(0);
    struct epoll_event ready = {.events = EPOLLIN};
    MUST(!fcntl(link.channel->fd, F_SETFL, O_NONBLOCK) && !epoll_ctl(list, EPOLL_CTL_ADD, link.channel->fd, &ready));
    MUST(!ibv_req_notify_cq(link.cq, 0) && ibv_get_cq_event(link.channel, &cq, &cookie) && errno == EAGAIN);
    MUST(!ibv_modify_srq(link.srq, &(struct ibv_srq_attr){.srq_limit = 4}, IBV_SRQ_LIMIT));
    move(&link, IBV_WR_SEND, from, to);
    MUST(epoll_wait(list, &ready, 1, -1) == 1 && !ibv_get_cq_event(link.channel, &cq, &cookie) && cq == link.cq);
    struct ibv_async_event event;
    MUST(poll(&(struct pollfd){link.context->async_fd, POLLIN, 0}, 1, -1) == 1);
    MUST(!ibv_get_async_event(link.context, &event));
    puts(ibv_event_type_str(event.event_type));

    for (int *fd = (int[]){STDOUT_FILENO, 900, 0}; *fd; fd++) {
        struct ibv_comp_channel wrong = {.context = link.context, .fd = *fd};
        MUST(!ibv_create_cq(link.context, 16, NULL, &wrong, 0));
        printf("a queue with channel %d: %m\n", wrong.fd);
    }

    MUST(dup2(passed_over_a_socket(link.context->cmd_fd), link.context->cmd_fd) >= 0);
    struct link shared = make_link(link.context);
    describe("completions, by a passed fd", shared.channel->fd);
    move(&shared, IBV_WR_SEND, enrol(&shared, map(MAP_PRIVATE)), enrol(&shared, map(MAP_PRIVATE)));

    struct rdma_event_channel *first = MUST(rdma_create_event_channel()), *second = MUST(rdma_create_event_channel());
    struct rdma_cm_id *id;
    MUST(!rdma_create_id(first, &id, NULL, RDMA_PS_TCP) && !rdma_migrate_id(id, second));
    rdma_destroy_event_channel(first);
    MUST(!rdma_destroy_id(id));
    puts("migrated");
}

// The older protocol, which libibverbs falls back on.
#define COMMAND(fd, number, body, response) ({                                                        \
    struct { struct ib_uverbs_cmd_hdr head; typeof(body) rest; } whole = {                            \
        {number, sizeof whole / 4, sizeof response / 4}, body};                                       \
    write(fd, &whole, sizeof whole) == sizeof whole; })

static void written(void) {
    char path[128];
    snprintf(path, sizeof path, "/dev/infiniband/%s", (*ibv_get_device_list(NULL))->dev_name);
    int fd = open(path, O_RDWR);
    struct ib_uverbs_get_context_resp context;
    struct ib_uverbs_create_comp_channel_resp channel;
    struct { struct ib_uverbs_create_cq_resp common; char driver[64]; } cq;
    if (!COMMAND(fd, IB_USER_VERBS_CMD_GET_CONTEXT, (uint64_t)&context, context)) {
        printf("this driver wants more: %m\n");
        return;
    }
    describe("events", context.async_fd);
    MUST(COMMAND(fd, IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, (uint64_t)&channel, channel));
    describe("completions", channel.fd);
    struct { uint64_t response, handle; uint32_t entries, vector; int32_t channel, reserved; } ask = {
        (uint64_t)&cq, 0, 16, 0, dup2(channel.fd, 700), 0};
    printf("a queue: %d\n", COMMAND(fd, IB_USER_VERBS_CMD_CREATE_CQ, ask, cq));
}

// The first pass is outside the marks, since a call's first use may cost more.
static void rounds(int count) {
    struct link link = make_link(open_device());
    struct ibv_mr *from = enrol(&link, map(MAP_PRIVATE)), *to = enrol(&link, map(MAP_PRIVATE));
    for (int pass = 0; pass < 2; pass++) {
        puts(pass ? "begin" : "warm");
        for (int round = 0; round < count; round++) move(&link, round % 2 ? IBV_WR_SEND : IBV_WR_RDMA_WRITE, from, to);
    }
    puts("end");
}

static void hold(void) {
    struct link link = make_link(open_device());
    puts("holding");
    while (access("go", F_OK)) usleep(20000);
    move(&link, IBV_WR_SEND, enrol(&link, map(MAP_PRIVATE)), enrol(&link, map(MAP_PRIVATE)));
    puts("sent");
}

int main(int argc, char **argv) {
    setlinebuf(stdout);
    MUST(argc > 1);
    if (!strcmp(argv[argc - 1], "init")) MUST(!ibv_fork_init());
    if (!strcmp(argv[1], "fork")) across_forks();
    else if (!strcmp(argv[1], "fds")) fds();
    else if (!strcmp(argv[1], "written")) written();
    else if (!strcmp(argv[1], "rounds")) rounds(atoi(argv[2]));
    else hold();
}
