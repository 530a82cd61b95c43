// memfds and their seals, signal owners, leases, and the newest file calls.
#include "files.h"

#include <sys/ioctl.h>
#include <sys/xattr.h>

// Older C libraries lack these.
enum { CACHESTAT = 451, FCHMODAT2, SETXATTRAT = 463, GETXATTRAT, LISTXATTRAT, REMOVEXATTRAT };
enum { DUPFD_QUERY = 1027, CREATED_QUERY };

CASE(a_memfd_can_be_sealed) {
    int fd = EXPECT_OK(memfd_create("name", MFD_ALLOW_SEALING | MFD_CLOEXEC)), plain = MUST(memfd_create("", 0));
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(plain, F_GETFD), 0);
    EXPECT_STR(link_target(format("/proc/self/fd/%d", fd)), "/memfd:name (deleted)");
    EXPECT(write(fd, "text", 4), 4);
    EXPECT(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE), 0);
    EXPECT(fcntl(fd, F_GET_SEALS), F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE);
    EXPECT_ERR(pwrite(fd, "x", 1, 0), EPERM);
    EXPECT_ERR(ftruncate(fd, 0), EPERM);
    EXPECT_ERR(fcntl(plain, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    EXPECT_ERR(fcntl(MUST(open("/proc/self/stat", O_RDONLY)), F_GET_SEALS), EINVAL);
}

CASE(memfd_errors) {
    EXPECT_OK(memfd_create(repeated('n', 249), 0));
    EXPECT_ERR(memfd_create(repeated('n', 250), 0), EINVAL);
    EXPECT_ERR(memfd_create("name", 0x100), EINVAL);
    EXPECT_ERR(memfd_create(bad_pointer(), 0), EFAULT);
}

CASE(an_owner_is_a_process_a_group_or_a_thread) {
    int fd = open_with("file", "");
    struct f_owner_ex owner;
    EXPECT(fcntl(fd, F_GETOWN), 0);
    EXPECT(fcntl(fd, F_SETOWN, getpid()), 0);
    EXPECT(fcntl(fd, F_GETOWN), getpid());
    EXPECT(IN_CHILD(MUST(setpgid(0, 0)); EXPECT(fcntl(fd, F_SETOWN, -getpid()), 0);
                    EXPECT(fcntl(fd, F_GETOWN), -getpid())), 0);
    EXPECT(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}), 0);
    MUST(fcntl(fd, F_GETOWN_EX, &owner));
    EXPECT_TRUE(owner.type == F_OWNER_TID && owner.pid == gettid());
    EXPECT_ERR(fcntl(fd, F_SETOWN, INT_MAX), ESRCH);
    EXPECT_ERR(fcntl(fd, F_SETOWN, INT_MIN), EINVAL);
    EXPECT_ERR(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){7, 0}), EINVAL);
    EXPECT_ERR(fcntl(fd, F_GETOWN_EX, bad_pointer()), EFAULT);
}

CASE(a_chosen_signal_names_the_ready_fd) {
    int ends[2];
    MUST(pipe(ends));
    int fd = MUST(dup2(ends[0], 55));
    MUST(close(ends[0]));
    sigset_t set = block_signal(SIGRTMIN + 1);
    siginfo_t info;
    MUST(fcntl(fd, F_SETOWN, getpid()));
    EXPECT(fcntl(fd, F_SETSIG, SIGRTMIN + 1), 0);
    EXPECT(fcntl(fd, F_GETSIG), SIGRTMIN + 1);
    EXPECT(ioctl(fd, FIOASYNC, &(int){1}), 0);
    MUST(write(ends[1], "x", 1));
    MUST(sigwaitinfo(&set, &info));
    EXPECT(info.si_code, POLL_IN);
    EXPECT(info.si_fd, 55);
    EXPECT_ERR(fcntl(fd, F_SETSIG, 65), EINVAL);
}

