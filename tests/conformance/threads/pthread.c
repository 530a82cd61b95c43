// link: pie static
// Threads as libc makes them: what they share, and how they end.
#include "harness.h"

#include <sys/prctl.h>

static __thread int local = 5;
static atomic_int worker;

static void *check_identity(void *pid) {
    EXPECT(getpid(), pid);
    EXPECT_TRUE(gettid() != getpid());
    EXPECT(local, 5);
    local = 6;
    return &local;
}

CASE(a_thread_has_its_own_id_and_storage) {
    local = 1;
    EXPECT_TRUE(join_thread(start_thread(check_identity, (void *)(long)getpid())) != &local);
    EXPECT(local, 1);
}

static void *change_shared_state(void *unused) {
    MUST(chdir("directory"));
    umask(077);
    signal(SIGUSR1, SIG_IGN);
    block_signal(SIGUSR2);
    return (void *)(long)open_with("file", "text");
}

// Both working directories hold a `tmp`, and in the root it may be a mount point.
static void *look_for_tmp(void *done) {
    struct stat status;
    while (!*(atomic_bool *)done) MUST(stat("tmp", &status));
    return NULL;
}

CASE(a_lookup_that_races_with_chdir_sees_one_directory) {
    MUST(mkdir("tmp", 0755));
    MUST(mkdir("only-here", 0755));
    int here = MUST(open(".", O_PATH));
    atomic_bool done = false;
    pthread_t lookers[] = {start_thread(look_for_tmp, &done), start_thread(look_for_tmp, &done)};
    struct stat status;
    for (int round = 0; round < 5000; round++) {
        MUST(chdir("/"));
        ASSERT(stat("only-here", &status) == -1 && errno == ENOENT);
        MUST(fchdir(here));
        MUST(stat("only-here", &status));
    }
    done = true;
    EXPECT_TRUE(!join_thread(lookers[0]) && !join_thread(lookers[1]));
}

CASE(files_directories_and_handlers_are_shared_but_not_the_mask) {
    MUST(mkdir("directory", 0755));
    EXPECT(close((long)join_thread(start_thread(change_shared_state, NULL))), 0);
    EXPECT_STR(read_file("file"), "text");
    EXPECT(umask(0), 077);
    EXPECT(signal(SIGUSR1, SIG_DFL), SIG_IGN);
    sigset_t mask;
    MUST(sigprocmask(SIG_BLOCK, NULL, &mask));
    EXPECT(sigismember(&mask, SIGUSR2), 0);
}

static void *check_inherited(void *unused) {
    sigset_t mask;
    char name[16];
    MUST(sigprocmask(SIG_BLOCK, NULL, &mask));
    EXPECT(sigismember(&mask, SIGHUP), 1);
    EXPECT(__builtin_ia32_stmxcsr(), 0x7f80);
    EXPECT(prctl(PR_GET_NAME, name), 0);
    EXPECT_STR(name, "creator");
    EXPECT(prctl(PR_SET_NAME, "a name that is too long"), 0);
    EXPECT_STR(read_file("/proc/thread-self/comm"), "a name that is \n");
    return NULL;
}

CASE(mask_rounding_and_name_are_inherited) {
    block_signal(SIGHUP);
    __builtin_ia32_ldmxcsr(0x7f80);
    MUST(prctl(PR_SET_NAME, "creator"));
    join_thread(start_thread(check_inherited, NULL));
    EXPECT_STR(read_file("/proc/self/comm"), "creator\n");
    EXPECT_ERR(prctl(PR_SET_NAME, bad_pointer()), EFAULT);
}

static void *publish_id(void *unused) { return (void *)(long)(worker = gettid()); }

CASE(an_ended_thread_disappears) {
    join_thread(start_thread(publish_id, NULL));
    WAIT_UNTIL(tgkill(getpid(), worker, 0) == -1);
    EXPECT_ERR(tgkill(getpid(), worker, 0), ESRCH);
    EXPECT_ERR(waitpid(-1, NULL, __WALL), ECHILD);
}

CASE(many_threads_one_after_another) {
    for (int i = 0; i < 500; i++) ASSERT((long)join_thread(start_thread(publish_id, NULL)) == worker);
    EXPECT(dup(0), 3);
}

static pthread_barrier_t barrier;

static void *meet(void *unused) {
    pthread_barrier_wait(&barrier);
    return (void *)(long)gettid();
}

CASE(many_threads_at_once_have_distinct_ids) {
    enum { MANY = 200 };
    pthread_t threads[MANY];
    void *ids[MANY];
    pthread_barrier_init(&barrier, NULL, MANY);
    for (int i = 0; i < MANY; i++) threads[i] = start_thread(meet, NULL);
    int clashes = 0;
    for (int i = 0; i < MANY; i++) {
        ids[i] = join_thread(threads[i]);
        for (int j = 0; j < i; j++) clashes += ids[i] == ids[j];
    }
    EXPECT(clashes, 0);
}

static void *exit_process(void *unused) { _exit(9); }

static void *spin(void *unused) {
    for (worker++;;) {}
    return NULL;
}

static void *read_forever(void *unused) {
    int ends[2];
    MUST(pipe(ends));
    worker++;
    return (void *)read(ends[0], &(char){0}, 1);
}

static void start_stubborn_threads(void) {
    MUST(SYS(rt_sigprocmask, SIG_BLOCK, &(long){-1}, NULL, 8));
    start_thread(spin, NULL);
    start_thread(read_forever, NULL);
    WAIT_UNTIL(worker == 2);
}

CASE(exit_group_ends_every_thread) {
    EXPECT(IN_CHILD(start_stubborn_threads(); _exit(8)), EXITED(8));
    EXPECT(IN_CHILD(start_stubborn_threads(); start_thread(exit_process, NULL); pause()), EXITED(9));
}

static void *outlive(void *main_thread) {
    join_thread((pthread_t)main_thread);
    EXPECT(kill(getpid(), 0), 0);
    write_file("file", "text");
    EXPECT_STR(read_file("file"), "text");
    finish();
}

CASE(the_process_outlives_its_first_thread) {
    start_thread(outlive, (void *)pthread_self());
    SYS(exit, 3);
}

static void say_cleaned(void *unused) { note("cleaned up"); }

static void *cancellable(void *asynchronous) {
    pthread_cleanup_push(say_cleaned, NULL);
    if (asynchronous) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL), spin(NULL);
    else read_forever(NULL);
    pthread_cleanup_pop(false);
    return NULL;
}

CASE(cancellation_unwinds_from_a_syscall_and_from_a_loop) {
    for (long round = 0; round < 6; round++) {
        pthread_t thread = start_thread(cancellable, (void *)(round % 2));
        WAIT_UNTIL(worker > round);
        sleep_ms(1);
        ASSERT(pthread_cancel(thread) == 0);
        EXPECT(join_thread(thread), PTHREAD_CANCELED);
    }
}

// libc makes every thread repeat the call, through a signal of its own.
CASE(setuid_reaches_every_thread) {
    start_thread(read_forever, NULL);
    WAIT_UNTIL(worker);
    EXPECT(setuid(getuid()), 0);
}

CASE(libc_finds_the_main_stack) {
    pthread_attr_t attributes;
    void *base;
    size_t size;
    EXPECT(pthread_getattr_np(pthread_self(), &attributes), 0);
    pthread_attr_getstack(&attributes, &base, &size);
    EXPECT_TRUE((size_t)((char *)&size - (char *)base) < size);
    EXPECT_TRUE(size > 1 << 20);
}
