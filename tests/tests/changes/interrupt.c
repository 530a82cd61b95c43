// interrupt SYNCS CHANGES COMMAND...
//
// Lets the command call `syncfs` that often, and then change that many files. It is killed as it
// is about to change one more, which gives the exit status 99.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static int changes_a_file(long call) {
    switch (call) {
    case SYS_rename: case SYS_renameat: case SYS_renameat2: case SYS_unlink: case SYS_unlinkat:
    case SYS_rmdir: case SYS_linkat: case SYS_mkdirat: case SYS_symlinkat: case SYS_mknodat:
    case SYS_chmod: case SYS_fchmodat: case SYS_utimensat: case SYS_setxattr: case SYS_removexattr:
    case SYS_ftruncate: case SYS_fsync:
        return 1;
    }
    return 0;
}

int main(int argc, char **argv) {
    if (argc < 4) return 2;
    int syncs = atoi(argv[1]), changes = atoi(argv[2]), status, signal = 0;
    pid_t child = fork();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, 0, 0) == 0) execvp(argv[3], argv + 3);
        _exit(2);
    }
    waitpid(child, &status, 0);
    ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL);
    while (WIFSTOPPED(status)) {
        struct __ptrace_syscall_info info;
        ptrace(PTRACE_SYSCALL, child, 0, signal);
        waitpid(child, &status, 0);
        signal = WSTOPSIG(status) == (SIGTRAP | 0x80) ? 0 : WSTOPSIG(status);
        if (ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof info, &info) < 0 || info.op != PTRACE_SYSCALL_INFO_ENTRY) continue;
        syncs -= info.entry.nr == SYS_syncfs;
        if (syncs <= 0 && changes_a_file(info.entry.nr) && changes-- == 0) {
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            return 99;
        }
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
