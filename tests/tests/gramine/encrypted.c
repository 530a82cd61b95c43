// Cases for the working directory of an encrypted mount. Those named file_ also pass natively.
#include "files/files.h"
#include "sockets/sockets.h"

#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/xattr.h>

static void copy_file(const char *from, const char *to) {
    int source = MUST(open(from, O_RDONLY)), target = MUST(open(to, O_WRONLY | O_CREAT, 0755));
    static char bytes[1 << 18];
    for (long len; (len = MUST(read(source, bytes, sizeof bytes)));) ASSERT(write(target, bytes, len) == len);
    close(source), close(target);
}

static int fail_with_errno(void) { return dprintf(1, "%s", strerrorname_np(errno)), 1; }

HELPER(cat) {
    char bytes[4096];
    int fd = open(argv[0], O_RDONLY), len = fd < 0 ? -1 : read(fd, bytes, sizeof bytes);
    return len < 0 ? fail_with_errno() : write(1, bytes, len) != len;
}

// Keeps a file open until its input ends.
HELPER(hold) {
    if (open(argv[0], *argv[1] == 'w' ? O_RDWR | O_CREAT : O_RDONLY, 0644) < 0) return fail_with_errno();
    dprintf(1, "open\n");
    return read(0, &(char){0}, 1);
}

HELPER(append_to_fd) { return write(atoi(argv[0]), " kept", 5) != 5; }
HELPER(is_at) { return strcmp(link_target("/proc/self/exe"), argv[0]) ? 1 : 42; }

CASE(file_reads_writes_and_seeks) {
    char got[16] = "";
    int fd = open_with("f", "secret text"), left;
    EXPECT(read(fd, got, 6), 6);
    EXPECT(lseek(fd, 0, SEEK_CUR), 6);
    EXPECT(ioctl(fd, FIONREAD, &left) + left, 5);
    EXPECT(writev(fd, (struct iovec[]){{"-", 1}, {NULL, 0}, {"T", 1}}, 3), 2);
    EXPECT(pwrite(fd, "far", 3, 10000), 3);
    EXPECT(lseek(fd, 0, SEEK_CUR), 8);
    EXPECT(preadv(fd, (struct iovec[]){{got, 6}, {got + 6, 8}}, 2, 0), 14);
    EXPECT_MEM(got, "secret-Text\0\0\0", 14);
    EXPECT(lseek(fd, -2, SEEK_END), 10001);
    EXPECT(read(fd, got, sizeof got), 2);
    EXPECT(read(fd, got, sizeof got), 0);
    EXPECT(lseek(fd, 1, SEEK_DATA), 1);
    EXPECT(lseek(fd, 10000, SEEK_HOLE), 10003);
    EXPECT_ERR(lseek(fd, 10003, SEEK_DATA), ENXIO);
    EXPECT_ERR(lseek(fd, -10004, SEEK_END), EINVAL);
    EXPECT_ERR(pread(fd, bad_pointer(), 1, 0), EFAULT);
    EXPECT_ERR(pwrite(fd, bad_pointer(), 1, 0), EFAULT);
    EXPECT(poll(&(struct pollfd){fd, POLLIN}, 1, 0), 1);
    EXPECT(fsync(fd) + fdatasync(fd), 0);
}

