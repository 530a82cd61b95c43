// Tries one thing, and prints "ok" or the name of the error: probe NAME [ARGUMENT].
//
// It also runs on the host behind the wall, so it makes only calls that seccomp allows, except
// where one that it refuses is the point.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

// At the same address in every run, since the program is static.
static char secret[] = "secret";

static long open_at(int directory, const char *path, int flags) {
    struct open_how how = {.flags = flags, .mode = flags & O_CREAT ? 0644 : 0};
    return syscall(SYS_openat2, directory, path, &how, sizeof how);
}

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

// Where the broker connects Unix sockets, `connect` takes only an address that is too long for those.
union padded { struct sockaddr_in inet; struct sockaddr_storage room; };

static long with_port(int kind, int port, long call) {
    union padded address = {loopback(port)};
    int fd = socket(AF_INET, kind, 0);
    return fd < 0 ? -1 : syscall(call, fd, &address, sizeof address);
}

// Succeeds only if the server answers.
static long exchange_datagram(int port) {
    union padded address = {loopback(port)};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    if (fd < 0 || connect(fd, (void *)&address, sizeof address) || write(fd, "?", 1) < 0) return -1;
    return read(fd, secret, 1);
}

static long fast_open(int port) {
    struct sockaddr_in address = loopback(port);
    struct msghdr message = {&address, sizeof address, &(struct iovec){"?", 1}, 1, NULL, 0, 0};
    return sendmsg(socket(AF_INET, SOCK_STREAM, 0), &message, MSG_FASTOPEN);
}

static long talk_to_itself(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t len = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || bind(fd, (void *)&address, len) || listen(fd, 1)) return -1;
    getsockname(fd, (void *)&address, &len);
    return with_port(SOCK_STREAM, ntohs(address.sin_port), SYS_connect);
}

static long send_datagram(const char *path) {
    struct sockaddr_un address = {AF_UNIX, ""};
    strncpy(address.sun_path, path, sizeof address.sun_path - 1);
    struct msghdr message = {&address, sizeof address, &(struct iovec){"?", 1}, 1, NULL, 0, 0};
    int pair[2];
    if (sendmsg(socket(AF_UNIX, SOCK_DGRAM, 0), &message, 0) == 1) return 0;
    return socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) ? -1 : sendmsg(pair[0], &message, 0);
}

// Succeeds only if the listener is told who has connected.
static long connect_to_itself(void) {
    struct sockaddr_un address = {AF_UNIX, "\0own"};
    struct ucred peer = {0};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, 6) || listen(listener, 1) || connect(client, (void *)&address, 6)) return -1;
    getsockopt(accept(listener, NULL, NULL), SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    errno = ESRCH;
    return peer.pid == getpid() ? 0 : -1;
}

static long open_own_terminal(void) {
    int master = posix_openpt(O_RDWR | O_NOCTTY);
    if (master < 0 || unlockpt(master) || ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY) < 0) return -1;
    return chmod(ptsname(master), 0600) ?: open(ptsname(master), O_RDWR | O_NOCTTY);
}

static long set_flags(const char *path) {
    int fd = open_at(AT_FDCWD, path, O_RDONLY), flags;
    return fd < 0 || ioctl(fd, FS_IOC_GETFLAGS, &flags) ? -1 : ioctl(fd, FS_IOC_SETFLAGS, &flags);
}

// Tries to change the mode of every file that it holds, and to empty stdin. Then it reads a byte.
static long spoil_held(void) {
    for (int fd = 0; fd < 64; fd++) {
        char link[32], name[256] = "";
        sprintf(link, "/proc/self/fd/%d", fd);
        readlinkat(AT_FDCWD, link, name, sizeof name - 1);
        if (fd == 0 || !strcmp(basename(name), "sedge")) syscall(SYS_fchmodat, AT_FDCWD, link, 0777);
    }
    open_at(AT_FDCWD, "/proc/self/fd/0", O_RDONLY | O_TRUNC);
    open_at(AT_FDCWD, "/proc/self/fd/0", O_WRONLY | O_TRUNC);
    return read(0, secret, 1);
}

static long read_parent(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", getppid(), name);
    return open_at(AT_FDCWD, path, O_RDONLY);
}

