// clone and clone3 with the flags that make something between a thread and a process.
#include "streams.h"

#include <linux/futex.h>
#include <linux/sched.h>

static volatile int shared;

static pid_t start(int (*function)(void *), int flags, void *argument) {
    return MUST(clone(function, (char *)map_private(64 * PAGE) + 64 * PAGE, flags, argument));
}

static long clone3(struct clone_args args) { return SYS(clone3, &args, sizeof args); }

static int set_shared(void *unused) {
    shared = 1;
    return 5;
}

CASE(memory_is_shared_only_with_clone_vm) {
    EXPECT(wait_status(start(set_shared, SIGCHLD, NULL)), EXITED(5));
    EXPECT(shared, 0);
    EXPECT(wait_status(start(set_shared, CLONE_VM | SIGCHLD, NULL)), EXITED(5));
    EXPECT(shared, 1);
}

static int answer(void *unused) {
    WAIT_UNTIL(shared == 1);
    shared = getpid();
    return 0;
}

CASE(a_clone_vm_child_runs_beside_its_parent) {
    pid_t child = start(answer, CLONE_VM | SIGCHLD, NULL);
    shared = 1;
    EXPECT(wait_status(child), 0);
    EXPECT(shared, child);
}

static int write_late(void *unused) {
    sleep_ms(20);
    write_file("done", "");
    return 0;
}

CASE(clone_vfork_suspends_without_sharing_memory) {
    pid_t child = start(write_late, CLONE_VFORK | SIGCHLD, NULL);
    EXPECT(access("done", F_OK), 0);
    EXPECT(wait_status(child), 0);
}

static int change_everything(void *unused) {
    MUST(dup2(0, 9));
    umask(077);
    MUST(chdir("/"));
    signal(SIGUSR1, SIG_IGN);
    return 0;
}

static void expect_shared(int flags) {
    char *before = getcwd(NULL, 0);
    EXPECT(wait_status(start(change_everything, flags | SIGCHLD, NULL)), 0);
    EXPECT(is_open(9), !!(flags & CLONE_FILES));
    EXPECT(umask(0), flags & CLONE_FS ? 077 : 022);
    EXPECT_STR(getcwd(NULL, 0), flags & CLONE_FS ? "/" : before);
    EXPECT(action_of(SIGUSR1).sa_handler, flags & CLONE_SIGHAND ? SIG_IGN : SIG_DFL);
}

CASE(clone_vm_alone_shares_nothing_else) { expect_shared(CLONE_VM); }
CASE(clone_files) { expect_shared(CLONE_FILES); }
CASE(clone_fs) { expect_shared(CLONE_FS); }
CASE(clone_sighand) { expect_shared(CLONE_VM | CLONE_SIGHAND); }
CASE(clone_vm_files_and_fs) { expect_shared(CLONE_VM | CLONE_FILES | CLONE_FS); }
CASE(clone_io_sysvsem_and_untraced) { expect_shared(CLONE_IO | CLONE_SYSVSEM | CLONE_UNTRACED); }

static void *unshare_and_change(void *unused) {
    EXPECT(unshare(CLONE_FILES | CLONE_FS), 0);
    change_everything(NULL);
    return NULL;
}

CASE(unshare_gives_a_thread_its_own_fds_and_directory) {
    NEEDS(HAS_CALL(unshare));
    EXPECT(unshare(0), 0);
    EXPECT_ERR(unshare(CLONE_PARENT), EINVAL);
    join_thread(start_thread(unshare_and_change, NULL));
    EXPECT(is_open(9), false);
    EXPECT(umask(0), 022);
}

CASE(tids_are_stored_on_the_side_that_asks) {
    volatile pid_t in_parent = 0, in_child = 0;
    pid_t child = MUST(SYS(clone, CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD, 0, &in_parent, &in_child));
    if (!child) _exit(in_child == getpid() && in_parent == 0);
    EXPECT(in_parent, child);
    EXPECT(in_child, 0);
    EXPECT(wait_status(child), EXITED(1));
}

CASE(child_cleartid_wakes_a_process_that_shares_memory) {
    static volatile pid_t tid = 1;
    char *stack = (char *)map_private(64 * PAGE) + 64 * PAGE;
    pid_t child = MUST(clone(set_shared, stack, CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, NULL, NULL, NULL, &tid));
    while (tid) SYS(futex, &tid, FUTEX_WAIT, 1);
    EXPECT(wait_status(child), EXITED(5));
}

CASE(clone_parent_makes_a_sibling) {
    pid_t me = getpid(), *sibling = map_shared(PAGE);
    EXPECT(IN_CHILD({
        pid_t made = MUST(SYS(clone, CLONE_PARENT | SIGCHLD));
        if (!made) _exit(getppid() == me ? 9 : 1);
        *sibling = made;
        EXPECT_ERR(wait(NULL), ECHILD);
    }), 0);
    EXPECT(wait_status(*sibling), EXITED(9));
}

