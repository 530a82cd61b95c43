// Seeded random changes to a stretch of the address space, held against an array of pages.
#include "harness.h"

enum { PAGES = 48, STEPS = 1500 };
// Far from where Linux or Sedge puts anything by itself.
#define BASE ((char *)0x234500000000)
#define AT(page) (BASE + (page) * PAGE)

static struct page {
    bool is_mapped;
    int protection;
    // The page of the file behind it, or -1.
    int source;
    // Its first byte.
    char content;
} model[PAGES];

static unsigned seed;
static int file, ends[2];

static int below(int limit) { return rand_r(&seed) % limit; }

static char fresh(int source) { return source < 0 ? 0 : source + 1; }

static int count_mapped(int first, int count) {
    int mapped = 0;
    for (int i = first; i < first + count; i++) mapped += model[i].is_mapped;
    return mapped;
}

static void map(int first, int count, int protection) {
    int source = below(2) ? -1 : below(PAGES), replaces = below(2);
    int flags = MAP_PRIVATE | (source < 0 ? MAP_ANONYMOUS : 0) | (replaces ? MAP_FIXED : MAP_FIXED_NOREPLACE);
    char *got = mmap(AT(first), count * PAGE, protection, flags, file, source < 0 ? 0 : source * PAGE);
    if (!replaces && count_mapped(first, count)) {
        ASSERT(got == MAP_FAILED && errno == EEXIST);
        return;
    }
    ASSERT(got == AT(first));
    for (int i = 0; i < count; i++) {
        int own = source < 0 ? -1 : source + i;
        model[first + i] = (struct page){true, protection, own, fresh(own)};
    }
}

// It stops at the first hole, and keeps what it has done.
static void protect(int first, int count, int protection) {
    int result = mprotect(AT(first), count * PAGE, protection);
    ASSERT(count_mapped(first, count) == count ? result == 0 : result == -1 && errno == ENOMEM);
    for (int i = first; i < first + count && model[i].is_mapped; i++) model[i].protection = protection;
}

// It goes on past holes.
static void discard(int first, int count) {
    int result = madvise(AT(first), count * PAGE, MADV_DONTNEED);
    ASSERT(count_mapped(first, count) == count ? result == 0 : result == -1 && errno == ENOMEM);
    for (int i = first; i < first + count; i++) model[i].content = fresh(model[i].source);
}

// Moves one page, and grows it to `count`.
static void move(int from, int first, int count) {
    struct page moved = model[from];
    if (!moved.is_mapped || (from >= first && from < first + count) || moved.source > PAGES) return;
    ASSERT(mremap(AT(from), PAGE, count * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, AT(first)) == AT(first));
    model[from].is_mapped = false;
    for (int i = 0; i < count; i++) {
        model[first + i] = moved;
        moved.source += moved.source >= 0;
        moved.content = fresh(moved.source);
    }
}

static void check_contents(void) {
    for (int i = 0; i < PAGES; i++) {
        char byte;
        bool is_readable = model[i].is_mapped && model[i].protection != PROT_NONE;
        ASSERT((write(ends[1], AT(i), 1) == 1) == is_readable);
        ASSERT(!is_readable || (read(ends[0], &byte, 1) == 1 && byte == model[i].content));
    }
}

static void check_listing(void) {
    char *text = read_file("/proc/self/maps"), *rest = text, rights[8];
    int listed = 0;
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        unsigned long start, end, offset, inode;
        ASSERT(sscanf(line, "%lx-%lx %7s %lx %*s %lu", &start, &end, rights, &offset, &inode) == 5);
        for (char *at = (char *)start; at >= BASE && at < AT(PAGES) && at < (char *)end; at += PAGE) {
            struct page page = model[(at - BASE) / PAGE];
            int protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0);
            ASSERT(page.is_mapped && page.protection == protection);
            ASSERT(page.source == (inode ? (long)(offset + at - start) / PAGE : -1));
            listed++;
        }
    }
    ASSERT(listed == count_mapped(0, PAGES));
    free(text);
}

CASE(random_changes_match_a_model) {
    static const int PROTECTIONS[] = {PROT_NONE, PROT_READ, PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE};
    file = open_with("file", "");
    for (int i = 0; i < 2 * PAGES; i++) MUST(pwrite(file, &(char){fresh(i)}, 1, i * PAGE));
    MUST(pipe(ends));
    seed = 1;
    for (int step = 1; step <= STEPS; step++) {
        int count = 1 + below(8), first = below(PAGES - count + 1), protection = PROTECTIONS[below(4)];
        switch (below(8)) {
        case 0 ... 1: map(first, count, protection); break;
        case 2: protect(first, count, protection); break;
        case 3: discard(first, count); break;
        case 4: move(below(PAGES), first, count); break;
        case 5:
            MUST(munmap(AT(first), count * PAGE));
            memset(&model[first], 0, count * sizeof *model);
            break;
        default:
            for (int i = first; i < first + count; i++)
                if (model[i].is_mapped && model[i].protection & PROT_WRITE) *AT(i) = model[i].content = step;
        }
        check_contents();
        if (step % 10 == 0) check_listing();
        if (step % 300 == 0) EXPECT(IN_CHILD(check_contents(); check_listing()), EXITED(0));
    }
}
