// The heap and the stack, and how /proc/self/maps shows memory.
#include "pages.h"

#include <sys/auxv.h>

static char *set_break(char *end) { return (char *)SYS(brk, end); }

static char *aligned_break(void) { return set_break((char *)((SYS(brk, 0) + PAGE - 1) & -PAGE)); }

CASE(brk_grows_and_shrinks) {
    char *start = aligned_break();
    EXPECT(set_break(start + PAGE + 1), start + PAGE + 1);
    EXPECT(set_break(NULL), start + PAGE + 1);
    EXPECT_STR(layout(start, 3), "ww.");
    start[PAGE] = 1;
    EXPECT(set_break(start + 1), start + 1);
    EXPECT_STR(layout(start, 3), "w..");
    EXPECT(set_break(start + (256 << 20)), start + (256 << 20));
    EXPECT(start[PAGE], 0);
}

CASE(a_refused_brk_returns_the_old_end) {
    char *start = aligned_break();
    EXPECT(set_break((char *)PAGE), start);
    EXPECT(set_break((char *)-1L), start);
    EXPECT(set_break((char *)(1L << 60)), start);
    MUST(mmap(start + 8 * PAGE, PAGE, PROT_READ, ANON | MAP_FIXED_NOREPLACE, -1, 0));
    EXPECT(set_break(start + 16 * PAGE), start);
    EXPECT(set_break(start + 4 * PAGE), start + 4 * PAGE);
}

CASE(rlimit_data_caps_the_heap) {
    char *start = aligned_break();
    MUST(setrlimit(RLIMIT_DATA, &(struct rlimit){32 << 20, 32 << 20}));
    EXPECT(set_break(start + (64 << 20)), start);
    EXPECT(set_break(start + (1 << 20)), start + (1 << 20));
    EXPECT_ERR(mmap(NULL, 64 << 20, RW, ANON, -1, 0), ENOMEM);
}

__attribute__((noinline)) static long use_stack(long bytes) {
    volatile char frame[2000];
    frame[0] = 1;
    return bytes <= 0 ? 0 : use_stack(bytes - sizeof frame) + frame[0];
}

static void limit_stack(rlim_t bytes) {
    struct rlimit limit;
    MUST(getrlimit(RLIMIT_STACK, &limit));
    limit.rlim_cur = bytes;
    MUST(setrlimit(RLIMIT_STACK, &limit));
}

CASE(the_stack_grows_to_its_limit) {
    limit_stack(8 << 20);
    EXPECT_TRUE(use_stack(7 << 20) > 0);
    EXPECT(IN_CHILD(use_stack(9 << 20)), KILLED(SIGSEGV));
}

CASE(the_stack_follows_a_raised_limit) {
    limit_stack(32 << 20);
    EXPECT_TRUE(use_stack(24 << 20) > 0);
}

CASE(the_stack_follows_a_lowered_limit) {
    EXPECT(IN_CHILD(limit_stack(1 << 20); use_stack(2 << 20)), KILLED(SIGSEGV));
}

CASE(a_syscall_grows_the_stack) {
    char *deep = (char *)__builtin_frame_address(0) - (1 << 20);
    EXPECT(read(open("/dev/zero", O_RDONLY), deep, 8), 8);
    EXPECT_OK(SYS(getcwd, deep - (1 << 20), PAGE));
}

CASE(a_growsdown_mapping_grows) {
    char *top = hole(1024) + 1023 * PAGE;
    MUST(mmap(top, PAGE, RW, ANON | MAP_FIXED | MAP_GROWSDOWN, -1, 0));
    EXPECT(touch(top - 1, true), 0);
    EXPECT(msync(top - PAGE, PAGE, MS_ASYNC), 0);
}

struct line {
    char *start, *end, permissions[5], name[PATH_MAX];
    long offset, inode;
};

static struct line line_of(const void *address) {
    char *lines = read_file("/proc/self/maps"), *previous_end = NULL;
    for (char *text; (text = strsep(&lines, "\n"));) {
        struct line line = {0};
        ASSERT(sscanf(text, "%p-%p %4s %lx %*x:%*x %ld %[^\n]", &line.start, &line.end, line.permissions,
                      &line.offset, &line.inode, line.name) >= 5);
        ASSERT(previous_end <= line.start && line.start < line.end);
        previous_end = line.end;
        if ((char *)address >= line.start && (char *)address < line.end) return line;
    }
    abort();
}

CASE(maps_names_the_special_regions) {
    static struct line line;
    EXPECT_STR((line = line_of(__builtin_frame_address(0))).name, "[stack]");
    EXPECT_STR((line = line_of(sbrk(PAGE))).name, "[heap]");
    EXPECT_STR((line = line_of((void *)getauxval(AT_SYSINFO_EHDR))).name, "[vdso]");
    EXPECT_STR((line = line_of(line_of)).name, realpath(self_path(), NULL));
    EXPECT_STR(line.permissions, "r-xp");
}

CASE(maps_follows_a_file_mapping) {
    int fd = lettered_file("file", 4);
    struct stat status;
    MUST(fstat(fd, &status));
    char *pages = MUST(mmap(NULL, 3 * PAGE, RW, MAP_SHARED, fd, PAGE));
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    struct line line = line_of(pages + PAGE);
    EXPECT(line.start, pages + PAGE);
    EXPECT(line.end, pages + 2 * PAGE);
    EXPECT(line.offset, 2 * PAGE);
    EXPECT(line.inode, status.st_ino);
    EXPECT_STR(line.permissions, "r--s");
    EXPECT_STR(line.name, realpath("file", NULL));
    MUST(mprotect(pages + PAGE, PAGE, RW));
    line = line_of(pages);
    EXPECT(line.end - line.start, 3 * PAGE);
}
