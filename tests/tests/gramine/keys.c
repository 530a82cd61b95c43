// One case for each key that keys.rs writes.
#include "files/files.h"

#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/utsname.h>

static void *nothing(void *argument) { return argument; }

static void use_stack(long bytes) {
    volatile char *low = __builtin_alloca(bytes);
    for (long at = bytes - 1; at >= 0; at -= PAGE) low[at] = 1;
}

CASE(key_flock) { EXPECT_ERR(flock(open_with("f", ""), LOCK_EX), ENOSYS); }

CASE(key_eventfd) {
    int fd = MUST(eventfd(1, EFD_NONBLOCK));
    eventfd_t value;
    EXPECT(IN_CHILD(EXPECT_ERR(eventfd_write(fd, 1), EIO); EXPECT_ERR(eventfd_read(fd, &value), EIO);
                    EXPECT(eventfd_write(MUST(eventfd(0, 0)), 1), 0)), 0);
    EXPECT(eventfd_read(fd, &value) + value, 1);
}

CASE(key_mocks) {
    EXPECT(getppid(), 77);
    EXPECT(mkdirat(AT_FDCWD, "d", 0755), 0);
    EXPECT_TRUE(!exists("d"));
    EXPECT_ERR(acct(NULL), ENOSPC);
}

CASE(key_stack) {
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_STACK, &limit) + limit.rlim_cur, 256 << 10);
    EXPECT(IN_CHILD(use_stack(200 << 10)), 0);
    EXPECT(IN_CHILD(use_stack(300 << 10)), KILLED(SIGSEGV));
}

CASE(key_brk) {
    EXPECT_OK(sbrk(512 << 10));
    EXPECT_ERR(sbrk(1 << 20), ENOMEM);
}

CASE(key_fds) {
    EXPECT(dup2(0, 19), 19);
    EXPECT_ERR(dup2(0, 20), EBADF);
}

CASE(key_subprocesses) {
    pid_t child = fork();
    if (child == 0) _exit(0);
    ASSERT(child == -1 && errno == EAGAIN);
    EXPECT(join_thread(start_thread(nothing, &child)), &child);
    exec_helper("hostname");
}

CASE(key_resolver) {
    EXPECT_OK(open("/etc/resolv.conf", O_RDONLY));
    EXPECT_ERR(open("/etc/resolv.conf", O_WRONLY), EROFS);
}

CASE(key_as_on_linux) {
    int fd = MUST(eventfd(0, 0));
    EXPECT(flock(open_with("f", ""), LOCK_EX), 0);
    EXPECT(IN_CHILD(EXPECT(eventfd_write(fd, 1), 0)), 0);
    EXPECT_ERR(SYS(uname, bad_pointer()), EFAULT);
    EXPECT_TRUE(!exists("/dev/attestation"));
}

CASE(key_shm) {
    char *block = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, MUST(shm_open("/block", O_RDWR, 0)), 0));
    EXPECT_STR(block, "host");
    *block = 'H';
}

HELPER(hostname) {
    struct utsname names;
    return uname(&names) || dprintf(1, "%s\n", names.nodename) < 0;
}

// Prints how many SIGTERMs have come: at the start, and after each of two SIGWINCHes.
HELPER(count_sigterms) {
    on_signal(SIGTERM, count_signal, 0);
    sigset_t mark = block_signal(SIGWINCH);
    for (int round = 0; round < 3; round++) {
        while (round > 0 && sigwaitinfo(&mark, NULL) < 0) {}
        dprintf(1, "%d\n", signal_count[SIGTERM]);
    }
    return 0;
}
