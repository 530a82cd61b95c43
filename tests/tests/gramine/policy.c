// The file policy. policy.rs lays out the working directory and lists its files.
#include "files/files.h"

#include <linux/aio_abi.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

CASE(policy_decides_what_opens) {
    EXPECT_STR(read_file("trusted"), "trusted");
    EXPECT_STR(read_file("tree/../tree/deep/leaf"), "tree/deep/leaf");
    EXPECT_STR(read_file("open/old"), "open/old");
    EXPECT_STR(read_file("listed_link"), "behind");
    EXPECT_STR(read_file("link_to_trusted"), "trusted");
    EXPECT_STR(read_file("open/far/leaf"), "far");
    EXPECT_STR(read_file("tree/outward"), "outside");
    EXPECT_ERR(open("outward", O_RDONLY), ENOENT);
    EXPECT_ERR(open("missing", O_RDONLY), ENOENT);
    EXPECT_ERR(open("listed_link", O_RDONLY | O_NOFOLLOW), ELOOP);
    const char *refused[] = {
        "unlisted", "opened", "link_to_unlisted", "far/leaf", "open/../unlisted", "open/far/../unlisted",
        format("/proc/self/fd/%d", MUST(open("unlisted", O_PATH))),
    };
    for (size_t i = 0; i < COUNT(refused); i++) EXPECT_ERR(open(refused[i], O_RDONLY), EACCES);
    EXPECT(status_of("unlisted").st_size, 8);
    EXPECT_STR(listing("far"), ". .. leaf ");
    write_file("/in_tmpfs", "free");
}

CASE(policy_checks_hashes) {
    EXPECT_ERR(open("changed", O_RDONLY), EPERM);
    EXPECT_ERR(open(format("/proc/self/fd/%d", MUST(open("changed", O_PATH))), O_RDONLY), EPERM);
    EXPECT_ERR(open("trusted", O_WRONLY), EACCES);
}

CASE(policy_decides_what_changes) {
    for (const char **name = (const char *[]){"trusted", "unlisted", "tree/deep/leaf", NULL}; *name; name++) {
        EXPECT_ERR(open(*name, O_RDWR), EACCES);
        EXPECT_ERR(open(*name, O_RDONLY | O_TRUNC), EACCES);
        EXPECT_ERR(truncate(*name, 0), EACCES);
        EXPECT_ERR(chmod(*name, 0600), EACCES);
        EXPECT_ERR(unlink(*name), EACCES);
        EXPECT_ERR(link(*name, "open/new"), EACCES);
        EXPECT_ERR(rename(*name, "open/new"), EACCES);
        EXPECT_ERR(rename("open/old", *name), EACCES);
    }
    EXPECT_ERR(creat("new", 0644), EACCES);
    EXPECT_ERR(creat("tree/new", 0644), EACCES);
    EXPECT_ERR(mknod("new", S_IFREG | 0644, 0), EACCES);
    EXPECT_ERR(open(".", O_TMPFILE | O_RDWR, 0644), EACCES);
    EXPECT_ERR(rename("far", "open/new"), EACCES);
    EXPECT_ERR(symlink("../unlisted", "open/new"), EACCES);
    EXPECT_ERR(symlink("unlisted", "future"), EACCES);
    EXPECT_TRUE(!exists("new") && !exists("open/new"));

    write_file("future", "text");
    EXPECT_OK(open("open", O_TMPFILE | O_RDWR, 0644));
    EXPECT(mkdir("new", 0755) + rmdir("new") + mkfifo("new", 0644) + unlink("new"), 0);
    EXPECT(rename("future", "open/new") + symlink("new", "open/link") + unlink("open/old"), 0);
    EXPECT_ERR(open("open/link", O_CREAT | O_EXCL, 0644), EEXIST);
    EXPECT_STR(read_file("open/link"), "text");
}

