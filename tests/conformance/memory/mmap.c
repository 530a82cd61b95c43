// mmap and munmap.
#include "pages.h"

CASE(anonymous_pages_are_zero_and_aligned) {
    char *pages = EXPECT_OK(mmap(NULL, PAGE + 1, RW, ANON, -1, 0));
    EXPECT((uintptr_t)pages % PAGE, 0);
    EXPECT_MEM(pages, (char[2 * PAGE]){0}, 2 * PAGE);
    EXPECT_OK(mmap(NULL, PAGE, RW, ANON, BAD_FD, PAGE));
}

CASE(protections) {
    EXPECT_STR(layout(mmap(NULL, PAGE, PROT_NONE, ANON, -1, 0), 1), "-");
    EXPECT_STR(layout(mmap(NULL, PAGE, PROT_READ, ANON, -1, 0), 1), "r");
    EXPECT_STR(layout(mmap(NULL, PAGE, PROT_WRITE, ANON, -1, 0), 1), "w");
    EXPECT_STR(layout(mmap(NULL, PAGE, PROT_READ | 0x100, ANON, -1, 0), 1), "r");
}

CASE(argument_errors) {
    EXPECT_ERR(mmap(NULL, 0, RW, ANON, -1, 0), EINVAL);
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_ANONYMOUS, -1, 0), EINVAL);
    EXPECT_ERR(SYS(mmap, NULL, PAGE, RW, ANON, -1, 1), EINVAL);
    EXPECT_ERR(mmap(NULL, -1L, RW, ANON, -1, 0), ENOMEM);
    EXPECT_ERR(mmap(NULL, 1L << 60, PROT_NONE, ANON, -1, 0), ENOMEM);
    EXPECT_ERR(mmap(hole(1) + 1, PAGE, RW, ANON | MAP_FIXED, -1, 0), EINVAL);
    EXPECT_ERR(mmap((void *)-PAGE, PAGE, RW, ANON | MAP_FIXED, -1, 0), ENOMEM);
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0), EINVAL);
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_SHARED_VALIDATE | MAP_ANONYMOUS, -1, 0), EINVAL);
    RECORD(mmap(NULL, PAGE, RW, ANON | MAP_FIXED, -1, 0));
}

CASE(file_errors) {
    int fd = lettered_file("file", 1), ends[2];
    MUST(pipe(ends));
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_PRIVATE, BAD_FD, 0), EBADF);
    EXPECT_ERR(mmap(NULL, 0, RW, MAP_PRIVATE, BAD_FD, 0), EBADF);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("file", O_PATH), 0), EBADF);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("file", O_WRONLY), 0), EACCES);
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_SHARED, open("file", O_RDONLY), 0), EACCES);
    EXPECT_OK(mmap(NULL, PAGE, RW, MAP_PRIVATE, open("file", O_RDONLY), 0));
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(".", O_RDONLY), 0), ENODEV);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, ends[0], 0), ENODEV);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("/dev/null", O_RDONLY), 0), ENODEV);
    EXPECT_ERR(mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE, fd, -PAGE), EOVERFLOW);
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_SHARED_VALIDATE | 0x200, fd, 0), EOPNOTSUPP);
    EXPECT_OK(mmap(NULL, PAGE, RW, MAP_SHARED | 0x200, fd, 0));
    EXPECT_OK(mmap(NULL, PAGE, RW, MAP_SHARED_VALIDATE, fd, 0));
    EXPECT_ERR(mmap(NULL, PAGE, RW, MAP_PRIVATE | MAP_HUGETLB, fd, 0), EINVAL);
}

CASE(hints) {
    char *free = hole(4);
    EXPECT(mmap(free + PAGE, PAGE, RW, ANON, -1, 0), free + PAGE);
    free[PAGE] = 1;
    EXPECT_TRUE(MUST(mmap(free + PAGE, PAGE, RW, ANON, -1, 0)) != free + PAGE);
    EXPECT(free[PAGE], 1);
    EXPECT_OK(mmap((void *)-PAGE, PAGE, RW, ANON, -1, 0));
    // Go's heap, and the JVM's compressed one.
    EXPECT(mmap((void *)0xc000000000, 64 << 20, PROT_NONE, ANON, -1, 0), 0xc000000000);
    EXPECT(mmap((void *)0x700000000, 1L << 32, PROT_NONE, ANON | MAP_NORESERVE, -1, 0), 0x700000000);
}

