// vfork and posix_spawn: a child that borrows its parent's memory.
#include "streams.h"

#include <spawn.h>

// Runs the statements in a vfork child, and yields its status.
#define IN_VFORK(...)                                 \
    ({                                                \
        pid_t child_ = vfork();                       \
        if (!child_) {                                \
            __VA_ARGS__;                              \
            _exit(0);                                 \
        }                                             \
        ASSERT(child_ > 0);                           \
        wait_status(child_);                          \
    })

static volatile long shared;

HELPER(exit_42) { return 42; }

HELPER(await_input) { return *take(3) == '!' ? 42 : 1; }

CASE(vfork_shares_memory_and_suspends_the_parent) {
    pid_t child = vfork();
    if (!child) {
        sleep_ms(20);
        shared = getpid();
        _exit(7);
    }
    EXPECT(shared, child);
    EXPECT_TRUE(getpid() != child);
    EXPECT(wait_status(child), EXITED(7));
}

CASE(vfork_resumes_the_parent_at_exec) {
    static char **argv;
    argv = helper_argv("await_input");
    new_pipe(0);
    pid_t child = vfork();
    if (!child) {
        shared = 5;
        _exit(execv(self_path(), argv));
    }
    EXPECT(shared, 5);
    put(4, "!");
    EXPECT(wait_status(child), EXITED(42));
}

CASE(vfork_resumes_the_parent_when_the_child_is_killed) {
    EXPECT(IN_VFORK(kill(getpid(), SIGKILL)), KILLED(SIGKILL));
    EXPECT(IN_VFORK(kill(getpid(), SIGTERM)), KILLED(SIGTERM));
    EXPECT(IN_VFORK(shared = *(volatile int *)bad_pointer()), KILLED(SIGSEGV));
}

CASE(a_vfork_child_has_its_own_fds_directory_and_signals) {
    write_file("file", "");
    MUST(open("file", O_RDONLY));
    on_signal(SIGUSR1, count_signal, 0);
    EXPECT(IN_VFORK({
        MUST(dup2(3, 9));
        MUST(close(3));
        MUST(chdir("/"));
        umask(0);
        signal(SIGUSR1, SIG_IGN);
        block_signal(SIGUSR2);
    }), 0);
    EXPECT_TRUE(is_open(3) && !is_open(9));
    EXPECT(access("file", F_OK), 0);
    EXPECT(umask(0), 022);
    EXPECT(action_of(SIGUSR1).sa_sigaction, count_signal);
    EXPECT(is_blocked(SIGUSR2), false);
}

CASE(a_vfork_childs_mappings_belong_to_the_parent) {
    EXPECT(IN_VFORK(shared = (long)strcpy(map_private(PAGE), "from the child")), 0);
    char *page = (char *)shared;
    EXPECT_STR(page, "from the child");
    EXPECT(mprotect(page, PAGE, PROT_READ), 0);
    EXPECT_ERR(mmap(page, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0), EEXIST);
}

static __attribute__((noinline)) int vfork_again(void) { return IN_VFORK(shared = 2; _exit(8)); }

CASE(a_vfork_child_can_vfork_and_fork) {
    EXPECT(IN_VFORK(_exit(WEXITSTATUS(vfork_again()))), EXITED(8));
    EXPECT(IN_VFORK(IN_CHILD(shared = 3)), 0);
    EXPECT(shared, 2);
}

CASE(a_signal_to_the_suspended_parent_waits) {
    on_signal(SIGUSR1, count_signal, 0);
    EXPECT(IN_VFORK(kill(getppid(), SIGUSR1); sleep_ms(20); _exit(signal_count[SIGUSR1])), EXITED(0));
    EXPECT(signal_count[SIGUSR1], 1);
}

static void *answer(void *unused) {
    WAIT_UNTIL(shared == 1);
    shared = 2;
    return NULL;
}

CASE(vfork_suspends_only_the_calling_thread) {
    start_thread(answer, NULL);
    EXPECT(IN_VFORK(shared = 1; WAIT_UNTIL(shared == 2)), 0);
}

// The child's status, or minus the error.
static int spawn(const char *path, posix_spawn_file_actions_t *actions, posix_spawnattr_t *attributes,
                 const char *helper) {
    pid_t child;
    int error = posix_spawn(&child, path, actions, attributes, helper_argv(helper), environ);
    return error ? -error : wait_status(child);
}

CASE(posix_spawn_reports_a_failed_exec) {
    write_file("plain", "");
    write_file("text", "not a program");
    MUST(chmod("text", 0755));
    EXPECT(spawn("missing", NULL, NULL, "exit_42"), -ENOENT);
    EXPECT(spawn("plain", NULL, NULL, "exit_42"), -EACCES);
    EXPECT(spawn("text", NULL, NULL, "exit_42"), -ENOEXEC);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, 50, 5);
    EXPECT(spawn(self_path(), &actions, NULL, "exit_42"), -EBADF);
    EXPECT_ERR(wait(NULL), ECHILD);
    EXPECT(spawn(self_path(), NULL, NULL, "exit_42"), EXITED(42));
}

HELPER(build) {
    put(7, "built");
    return is_open(8) || is_open(30);
}

CASE(posix_spawn_file_actions) {
    MUST(mkdir("inner", 0755));
    MUST(dup2(0, 30));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, "inner");
    posix_spawn_file_actions_addopen(&actions, 8, "out", O_WRONLY | O_CREAT, 0644);
    posix_spawn_file_actions_adddup2(&actions, 8, 7);
    posix_spawn_file_actions_addclosefrom_np(&actions, 8);
    EXPECT(spawn(self_path(), &actions, NULL, "build"), 0);
    EXPECT_STR(read_file("inner/out"), "built");
    EXPECT(is_open(30), true);
}

HELPER(attributes) {
    EXPECT(getsid(0), getpid());
    EXPECT(is_blocked(SIGUSR1), true);
    EXPECT(action_of(SIGUSR1).sa_handler, SIG_DFL);
    EXPECT(action_of(SIGUSR2).sa_handler, SIG_IGN);
    return 42;
}

CASE(posix_spawn_attributes) {
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    sigset_t set = unblock_signal(SIGUSR1);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &set);
    posix_spawnattr_setsigdefault(&attributes, &set);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_RESETIDS);
    EXPECT(spawn(self_path(), NULL, &attributes, "attributes"), EXITED(42));
}

static void *spawn_many(void *unused) {
    long good = 0;
    for (int i = 0; i < 10; i++) good += spawn(self_path(), NULL, NULL, "exit_42") == EXITED(42);
    return (void *)good;
}

CASE(posix_spawn_from_several_threads_at_once) {
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(spawn_many, NULL);
    for (size_t i = 0; i < COUNT(threads); i++) EXPECT(join_thread(threads[i]), 10);
}
