// Fork while the parent's other threads are busy.
#include "streams.h"

static atomic_bool stop;

CASE(only_the_calling_thread_is_copied) {
    struct pipe pipe = new_pipe(0);
    pthread_t reader = start_thread(read_text, (void *)(long)pipe.r);
    sleep_ms(20);
    struct stat tasks;
    EXPECT(IN_CHILD(MUST(stat("/proc/self/task", &tasks)); EXPECT(tasks.st_nlink, 3)), 0);
    EXPECT(IN_CHILD(put(pipe.w, "wake")), 0);
    EXPECT_STR(join_thread(reader), "wake");
}

static void *identity(void *value) { return value; }

static void *fork_from_thread(void *unused) {
    static _Thread_local int mine;
    mine = 9;
    block_signal(SIGUSR2);
    pid_t parent = getpid();
    return (void *)(long)SPAWN({
        EXPECT(gettid(), getpid());
        EXPECT(getppid(), parent);
        EXPECT(mine, 9);
        EXPECT(is_blocked(SIGUSR2), true);
        EXPECT(join_thread(start_thread(identity, &mine)), &mine);
        SYS(exit, 6);
    });
}

CASE(a_child_outlives_the_thread_that_forked_it) {
    EXPECT(wait_status((long)join_thread(start_thread(fork_from_thread, NULL))), EXITED(6));
}

// Forks again and again while two threads run `work`.
static void fork_during(void *(*work)(void *), void (*in_child)(void)) {
    pthread_t threads[] = {start_thread(work, NULL), start_thread(work, NULL)};
    int good = 0;
    for (int i = 0; i < 40; i++) good += IN_CHILD(in_child()) == 0;
    stop = true;
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    EXPECT(good, 40);
}

static void *churn_fds(void *unused) {
    while (!stop) {
        int fd = MUST(open("file", O_RDONLY)), copy = MUST(dup(fd));
        MUST(close(fd));
        MUST(close(copy));
    }
    return NULL;
}

// Whichever fds the child caught, each is a working fd on the file.
static void check_fds(void) {
    char byte;
    for (int fd = 3; fd < 16; fd++) {
        if (!is_open(fd)) continue;
        ASSERT(pread(fd, &byte, 1, 0) == 1 && byte == 'x');
        MUST(close(fd));
    }
    ASSERT(open("file", O_RDONLY) == 3);
}

CASE(while_threads_open_and_close) {
    write_file("file", "x");
    fork_during(churn_fds, check_fds);
}

// A write end that lingers in the child without an fd number would hold off the end of file.
static void *churn_pipes(void *unused) {
    while (!stop) {
        struct pipe pipe = new_pipe(0);
        MUST(close(pipe.w));
        ASSERT(*take(pipe.r) == 0);
        MUST(close(pipe.r));
    }
    return NULL;
}

CASE(a_child_that_closes_every_fd_holds_no_pipe_open) {
    pthread_t thread = start_thread(churn_pipes, NULL);
    pid_t children[30];
    for (size_t i = 0; i < COUNT(children); i++) children[i] = SPAWN(MUST(close_range(3, ~0U, 0)); idle());
    stop = true;
    EXPECT(join_thread(thread), NULL);
    for (size_t i = 0; i < COUNT(children); i++) kill_and_reap(children[i]);
}

static void use_memory(void) {
    char *pages = map_private(4 * PAGE);
    pages[PAGE] = 1;
    MUST(mprotect(pages + PAGE, PAGE, PROT_READ));
    MUST(munmap(pages, 4 * PAGE));
}

static void *churn_memory(void *unused) {
    while (!stop) use_memory();
    return NULL;
}

CASE(while_threads_map_and_unmap) { fork_during(churn_memory, use_memory); }

static void use_signals(void) {
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    int before = signal_count[SIGUSR1];
    raise(SIGUSR1);
    ASSERT(signal_count[SIGUSR1] > before);
}

static void *churn_signals(void *unused) {
    while (!stop) use_signals();
    return NULL;
}

CASE(while_threads_take_signals) { fork_during(churn_signals, use_signals); }

static void use_threads(void) { ASSERT(join_thread(start_thread(identity, &stop)) == &stop); }

static void *churn_threads(void *unused) {
    while (!stop) use_threads();
    return NULL;
}

CASE(while_threads_start_and_end) { fork_during(churn_threads, use_threads); }

// The counters are far apart, and the first is never behind the last.
static volatile struct {
    long first;
    char between[4 << 20];
    long last;
} counters;

static void *count(void *unused) {
    while (!stop) counters.first++, counters.last++;
    return NULL;
}

CASE(memory_is_copied_as_of_one_moment) {
    memset((char *)counters.between, 1, sizeof counters.between);
    pthread_t thread = start_thread(count, NULL);
    int good = 0;
    for (int i = 0; i < 20; i++) good += IN_CHILD(_exit(counters.last > counters.first)) == 0;
    stop = true;
    join_thread(thread);
    EXPECT(good, 20);
}

static void use_fork(void) { ASSERT(IN_CHILD(_exit(3)) == EXITED(3)); }

static void *churn_forks(void *unused) {
    while (!stop) use_fork();
    return NULL;
}

CASE(while_threads_fork) { fork_during(churn_forks, use_fork); }

CASE(signals_do_not_make_fork_fail) {
    struct pest *pest = start_interrupts(0);
    for (int i = 0; i < 40; i++) EXPECT(IN_CHILD(_exit(i)), EXITED(i));
    stop_pest(pest);
}