CASE(fixed_replaces_what_was_there) {
    char *pages = memset(map_private(3 * PAGE), 1, 3 * PAGE);
    EXPECT(mmap(pages + PAGE, PAGE, PROT_READ, ANON | MAP_FIXED, -1, 0), pages + PAGE);
    EXPECT_STR(layout(pages, 3), "wrw");
    EXPECT(pages[PAGE - 1] * 100 + pages[PAGE] * 10 + pages[2 * PAGE], 101);
}

CASE(a_refused_fixed_mapping_leaves_the_old_one) {
    char *page = memset(map_private(PAGE), 1, PAGE);
    EXPECT_ERR(mmap(page, PAGE, RW, MAP_PRIVATE | MAP_FIXED, BAD_FD, 0), EBADF);
    EXPECT_ERR(mmap(page, PAGE, RW, MAP_SHARED | MAP_FIXED, open(self_path(), O_RDONLY), 0), EACCES);
    EXPECT(*page, 1);
}

CASE(fixed_noreplace) {
    char *free = hole(2);
    EXPECT_ERR(mmap(free, 3 * PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
    EXPECT(mmap(free, 2 * PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), free);
    EXPECT_ERR(mmap(free + PAGE, PAGE, RW, ANON | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
}

CASE(other_flags) {
    EXPECT_TRUE((uintptr_t)MUST(mmap(NULL, PAGE, RW, ANON | MAP_32BIT, -1, 0)) < 1UL << 31);
    int flags[] = {MAP_STACK, MAP_NORESERVE, MAP_LOCKED, MAP_DENYWRITE, MAP_EXECUTABLE, MAP_POPULATE | MAP_NONBLOCK};
    for (size_t i = 0; i < COUNT(flags); i++) EXPECT_STR(layout(MUST(mmap(NULL, PAGE, RW, ANON | flags[i], -1, 0)), 1), "w");
    unsigned char resident = 0;
    EXPECT(mincore(mmap(NULL, PAGE, RW, ANON | MAP_POPULATE, -1, 0), PAGE, &resident), 0);
    EXPECT(resident & 1, 1);
}

CASE(a_terabyte_can_be_reserved) {
    char *start = MUST(mmap(NULL, 1L << 40, PROT_NONE, ANON | MAP_NORESERVE, -1, 0));
    EXPECT(mprotect(start + (1L << 39), PAGE, RW), 0);
    EXPECT_STR(layout(start + (1L << 39) - PAGE, 3), "-w-");
    EXPECT(munmap(start, 1L << 40), 0);
}

// As CUDA does: it reserves ranges of its own choice, and maps a file there at the offset that is the address.
CASE(a_file_is_mapped_at_its_offset_within_a_fixed_reservation) {
    int fd = MUST(memfd_create("unified", 0));
    MUST(ftruncate(fd, 1L << 47));
    char *wanted[] = {(char *)0x200000000, (char *)0x10000000000, NULL};
    for (int turn = 0; turn < 3; turn++) {
        long size = turn ? 1L << 39 : 12L << 30;
        char *start = MUST(mmap(wanted[turn], size, PROT_NONE, ANON | MAP_NORESERVE, -1, 0)), byte = 0;
        EXPECT_TRUE(!wanted[turn] || start == wanted[turn]);
        char *page = start + size / 2;
        EXPECT_TRUE(mmap(page, PAGE, RW, MAP_SHARED | MAP_FIXED, fd, (off_t)page) == page);
        EXPECT(IN_CHILD(*page = 'a' + turn), 0);
        EXPECT(pread(fd, &byte, 1, (off_t)page), 1);
        EXPECT(byte, 'a' + turn);
        EXPECT_STR(layout(page - PAGE, 3), "-w-");
    }
}

CASE(private_file_pages_are_copied_on_write) {
    int fd = lettered_file("file", 3);
    char *pages = MUST(mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE, fd, PAGE));
    EXPECT(pages[0], 'b');
    pages[0] = 'X';
    EXPECT(byte_in_file(fd, PAGE), 'b');
    MUST(pwrite(fd, "Y", 1, 2 * PAGE));
    EXPECT(pages[PAGE], 'Y');
}

CASE(shared_file_pages_are_coherent) {
    int fd = lettered_file("file", 1);
    char *first = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0));
    char *second = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    first[0] = 'X';
    EXPECT(byte_in_file(fd, 0), 'X');
    MUST(pwrite(fd, "Y", 1, 1));
    MUST(close(fd));
    MUST(unlink("file"));
    EXPECT_MEM(second, "XYa", 3);
}

CASE(pages_past_the_end_of_the_file_raise_sigbus) {
    int fd = open_with("file", "abc");
    char *pages = MUST(mmap(NULL, 3 * PAGE, RW, MAP_SHARED, fd, 0));
    EXPECT_MEM(pages, "abc\0\0", 5);
    EXPECT_STR(layout(pages, 3), "wbb");
    MUST(ftruncate(fd, PAGE + 1));
    EXPECT_STR(layout(pages, 3), "wwb");
    MUST(ftruncate(fd, 0));
    EXPECT_STR(layout(pages, 3), "bbb");
}

CASE(dev_zero_gives_anonymous_pages) {
    int fd = MUST(open("/dev/zero", O_RDWR));
    char *private = MUST(mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0)), *shared = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0));
    EXPECT(IN_CHILD(*private = *shared = 1), EXITED(0));
    EXPECT(*private, 0);
    EXPECT(*shared, 1);
}