CASE(file_keeps_its_access_mode) {
    int fd = MUST(open("f", O_WRONLY | O_CREAT | O_APPEND, 0444)), reader = MUST(open("f", O_RDONLY));
    EXPECT(fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND), O_WRONLY | O_APPEND);
    EXPECT(write(fd, "sec", 3) + pwrite(fd, "ret", 3, 0), 6);
    EXPECT_ERR(read(fd, &(char){0}, 1), EBADF);
    EXPECT_ERR(write(reader, "x", 1), EBADF);
    EXPECT_ERR(ftruncate(reader, 0), EINVAL);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), EACCES);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, reader, 0), EACCES);
    EXPECT_ERR(open("f", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_ERR(open("f", O_DIRECTORY), ENOTDIR);
    EXPECT_ERR(open("missing", O_RDWR), ENOENT);
    MUST(fchmod(fd, 0640));
    EXPECT(status_of("f").st_mode, S_IFREG | 0640);
    EXPECT_STR(read_file("f"), "secret");
    EXPECT_STR(read_file(format("/proc/self/fd/%d", fd)), "secret");
    EXPECT_STR(link_target(format("/proc/self/fd/%d", fd)), absolute("f"));
}

CASE(file_has_the_size_of_its_content) {
    int fd = open_with("f", repeated('s', 9000));
    struct statx status;
    char got[4];
    MUST(ftruncate(fd, 5000));
    EXPECT(status_of("f").st_size, 5000);
    MUST(truncate("f", 20000));
    EXPECT(status_of_fd(fd).st_size, 20000);
    EXPECT(status_of_fd(MUST(open("f", O_PATH))).st_size, 20000);
    EXPECT(statx(AT_FDCWD, "f", 0, STATX_SIZE, &status) + status.stx_size, 20000);
    EXPECT(pread(fd, got, 4, 4998), 4);
    EXPECT_MEM(got, "ss\0\0", 4);
    close(MUST(open("f", O_WRONLY | O_TRUNC)));
    EXPECT(status_of_fd(fd).st_size, 0);
}

CASE(file_stays_usable_when_moved_or_removed) {
    int fd = open_with("f", "secret"), replaced = open_with("g", "old");
    char got[8] = "";
    MUST(mkdir("d", 0755));
    MUST(chmod("f", 0444));
    EXPECT_ERR(SYS(renameat2, AT_FDCWD, "f", AT_FDCWD, "g", RENAME_NOREPLACE), EEXIST);
    EXPECT_ERR(rename("f", "d"), EISDIR);
    EXPECT_STR(read_file("f"), "secret");
    EXPECT(rename("f", "g") + rename("g", "g") + rename("g", "d/h"), 0);
    EXPECT(pwrite(fd, "!", 1, 6) + pwrite(replaced, "!", 1, 3), 2);
    EXPECT(status_of("d/h").st_mode & 0777, 0444);
    MUST(symlink("d/h", "link"));
    EXPECT_STR(read_file("link"), "secret!");
    MUST(unlink("link"));
    EXPECT(read(replaced, got, sizeof got), 4);
    EXPECT_STR(got, "old!");
    EXPECT_STR(listing("d"), ". .. h ");
}

CASE(file_shares_its_offset_across_dup_fork_and_exec) {
    int fd = open_with("f", ""), copy = MUST(dup(fd));
    EXPECT(write(copy, "sec", 3), 3);
    EXPECT(IN_CHILD(close(copy); EXPECT(write(fd, "ret", 3), 3)), 0);
    EXPECT(run_helper("append_to_fd", format("%d", copy)), 0);
    EXPECT(lseek(fd, 0, SEEK_CUR), 11);
    EXPECT_STR(read_file("f"), "secret kept");
}

enum { WRITERS = 4, ROUNDS = 25, RECORD_LEN = 333 };

static void *append_records(void *letter) {
    int fd = MUST(open("log", O_WRONLY | O_CREAT | O_APPEND, 0644));
    for (int round = 0; round < ROUNDS; round++)
        ASSERT(write(fd, repeated((long)letter, RECORD_LEN), RECORD_LEN) == RECORD_LEN);
    return NULL;
}

CASE(file_is_read_again_after_each_kind_of_change) {
    char got[4];
    int writer = open_with("f", ""), reader = MUST(open("f", O_RDONLY));
#define EXPECT_AT_5000(text) \
    for (int again = 0; again < 2; again++) EXPECT(pread(reader, got, 3, 5000) == 3 && !memcmp(got, text, 3), true)
    EXPECT(pwrite(writer, "one", 3, 5000), 3);
    EXPECT_AT_5000("one");
    EXPECT(IN_CHILD(_exit(pwrite(open("f", O_WRONLY), "two", 3, 5000) != 3)), 0);
    EXPECT_AT_5000("two");
    EXPECT(pwrite(writer, "o", 1, 5001), 1);
    EXPECT_AT_5000("too");
    EXPECT(truncate("f", 5001), 0);
    EXPECT(pread(reader, got, 3, 5000), 1);
    EXPECT(pwrite(writer, "x", 1, 5002), 1);
    EXPECT_AT_5000("t\0x");
    char *pages = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, writer, 0));
    memcpy(pages + 5000, "map", 3);
    EXPECT_AT_5000("map");
    pages[5001] = 'o';
    EXPECT_AT_5000("mop");
}

