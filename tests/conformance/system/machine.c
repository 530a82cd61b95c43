// What a program may ask about the machine.
#include "streams.h"

#include <sys/personality.h>
#include <sys/random.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

static struct utsname names(void) {
    struct utsname found;
    MUST(uname(&found));
    return found;
}

CASE(uname) {
    struct utsname found = names();
    EXPECT_STR(found.sysname, "Linux");
    EXPECT_STR(found.machine, "x86_64");
    RECORD_STR(found.release);
    EXPECT_TRUE(found.nodename[0]);
    EXPECT_ERR(uname(bad_pointer()), EFAULT);
}

HELPER(persona) { return personality(-1) == (PER_LINUX32 | UNAME26); }

CASE(personality_changes_uname_and_lasts) {
    MUST(personality(PER_LINUX));
    EXPECT(personality(PER_LINUX32 | UNAME26), PER_LINUX);
    struct utsname found = names();
    EXPECT_STR(found.machine, "i686");
    RECORD_STR(found.release);
    EXPECT(run_helper("persona"), EXITED(1));
}

CASE(reading_implies_executing_until_exec) {
    NEEDS(personality(PER_LINUX32 | UNAME26 | READ_IMPLIES_EXEC) != -1);
    // mov eax, 7; ret
    int (*code)(void) = memcpy(map_private(PAGE), "\xb8\x07\0\0\0\xc3", 6);
    EXPECT(code(), 7);
    MUST(mprotect(code, PAGE, PROT_READ));
    EXPECT(code(), 7);
    EXPECT(run_helper("persona"), EXITED(1));
}

CASE(sysinfo) {
    struct sysinfo info;
    EXPECT(sysinfo(&info), 0);
    EXPECT(info.mem_unit, 1);
    EXPECT_TRUE(info.uptime > 0 && info.procs > 0 && info.freeram < info.totalram);
    EXPECT_ERR(sysinfo(bad_pointer()), EFAULT);
}

CASE(getrandom) {
    char first[32], second[32];
    EXPECT(SYS(getrandom, first, 32, GRND_NONBLOCK | GRND_RANDOM), 32);
    EXPECT(SYS(getrandom, second, 32, GRND_INSECURE), 32);
    EXPECT_TRUE(memcmp(first, second, 32));
    EXPECT(SYS(getrandom, NULL, 0, 0), 0);
    EXPECT_ERR(SYS(getrandom, first, 32, GRND_INSECURE | GRND_RANDOM), EINVAL);
    EXPECT_ERR(SYS(getrandom, first, 32, 0x100), EINVAL);
    EXPECT_ERR(SYS(getrandom, bad_pointer(), 32, 0), EFAULT);
}

CASE(ignored_signals_do_not_cut_getrandom_short) {
    struct pest *pest = start_pest(SIGWINCH);
    EXPECT(SYS(getrandom, map_private(16 * MIB), 16 * MIB, 0), 16 * MIB);
    stop_pest(pest);
}

CASE(getcpu_follows_affinity) {
    cpu_set_t set;
    unsigned cpu, node, pinned = MUST(sched_getcpu());
    CPU_ZERO(&set);
    CPU_SET(pinned, &set);
    MUST(sched_setaffinity(0, sizeof set, &set));
    EXPECT(SYS(getcpu, &cpu, &node), 0);
    EXPECT(cpu, pinned);
    EXPECT(SYS(getcpu, NULL, NULL), 0);
    EXPECT_ERR(SYS(getcpu, &cpu, bad_pointer()), EFAULT);
}
