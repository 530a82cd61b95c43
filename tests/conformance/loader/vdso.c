// The vDSO: its ELF image, and its functions called directly.
#include "harness.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/auxv.h>
#include <sys/time.h>

static void *function(const char *name) {
    void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
    ASSERT(vdso);
    void *found = dlvsym(vdso, name, "LINUX_2.6");
    ASSERT(found);
    return found;
}

CASE(is_a_read_only_shared_object) {
    Elf64_Ehdr *header = (void *)getauxval(AT_SYSINFO_EHDR);
    ASSERT(header);
    EXPECT_MEM(header, ELFMAG, SELFMAG);
    EXPECT(header->e_type, ET_DYN);
    EXPECT(header->e_machine, EM_X86_64);
    EXPECT(IN_CHILD(*(volatile char *)header = 0), KILLED(SIGSEGV));
}

// musl looks symbols up only through DT_HASH.
CASE(has_a_classic_hash_table) {
    char *base = (char *)getauxval(AT_SYSINFO_EHDR);
    Elf64_Ehdr *header = (void *)base;
    Elf64_Phdr *segments = (void *)(base + header->e_phoff);
    bool found = false;
    for (int i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_DYNAMIC)
            for (Elf64_Dyn *tag = (void *)(base + segments[i].p_offset); tag->d_tag; tag++) found |= tag->d_tag == DT_HASH;
    EXPECT_TRUE(found);
}

CASE(clock_gettime_agrees_with_the_syscall) {
    int (*gettime)(clockid_t, struct timespec *) = function("__vdso_clock_gettime");
    clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_MONOTONIC_RAW,
                          CLOCK_MONOTONIC_COARSE, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
    for (size_t i = 0; i < COUNT(clocks); i++) {
        struct timespec times[3];
        MUST(SYS(clock_gettime, clocks[i], &times[0]));
        EXPECT(gettime(clocks[i], &times[1]), 0);
        MUST(SYS(clock_gettime, clocks[i], &times[2]));
        for (int j = 0; j < 2; j++)
            EXPECT_TRUE((times[j + 1].tv_sec - times[j].tv_sec) * 1000 * MS + times[j + 1].tv_nsec - times[j].tv_nsec >= 0);
    }
    EXPECT(gettime(99, &(struct timespec){0}), -EINVAL);
}

CASE(the_other_functions_answer) {
    int (*timeofday)(struct timeval *, void *) = function("__vdso_gettimeofday");
    time_t (*seconds)(time_t *) = function("__vdso_time");
    int (*getres)(clockid_t, struct timespec *) = function("__vdso_clock_getres");
    int (*cpu_of)(unsigned *, unsigned *, void *) = function("__vdso_getcpu");

    time_t stored, first = seconds(&stored);
    EXPECT(stored, first);
    struct timeval now;
    EXPECT(timeofday(&now, NULL), 0);
    EXPECT_TRUE(first <= now.tv_sec && now.tv_sec <= now_ns(CLOCK_REALTIME) / (1000 * MS));
    struct timespec resolution;
    EXPECT(getres(CLOCK_MONOTONIC, &resolution), 0);
    RECORD(resolution.tv_nsec);
    unsigned cpu = -1;
    EXPECT(cpu_of(&cpu, NULL, NULL), 0);
    EXPECT_TRUE(cpu < sysconf(_SC_NPROCESSORS_CONF));
}
