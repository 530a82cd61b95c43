// Syscall numbers, the upper halves of arguments, and the segment bases.
#include "harness.h"

#include <asm/prctl.h>

CASE(unknown_numbers_give_enosys) {
    EXPECT_ERR(syscall(-1), ENOSYS);
    EXPECT_ERR(syscall(400), ENOSYS);
    EXPECT_ERR(syscall(1023), ENOSYS);
    EXPECT_ERR(syscall(INT_MAX), ENOSYS);
    EXPECT_ERR(syscall(0x10000 + SYS_getpid), ENOSYS);
    EXPECT_ERR(SYS(afs_syscall), ENOSYS);
}

CASE(the_number_is_32_bits_wide) { EXPECT(syscall((1L << 32) + SYS_getpid), getpid()); }

CASE(int_arguments_ignore_their_upper_half) {
    long noise = 0x5a5a5a5aL << 32;
    int fd = open_with("file", "text");
    EXPECT(SYS(lseek, noise | fd, 0, noise | SEEK_END), 4);
    EXPECT_OK(SYS(openat, (uint32_t)AT_FDCWD, "file", noise | O_RDONLY));
    EXPECT(SYS(kill, noise | getpid(), noise), 0);
    EXPECT(SYS(close, noise | fd), 0);
}

CASE(pointers_outside_user_space_give_efault) {
    EXPECT_ERR(SYS(uname, NULL), EFAULT);
    EXPECT_ERR(SYS(uname, -1L), EFAULT);
    EXPECT_ERR(SYS(uname, 1UL << 63), EFAULT);
    EXPECT_ERR(SYS(uname, 0xffff800000000000), EFAULT);
    EXPECT_ERR(SYS(uname, before_guard(100)), EFAULT);
    EXPECT_ERR(SYS(open, 1UL << 63, O_RDONLY), EFAULT);
}

CASE(bad_pointers_give_efault_whatever_happens_to_sigsegv) {
    signal(SIGSEGV, SIG_IGN);
    EXPECT_ERR(SYS(uname, bad_pointer()), EFAULT);
    on_signal(SIGSEGV, count_signal, 0);
    EXPECT_ERR(SYS(uname, bad_pointer()), EFAULT);
    block_signal(SIGSEGV);
    EXPECT_ERR(SYS(uname, bad_pointer()), EFAULT);
    unblock_signal(SIGSEGV);
    EXPECT(signal_count[SIGSEGV], 0);
}

CASE(a_pointer_past_the_end_of_a_mapped_file_gives_efault) {
    char *pages = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, open_with("file", "x"), 0));
    EXPECT_ERR(SYS(uname, pages + PAGE), EFAULT);
    EXPECT_ERR(SYS(open, pages + PAGE, O_RDONLY), EFAULT);
}

static long raw(long number, long first, long second) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
    return number;
}

static long at_fs(void) {
    long value;
    __asm__ volatile("mov %%fs:0, %0" : "=r"(value));
    return value;
}

static long at_gs(void) {
    long value;
    __asm__ volatile("mov %%gs:0, %0" : "=r"(value));
    return value;
}

static long block[8] = {42};

__attribute__((no_stack_protector)) static bool survives_with_another_fs(bool by_instruction) {
    long home = at_fs(), seen = 0;
    bool intact = true;
    if (by_instruction) __asm__ volatile("wrfsbase %0" : : "r"(block) : "memory");
    else raw(SYS_arch_prctl, ARCH_SET_FS, (long)block);
    for (int i = 0; i < 20; i++) {
        raw(SYS_arch_prctl, ARCH_GET_FS, (long)&seen);
        intact &= seen == (long)block && at_fs() == 42;
    }
    raw(SYS_arch_prctl, ARCH_SET_FS, 0);
    intact &= raw(SYS_getpid, 0, 0) > 0;
    raw(SYS_arch_prctl, ARCH_SET_FS, home);
    return intact;
}

CASE(fs_base_set_by_arch_prctl) { EXPECT_TRUE(survives_with_another_fs(false)); }

CASE(fs_base_set_by_wrfsbase) { EXPECT_TRUE(survives_with_another_fs(true)); }

CASE(gs_base) {
    long base = 1;
    EXPECT(SYS(arch_prctl, ARCH_GET_GS, &base), 0);
    EXPECT(base, 0);
    EXPECT(SYS(arch_prctl, ARCH_SET_GS, block), 0);
    EXPECT(SYS(arch_prctl, ARCH_GET_GS, &base), 0);
    EXPECT(base, block);
    EXPECT(at_gs(), 42);
}

CASE(arch_prctl_errors) {
    EXPECT_ERR(SYS(arch_prctl, 0x999, 0), EINVAL);
    EXPECT_ERR(SYS(arch_prctl, ARCH_GET_FS, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(arch_prctl, ARCH_SET_FS, 1UL << 63), EPERM);
}
