// The writer of crashes.rs. /enc is an encrypted directory, and /single an encrypted file.
#include "files/files.h"

#include <sys/ioctl.h>

enum { PAGES = 12, LOG_START = 64 << 10, LARGEST = 128 << 10 };

// Each page says where it belongs, and in which generation it was written.
static void fill(long *page, long index, long generation) {
    for (long word = 0; word < PAGE / 8; word++) page[word] = generation << 32 | index << 16 | word;
}

static void write_page(int fd, long index, long generation) {
    long page[PAGE / 8];
    fill(page, index, generation);
    ASSERT(pwrite(fd, page, PAGE, index * PAGE) == PAGE);
}

static int write_pages(const char *path, int flags, long count, long generation) {
    int fd = MUST(open(path, O_WRONLY | O_CREAT | flags, 0644));
    for (long index = 0; index < count; index++) write_page(fd, index, generation);
    return fd;
}

// Returns the latest generation in the file, which has at least `count` pages and none before `oldest`.
static long check(const char *path, long count, long oldest) {
    int fd = open(path, O_RDONLY);
    if (fd < 0 && errno == ENOENT && !count) return 0;
    long page[PAGE / 8], expected[PAGE / 8], index = 0, latest = 0, len = fd < 0 ? -1 : 0;
    while (fd >= 0 && (len = read(fd, page, PAGE)) == PAGE) {
        long generation = page[0] >> 32;
        fill(expected, index, generation);
        if (generation < oldest || memcmp(page, expected, PAGE)) break;
        index++, latest = generation > latest ? generation : latest;
    }
    if (len || index < count) dprintf(2, "%s is wrong at page %ld: read gave %ld (%m)\n", path, index, len), exit(1);
    return close(fd), latest;
}

// Goes on writing behind what is synced, and now and then cuts that off.
static void *extend_log(void *opened) {
    for (int fd = (long)opened;; MUST(ftruncate(fd, LOG_START)))
        for (long index = LOG_START / PAGE; index < LARGEST / PAGE && rand() % 16; index++) write_page(fd, index, 1);
}

// Only on a disk of its own, since it would wait for all that others write.
static bool syncs_all;

static void *write_generations(void *first) {
    int directory = MUST(open("/enc", O_RDONLY));
    for (long generation = (long)first;; generation++) {
        int pages = write_pages("/enc/pages", 0, PAGES, generation), single = write_pages("/single", 0, 3, generation);
        int next = write_pages("/enc/next", O_TRUNC, 2, generation);
        MUST(fsync(next));
        MUST(rename("/enc/next", "/enc/current"));
        MUST(fsync(directory));
        MUST(fdatasync(single));
        close(next);
        int reader = MUST(open("/enc/pages", O_RDONLY));
        MUST(generation % 3 == 2 && syncs_all ? syncfs(directory) : fsync(generation % 3 ? pages : reader));
        dprintf(1, "synced %ld\n", generation);
        write_page(pages, generation % PAGES, generation);
        close(pages), close(single), close(reader);
    }
}

// Starts SQLite on a pipe, which it returns.
static FILE *start_sqlite(const char *program, pid_t *child) {
    int ends[2];
    MUST(pipe2(ends, O_CLOEXEC));
    *child = SPAWN(dup2(ends[0], 0); MUST(execl(program, program, "-bail", "-init", "/dev/null", "/enc/db", NULL)));
    return close(ends[0]), fdopen(ends[1], "w");
}

static void *commit_for_ever(void *input) {
    for (;;) {
        fputs("BEGIN; UPDATE tally SET n = n + 1; INSERT INTO rows SELECT n, randomblob(100 + n * 997 % 9000) FROM tally;"
              "DELETE FROM rows WHERE n < (SELECT n - 40 FROM tally); COMMIT; SELECT 'committed ' || n FROM tally;\n", input);
        fflush(input);
    }
}

// Arguments: the last generation that was synced, the milliseconds after which to return (-1 for
// never), and perhaps the path of sqlite3. It first checks what the last run has left.
HELPER(write_until_stopped) {
    long synced = atol(argv[0]), lifetime = atol(argv[1]), is_started = synced > 0;
    long latest = check("/enc/pages", is_started * PAGES, synced);
    check("/enc/log", is_started * LOG_START / PAGE, 0);
    check("/enc/current", is_started * 2, synced);
    check("/enc/next", 0, 0);
    if (is_started) check("/single", 3, synced);
    pid_t sqlite = 0;
    if (argc > 2) {
        FILE *input = start_sqlite(argv[2], &sqlite);
        fputs("PRAGMA integrity_check; PRAGMA synchronous = EXTRA; BEGIN; CREATE TABLE IF NOT EXISTS tally AS SELECT 0 AS n;"
              "CREATE TABLE IF NOT EXISTS rows(n, bytes); CREATE INDEX IF NOT EXISTS by_bytes ON rows(bytes); COMMIT;"
              "SELECT 'found ' || n FROM tally;\n", input);
        fclose(input);
        ASSERT(wait_status(sqlite) == 0);
    }
    long log = write_pages("/enc/log", 0, is_started ? 0 : LOG_START / PAGE, 1);
    MUST(fsync(log));
    if (lifetime == 0) return dprintf(1, "checked\n"), 0;

    FILE *input = argc > 2 ? start_sqlite(argv[2], &sqlite) : NULL;
    if (input) {
        // The time counts from when SQLite has started.
        dprintf(fileno(input), "PRAGMA synchronous = EXTRA;\n");
        for (int unread = 1; unread; sleep_ms(1)) MUST(ioctl(fileno(input), FIONREAD, &unread));
    }
    dprintf(1, "checked\n");
    signal(SIGPIPE, SIG_IGN);
    if (input) start_thread(commit_for_ever, input);
    srand(latest);
    syncs_all = getenv("OWN_DISK");
    start_thread(extend_log, (void *)log);
    start_thread(write_generations, (void *)(latest + 1));
    if (lifetime < 0) pause();
    sleep_ms(lifetime);
    if (sqlite) kill(sqlite, SIGKILL);
    _exit(0);
}
