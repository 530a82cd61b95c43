// A program's own filters: what is refused, what each action does, and who inherits them.
#include "filter.h"

#include <sys/ptrace.h>
#include <ucontext.h>

CASE(bad_programs_are_refused) {
    NEEDS(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0);
    EXPECT_ERR(INSTALL(0, RETURN(SECCOMP_RET_ALLOW)), EACCES);
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    EXPECT_ERR(SYS(seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL), EFAULT);
    EXPECT_ERR(INSTALL(1 << 20, RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, LOAD(nr)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 64), RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0), RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_LD | BPF_MEM, 2), RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, 0), RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, 3), RETURN(0)), EINVAL);
    EXPECT_ERR(INSTALL(0, BPF_STMT(BPF_JMP | BPF_JA, 1), RETURN(0)), EINVAL);
    EXPECT(SYS(seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(unsigned){SECCOMP_RET_LOG}), 0);
    EXPECT_ERR(SYS(seccomp, SECCOMP_GET_ACTION_AVAIL, 0, &(unsigned){5}), EOPNOTSUPP);
}

CASE(a_program_computes_with_the_arguments) {
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(INSTALL(0, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsid, 1, 0), RETURN(SECCOMP_RET_ALLOW),
        LOAD(args[1]), BPF_STMT(BPF_ST, 3), LOAD(args[0]), BPF_STMT(BPF_LDX | BPF_MEM, 3),
        BPF_STMT(BPF_ALU | BPF_SUB | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_LSH | BPF_K, 1),
        BPF_STMT(BPF_ALU | BPF_OR | BPF_K, SECCOMP_RET_ERRNO), BPF_STMT(BPF_RET | BPF_A, 0)));
    EXPECT_ERR(SYS(getsid, 9, 2), 14);
    EXPECT(SYS(getsid, 4, 4), 0);
    EXPECT_ERR(SYS(getsid, 9000, 0), 4095);
}

static void emulate(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    ASSERT(signal == SIGSYS && info->si_code == 1 && info->si_syscall == SYS_getppid && info->si_arch == 0xc000003e);
    ASSERT(registers[REG_RAX] == SYS_getppid && registers[REG_RIP] == (greg_t)info->si_call_addr);
    registers[REG_RAX] = info->si_errno;
}

CASE(a_trap_at_a_busy_site) {
    for (int round = 0; round < 200; round++) getppid();
    on_signal(SIGSYS, emulate, 0);
    MUST(treat(SYS_getppid, SECCOMP_RET_TRAP | 77, 0));
    for (int round = 0; round < 200; round++) ASSERT(getppid() == 77);
    EXPECT(IN_CHILD(block_signal(SIGSYS); getppid()), KILLED(SIGSYS));
}

static void *call_getppid(void *unused) {
    SYS(getppid);
    abort();
    return unused;
}

CASE(killing) {
    EXPECT(IN_CHILD(treat(SYS_getppid, SECCOMP_RET_KILL_THREAD, 0); SYS(getppid)), KILLED(SIGSYS));
    EXPECT(IN_CHILD(treat(SYS_getppid, SECCOMP_RET_KILL_THREAD, 0); join_thread(start_thread(call_getppid, NULL))), 0);
    EXPECT(IN_CHILD(treat(SYS_getppid, SECCOMP_RET_KILL_PROCESS, 0); join_thread(start_thread(call_getppid, NULL))), KILLED(SIGSYS));
    NEEDS(prctl(PR_GET_SECCOMP) == 0);
    EXPECT(IN_CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); SYS(write, 1, "", 0); SYS(exit, 3)), EXITED(3));
    EXPECT(IN_CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); SYS(getppid)), KILLED(SIGKILL));
}

HELPER(errno_of_getppid) { return SYS(getppid) == -1 ? errno : 0; }

CASE(the_most_severe_and_then_the_newest_wins_in_every_descendant) {
    MUST(treat(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, 0));
    MUST(treat(SYS_getppid, SECCOMP_RET_ERRNO | ERANGE, SECCOMP_FILTER_FLAG_LOG));
    MUST(treat(SYS_getppid, SECCOMP_RET_LOG, 0));
    EXPECT_ERR(SYS(getppid), ERANGE);
    EXPECT(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
    EXPECT_TRUE(strstr(read_file("/proc/self/status"), "Seccomp:\t2\n"));
    EXPECT(run_helper("errno_of_getppid"), EXITED(ERANGE));
}

CASE(the_filter_sees_only_the_programs_calls) {
    for (int call = SYS_openat2; call; call = call == SYS_openat2 ? SYS_memfd_create : 0) MUST(treat(call, SECCOMP_RET_KILL_PROCESS, 0));
    EXPECT_TRUE(*read_file("/proc/self/stat"));
}

static atomic_int step;

static void *bystander(void *has_own_filter) {
    if (has_own_filter) MUST(treat(SYS_getsid, SECCOMP_RET_LOG, 0));
    step = gettid();
    WAIT_UNTIL(step == 0);
    return (void *)(long)(SYS(getppid) == -1 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0));
}

CASE(other_threads_get_a_filter_only_by_tsync) {
    for (long round = 0; round < 3; round++) EXPECT(IN_CHILD({
        pthread_t thread = start_thread(bystander, (void *)(long)(round == 2));
        WAIT_UNTIL(step != 0);
        EXPECT(treat(SYS_getppid, SECCOMP_RET_ERRNO | EDOM, round ? SECCOMP_FILTER_FLAG_TSYNC : 0), round == 2 ? step : 0);
        step = 0;
        EXPECT(join_thread(thread), round == 1);
    }), 0);
}

CASE(a_tracer_is_asked) {
    MUST(treat(SYS_getppid, SECCOMP_RET_TRACE | 5, 0));
    EXPECT_ERR(SYS(getppid), ENOSYS);
    pid_t parent = getpid(), child = SPAWN(MUST(ptrace(PTRACE_TRACEME)); raise(SIGSTOP); ASSERT(SYS(getppid) == parent));
    int status;
    long data;
    MUST(waitpid(child, &status, 0));
    MUST(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESECCOMP));
    MUST(ptrace(PTRACE_CONT, child, 0, 0));
    MUST(waitpid(child, &status, 0));
    EXPECT(status >> 8, SIGTRAP | PTRACE_EVENT_SECCOMP << 8);
    MUST(ptrace(PTRACE_GETEVENTMSG, child, 0, &data));
    EXPECT(data, 5);
    MUST(ptrace(PTRACE_CONT, child, 0, 0));
    EXPECT(wait_status(child), 0);
}