CASE(a_lease_is_broken_by_an_open) {
    write_file("file", "");
    int fd = MUST(open("file", O_RDONLY));
    sigset_t set = block_signal(SIGIO);
    EXPECT(fcntl(fd, F_SETLEASE, F_RDLCK), 0);
    EXPECT(fcntl(fd, F_GETLEASE), F_RDLCK);
    pid_t writer = SPAWN(MUST(open("file", O_WRONLY)));
    EXPECT(sigwaitinfo(&set, NULL), SIGIO);
    EXPECT(fcntl(fd, F_SETLEASE, F_UNLCK), 0);
    EXPECT(wait_status(writer), 0);
}

CASE(a_directory_signals_a_change) {
    int directory = new_directory("d");
    sigset_t set = block_signal(SIGIO);
    long result = fcntl(directory, F_NOTIFY, DN_CREATE);
    RECORD(result);
    write_file("d/file", "");
    if (result == 0) EXPECT(sigwaitinfo(&set, NULL), SIGIO);
}

CASE(queries_and_hints) {
    int fd = open_with("file", ""), other = MUST(open("file", O_RDONLY));
    uint64_t hint = RWH_WRITE_LIFE_SHORT;
    RECORD(fcntl(fd, DUPFD_QUERY, dup(fd)));
    RECORD(fcntl(fd, DUPFD_QUERY, other));
    RECORD(fcntl(fd, CREATED_QUERY));
    RECORD(fcntl(other, CREATED_QUERY));
    EXPECT(fcntl(fd, F_SET_RW_HINT, &hint), 0);
    hint = 0;
    EXPECT(fcntl(other, F_GET_RW_HINT, &hint), 0);
    EXPECT(hint, RWH_WRITE_LIFE_SHORT);
    EXPECT_ERR(fcntl(fd, 9999), EINVAL);
}

CASE(cachestat_counts_written_pages) {
    uint64_t range[2] = {0, 0}, counts[5] = {0};
    int fd = MUST(memfd_create("", 0));
    MUST(write(fd, "x", 1));
    NEEDS(syscall(CACHESTAT, fd, range, counts, 0) != -1);
    RECORD(counts[0]);
}

CASE(fchmodat2_and_the_at_forms_of_attributes) {
    int directory = new_directory("d"), fd = open_with("d/file", "");
    char bytes[16] = "";
    struct { const char *value; uint32_t size, flags; } in = {"abc", 3, XATTR_CREATE}, out = {bytes, 15, 0};
    MUST(symlink("file", "d/link"));
    NEEDS(syscall(FCHMODAT2, fd, "", 0644, AT_EMPTY_PATH) != -1);
    EXPECT(syscall(FCHMODAT2, fd, "", 0600, AT_EMPTY_PATH), 0);
    EXPECT(status_of("d/file").st_mode, S_IFREG | 0600);
    EXPECT_ERR(syscall(FCHMODAT2, directory, "link", 0600, AT_SYMLINK_NOFOLLOW), EOPNOTSUPP);
    NEEDS(syscall(LISTXATTRAT, directory, "file", 0, NULL, 0) != -1);
    EXPECT_ERR(syscall(SETXATTRAT, directory, "link", AT_SYMLINK_NOFOLLOW, "user.a", &in, sizeof in), EPERM);
    EXPECT_ERR(syscall(SETXATTRAT, directory, "link", 0, "user.a", &in, 8L), EINVAL);
    EXPECT(syscall(SETXATTRAT, directory, "link", 0, "user.a", &in, sizeof in), 0);
    EXPECT(syscall(GETXATTRAT, fd, NULL, AT_EMPTY_PATH, "user.a", &out, sizeof out), 3);
    EXPECT_STR(bytes, "abc");
    EXPECT(syscall(LISTXATTRAT, directory, "file", 0, bytes, sizeof bytes), 7);
    EXPECT_ERR(syscall(REMOVEXATTRAT, directory, "file", 1, "user.a"), EINVAL);
    EXPECT(syscall(REMOVEXATTRAT, directory, "file", 0, "user.a"), 0);
}
