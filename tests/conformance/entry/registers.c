// A syscall changes rax, rcx and r11, and nothing else. Each case uses its sites for the first time
// and then many times more, since an implementation may treat the two differently.
#include "harness.h"

#include <asm/prctl.h>
#include <cpuid.h>
#include <linux/futex.h>
#include <poll.h>
#include <sys/utsname.h>

enum { RAX, RBX, RCX, RDX, RSI, RDI, RBP, R8, R9, R10, R11, R12, R13, R14, R15, RSP, GENERAL };
// CF, PF, AF, ZF, SF, DF, OF and ID.
#define FLAG_BITS 0x200cd5UL
#define ROUNDS 80

// The assembly below knows these offsets.
struct state {
    uint64_t general[GENERAL];
    uint64_t red_zone[16];
    uint64_t flags;
    _Alignas(64) unsigned char xsave[4096];
};
_Static_assert(offsetof(struct state, xsave) == 320, "layout");
struct state before, after, callers;
// x87, SSE, AVX and AVX-512, as far as this machine has them.
uint32_t components;

__asm__(".macro vectors op, area\n"
        "  mov components(%rip), %eax; mov $0, %edx; \\op \\area+320(%rip)\n"
        ".endm\n"
        ".macro probe name, number\n"
        ".pushsection .text.sites, \"ax\"\n"
        "\\name:\n"
        "  .irp r,rbx,rbp,r12,r13,r14,r15; push %\\r; .endr\n"
        "  vectors xsave64, callers; vectors xrstor64, before\n"
        "  pushq before+256(%rip); popfq\n"
        "  mov %rsp, before+120(%rip)\n"
        "  .set i, 0; .rept 16; mov before+128+i(%rip), %rax; mov %rax, i-128(%rsp); .set i, i+8; .endr\n"
        "  .set i, 0; .irp r,rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15\n"
        "    mov before+i(%rip), %\\r; .set i, i+8\n"
        "  .endr\n"
        "  .ifnb \\number; mov $\\number, %eax; .endif\n"
        "  syscall\n"
        "\\name\\()_return:\n"
        "  .set i, 0; .irp r,rax,rbx,rcx,rdx,rsi,rdi,rbp,r8,r9,r10,r11,r12,r13,r14,r15,rsp\n"
        "    mov %\\r, after+i(%rip); .set i, i+8\n"
        "  .endr\n"
        "  .set i, 0; .rept 16; mov i-128(%rsp), %rax; mov %rax, after+128+i(%rip); .set i, i+8; .endr\n"
        "  pushfq; popq after+256(%rip); cld\n"
        "  vectors xsave64, after; vectors xrstor64, callers\n"
        "  .irp r,r15,r14,r13,r12,rbp,rbx; pop %\\r; .endr\n"
        "  ret\n"
        ".popsection\n"
        ".endm\n"
        "probe any_number\n");
void any_number(void);

static void scramble(void *bytes, size_t len) {
    static uint64_t seed = 1;
    for (unsigned char *byte = bytes; len--; byte++) *byte = (seed = seed * 6364136223846793005 + 1) >> 56;
}

// The place in an XSAVE area of a component past SSE.
static struct { unsigned size, offset; } extended[8];

static void find_components(void) {
    unsigned low, unused;
    __asm__("xgetbv" : "=a"(low), "=d"(unused) : "c"(0));
    components = low & 0xe7;
    for (int i = 2; i < 8; i++)
        if (components >> i & 1) __cpuid_count(13, i, extended[i].size, extended[i].offset, unused, unused);
}

static void choose_state(int round) {
    if (!components) find_components();
    memset(&before, 0, sizeof before);
    memset(&after, 0, sizeof after);
    scramble(&before, offsetof(struct state, xsave));
    before.flags = (before.flags & FLAG_BITS) | 0x202;

    struct _libc_fpstate *legacy = (void *)before.xsave;
    legacy->cwd = 0x37f | (round & 3) << 10;
    legacy->ftw = 0xff;
    legacy->mxcsr = 0x1f80 | (round & 7) << 13 | (round & 0x3f);
    for (int i = 0; i < 8; i++) scramble(&legacy->_st[i], 10);
    scramble(legacy->_xmm, sizeof legacy->_xmm);
    for (int i = 2; i < 8; i++) scramble(before.xsave + extended[i].offset, extended[i].size);
    // Processors without AVX512BW keep only 16 bits of each mask register.
    if (!__builtin_cpu_supports("avx512bw"))
        for (unsigned i = 0; i < extended[5].size; i++)
            if (i % 8 >= 2) before.xsave[extended[5].offset + i] = 0;
    memcpy(before.xsave + 512, &components, sizeof components);
}

