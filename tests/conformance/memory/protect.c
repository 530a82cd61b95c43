// mprotect, and what the kernel may do with protected pages.
#include "pages.h"

CASE(splits_and_keeps_contents) {
    char *pages = memset(map_private(4 * PAGE), 7, 4 * PAGE);
    EXPECT(mprotect(pages + PAGE, 1, PROT_READ), 0);
    EXPECT(mprotect(pages + 2 * PAGE, PAGE, PROT_NONE), 0);
    EXPECT_STR(layout(pages, 4), "wr-w");
    EXPECT(mprotect(pages, 4 * PAGE, RW), 0);
    EXPECT_STR(layout(pages, 4), "wwww");
    EXPECT(pages[2 * PAGE], 7);
}

CASE(errors) {
    char *page = map_private(PAGE);
    EXPECT_ERR(mprotect(page + 1, PAGE, RW), EINVAL);
    EXPECT_ERR(mprotect(page, PAGE, 0x100), EINVAL);
    EXPECT_ERR(mprotect(page, PAGE, RW | PROT_GROWSDOWN | PROT_GROWSUP), EINVAL);
    EXPECT_ERR(mprotect(page, PAGE, RW | PROT_GROWSDOWN), EINVAL);
    EXPECT_ERR(mprotect(page, -PAGE, RW), ENOMEM);
    EXPECT_ERR(mprotect(hole(1), PAGE, RW), ENOMEM);
    EXPECT(mprotect(hole(1), 0, RW), 0);
}

CASE(stops_at_a_hole) {
    char *pages = map_private(3 * PAGE);
    MUST(munmap(pages + PAGE, PAGE));
    EXPECT_ERR(mprotect(pages, 3 * PAGE, PROT_READ), ENOMEM);
    EXPECT_STR(layout(pages, 3), "r.w");
}

CASE(respects_how_the_file_was_opened) {
    lettered_file("file", 1);
    int fd = MUST(open("file", O_RDONLY));
    EXPECT_ERR(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0), PAGE, RW), EACCES);
    EXPECT(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), PAGE, RW), 0);
}

CASE(syscalls_obey_protections) {
    int fd = lettered_file("file", 2);
    char *pages = map_private(2 * PAGE);
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    EXPECT_ERR(pread(fd, pages + PAGE, 1, 0), EFAULT);
    EXPECT_ERR(SYS(fstat, fd, pages + PAGE - 8), EFAULT);
    EXPECT(pwrite(fd, pages + PAGE, 1, 0), 1);
    MUST(mprotect(pages, PAGE, PROT_NONE));
    EXPECT_ERR(pwrite(fd, pages, 1, 0), EFAULT);
}

CASE(the_default_protection_key) {
    char *page = map_private(PAGE);
    EXPECT(SYS(pkey_mprotect, page, PAGE, PROT_READ, -1), 0);
    EXPECT_STR(layout(page, 1), "r");
    EXPECT_ERR(SYS(pkey_mprotect, page, PAGE, RW, 9), EINVAL);
}
