// What survives execve, from any thread.
#include "streams.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <xmmintrin.h>

static char *decimal(long value) {
    char *text;
    MUST(asprintf(&text, "%ld", value));
    return text;
}

HELPER(ids) {
    EXPECT(getpid(), atoi(argv[0]));
    EXPECT(getppid(), atoi(argv[1]));
    EXPECT(gettid(), getpid());
    EXPECT(getsid(0), getpid());
    EXPECT(getpgrp(), getpid());
    return 42;
}

CASE(ids_group_and_session) {
    EXPECT(IN_CHILD(MUST(setsid()); exec_helper("ids", decimal(getpid()), decimal(getppid()))), EXITED(42));
}

HELPER(fds) {
    EXPECT(is_open(0), false);
    EXPECT(is_open(4), false);
    EXPECT(is_open(5), false);
    EXPECT(fcntl(3, F_GETFL) & (O_ACCMODE | O_APPEND), O_RDWR | O_APPEND);
    EXPECT_STR(take(600), "cdef");
    EXPECT(lseek(3, 0, SEEK_CUR), 6);
    EXPECT(dup(3), 0);
    return 0;
}

CASE(fds_without_cloexec) {
    int fd = open_with("file", "abcdef");
    MUST(open("file", O_RDONLY | O_CLOEXEC));
    MUST(fcntl(fd, F_DUPFD_CLOEXEC, 0));
    MUST(dup2(fd, 600));
    MUST(lseek(fd, 2, SEEK_SET));
    MUST(fcntl(fd, F_SETFL, O_APPEND));
    MUST(close(0));
    exec_helper("fds");
}

HELPER(objects) {
    struct epoll_event event;
    EXPECT(epoll_wait(6, &event, 1, 0), 1);
    EXPECT(event.data.u64, 77);
    eventfd_t value;
    MUST(eventfd_read(5, &value));
    EXPECT(value, 9);
    EXPECT(epoll_ctl(6, EPOLL_CTL_DEL, 5, NULL), 0);
    EXPECT_STR(take(4), "queued");
    EXPECT(faccessat(7, "file", F_OK, 0), 0);
    EXPECT(read(8, &value, 8), 8);
    EXPECT(value, 0);
    return 0;
}

CASE(every_kind_of_fd) {
    int sockets[2];
    write_file("file", "");
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    put(sockets[0], "queued");
    int counter = MUST(eventfd(9, 0)), epoll = MUST(epoll_create1(0));
    MUST(epoll_ctl(epoll, EPOLL_CTL_ADD, counter, &(struct epoll_event){EPOLLIN, {.u64 = 77}}));
    MUST(open(".", O_PATH));
    MUST(open("/dev/zero", O_RDONLY));
    MUST(chdir("/"));
    exec_helper("objects");
}

HELPER(idle) { idle(); }

CASE(cloexec_gives_the_reader_end_of_file) {
    struct pipe pipe = new_pipe(O_CLOEXEC);
    pid_t child = SPAWN(exec_helper("idle"));
    MUST(close(pipe.w));
    EXPECT_STR(take(pipe.r), "");
    EXPECT_ERR(setpgid(child, child), EACCES);
    kill_and_reap(child);
}

HELPER(signals) {
    EXPECT(action_of(SIGUSR1).sa_handler, SIG_DFL);
    EXPECT(action_of(SIGUSR1).sa_flags & (SA_RESTART | SA_SIGINFO), 0);
    EXPECT(action_of(SIGUSR2).sa_handler, SIG_IGN);
    EXPECT(action_of(SIGPIPE).sa_handler, SIG_IGN);
    EXPECT(action_of(SIGSYS).sa_handler, SIG_IGN);
    EXPECT_TRUE(is_blocked(SIGSEGV) && is_blocked(SIGHUP) && !is_blocked(SIGUSR1));
    EXPECT(take_signal(SIGHUP).si_pid, getpid());
    EXPECT(take_signal(SIGRTMIN).si_int, 1);
    EXPECT(take_signal(SIGRTMIN).si_int, 2);
    stack_t stack;
    MUST(sigaltstack(NULL, &stack));
    EXPECT(stack.ss_flags, SS_DISABLE);
    return 0;
}

CASE(ignored_blocked_and_pending_signals) {
    on_signal(SIGUSR1, count_signal, SA_RESTART);
    signal(SIGUSR2, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGSYS, SIG_IGN);
    block_signal(SIGSEGV);
    block_signal(SIGHUP);
    block_signal(SIGRTMIN);
    raise(SIGHUP);
    for (int i = 1; i <= 2; i++) MUST(sigqueue(getpid(), SIGRTMIN, (union sigval){.sival_int = i}));
    MUST(sigaltstack(&(stack_t){.ss_sp = map_private(64 * PAGE), .ss_size = 64 * PAGE}, NULL));
    exec_helper("signals");
}

HELPER(timers) {
    struct itimerspec left;
    EXPECT_ERR(SYS(timer_gettime, atoi(argv[0]), &left), EINVAL);
    EXPECT_TRUE(alarm(0) > 900);
    return 0;
}

CASE(the_alarm_but_no_posix_timer) {
    int timer;
    MUST(SYS(timer_create, CLOCK_MONOTONIC, NULL, &timer));
    alarm(1000);
    exec_helper("timers", decimal(timer));
}