// Opens a file before and after its input ends, and exits with the second error.
HELPER(read_twice) {
    dprintf(1, "%s\n", read_file(argv[0]));
    MUST(read(0, &(char){0}, 1));
    return open(argv[0], O_RDONLY) < 0 ? errno : 0;
}

// The cases below change a trusted file NAME through open/NAME, a hard link that is allowed.
enum { BIG = 700000 };

static char byte_at(long offset) { return offset % 251; }

static bool is_pinned(const char *bytes, long offset, long len) {
    for (long index = 0; index < len; index++)
        if (bytes[index] != byte_at(offset + index)) return false;
    return true;
}

static int passed_on(int fd) {
    int pair[2], room[CMSG_SPACE(sizeof fd) / sizeof fd] = {0};
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    struct msghdr message = {.msg_control = room, .msg_controllen = sizeof room};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
    // An O_PATH fd of the same file follows it.
    for (int *sent = (int[]){fd, MUST(open("big", O_PATH)), -1}; *sent >= 0; sent++) {
        memcpy(CMSG_DATA(header), sent, sizeof fd);
        MUST(sendmsg(pair[0], &message, 0));
    }
    MUST(recvmsg(pair[1], &message, 0));
    return *(int *)CMSG_DATA(header);
}

static long by_aio(int fd, char *bytes, long offset, long len) {
    aio_context_t context = 0;
    struct io_event event;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_PREADV, .aio_fildes = fd, .aio_offset = offset, .aio_nbytes = 2,
                           .aio_buf = (long)(struct iovec[]){{bytes, 1}, {bytes + 1, len - 1}}};
    MUST(SYS(io_setup, 1, &context));
    if (SYS(io_submit, context, 1, &(struct iocb *){&request}) < 0) return -1;
    return MUST(SYS(io_getevents, context, 1, 1, &event)), event.res;
}

enum { READ, PREAD, READV, SENDFILE, SPLICE, AIO, MAP_PRIVATELY, MAP_SHARING, WAYS };

static long fetch(int way, int fd, char *bytes, long offset, long len) {
    int ends[2];
    long done = 0;
    MUST(pipe(ends));
    MUST(lseek(fd, offset, SEEK_SET));
    switch (way) {
    case PREAD: return pread(fd, bytes, len, offset);
    case AIO: return by_aio(fd, bytes, offset, len);
    case MAP_PRIVATELY:
    case MAP_SHARING: {
        char *pages = mmap(NULL, len + offset % PAGE, PROT_READ, way == MAP_SHARING ? MAP_SHARED : MAP_PRIVATE, fd,
                           offset - offset % PAGE);
        done = offset + len > BIG ? BIG - offset : len;
        return pages == MAP_FAILED ? -1 : (memcpy(bytes, pages + offset % PAGE, done), done);
    }
    case READ: done = read(fd, bytes, len); break;
    case READV: done = readv(fd, (struct iovec[]){{bytes, 3}, {NULL, 0}, {bytes + 3, len - 3}}, 3); break;
    case SENDFILE: done = sendfile(ends[1], fd, NULL, len); break;
    case SPLICE: done = splice(fd, NULL, ends[1], NULL, len, 0); break;
    }
    if (done > 0 && way >= SENDFILE) ASSERT(read(ends[0], bytes, len) == done);
    ASSERT(lseek(fd, 0, SEEK_CUR) == offset + (done < 0 ? 0 : done));
    return done;
}

