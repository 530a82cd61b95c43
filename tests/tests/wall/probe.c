// Tries one thing, and prints "ok" or the name of the error: probe NAME [ARGUMENT].
//
// It also runs on the host behind the wall, so it makes only calls that seccomp allows, except
// where one that it refuses is the point.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <netinet/in.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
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

static long with_port(int kind, int port, long call) {
    struct sockaddr_in address = loopback(port);
    int fd = socket(AF_INET, kind, 0);
    return fd < 0 ? -1 : syscall(call, fd, &address, sizeof address);
}

// Succeeds only if the server answers.
static long exchange_datagram(int port) {
    struct sockaddr_in address = loopback(port);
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

static long connect_unix(const char *name, int is_abstract) {
    struct sockaddr_un address = {AF_UNIX, ""};
    strncpy(address.sun_path + is_abstract, name, sizeof address.sun_path - 2);
    size_t len = offsetof(struct sockaddr_un, sun_path) + strlen(name) + 1;
    return connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, len);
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
    int number = atoi(text);
    struct stat status;
    char copy[sizeof secret];
    struct iovec here = {copy, sizeof copy}, there = {secret, sizeof secret};
#define ON(wanted, ...) if (!strcmp(name, wanted)) return __VA_ARGS__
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
    ON("climb", climb(text));
    ON("unix", connect_unix(text, 0));
    ON("abstract", connect_unix(text, 1));
    ON("connect", with_port(SOCK_STREAM, number, SYS_connect));
    ON("bind", with_port(SOCK_STREAM, number, SYS_bind));
    ON("fast-open", fast_open(number));
    ON("udp", exchange_datagram(number));
    ON("loopback", talk_to_itself());
    ON("signal", kill(number, SIGURG));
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
