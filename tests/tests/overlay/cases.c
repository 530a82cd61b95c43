// What must hold for files that were there before the overlay was. main.rs makes the tree.
#include "harness.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/xattr.h>

static struct stat status_of(const char *path) {
    struct stat status;
    MUST(lstat(path, &status));
    return status;
}

static struct stat status_of_fd(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status;
}

static void write_at(const char *path, const char *text, off_t offset) {
    int fd = MUST(open(path, O_WRONLY));
    MUST(pwrite(fd, text, strlen(text), offset));
    close(fd);
}

static char *rest_of(int fd) {
    char *text = calloc(1, 256);
    MUST(read(fd, text, 255));
    return text;
}

// From the name of the top directory on.
static char *in_tree(char *path) { return strstr(path, "/tree") + 5; }

static char *name_of(int fd) {
    char link[64], *name = calloc(1, PATH_MAX);
    sprintf(link, "/proc/self/fd/%d", fd);
    MUST(readlink(link, name, PATH_MAX - 1));
    return in_tree(name);
}

CASE(an_open_file_sees_later_writes_and_keeps_its_offset) {
    int fd = MUST(open("dir/file", O_RDONLY)), ends[2];
    char first;
    MUST(read(fd, &first, 1));
    EXPECT(IN_CHILD(write_at("dir/file", "ABCDEFGH", 0)), EXITED(0));
    EXPECT(IN_CHILD(MUST(read(fd, &first, 1)); EXPECT(first, 'B')), EXITED(0));
    MUST(pipe(ends));
    EXPECT(sendfile(ends[1], fd, NULL, 2), 2);
    EXPECT_STR(rest_of(ends[0]), "CD");
    EXPECT_STR(rest_of(fd), "EFGH");
    EXPECT(lseek(fd, 0, SEEK_END), 8);
    EXPECT(status_of_fd(fd).st_size, 8);
    MUST(truncate("dir/file", 3));
    EXPECT(pread(fd, &first, 1, 3), 0);
}

CASE(an_open_file_follows_its_name_and_outlives_it) {
    int fd = MUST(open("dir/file", O_RDONLY)), other = MUST(open("dir/sub/deep", O_RDONLY));
    ino_t inode = status_of_fd(fd).st_ino;
    MUST(rename("dir", "moved"));
    EXPECT_STR(name_of(fd), "/moved/file");
    MUST(rename("moved/file", "top"));
    EXPECT_STR(name_of(fd), "/top");
    EXPECT(status_of("top").st_ino, inode);
    MUST(unlink("top"));
    MUST(unlink("moved/sub/deep"));
    EXPECT_STR(name_of(fd), "/top (deleted)");
    EXPECT_STR(name_of(other), "/moved/sub/deep (deleted)");
    EXPECT(status_of_fd(fd).st_nlink + status_of_fd(other).st_nlink, 0);
    EXPECT_STR(rest_of(fd), "lower\n");
    MUST(fchmod(other, 0600));
    EXPECT(status_of_fd(other).st_mode, S_IFREG | 0600);
    EXPECT(status_of_fd(other).st_nlink, 0);
    EXPECT_STR(rest_of(other), "deep\n");
}

CASE(a_shared_mapping_sees_what_any_process_writes) {
    int fd = MUST(open("dir/file", O_RDONLY)), go[2];
    volatile char *own = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0));
    close(fd);
    MUST(pipe(go));
    pid_t sleeper = SPAWN(rest_of(go[0]); EXPECT(own[0], 'X'));
    pid_t spinner = SPAWN(while (own[0] != 'X'));
    pid_t stopped = SPAWN(raise(SIGSTOP); ASSERT(own[0] == 'X'));
    MUST(waitpid(stopped, NULL, WUNTRACED));
    EXPECT(IN_CHILD(write_at("dir/file", "X", 0); ASSERT(own[0] == 'X')), EXITED(0));
    ASSERT(own[0] == 'X');
    MUST(write(go[1], "!", 1));
    MUST(kill(stopped, SIGCONT));
    EXPECT(wait_status(sleeper) | wait_status(spinner) | wait_status(stopped), EXITED(0));
    char *writable = MUST(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, open("dir/file", O_RDWR), 0));
    writable[1] = 'Y';
    EXPECT(own[1], 'Y');
}

CASE(maps_agrees_with_stat) {
    MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("dir/file", O_RDONLY), 0));
    MUST(rename("dir", "moved"));
    struct stat status = status_of("moved/file");
    char wanted[64], *maps = read_file("/proc/self/maps");
    sprintf(wanted, ":%02x %lu ", (unsigned)(status.st_dev & 0xff | status.st_dev >> 12 & ~0xff), status.st_ino);
    EXPECT_TRUE(strstr(maps, wanted) && strstr(maps, "/tree/moved/file\n"));
}

