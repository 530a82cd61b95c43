// Guests that run into limits and faults. The tests in faults.rs set the scene for each.
#include "harness.h"

static char block[PAGE];

CASE(fill_the_disk) {
    int kept = open_with("/tmp/kept", "synced"), fd = open_with("/tmp/big", "");
    MUST(fsync(kept));
    for (int written = 0; write(fd, block, PAGE) == PAGE; written++) ASSERT(written < 256);
    EXPECT_ERR(write(fd, block, PAGE), ENOSPC);
    int sparse = open_with("/tmp/sparse", "");
    MUST(ftruncate(sparse, PAGE));
    volatile char *page = MUST(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, sparse, 0));
    EXPECT(IN_CHILD(*page = 1), KILLED(SIGBUS));
    EXPECT_STR(read_file("/tmp/kept"), "synced");
    MUST(ftruncate(fd, 0));
    EXPECT(pwrite(fd, block, PAGE, 0), PAGE);
}

HELPER(nothing) { return 0; }

CASE(use_up_fds) {
    int last = 0, ends[2];
    for (int fd; (fd = open("/dev/null", O_RDONLY)) >= 0; last = fd) ASSERT(fd < 64);
    EXPECT_ERR(open(self_path(), O_RDONLY), EMFILE);
    EXPECT_ERR(open("/proc/self/status", O_RDONLY), EMFILE);
    EXPECT_ERR(pipe(ends), EMFILE);
    EXPECT_ERR(dup(0), EMFILE);
    EXPECT(IN_CHILD(), EXITED(0));
    MUST(syscall(SYS_close_range, 3, last, 0));
    EXPECT(run_helper("nothing"), EXITED(0));
}

static void *idle(void *argument) { return argument; }

CASE(use_up_memory) {
    enum { CHUNK = 1 << 20 };
    void *chunks[256];
    size_t count = 0;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    while ((chunks[count] = mmap(NULL, CHUNK, PROT_WRITE, flags, -1, 0)) != MAP_FAILED)
        ASSERT(++count < COUNT(chunks));
    EXPECT_TRUE(errno == ENOMEM && count > 0);
    EXPECT_ERR(sbrk(2 * CHUNK), ENOMEM);
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, idle, NULL), EAGAIN);
    while (count) MUST(munmap(chunks[--count], CHUNK));
    join_thread(start_thread(idle, NULL));
}

CASE(use_up_processes) {
    pid_t children[64];
    size_t count = 0;
    for (pid_t child; (child = fork()) >= 0; children[count++] = child) {
        if (!child) pause();
        ASSERT(count < COUNT(children));
    }
    EXPECT_TRUE(errno == EAGAIN && count > 0);
    while (count--) {
        MUST(kill(children[count], SIGKILL));
        EXPECT(wait_status(children[count]), KILLED(SIGKILL));
    }
    EXPECT(IN_CHILD(), EXITED(0));
}

// Tells the test that it may act, and returns when it has.
static void await_test(void) {
    char byte;
    MUST(write(2, "!", 1));
    MUST(read(0, &byte, 1));
}

CASE(use_up_the_hosts_processes) {
    await_test();
    case_use_up_processes();
}

CASE(map_a_file_that_shrinks) {
    int fd = open_with("shrinks", "text"), ends[2];
    volatile char *page = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
    MUST(pipe(ends));
    EXPECT(*page, 't');
    await_test();
    EXPECT_ERR(write(ends[1], (char *)page, 1), EFAULT);
    EXPECT_ERR(open((char *)page, O_RDONLY), EFAULT);
    EXPECT_ERR(SYS(uname, page), EFAULT);
    EXPECT(IN_CHILD(block[0] = *page), KILLED(SIGBUS));
}

// A child, a daemon, and a file that must survive. It ends with its child.
CASE(be_a_family) {
    MUST(fsync(open_with("synced", "kept")));
    write_file("/tmp/temporary", "gone");
    pid_t child = SPAWN(pause());
    wait_status(SPAWN(MUST(setsid()); SPAWN(pause())));
    MUST(write(2, "!", 1));
    EXPECT(wait_status(child), KILLED(SIGKILL));
}

// Each round has a child that executes, and another that syncs the round's number. That is then
// printed. A child that is killed ends the rounds.
HELPER(count_rounds) {
    int fd = MUST(open("round", O_WRONLY));
    for (char round = 1; round <= 4; round++) {
        if (run_helper("nothing") || IN_CHILD(MUST(pwrite(fd, &round, 1, 0)), MUST(fsync(fd)))) break;
        MUST(write(1, &round, 1));
    }
    return 0;
}

CASE(leave_a_mess) {
    char outside[PATH_MAX];
    strcat(getcwd(outside, PATH_MAX - 16), "/../outside");
    MUST(chdir("/tmp"));
    for (int depth = 0; depth < 3000; depth++) {
        MUST(symlink(outside, "link"));
        MUST(mkdir("deeper", 0700));
        int next = MUST(open("deeper", O_RDONLY));
        MUST(chmod(".", 0));
        MUST(fchdir(next));
        close(next);
    }
}

CASE(flood_the_log) {
    for (;;) SYS(getppid);
}