// The first part of the state that the call has changed.
static const char *damage(void) {
    static const char *names[] = {"rax", "rbx", "rcx", "rdx", "rsi", "rdi", "rbp", "r8",
                                  "r9",  "r10", "r11", "r12", "r13", "r14", "r15", "rsp"};
    static const char *parts[8] = {[2] = "ymm0-15", [5] = "k0-7", "zmm0-15", "zmm16-31"};
    for (int i = 0; i < GENERAL; i++)
        if (i != RAX && i != RCX && i != R11 && before.general[i] != after.general[i]) return names[i];
    if ((before.flags ^ after.flags) & FLAG_BITS) return "flags";
    if (memcmp(before.red_zone, after.red_zone, sizeof before.red_zone)) return "red zone";

    struct _libc_fpstate *old = (void *)before.xsave, *new = (void *)after.xsave;
    if (old->cwd != new->cwd || old->swd != new->swd || old->ftw != new->ftw) return "x87 control";
    for (int i = 0; i < 8; i++)
        if (memcmp(&old->_st[i], &new->_st[i], 10)) return "st0-7";
    if (old->mxcsr != new->mxcsr) return "mxcsr";
    if (memcmp(old->_xmm, new->_xmm, sizeof old->_xmm)) return "xmm0-15";
    for (int i = 2; i < 8; i++)
        if (memcmp(before.xsave + extended[i].offset, after.xsave + extended[i].offset, extended[i].size))
            return parts[i];
    return NULL;
}

// Registers past the `count` arguments hold noise. Returns the raw result.
static long call_at(void (*site)(void), int round, long number, const long *args, size_t count) {
    static const int order[] = {RDI, RSI, RDX, R10, R8, R9};
    choose_state(round);
    before.general[RAX] = number;
    for (size_t i = 0; i < count; i++) before.general[order[i]] = args[i];
    site();
    if (damage()) {
        note("syscall %ld, round %d", number, round);
        EXPECT_STR(damage(), "intact");
        finish();
    }
    return after.general[RAX];
}

