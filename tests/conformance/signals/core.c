// Core files.
#include "harness.h"

#include <elf.h>
#include <sys/prctl.h>
#include <sys/procfs.h>

static void allow_cores(rlim_t size) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_CORE, &limit));
    NEEDS(limit.rlim_max == RLIM_INFINITY && !strcmp(read_file("/proc/sys/kernel/core_pattern"), "core\n"));
    NEEDS(atoi(read_file("/proc/sys/kernel/core_uses_pid")) == 0);
    MUST(setrlimit(RLIMIT_CORE, &(struct rlimit){size, limit.rlim_max}));
}

static bool dumps(pid_t child) {
    int status;
    MUST(waitpid(child, &status, 0));
    ASSERT(WIFSIGNALED(status));
    return WCOREDUMP(status);
}

CASE(only_some_signals_and_only_with_leave) {
    allow_cores(0);
    EXPECT(dumps(SPAWN(abort())), false);
    allow_cores(RLIM_INFINITY);
    EXPECT(dumps(SPAWN(raise(SIGTERM))), false);
    EXPECT(dumps(SPAWN(prctl(PR_SET_DUMPABLE, 0); abort())), false);
    EXPECT(dumps(SPAWN(MUST(chdir("/proc")); abort())), false);
    EXPECT_ERR(access("core", F_OK), ENOENT);
    siginfo_t info;
    MUST(waitid(P_PID, SPAWN(raise(SIGQUIT)), &info, WEXITED));
    EXPECT(info.si_code, CLD_DUMPED);
    struct stat file;
    MUST(stat("core", &file));
    EXPECT(file.st_mode, S_IFREG | 0600);
}

CASE(a_file_that_the_limit_cuts_short_counts) {
    allow_cores(PAGE - 1);
    EXPECT(dumps(SPAWN(abort())), false);
    for (rlim_t pages = 1; pages <= 8; pages *= 8) {
        allow_cores(pages * PAGE);
        EXPECT(dumps(SPAWN(abort())), true);
    }
}

static _Noreturn void *rest(void *is_there) {
    *(atomic_int *)is_there = 1;
    for (;;) pause();
}

// What the file has of the page at `address`.
static const char *page_in(const char *core, const void *address) {
    const Elf64_Ehdr *header = (void *)core;
    for (const Elf64_Phdr *it = (void *)(core + header->e_phoff), *last = it + header->e_phnum; it < last; it++)
        if (it->p_type == PT_LOAD && (uintptr_t)address - it->p_vaddr < it->p_filesz) return core + it->p_offset + (uintptr_t)address - it->p_vaddr;
    return "";
}

CASE(the_file_has_every_thread_and_the_memory) {
    allow_cores(RLIM_INFINITY);
    char *kept = map_private(PAGE), *shared = map_shared(PAGE), *secret = map_private(PAGE);
    MUST(madvise(secret, PAGE, MADV_DONTDUMP));
    pid_t child = SPAWN({
        static atomic_int is_there;
        start_thread(rest, &is_there);
        WAIT_UNTIL(is_there);
        strcpy(kept, "kept"), strcpy(shared, "shared"), strcpy(secret, "secret");
        *(volatile int *)bad_pointer() = 1;
    });
    EXPECT(dumps(child), true);
    int fd = MUST(open("core", O_RDONLY));
    const char *core = MUST(mmap(NULL, lseek(fd, 0, SEEK_END), PROT_READ, MAP_PRIVATE, fd, 0));
    EXPECT_STR(page_in(core, kept), "kept");
    EXPECT_STR(page_in(core, shared), "shared");
    EXPECT_STR(page_in(core, secret), "");

    const Elf64_Phdr *notes = (void *)(core + ((Elf64_Ehdr *)core)->e_phoff);
    for (const char *at = core + notes->p_offset, *last = at + notes->p_filesz; at < last;) {
        const Elf64_Nhdr *one = (void *)at;
        const char *content = at + sizeof *one + (one->n_namesz + 3) / 4 * 4;
        const struct elf_prstatus *status = (void *)content;
        if (one->n_type == NT_PRSTATUS) note("a thread, of signal %d; the first: %d", status->pr_cursig, status->pr_pid == child);
        if (one->n_type == NT_PRPSINFO) note("%u bytes about %s", one->n_descsz, ((struct elf_prpsinfo *)content)->pr_fname);
        if (one->n_type == NT_FILE) EXPECT_TRUE(memmem(content, one->n_descsz, self_path(), strlen(self_path())));
        at = content + (one->n_descsz + 3) / 4 * 4;
    }
}