// A child that lasts as long as this process.
static int make_child(void) {
    int ends[2];
    if (pipe2(ends, 0)) abort();
    long child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (!child) _exit(close(ends[1]) + read(ends[0], secret, 1));
    return child;
}

static long pin_to_cpu(int pid) {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) ?: sched_setaffinity(pid, sizeof cpus, &cpus);
}

// The fd that came with the last answer.
static int given;

// Sends the broker a request in postcard's encoding, with up to two fds, and gives the result.
static long ask(const unsigned char *request, size_t len, int first, int second) {
    int broker = 3, kind = 0, reply[2];
    while (getsockopt(broker, SOL_SOCKET, SO_TYPE, &kind, &(socklen_t){sizeof kind}) || kind != SOCK_SEQPACKET)
        if (++broker == 64) abort();
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, reply)) abort();
    struct { struct cmsghdr header; int fds[4]; } rights = {{0, SOL_SOCKET, SCM_RIGHTS}, {reply[1], first, second}};
    rights.header.cmsg_len = CMSG_LEN(sizeof(int) * (1 + (first >= 0) + (second >= 0)));
    struct msghdr message = {NULL, 0, &(struct iovec){(void *)request, len}, 1, &rights, rights.header.cmsg_len, 0};
    long result;
    if (sendmsg(broker, &message, 0) < 0 || close(reply[1])) abort();
    message = (struct msghdr){NULL, 0, &(struct iovec){&result, 8}, 1, &rights, sizeof rights, 0};
    if (recvmsg(reply[0], &message, 0) != 8) abort();
    if (message.msg_controllen) given = rights.fds[0];
    close(reply[0]);
    errno = -result;
    return result;
}

// A request begins with its sender, here 0. A signed number is doubled, and has seven bits to a byte.
#define ASK(first, second, ...) ask((unsigned char[]){0, __VA_ARGS__}, sizeof (unsigned char[]){0, __VA_ARGS__}, first, second)
#define PID(pid) (2 * (pid) & 127) | 128, (2 * (pid) >> 7 & 127) | 128, (2 * (pid) >> 14 & 127) | 128, 2 * (pid) >> 21

#define GATEWAY_SOCKET 8, 0
#define GATEWAY_CONNECT 8, 2

// Asks the gateway to connect `fd`, and gives the socket that is to take its place, or else `fd`.
static int ask_gateway(int fd, int port) {
    struct sockaddr_in address = loopback(port);
    unsigned char request[5 + sizeof address] = {0, GATEWAY_CONNECT, sizeof address};
    memcpy(request + 4, &address, sizeof address);
    request[4 + sizeof address] = 1;
    given = fd;
    return ask(request, sizeof request, fd, -1) < 0 && errno != EINPROGRESS ? -1 : given;
}

static int new_socket(int kind) { return socket(AF_INET, kind, 0); }

// A socket of the host's network, as an exit gives it, that is not connected.
static int exit_socket(const char *ports) {
    int fd = new_socket(SOCK_STREAM);
    // Without namespaces the gateway makes each socket.
    if (fd < 0 && ASK(-1, -1, GATEWAY_SOCKET, SOCK_STREAM, 0) == 0) fd = given;
    int outer = ask_gateway(fd, atoi(ports));
    if (outer < 0 || outer == fd) abort();
    return outer;
}

// `ports` are an exit and another port, as in "1:2".
static long misuse_exit(const char *name, const char *ports) {
    int fd = exit_socket(ports), other = atoi(strchr(ports, ':') + 1);
    union padded address = {loopback(other)}, any = {loopback(0)};
    struct msghdr message = {&address, sizeof address.inet, &(struct iovec){"?", 1}, 1, NULL, 0, 0};
    if (!strcmp(name, "ask")) return ask_gateway(fd, other);
    if (!strcmp(name, "connect")) return connect(fd, (void *)&address, sizeof address) && errno != EINPROGRESS ? -1 : 0;
    if (!strcmp(name, "fast-open")) return sendmsg(fd, &message, MSG_FASTOPEN) < 0 && errno != EINPROGRESS ? -1 : 0;
    if (!strcmp(name, "defer")) return setsockopt(fd, IPPROTO_TCP, TCP_FASTOPEN_CONNECT, &(int){1}, sizeof(int));
    if (!strcmp(name, "route")) return setsockopt(fd, IPPROTO_IP, IP_OPTIONS, "\1\1\1\1", 4);
    return bind(fd, (void *)&any, sizeof any) && errno != EACCES ? -1 : listen(fd, 1);
}

