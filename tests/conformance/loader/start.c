// link: pie no-pie static static-pie
// What a program finds when it starts, in every link mode.
#include "harness.h"

#include <elf.h>
#include <link.h>
#include <sys/auxv.h>

extern const Elf64_Ehdr __ehdr_start;
extern char _start[], _end[];

static volatile int initialised = 1234;
static volatile char zeroed[1 << 20];
static const char constant[] = "constant";
static __thread volatile int local = 56, zero_local;

CASE(segments_are_filled) {
    EXPECT(initialised, 1234);
    for (size_t i = 0; i < sizeof zeroed; i++) ASSERT(zeroed[i] == 0);
    EXPECT(local, 56);
    EXPECT(zero_local, 0);
}

CASE(segments_are_protected) {
    static char ret[] = "\xc3";
    EXPECT(IN_CHILD(*(volatile char *)constant = 0), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(*(volatile char *)_start = 0), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(((void (*)(void))ret)()), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(volatile char code[] = "\xc3"; ((void (*)(void))code)()), KILLED(SIGSEGV));
}

CASE(auxv_describes_the_program) {
    EXPECT(getauxval(AT_PHDR), (char *)&__ehdr_start + __ehdr_start.e_phoff);
    EXPECT(getauxval(AT_PHNUM), __ehdr_start.e_phnum);
    EXPECT(getauxval(AT_PHENT), sizeof(Elf64_Phdr));
    EXPECT(getauxval(AT_ENTRY), _start);
    EXPECT_STR((char *)getauxval(AT_EXECFN), self_path());

    bool interpreted = false;
    for (int i = 0; i < __ehdr_start.e_phnum; i++)
        interpreted |= ((Elf64_Phdr *)getauxval(AT_PHDR))[i].p_type == PT_INTERP;
    EXPECT(getauxval(AT_BASE) != 0, interpreted);
    if (interpreted) EXPECT_MEM((void *)getauxval(AT_BASE), ELFMAG, SELFMAG);
}

static Elf64_auxv_t *initial_auxv(void) {
    char **end = environ;
    while (*end) end++;
    return (Elf64_auxv_t *)(end + 1);
}

// getauxval answers for some entries from libc's own variables.
static long entry(unsigned long type) {
    for (Elf64_auxv_t *entry = initial_auxv(); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == type) return entry->a_un.a_val;
    return -1;
}

CASE(auxv_describes_the_machine_and_the_user) {
    EXPECT(entry(AT_PAGESZ), PAGE);
    EXPECT(entry(AT_CLKTCK), 100);
    EXPECT(entry(AT_FLAGS), 0);
    EXPECT(entry(AT_SECURE), 0);
    EXPECT(entry(AT_UID), getuid());
    EXPECT(entry(AT_EUID), geteuid());
    EXPECT(entry(AT_GID), getgid());
    EXPECT(entry(AT_EGID), getegid());
    EXPECT_STR((char *)entry(AT_PLATFORM), "x86_64");
    EXPECT_TRUE(entry(AT_MINSIGSTKSZ) >= 1024);
    EXPECT_TRUE(memcmp((void *)entry(AT_RANDOM), (char[16]){0}, 16) != 0);
    RECORD(entry(AT_HWCAP));
    RECORD(entry(AT_HWCAP2));
}

CASE(proc_shows_the_same_start) {
    size_t count = 1;
    while (initial_auxv()[count - 1].a_type != AT_NULL) count++;
    EXPECT_MEM(read_file("/proc/self/auxv"), initial_auxv(), count * sizeof(Elf64_auxv_t));
    char *cmdline = read_file("/proc/self/cmdline");
    EXPECT_STR(cmdline, self_path());
    EXPECT_STR(cmdline + strlen(cmdline) + 1, "proc_shows_the_same_start");
    EXPECT_STR(read_file("/proc/self/environ"), environ[0]);
    EXPECT_STR(realpath("/proc/self/exe", NULL), realpath(self_path(), NULL));
}

// Programs that set their title rely on the strings being adjacent.
CASE(the_stack_holds_arguments_then_environment) {
    char **argv = environ - 3;
    EXPECT(((long *)argv)[-1], 2);
    EXPECT((uintptr_t)(argv - 1) % 16, 0);
    EXPECT(argv[1], argv[0] + strlen(argv[0]) + 1);
    EXPECT(argv[2], NULL);
    EXPECT(environ[0], argv[1] + strlen(argv[1]) + 1);
    for (char **variable = environ; *variable; variable++) note("%.*s", (int)strcspn(*variable, "="), *variable);
}

CASE(the_heap_starts_past_the_program_and_grows) {
    char *start = MUST(sbrk(1 << 20));
    EXPECT_TRUE(start >= _end || __ehdr_start.e_type == ET_DYN);
    EXPECT(start[(1 << 20) - 1], 0);
}

CASE(the_process_starts_clean) {
    sigset_t mask;
    MUST(sigprocmask(SIG_BLOCK, NULL, &mask));
    for (int number = 1; number <= 64; number++) {
        long action[4];
        MUST(SYS(rt_sigaction, number, NULL, action, 8));
        ASSERT(action[0] == (long)SIG_DFL && sigismember(&mask, number) != 1);
    }
    stack_t stack;
    MUST(sigaltstack(NULL, &stack));
    EXPECT(stack.ss_flags, SS_DISABLE);
    EXPECT(dup(0), 3);
    EXPECT(__builtin_ia32_stmxcsr() & ~0x3f, 0x1f80);
    EXPECT(gettid(), getpid());
}

static void *read_local(void *unused) { return (void *)(long)local; }

CASE(threads_and_clocks_work) {
    local = 1;
    EXPECT(join_thread(start_thread(read_local, NULL)), 56);
    EXPECT_TRUE(now_ns(CLOCK_REALTIME) > 0);
}

enum { PROGRAM, STACK, HEAP, MAPPING, VDSO, RANDOM_BYTES, PLACES };

HELPER(write_addresses) {
    long places[PLACES] = {(long)_start, (long)&places, (long)sbrk(0), (long)map_private(PAGE),
                           getauxval(AT_SYSINFO_EHDR), *(long *)getauxval(AT_RANDOM)};
    MUST(write(MUST(open("addresses", O_WRONLY | O_APPEND | O_CREAT, 0644)), places, sizeof places));
    return 0;
}

CASE(addresses_are_random) {
    NEEDS(atoi(read_file("/proc/sys/kernel/randomize_va_space")) == 2);
    for (int i = 0; i < 4; i++) ASSERT(run_helper("write_addresses") == EXITED(0));
    long(*runs)[PLACES] = (void *)read_file("addresses");
    bool varies[PLACES] = {false};
    for (int place = 0; place < PLACES; place++)
        for (int run = 1; run < 4; run++) varies[place] |= runs[run][place] != runs[0][place];
    EXPECT(varies[PROGRAM], __ehdr_start.e_type == ET_DYN);
    EXPECT_TRUE(varies[STACK]);
    EXPECT_TRUE(varies[HEAP]);
    EXPECT_TRUE(varies[MAPPING]);
    EXPECT_TRUE(varies[VDSO]);
    EXPECT_TRUE(varies[RANDOM_BYTES]);
}