CASE(hard_links_stay_one_file) {
    struct stat before = status_of("dir/twin");
    write_at("twin", "T", 0);
    EXPECT_STR(read_file("dir/twin"), "Twin\n");
    MUST(link("dir/twin", "third"));
    MUST(chmod("third", 0604));
    EXPECT(status_of("twin").st_nlink, 3);
    MUST(unlink("twin"));
    struct stat after = status_of("dir/twin");
    EXPECT_TRUE(after.st_ino == before.st_ino && after.st_dev == before.st_dev);
    EXPECT(after.st_nlink, 2);
    EXPECT(after.st_mode, S_IFREG | 0604);
}

CASE(only_what_changes_gets_a_new_time) {
    struct stat top = status_of("."), directory = status_of("dir"), file = status_of("dir/file");
    write_at("dir/sub/deep", "D", 0);
    MUST(chmod("dir/file", 0600));
    EXPECT(status_of(".").st_ctim.tv_nsec, top.st_ctim.tv_nsec);
    EXPECT(status_of("dir").st_mtime, directory.st_mtime);
    EXPECT(status_of("dir/file").st_mtime, file.st_mtime);
    MUST(unlink("dir/link"));
    EXPECT_TRUE(status_of("dir").st_mtime > directory.st_mtime);
    close(MUST(open("dir/file", O_WRONLY | O_TRUNC)));
    EXPECT_TRUE(status_of("dir/file").st_mtime > file.st_mtime);
}

CASE(a_working_directory_moves_and_goes) {
    int top = MUST(open(".", O_PATH));
    MUST(chdir("dir/sub"));
    MUST(mkdirat(top, "new", 0755));
    MUST(renameat(top, "dir", top, "new/dir"));
    MUST(renameat(top, "new", top, "newer"));
    EXPECT_STR(in_tree(getcwd(NULL, 0)), "/newer/dir/sub");
    write_file("made", "here");
    EXPECT_STR(read_file("../../dir/sub/made"), "here");
    EXPECT(status_of("../../..").st_ino, status_of_fd(top).st_ino);
    MUST(unlink("made"));
    EXPECT_ERR(rmdir("../sub"), ENOTEMPTY);
    MUST(unlink("deep"));
    MUST(rmdir("../sub"));
    EXPECT_TRUE(!getcwd(NULL, 0));
    EXPECT_ERR(mkdir("late", 0755), ENOENT);
    EXPECT(status_of(".").st_nlink, 0);
    MUST(chmod(".", 0500));
    EXPECT(status_of(".").st_mode, S_IFDIR | 0500);
    MUST(mkdirat(top, "newer/dir/sub", 0755));
    EXPECT_ERR(faccessat(top, "newer/dir/sub/deep", F_OK, 0), ENOENT);
}

CASE(a_directory_is_replaced_only_if_it_is_empty) {
    MUST(mkdir("new", 0755));
    EXPECT_ERR(rename("new", "dir"), ENOTEMPTY);
    EXPECT_ERR(rename("dir", "dir/sub"), EINVAL);
    EXPECT_ERR(rename("twin", "empty"), EISDIR);
    EXPECT_ERR(renameat2(AT_FDCWD, "new", AT_FDCWD, "empty", RENAME_NOREPLACE), EEXIST);
    MUST(renameat2(AT_FDCWD, "dir", AT_FDCWD, "empty", RENAME_EXCHANGE));
    MUST(rename("empty", "dir"));
    EXPECT_STR(read_file("dir/sub/deep"), "deep\n");
}

CASE(locks_bind_those_who_open_it_later) {
    int reader = MUST(open("dir/file", O_RDONLY));
    struct flock shared = {.l_type = F_RDLCK}, alone = {.l_type = F_WRLCK};
    MUST(fcntl(reader, F_SETLK, &shared));
    MUST(flock(reader, LOCK_EX));
    EXPECT(IN_CHILD(int writer = open("dir/file", O_RDWR);
                    EXPECT_ERR(fcntl(writer, F_SETLK, &alone), EAGAIN);
                    EXPECT_ERR(flock(writer, LOCK_SH | LOCK_NB), EAGAIN)), EXITED(0));
    close(reader);
    EXPECT(IN_CHILD(EXPECT_OK(fcntl(open("dir/file", O_RDWR), F_SETLK, &alone))), EXITED(0));
}

