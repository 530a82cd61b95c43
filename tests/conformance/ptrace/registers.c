// Reading and changing a stopped thread, single steps, breakpoints and watchpoints.
#include "tracer.h"

#define DEBUG(index) offsetof(struct user, u_debugreg[index])

static volatile long variable = 7;

CASE(memory_whatever_its_protection) {
    long *hidden = MUST(mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)), word;
    long *shared = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    pid_t child = TRACED(0, MUST(mprotect(hidden, PAGE, PROT_READ)); _exit(variable + *hidden));
    EXPECT(word_at(child, &variable), 7);
    EXPECT(TRACE(POKEDATA, child, &variable, 10), 0);
    EXPECT(TRACE(POKETEXT, child, hidden, 5), 0);
    EXPECT(word_at(child, hidden), 5);
    EXPECT_ERR(TRACE(POKEDATA, child, shared, 5), EIO);
    EXPECT_ERR(TRACE(PEEKTEXT, child, 8, &word), EIO);
    EXPECT_ERR(TRACE(POKEDATA, child, 8, 0), EIO);
    EXPECT(AFTER(CONT, child, 0), EXITED(15));
}

CASE(general_and_vector_registers) {
    pid_t child = TRACED(0, {
        long value = 40, vector;
        __asm__ volatile("movq %0, %%xmm3; int3; movq %%xmm3, %1" : "+b"(value), "=r"(vector) : : "xmm3");
        _exit(value + vector);
    });
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGTRAP));
    EXPECT(info_of(child).si_code, SI_KERNEL);
    struct user_regs_struct registers = registers_of(child);
    EXPECT_TRUE(registers.rbx == 40 && registers.cs == 0x33 && registers.orig_rax == -1UL);
    EXPECT(registers.fs_base, pthread_self());
    EXPECT(TRACE(POKEUSER, child, offsetof(struct user, regs.rbx), 2), 0);
    EXPECT_ERR(TRACE(POKEUSER, child, 3, 0), EIO);
    EXPECT_ERR(TRACE(POKEUSER, child, offsetof(struct user, regs.cs), 0), EIO);
    EXPECT_ERR(TRACE(POKEUSER, child, offsetof(struct user, regs.gs_base), 1UL << 63), EIO);

    static uint32_t extended[4096];
    struct iovec set = {extended, sizeof extended};
    struct user_fpregs_struct floating;
    EXPECT(TRACE(GETREGSET, child, NT_X86_XSTATE, &set), 0);
    EXPECT_TRUE(set.iov_len >= 576 && (extended[464 / 4] & 3) == 3 && extended[40 + 3 * 4] == 40);
    extended[40 + 3 * 4] = 20;
    EXPECT(TRACE(SETREGSET, child, NT_X86_XSTATE, &set), 0);
    EXPECT(TRACE(GETFPREGS, child, 0, &floating), 0);
    floating.xmm_space[3 * 4] += 1;
    EXPECT(TRACE(SETFPREGS, child, 0, &floating), 0);
    floating.mxcsr = -1;
    EXPECT_ERR(TRACE(SETFPREGS, child, 0, &floating), EINVAL);
    EXPECT_ERR(TRACE(GETREGSET, child, 0x999, &set), EINVAL);
    EXPECT(AFTER(CONT, child, 0), EXITED(23));
}

__asm__("own_pid: mov $39, %eax; own_pid_call: syscall; nop; ret");
long own_pid(void);
extern char own_pid_call[];

CASE(a_breakpoint_and_steps_at_a_busy_syscall) {
    long code = *(long *)own_pid;
    pid_t child = TRACED(0, own_pid(); _exit(6));
    MUST(TRACE(DETACH, child));
    EXPECT(next_status(child), EXITED(6));

    atomic_long *rounds = map_shared(PAGE);
    child = SPAWN(for (;; ++*rounds) own_pid());
    WAIT_UNTIL(*rounds > 1000);
    EXPECT(AFTER(ATTACH, child, 0), STOPPED(SIGSTOP));
    EXPECT(word_at(child, own_pid), code);
    MUST(TRACE(POKETEXT, child, own_pid, (code & ~0xffL) | 0xcc));
    EXPECT(AFTER(CONT, child, 0), STOPPED(SIGTRAP));
    struct user_regs_struct registers = registers_of(child);
    EXPECT(--registers.rip, own_pid);
    MUST(TRACE(POKETEXT, child, own_pid, code));
    MUST(TRACE(SETREGS, child, 0, &registers));
    for (int step = 0; step < 3; step++) {
        EXPECT(AFTER(SINGLESTEP, child, 0), STOPPED(SIGTRAP));
        note("at %+ld, code %d", (char *)registers_of(child).rip - own_pid_call, info_of(child).si_code);
        EXPECT(registers_of(child).eflags & 0x100, 0);
    }
    EXPECT(registers_of(child).rax, child);
    MUST(TRACE(DETACH, child));
    long before = *rounds;
    WAIT_UNTIL(*rounds > before + 1000);
    end(child);
}

CASE(a_step_enters_a_handler) {
    on_signal(SIGUSR1, count_signal, 0);
    pid_t child = TRACED(0, _exit(signal_count[SIGUSR1]));
    EXPECT(AFTER(SINGLESTEP, child, SIGUSR1), STOPPED(SIGTRAP));
    EXPECT(registers_of(child).rip, count_signal);
    EXPECT(AFTER(CONT, child, 0), EXITED(1));
}

CASE(steps_pass_through_the_clock) {
    pid_t child = TRACED(0, now_ns(CLOCK_MONOTONIC_COARSE); _exit(5));
    int status;
    do status = AFTER(SINGLESTEP, child, 0);
    while (status == STOPPED(SIGTRAP));
    EXPECT(status, EXITED(5));
}

CASE(watchpoints_and_a_hardware_breakpoint) {
    static volatile long other;
    pid_t child = TRACED(0, other = 1; variable = 8; other = variable; own_pid(); _exit(0));
    long status;
    NEEDS(TRACE(POKEUSER, child, DEBUG(0), &variable) == 0);
    EXPECT_ERR(TRACE(POKEUSER, child, DEBUG(4), 0), EIO);
    EXPECT_ERR(TRACE(POKEUSER, child, DEBUG(1), -8L), EINVAL);
    const long settings[] = {1 | 0x9 << 16, 1 | 0xb << 16, 4};
    MUST(TRACE(POKEUSER, child, DEBUG(1), own_pid));
    for (size_t round = 0; round < COUNT(settings); round++) {
        MUST(TRACE(POKEUSER, child, DEBUG(7), settings[round]));
        EXPECT(AFTER(CONT, child, 0), STOPPED(SIGTRAP));
        MUST(TRACE(PEEKUSER, child, DEBUG(6), &status));
        note("code %d, hit %ld, values %ld %ld", info_of(child).si_code, status & 15, word_at(child, &variable), word_at(child, &other));
    }
    EXPECT(registers_of(child).rip, own_pid);
    EXPECT(AFTER(CONT, child, 0), EXITED(0));
}
