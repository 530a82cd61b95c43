// The `main` of every conformance program, and the helpers that harness.h declares.
#include "harness.h"

#include <grp.h>
#include <stdarg.h>
#include <sys/utsname.h>

// Shorter than the runner's timeout, so that a hang names the condition that never held.
#define PATIENCE_NS (20000 * MS)

static struct entry *entries;
static struct entry **last_entry = &entries;
static atomic_bool failed;
static char program[PATH_MAX];
atomic_int signal_count[65];

// ---- The transcript

// One write per line and no stdio buffer, so that fork and signal handlers cannot mangle it.
static void write_line(const char *prefix, const char *format, va_list arguments) {
    int saved = errno;
    char line[1024];
    size_t len = stpcpy(line, prefix) - line;
    vsnprintf(line + len, sizeof line - len, format, arguments);
    len = strlen(line);
    line[len++] = '\n';
    while (write(1, line, len) < 0 && errno == EINTR) {}
    errno = saved;
}

void note(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("", format, arguments);
    va_end(arguments);
}

// The runner looks for this prefix, so a failure counts even in a process that nobody waits for.
__attribute__((format(printf, 1, 2))) static void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    write_line("FAIL ", format, arguments);
    va_end(arguments);
    failed = true;
}

static const char *error_name(int error) {
    const char *name = strerrorname_np(error);
    return name ? name : "an unknown errno";
}

void harness_equal(const char *at, const char *text, long got, int error, long want) {
    if (got == want) note("%s", text);
    else if (got == -1 && error) fail("%s: got %s, want %ld: %s", at, error_name(error), want, text);
    else fail("%s: got %ld (%#lx), want %ld (%#lx): %s", at, got, got, want, want, text);
}

long harness_ok(const char *at, const char *text, long got) {
    if (got != -1) note("%s", text);
    else fail("%s: got %s: %s", at, error_name(errno), text);
    return got;
}

void harness_error(const char *at, const char *text, long got, int want) {
    if (got != -1) fail("%s: got %ld, want %s: %s", at, got, error_name(want), text);
    else if (errno != want) fail("%s: got %s, want %s: %s", at, error_name(errno), error_name(want), text);
    else note("%s fails with %s", text, error_name(want));
}

void harness_true(const char *at, const char *text, bool holds) {
    if (holds) note("%s", text);
    else fail("%s: false: %s", at, text);
}

void harness_string(const char *at, const char *text, const char *got, const char *want) {
    if (got && strcmp(got, want) == 0) note("%s", text);
    else fail("%s: got \"%s\", want \"%s\": %s", at, got ? got : "(null)", want, text);
}

void harness_memory(const char *at, const char *text, const void *got, const void *want, size_t len) {
    const unsigned char *left = got, *right = want;
    size_t i = 0;
    while (i < len && left[i] == right[i]) i++;
    if (i == len) note("%s", text);
    else fail("%s: byte %zu is %#x, want %#x: %s", at, i, left[i], right[i], text);
}

void harness_record(const char *text, long got) {
    if (got == -1 && errno) note("%s = %s", text, error_name(errno));
    else note("%s = %ld", text, got);
}

long harness_must(const char *at, const char *text, long got) {
    if (got != -1) return got;
    fail("%s: got %s: %s", at, error_name(errno), text);
    finish();
}

void harness_abort(const char *at, const char *text) {
    fail("%s: false: %s", at, text);
    finish();
}

void harness_poll(const char *at, const char *text, int64_t since) {
    if (now_ns(CLOCK_MONOTONIC) - since > PATIENCE_NS) {
        fail("%s: never held: %s", at, text);
        finish();
    }
    usleep(200);
}

// ---- What the host may lack

// The runner looks for this prefix too.
void harness_lacks(const char *text) {
    note("NEEDS %s", text);
    finish();
}

bool linux_is_at_least(int major, int minor) {
    struct utsname names;
    int found[2];
    MUST(uname(&names));
    ASSERT(sscanf(names.release, "%d.%d", found, found + 1) == 2);
    return found[0] > major || (found[0] == major && found[1] >= minor);
}

// ---- Memory