CASE(pinned_bytes_are_read_in_every_way) {
    static char bytes[BIG + 1] __attribute__((aligned(4096)));
    int fd = MUST(open("big", O_RDONLY)), left;
    for (int way = 0; way < WAYS; way++) {
        EXPECT(fetch(way, fd, bytes, 16000, 20000), 20000);
        EXPECT_TRUE(is_pinned(bytes, 16000, 20000));
        EXPECT(fetch(way, fd, bytes, BIG - 10, 100), 10);
        EXPECT_TRUE(is_pinned(bytes, BIG - 10, 10));
    }
    EXPECT(pread(fd, bytes, BIG + 1, 0), BIG);
    EXPECT_TRUE(is_pinned(bytes, 0, BIG));
    EXPECT(fetch(READ, fd, bytes, BIG + 5, 1), 0);
    EXPECT_ERR(fetch(READ, fd, bad_pointer(), 7, 1), EFAULT);
    EXPECT(ioctl(fd, FIONREAD, &left) + left, BIG - 7);
    EXPECT_ERR(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EACCES);
    MUST(mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, fd, 0));
    EXPECT_TRUE(strstr(read_file("/proc/self/maps"), " /app/big\n"));
    EXPECT_STR(link_target("/proc/self/exe"), "/program");
}

CASE(pinned_bytes_or_an_error_follow_a_change) {
    enum { AT = 300000 };
    static char bytes[BIG];
    int fd = MUST(open("big", O_RDONLY)), small = MUST(open("trusted", O_RDONLY)), writer = MUST(open("open/big", O_RDWR));
    int others[] = {fd, MUST(dup(fd)), passed_on(fd), MUST(open(format("/proc/self/fd/%d", fd), O_RDONLY))};
    char *before = MUST(mmap(NULL, BIG, PROT_READ, MAP_SHARED, fd, 0));
    MUST(pwrite(writer, "changed", 7, AT));
    write_file("open/trusted", "TRUSTED");
    EXPECT_TRUE(is_pinned(before, 0, BIG));
    EXPECT_ERR(read(small, bytes, 1), EIO);
    for (size_t index = 0; index < COUNT(others); index++)
        for (int way = 0; way < WAYS; way++) EXPECT_ERR(fetch(way, others[index], bytes, AT, 10), EIO);
    EXPECT(IN_CHILD(EXPECT_ERR(pread(fd, bytes, 1, AT), EIO)), 0);
    EXPECT(IN_CHILD(long parent = SYS(pidfd_open, getppid()), stolen = SYS(pidfd_getfd, parent, fd);
                    EXPECT_TRUE(stolen < 0 || pread(stolen, bytes, 1, AT) < 0)), 0);
    EXPECT_ERR(copy_file_range(fd, &(off_t){AT}, open_with("open/copy", ""), NULL, 10, 0), EXDEV);
    char *later = MUST(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, PAGE));
    EXPECT_TRUE(remap_file_pages(later, PAGE, 0, 0, 0) < 0 || is_pinned(later, 0, PAGE));

    // Neither a longer file nor a shorter one passes for the content.
    MUST(pwrite(writer, "more", 4, BIG));
    EXPECT(pread(fd, bytes, 100, BIG - 1), 1);
    MUST(ftruncate(writer, 20000));
    EXPECT(status_of_fd(fd).st_size + lseek(fd, 0, SEEK_END), 2 * BIG);
    EXPECT_ERR(pread(fd, bytes, 1, 30000), EIO);
    EXPECT(pread(fd, bytes, 100, 0), 100);
}

static const char marker[] = "a marker in the program";

HELPER(change_own_program) { return open("open/tool", O_RDWR) != -1 || errno != ETXTBSY; }

CASE(pinned_programs_run_as_they_were) {
    int fd = MUST(open("tool", O_RDONLY));
    char *arguments[] = {"tool", "--helper", "change_own_program", NULL};
    EXPECT(IN_CHILD(execv("tool", arguments)), 0);
    int writer = MUST(open("open/tool", O_RDWR));
    long size = status_of_fd(writer).st_size;
    char *image = MUST(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, writer, 0));
    *(char *)memmem(image, size, marker, sizeof marker) = 'A';
    MUST(munmap(image, size));
    MUST(close(writer));
    EXPECT_ERR(fexecve(fd, arguments, environ), EIO);
    EXPECT_ERR(execv("tool", arguments), EPERM);
}