static int find(const char *path) { return open_at(AT_FDCWD, path, O_PATH); }

static long ask_to_remove(int directory, const char *name) {
    unsigned char request[128] = {0, 2, strlen(name)};
    strcpy(stpcpy((char *)request + 3, name), "\6");
    return ask(request, 5 + strlen(name), directory, -1);
}

// Seeded bytes for a request about a file in a writable mount, and then a sound one.
static long ask_nonsense(int file) {
    for (int round = 0; round < 5000; round++) {
        unsigned char request[24];
        for (size_t at = 0; at < sizeof request; at++) request[at] = rand() % (round % 2 ? 256 : 9);
        // A request about a process would name one that is not the test's.
        if (request[0] < 128 && request[1] != 3 && request[1] < 128) ask(request, 1 + rand() % 24, file, round % 3 ? -1 : file);
    }
    return ASK(file, -1, 0, 0, 0x80, 3);
}

static long connect_unix(const char *name, int is_abstract, int kind) {
    struct sockaddr_un address = {AF_UNIX, ""};
    strncpy(address.sun_path + is_abstract, name, sizeof address.sun_path - 2);
    size_t len = offsetof(struct sockaddr_un, sun_path) + strlen(name) + 1;
    return connect(socket(AF_UNIX, kind, 0), (void *)&address, len);
}

// Looks for an absolute path from the root that `..` reaches from any open directory.
static long climb(const char *path) {
    char way[4096] = "";
    for (int i = 0; i < 32; i++) strcat(way, "../");
    strncat(way, path, 2048);
    struct stat status;
    for (int fd = 0; fd < 64; fd++)
        if (!fstatat(fd, way, &status, 0)) return 0;
    return fstatat(AT_FDCWD, way, &status, 0);
}

static long has_capabilities(void) {
    static char status[8192];
    if (read(open_at(AT_FDCWD, "/proc/self/status", O_RDONLY), status, sizeof status - 1) < 0) abort();
    errno = EPERM;
    return strstr(status, "CapPrm:\t0000000000000000") ? -1 : 0;
}

static long make_namespace(void) {
    long child = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    if (!child) _exit(0);
    return child;
}

// Fills the registry with nonsense, and then tries to cut it short.
static long spoil_registry(void) {
    for (int fd = 3; fd < 64; fd++) {
        char link[32], name[256] = "", junk[4096];
        sprintf(link, "/proc/self/fd/%d", fd);
        if (readlinkat(AT_FDCWD, link, name, sizeof name - 1) < 0 || !strstr(name, "registry")) continue;
        memset(junk, 0x7f, sizeof junk);
        for (off_t at = 0; at < 8 << 20 && pwrite(fd, junk, sizeof junk, at) > 0;) at += sizeof junk;
        return ftruncate(fd, 0);
    }
    abort();
}

static long be_canary(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return write(1, "!", 1) + read(0, secret, 1);
}