void *map_private(size_t len) {
    return MUST(mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void *map_shared(size_t len) {
    return MUST(mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

// Below the lowest address that an unprivileged process can map.
void *bad_pointer(void) { return (void *)0x800; }

void *before_guard(size_t len) {
    size_t usable = (len + PAGE - 1) / PAGE * PAGE;
    char *guard = (char *)map_private(usable + PAGE) + usable;
    MUST(mprotect(guard, PAGE, PROT_NONE));
    return guard - len;
}

// ---- Files

int open_with(const char *path, const char *text) {
    int fd = MUST(open(path, O_RDWR | O_CREAT | O_TRUNC, 0644));
    ASSERT(MUST(pwrite(fd, text, strlen(text), 0)) == (ssize_t)strlen(text));
    return fd;
}

void write_file(const char *path, const char *text) { MUST(close(open_with(path, text))); }

char *read_file(const char *path) {
    int fd = MUST(open(path, O_RDONLY));
    char *text = NULL;
    size_t len = 0;
    for (ssize_t got = 1; got > 0; len += got) {
        ASSERT(text = realloc(text, len + PAGE));
        got = MUST(read(fd, text + len, PAGE));
    }
    text[len] = 0;
    MUST(close(fd));
    return text;
}

// ---- Processes

int wait_status(pid_t child) {
    int status;
    MUST(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)));
    return status & ~WCOREFLAG;
}

void finish(void) { _exit(failed); }

const char *self_path(void) { return program; }

char **harness_argv(const char **words) {
    size_t count = 0;
    while (words[count]) count++;
    char **argv = calloc(count + 3, sizeof *argv);
    ASSERT(argv);
    argv[0] = program;
    argv[1] = "--helper";
    memcpy(argv + 2, words, count * sizeof *argv);
    return argv;
}

// ---- Users

bool has_capability(int capability) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2];
    MUST(SYS(capget, &header, sets));
    return sets[capability / 32].effective >> capability % 32 & 1;
}

void become_user(uid_t user, gid_t group) {
    MUST(setgroups(0, NULL));
    MUST(setresgid(group, group, group));
    MUST(setresuid(user, user, user));
}

// ---- Threads, signals and time

pthread_t start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    ASSERT(pthread_create(&thread, NULL, function, argument) == 0);
    return thread;
}

void *join_thread(pthread_t thread) {
    void *result;
    ASSERT(pthread_join(thread, &result) == 0);
    return result;
}

void on_signal(int signal, void (*handler)(int, siginfo_t *, void *), int flags) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    MUST(sigaction(signal, &action, NULL));
}

void count_signal(int signal, siginfo_t *info, void *context) { signal_count[signal]++; }

static sigset_t change_mask(int how, int signal) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    MUST(sigprocmask(how, &set, NULL));
    return set;
}

sigset_t block_signal(int signal) { return change_mask(SIG_BLOCK, signal); }

sigset_t unblock_signal(int signal) { return change_mask(SIG_UNBLOCK, signal); }

int64_t now_ns(clockid_t clock) {
    struct timespec now;
    MUST(clock_gettime(clock, &now));
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

void sleep_ms(long milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * MS};
    MUST(TEMP_FAILURE_RETRY(nanosleep(&left, &left)));
}

// ---- The command line

void harness_register(struct entry *entry) {
    *last_entry = entry;
    last_entry = &entry->next;
}

int main(int argc, char **argv) {
    if (argc > 0 && argv[0][0] == '/') snprintf(program, sizeof program, "%s", argv[0]);
    else MUST(readlink("/proc/self/exe", program, sizeof program - 1));

    bool list = argc == 2 && strcmp(argv[1], "--list") == 0;
    bool helper = argc >= 3 && strcmp(argv[1], "--helper") == 0;
    for (struct entry *entry = entries; entry; entry = entry->next) {
        if (list && entry->run_case) {
            note("%s", entry->name);
        } else if (helper && entry->helper && strcmp(argv[2], entry->name) == 0) {
            int status = entry->helper(argc - 3, argv + 3);
            return failed ? 1 : status;
        } else if (argc == 2 && entry->run_case && strcmp(argv[1], entry->name) == 0) {
            umask(022);
            entry->run_case();
            finish();
        }
    }
    if (list) return 0;
    fprintf(stderr, "usage: %s --list | CASE | --helper NAME [ARG...]\n", program);
    return 2;
}
