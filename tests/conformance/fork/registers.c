// A child starts with its parent's registers.
#include "streams.h"

#include <asm/prctl.h>
#include <xmmintrin.h>

#define EACH_16(text) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" text "\n.endr\n"
#define VECTORS                                                                                  \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
#define ACROSS_FORK(load, store)                                                  \
    __asm__ volatile(load "syscall\n" store : "+a"(result) : "D"(before), "S"(after) \
                     : "rcx", "r11", "memory", VECTORS)
#define HIGH_16(text) ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" text "\n.endr\n"
#define EACH_32(text) EACH_16(text) HIGH_16(text)

// Uses the widest registers that the processor has.
CASE(vector_registers) {
    unsigned char *before = pattern(PAGE), *after = map_private(PAGE);
    long result = SYS_fork;
    size_t len;
    if (__builtin_cpu_supports("avx512f")) {
        ACROSS_FORK(EACH_32("vmovdqu64 64*\\n(%1), %%zmm\\n"), EACH_32("vmovdqu64 %%zmm\\n, 64*\\n(%2)"));
        len = 32 * 64;
    } else if (__builtin_cpu_supports("avx")) {
        ACROSS_FORK(EACH_16("vmovdqu 32*\\n(%1), %%ymm\\n"), EACH_16("vmovdqu %%ymm\\n, 32*\\n(%2)"));
        len = 16 * 32;
    } else {
        ACROSS_FORK(EACH_16("movdqu 16*\\n(%1), %%xmm\\n"), EACH_16("movdqu %%xmm\\n, 16*\\n(%2)"));
        len = 16 * 16;
    }
    ASSERT(result >= 0);
    if (result) EXPECT(wait_status(result), 0);
    EXPECT_MEM(after, before, len);
}

CASE(general_registers_and_carry) {
    uint64_t *before = (uint64_t *)pattern(PAGE), *after = map_private(PAGE);
    long result = SYS_fork;
    bool carry;
    __asm__ volatile(".irp n,8,9,10,12,13,14,15\n mov 8*\\n(%2), %%r\\n\n.endr\n"
                     "stc; syscall\n"
                     ".irp n,8,9,10,12,13,14,15\n mov %%r\\n, 8*\\n(%3)\n.endr\n"
                     : "+a"(result), "=@ccc"(carry) : "D"(before), "S"(after)
                     : "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory");
    ASSERT(result >= 0);
    if (result) EXPECT(wait_status(result), 0);
    EXPECT(carry, true);
    EXPECT_MEM(after + 8, before + 8, 3 * 8);
    EXPECT_MEM(after + 12, before + 12, 4 * 8);
}

CASE(rounding_modes) {
    uint16_t control = 0x0f7f;
    __asm__ volatile("fldcw %0" : : "m"(control));
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    EXPECT(IN_CHILD({
        __asm__ volatile("fnstcw %0" : "=m"(control));
        EXPECT(control, 0x0f7f);
        EXPECT(_MM_GET_ROUNDING_MODE(), _MM_ROUND_UP);
    }), 0);
}

CASE(gs_base) {
    MUST(SYS(arch_prctl, ARCH_SET_GS, 0x123000));
    EXPECT(IN_CHILD({
        long base;
        MUST(SYS(arch_prctl, ARCH_GET_GS, &base));
        EXPECT(base, 0x123000);
    }), 0);
}
