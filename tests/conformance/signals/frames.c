// The signal frame, rt_sigreturn and alternate stacks.
#include "harness.h"

#include <setjmp.h>
#include <ucontext.h>

#define SS_AUTODISARM (1U << 31)
#define DIRECTION_FLAG 0x400
#define STACK_SIZE (16 * PAGE)

static void inspect(int signal, siginfo_t *info, void *argument) {
    ucontext_t *context = argument;
    greg_t *registers = context->uc_mcontext.gregs;
    struct _libc_fpstate *floats = context->uc_mcontext.fpregs;
    EXPECT(__builtin_ia32_readeflags_u64() & DIRECTION_FLAG, 0);
    EXPECT(__builtin_ia32_stmxcsr(), 0x1f80);
    EXPECT(floats->mxcsr, 0x7f80);
    EXPECT(floats->_xmm[5].element[0], 0x1234);
    EXPECT(registers[REG_RBX], 0x1234);
    EXPECT(registers[REG_RAX], 0);
    EXPECT(registers[REG_EFL] & DIRECTION_FLAG, DIRECTION_FLAG);
    EXPECT(registers[REG_CSGSFS] & 0xffff, 0x33);
    EXPECT(sigismember(&context->uc_sigmask, SIGHUP), 1);
    EXPECT(sigismember(&context->uc_sigmask, signal), 0);
    EXPECT(context->uc_link, NULL);
    RECORD(context->uc_flags);

    EXPECT((uintptr_t)context % 16, 0);
    EXPECT((char *)info - (char *)context, 304);
    EXPECT((uintptr_t)floats % 64, 0);
    struct _fpx_sw_bytes *software = (void *)((char *)floats + 464);
    EXPECT(software->magic1, FP_XSTATE_MAGIC1);
    EXPECT(*(uint32_t *)((char *)floats + software->xstate_size), FP_XSTATE_MAGIC2);
    EXPECT_TRUE((greg_t)floats + software->extended_size <= registers[REG_RSP] - 128);
}

// Raises SIGUSR1 with `value` in rbx and xmm5, and yields what they and rax hold afterwards.
struct outcome { long rax, rbx, xmm5; };

static struct outcome raise_with(long value) {
    struct outcome out = {SYS_kill, value};
    __asm__ volatile("movq %%rbx, %%xmm5; std; syscall; cld; movq %%xmm5, %2"
                     : "+a"(out.rax), "+b"(out.rbx), "=r"(out.xmm5)
                     : "D"(getpid()), "S"(SIGUSR1) : "rcx", "r11", "xmm5", "memory");
    return out;
}

CASE(the_frame_holds_the_interrupted_state) {
    on_signal(SIGUSR1, inspect, 0);
    block_signal(SIGHUP);
    __builtin_ia32_ldmxcsr(0x7f80);
    raise_with(0x1234);
    EXPECT(__builtin_ia32_stmxcsr(), 0x7f80);
}

static void edit(int signal, siginfo_t *info, void *argument) {
    ucontext_t *context = argument;
    context->uc_mcontext.gregs[REG_RBX] = 2;
    // ERESTARTSYS, which must not restart anything.
    context->uc_mcontext.gregs[REG_RAX] = -512;
    context->uc_mcontext.fpregs->_xmm[5].element[0] = 3;
    sigaddset(&context->uc_sigmask, SIGTERM);
    sigaddset(&context->uc_sigmask, SIGKILL);
}

CASE(changes_to_the_frame_take_effect) {
    on_signal(SIGUSR1, edit, SA_RESTART);
    struct outcome out = raise_with(1);
    EXPECT(out.rax, -512);
    EXPECT(out.rbx, 2);
    EXPECT(out.xmm5, 3);
    sigset_t mask;
    MUST(sigprocmask(SIG_BLOCK, NULL, &mask));
    EXPECT(sigismember(&mask, SIGTERM), 1);
    EXPECT(sigismember(&mask, SIGKILL), 0);
}

static void skip_instruction(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

CASE(sigreturn_restores_even_rcx_and_r11) {
    on_signal(SIGILL, skip_instruction, 0);
    long rcx = 5, r11;
    __asm__ volatile("mov $6, %%r11; ud2; mov %%r11, %1" : "+c"(rcx), "=r"(r11) : : "r11");
    EXPECT(rcx, 5);
    EXPECT(r11, 6);
}

static void *replacement;

static void replace_floats(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs = replacement;
}

static void break_mxcsr(int signal, siginfo_t *info, void *context) {
    ((ucontext_t *)context)->uc_mcontext.fpregs->mxcsr = -1;
}

CASE(a_frame_without_floating_point_state_resets_it) {
    on_signal(SIGUSR1, replace_floats, 0);
    EXPECT(raise_with(1).xmm5, 0);
}

CASE(a_broken_frame_is_fatal) {
    replacement = bad_pointer();
    EXPECT(IN_CHILD(on_signal(SIGUSR1, replace_floats, 0); raise(SIGUSR1)), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(__asm__ volatile("mov $0x800, %esp; mov $15, %eax; syscall")), KILLED(SIGSEGV));
    // An emulator may take any value.
    NEEDS(IN_CHILD(__builtin_ia32_ldmxcsr(-1)) == KILLED(SIGSEGV));
    EXPECT(IN_CHILD(on_signal(SIGUSR1, break_mxcsr, 0); raise(SIGUSR1)), KILLED(SIGSEGV));
}

static stack_t alternate, seen, in_frame;
static char *handler_stack;
static int change_error;

static void use_alternate(int flags) {
    alternate = (stack_t){map_private(STACK_SIZE), flags, STACK_SIZE};
    MUST(sigaltstack(&alternate, NULL));
}

static bool ran_on_alternate(void) { return (size_t)(handler_stack - (char *)alternate.ss_sp) < STACK_SIZE; }

static void look_at_stack(int signal, siginfo_t *info, void *context) {
    handler_stack = __builtin_frame_address(0);
    in_frame = ((ucontext_t *)context)->uc_stack;
    MUST(sigaltstack(NULL, &seen));
    change_error = sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) ? errno : 0;
}