CASE(file_takes_several_writers) {
    pid_t children[] = {SPAWN(append_records((void *)'a')), SPAWN(append_records((void *)'b'))};
    pthread_t thread = start_thread(append_records, (void *)'c');
    append_records((void *)'d');
    join_thread(thread);
    EXPECT(wait_status(children[0]) + wait_status(children[1]), 0);
    char *log = read_file("log");
    int counts[WRITERS] = {0};
    EXPECT(strlen(log), WRITERS * ROUNDS * RECORD_LEN);
    for (; *log; log += RECORD_LEN) {
        ASSERT(!memcmp(log, repeated(*log, RECORD_LEN), RECORD_LEN));
        counts[*log - 'a']++;
    }
    for (int writer = 0; writer < WRITERS; writer++) EXPECT(counts[writer], ROUNDS);
}

CASE(file_locks_outlast_a_stat) {
    int fd = open_with("f", "secret");
    MUST(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK, SEEK_END, -1, 1}));
    MUST(flock(fd, LOCK_EX));
    EXPECT(status_of("f").st_size, 6);
    EXPECT(IN_CHILD(int own = MUST(open("f", O_RDWR));
                    EXPECT_ERR(fcntl(own, F_SETLK, &(struct flock){F_RDLCK, SEEK_SET, 5, 1}), EAGAIN);
                    EXPECT(fcntl(own, F_SETLK, &(struct flock){F_RDLCK, SEEK_SET, 4, 1}), 0);
                    EXPECT_ERR(flock(own, LOCK_SH | LOCK_NB), EAGAIN); EXPECT(write(own, "S", 1), 1)),
           0);
}

CASE(file_maps_privately) {
    int fd = open_with("f", format("%ssecret", repeated('.', PAGE)));
    char *page = MUST(mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, PAGE));
    EXPECT_STR(page, "secret");
    *page = 'S';
    EXPECT(IN_CHILD(page[PAGE] = 1), KILLED(SIGBUS));
    MUST(munmap(page, 2 * PAGE));
    EXPECT_STR(read_file("f") + PAGE, "secret");
}

static char *map_whole(const char *path, int protection) {
    int fd = MUST(open(path, protection & PROT_WRITE ? O_RDWR : O_RDONLY));
    char *page = MUST(mmap(NULL, 3 * PAGE, protection, MAP_SHARED, fd, 0));
    return close(fd), page;
}

CASE(file_mappings_agree_with_reads_and_writes) {
    int fd = open_with("f", "......");
    char *seen = map_whole("f", PROT_READ), *own = map_whole("f", PROT_READ | PROT_WRITE);
    memcpy(own, "se", 2);
    EXPECT(pwrite(fd, "cr", 2, 2), 2);
    EXPECT(IN_CHILD(memcpy(map_whole("f", PROT_WRITE) + 4, "et", 2)), 0);
    EXPECT_STR(seen, "secret");
    EXPECT_STR(read_file("f"), "secret");
    MUST(ftruncate(fd, 3 * PAGE));
    strcpy(own + 2 * PAGE, "later");
    EXPECT(munmap(own, 3 * PAGE) + munmap(seen, 3 * PAGE), 0);
    EXPECT_STR(read_file("f") + 2 * PAGE, "later");
}

CASE(file_keeps_what_a_mapping_stored_before_a_kill) {
    write_file("f", ".....");
    int fd = MUST(open("f", O_RDWR)), writable = PROT_READ | PROT_WRITE;
    EXPECT(IN_CHILD(map_whole("f", writable)[0] = 'a'), 0);
    EXPECT(IN_CHILD(map_whole("f", writable)[1] = 'b'; exec_helper("is_at", "")), EXITED(1));
    EXPECT(IN_CHILD(char *page = map_whole("f", writable); page[2] = 'c'; MUST(msync(page, PAGE, MS_SYNC));
                    raise(SIGKILL)), KILLED(SIGKILL));
    EXPECT(IN_CHILD(map_whole("f", writable)[3] = 'd'; MUST(fsync(fd)); raise(SIGKILL)), KILLED(SIGKILL));
    EXPECT(IN_CHILD(map_whole("f", writable)[4] = 'e'; abort()), KILLED(SIGABRT));
    EXPECT_STR(read_file("f"), "abcde");
}