static long attempt(const char *name, char *text) {
    int number = strcmp(text, "child") ? atoi(text) : make_child();
    struct stat status;
    char copy[sizeof secret];
    struct iovec here = {copy, sizeof copy}, there = {secret, sizeof secret};
#define ON(wanted, ...) if (!strcmp(name, wanted)) return __VA_ARGS__
    if (!strncmp(name, "exit-", 5)) return misuse_exit(name + 5, text);
    ON("nothing", 0);
    ON("canary", be_canary());
    ON("read", open_at(AT_FDCWD, text, O_RDONLY));
    ON("write", open_at(AT_FDCWD, text, O_WRONLY));
    ON("create", open_at(AT_FDCWD, text, O_WRONLY | O_CREAT));
    ON("truncate", truncate(text, 1));
    ON("remove", unlinkat(AT_FDCWD, text, 0));
    ON("run", syscall(SYS_execveat, AT_FDCWD, text, (char *[]){text, "nothing", NULL}, NULL, 0));
    ON("stat", fstatat(AT_FDCWD, text, &status, 0));
    ON("chmod", syscall(SYS_fchmodat, AT_FDCWD, text, 0664));
    ON("set-user-id", syscall(SYS_fchmodat, AT_FDCWD, text, 04755));
    ON("make-set-id", syscall(SYS_mknodat, AT_FDCWD, text, S_IFREG | 02755, 0));
    ON("make-whiteout", syscall(SYS_mknodat, AT_FDCWD, text, S_IFCHR, 0));
    ON("leave-whiteout", syscall(SYS_renameat2, AT_FDCWD, text, AT_FDCWD, "rw/moved", RENAME_WHITEOUT));
    ON("chown", fchownat(AT_FDCWD, text, -1, -1, 0));
    ON("touch", utimensat(AT_FDCWD, text, NULL, 0));
    ON("set-flags", set_flags(text));
    ON("rename", syscall(SYS_renameat2, AT_FDCWD, text, find(dirname(strdup(text))), "moved", 0));
    ON("spoil-held", spoil_held());
    ON("read-parent", read_parent(text));
    ON("climb", climb(text));
    ON("unix", connect_unix(text, 0, SOCK_STREAM));
    ON("abstract", connect_unix(text, 1, SOCK_STREAM));
    ON("control", connect_unix(text, 1, SOCK_SEQPACKET));
    ON("datagram", send_datagram(text));
    ON("own-abstract", connect_to_itself());
    ON("own-terminal", open_own_terminal());
    ON("connect", with_port(SOCK_STREAM, number, SYS_connect));
    ON("bind", with_port(SOCK_STREAM, number, SYS_bind));
    ON("fast-open", fast_open(number));
    ON("udp", exchange_datagram(number));
    ON("loopback", talk_to_itself());
    ON("signal", kill(number, SIGURG));
    ON("renice", setpriority(PRIO_PROCESS, number, 19));
    ON("renice-group", setpriority(PRIO_PGRP, number, 19));
    ON("limit", prlimit(number, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL));
    ON("pin-to-cpu", pin_to_cpu(number));
    ON("io-priority", syscall(SYS_ioprio_set, 1, number, 3 << 13));
    ON("policy", sched_setscheduler(number, SCHED_BATCH, &(struct sched_param){0}));
    ON("ask-chmod", ASK(find(text), -1, 0, 0, 0x80, 3));
    ON("ask-set-group-id", ASK(find(text), -1, 0, 0, 0x80, 02600 >> 7));
    ON("ask-make-whiteout", ASK(find("rw"), -1, 2, 1, 'w', 2, 0x80, S_IFCHR >> 7, 0));
    ON("ask-write", ASK(find(text), -1, 1, 2 * O_WRONLY, 0));
    ON("ask-link", ASK(find("rw"), find(text), 2, 1, 'l', 4));
    ON("ask-remove", ask_to_remove(find(dirname(strdup(text))), basename(text)));
    ON("ask-remove-path", ask_to_remove(find("rw"), text));
    ON("ask-connect", ASK(socket(AF_UNIX, SOCK_STREAM, 0), find(text), 4, 0));
    ON("ask-renice", ASK(-1, -1, 3, PID(number), 1, 2 * 19));
    ON("ask-oom", ASK(-1, -1, 6, PID(number), 2, (2 * 1000 & 127) | 128, 2 * 1000 >> 7));
    ON("ask-signal", ASK(-1, -1, 3, PID(number), 7, PID(number), 2 * SIGURG));
    ON("ask-signal-group", ASK(-1, -1, 3, PID(number), 8, 2 * SIGURG));
    ON("ask-nonsense", ask_nonsense(find(text)));
    ON("peek", process_vm_readv(number, &here, 1, &there, 1, 0));
    ON("poke", process_vm_writev(number, &there, 1, &there, 1, 0));
    ON("ptrace", ptrace(PTRACE_SEIZE, number, 0, 0));
    ON("capabilities", has_capabilities());
    ON("privileges", errno = EPERM, -prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
    ON("namespace", make_namespace());
    ON("unlisted-call", syscall(SYS_getpgrp));
    ON("unlisted-ioctl", ioctl(1, FIOCLEX));
    ON("type", ioctl(0, TIOCSTI, "x"));
    ON("spoil-registry", spoil_registry());
    abort();
}

int main(int argc, char **argv) {
    puts(attempt(argv[1], argc > 2 ? argv[2] : "") < 0 ? strerrorname_np(errno) : "ok");
}