HELPER(settings) {
    int value;
    EXPECT(umask(0), 057);
    EXPECT_STR(basename(getcwd(NULL, 0)), "inner");
    EXPECT(soft_limit(RLIMIT_NOFILE), 77);
    EXPECT(getpriority(PRIO_PROCESS, 0), 19);
    MUST(prctl(PR_GET_PDEATHSIG, &value));
    EXPECT(value, SIGWINCH);
    MUST(prctl(PR_GET_CHILD_SUBREAPER, &value));
    EXPECT(value, 1);
    EXPECT(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0), 1);
    EXPECT(prctl(PR_GET_DUMPABLE), 1);
    EXPECT(_MM_GET_ROUNDING_MODE(), _MM_ROUND_NEAREST);
    return 0;
}

CASE(process_settings) {
    MUST(mkdir("inner", 0755));
    MUST(chdir("inner"));
    umask(057);
    set_soft_limit(RLIMIT_NOFILE, 77);
    MUST(setpriority(PRIO_PROCESS, 0, 19));
    MUST(prctl(PR_SET_PDEATHSIG, SIGWINCH));
    MUST(prctl(PR_SET_CHILD_SUBREAPER, 1));
    MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    MUST(prctl(PR_SET_DUMPABLE, 0));
    _MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
    exec_helper("settings");
}

#define FIXED_PAGE ((void *)0x12340000000)

HELPER(memory) {
    EXPECT_ERR(msync(FIXED_PAGE, PAGE, MS_ASYNC), ENOMEM);
    EXPECT(signal_count[1], 0);
    return 0;
}

CASE(no_memory) {
    MUST(mmap(FIXED_PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0));
    signal_count[1] = 5;
    exec_helper("memory");
}

HELPER(children) {
    EXPECT(wait_status(atoi(argv[0])), EXITED(3));
    put(4, "!");
    EXPECT(wait_status(atoi(argv[1])), EXITED(4));
    return 0;
}

CASE(live_and_zombie_children) {
    struct pipe gate = new_pipe(0);
    pid_t zombie = SPAWN(_exit(3)), live = SPAWN(await(gate); _exit(4));
    MUST(waitid(P_PID, zombie, &(siginfo_t){0}, WEXITED | WNOWAIT));
    exec_helper("children", decimal(zombie), decimal(live));
}

HELPER(alone) {
    struct stat tasks;
    EXPECT(getpid(), atoi(argv[0]));
    EXPECT(gettid(), getpid());
    EXPECT(is_blocked(SIGUSR2), true);
    MUST(stat("/proc/self/task", &tasks));
    EXPECT(tasks.st_nlink, 3);
    return 42;
}

static void *exec_alone(void *unused) {
    block_signal(SIGUSR2);
    exec_helper("alone", decimal(getpid()));
    return NULL;
}

static void *spin(void *unused) {
    for (;;) __asm__ volatile("pause");
    return NULL;
}

static void *sleep_forever(void *unused) { idle(); }

CASE(exec_from_the_first_thread_ends_the_others) {
    EXPECT(IN_CHILD(start_thread(spin, NULL); start_thread(sleep_forever, NULL); exec_alone(NULL)), EXITED(42));
}

CASE(exec_from_another_thread_takes_over_the_pid) {
    EXPECT(IN_CHILD(start_thread(spin, NULL); start_thread(exec_alone, NULL); idle()), EXITED(42));
}

static void *exec_after(void *leader) {
    join_thread((pthread_t)leader);
    return exec_alone(NULL);
}

CASE(exec_after_the_first_thread_has_ended) {
    EXPECT(IN_CHILD(start_thread(exec_after, (void *)pthread_self()); SYS(exit, 0)), EXITED(42));
}

// No thread can be started while another is in execve, so they wait for each other.
static void *exec_together(void *barrier) {
    pthread_barrier_wait(barrier);
    return exec_alone(NULL);
}

CASE(one_of_several_racing_execs_wins) {
    pthread_barrier_t all;
    ASSERT(pthread_barrier_init(&all, NULL, 3) == 0);
    for (int round = 0; round < 5; round++) {
        EXPECT(IN_CHILD(for (int i = 0; i < 3; i++) start_thread(exec_together, &all); idle()), EXITED(42));
    }
}

CASE(a_failed_exec_changes_nothing) {
    write_file("text", "not a program");
    MUST(chmod("text", 0755));
    struct pipe pipe = new_pipe(O_CLOEXEC);
    pthread_t reader = start_thread(read_text, (void *)(long)pipe.r);
    on_signal(SIGUSR1, count_signal, 0);
    EXPECT_ERR(execv("text", helper_argv("idle")), ENOEXEC);
    raise(SIGUSR1);
    EXPECT(signal_count[SIGUSR1], 1);
    put(pipe.w, "alive");
    EXPECT_STR(join_thread(reader), "alive");
}

HELPER(count_queued) {
    for (int i = 0; i < 200; i++) ASSERT(take_signal(SIGRTMIN).si_int == i);
    return 42;
}

CASE(signals_sent_during_exec_all_arrive) {
    block_signal(SIGRTMIN);
    pid_t child = SPAWN(exec_helper("count_queued"));
    for (int i = 0; i < 200; i++) {
        MUST(sigqueue(child, SIGRTMIN, (union sigval){.sival_int = i}));
        if (i % 10 == 0) usleep(100);
    }
    EXPECT(wait_status(child), EXITED(42));
}