CASE(file_keeps_what_a_read_has_shown_before_a_kill) {
    write_file("f", "......");
    atomic_int *is_stored = map_shared(PAGE);
    pid_t writer = SPAWN(memcpy(map_whole("f", PROT_WRITE), "secret", 6); *is_stored = 1; pause());
    WAIT_UNTIL(*is_stored);
    EXPECT_STR(read_file("f"), "secret");
    MUST(kill(writer, SIGKILL));
    EXPECT(wait_status(writer), KILLED(SIGKILL));
    EXPECT_STR(read_file("f"), "secret");
}

enum { PIECE = 128 << 10, PIECES = 24, LARGE = PIECES * PIECE };

// Each piece starts with its number, as text.
static int open_large(void) {
    int fd = open_with("f", "");
    MUST(ftruncate(fd, LARGE));
    for (int piece = 0; piece < PIECES; piece++) MUST(pwrite(fd, format("%02d", piece), 2, piece * PIECE));
    return fd;
}

static char *map_large(int fd, int type) { return MUST(mmap(NULL, LARGE, PROT_READ | PROT_WRITE, type, fd, 0)); }

static void *read_pieces(void *pages) {
    for (int piece = 0; piece < PIECES; piece++) ASSERT(atoi((char *)pages + piece * PIECE) == piece);
    return NULL;
}

HELPER(exit_with) { return atoi(argv[0]); }

CASE(file_mappings_serve_calls_before_they_are_touched) {
    int fd = open_large();
    struct pair pair = unix_pair(SOCK_DGRAM);
    for (int *type = (int[]){MAP_PRIVATE, MAP_SHARED, 0}; *type; type++) {
        char *pages, got[8] = "";
#define FRESH(piece) ((pages = map_large(fd, *type)) + (piece) * PIECE)
        EXPECT(write(pair.a, FRESH(1), 2) + writev(pair.a, &(struct iovec){FRESH(2), 2}, 1), 4);
        EXPECT(sendmsg(pair.a, &(struct msghdr){.msg_iov = &(struct iovec){FRESH(3), 2}, .msg_iovlen = 1}, 0), 2);
        EXPECT(read(pair.b, got, 2) + read(pair.b, got + 2, 2) + read(pair.b, FRESH(4) + 2, 2), 6);
        EXPECT_STR(format("%s%s", got, pages + 4 * PIECE), "01020403");
        pages[4 * PIECE + 2] = 0;
        EXPECT(mkdir(FRESH(5), 0755) + rmdir("05"), 0);
        EXPECT(IN_CHILD(execv(self_path(), (char *[]){"self", "--helper", "exit_with", FRESH(6), NULL})), EXITED(6));
        EXPECT(pread(MUST(open("/proc/self/mem", O_RDONLY)), got, 3, (long)FRESH(7)) + atoi(got), 10);
        EXPECT(pwrite(fd, FRESH(8), 2, 8 * PIECE), 2);
        FRESH(0);
        pid_t child = SPAWN(pause());
        EXPECT(process_vm_readv(child, &(struct iovec){got, 3}, 1, &(struct iovec){pages + 9 * PIECE, 3}, 1, 0), 3);
        EXPECT_STR(got, "09");
        EXPECT(kill(child, SIGKILL) + wait_status(child), KILLED(SIGKILL));
        EXPECT(IN_CHILD(read_pieces(pages)), 0);
        pthread_t thread = start_thread(read_pieces, pages);
        read_pieces(pages);
        join_thread(thread);
        // The next round forks a process that has several threads.
        start_thread((void *(*)(void *))pause, NULL);
    }
}

CASE(file_mappings_can_be_changed_before_they_are_touched) {
    int fd = open_large();
    for (int *type = (int[]){MAP_PRIVATE, MAP_SHARED, 0}; *type; type++) {
        char *pages = map_large(fd, *type);
        EXPECT(madvise(pages, LARGE, MADV_DONTNEED) + mprotect(pages, PIECE, PROT_NONE), 0);
        EXPECT(IN_CHILD(_exit(*pages)), KILLED(SIGSEGV));
        MUST(mprotect(pages, LARGE, PROT_READ));
        MUST(mmap(pages + PIECE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
        MUST(munmap(pages + 2 * PIECE, PAGE));
        EXPECT_STR(format("%s,%s,%s", pages, pages + PIECE, pages + 3 * PIECE), "00,,03");
        EXPECT(IN_CHILD(_exit(pages[2 * PIECE])), KILLED(SIGSEGV));
        char *moved = MUST(mremap(pages + 4 * PIECE, PIECE, PIECE, MREMAP_MAYMOVE | MREMAP_FIXED, map_shared(PIECE)));
        EXPECT_STR(moved, "04");
        EXPECT(munmap(moved, PIECE) + munmap(pages, LARGE), 0);
    }
    read_pieces(MUST(mremap(MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0)), PAGE, LARGE, MREMAP_MAYMOVE)));
}

