// RLIMIT_AS and RLIMIT_DATA count the guest's mappings, and nothing else.
#include "harness.h"

#define MB (1L << 20)
#define RW (PROT_READ | PROT_WRITE)

static void limit_to(int resource, rlim_t bytes) {
    struct rlimit limit;
    MUST(getrlimit(resource, &limit));
    limit.rlim_cur = bytes;
    MUST(setrlimit(resource, &limit));
}

static void *map(void *at, size_t len, int protection, int flags) {
    return mmap(at, len, protection, flags | MAP_ANONYMOUS, -1, 0);
}

HELPER(maps_a_megabyte) { return map(NULL, MB, RW, MAP_PRIVATE) == MAP_FAILED; }

CASE(a_small_program_runs_under_small_limits) {
    limit_to(RLIMIT_AS, 6 * MB);
    limit_to(RLIMIT_DATA, 3 * MB / 2);
    EXPECT(run_helper("maps_a_megabyte"), EXITED(0));
    limit_to(RLIMIT_DATA, MB);
    EXPECT(run_helper("maps_a_megabyte"), EXITED(1));
}

CASE(the_address_space_is_bounded) {
    limit_to(RLIMIT_AS, 100 * MB);
    char *first = EXPECT_OK(map(NULL, 60 * MB, PROT_NONE, MAP_PRIVATE));
    EXPECT_ERR(map(NULL, 60 * MB, PROT_NONE, MAP_SHARED), ENOMEM);
    EXPECT(map(first, 60 * MB, RW, MAP_PRIVATE | MAP_FIXED), first);
    EXPECT_ERR(mremap(first, 60 * MB, 100 * MB, MREMAP_MAYMOVE), ENOMEM);
    EXPECT_ERR(sbrk(50 * MB), ENOMEM);
    first = EXPECT_OK(mremap(first, 60 * MB, 90 * MB, MREMAP_MAYMOVE));
    MUST(munmap(first, 90 * MB));
    for (int round = 0; round < 5; round++) MUST(munmap(MUST(map(NULL, 90 * MB, RW, MAP_PRIVATE)), 90 * MB));
    limit_to(RLIMIT_AS, 300 * MB);
    EXPECT_OK(map(NULL, 200 * MB, PROT_NONE, MAP_PRIVATE));
}

CASE(data_is_what_is_private_and_writable) {
    limit_to(RLIMIT_DATA, 10 * MB);
    EXPECT_OK(map(NULL, 20 * MB, RW, MAP_SHARED));
    EXPECT_ERR(map(NULL, 20 * MB, RW, MAP_PRIVATE), ENOMEM);
    char *pages = EXPECT_OK(map(NULL, 20 * MB, PROT_READ, MAP_PRIVATE));
    EXPECT_ERR(mprotect(pages, 20 * MB, RW), ENOMEM);
    EXPECT(mprotect(pages, 6 * MB, RW), 0);
    EXPECT(mprotect(pages, 7 * MB, RW), 0);
    EXPECT_ERR(sbrk(4 * MB), ENOMEM);
    EXPECT(mprotect(pages, 7 * MB, PROT_READ), 0);
    EXPECT_OK(sbrk(4 * MB));
}

CASE(a_data_limit_of_zero_binds_only_the_break) {
    limit_to(RLIMIT_DATA, 0);
    EXPECT_ERR(sbrk(2 * PAGE), ENOMEM);
    EXPECT_OK(map(NULL, MB, RW, MAP_PRIVATE));
}

static void use_stack(size_t len) {
    volatile char room[len];
    for (size_t at = len; at > PAGE; at -= PAGE) room[at - 1] = 1;
    (void)room;
}

HELPER(uses_stack) {
    use_stack(atoi(argv[0]) * MB);
    return 0;
}

CASE(the_address_space_bounds_a_stack_that_has_a_higher_limit) {
    struct rlimit stack;
    MUST(getrlimit(RLIMIT_STACK, &stack));
    NEEDS(stack.rlim_max >= 100 * MB);
    limit_to(RLIMIT_STACK, 100 * MB);
    limit_to(RLIMIT_AS, 20 * MB);
    MUST(getrlimit(RLIMIT_STACK, &stack));
    EXPECT(stack.rlim_cur, 100 * MB);
    EXPECT(run_helper("uses_stack", "24"), KILLED(SIGSEGV));
    limit_to(RLIMIT_AS, 200 * MB);
    EXPECT(run_helper("uses_stack", "24"), EXITED(0));
}

CASE(a_stack_that_has_grown_leaves_less_room) {
    limit_to(RLIMIT_STACK, 8 * MB);
    limit_to(RLIMIT_AS, 100 * MB);
    long room = 100 * MB;
    char *pages;
    while ((pages = map(NULL, room, PROT_NONE, MAP_PRIVATE)) == MAP_FAILED) room -= MB;
    MUST(munmap(pages, room));
    use_stack(4 * MB);
    EXPECT_TRUE(map(NULL, room, PROT_NONE, MAP_PRIVATE) == MAP_FAILED);
    EXPECT_TRUE(map(NULL, room - 5 * MB, PROT_NONE, MAP_PRIVATE) != MAP_FAILED);
}
