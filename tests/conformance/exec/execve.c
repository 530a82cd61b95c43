// execve and execveat: arguments, ways to name the program, and errors.
#include "streams.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

static char *no_words[] = {NULL};

static void copy_program_to(int to) {
    int from = MUST(open(self_path(), O_RDONLY));
    char block[16384];
    for (ssize_t len; (len = MUST(read(from, block, sizeof block)));) ASSERT(write(to, block, len) == len);
    MUST(close(from));
}

static void copy_program(const char *path, mode_t mode) {
    int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
    copy_program_to(fd);
    MUST(close(fd));
}

static void write_script(const char *path, const char *text) {
    write_file(path, text);
    MUST(chmod(path, 0755));
}

static long try_exec(const char *path) { return SYS(execve, path, helper_argv("exit_42"), no_words); }

static int run_at(int directory, const char *path, int flags, char **argv) {
    return IN_CHILD(MUST(SYS(execveat, directory, path, argv, no_words, flags)));
}

HELPER(exit_42) { return 42; }

HELPER(check_words) {
    EXPECT(argc, 3);
    EXPECT_STR(argv[0], "");
    EXPECT_STR(argv[1], "two words\n");
    EXPECT_STR(argv[2], "\xff\x80");
    EXPECT_STR(environ[0], "A=1");
    EXPECT_STR(environ[1], "no equals sign");
    EXPECT_STR(environ[2], "A=2");
    EXPECT(environ[3], NULL);
    return 42;
}

CASE(arguments_and_environment_arrive_unchanged) {
    char *environment[] = {"A=1", "no equals sign", "A=2", NULL};
    char **argv = helper_argv("check_words", "", "two words\n", "\xff\x80");
    EXPECT(IN_CHILD(execve(self_path(), argv, environment)), EXITED(42));
}

HELPER(environment_is_empty) { return environ[0] ? 1 : 42; }

CASE(null_environment_is_empty) {
    EXPECT(IN_CHILD(SYS(execve, self_path(), helper_argv("environment_is_empty"), NULL)), EXITED(42));
}

// The program prints its usage, which names argv[0].
CASE(null_argv_still_gives_an_argv0) {
    struct pipe errors = new_pipe(0);
    EXPECT(IN_CHILD(MUST(dup2(errors.w, 2)); SYS(execve, self_path(), NULL, NULL)), EXITED(2));
    EXPECT(strstr(take(errors.r), "(null)"), NULL);
}

HELPER(count_bytes) {
    size_t total = 0;
    for (int i = 0; i < argc; i++) total += strlen(argv[i]);
    note("%d arguments, %zu bytes", argc, total);
    return total == (size_t)argc * (32 * PAGE - 1) ? argc : 0;
}

CASE(argument_size_limits) {
    set_soft_limit(RLIMIT_STACK, 8 * MIB);
    char *text = memset(map_private(33 * PAGE), 'a', 32 * PAGE), *longest = text + 1;
    EXPECT_ERR(SYS(execve, self_path(), helper_argv("count_bytes", text), NULL), E2BIG);
    char *argv[20] = {(char *)self_path(), "--helper", "count_bytes"};
    for (int i = 0; i < 15; i++) argv[3 + i] = longest;
    EXPECT(IN_CHILD(execve(self_path(), argv, no_words)), EXITED(15));
    // Together they may take a quarter of the stack limit.
    argv[18] = longest;
    EXPECT_ERR(execve(self_path(), argv, no_words), E2BIG);
    EXPECT_ERR(execve(self_path(), helper_argv("exit_42"), argv), E2BIG);
}

