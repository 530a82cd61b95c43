// mseal.
#include "harness.h"

#ifndef SYS_mseal
#define SYS_mseal 462
#endif

CASE(arguments_are_checked) {
    NEEDS(HAS_CALL(mseal));
    char *pages = map_private(3 * PAGE);
    MUST(munmap(pages + PAGE, PAGE));
    EXPECT_ERR(SYS(mseal, pages, PAGE, 1), EINVAL);
    EXPECT_ERR(SYS(mseal, pages + 1, PAGE, 0), EINVAL);
    EXPECT_ERR(SYS(mseal, pages, -1, 0), EINVAL);
    EXPECT_ERR(SYS(mseal, pages, 3 * PAGE, 0), ENOMEM);
    EXPECT(SYS(mseal, pages + PAGE, 0, 0), 0);
    EXPECT(munmap(pages, 3 * PAGE), 0);
}

CASE(sealed_pages_stay_as_they_are) {
    NEEDS(HAS_CALL(mseal));
    char *before = map_private(3 * PAGE), *sealed = before + PAGE, *after = sealed + PAGE;
    EXPECT(SYS(mseal, sealed, 1, 0), 0);
    EXPECT(SYS(mseal, sealed, PAGE, 0), 0);
    EXPECT_ERR(munmap(before, 3 * PAGE), EPERM);
    *before = *sealed = 1;
    EXPECT_ERR(mprotect(sealed, PAGE, PROT_READ), EPERM);
    EXPECT_ERR(mmap(sealed, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), EPERM);
    EXPECT_ERR(mremap(sealed, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EPERM);
    EXPECT_ERR(mremap(after, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, sealed), EPERM);
    EXPECT(IN_CHILD(EXPECT_ERR(munmap(sealed, PAGE), EPERM)), EXITED(0));
    EXPECT(munmap(before, PAGE), 0);
    EXPECT(mprotect(after, PAGE, PROT_READ), 0);
    EXPECT(*sealed, 1);
}

CASE(only_what_can_be_written_can_be_discarded) {
    NEEDS(HAS_CALL(mseal));
    char *writable = map_private(2 * PAGE), *constant = writable + PAGE;
    *writable = *constant = 1;
    MUST(mprotect(constant, PAGE, PROT_READ));
    MUST(SYS(mseal, writable, 2 * PAGE, 0));
    EXPECT(madvise(writable, PAGE, MADV_DONTNEED), 0);
    EXPECT_ERR(madvise(constant, PAGE, MADV_DONTNEED), EPERM);
    EXPECT_ERR(madvise(constant, PAGE, MADV_WIPEONFORK), EPERM);
    EXPECT(madvise(constant, PAGE, MADV_WILLNEED), 0);
    EXPECT(*writable, 0);
    EXPECT(*constant, 1);
}

HELPER(nothing) { return 0; }

CASE(a_new_program_takes_their_place) {
    NEEDS(HAS_CALL(mseal));
    MUST(SYS(mseal, (uintptr_t)signal_count & -PAGE, PAGE, 0));
    EXPECT(run_helper("nothing"), EXITED(0));
}
