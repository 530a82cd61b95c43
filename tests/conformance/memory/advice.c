// madvise, msync, mincore and mlock.
#include "pages.h"

CASE(dontneed_resets_only_private_pages) {
    int fd = lettered_file("file", 1);
    char *anonymous = map_private(PAGE), *shared = map_shared(PAGE);
    char *file = MUST(mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0));
    *anonymous = *shared = *file = 'X';
    EXPECT(madvise(anonymous, 1, MADV_DONTNEED), 0);
    EXPECT(madvise(shared, PAGE, MADV_DONTNEED), 0);
    EXPECT(madvise(file, PAGE, MADV_DONTNEED), 0);
    EXPECT(*anonymous, 0);
    EXPECT(*shared, 'X');
    EXPECT(*file, 'a');
}

CASE(advice_reaches_both_sides_of_a_hole) {
    char *pages = memset(map_private(3 * PAGE), 1, 3 * PAGE);
    MUST(munmap(pages + PAGE, PAGE));
    EXPECT_ERR(madvise(pages, 3 * PAGE, MADV_DONTNEED), ENOMEM);
    EXPECT(pages[0] + pages[2 * PAGE], 0);
}

CASE(hints_keep_the_contents) {
    char *page = memset(map_private(PAGE), 1, PAGE);
    int hints[] = {MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTDUMP,
                   MADV_DODUMP, MADV_COLD,   MADV_PAGEOUT,    MADV_POPULATE_READ, MADV_POPULATE_WRITE};
    for (size_t i = 0; i < COUNT(hints); i++) EXPECT(madvise(page, PAGE, hints[i]), 0);
    RECORD(madvise(page, PAGE, MADV_HUGEPAGE));
    RECORD(madvise(page, PAGE, MADV_NOHUGEPAGE));
    RECORD(madvise(page, PAGE, MADV_MERGEABLE));
    RECORD(madvise(page, PAGE, MADV_UNMERGEABLE));
    EXPECT(*page, 1);
}

CASE(free_and_remove) {
    char *private = map_private(PAGE), *shared = memset(map_shared(PAGE), 1, PAGE);
    EXPECT(madvise(private, PAGE, MADV_FREE), 0);
    EXPECT_ERR(madvise(shared, PAGE, MADV_FREE), EINVAL);
    EXPECT_ERR(madvise(private, PAGE, MADV_REMOVE), EINVAL);
    EXPECT(madvise(shared, PAGE, MADV_REMOVE), 0);
    EXPECT(*shared, 0);
}

CASE(madvise_errors) {
    char *page = map_private(PAGE);
    EXPECT_ERR(madvise(page + 1, PAGE, MADV_NORMAL), EINVAL);
    EXPECT_ERR(madvise(page, PAGE, 999), EINVAL);
    EXPECT_ERR(madvise(page, 0, 999), EINVAL);
    EXPECT_ERR(madvise(page, -PAGE, MADV_NORMAL), EINVAL);
    EXPECT_ERR(madvise(hole(1), PAGE, MADV_NORMAL), ENOMEM);
    EXPECT(madvise(hole(1), 0, MADV_NORMAL), 0);
    MUST(mprotect(page, PAGE, PROT_READ));
    EXPECT_ERR(madvise(page, PAGE, MADV_POPULATE_WRITE), EINVAL);
}

CASE(msync) {
    int fd = lettered_file("file", 1);
    char *page = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0));
    *page = 'X';
    EXPECT(msync(page, PAGE, MS_SYNC), 0);
    EXPECT(msync(page, 1, MS_ASYNC | MS_INVALIDATE), 0);
    EXPECT(msync(page, 0, 0), 0);
    EXPECT(byte_in_file(fd, 0), 'X');
    EXPECT_ERR(msync(page + 1, PAGE, MS_SYNC), EINVAL);
    EXPECT_ERR(msync(page, PAGE, MS_SYNC | MS_ASYNC), EINVAL);
    EXPECT_ERR(msync(page, PAGE, 0x100), EINVAL);
    EXPECT_ERR(msync(hole(1), PAGE, MS_SYNC), ENOMEM);
}

CASE(mincore) {
    char *pages = map_private(3 * PAGE);
    unsigned char resident[4] = {9, 9, 9, 9};
    madvise(pages, 3 * PAGE, MADV_NOHUGEPAGE);
    pages[PAGE] = 1;
    EXPECT(mincore(pages, 2 * PAGE + 1, resident), 0);
    EXPECT_MEM(resident, "\0\1\0\11", 4);
    EXPECT_ERR(mincore(pages + 1, PAGE, resident), EINVAL);
    EXPECT_ERR(mincore(pages, PAGE, bad_pointer()), EFAULT);
    EXPECT_ERR(mincore(hole(1), PAGE, resident), ENOMEM);
}

CASE(locked_pages) {
    char *page = map_private(PAGE);
    unsigned char resident = 0;
    EXPECT(mlock(page + 1, 1), 0);
    EXPECT(mincore(page, PAGE, &resident) + resident, 1);
    EXPECT_ERR(madvise(page, PAGE, MADV_DONTNEED), EINVAL);
    EXPECT_ERR(msync(page, PAGE, MS_INVALIDATE), EBUSY);
    EXPECT(munlock(page, PAGE), 0);
    EXPECT(madvise(page, PAGE, MADV_DONTNEED), 0);
    EXPECT(mlock2(page, PAGE, MLOCK_ONFAULT), 0);
    EXPECT(munlockall(), 0);
    EXPECT(madvise(page, PAGE, MADV_DONTNEED), 0);
}

CASE(mlock_errors) {
    EXPECT_ERR(mlock(hole(1), PAGE), ENOMEM);
    EXPECT_ERR(munlock(hole(1), PAGE), ENOMEM);
    EXPECT_ERR(SYS(mlock2, map_private(PAGE), PAGE, 0x100), EINVAL);
    EXPECT_ERR(mlockall(0), EINVAL);
    EXPECT_ERR(mlockall(MCL_ONFAULT), EINVAL);
}
