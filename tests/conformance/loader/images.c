// Scripts, and ELF files that are built here: minimal, unusual and broken ones.
#include "harness.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/auxv.h>

static int execute(const char *path) { return execv(path, (char *[]){"zero", "one", NULL}); }

static void script(const char *path, const char *text) {
    write_file(path, text);
    MUST(chmod(path, 0755));
}

CASE(a_script_gets_its_path_and_one_argument) {
    script("show", "#!/bin/sh\nIFS='|'; echo \"$0|$*\" > out\n");
    EXPECT(IN_CHILD(MUST(execute("./show"))), EXITED(0));
    EXPECT_STR(read_file("out"), "./show|one\n");
    script("nested", "#! \t./show  two  words \t\nignored\n");
    EXPECT(IN_CHILD(MUST(execute("nested"))), EXITED(0));
    EXPECT_STR(read_file("out"), "./show|two  words|nested|one\n");
    script("unended", "#!show");
    EXPECT(IN_CHILD(MUST(execute("unended"))), EXITED(0));
    EXPECT_STR(read_file("out"), "show|unended|one\n");
}

// The script's name becomes the name of the helper.
HELPER(named_script) {
    EXPECT_STR((char *)getauxval(AT_EXECFN), "named_script");
    EXPECT_STR(read_file("/proc/self/comm"), "named_script\n");
    EXPECT_STR(realpath("/proc/self/exe", NULL), realpath(self_path(), NULL));
    return 7;
}

CASE(a_script_names_the_process_but_is_not_its_executable) {
    char line[PATH_MAX + 20];
    sprintf(line, "#!%s --helper\n", self_path());
    script("named_script", line);
    EXPECT(IN_CHILD(MUST(execute("named_script"))), EXITED(7));
}

CASE(script_errors) {
    script("empty", "#!\n");
    EXPECT_ERR(execute("empty"), ENOEXEC);
    script("missing", "#!/no/such/file\n");
    EXPECT_ERR(execute("missing"), ENOENT);
    script("dos", "#!/bin/sh\r\n");
    EXPECT_ERR(execute("dos"), ENOENT);
    script("directory", "#!/bin\n");
    EXPECT_ERR(execute("directory"), EACCES);
    script("loop", "#!loop\n");
    EXPECT_ERR(execute("loop"), ELOOP);
    char long_line[400] = "#!";
    memset(long_line + 2, 'x', 300);
    script("long", long_line);
    EXPECT_ERR(execute("long"), ENOEXEC);
}

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr load, extra;
    char interpreter[16];
    unsigned char code[40];
    // In the file, but past p_filesz.
    unsigned char beyond[8];
};

// A program that exits with 42, plus the first byte of its bss, plus rdx (which should be 0).
static struct image image(int type, uintptr_t base) {
    struct image image = {
        .header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   .e_type = type, .e_machine = EM_X86_64, .e_version = EV_CURRENT,
                   .e_entry = base + offsetof(struct image, code), .e_phoff = sizeof(Elf64_Ehdr),
                   .e_ehsize = sizeof(Elf64_Ehdr), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2},
        .load = {.p_type = PT_LOAD, .p_flags = PF_R | PF_W | PF_X, .p_vaddr = base,
                 .p_filesz = offsetof(struct image, beyond), .p_memsz = 3 * PAGE, .p_align = PAGE},
        .extra = {.p_offset = offsetof(struct image, interpreter), .p_filesz = 16},
        // movzx edi, byte [beyond]; lea edi, [rdi + rdx + 42]; mov eax, 60; syscall
        .code = "\x0f\xb6\x3d\x21\0\0\0" "\x8d\x7c\x17\x2a" "\xb8\x3c\0\0\0" "\x0f\x05",
        .beyond = {1},
    };
    return image;
}

static const char *saved(const char *path, struct image image, size_t len) {
    int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755));
    MUST(write(fd, &image, len));
    MUST(close(fd));
    return path;
}

static int status_of(struct image image) { return IN_CHILD(MUST(execute(saved("elf", image, sizeof image)))); }

CASE(minimal_programs_run) {
    EXPECT(status_of(image(ET_EXEC, 0x400000)), EXITED(42));
    EXPECT(status_of(image(ET_EXEC, 0x10000)), EXITED(42));
    EXPECT(status_of(image(ET_EXEC, 0x200000000)), EXITED(42));
    EXPECT(status_of(image(ET_DYN, 0)), EXITED(42));
    EXPECT(status_of(image(ET_DYN, 0x400000)), EXITED(42));
}

static struct image interpreted_by(const char *path) {
    struct image program = image(ET_DYN, 0);
    program.extra.p_type = PT_INTERP;
    strcpy(program.interpreter, path);
    memset(program.code, 0xcc, sizeof program.code);
    return program;
}

CASE(the_interpreter_runs_first) {
    saved("interpreter", image(ET_DYN, 0), sizeof(struct image));
    EXPECT(status_of(interpreted_by("interpreter")), EXITED(42));
}

#define EXECUTE_WITH(base, change) ({ struct image elf = base; elf.change; execute(saved("elf", elf, sizeof elf)); })

CASE(broken_headers_are_refused) {
    struct image good = image(ET_EXEC, 0x400000);
    EXPECT_ERR(execute(saved("elf", good, 0)), ENOEXEC);
    EXPECT_ERR(execute(saved("elf", good, 20)), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_ident[1] = 'X'), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_type = ET_REL), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_machine = EM_NONE), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_phentsize = 8), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_phnum = 0), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_phnum = 60000), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(good, header.e_phoff = -8L), ENOEXEC);
}

CASE(broken_interpreters_are_refused) {
    EXPECT_ERR(execute(saved("elf", interpreted_by("missing"), sizeof(struct image))), ENOENT);
    struct image program = interpreted_by("interpreter");
    EXPECT_ERR(EXECUTE_WITH(program, interpreter[15] = 'x'), ENOEXEC);
    EXPECT_ERR(EXECUTE_WITH(program, extra.p_filesz = 1L << 40), ENOEXEC);
    write_file("interpreter", "Text that is long enough to be read in the place of an ELF header.\n");
    EXPECT_ERR(execute(saved("elf", program, sizeof program)), EACCES);
    MUST(chmod("interpreter", 0755));
    EXPECT_ERR(execute("elf"), ELIBBAD);
}

CASE(a_bad_entry_point_kills_the_program) {
    struct image program = image(ET_EXEC, 0x400000);
    program.header.e_entry = 0x800;
    EXPECT(status_of(program), KILLED(SIGSEGV));
}

HELPER(exit_with_7) { return 7; }

CASE(the_dynamic_linker_runs_as_a_program) {
    const char *linker = "/lib64/ld-linux-x86-64.so.2";
    EXPECT(IN_CHILD(MUST(execl(linker, linker, self_path(), "--helper", "exit_with_7", NULL))), EXITED(7));
}

CASE(libraries_load_and_unload) {
    for (int round = 0; round < 3; round++) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW);
        ASSERT(library);
        unsigned (*get16)(const char *) = dlsym(library, "ns_get16");
        EXPECT(get16("\x12\x34"), 0x1234);
        EXPECT(dlclose(library), 0);
    }
}