CASE(file_mappings_follow_writes_to_any_page_before_a_kill) {
    int fd = open_large();
    char *pages = MUST(mmap(NULL, 1L << 30, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)), got[3] = "";
    EXPECT_STR(pages + PIECE, "01");
    EXPECT(pwrite(fd, "a", 1, PIECE) + pwrite(fd, "b", 1, 2 * PIECE), 2);
    EXPECT(IN_CHILD(_exit(pages[LARGE])), KILLED(SIGBUS));
    EXPECT(pwrite(fd, "c", 1, LARGE) + pwrite(fd, "d", 1, LARGE + PIECE), 2);
    EXPECT_STR(format("%s%s%s%s", pages + PIECE, pages + 2 * PIECE, pages + LARGE, pages + LARGE + PIECE), "a1b2cd");
    pid_t killed = SPAWN(map_large(fd, MAP_SHARED)[9 * PIECE] = 'e'; raise(SIGKILL));
    EXPECT(wait_status(killed), KILLED(SIGKILL));
    EXPECT(fsync(fd) + munmap(pages, 1L << 30) + pread(fd, got, 2, 9 * PIECE), 2);
    EXPECT_STR(got, "e9");
}

CASE(file_shows_small_appends_after_a_kill) {
    int fd = open_with("f", ""), reader = MUST(open("f", O_RDONLY));
    for (int round = 1; round <= 3; round++) {
        EXPECT(IN_CHILD(for (int turn = 0; turn < 150; turn++) put(fd, "secret"); raise(SIGKILL)), KILLED(SIGKILL));
        EXPECT(status_of("f").st_size, round * 900);
        char got[1000];
        EXPECT(read(reader, got, sizeof got), 900);
        EXPECT_MEM(got + 888, "secretsecret", 12);
    }
}

// What is not touched is not decrypted, so damage there goes unnoticed. /raw is the same directory.
CASE(damage_shows_in_a_mapping_where_it_is_touched) {
    enum { GUARD_INSTALL = 102 };
    NEEDS(madvise(map_shared(PAGE), PAGE, GUARD_INSTALL) == 0);
    close(open_large());
    MUST(pwrite(MUST(open("/raw/f", O_WRONLY)), "damage", 6, 10 * PIECE + PIECE / 4));
    int fd = MUST(open("f", O_RDWR));
    for (int *type = (int[]){MAP_PRIVATE, MAP_SHARED, 0}; *type; type++) {
        char *pages = map_large(fd, *type);
        pages[20 * PIECE] = 'x';
        EXPECT(fsync(fd) + msync(pages, LARGE, MS_SYNC), 0);
        EXPECT(IN_CHILD(_exit(pages[10 * PIECE])), KILLED(SIGBUS));
        EXPECT_ERR(write(fd, pages + 10 * PIECE, 1), EFAULT);
    }
}

CASE(file_can_be_executed) {
    copy_file(self_path(), "copy");
    char *arguments[] = {"copy", "--helper", "is_at", absolute("copy"), NULL};
    EXPECT(IN_CHILD(execv("copy", arguments)), EXITED(42));
    EXPECT(IN_CHILD(fexecve(MUST(open("copy", O_RDONLY)), arguments, environ)), EXITED(42));
    MUST(chmod("copy", 0644));
    EXPECT_ERR(execv("copy", arguments), EACCES);
}

CASE(file_can_be_sent) {
    int fd = open_with("f", "a secret"), ends[2];
    char got[16] = "";
    off_t offset = 2;
    MUST(pipe(ends));
    EXPECT(sendfile(ends[1], fd, &offset, 100), 6);
    EXPECT(sendfile(ends[1], fd, NULL, 1), 1);
    EXPECT(offset * 10 + lseek(fd, 0, SEEK_CUR), 81);
    EXPECT(read(ends[0], got, sizeof got), 7);
    EXPECT_STR(got, "secreta");
}

