// Signals that the processor raises, with their exact siginfo and context.
#include "harness.h"

#include <execinfo.h>
#include <setjmp.h>
#include <ucontext.h>

static sigjmp_buf recovery;
static siginfo_t fault;
static greg_t registers[NGREG];

static void recover(int signal, siginfo_t *info, void *context) {
    fault = *info;
    memcpy(registers, ((ucontext_t *)context)->uc_mcontext.gregs, sizeof registers);
    siglongjmp(recovery, 1);
}

#define EXPECT_FAULT(statement, signal, code)          \
    do {                                               \
        on_signal(signal, recover, 0);                 \
        fault.si_signo = 0;                            \
        if (!sigsetjmp(recovery, 1)) statement;        \
        note("%s", #statement);                        \
        EXPECT(fault.si_signo, signal);                \
        EXPECT(fault.si_code, code);                   \
    } while (0)

static char load(const void *address) { return *(const volatile char *)address; }
static void store(void *address) { *(volatile char *)address = 1; }

// In a page fault's error code.
enum { WAS_WRITE = 2, WAS_FETCH = 16 };

CASE(unmapped_address) {
    EXPECT_FAULT(load(bad_pointer()), SIGSEGV, SEGV_MAPERR);
    EXPECT(fault.si_addr, bad_pointer());
    EXPECT(registers[REG_CR2], bad_pointer());
    EXPECT(registers[REG_TRAPNO], 14);
    EXPECT(registers[REG_ERR] & WAS_WRITE, 0);
    char *page = map_private(PAGE);
    MUST(munmap(page, PAGE));
    EXPECT_FAULT(store(page + 5), SIGSEGV, SEGV_MAPERR);
    EXPECT(fault.si_addr, page + 5);
}

CASE(forbidden_access) {
    char *page = map_private(PAGE);
    EXPECT_FAULT(((void (*)(void))page)(), SIGSEGV, SEGV_ACCERR);
    EXPECT(registers[REG_RIP], page);
    EXPECT(registers[REG_ERR] & WAS_FETCH, WAS_FETCH);
    MUST(mprotect(page, PAGE, PROT_READ));
    EXPECT_FAULT(store(page + 9), SIGSEGV, SEGV_ACCERR);
    EXPECT(fault.si_addr, page + 9);
    EXPECT(registers[REG_ERR] & WAS_WRITE, WAS_WRITE);
    MUST(mprotect(page, PAGE, PROT_NONE));
    EXPECT_FAULT(load(page), SIGSEGV, SEGV_ACCERR);
}

CASE(general_protection) {
    EXPECT_FAULT(__asm__ volatile("movb (%0), %%al" : : "d"(1UL << 63) : "al"), SIGSEGV, SI_KERNEL);
    EXPECT(fault.si_addr, NULL);
    EXPECT_FAULT(__asm__ volatile("hlt"), SIGSEGV, SI_KERNEL);
    EXPECT(registers[REG_TRAPNO], 13);
}

CASE(past_the_end_of_a_file) {
    char *page = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open_with("empty", ""), 0));
    EXPECT_FAULT(load(page + 3), SIGBUS, BUS_ADRERR);
    EXPECT(fault.si_addr, page + 3);
}

CASE(illegal_instruction_and_breakpoint) {
    EXPECT_FAULT(__asm__ volatile("ud2"), SIGILL, ILL_ILLOPN);
    EXPECT(fault.si_addr, registers[REG_RIP]);
    EXPECT_MEM(fault.si_addr, "\x0f\x0b", 2);
    EXPECT_FAULT(__asm__ volatile("int3"), SIGTRAP, SI_KERNEL);
    EXPECT_MEM((char *)registers[REG_RIP] - 1, "\xcc", 1);
    EXPECT_FAULT(__asm__ volatile("pushfq; orq $0x100, (%rsp); popfq; nop; nop"), SIGTRAP, TRAP_TRACE);
}

CASE(arithmetic) {
    EXPECT_FAULT(__asm__ volatile("xor %%ecx, %%ecx; div %%ecx" : : : "rax", "rcx", "rdx"), SIGFPE, FPE_INTDIV);
    EXPECT(fault.si_addr, registers[REG_RIP]);
    static volatile double value;
    __builtin_ia32_ldmxcsr(0x1f80 & ~0x200);
    // An emulator may not trap.
    NEEDS(IN_CHILD(signal(SIGFPE, SIG_DFL); value = 1 / value) == KILLED(SIGFPE));
    EXPECT_FAULT(value = 1 / value, SIGFPE, FPE_FLTDIV);
}

CASE(a_fault_cannot_be_blocked_or_ignored) {
    on_signal(SIGSEGV, count_signal, 0);
    EXPECT(IN_CHILD(block_signal(SIGSEGV); load(bad_pointer())), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(signal(SIGSEGV, SIG_IGN); load(bad_pointer())), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(signal(SIGILL, SIG_IGN); __builtin_trap()), KILLED(SIGILL));
}

static void fault_again(int signal, siginfo_t *info, void *context) { load(bad_pointer()); }

CASE(a_fault_in_its_own_handler_is_fatal) {
    EXPECT(IN_CHILD(on_signal(SIGSEGV, fault_again, 0); load(bad_pointer())), KILLED(SIGSEGV));
}

static void open_page(int signal, siginfo_t *info, void *context) {
    MUST(mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE));
    signal_count[signal]++;
}

static void *write_through_barrier(void *unused) {
    char *page = map_private(PAGE);
    for (int i = 0; i < 200; i++) {
        MUST(mprotect(page, PAGE, PROT_READ));
        store(page + i);
        ASSERT(load(page + i) == 1);
    }
    return NULL;
}

CASE(the_instruction_runs_again_after_the_handler) {
    on_signal(SIGSEGV, open_page, 0);
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) threads[i] = start_thread(write_through_barrier, NULL);
    for (int i = 0; i < 3; i++) join_thread(threads[i]);
    EXPECT(signal_count[SIGSEGV], 600);
}

static void *frames[32];
static int frame_count;

static void unwind(int signal, siginfo_t *info, void *context) {
    frame_count = backtrace(frames, COUNT(frames));
    recover(signal, info, context);
}

static bool in_backtrace(greg_t address) {
    for (int i = 0; i < frame_count; i++)
        if (frames[i] == (void *)address) return true;
    return false;
}

CASE(backtrace_crosses_the_signal_frame) {
    on_signal(SIGSEGV, unwind, 0);
    if (!sigsetjmp(recovery, 1)) load(bad_pointer());
    EXPECT_TRUE(in_backtrace(registers[REG_RIP]));
    EXPECT_TRUE(in_backtrace((greg_t)__builtin_return_address(0)));
}

// A profiler must see the program's own address, however the syscall was entered.
CASE(backtrace_crosses_an_interrupted_syscall) {
    on_signal(SIGUSR1, unwind, 0);
    for (volatile int round = 0; round < 20; round++) {
        if (!sigsetjmp(recovery, 1)) kill(getpid(), SIGUSR1);
        ASSERT(registers[REG_RIP] - (uintptr_t)kill < 64);
        ASSERT(in_backtrace((greg_t)__builtin_return_address(0)));
    }
    RECORD(frame_count);
}
