// link: pie static
// /proc/PID/maps, and the sizes that follow from it.
#include "proc.h"

#include <sys/auxv.h>

struct mapping {
    unsigned long start, end, offset, inode;
    char access[5], *name;
    int name_column;
};

static bool parse(char *line, struct mapping *m) {
    bool is_mapping = sscanf(line, "%lx-%lx %4s %lx %*s %lu %n", &m->start, &m->end, m->access, &m->offset,
                             &m->inode, &m->name_column) == 5;
    m->name = line + m->name_column;
    return is_mapping;
}

#define EACH_LINE(line, path) for (char *line = strtok(read_file(path), "\n"); line; line = strtok(NULL, "\n"))

static struct mapping around(pid_t pid, const void *address) {
    struct mapping m;
    EACH_LINE(line, path_of(pid, "maps"))
        if (parse(line, &m) && m.start <= (unsigned long)address && (unsigned long)address < m.end) return m;
    return (struct mapping){.name = "unmapped"};
}

static void expect_labels(pid_t pid, void *heap) {
    EXPECT_STR(around(pid, &pid).name, "[stack]");
    EXPECT_STR(around(pid, heap).name, "[heap]");
    EXPECT_STR(around(pid, (void *)getauxval(AT_SYSINFO_EHDR)).name, "[vdso]");
    EXPECT_STR(around(pid, expect_labels).name, target("/proc/self/exe"));
    EXPECT_STR(around(pid, expect_labels).access, "r-xp");
    EXPECT(around(pid, expect_labels).name_column, 73);
}

CASE(labels) {
    void *heap = malloc(16);
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    expect_labels(getpid(), heap);
    expect_labels(child, heap);
    end(child);
}