CASE(file_can_be_spliced_from) {
    int fd = open_with("f", "secret");
    struct pipe pipe = new_pipe(0);
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, RLIM_INFINITY}));
    ssize_t under_a_limit = splice(fd, &(off64_t){5}, pipe.w, NULL, 1, 0);
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}));
    EXPECT(under_a_limit, 1);
    EXPECT(splice(fd, &(off64_t){3}, pipe.w, NULL, 100, 0), 3);
    EXPECT(splice(fd, NULL, pipe.w, NULL, 2, 0), 2);
    EXPECT_STR(take(pipe.r), "tretse");
    EXPECT(lseek(fd, 0, SEEK_CUR), 2);
}

CASE(file_can_be_passed_over_a_socket) {
    struct pair pair = unix_pair(SOCK_STREAM);
    ASSERT(IN_CHILD({
        int fd = open_with("f", "secret");
        MUST(lseek(fd, 3, SEEK_SET));
        MUST(send_control(pair.a, "m", SOL_SOCKET, SCM_RIGHTS, &fd, sizeof fd));
    }) == 0);
    int fd = *(int *)control_data(receive(pair.b, 0), SOL_SOCKET, SCM_RIGHTS);
    EXPECT_STR(take(fd), "ret");
    put(fd, " kept");
    EXPECT(close(fd), 0);
    EXPECT_STR(read_file("f"), "secret kept");
}

CASE(file_can_be_sent_into) {
    enum { LEN = 300000 };
    int plain = MUST(memfd_create("plain", 0)), fd = open_with("f", ""), copy = open_with("g", ""), ends[2];
    off_t offset = 1;
    MUST(dprintf(plain, "a secret%s", repeated('.', LEN)));
    MUST(pipe(ends));
    EXPECT(sendfile(fd, plain, NULL, 9), 0);
    EXPECT(sendfile(fd, plain, &offset, 7), 7);
    EXPECT(lseek(plain, 2, SEEK_SET) + offset, 10);
    EXPECT(sendfile(fd, plain, NULL, 1L << 40), LEN + 6);
    EXPECT(lseek(fd, 0, SEEK_CUR) - lseek(plain, 0, SEEK_CUR), 5);
    EXPECT(sendfile(copy, fd, &(off_t){1}, 13), 13);
    EXPECT_STR(read_file("g"), "secretsecret.");
    EXPECT_ERR(sendfile(fd, ends[0], NULL, 1), EINVAL);
    EXPECT_ERR(sendfile(fd, ends[0], &offset, 1), ESPIPE);
    EXPECT_ERR(sendfile(fd, ends[1], NULL, 1), EBADF);
    EXPECT_ERR(sendfile(fd, plain, &(off_t){-1}, 1), EINVAL);
    EXPECT_ERR(sendfile(MUST(open("f", O_RDONLY)), plain, &offset, 1), EBADF);
    EXPECT_ERR(sendfile(MUST(open("f", O_WRONLY | O_APPEND)), plain, &offset, 1), EINVAL);
    EXPECT(status_of("f").st_size, LEN + 13);
}

CASE(file_keeps_its_times_and_mode_when_synced_closed_or_moved) {
    struct timespec times[] = {{1000, 1}, {2000, 2}};
    for (int syncs = 0; syncs < 2; syncs++) {
        int fd = open_with("f", "secret");
        MUST(fchmod(fd, 04755));
        MUST(futimens(fd, times));
        EXPECT((syncs ? fsync(fd) : 0) + close(fd) + rename("f", "g"), 0);
        EXPECT(status_of("g").st_mtime, 2000);
        EXPECT(status_of("g").st_mode, S_IFREG | 04755);
    }
}

CASE(file_can_be_written_under_a_size_limit) {
    MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){32 * PAGE, 32 * PAGE}));
    int fd = open_with("f", "");
    for (int round = 0; round < 20; round++) ASSERT(write(fd, repeated('s', PAGE), PAGE) == PAGE);
    EXPECT(strlen(read_file("f")), 20 * PAGE);
}

// None of them may leave a journal behind.
CASE(file_is_closed_in_every_way) {
    EXPECT(IN_CHILD(open_with("exit", "secret")), 0);
    EXPECT(IN_CHILD(open_with("abort", "secret"); raise(SIGTERM)), KILLED(SIGTERM));
    EXPECT(IN_CHILD(fcntl(open_with("exec", "secret"), F_SETFD, FD_CLOEXEC); exec_helper("is_at", "")), EXITED(1));
    EXPECT(dup2(0, open_with("dup2", "secret")), 3);
    EXPECT(close_range(open_with("range", "secret"), ~0U, 0), 0);
    EXPECT(truncate("exit", 5), 0);
}

