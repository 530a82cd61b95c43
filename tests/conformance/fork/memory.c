// What a forked child sees of its parent's memory.
#include "streams.h"

#define RW (PROT_READ | PROT_WRITE)

static bool is_mapped(void *page) { return msync(page, PAGE, MS_ASYNC) == 0; }

static volatile int in_data = 1, in_bss;
static _Thread_local volatile int in_tls;

CASE(private_memory_is_copied) {
    volatile int on_stack;
    volatile int *places[] = {&in_data, &in_bss, &in_tls, &on_stack, malloc(4), map_private(PAGE)};
    for (size_t i = 0; i < COUNT(places); i++) *places[i] = 10 + i;
    struct pipe gate = new_pipe(0);
    pid_t child = SPAWN({
        await(gate);
        for (size_t i = 0; i < COUNT(places); i++) EXPECT(*places[i], 10 + i);
        for (size_t i = 0; i < COUNT(places); i++) *places[i] = -5;
    });
    for (size_t i = 0; i < COUNT(places); i++) *places[i] = 20 + i;
    post(gate);
    EXPECT(wait_status(child), 0);
    for (size_t i = 0; i < COUNT(places); i++) EXPECT(*places[i], 20 + i);
}

CASE(large_and_sparse_memory_is_copied) {
    unsigned char *dense = pattern(8 * MIB);
    char *sparse = MUST(mmap(NULL, 1024 * MIB, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    sparse[777 * MIB] = 7;
    EXPECT(IN_CHILD({
        EXPECT_MEM(dense, pattern(8 * MIB), 8 * MIB);
        EXPECT(sparse[777 * MIB], 7);
        EXPECT(sparse[778 * MIB], 0);
    }), 0);
}

CASE(shared_anonymous_memory_stays_shared) {
    char *page = map_shared(2 * PAGE);
    strcpy(page, "parent");
    EXPECT(IN_CHILD({
        EXPECT_STR(page, "parent");
        strcpy(page, "child!");
        ASSERT(IN_CHILD(strcpy(page + PAGE, "grandchild")) == 0);
        MUST(munmap(page, 2 * PAGE));
    }), 0);
    EXPECT_STR(page, "child!");
    EXPECT_STR(page + PAGE, "grandchild");
}

CASE(split_and_moved_shared_memory_keeps_its_offset) {
    char *pages = map_shared(3 * PAGE);
    pages[2 * PAGE] = 3;
    MUST(munmap(pages + PAGE, PAGE));
    char *moved = MUST(mremap(pages + 2 * PAGE, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_private(PAGE)));
    EXPECT(IN_CHILD(EXPECT(*moved, 3); *moved = 4; *pages = 1), 0);
    EXPECT(*moved, 4);
    EXPECT(*pages, 1);
}

CASE(file_mappings_outlive_their_fd_and_name) {
    int fd = open_with("file", "abcdef");
    char *shared = MUST(mmap(NULL, 2 * PAGE, RW, MAP_SHARED, fd, 0));
    char *dirty = MUST(mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0));
    char *clean = MUST(mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE, fd, 0));
    dirty[0] = 'P';
    MUST(close(fd));
    MUST(unlink("file"));
    EXPECT(IN_CHILD({
        EXPECT_STR(dirty, "Pbcdef");
        EXPECT_STR(clean, "abcdef");
        dirty[1] = 'C';
        shared[2] = 'S';
    }), 0);
    EXPECT_STR(shared, "abSdef");
    EXPECT_STR(dirty, "Pbcdef");
    EXPECT(IN_CHILD(shared[PAGE] = 1), KILLED(SIGBUS));
    EXPECT(IN_CHILD(clean[PAGE] = 1), KILLED(SIGBUS));
}

CASE(dontneed_in_the_child_restores_the_backing) {
    char *file = MUST(mmap(NULL, PAGE, RW, MAP_PRIVATE, open_with("file", "abc"), 0));
    char *anonymous = map_private(PAGE);
    *file = *anonymous = 'x';
    EXPECT(IN_CHILD({
        MUST(madvise(file, PAGE, MADV_DONTNEED));
        MUST(madvise(anonymous, PAGE, MADV_DONTNEED));
        EXPECT(*file, 'a');
        EXPECT(*anonymous, 0);
    }), 0);
    EXPECT(*file, 'x');
    EXPECT(*anonymous, 'x');
}

CASE(memfd_and_dev_zero_mappings_stay_shared) {
    int memfd = MUST(memfd_create("shared", 0));
    MUST(ftruncate(memfd, 2 * PAGE));
    char *named = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, memfd, PAGE));
    char *zero = MUST(mmap(NULL, PAGE, RW, MAP_SHARED, MUST(open("/dev/zero", O_RDWR)), 0));
    EXPECT(IN_CHILD(*named = 1; *zero = 2), 0);
    EXPECT(*named, 1);
    EXPECT(*zero, 2);
}

