// Protection keys, and rearranging the pages of a file.
#include "streams.h"

HELPER(first_key) { return pkey_alloc(0, 0); }

CASE(a_key_guards_its_pages) {
    char *page = map_private(PAGE);
    EXPECT(SYS(pkey_mprotect, page, PAGE, PROT_READ | PROT_WRITE, -1), 0);
    EXPECT_ERR(SYS(pkey_mprotect, page, PAGE, PROT_READ, 9), EINVAL);
    EXPECT_ERR(pkey_alloc(1, 0), EINVAL);
    EXPECT_ERR(pkey_alloc(0, 4), EINVAL);
    EXPECT_ERR(pkey_free(9), EINVAL);
    // Not every processor has keys.
    int key = pkey_alloc(0, PKEY_DISABLE_WRITE);
    NEEDS(key != -1);
    EXPECT_TRUE(key > 0);
    EXPECT(pkey_mprotect(page, PAGE, PROT_READ | PROT_WRITE, key), 0);
    EXPECT_ERR(SYS(uname, page), EFAULT);
    EXPECT(IN_CHILD(*page = 1), KILLED(SIGSEGV));
    EXPECT(run_helper("first_key"), EXITED(key));
    MUST(pkey_set(key, 0));
    EXPECT(SYS(uname, page), 0);
    EXPECT(pkey_free(key), 0);
}

CASE(remap_file_pages) {
    char *pages = map_shared(2 * PAGE);
    pages[PAGE] = 'b';
    EXPECT(remap_file_pages(pages, PAGE, 0, 1, 0), 0);
    EXPECT(pages[0], 'b');
    EXPECT_ERR(remap_file_pages(pages, PAGE, PROT_READ, 0, 0), EINVAL);
    EXPECT_ERR(remap_file_pages(map_private(PAGE), PAGE, 0, 0, 0), EINVAL);
}
