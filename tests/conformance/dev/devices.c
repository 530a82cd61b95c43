// The devices and links in /dev.
#include "../proc/proc.h"

#include <sys/sysmacros.h>

CASE(nodes) {
    const char *names[] = {"null", "zero", "full", "random", "urandom", "tty", "ptmx"};
    for (size_t i = 0; i < COUNT(names); i++) {
        struct stat status;
        MUST(stat(text_of("/dev/%s", names[i]), &status));
        note("%s %o %u:%u", names[i], status.st_mode, major(status.st_rdev), minor(status.st_rdev));
        EXPECT_TRUE(lists("/dev", names[i]));
    }
    EXPECT_TRUE(lists("/dev", "shm") && lists("/dev", "pts"));
    EXPECT_ERR(open("/dev/missing", O_RDONLY), ENOENT);
    // Root owns the host's /dev, and would leave a file there.
    if (geteuid() != 0) EXPECT_ERR(open("/dev/missing", O_WRONLY | O_CREAT, 0600), EACCES);
    EXPECT_ERR(open("/dev/null/", O_RDONLY), ENOTDIR);
    EXPECT_ERR(open("/dev/null", O_RDONLY | O_DIRECTORY), ENOTDIR);
    EXPECT_ERR(open("/dev/null", O_WRONLY | O_CREAT | O_EXCL, 0600), EEXIST);
    EXPECT(access("/dev/null", R_OK | W_OK), 0);
    EXPECT_ERR(access("/dev/null", X_OK), EACCES);
}

CASE(null_zero_and_full) {
    char bytes[4] = "abc";
    int null = MUST(open("/dev/null", O_RDWR | O_CREAT | O_TRUNC, 0600));
    EXPECT(write(null, bytes, 3), 3);
    EXPECT(read(null, bytes, 3), 0);
    EXPECT_STR(target("/proc/self/fd/3"), "/dev/null");
    EXPECT_TRUE(same_file("/proc/self/fd/3", "/dev/null"));
    int zero = MUST(open("/dev/zero", O_RDONLY));
    EXPECT(read(zero, bytes, 3), 3);
    EXPECT_MEM(bytes, "\0\0\0", 3);
    EXPECT(*(char *)MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, zero, 0)), 0);
    EXPECT_ERR(write(zero, bytes, 1), EBADF);
    EXPECT_ERR(write(MUST(open("/dev/full", O_WRONLY)), bytes, 1), ENOSPC);
}

CASE(random_bytes) {
    char one[32], other[32];
    EXPECT(read(MUST(open("/dev/random", O_RDONLY)), one, 32), 32);
    EXPECT(read(MUST(open("/dev/urandom", O_RDONLY)), other, 32), 32);
    EXPECT_TRUE(memcmp(one, other, 32));
}

CASE(links_to_fds) {
    int ends[2];
    RECORD_STR(target("/dev/fd"));
    RECORD_STR(target("/dev/stdout"));
    MUST(pipe(ends));
    MUST(dup2(ends[0], 0));
    MUST(write(MUST(open(text_of("/dev/fd/%d", ends[1]), O_WRONLY)), "through", 7));
    MUST(close(ends[1]));
    char text[8] = "";
    EXPECT(read(MUST(open("/dev/stdin", O_RDONLY | O_NONBLOCK)), text, 7), 7);
    EXPECT_STR(text, "through");
}