CASE(bad_pointers) {
    char *bad_word[] = {"x", bad_pointer(), NULL};
    char **unterminated = before_guard(sizeof(char *));
    *unterminated = "x";
    EXPECT_ERR(try_exec(bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(execve, self_path(), bad_pointer(), NULL), EFAULT);
    EXPECT_ERR(SYS(execve, self_path(), bad_word, NULL), EFAULT);
    EXPECT_ERR(SYS(execve, self_path(), unterminated, NULL), EFAULT);
    EXPECT_ERR(SYS(execve, self_path(), helper_argv("exit_42"), bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(execve, self_path(), helper_argv("exit_42"), bad_word), EFAULT);
}

CASE(bad_paths) {
    copy_program("plain", 0644);
    MUST(symlink("loop", "loop"));
    MUST(mkfifo("fifo", 0755));
    EXPECT_ERR(try_exec("missing"), ENOENT);
    EXPECT_ERR(try_exec(""), ENOENT);
    EXPECT_ERR(try_exec("plain"), EACCES);
    EXPECT_ERR(try_exec("plain/x"), ENOTDIR);
    EXPECT_ERR(try_exec("."), EACCES);
    EXPECT_ERR(try_exec("fifo"), EACCES);
    EXPECT_ERR(try_exec("/dev/null"), EACCES);
    EXPECT_ERR(try_exec("loop"), ELOOP);
    EXPECT_ERR(try_exec(memset(map_private(PAGE), 'a', 300)), ENAMETOOLONG);
}

static long try_patched(size_t offset, uint16_t value) {
    copy_program("patched", 0755);
    int fd = MUST(open("patched", O_WRONLY));
    MUST(pwrite(fd, &value, sizeof value, offset));
    MUST(close(fd));
    return try_exec("patched");
}

CASE(bad_formats) {
    write_script("empty", "");
    write_script("text", "exit 0\n");
    write_script("magic", "\177ELF");
    EXPECT_ERR(try_exec("empty"), ENOEXEC);
    EXPECT_ERR(try_exec("text"), ENOEXEC);
    EXPECT_ERR(try_exec("magic"), ENOEXEC);
    EXPECT_ERR(try_patched(offsetof(Elf64_Ehdr, e_type), ET_REL), ENOEXEC);
    EXPECT_ERR(try_patched(offsetof(Elf64_Ehdr, e_machine), EM_NONE), ENOEXEC);
    EXPECT_ERR(try_patched(offsetof(Elf64_Ehdr, e_phentsize), 1), ENOEXEC);
    EXPECT_ERR(try_patched(offsetof(Elf64_Ehdr, e_phnum), 0), ENOEXEC);
}

CASE(a_program_open_for_writing_is_busy) {
    // An older host tells nobody whether a file is open for writing, short of executing it.
    NEEDS(linux_is_at_least(6, 8));
    copy_program("copy", 0755);
    int fd = MUST(open("copy", O_WRONLY));
    EXPECT_ERR(try_exec("copy"), ETXTBSY);
    MUST(close(fd));
    EXPECT(IN_CHILD(try_exec("copy")), EXITED(42));
}

CASE(script_errors) {
    write_file("plain", "");
    write_script("missing", "#!./nothing\n");
    write_script("blank", "#!  \n");
    write_script("denied", "#!./plain\n");
    write_script("itself", "#!./itself\n");
    EXPECT_ERR(try_exec("missing"), ENOENT);
    EXPECT_ERR(try_exec("blank"), ENOEXEC);
    EXPECT_ERR(try_exec("denied"), EACCES);
    EXPECT_ERR(try_exec("itself"), ELOOP);
}

// The script's path takes the place of the helper's name, so the script is named after it.
HELPER(script) {
    EXPECT(argc, 1);
    EXPECT_STR(argv[0], "given");
    EXPECT_STR(program_invocation_name, "./interpreter");
    EXPECT_STR((char *)getauxval(AT_EXECFN), "script");
    return 42;
}

CASE(a_script_gets_interpreter_option_and_path) {
    MUST(symlink(self_path(), "interpreter"));
    write_script("script", "#! \t./interpreter  --helper \t\nignored\n");
    char *argv[] = {"dropped", "given", NULL};
    EXPECT(IN_CHILD(execv("script", argv)), EXITED(42));
}

HELPER(check_names) {
    char name[16], exe[PATH_MAX] = "";
    MUST(prctl(PR_GET_NAME, name));
    MUST(readlink("/proc/self/exe", exe, sizeof exe - 1));
    EXPECT_STR((char *)getauxval(AT_EXECFN), argv[0]);
    EXPECT_STR(name, argv[1]);
    EXPECT_STR(basename(exe), argv[2]);
    return 42;
}

CASE(the_name_comes_from_the_path_and_exe_from_the_file) {
    copy_program("copy", 0755);
    MUST(symlink("copy", "a-link-with-a-long-name"));
    char **argv = helper_argv("check_names", "./a-link-with-a-long-name", "a-link-with-a-l", "copy");
    EXPECT(IN_CHILD(execv("./a-link-with-a-long-name", argv)), EXITED(42));
    EXPECT(run_at(MUST(open(".", O_PATH)), "copy", 0, helper_argv("check_names", "/dev/fd/3/copy", "copy", "copy")),
           EXITED(42));
}

HELPER(again) {
    if (!*argv[0]) return 42;
    return MUST(execv("/proc/self/exe", helper_argv("again", argv[0] + 1)));
}

CASE(proc_self_exe_runs_again_and_again) { EXPECT(run_helper("again", ".........."), EXITED(42)); }

HELPER(remove_self) {
    MUST(unlink("copy"));
    return MUST(execv("/proc/self/exe", helper_argv("check_names", "/proc/self/exe", "exe", "copy (deleted)")));
}

CASE(proc_self_exe_runs_after_its_file_is_removed) {
    copy_program("copy", 0755);
    EXPECT(IN_CHILD(execv("copy", helper_argv("remove_self"))), EXITED(42));
}

CASE(execveat_names_a_program_by_directory_or_fd) {
    char **argv = helper_argv("exit_42");
    MUST(mkdir("bin", 0755));
    copy_program("bin/copy", 0755);
    EXPECT(run_at(AT_FDCWD, "bin/copy", AT_SYMLINK_NOFOLLOW, argv), EXITED(42));
    EXPECT(run_at(MUST(open("bin", O_RDONLY | O_CLOEXEC)), "copy", 0, argv), EXITED(42));
    EXPECT(run_at(BAD_FD, self_path(), 0, argv), EXITED(42));
    EXPECT(run_at(MUST(open("bin/copy", O_PATH | O_CLOEXEC)), "", AT_EMPTY_PATH, argv), EXITED(42));
    MUST(dup2(MUST(open("bin/copy", O_RDONLY)), 20));
    MUST(unlink("bin/copy"));
    EXPECT(run_at(20, "", AT_EMPTY_PATH, argv), EXITED(42));
    EXPECT(IN_CHILD(try_exec("/proc/self/fd/20")), EXITED(42));
    EXPECT(lseek(20, 0, SEEK_CUR), 0);
}

CASE(execveat_runs_a_memfd) {
    int fd = MUST(memfd_create("program", MFD_CLOEXEC));
    copy_program_to(fd);
    EXPECT(run_at(fd, "", AT_EMPTY_PATH, helper_argv("exit_42")), EXITED(42));
}

CASE(execveat_errors) {
    char **argv = helper_argv("exit_42");
    MUST(symlink(self_path(), "link"));
    write_script("script", "#!./link\n");
    int file = MUST(open("link", O_RDONLY)), script = MUST(open("script", O_RDONLY | O_CLOEXEC));
    EXPECT_ERR(SYS(execveat, AT_FDCWD, "link", argv, NULL, 1), EINVAL);
    EXPECT_ERR(SYS(execveat, AT_FDCWD, "link", argv, NULL, AT_SYMLINK_NOFOLLOW), ELOOP);
    EXPECT_ERR(SYS(execveat, BAD_FD, "link", argv, NULL, 0), EBADF);
    EXPECT_ERR(SYS(execveat, BAD_FD, "", argv, NULL, AT_EMPTY_PATH), EBADF);
    EXPECT_ERR(SYS(execveat, file, "link", argv, NULL, 0), ENOTDIR);
    EXPECT_ERR(SYS(execveat, file, "", argv, NULL, 0), ENOENT);
    EXPECT_ERR(SYS(execveat, new_pipe(0).r, "", argv, NULL, AT_EMPTY_PATH), EACCES);
    // The interpreter could not open a script whose fd closes on exec.
    EXPECT_ERR(SYS(execveat, script, "", argv, NULL, AT_EMPTY_PATH), ENOENT);
}
