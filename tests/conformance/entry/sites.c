// Syscall instructions with neighbours that make them hard to rewrite. Each shape is a
// position-independent function that returns the parent's pid, whether its argument is 0 or 1.
#include "code.h"

// Runs the shape in the program's text, in anonymous pages and in a mapped file.
static void run_everywhere(const char *start, const char *end) {
    EXPECT_TRUE(always_returns(start, getppid()));

    // The copy comes from the file, in case running the text has changed it.
    extern const char __ehdr_start[];
    char pristine[128];
    ASSERT(end - start <= (long)sizeof pristine);
    MUST(pread(MUST(open(self_path(), O_RDONLY)), pristine, end - start, start - __ehdr_start));

    unsigned char *anonymous = memcpy(map_code(PAGE, RW), pristine, end - start);
    MUST(mprotect(anonymous, PAGE, RX));
    EXPECT_TRUE(always_returns(anonymous, getppid()));

    int fd = open_with("code", "");
    MUST(write(fd, pristine, end - start));
    void *in_file = MUST(mmap(NULL, PAGE, RX, MAP_PRIVATE, fd, 0));
    EXPECT_TRUE(always_returns(in_file, getppid()));
}

// 110 is getppid, and 39 is getpid.
#define SHAPE(name, code)                                                         \
    __asm__(".pushsection .text; " #name "_start: " code "; " #name "_end: .popsection"); \
    CASE(name) {                                                                  \
        extern const char name##_start[], name##_end[];                           \
        run_everywhere(name##_start, name##_end);                                 \
    }

SHAPE(after_mov_eax, "mov $110, %eax; syscall; ret")
SHAPE(after_mov_rax, "movq $110, %rax; syscall; ret")
SHAPE(as_in_libc, "mov $110, %eax; syscall; cmp $-4096, %rax; ja 1f; ret; 1: ud2")
// The last five bytes before the syscall read as `mov eax, 39`.
SHAPE(after_mov_r8d, "xor %r8d, %r8d; mov $110, %eax; mov $39, %r8d; syscall; lea -39(%rax,%r8), %rax; ret")
SHAPE(after_an_immediate_that_looks_like_mov,
      "mov $110, %eax; movabs $0x27b8000000, %rdx; syscall; shr $24, %rdx; lea -0x27b8(%rax,%rdx), %rax; ret")
SHAPE(after_a_displacement_that_looks_like_mov,
      "mov $110, %eax; movl $39, -0x48(%rsp); syscall; add -0x48(%rsp), %eax; sub $39, %eax; ret")
SHAPE(between_short_instructions, "push $110; pop %rax; syscall; push %rax; pop %rax; ret")
SHAPE(with_a_jump_to_the_next_instruction,
      "mov $110, %eax; syscall; 1: xchg %rax, %rdx; xchg %rax, %rdx; nop; dec %edi; jz 1b; ret")
SHAPE(with_a_jump_to_the_second_next_instruction,
      "push $110; pop %rax; syscall; nop; 1: nop; nop; nop; nop; dec %edi; jz 1b; ret")
SHAPE(with_an_indirect_jump_to_the_next_instruction,
      "lea 1f(%rip), %rsi; push $110; pop %rax; syscall; 1: cmp $-4096, %rax; dec %edi; jnz 2f; jmp *%rsi; 2: ret")
SHAPE(with_a_jump_to_the_syscall_itself,
      "mov $39, %eax; 1: syscall; btc $1, %edi; jc 2f; mov $110, %eax; jmp 1b; 2: ret")
SHAPE(as_the_first_instruction_of_a_function, "mov $110, %eax; call 1f; ret; 1: syscall; ret")
SHAPE(before_another_function, "call 1f; syscall; ret; 1: mov $110, %eax; ret")
SHAPE(before_a_call, "push $110; pop %rax; syscall; call 1f; 2: ret; 1: lea 2b(%rip), %rdx; add (%rsp), %rax; sub %rdx, %rax; ret")
// sched_yield returns 0, and so the second call is read(-1).
SHAPE(twice_in_a_row, "mov $-1, %edi; mov $24, %eax; syscall; syscall; add $119, %eax; syscall; ret")
SHAPE(between_rip_relative_instructions, "mov 1f(%rip), %eax; syscall; add 1f(%rip), %eax; sub $110, %eax; ret; 1: .long 110")
SHAPE(before_a_branch_on_older_flags, "push $110; pop %rax; stc; syscall; {disp32} jc 1f; ud2; 1: ret")
SHAPE(before_data, "push $110; pop %rax; syscall; jmp 2f; 1: .long 7; 2: add 1b(%rip), %eax; sub $7, %eax; ret")
SHAPE(with_a_prefix, "mov $110, %eax; .byte 0x48; syscall; ret")
// The same bytes run as a syscall, and as the operand of a mov.
SHAPE(inside_another_instruction,
      "mov $110, %eax; call 1f+1; 1: mov $0x90c3050f, %edx; sub $0x90c3050f, %edx; add %rdx, %rax; ret")
SHAPE(without_a_stack, "mov %rsp, %rdx; xor %esp, %esp; mov $110, %eax; syscall; mov %rdx, %rsp; ret")
SHAPE(with_a_misaligned_stack, "dec %rsp; mov $110, %eax; syscall; inc %rsp; ret")

CASE(across_a_page_boundary) {
    for (int in_first_page = 1; in_first_page < CALL_SIZE; in_first_page++) {
        int fd = open_with("code", "");
        char code[CALL_SIZE];
        emit_call(code, SYS_getppid);
        MUST(pwrite(fd, code, sizeof code, PAGE - in_first_page));
        char *pages = MUST(mmap(NULL, 2 * PAGE, RX, MAP_PRIVATE, fd, 0));
        EXPECT_TRUE(always_returns(pages + PAGE - in_first_page, getppid()));
        MUST(unlink("code"));
    }
}

CASE(across_a_cache_line) {
    int fd = open_with("code", "");
    char code[CALL_SIZE];
    emit_call(code, SYS_getppid);
    for (int i = 1; i < 16; i++) MUST(pwrite(fd, code, sizeof code, i * 63));
    char *page = MUST(mmap(NULL, PAGE, RX, MAP_PRIVATE, fd, 0));
    for (int i = 1; i < 16; i++) EXPECT_TRUE(always_returns(page + i * 63, getppid()));
}

CASE(at_the_edges_of_a_mapping) {
    unsigned char *page = map_code(3 * PAGE, RW) + PAGE;
    memcpy(page, "\x0f\x05\xc3", 3);
    // mov eax, 110; jmp page
    memcpy(page + 16, "\xb8\x6e\0\0\0\xeb\xe9", 7);
    emit_call(page + PAGE - CALL_SIZE, SYS_getppid);
    MUST(munmap(page - PAGE, PAGE));
    MUST(munmap(page + PAGE, PAGE));
    MUST(mprotect(page, PAGE, RX));
    EXPECT_TRUE(always_returns(page + 16, getppid()));
    EXPECT_TRUE(always_returns(page + PAGE - CALL_SIZE, getppid()));
}

CASE(in_pages_that_cannot_be_read) {
    unsigned char *page = map_code(PAGE, RW);
    emit_call(page, SYS_getppid);
    MUST(mprotect(page, PAGE, PROT_EXEC));
    EXPECT_TRUE(always_returns(page, getppid()));
}

CASE(far_from_all_other_code) {
    int fd = open_with("code", "");
    char code[CALL_SIZE];
    emit_call(code, SYS_getppid);
    MUST(write(fd, code, sizeof code));
    // Nothing is free within reach of a 32-bit jump.
    size_t reach = 3UL << 30;
    unsigned char *middle = map_code(2 * reach, PROT_NONE) + reach;
    MUST(mmap(middle, PAGE, RX, MAP_PRIVATE | MAP_FIXED, fd, 0));
    EXPECT_TRUE(always_returns(middle, getppid()));
}

enum { RACERS = 4, FRESH_SITES = 400, SITE_SPACING = 13 };
static char *fresh;
static pthread_barrier_t start_line;

static void *race_through_sites(void *unused) {
    for (int i = 0; i < FRESH_SITES; i++) {
        if (i % 8 == 0) pthread_barrier_wait(&start_line);
        for (int again = 0; again < 8; again++) ASSERT(((long (*)(void))(fresh + i * SITE_SPACING))() == gettid());
    }
    return NULL;
}

CASE(reached_by_many_threads_at_once) {
    static char code[FRESH_SITES * SITE_SPACING];
    memset(code, 0xcc, sizeof code);
    for (int i = 0; i < FRESH_SITES; i++) emit_call(code + i * SITE_SPACING, SYS_gettid);
    int fd = open_with("code", "");
    MUST(write(fd, code, sizeof code));
    fresh = MUST(mmap(NULL, sizeof code, RX, MAP_PRIVATE, fd, 0));
    pthread_barrier_init(&start_line, NULL, RACERS);
    pthread_t threads[RACERS];
    for (int i = 0; i < RACERS; i++) threads[i] = start_thread(race_through_sites, NULL);
    for (int i = 0; i < RACERS; i++) EXPECT(join_thread(threads[i]), NULL);
}
