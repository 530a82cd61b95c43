// A program's file: who may write to it, and what rights it takes to run.
#include "harness.h"
#include <elf.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>

static void copy_self(const char *path, mode_t mode) {
    int from = MUST(open(self_path(), O_RDONLY)), to = MUST(creat(path, 0700));
    while (MUST(sendfile(to, from, NULL, 1 << 30)) > 0) {}
    MUST(fchmod(to, mode) | close(to) | close(from));
}

// It lives on in a child until its stdin ends.
HELPER(waits) {
    if (argc > 0 && MUST(fork())) return 0;
    return read(0, &(char){0}, 1);
}

// Returns once the program runs. Closing `*input` ends it.
static pid_t start(const char *path, char **argv, int *input) {
    int in[2], started[2];
    MUST(pipe2(in, O_CLOEXEC) | pipe2(started, O_CLOEXEC));
    pid_t child = SPAWN(MUST(dup2(in[0], 0)); MUST(execv(path, argv)));
    MUST(close(started[1]) | close(in[0]) | read(started[0], &(char){0}, 1));
    *input = in[1];
    return child;
}

static void stays_whole_while_it_runs(const char *path) {
    struct stat before, after;
    char name[64];
    int input;
    copy_self(path, 0755);
    MUST(stat(path, &before) | symlink(path, "link"));
    pid_t child = start(path, helper_argv("waits"), &input);
    EXPECT_ERR(open(path, O_RDWR), ETXTBSY);
    EXPECT_ERR(creat(path, 0644), ETXTBSY);
    EXPECT_ERR(open("./link", O_RDONLY | O_TRUNC), ETXTBSY);
    EXPECT_ERR(truncate(path, 0), ETXTBSY);
    sprintf(name, "/proc/self/fd/%d", MUST(open(path, O_RDONLY)));
    EXPECT_ERR(open(name, O_WRONLY), ETXTBSY);
    EXPECT_ERR(open(path, O_WRONLY | O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_ERR(open("link", O_WRONLY | O_NOFOLLOW), ELOOP);
    MUST(chmod(path, 0555));
    EXPECT_ERR(open(path, O_WRONLY), EACCES);
    MUST(chmod(path, 0755) | stat(path, &after));
    EXPECT(after.st_size, before.st_size);

    MUST(close(input) | waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    EXPECT_OK(open(path, O_WRONLY));
    EXPECT_ERR(execv(path, helper_argv("waits")), ETXTBSY);
    EXPECT(wait_status(child), EXITED(0));
    MUST(unlink(path));
}

CASE(a_running_program_cannot_be_written) { stays_whole_while_it_runs("program"); }

CASE(nor_can_one_in_tmp) {
    char directory[] = "/tmp/busy-XXXXXX", path[64];
    ASSERT(mkdtemp(directory));
    sprintf(path, "%s/program", directory);
    stays_whole_while_it_runs(path);
    MUST(rmdir(directory));
}

CASE(a_forked_child_keeps_it_busy_under_every_name) {
    int input;
    copy_self("program", 0755);
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1) | link("program", "other"));
    EXPECT(wait_status(start("program", helper_argv("waits", "in a child"), &input)), EXITED(0));
    MUST(unlink("program"));
    EXPECT_ERR(open("other", O_WRONLY), ETXTBSY);
    EXPECT_OK(creat("program", 0755));
    MUST(close(input) | wait(NULL));
    EXPECT_OK(open("other", O_WRONLY));
}

HELPER(is_dumpable) { return prctl(PR_GET_DUMPABLE) == 1; }

CASE(a_program_need_not_be_readable) {
    struct stat status;
    copy_self("program", 0111);
    EXPECT(IN_CHILD(MUST(execv("program", helper_argv("is_dumpable")))), EXITED(0));
    MUST(stat("program", &status));
    EXPECT(status.st_mode & 07777, 0111);
    EXPECT_ERR(open("program", O_RDONLY), EACCES);
}

CASE(a_segment_that_cannot_be_mapped_ends_the_process) {
    struct { Elf64_Ehdr file; Elf64_Phdr segment; } elf = {
        {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT}, .e_type = ET_EXEC,
         .e_machine = EM_X86_64, .e_phoff = sizeof elf.file, .e_phentsize = sizeof elf.segment, .e_phnum = 1},
        {.p_type = PT_LOAD, .p_flags = PF_R, .p_offset = 1, .p_vaddr = 0x400000, .p_filesz = 8, .p_memsz = 8},
    };
    int fd = MUST(creat("program", 0755));
    MUST(write(fd, &elf, sizeof elf));
    MUST(close(fd));
    EXPECT(IN_CHILD(MUST(execl("program", "program", NULL))), KILLED(SIGSEGV));
}