static int by_text(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

// The two runs list the same mappings. Their order differs with the addresses.
static void record_mappings(pid_t pid) {
    char *lines[100];
    size_t count = 0;
    struct mapping m;
    EACH_LINE(line, path_of(pid, "maps")) {
        ASSERT(parse(line, &m) && count < COUNT(lines));
        if (m.inode) lines[count++] = text_of("%s %lx %lx %s", basename(m.name), m.offset, m.end - m.start, m.access);
        else if (m.access[2] == 'x' && strcmp(m.name, "[vsyscall]")) lines[count++] = text_of("code %s", m.name);
    }
    qsort(lines, count, sizeof *lines, by_text);
    for (size_t i = 0; i < count; i++) note("%s", lines[i]);
}

CASE(holds_only_the_program) {
    for (int i = 0; i < 1000; i++) getppid();
    record_mappings(getpid());
    pid_t child = stopped(SPAWN(raise(SIGSTOP)));
    record_mappings(child);
    end(child);
}

CASE(files_and_protections) {
    int fd = open_with("a\nfile", "");
    struct stat status;
    MUST(ftruncate(fd, 4 * PAGE));
    MUST(fstat(fd, &status));
    char *pages = MUST(mmap(NULL, 3 * PAGE, PROT_READ, MAP_SHARED, fd, PAGE));
    MUST(mprotect(pages + PAGE, PAGE, PROT_NONE));
    struct mapping m = around(getpid(), pages + PAGE);
    EXPECT_STR(m.name, in_cwd("a\\012file"));
    EXPECT_STR(m.access, "---s");
    EXPECT(m.start, pages + PAGE);
    EXPECT(m.end, pages + 2 * PAGE);
    EXPECT(m.offset, 2 * PAGE);
    EXPECT(m.inode, status.st_ino);
    MUST(unlink("a\nfile"));
    EXPECT_STR(around(getpid(), pages).name, in_cwd("a\\012file (deleted)"));
    MUST(munmap(pages, PAGE));
    EXPECT_STR(around(getpid(), pages).name, "unmapped");
    EXPECT_STR(around(getpid(), map_shared(PAGE)).name, "/dev/zero (deleted)");
}

CASE(sizes) {
    long size = atol(value("/proc/self/status", "VmSize")), resident = atol(value("/proc/self/smaps_rollup", "Rss"));
    char *pages = memset(map_shared(1024 * PAGE), 1, 1024 * PAGE);
    long growth = atol(value("/proc/self/status", "VmSize")) - size;
    EXPECT_TRUE(size < 16384 && growth >= 4096 && growth < 5120);
    EXPECT_TRUE(labs(atol(read_file("/proc/self/statm")) * 4 - size - growth) < 1024);
    EXPECT_TRUE(labs(stat_field("/proc/self/stat", 23) / 1024 - size - growth) < 1024);
    EXPECT_TRUE(atol(value("/proc/self/smaps_rollup", "Rss")) - resident >= 4096);
    write_file("entry", strstr(read_file("/proc/self/smaps"), text_of("%08lx-", (long)pages)));
    EXPECT_STR(value("entry", "Size"), "4096 kB");
    EXPECT_STR(value("entry", "Rss"), "4096 kB");
    EXPECT_TRUE(stat_field("/proc/self/stat", 26) <= (long)parse && (long)parse < stat_field("/proc/self/stat", 27));
    EXPECT(stat_field("/proc/self/stat", 48), program_invocation_name);
}

CASE(the_first_threads_stack) {
    pthread_attr_t attributes;
    char *start;
    size_t size;
    EXPECT(pthread_getattr_np(pthread_self(), &attributes), 0);
    pthread_attr_getstack(&attributes, (void **)&start, &size);
    EXPECT_TRUE(start < (char *)&size && (char *)&size < start + size);
    EXPECT_TRUE(size > 4 << 20);
}

static long sum_of_maps(pid_t pid, const char *name) {
    long sum = 0;
    struct mapping m;
    EACH_LINE(line, path_of(pid, "maps"))
        if (parse(line, &m) && strstr(m.name, name) && strcmp(m.name, "[vsyscall]")) sum += m.end - m.start;
    return sum / 1024;
}

static __attribute__((noinline)) void use_stack(long len) { explicit_bzero(alloca(len), len); }

CASE(sizes_agree_with_the_map_after_the_stack_has_grown) {
    pid_t child = MUST(fork());
    use_stack(child ? 1 << 20 : 2 << 20);
    if (!child) _exit(munmap(map_private(9 * PAGE) + PAGE, PAGE) + raise(SIGSTOP));
    EXPECT(atol(value("/proc/self/status", "VmStk")), sum_of_maps(getpid(), "[stack]"));
    long size = sum_of_maps(stopped(child), "");
    EXPECT(atol(value(path_of(child, "status"), "VmStk")), sum_of_maps(child, "[stack]"));
    EXPECT(atol(value(path_of(child, "status"), "VmSize")), size);
    EXPECT(atol(read_file(path_of(child, "statm"))) * 4, size);
    EXPECT(stat_field(path_of(child, "stat"), 23) / 1024, size);
    end(child);
}

enum { MANY = 600, ROOM = 1 << 20 };
static char whole[ROOM], pieces[ROOM];

// Neighbours differ, so that they cannot merge. The stack grows now, and not between two reads.
static char *map_many(void) {
    char *pages = map_private(MANY * PAGE);
    for (int i = 0; i < MANY; i += 2) MUST(mprotect(pages + i * PAGE, PAGE, PROT_NONE));
    use_stack(1 << 18);
    return pages;
}

static long read_on(int fd, char *to, long len, long step) {
    for (long count; (count = MUST(read(fd, to + len, step)));) ASSERT((len += count) + step < ROOM);
    to[len] = 0;
    return len;
}

CASE(a_long_list_is_the_same_however_it_is_read) {
    map_many();
    int fd = MUST(open("/proc/self/maps", O_RDONLY));
    long len = read_on(fd, whole, 0, 1 << 16);
    MUST(lseek(fd, 0, SEEK_SET));
    bool is_same = read_on(fd, pieces, 0, 333) == len && !strcmp(pieces, whole);
    long offsets[] = {len - 100, 7, len / 2, len / 2 - 5000, len / 2 + 5000};
    for (size_t i = 0; i < COUNT(offsets); i++)
        is_same &= pread(fd, pieces, 100, offsets[i]) == 100 && !memcmp(pieces, whole + offsets[i], 100);
    EXPECT_TRUE(is_same);
    EXPECT(pread(fd, pieces, 100, 2 * len), 0);
}

// Counts the mappings among `pages`, and checks that all are whole and in order.
static int count_among(char *text, char *pages) {
    int count = 0;
    struct mapping m, last = {};
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        if (*line >= 'A' && *line <= 'Z') continue;
        ASSERT(parse(line, &m) && m.start >= last.end);
        count += m.start >= (unsigned long)pages && m.end <= (unsigned long)pages + MANY * PAGE;
        last = m;
    }
    return count;
}

CASE(a_list_goes_on_with_what_is_mapped_by_then) {
    char *pages = map_many();
    int fd = MUST(open("/proc/self/smaps", O_RDONLY));
    EXPECT(read(fd, pieces, 100), 100);
    MUST(munmap(pages + (MANY - 100) * PAGE, 100 * PAGE));
    read_on(fd, pieces, 100, 1000);
    EXPECT(count_among(pieces, pages), MANY - 100);
}

CASE(a_child_reads_on_in_its_parents_list) {
    char *pages = map_many(), *text = map_shared(ROOM);
    MUST(munmap(pages + (MANY - 1) * PAGE, PAGE));
    int fd = MUST(open("/proc/self/maps", O_RDONLY));
    EXPECT(read(fd, text, 100), 100);
    EXPECT(IN_CHILD(munmap(pages, MANY * PAGE); for (int i = 1; i < 100; i++) read(fd, text + 100 * i, 100)), 0);
    read_on(fd, text, 10000, 1000);
    EXPECT(count_among(text, pages), MANY - 1);
}