static void *rename_for_ever(void *count) {
    for (const char *names[] = {"f", "g"};; ++*(atomic_int *)count) MUST(rename(names[exists("g")], names[exists("f")]));
}

// The end waits for a thread that is between the two names. /raw is the same directory, not decrypted.
// The two sides of a socket on fd 0, of which the second lies outside the instance.
CASE(outside_sends) {
    MUST(send_control(0, "m", SOL_SOCKET, SCM_RIGHTS, &(int){open_with("f", "secret")}, sizeof(int)));
}

CASE(outside_receives_no_key) {
    int envelope = *(int *)control_data(receive(0, 0), SOL_SOCKET, SCM_RIGHTS);
    char bytes[PAGE];
    ssize_t len = MUST(recv(envelope, bytes, sizeof bytes, 0));
    EXPECT_TRUE(len > 16 && !memmem(bytes, len, "\1\2\3\4\5\6\7", 7));
}

CASE(exits_leave_no_journal) {
    write_file("f", "secret");
    for (int round = 0; round < 10; round++) {
        EXPECT(IN_CHILD(atomic_int count = 0; start_thread(rename_for_ever, &count); WAIT_UNTIL(count); usleep(round * 300)), 0);
        EXPECT(status_of(exists("f") ? "/raw/f" : "/raw/g").st_size, PAGE);
    }
}

CASE(refused_calls_leave_the_file_alone) {
    int fd = open_with("f", "secret"), plain = open_with("/plain", "secret"), ends[2];
    aio_context_t context = 0;
    MUST(pipe(ends));
    MUST(write(ends[1], "secret", 6));
    EXPECT_ERR(splice(ends[0], NULL, fd, NULL, 6, 0), EINVAL);
    EXPECT_ERR(copy_file_range(plain, NULL, fd, NULL, 6, 0), EXDEV);
    EXPECT_ERR(copy_file_range(fd, NULL, plain, NULL, 6, 0), EXDEV);
    EXPECT_ERR(ioctl(fd, FICLONE, plain), ENOTTY);
    EXPECT_ERR(ioctl(plain, FICLONE, fd), EXDEV);
    EXPECT_ERR(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 6), EOPNOTSUPP);
    EXPECT_ERR(fsetxattr(fd, "user.a", "secret", 6, 0), EOPNOTSUPP);
    EXPECT_ERR(pwrite(fd, "x", 1, 1L << 60), ENOSPC);
    MUST(SYS(io_setup, 1, &context));
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_buf = (long)"x", .aio_nbytes = 1};
    EXPECT_ERR(SYS(io_submit, context, 1, &(struct iocb *){&request}), EINVAL);
    EXPECT_STR(read_file("f"), "secret");
}

CASE(refused_names_are_not_made) {
    write_file("f", "secret");
    MUST(mkdir("d", 0755));
    EXPECT_ERR(link("f", "g"), EPERM);
    EXPECT_ERR(mknod("g", S_IFREG | 0644, 0), EPERM);
    EXPECT_ERR(rename("d", "g"), EXDEV);
    EXPECT_ERR(rename("f", "/f"), EXDEV);
    EXPECT_ERR(SYS(renameat2, AT_FDCWD, "f", AT_FDCWD, "d", RENAME_EXCHANGE), EINVAL);
    EXPECT_ERR(open(".", O_TMPFILE | O_RDWR, 0644), EOPNOTSUPP);
    EXPECT_ERR(open("g", O_CREAT | O_RDWR | O_DIRECT, 0644), EINVAL);
    EXPECT_ERR(creat("f.gramine.recovery", 0644), EACCES);
    EXPECT_ERR(mkdir("f.gramine.recovery", 0755), EACCES);
    EXPECT_ERR(rename("f", "g.gramine.recovery"), EACCES);
    EXPECT_STR(listing("."), ". .. d f ");
}