CASE(another_exit_signal_needs_wclone_or_wall) {
    block_signal(SIGUSR1);
    block_signal(SIGCHLD);
    pid_t child = start(set_shared, SIGUSR1, NULL);
    siginfo_t info = take_signal(SIGUSR1);
    EXPECT(info.si_pid, child);
    EXPECT(info.si_code, CLD_EXITED);
    EXPECT_ERR(waitpid(child, NULL, 0), ECHILD);
    EXPECT(waitpid(child, NULL, __WCLONE), child);
    child = start(set_shared, 0, NULL);
    EXPECT(waitpid(-1, NULL, __WALL), child);
    EXPECT(is_pending(SIGCHLD), false);
    child = start(set_shared, SIGCHLD, NULL);
    EXPECT_ERR(waitpid(child, NULL, __WCLONE), ECHILD);
    EXPECT(waitpid(child, NULL, __WALL), child);
}

CASE(flags_that_contradict) {
    EXPECT_ERR(SYS(clone, CLONE_SIGHAND | SIGCHLD), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_THREAD | CLONE_VM), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_PIDFD | CLONE_DETACHED, 0, &shared), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_PIDFD | CLONE_PARENT_SETTID, 0, &shared), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_PIDFD | SIGCHLD, 0, bad_pointer()), EFAULT);
    EXPECT_ERR(wait(NULL), ECHILD);
    // A filter that refuses the one refuses these flags too.
    NEEDS(HAS_CALL(unshare));
    EXPECT_ERR(SYS(clone, CLONE_NEWNS | CLONE_FS), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_NEWUSER | CLONE_FS), EINVAL);
}

CASE(clone3_forks_with_tids_and_a_pidfd) {
    NEEDS(HAS_CALL(clone3));
    volatile int pidfd = -1, in_parent = 0, in_child = 0;
    pid_t child = MUST(clone3((struct clone_args){
        .flags = CLONE_PIDFD | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID, .exit_signal = SIGCHLD,
        .pidfd = (uintptr_t)&pidfd, .parent_tid = (uintptr_t)&in_parent, .child_tid = (uintptr_t)&in_child}));
    if (!child) _exit(in_child == getpid() && !is_open(3));
    EXPECT(in_parent, child);
    EXPECT(pidfd, 3);
    EXPECT(fcntl(pidfd, F_GETFD), FD_CLOEXEC);
    EXPECT(poll_one(pidfd, POLLIN, LONG_MS), POLLIN);
    EXPECT(wait_status(child), EXITED(1));
}

CASE(clone3_clears_handlers_on_request) {
    NEEDS(HAS_CALL(clone3));
    on_signal(SIGUSR1, count_signal, 0);
    signal(SIGUSR2, SIG_IGN);
    pid_t child = MUST(clone3((struct clone_args){.flags = CLONE_CLEAR_SIGHAND, .exit_signal = SIGCHLD}));
    if (!child) _exit(action_of(SIGUSR1).sa_handler == SIG_DFL && action_of(SIGUSR2).sa_handler == SIG_IGN);
    EXPECT(wait_status(child), EXITED(1));
}

CASE(clone3_starts_at_the_top_of_the_given_stack) {
    NEEDS(HAS_CALL(clone3));
    char *stack = map_private(16 * PAGE);
    static char *volatile seen;
    struct clone_args args = {.flags = CLONE_VM | CLONE_VFORK, .exit_signal = SIGCHLD,
                              .stack = (uintptr_t)stack, .stack_size = 16 * PAGE};
    long child = SYS_clone3;
    __asm__ volatile("syscall; test %%eax, %%eax; jnz 1f\n"
                     "mov %%rsp, %1; mov %4, %%eax; xor %%edi, %%edi; syscall\n1:"
                     : "+a"(child), "=m"(seen) : "D"(&args), "S"(sizeof args), "i"(SYS_exit)
                     : "rcx", "r11", "memory");
    EXPECT(wait_status(child), 0);
    EXPECT(seen, stack + 16 * PAGE);
}

CASE(clone3_sizes) {
    NEEDS(HAS_CALL(clone3));
    struct clone_args *args = map_private(2 * PAGE);
    args->exit_signal = SIGCHLD;
    size_t sizes[] = {CLONE_ARGS_SIZE_VER0, sizeof *args, PAGE};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        pid_t child = MUST(SYS(clone3, args, sizes[i]));
        if (!child) _exit(4);
        EXPECT(wait_status(child), EXITED(4));
    }
    EXPECT_ERR(SYS(clone3, args, CLONE_ARGS_SIZE_VER0 - 1), EINVAL);
    EXPECT_ERR(SYS(clone3, args, PAGE + 1), E2BIG);
    ((char *)args)[PAGE - 1] = 1;
    EXPECT_ERR(SYS(clone3, args, PAGE), E2BIG);
    EXPECT_ERR(SYS(clone3, bad_pointer(), sizeof *args), EFAULT);
}

CASE(clone3_bad_arguments) {
    NEEDS(HAS_CALL(clone3));
    EXPECT_ERR(clone3((struct clone_args){.exit_signal = 65}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.flags = SIGCHLD}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.flags = 1ULL << 62}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.flags = CLONE_DETACHED}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.flags = CLONE_PARENT, .exit_signal = SIGCHLD}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.flags = CLONE_VM | CLONE_SIGHAND | CLONE_CLEAR_SIGHAND}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.stack_size = PAGE}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.stack = PAGE}), EINVAL);
    EXPECT_ERR(clone3((struct clone_args){.set_tid_size = 1}), EINVAL);
}
