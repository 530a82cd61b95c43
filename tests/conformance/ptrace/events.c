// Stops at fork, clone, exec and exit.
#include "tracer.h"

#define ALL (PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEVFORKDONE)

HELPER(nine) { return 9; }

CASE(exec_raises_sigtrap_or_stops_at_its_event) {
    pid_t child = TRACED(0, exec_helper("nine"));
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGTRAP));
    EXPECT(info_of(child).si_code, SI_USER);
    EXPECT(AFTER(CONT, child, 0), EXITED(9));
    child = TRACED(ALL | PTRACE_O_TRACESYSGOOD, exec_helper("nine"));
    EXPECT(AFTER(CONT, child, 0), AT_EVENT(PTRACE_EVENT_EXEC));
    EXPECT(message_of(child), child);
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    EXPECT_TRUE(registers_of(child).orig_rax == SYS_execve && registers_of(child).rax == 0);
    EXPECT(AFTER(CONT, child, 0), EXITED(9));
}

CASE(children_are_followed) {
    for (int is_vfork = 0; is_vfork < 2; is_vfork++) {
        pid_t child = TRACED(ALL, {
            block_signal(SIGCHLD);
            pid_t grandchild = is_vfork ? vfork() : fork();
            if (!grandchild) _exit(7);
            _exit(WEXITSTATUS(wait_status(grandchild)) + 1);
        });
        EXPECT(AFTER(CONT, child, 0), AT_EVENT(is_vfork ? PTRACE_EVENT_VFORK : PTRACE_EVENT_FORK));
        pid_t grandchild = message_of(child);
        EXPECT(next_status(grandchild), STOPPED(SIGSTOP));
        EXPECT(AFTER(CONT, grandchild, 0), EXITED(7));
        if (is_vfork) EXPECT(AFTER(CONT, child, 0), AT_EVENT(PTRACE_EVENT_VFORK_DONE));
        EXPECT(AFTER(CONT, child, 0), EXITED(8));
    }
}

static void *rest(void *unused) {
    for (;;) pause();
    return unused;
}

static pid_t thread_of(pid_t child) {
    ASSERT(AFTER(CONT, child, 0) == AT_EVENT(PTRACE_EVENT_CLONE));
    pid_t thread = message_of(child);
    ASSERT(next_status(thread) == STOPPED(SIGSTOP));
    return thread;
}

CASE(each_thread_stops_before_its_process_ends) {
    pid_t child = TRACED(ALL | PTRACE_O_TRACEEXIT, start_thread(rest, NULL); _exit(5));
    pid_t thread = thread_of(child);
    EXPECT(AFTER(CONT, child, 0), AT_EVENT(PTRACE_EVENT_EXIT));
    EXPECT(message_of(child), EXITED(5));
    MUST(TRACE(CONT, child));
    EXPECT(next_status(thread), AT_EVENT(PTRACE_EVENT_EXIT));
    EXPECT(waitpid(child, NULL, WNOHANG), 0);
    EXPECT(AFTER(CONT, thread, 0), EXITED(5));
    EXPECT(next_status(child), EXITED(5));
}

CASE(sigkill_ends_every_thread) {
    pid_t child = TRACED(ALL, start_thread(rest, NULL));
    pid_t thread = thread_of(child);
    MUST(TRACE(KILL, child));
    int status;
    EXPECT(wait(&status), thread);
    EXPECT(status, KILLED(SIGKILL));
    EXPECT(wait(&status), child);
    EXPECT_ERR(wait(&status), ECHILD);
}

static void *execute(void *unused) {
    exec_helper("nine");
    return unused;
}

CASE(a_thread_that_executes_takes_over_the_pid) {
    pid_t child = TRACED(ALL, start_thread(execute, NULL); rest(NULL));
    pid_t thread = thread_of(child);
    MUST(TRACE(CONT, child));
    MUST(TRACE(CONT, thread));
    EXPECT(next_status(child), AT_EVENT(PTRACE_EVENT_EXEC));
    EXPECT(message_of(child), thread);
    EXPECT(AFTER(CONT, child, 0), EXITED(9));
    EXPECT_ERR(waitpid(-1, NULL, __WALL), ECHILD);
}