CASE(sigaltstack_errors) {
    char *memory = map_private(STACK_SIZE);
    EXPECT_ERR(SYS(sigaltstack, (&(stack_t){memory, 0, 2047})), ENOMEM);
    EXPECT_ERR(SYS(sigaltstack, (&(stack_t){memory, 4, STACK_SIZE})), EINVAL);
    EXPECT_ERR(SYS(sigaltstack, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(sigaltstack, NULL, bad_pointer()), EFAULT);
    EXPECT(SYS(sigaltstack, (&(stack_t){memory, SS_ONSTACK, STACK_SIZE})), 0);
    EXPECT(SYS(sigaltstack, (&(stack_t){memory, SS_DISABLE, 1}), &seen), 0);
    EXPECT_TRUE(seen.ss_sp == memory && seen.ss_flags == 0 && seen.ss_size == STACK_SIZE);
    EXPECT(sigaltstack(NULL, &seen), 0);
    EXPECT_TRUE(seen.ss_sp == NULL && seen.ss_flags == SS_DISABLE && seen.ss_size == 0);
}

CASE(only_sa_onstack_uses_the_alternate_stack) {
    use_alternate(0);
    on_signal(SIGUSR1, look_at_stack, 0);
    raise(SIGUSR1);
    EXPECT_TRUE(!ran_on_alternate());
    EXPECT(change_error, 0);
    // Returning from the handler has put the stack back.
    on_signal(SIGUSR1, look_at_stack, SA_ONSTACK);
    raise(SIGUSR1);
    EXPECT_TRUE(ran_on_alternate());
    EXPECT(seen.ss_flags, SS_ONSTACK);
    EXPECT(change_error, EPERM);
    EXPECT_TRUE(in_frame.ss_sp == alternate.ss_sp && in_frame.ss_size == STACK_SIZE);
    EXPECT(in_frame.ss_flags, 0);
}

CASE(ss_autodisarm) {
    use_alternate(SS_AUTODISARM);
    on_signal(SIGUSR1, look_at_stack, SA_ONSTACK);
    raise(SIGUSR1);
    EXPECT_TRUE(ran_on_alternate());
    EXPECT(seen.ss_flags, SS_DISABLE);
    EXPECT(change_error, 0);
    MUST(sigaltstack(NULL, &seen));
    EXPECT((unsigned)seen.ss_flags, SS_AUTODISARM);
}

static void raise_nested(int signal, siginfo_t *info, void *context) {
    raise(SIGUSR1);
    EXPECT_TRUE(ran_on_alternate() && handler_stack < (char *)__builtin_frame_address(0));
}

CASE(a_nested_handler_continues_on_the_alternate_stack) {
    use_alternate(0);
    on_signal(SIGUSR1, look_at_stack, SA_ONSTACK);
    on_signal(SIGUSR2, raise_nested, SA_ONSTACK);
    raise(SIGUSR2);
}

static sigjmp_buf recovery;

static void recover(int signal, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

__attribute__((noinline)) static int overflow(long depth) {
    volatile char frame[500];
    frame[0] = 1;
    return depth < 0 ? 0 : overflow(depth + 1) + frame[0];
}

static void *survive_overflows(void *unused) {
    MUST(sigaltstack(NULL, &seen));
    EXPECT(seen.ss_flags, SS_DISABLE);
    use_alternate(0);
    for (volatile int round = 0; round < 2; round++)
        if (sigsetjmp(recovery, 1)) note("recovered");
        else overflow(0);
    return NULL;
}

CASE(a_stack_overflow_needs_an_alternate_stack) {
    MUST(setrlimit(RLIMIT_STACK, &(struct rlimit){8 << 20, 8 << 20}));
    on_signal(SIGSEGV, recover, SA_ONSTACK);
    EXPECT(IN_CHILD(overflow(0)), KILLED(SIGSEGV));
    survive_overflows(NULL);
    join_thread(start_thread(survive_overflows, NULL));
}

CASE(a_frame_that_cannot_be_written_raises_sigsegv) {
    use_alternate(0);
    MUST(mprotect(alternate.ss_sp, STACK_SIZE, PROT_READ));
    on_signal(SIGUSR1, count_signal, SA_ONSTACK);
    on_signal(SIGSEGV, count_signal, 0);
    raise(SIGUSR1);
    EXPECT(signal_count[SIGUSR1], 0);
    EXPECT(signal_count[SIGSEGV], 1);
}