CASE(protections_are_inherited) {
    char *pages = map_private(3 * PAGE);
    pages[0] = 1;
    pages[PAGE] = 2;
    memcpy(pages + 2 * PAGE, "\xb8\x27\0\0\0\x0f\x05\xc3", 8); // mov eax, SYS_getpid; syscall; ret
    MUST(mprotect(pages, PAGE, PROT_READ));
    MUST(mprotect(pages + PAGE, PAGE, PROT_NONE));
    MUST(mprotect(pages + 2 * PAGE, PAGE, PROT_READ | PROT_EXEC));
    pid_t (*generated)(void) = (void *)(pages + 2 * PAGE);
    for (int i = 0; i < 100; i++) ASSERT(generated() == getpid());
    EXPECT(IN_CHILD(pages[0] = 9), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(_exit(*(volatile char *)(pages + PAGE))), KILLED(SIGSEGV));
    EXPECT(IN_CHILD(MUST(mprotect(pages + PAGE, PAGE, PROT_READ)); _exit(pages[PAGE])), EXITED(2));
    EXPECT(IN_CHILD(EXPECT(generated(), getpid())), 0);
}

CASE(the_break_is_inherited_and_private) {
    char *start = MUST(sbrk(2 * PAGE));
    start[PAGE] = 5;
    EXPECT(IN_CHILD({
        EXPECT(SYS(brk, 0), start + 2 * PAGE);
        EXPECT(start[PAGE], 5);
        memset(MUST(sbrk(MIB)), 1, MIB);
    }), 0);
    EXPECT(SYS(brk, 0), start + 2 * PAGE);
}

static int recurse(int depth) {
    volatile char frame[PAGE];
    frame[0] = 1;
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

CASE(the_childs_stack_grows) { EXPECT(IN_CHILD(EXPECT(recurse(512), 512)), 0); }

CASE(dontfork_leaves_a_hole_until_dofork) {
    char *pages = map_private(3 * PAGE), *middle = pages + PAGE;
    memset(pages, 7, 3 * PAGE);
    EXPECT(madvise(middle, PAGE, MADV_DONTFORK), 0);
    EXPECT(IN_CHILD({
        EXPECT(is_mapped(middle), false);
        EXPECT(pages[0] + pages[2 * PAGE], 14);
        EXPECT(mmap(middle, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), middle);
    }), 0);
    EXPECT(IN_CHILD(*middle = 1), KILLED(SIGSEGV));
    EXPECT(*middle, 7);
    EXPECT(madvise(middle, PAGE, MADV_DOFORK), 0);
    EXPECT(IN_CHILD(_exit(*middle)), EXITED(7));
}

CASE(dontfork_covers_shared_and_file_mappings) {
    char *shared = map_shared(PAGE);
    char *file = MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open_with("file", "x"), 0));
    EXPECT(madvise(shared, PAGE, MADV_DONTFORK), 0);
    EXPECT(madvise(file, PAGE, MADV_DONTFORK), 0);
    EXPECT(IN_CHILD(EXPECT(is_mapped(shared), false); EXPECT(is_mapped(file), false)), 0);
}

CASE(dontfork_follows_the_mapping_not_the_address) {
    char *page = map_private(PAGE);
    MUST(madvise(page, PAGE, MADV_DONTFORK));
    MUST(mprotect(page, PAGE, PROT_READ));
    char *moved = MUST(mremap(page, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, map_private(2 * PAGE)));
    EXPECT(IN_CHILD(EXPECT(is_mapped(moved), false); EXPECT(is_mapped(moved + PAGE), false)), 0);
    MUST(mmap(moved, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    EXPECT(IN_CHILD(EXPECT(is_mapped(moved), true); EXPECT(is_mapped(moved + PAGE), false)), 0);
}

CASE(wipeonfork_zeroes_every_generation_until_keeponfork) {
    char *pages = map_private(2 * PAGE);
    memset(pages, 7, 2 * PAGE);
    EXPECT(madvise(pages, PAGE, MADV_WIPEONFORK), 0);
    EXPECT(IN_CHILD({
        EXPECT(pages[PAGE - 1], 0);
        EXPECT(pages[PAGE], 7);
        pages[0] = 1;
        EXPECT(IN_CHILD(_exit(pages[0])), EXITED(0));
    }), 0);
    EXPECT(pages[0], 7);
    EXPECT(madvise(pages, PAGE, MADV_KEEPONFORK), 0);
    EXPECT(IN_CHILD(_exit(pages[0])), EXITED(7));
}

CASE(fork_advice_errors) {
    char *file = MUST(mmap(NULL, PAGE, RW, MAP_PRIVATE, open_with("file", "x"), 0));
    EXPECT_ERR(madvise(file, PAGE, MADV_WIPEONFORK), EINVAL);
    EXPECT_ERR(madvise(map_shared(PAGE), PAGE, MADV_WIPEONFORK), EINVAL);
    EXPECT(madvise(file, PAGE, MADV_KEEPONFORK), 0);
    char *pages = map_private(3 * PAGE);
    MUST(munmap(pages + PAGE, PAGE));
    EXPECT_ERR(madvise(pages + 1, PAGE, MADV_DONTFORK), EINVAL);
    // The advice still reaches the pages on both sides of the hole.
    EXPECT_ERR(madvise(pages, 3 * PAGE, MADV_DONTFORK), ENOMEM);
    EXPECT(IN_CHILD(EXPECT(is_mapped(pages), false); EXPECT(is_mapped(pages + 2 * PAGE), false)), 0);
}
