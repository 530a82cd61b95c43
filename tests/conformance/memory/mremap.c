// mremap.
#include "pages.h"

#define MOVE_TO (MREMAP_MAYMOVE | MREMAP_FIXED)

CASE(shrinks_and_grows_in_place) {
    char *pages = memset(map_private(4 * PAGE), 1, 4 * PAGE);
    EXPECT(mremap(pages, 4 * PAGE, PAGE + 1, 0), pages);
    EXPECT_STR(layout(pages, 4), "ww..");
    EXPECT(mremap(pages, 2 * PAGE, 3 * PAGE, 0), pages);
    EXPECT_STR(layout(pages, 4), "www.");
    EXPECT(pages[PAGE], 1);
    EXPECT(pages[2 * PAGE], 0);
}

CASE(moves_only_when_allowed) {
    char *page = before_guard(PAGE);
    *page = 1;
    EXPECT_ERR(mremap(page, PAGE, 2 * PAGE, 0), ENOMEM);
    char *moved = MUST(mremap(page, PAGE, 64 * PAGE, MREMAP_MAYMOVE));
    EXPECT(*moved, 1);
    EXPECT(moved[63 * PAGE], 0);
    EXPECT_STR(layout(page, 2), ".-");
}

CASE(fixed_replaces_the_target_and_keeps_the_protection) {
    char *from = memset(map_private(3 * PAGE), 1, 3 * PAGE), *to = map_private(4 * PAGE);
    MUST(mprotect(from, 3 * PAGE, PROT_READ));
    EXPECT(mremap(from + PAGE, PAGE, 2 * PAGE, MOVE_TO, to + PAGE), to + PAGE);
    EXPECT_STR(layout(from, 3), "r.r");
    EXPECT_STR(layout(to, 4), "wrrw");
    EXPECT(to[PAGE], 1);
}

CASE(adjacent_mappings_move_as_one) {
    char *pages = hole(2);
    MUST(mmap(pages, PAGE, RW, ANON | MAP_FIXED, -1, 0));
    MUST(mmap(pages + PAGE, PAGE, RW, ANON | MAP_FIXED, -1, 0));
    EXPECT_OK(mremap(pages, 2 * PAGE, 8 * PAGE, MREMAP_MAYMOVE));
}

CASE(dontunmap_leaves_empty_pages) {
    char *page = memset(map_private(PAGE), 1, PAGE);
    char *moved = MUST((char *)SYS(mremap, page, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP));
    EXPECT(*moved, 1);
    EXPECT(*page, 0);
    EXPECT_ERR(SYS(mremap, page, PAGE, PAGE, MREMAP_DONTUNMAP), EINVAL);
    EXPECT_ERR(SYS(mremap, page, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP), EINVAL);
}

CASE(a_file_mapping_grows_into_the_file) {
    int fd = lettered_file("file", 4);
    char *pages = MUST(mmap(NULL, 2 * PAGE, RW, MAP_SHARED, fd, 0));
    char *tail = MUST(mremap(pages + PAGE, PAGE, 4 * PAGE, MREMAP_MAYMOVE));
    EXPECT(tail[0], 'b');
    EXPECT(tail[2 * PAGE], 'd');
    EXPECT_STR(layout(tail, 4), "wwwb");
    tail[PAGE] = 'X';
    EXPECT(byte_in_file(fd, 2 * PAGE), 'X');
}

CASE(a_size_of_zero_duplicates_shared_pages) {
    char *page = map_shared(PAGE), *view = MUST(mremap(page, 0, PAGE, MREMAP_MAYMOVE));
    *page = 1;
    EXPECT_TRUE(view != page && *view == 1);
    EXPECT_ERR(mremap(map_private(PAGE), 0, PAGE, MREMAP_MAYMOVE), EINVAL);
}

CASE(errors) {
    char *pages = map_private(4 * PAGE), *other = map_private(PAGE);
    EXPECT_ERR(mremap(pages + 1, PAGE, PAGE, 0), EINVAL);
    EXPECT_ERR(mremap(pages, PAGE, 0, 0), EINVAL);
    EXPECT_ERR(SYS(mremap, pages, PAGE, PAGE, 0x100), EINVAL);
    EXPECT_ERR(mremap(pages, PAGE, PAGE, MREMAP_FIXED, other), EINVAL);
    EXPECT_ERR(mremap(pages, PAGE, PAGE, MOVE_TO, other + 1), EINVAL);
    EXPECT_ERR(mremap(pages, 2 * PAGE, 2 * PAGE, MOVE_TO, pages + PAGE), EINVAL);
    EXPECT_ERR(mremap(hole(1), PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    EXPECT_ERR(mremap(pages, 2 * PAGE, 8 * PAGE, MREMAP_MAYMOVE), EFAULT);
    EXPECT_STR(layout(pages, 4), "wrww");
}
