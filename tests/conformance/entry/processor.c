// A guest's own GS base and unusual flags, across calls, clocks, signals and threads.
#include "harness.h"

#include <asm/prctl.h>
#include <sys/auxv.h>

static long block[64] = {42};

static long gs_base(void) {
    long base;
    __asm__ volatile("rdgsbase %0" : "=r"(base));
    return base;
}

static void *read_base(void *unused) { return (void *)gs_base() + (long)unused; }

CASE(a_base_that_an_instruction_sets_survives_everything) {
    NEEDS(getauxval(AT_HWCAP2) & 2);
    char byte;
    long own = gs_base(), told;
    // A base may point at memory, at none, or be zero. The sites are busy by then.
    const long bases[] = {own, (long)block, (long)bad_pointer(), 0, (long)block + 1, own};
    on_signal(SIGUSR1, count_signal, 0);
    for (size_t at = 0; at < COUNT(bases); at++) {
        __asm__ volatile("wrgsbase %0" : : "r"(bases[at]) : "memory");
        for (int round = 0; round < 100; round++) {
            ASSERT(getppid() > 0 && read(0, &byte, 1) == 0 && now_ns(CLOCK_MONOTONIC) > 0 && time(NULL) > 0);
            ASSERT(now_ns(CLOCK_THREAD_CPUTIME_ID) > 0 && raise(SIGUSR1) == 0 && gs_base() == bases[at]);
        }
        if (at == 0 || at + 1 == COUNT(bases)) continue;
        MUST(SYS(arch_prctl, ARCH_GET_GS, &told));
        EXPECT(told, bases[at]);
        EXPECT(join_thread(start_thread(read_base, NULL)), bases[at]);
    }
    EXPECT(signal_count[SIGUSR1], 100 * COUNT(bases));
}

HELPER(has_gs_base) {
    long base = 1;
    return SYS(arch_prctl, ARCH_GET_GS, &base) || base;
}

CASE(a_new_program_has_no_base) {
    EXPECT_ERR(SYS(arch_prctl, ARCH_SET_GS, 1UL << 63), EPERM);
    MUST(SYS(arch_prctl, ARCH_SET_GS, block));
    EXPECT(run_helper("has_gs_base"), 0);
}

#define WITH_FLAGS(flags, instructions)                                                                      \
    ({ unsigned long after_; long number_ = SYS_getpid;                                                        \
       __asm__ volatile("sub $128, %%rsp; pushf; pushf; or %2, (%%rsp); popf;" instructions "; pushf; pop %1;" \
                        "popf; add $128, %%rsp" : "+a"(number_), "=&d"(after_) : "b"(flags) : "rcx", "r11", "memory"); \
       after_ & (flags); })

CASE(each_flag_survives_a_call) {
    // CF, PF, AF, ZF, SF, DF, OF, NT, AC and ID.
    const int bits[] = {0, 2, 4, 6, 7, 10, 11, 14, 18, 21};
    for (int round = 0; round < 100; round++)
        for (size_t at = 0; at < COUNT(bits); at++) ASSERT(WITH_FLAGS(1L << bits[at], "mov $39, %%eax; syscall"));
}

__attribute__((naked)) static void do_nothing(__attribute__((unused)) int signal) { __asm__("ret"); }

CASE(the_alignment_check_survives_a_fault_and_raises_its_own) {
    signal(SIGTRAP, do_nothing);
    EXPECT(WITH_FLAGS(1L << 18, "int3"), 1L << 18);
    EXPECT(IN_CHILD((void)WITH_FLAGS(1L << 18, "hlt")), KILLED(SIGSEGV));
    RECORD(IN_CHILD((void)WITH_FLAGS(1L << 18, "mov 1(%%rsp), %%rcx")));
}
