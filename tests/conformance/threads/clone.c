// Threads made with clone itself, and the calls that act on one thread.
#include "harness.h"

#include <asm/prctl.h>
#include <dirent.h>
#include <linux/futex.h>
#include <linux/membarrier.h>

#define THREAD (CLONE_VM | CLONE_SIGHAND | CLONE_THREAD)
#define USUAL (THREAD | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM)

static atomic_int alive;
static long seen;

static void wait_until_cleared(atomic_int *word) {
    for (int value; (value = *word);) SYS(futex, word, FUTEX_WAIT, value);
}

// The stack is as small as a goroutine's. Without CLONE_SETTLS the thread uses its creator's errno.
static pid_t run_thread(int (*function)(void *), int flags, pid_t *parent_word, void *tls) {
    alive = -1;
    char *stack = (char *)before_guard(PAGE) + PAGE;
    MUST(mprotect(stack, PAGE, PROT_READ | PROT_WRITE));
    MUST(mprotect(stack - PAGE, PAGE, PROT_NONE));
    // Resolves the symbol now, since lazy binding needs a large stack.
    SYS(getpid);
    pid_t tid = MUST(clone(function, stack + 2048, flags | CLONE_CHILD_CLEARTID, NULL, parent_word, tls, &alive));
    wait_until_cleared(&alive);
    return tid;
}

static int read_child_word(void *unused) { return seen = alive; }

CASE(the_id_is_stored_and_cleared) {
    pid_t stored = 0, tid = run_thread(read_child_word, USUAL | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID, &stored, NULL);
    EXPECT(stored, tid);
    EXPECT(seen, tid);
    stored = 0;
    run_thread(read_child_word, USUAL, &stored, NULL);
    EXPECT(stored, 0);
    EXPECT(seen, -1);
}

static int read_fs_base(void *unused) { return SYS(arch_prctl, ARCH_GET_FS, &seen); }

CASE(clone_settls) {
    run_thread(read_fs_base, USUAL, NULL, NULL);
    EXPECT(seen, __builtin_thread_pointer());
    static long block[16];
    run_thread(read_fs_base, USUAL | CLONE_SETTLS, NULL, block);
    EXPECT(seen, block);
}

static int change_files_and_directory(void *unused) { return SYS(close, 0) + SYS(umask, 077) + SYS(chdir, "/"); }

CASE(a_thread_may_have_its_own_fds_and_directory) {
    write_file("file", "");
    run_thread(change_files_and_directory, THREAD, NULL, NULL);
    EXPECT(fcntl(0, F_GETFD), 0);
    EXPECT(umask(0), 022);
    EXPECT(access("file", F_OK), 0);
}

static void *unshare_and_change(void *unused) {
    EXPECT(unshare(CLONE_FS | CLONE_FILES), 0);
    change_files_and_directory(NULL);
    return NULL;
}

CASE(unshare_gives_a_thread_its_own_fds_and_directory) {
    NEEDS(HAS_CALL(unshare));
    write_file("file", "");
    join_thread(start_thread(unshare_and_change, NULL));
    EXPECT(fcntl(0, F_GETFD), 0);
    EXPECT(umask(0), 022);
    EXPECT(access("file", F_OK), 0);
}

CASE(flags_that_need_each_other) {
    EXPECT_ERR(SYS(clone, CLONE_THREAD | CLONE_VM), EINVAL);
    EXPECT_ERR(SYS(clone, CLONE_THREAD | CLONE_SIGHAND), EINVAL);
}

static atomic_int other_word = 1;

static int move_clear_address(void *unused) { return seen = SYS(set_tid_address, &other_word); }

CASE(set_tid_address) {
    pid_t tid = MUST(clone(move_clear_address, (char *)map_private(16 * PAGE) + 16 * PAGE, USUAL, NULL));
    wait_until_cleared(&other_word);
    EXPECT(seen, tid);
}

// As musl ends a detached thread.
static int unmap_own_stack(void *stack) {
    __asm__ volatile("syscall; mov $60, %%eax; xor %%edi, %%edi; syscall" : : "a"(SYS_munmap), "D"(stack), "S"(PAGE));
    __builtin_unreachable();
}

CASE(a_thread_can_exit_without_a_stack) {
    for (int round = 0; round < 20; round++) {
        char *stack = map_private(PAGE);
        alive = 1;
        MUST(clone(unmap_own_stack, stack + PAGE, USUAL | CLONE_CHILD_CLEARTID, stack, NULL, NULL, &alive));
        wait_until_cleared(&alive);
    }
    EXPECT(alive, 0);
}

static void *list_tasks(void *unused) {
    DIR *tasks = opendir("/proc/self/task");
    ASSERT(tasks);
    int known = 0, others = 0;
    for (struct dirent *entry; (entry = readdir(tasks));) {
        int id = atoi(entry->d_name);
        if (id == getpid() || id == gettid()) known++;
        else others += id != 0;
    }
    EXPECT(known, 2);
    EXPECT(others, 0);
    EXPECT_TRUE(strstr(read_file("/proc/self/status"), "\nThreads:\t2\n"));
    return NULL;
}

CASE(proc_lists_the_threads) { join_thread(start_thread(list_tasks, NULL)); }

static void *pin_myself(void *unused) {
    cpu_set_t one;
    int cpu = sched_getcpu();
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    EXPECT(sched_setaffinity(gettid(), sizeof one, &one), 0);
    EXPECT(sched_getaffinity(0, sizeof one, &one), 0);
    EXPECT(CPU_COUNT(&one), 1);
    unsigned reported = -1;
    EXPECT(SYS(getcpu, &reported), 0);
    EXPECT(reported, cpu);
    EXPECT(sched_getcpu(), cpu);
    return NULL;
}

CASE(affinity_belongs_to_a_thread) {
    cpu_set_t before, after, none = {0};
    MUST(sched_getaffinity(0, sizeof before, &before));
    join_thread(start_thread(pin_myself, NULL));
    MUST(sched_getaffinity(getpid(), sizeof after, &after));
    EXPECT_TRUE(CPU_EQUAL(&before, &after));
    RECORD(CPU_COUNT(&after));
    RECORD(SYS(sched_getaffinity, 0, sizeof after, &after));
    EXPECT_ERR(sched_setaffinity(0, sizeof none, &none), EINVAL);
    EXPECT_ERR(SYS(sched_getaffinity, 0, 0, &after), EINVAL);
    EXPECT_ERR(SYS(sched_getaffinity, 0, sizeof after, bad_pointer()), EFAULT);
    EXPECT_ERR(SYS(sched_getaffinity, 0x3fffffff, sizeof after, &after), ESRCH);
    EXPECT_ERR(SYS(getcpu, bad_pointer()), EFAULT);
}

CASE(membarrier) {
    EXPECT_TRUE(MUST(SYS(membarrier, MEMBARRIER_CMD_QUERY)) & MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    EXPECT_ERR(SYS(membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED), EPERM);
    EXPECT(SYS(membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), 0);
    EXPECT(SYS(membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED), 0);
    EXPECT_ERR(SYS(membarrier, MEMBARRIER_CMD_QUERY, 1), EINVAL);
    EXPECT_ERR(SYS(membarrier, 1 << 30), EINVAL);
}
