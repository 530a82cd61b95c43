// Stops at syscalls, and what becomes of a call that a tracer interrupts.
#include "tracer.h"

#include <poll.h>
#include <sys/epoll.h>

static struct __ptrace_syscall_info call_of(pid_t thread) {
    struct __ptrace_syscall_info info;
    MUST(TRACE(GET_SYSCALL_INFO, thread, sizeof info, &info));
    return info;
}

CASE(entry_and_exit) {
    pid_t child = TRACED(PTRACE_O_TRACESYSGOOD, SYS(close, BAD_FD); _exit(errno));
    EXPECT(call_of(child).op, PTRACE_SYSCALL_INFO_NONE);
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    struct __ptrace_syscall_info info = call_of(child);
    EXPECT_TRUE(info.op == PTRACE_SYSCALL_INFO_ENTRY && info.entry.nr == SYS_close && info.entry.args[0] == BAD_FD);
    EXPECT(registers_of(child).rax, -ENOSYS);
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    info = call_of(child);
    EXPECT_TRUE(info.op == PTRACE_SYSCALL_INFO_EXIT && info.exit.rval == -EBADF && info.exit.is_error);
    EXPECT(registers_of(child).orig_rax, SYS_close);
    MUST(TRACE(POKEUSER, child, offsetof(struct user, regs.rax), -EDOM));
    EXPECT(AFTER(CONT, child, 0), EXITED(EDOM));
}

CASE(a_call_is_replaced_skipped_or_emulated) {
    pid_t parent = getpid();
    pid_t child = TRACED(PTRACE_O_TRACESYSGOOD, {
        ASSERT(SYS(getpid) == parent && SYS(exit_group, 1) == 11 && SYS(exit_group, 2) == 12);
    });
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    MUST(TRACE(POKEUSER, child, offsetof(struct user, regs.orig_rax), SYS_getppid));
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
    MUST(TRACE(POKEUSER, child, offsetof(struct user, regs.orig_rax), -1));
    MUST(TRACE(POKEUSER, child, offsetof(struct user, regs.rax), 11));
    EXPECT(AFTER(SYSEMU, child, 0), AT_CALL);
    EXPECT(registers_of(child).rdi, 2);
    MUST(TRACE(POKEUSER, child, offsetof(struct user, regs.rax), 12));
    EXPECT(AFTER(CONT, child, 0), EXITED(0));
}

CASE(each_sleep_is_interrupted_and_taken_up_in_its_own_way) {
    int ends[2];
    char byte;
    MUST(pipe(ends));
    struct epoll_event event;
    struct timespec long_time = {1000, 0};
    for (int round = 0; round < 7; round++) {
        pid_t child = SPAWN({
            switch (round) {
            case 0: SYS(read, ends[0], &byte, 1); break;
            case 1: SYS(nanosleep, &long_time); break;
            case 2: SYS(poll, NULL, 0, 1000000); break;
            case 3: SYS(pselect6, 0, 0, 0, 0, &long_time); break;
            case 4: SYS(rt_sigsuspend, &(uint64_t){0}, 8); break;
            case 5: SYS(futex, &round, 0, round, &long_time); break;
            case 6: SYS(epoll_wait, epoll_create1(0), &event, 1, -1); break;
            }
            _exit(errno);
        });
        do {
            TRACE(DETACH, child);
            WAIT_UNTIL(*status_field(child, "State") == 'S');
            MUST(TRACE(SEIZE, child, 0, PTRACE_O_TRACESYSGOOD));
            ASSERT(AFTER(INTERRUPT, child, 0) == AT_EVENT(PTRACE_EVENT_STOP));
        } while ((long)registers_of(child).rax >= 0);
        struct user_regs_struct stopped = registers_of(child);
        ASSERT(AFTER(SYSCALL, child, 0) == AT_CALL);
        note("call %lld gives %lld, and then comes %lld", stopped.orig_rax, stopped.rax, registers_of(child).orig_rax);
        end(child);
    }
}

CASE(a_sleep_keeps_its_end) {
    int64_t start = now_ns(CLOCK_MONOTONIC);
    pid_t child = SPAWN(_exit(nanosleep(&(struct timespec){0, 200 * MS}, NULL)));
    MUST(TRACE(SEIZE, child));
    int status;
    while ((status = AFTER(INTERRUPT, child, 0)) == AT_EVENT(PTRACE_EVENT_STOP)) {
        MUST(TRACE(CONT, child));
        sleep_ms(10);
    }
    EXPECT(status, EXITED(0));
    EXPECT_TRUE(now_ns(CLOCK_MONOTONIC) - start >= 200 * MS);
}

CASE(a_signal_during_the_entry_stop_does_not_hold_a_ready_call_back) {
    int ends[2];
    char byte;
    MUST(pipe(ends));
    MUST(write(ends[1], "x", 1));
    pid_t child = TRACED(PTRACE_O_TRACESYSGOOD, for (;;) SYS(read, ends[0], &byte, 1));
    for (int round = 0; round < 2; round++) {
        EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
        MUST(kill(child, SIGWINCH));
        EXPECT(AFTER(SYSCALL, child, 0), AT_CALL);
        note("the read gives %lld", registers_of(child).rax);
        EXPECT(AFTER(SYSCALL, child, 0), STOPPED(SIGWINCH));
    }
    end(child);
}
