// Cases for what Sedge refuses even to root. They do not hold on Linux, and their arguments are
// such that they would change nothing there.
#include "harness.h"

#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

CASE(the_host_is_out_of_reach) {
    EXPECT_ERR(SYS(unshare, CLONE_NEWUSER), EPERM);
    EXPECT_ERR(SYS(settimeofday, NULL, NULL), EPERM);
    EXPECT_ERR(SYS(perf_event_open, bad_pointer()), EACCES);
}

CASE(the_guest_cannot_dispatch_its_calls) {
    EXPECT_ERR(SYS(prctl, PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF), EINVAL);
}

CASE(no_call_writes_to_the_memory_of_sedge) {
    // The thread block starts with its own address, which any write would spoil.
    char *block, *after;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(block));
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    MUST(write(ends[1], "12345678", 8));
    EXPECT_ERR(SYS(rt_sigprocmask, SIG_BLOCK, NULL, block, 8), EFAULT);
    EXPECT_ERR(SYS(getrandom, block, 8, 0), EFAULT);
    EXPECT_ERR(SYS(ioctl, ends[0], FIONREAD, block), EFAULT);
    EXPECT_ERR(SYS(recvfrom, ends[0], block, 8, MSG_PEEK, NULL, NULL), EFAULT);
    EXPECT_ERR(SYS(read, ends[0], block, 8), EFAULT);
    __asm__ volatile("mov %%gs:0, %0" : "=r"(after));
    EXPECT_TRUE(after == block);
}
