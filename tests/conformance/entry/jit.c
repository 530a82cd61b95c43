// Code that is written, rewritten, moved and shared while the program runs.
#include "code.h"

CASE(rewritten_in_rwx_pages) {
    unsigned char *code = map_code(PAGE, RWX);
    for (int round = 0; round < 3; round++) {
        emit_call(code, SYS_getppid);
        EXPECT_TRUE(always_returns(code, getppid()));
        emit_call(code, SYS_getpid);
        EXPECT_TRUE(always_returns(code, getpid()));
    }
}

CASE(one_byte_rewritten_in_rwx_pages) {
    unsigned char *code = map_code(PAGE, RWX);
    emit_call(code, SYS_getppid);
    EXPECT_TRUE(always_returns(code, getppid()));
    code[1] = SYS_getpid;
    EXPECT_TRUE(always_returns(code, getpid()));
}

static void rewrite_under_w_xor_x(unsigned char *code) {
    void *page = (void *)((uintptr_t)code & -PAGE);
    EXPECT_TRUE(always_returns(code, getppid()));
    MUST(mprotect(page, PAGE, RW));
    code[1] = SYS_getpid;
    MUST(mprotect(page, PAGE, RX));
    EXPECT_TRUE(always_returns(code, getpid()));
    MUST(mprotect(page, PAGE, RW));
    // mov eax, 7; nop; nop; ret
    memcpy(code, "\xb8\x07\0\0\0\x90\x90\xc3", CALL_SIZE);
    MUST(mprotect(page, PAGE, RX));
    EXPECT_TRUE(always_returns(code, 7));
}

static unsigned char *sealed_call(int number) {
    unsigned char *code = map_code(PAGE, RW);
    emit_call(code, number);
    MUST(mprotect(code, PAGE, RX));
    return code;
}

static int file_with_call(const char *name, int number) {
    char code[CALL_SIZE];
    emit_call(code, number);
    int fd = open_with(name, "");
    MUST(write(fd, code, sizeof code));
    return fd;
}

static unsigned char *mapped_call(int number, int flags) {
    return MUST(mmap(NULL, PAGE, RX, flags, file_with_call("code", number), 0));
}

CASE(rewritten_under_w_xor_x) { rewrite_under_w_xor_x(sealed_call(SYS_getppid)); }

CASE(rewritten_in_a_private_file_mapping) { rewrite_under_w_xor_x(mapped_call(SYS_getppid, MAP_PRIVATE)); }

CASE(copied_after_it_ran) {
    unsigned char *code = sealed_call(SYS_getppid);
    EXPECT_TRUE(always_returns(code, getppid()));
    unsigned char *copy = memcpy(map_code(PAGE, RWX) + 100, code, CALL_SIZE);
    MUST(munmap(code, PAGE));
    EXPECT_TRUE(always_returns(copy, getppid()));
}

CASE(moved_by_mremap) {
    unsigned char *kinds[] = {sealed_call(SYS_getppid), mapped_call(SYS_getppid, MAP_PRIVATE)};
    for (size_t i = 0; i < COUNT(kinds); i++) {
        EXPECT_TRUE(always_returns(kinds[i], getppid()));
        void *moved = MUST(mremap(kinds[i], PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_private(PAGE)));
        EXPECT_TRUE(always_returns(moved, getppid()));
    }
}

CASE(replaced_by_another_mapping) {
    int files[] = {file_with_call("a", SYS_getppid), file_with_call("b", SYS_getpid)};
    void *code = map_private(PAGE);
    for (int round = 0; round < 100; round++) {
        MUST(mmap(code, PAGE, RX, MAP_PRIVATE | MAP_FIXED, files[round % 2], 0));
        ASSERT(always_returns(code, round % 2 ? getpid() : getppid()));
    }
    note("each mapping ran its own code");
}

CASE(discarded_by_madvise) {
    unsigned char *code = mapped_call(SYS_getppid, MAP_PRIVATE);
    EXPECT_TRUE(always_returns(code, getppid()));
    MUST(madvise(code, PAGE, MADV_DONTNEED));
    EXPECT_TRUE(always_returns(code, getppid()));
}

CASE(stays_read_only_after_it_ran) {
    unsigned char *code = mapped_call(SYS_getppid, MAP_PRIVATE);
    EXPECT_TRUE(always_returns(code, getppid()));
    EXPECT_ERR(SYS(getcwd, code + 100, 1000), EFAULT);
    EXPECT(IN_CHILD(*(volatile char *)code = 0), KILLED(SIGSEGV));
}

CASE(runs_in_a_forked_child) {
    unsigned char *code = mapped_call(SYS_getpid, MAP_PRIVATE);
    EXPECT_TRUE(always_returns(code, getpid()));
    EXPECT(IN_CHILD(EXPECT_TRUE(always_returns(code, getpid()))), EXITED(0));
}

CASE(a_shared_file_mapping_is_never_modified) {
    char want[CALL_SIZE];
    emit_call(want, SYS_getppid);
    unsigned char *code = mapped_call(SYS_getppid, MAP_SHARED);
    EXPECT_TRUE(always_returns(code, getppid()));
    EXPECT_MEM(code, want, CALL_SIZE);
    EXPECT_MEM(read_file("code"), want, CALL_SIZE);
}

CASE(a_shared_anonymous_mapping_is_never_modified) {
    char want[CALL_SIZE];
    emit_call(want, SYS_getppid);
    unsigned char *code = memcpy(map_shared(PAGE), want, CALL_SIZE);
    MUST(mprotect(code, PAGE, RX));
    EXPECT_TRUE(always_returns(code, getppid()));
    EXPECT_MEM(code, want, CALL_SIZE);
}

CASE(rewritten_through_a_second_view) {
    unsigned char *code = mapped_call(SYS_getppid, MAP_SHARED);
    unsigned char *view = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, MUST(open("code", O_RDWR)), 0));
    EXPECT_TRUE(always_returns(code, getppid()));
    view[1] = SYS_getpid;
    EXPECT_TRUE(always_returns(code, getpid()));
}
