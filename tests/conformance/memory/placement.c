// Locked pages, residency and NUMA policy.
#include "streams.h"

#include <linux/mempolicy.h>

static bool is_resident(void *page) {
    unsigned char state;
    MUST(mincore(page, PAGE, &state));
    return state & 1;
}

static bool is_locked(void *page) { return msync(page, PAGE, MS_INVALIDATE) == -1 && errno == EBUSY; }

CASE(mlock_faults_pages_in) {
    char *pages = map_private(4 * PAGE);
    EXPECT(mlock(pages + PAGE - 1, 2), 0);
    EXPECT_TRUE(is_resident(pages) && is_resident(pages + PAGE) && is_locked(pages + PAGE));
    EXPECT(mlock2(pages + 2 * PAGE, PAGE, MLOCK_ONFAULT), 0);
    EXPECT_TRUE(!is_resident(pages + 2 * PAGE) && is_locked(pages + 2 * PAGE));
    EXPECT(IN_CHILD(_exit(is_locked(pages))), 0);
    EXPECT(munlock(pages, 4 * PAGE), 0);
    EXPECT(is_locked(pages), false);
}

CASE(mlockall_covers_present_and_future_mappings) {
    char *before = map_private(PAGE);
    EXPECT(mlockall(MCL_FUTURE), 0);
    char *after = map_private(PAGE);
    EXPECT_TRUE(!is_locked(before) && is_locked(after) && is_resident(after));
    EXPECT(IN_CHILD(_exit(is_locked(map_private(PAGE)))), 0);
    EXPECT(mlockall(MCL_CURRENT | MCL_ONFAULT), 0);
    EXPECT_TRUE(is_locked(before) && !is_resident(before) && !is_locked(map_private(PAGE)));
    EXPECT(munlockall(), 0);
    EXPECT_TRUE(!is_locked(before) && !is_locked(after));
}

CASE(errors) {
    char *pages = map_private(2 * PAGE);
    unsigned char states[2];
    MUST(munmap(pages + PAGE, PAGE));
    EXPECT_ERR(mlock(pages, 2 * PAGE), ENOMEM);
    EXPECT_ERR(munlock(pages, 2 * PAGE), ENOMEM);
    EXPECT_ERR(mlock2(pages, PAGE, 2), EINVAL);
    EXPECT_ERR(mlockall(0), EINVAL);
    EXPECT_ERR(mlockall(MCL_ONFAULT), EINVAL);
    EXPECT_ERR(mlockall(8), EINVAL);
    EXPECT_ERR(mincore(pages + 1, 1, states), EINVAL);
    EXPECT_ERR(mincore(pages, 2 * PAGE, states), ENOMEM);
    EXPECT_ERR(mincore(pages, -PAGE, states), ENOMEM);
    EXPECT_ERR(mincore(pages, PAGE, bad_pointer()), EFAULT);
    set_soft_limit(RLIMIT_MEMLOCK, PAGE);
    EXPECT_ERR(mlockall(MCL_CURRENT), ENOMEM);
    EXPECT(mlockall(MCL_FUTURE), 0);
    EXPECT_ERR(mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EAGAIN);
    MUST(munlockall());
    set_soft_limit(RLIMIT_MEMLOCK, 0);
    EXPECT_ERR(mlock(pages, PAGE), EPERM);
    EXPECT_ERR(mlockall(MCL_FUTURE), EPERM);
}

CASE(numa_policy) {
    NEEDS(HAS_CALL(set_mempolicy));
    unsigned long nodes[16] = {1};
    int mode = -1, status = -1;
    char *page = map_private(PAGE);
    RECORD(SYS(mbind, page, 1, MPOL_PREFERRED, nodes, 1025, MPOL_MF_MOVE));
    RECORD(SYS(get_mempolicy, &mode, NULL, 0, page, MPOL_F_ADDR) ?: mode);
    RECORD(SYS(set_mempolicy, MPOL_BIND | MPOL_F_STATIC_NODES, nodes, 1025));
    RECORD(SYS(get_mempolicy, &mode, nodes, 1025) ?: mode);
    RECORD(SYS(set_mempolicy, 99));
    RECORD(SYS(set_mempolicy_home_node, page, PAGE, 0, 0));
    *page = 1;
    RECORD(SYS(move_pages, getpid(), 1, &page, NULL, &status) ?: status);
    RECORD(SYS(migrate_pages, getpid(), 1025, nodes, nodes));
}