// The kill follows one of the host's writes, so that it falls between two of them.
CASE(recovery_follows_a_kill_at_any_moment) {
    enum { LEN = 30000 };
    const char *names[] = {"f", "g"};
    int fd = open_with("f", repeated('a', LEN));
    MUST(fsync(fd));
    for (int round = 0; round < 24; round++) {
        int watcher = MUST(inotify_init());
        MUST(inotify_add_watch(watcher, names[exists("g")], IN_MODIFY));
        pid_t writer = SPAWN(for (int turn = 0;; turn++) {
            ASSERT(pwrite(fd, repeated('a' + turn % 26, LEN), LEN, 0) == LEN);
            if (round % 3 == 1) MUST(fsync(fd));
            if (round % 3 == 2) MUST(rename(names[exists("g")], names[exists("f")]));
        });
        for (int event = 0; event <= round / 3; event++) MUST(read(watcher, (char[PAGE]){0}, PAGE));
        MUST(kill(writer, SIGKILL));
        EXPECT(wait_status(writer), KILLED(SIGKILL));
        char *content = read_file(names[exists("g")]);
        EXPECT_TRUE(!strcmp(content, repeated(*content, LEN)));
        close(watcher);
    }
}

CASE(samples_read_back) {
    for (int *size = (int[]){0, 100, 3072, 3073, 410000, -1}; *size >= 0; size++) {
        unsigned char *content = (unsigned char *)read_file(format("%d.bin", *size));
        EXPECT(status_of(format("%d.bin", *size)).st_size, *size);
        for (int index = 0; index < *size; index++) ASSERT(content[index] == index % 251);
    }
}

CASE(samples_hide_recovery_files) {
    EXPECT_STR(listing("."), ". .. 0.bin 100.bin 3072.bin 3073.bin 410000.bin left ");
    EXPECT_STR(listing("left"), ". .. ");
    EXPECT(rmdir("left") + close(MUST(open("3073.bin", O_RDWR))), 0);
}

// /raw is the same directory, not decrypted.
CASE(samples_are_damaged) {
    char got[PAGE];
    for (const char **name = (const char *[]){"100.bin", "moved", "plain", "cut", NULL}; *name; name++) {
        EXPECT_ERR(open(*name, O_RDONLY), EACCES);
        EXPECT_ERR(rename(*name, "other"), EACCES);
        EXPECT(status_of(*name).st_size, 0);
    }
    EXPECT_ERR(open("plain", O_WRONLY | O_TRUNC), EACCES);
    EXPECT_STR(read_file("/raw/plain"), "text");
    EXPECT(unlink("plain"), 0);
    int fd = MUST(open("410000.bin", O_RDONLY));
    EXPECT(pread(fd, got, PAGE, 0), PAGE);
    EXPECT_ERR(pread(fd, got, 1, 3072 + 3 * PAGE), EIO);
    EXPECT_ERR(mmap(NULL, 410000, PROT_READ, MAP_PRIVATE, fd, 0), EIO);
    EXPECT_ERR(mmap(NULL, 410000, PROT_READ, MAP_SHARED, fd, 0), EIO);
    copy_file("/raw/3073.bin", "/raw/410000.bin");
    EXPECT_ERR(pread(fd, got, 1, 0), EIO);
}

CASE(samples_need_their_key) {
    int key = MUST(open("/dev/attestation/keys/default", O_RDWR));
    EXPECT_STR(listing("/dev/attestation"), ". .. keys ");
    EXPECT_STR(listing("/dev/attestation/keys"), ". .. default other ");
    EXPECT_STR(read_file("/dev/attestation/keys/other"), "aaaaaaaaaaaaaaaa");
    EXPECT_ERR(creat("/dev/attestation/keys/new", 0600), EACCES);
    EXPECT(read(key, &(char){0}, 1), 0);
    EXPECT_ERR(open("/enc/100.bin", O_RDONLY), EACCES);
    EXPECT_ERR(creat("/enc/new", 0644), EACCES);
    EXPECT_TRUE(!exists("/enc/new"));
    EXPECT_ERR(write(key, "short", 5), EACCES);
    EXPECT(write(key, "\0\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17", 16), 16);
    int fd = MUST(open("/enc/100.bin", O_RDONLY));
    EXPECT(run_helper("cat", "/enc/0.bin"), 0);
    EXPECT(write(key, "bbbbbbbbbbbbbbbb", 16), 16);
    EXPECT_ERR(open("/enc/100.bin", O_RDWR | O_TRUNC), EACCES);
    EXPECT(status_of_fd(fd).st_size, 100);
}