// Makes the call at a site of its own that follows `mov eax, imm32`, and at the shared site.
#define SURVIVES(name, check, ...) SURVIVES_(__COUNTER__, name, SYS_##name, check, __VA_ARGS__)
#define SURVIVES_(...) SURVIVES__(__VA_ARGS__)
#define SURVIVES__(id, name, number, check, ...)                                                \
    do {                                                                                        \
        extern void site##id(void);                                                             \
        __asm__("probe site" #id ", " #number);                                                 \
        for (int round = 0; round < ROUNDS; round++) {                                          \
            long args[] = {__VA_ARGS__};                                                        \
            long result = call_at(round % 2 ? any_number : site##id, round / 2, number, args, COUNT(args)); \
            ASSERT(check);                                                                      \
        }                                                                                       \
        note("the state survives " #name);                                                      \
    } while (0)

static char buffer[65536];

CASE(across_simple_calls) {
    struct utsname names;
    struct timespec now;
    SURVIVES(getpid, result == getpid());
    SURVIVES(getppid, result == getppid());
    SURVIVES(gettid, result == gettid());
    SURVIVES(getuid, result == getuid());
    SURVIVES(sched_yield, result == 0);
    SURVIVES(uname, result == 0, (long)&names);
    SURVIVES(clock_gettime, result == 0, CLOCK_MONOTONIC, (long)&now);
    SURVIVES(getrandom, result == 256, (long)buffer, 256, 0);
    SURVIVES(getcwd, result > 0, (long)buffer, sizeof buffer);
    RECORD(components);
}

CASE(across_file_calls) {
    int fd = open_with("file", "text");
    struct stat status;
    SURVIVES(pwrite64, result == sizeof buffer, fd, (long)buffer, sizeof buffer, 0);
    SURVIVES(pread64, result == sizeof buffer, fd, (long)buffer, sizeof buffer, 0);
    SURVIVES(read, result == 100, fd, (long)buffer, 100);
    SURVIVES(write, result == 100, fd, (long)buffer, 100);
    SURVIVES(lseek, result == 7, fd, 7, SEEK_SET);
    SURVIVES(fstat, result == 0, fd, (long)&status);
    SURVIVES(newfstatat, result == 0, AT_FDCWD, (long)"././file", (long)&status, 0);
    SURVIVES(openat, close(result) == 0, AT_FDCWD, (long)"file", O_RDONLY);
    SURVIVES(openat, close(result) == 0, AT_FDCWD, (long)"/proc/self/maps", O_RDONLY);
    SURVIVES(close, result == 0, dup(fd));
    SURVIVES(readlink, result > 0, (long)"/proc/self/exe", (long)buffer, sizeof buffer);
}

CASE(across_memory_calls) {
    void *page = map_private(PAGE);
    SURVIVES(mmap, munmap((void *)result, PAGE) == 0, 0, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    SURVIVES(munmap, result == 0, (long)map_private(PAGE), PAGE);
    SURVIVES(mprotect, result == 0, (long)page, PAGE, round % 3);
    SURVIVES(madvise, result == 0, (long)page, PAGE, MADV_DONTNEED);
    SURVIVES(brk, result > 0, 0);
}

CASE(across_blocking_calls) {
    struct timespec brief = {0, 1000};
    int word = 0;
    SURVIVES(nanosleep, result == 0, (long)&brief, 0);
    SURVIVES(futex, result == -ETIMEDOUT, (long)&word, FUTEX_WAIT_PRIVATE, 0, (long)&brief);
    SURVIVES(futex, result == 0, (long)&word, FUTEX_WAKE_PRIVATE, 1);
    SURVIVES(poll, result == 0, 0, 0, 0);
}

CASE(across_failing_calls) {
    SURVIVES(close, result == -EBADF, -1);
    SURVIVES(uname, result == -EFAULT, (long)bad_pointer());
    SURVIVES(openat, result == -EFAULT, AT_FDCWD, (long)bad_pointer(), O_RDONLY);
    SURVIVES(openat, result == -ENOENT, AT_FDCWD, (long)"missing", O_RDONLY);
    SURVIVES(tuxcall, result == -ENOSYS);
}

// The child goes through the same comparison, and fails if it finds damage.
static bool both_sides_return(long result) {
    if (result == 0) finish();
    return wait_status(result) == EXITED(0);
}

CASE(across_fork) { SURVIVES(fork, both_sides_return(result)); }

// Leaves every register that it may in a state that the interrupted code cannot use.
static void vandal(int signal, siginfo_t *info, void *context) {
    __asm__ volatile("fninit; .irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; pxor %xmm\\n, %xmm\\n; .endr");
    if (components & 4) __asm__ volatile("vzeroall");
    if (components & 0x80) __asm__ volatile("vpxord %zmm16, %zmm16, %zmm16; kxorw %k1, %k1, %k1");
    signal_count[signal]++;
}

CASE(across_signal_handlers) {
    on_signal(SIGUSR1, vandal, 0);
    SURVIVES(tgkill, result == 0, getpid(), gettid(), SIGUSR1);
    sigset_t none, set = block_signal(SIGUSR1);
    sigemptyset(&none);
    SURVIVES(rt_sigsuspend, result == -EINTR, (raise(SIGUSR1), (long)&none), 8);
    SURVIVES(rt_sigprocmask, result == 0, (block_signal(SIGUSR1), raise(SIGUSR1), SIG_UNBLOCK), (long)&set, 0, 8);
    EXPECT(signal_count[SIGUSR1], 3 * ROUNDS);
}

// Signals from a timer land everywhere: in the caller, on the way in, in the call and on the way out.
CASE(under_asynchronous_signals) {
    on_signal(SIGALRM, vandal, SA_RESTART);
    int zero = MUST(open("/dev/zero", O_RDONLY));
    long parent = getppid(), read_args[] = {zero, (long)buffer, 8};
    for (int round = 0; signal_count[SIGALRM] < 1000; round++) {
        int seen = signal_count[SIGALRM];
        ualarm(1 + round % 60, 0);
        while (signal_count[SIGALRM] == seen) {
            ASSERT(call_at(any_number, round, SYS_getppid, NULL, 0) == parent);
            ASSERT(call_at(any_number, round, SYS_read, read_args, 3) == 8);
        }
    }
    note("the state survives");
}

CASE(rcx_and_r11_hold_the_return_address_and_the_flags) {
    extern char any_number_return[];
    for (int round = 0; round < 4; round++) {
        call_at(any_number, round, SYS_getpid, NULL, 0);
        EXPECT(after.general[RCX], any_number_return);
        EXPECT(after.general[R11] & FLAG_BITS, before.flags & FLAG_BITS);
    }
}