CASE(munmap_splits_and_spans_holes) {
    char *pages = map_private(5 * PAGE);
    EXPECT(munmap(pages + PAGE, 1), 0);
    EXPECT_STR(layout(pages, 5), "w.www");
    EXPECT(munmap(pages + PAGE, PAGE), 0);
    EXPECT(munmap(pages, 3 * PAGE), 0);
    EXPECT_STR(layout(pages, 5), "...ww");
}

CASE(munmap_errors) {
    char *page = map_private(PAGE);
    EXPECT_ERR(munmap(page + 1, PAGE), EINVAL);
    EXPECT_ERR(munmap(page, 0), EINVAL);
    EXPECT_ERR(munmap(page, -PAGE), EINVAL);
    EXPECT_ERR(munmap((void *)-PAGE, PAGE), EINVAL);
    EXPECT_STR(layout(page, 1), "w");
}

CASE(rlimit_as_is_enforced) {
    MUST(setrlimit(RLIMIT_AS, &(struct rlimit){256 << 20, 256 << 20}));
    EXPECT_ERR(mmap(NULL, 512 << 20, PROT_NONE, ANON, -1, 0), ENOMEM);
    EXPECT_OK(mmap(NULL, 64 << 20, RW, ANON, -1, 0));
}

// A seeded sequence of changes, checked against a model of the pages.
CASE(random_changes_match_a_model) {
    enum { PAGES = 24 };
    char *start = map_private(PAGES * PAGE), model[PAGES + 1] = {0};
    memset(model, 'w', PAGES);
    srand(1);
    for (int step = 0; step < 150; step++) {
        int first = rand() % PAGES, count = 1 + rand() % (PAGES - first), kind = rand() % 4;
        int protection = (int[]){PROT_NONE, PROT_READ, RW, 0}[kind];
        char *at = start + first * PAGE;
        if (kind == 3) MUST(munmap(at, count * PAGE));
        else if (memchr(model + first, '.', count)) MUST(mmap(at, count * PAGE, protection, ANON | MAP_FIXED, -1, 0));
        else MUST(mprotect(at, count * PAGE, protection));
        memset(model + first, "-rw."[kind], count);
        if (step % 10 == 9) EXPECT_STR(layout(start, PAGES), model);
    }
}

static void *map_and_check(void *mark) {
    for (int i = 0; i < 500; i++) {
        size_t len = (1 + i % 5) * PAGE;
        void *volatile *pages = map_private(len);
        ASSERT(*pages == NULL);
        *pages = mark;
        MUST(mprotect((void *)pages, PAGE, PROT_READ));
        ASSERT(*pages == mark);
        MUST(munmap((void *)pages, len));
    }
    return mark;
}

CASE(threads_never_get_the_same_pages) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = start_thread(map_and_check, &threads[i]);
    for (int i = 0; i < 4; i++) EXPECT(join_thread(threads[i]), &threads[i]);
}
