// /proc/PID/mem and /proc/PID/pagemap.
#include "proc.h"

#include <sys/prctl.h>
#include <sys/uio.h>

static char *page_with(const char *text, int protection) {
    char *page = map_private(2 * PAGE);
    strcpy(page, text);
    MUST(munmap(page + PAGE, PAGE));
    MUST(mprotect(page, PAGE, protection));
    return page;
}

CASE(mem_ignores_the_protection) {
    int fd = EXPECT_OK(open("/proc/self/mem", O_RDWR));
    char *page = page_with("hidden", PROT_NONE), seen[8] = "";
    EXPECT(pwrite(fd, "bi", 2, (off_t)page), 2);
    EXPECT(pread(fd, seen, 7, (off_t)page), 7);
    EXPECT_STR(seen, "bidden");
    EXPECT(pread(fd, seen, 8, (off_t)page + PAGE - 3), 3);
    EXPECT(pwrite(fd, seen, 8, (off_t)page + PAGE - 3), 3);
    EXPECT_ERR(pread(fd, seen, 1, 0), EIO);
    EXPECT_ERR(pwrite(fd, seen, 1, 0), EIO);
    EXPECT_ERR(SYS(pwrite64, fd, bad_pointer(), 1, page), EFAULT);
    EXPECT(pwrite(fd, seen, 0, 0), 0);
}

CASE(mem_has_an_offset_and_an_access_mode) {
    char *page = page_with("abcdef", PROT_READ), seen[4] = "";
    int fd = MUST(open("/proc/thread-self/mem", O_RDWR));
    struct stat status;
    MUST(fstat(fd, &status));
    EXPECT(status.st_mode, S_IFREG | 0600);
    EXPECT(lseek(fd, (off_t)page, SEEK_SET), page);
    EXPECT(writev(fd, (struct iovec[]){{"A", 1}, {"B", 1}}, 2), 2);
    EXPECT(read(dup(fd), seen, 3), 3);
    EXPECT_STR(seen, "cde");
    EXPECT_STR(page, "ABcdef");
    EXPECT(lseek(fd, 0, SEEK_CUR), page + 5);
    EXPECT_ERR(lseek(fd, 0, SEEK_END), EINVAL);
    EXPECT_ERR(pwrite(MUST(open("/proc/self/mem", O_RDONLY)), "x", 1, (off_t)page), EBADF);
    EXPECT_ERR(pread(MUST(open("/proc/self/mem", O_WRONLY)), seen, 1, (off_t)page), EBADF);
}

CASE(mem_stays_with_the_process_that_it_was_opened_for) {
    char *page = page_with("parent", PROT_READ), seen[8] = "";
    int fd = MUST(open("/proc/self/mem", O_RDWR));
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    EXPECT(IN_CHILD({
        EXPECT(pwrite(fd, "P", 1, (off_t)page), 1);
        EXPECT_STR(page, "parent");
        EXPECT_STR(target(text_of("/proc/%d/fd/%d", getppid(), fd)), path_of(getppid(), "mem"));
    }), EXITED(0));
    EXPECT_STR(page, "Parent");

    pid_t child = SPAWN(for (;;) pause());
    fd = EXPECT_OK(open(path_of(child, "mem"), O_RDWR));
    EXPECT(pwrite(fd, "child", 6, (off_t)page), 6);
    EXPECT(pread(fd, seen, 6, (off_t)page), 6);
    EXPECT_STR(seen, "child");
    end(child);
    EXPECT(pread(fd, seen, 6, (off_t)page), 0);
    EXPECT(pwrite(fd, seen, 6, (off_t)page), 0);
}

HELPER(uses_the_old_memory) {
    static char byte;
    EXPECT(pread(3, &byte, 1, (off_t)&byte), 0);
    EXPECT(pwrite(3, "x", 1, (off_t)&byte), 0);
    finish();
}

CASE(mem_does_not_follow_an_exec) {
    EXPECT(open("/proc/self/mem", O_RDWR), 3);
    exec_helper("uses_the_old_memory");
}

CASE(the_memory_of_an_undumpable_process_is_closed) {
    MUST(prctl(PR_SET_DUMPABLE, 0));
    pid_t child = SPAWN(for (;;) pause());
    EXPECT_ERR(open(path_of(child, "mem"), O_RDONLY), EACCES);
    EXPECT_ERR(open(path_of(child, "pagemap"), O_RDONLY), EACCES);
    end(child);
}

CASE(pagemap_tells_which_pages_are_present) {
    char *pages = map_private(2 * PAGE);
    uint64_t entries[2];
    pages[PAGE] = 1;
    int fd = EXPECT_OK(open("/proc/self/pagemap", O_RDONLY));
    MUST(lseek(fd, (uintptr_t)pages / PAGE * 8, SEEK_SET));
    EXPECT(read(fd, entries, sizeof entries), sizeof entries);
    EXPECT(entries[0] >> 63, 0);
    EXPECT(entries[1] >> 63, 1);
    EXPECT(entries[1] & ((1UL << 55) - 1), 0);
    EXPECT_ERR(read(fd, entries, 7), EINVAL);
    EXPECT_ERR(open("/proc/self/pagemap", O_RDWR), EACCES);
}