CASE(a_child_locks_for_its_parent) {
    const char *names[] = {"dir/file", "dir"};
    for (size_t i = 0; i < COUNT(names); i++) {
        int held = MUST(open(names[i], O_RDONLY));
        EXPECT(IN_CHILD(MUST(flock(held, LOCK_EX))), EXITED(0));
        int other = MUST(open(names[i], O_RDONLY));
        EXPECT_ERR(flock(other, LOCK_EX | LOCK_NB), EAGAIN);
        close(held);
        EXPECT_OK(flock(other, LOCK_EX | LOCK_NB));
    }
}

CASE(a_watch_hears_changes_and_nothing_else) {
    int watcher = MUST(inotify_init1(IN_NONBLOCK));
    MUST(inotify_add_watch(watcher, "dir", IN_CREATE | IN_DELETE | IN_MODIFY | IN_MOVE | IN_ATTRIB));
    read_file("dir/file");
    write_at("dir/file", "W", 0);
    write_at("dir/sub/deep", "W", 0);
    MUST(rename("dir/twin", "dir/other"));
    MUST(unlink("dir/link"));
    char events[1024] __attribute__((aligned(8)));
    ssize_t len = MUST(read(watcher, events, sizeof events));
    for (struct inotify_event *event = (void *)events; (char *)event < events + len;
         event = (void *)(event->name + event->len))
        note("%#x %s", event->mask, event->name);
}

CASE(those_who_race_to_copy_a_file_lose_nothing) {
    enum { WRITERS = 4, FILES = 100 };
    pid_t writers[WRITERS];
    char name[32];
    for (int writer = 0; writer < WRITERS; writer++)
        writers[writer] = SPAWN(for (int i = 0; i < FILES; i++) {
            sprintf(name, "many/%d", i);
            int fd = MUST(open(name, O_WRONLY | O_APPEND));
            MUST(write(fd, "+", 1));
            close(fd);
        });
    for (int writer = 0; writer < WRITERS; writer++) EXPECT(wait_status(writers[writer]), EXITED(0));
    for (int i = 0; i < FILES; i++) {
        sprintf(name, "many/%d", i);
        ASSERT(!strcmp(read_file(name), "-++++"));
    }
}

CASE(a_long_listing_has_each_name_once_while_it_changes) {
    int directory = MUST(open("many", O_RDONLY | O_DIRECTORY)), count = 0;
    char records[256] __attribute__((aligned(8)));
    for (long len; (len = MUST(SYS(getdents64, directory, records, sizeof records)));)
        for (struct dirent *entry = (void *)records; (char *)entry < records + len;
             entry = (void *)((char *)entry + entry->d_reclen)) {
            struct stat status;
            MUST(fstatat(directory, entry->d_name, &status, 0));
            ASSERT(status.st_ino == entry->d_ino);
            if (entry->d_name[0] != '.') MUST(unlinkat(directory, entry->d_name, 0));
            count++;
        }
    EXPECT(count, 402);
    EXPECT_OK(rmdir("many"));
}

CASE(holes_and_attributes_are_copied) {
    MUST(chmod("sparse", 0600));
    write_at("sparse", "!", 1);
    struct stat status = status_of("sparse");
    EXPECT_TRUE(status.st_size == 1 << 30 && status.st_blocks < 1024);
    EXPECT(status_of("dir/link").st_size, 4);
    MUST(rename("dir/link", "dir/renamed"));
    EXPECT_STR(read_file("dir/renamed"), "lower\n");
}

CASE(fifos_and_sockets_work_in_a_lower_directory) {
    pid_t writer = SPAWN(MUST(write(open("fifo", O_WRONLY), "through", 7)));
    EXPECT_STR(rest_of(MUST(open("fifo", O_RDONLY))), "through");
    EXPECT(wait_status(writer), EXITED(0));
    struct sockaddr_un address = {AF_UNIX, "dir/sub/socket"}, taken = {AF_UNIX, "dir/file"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    EXPECT_ERR(bind(server, (void *)&taken, sizeof taken), EADDRINUSE);
    MUST(bind(server, (void *)&address, sizeof address));
    MUST(listen(server, 1));
    EXPECT_OK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address));
}

CASE(only_one_of_two_directories_gets_a_free_name) {
    for (int round = 0; round < 100; round++) {
        pid_t other = SPAWN(_exit(rename("many", "prize") == 0));
        bool has_won = rename("dir", "prize") == 0;
        ASSERT(wait_status(other) == EXITED(!has_won));
        MUST(rename("prize", has_won ? "dir" : "many"));
    }
}
