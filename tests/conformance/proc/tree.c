// How the files and directories of /proc behave.
#include "proc.h"

#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/vfs.h>

CASE(self_links) {
    EXPECT_STR(target("/proc/self"), text_of("%d", getpid()));
    EXPECT_STR(target("/proc/thread-self"), text_of("%d/task/%d", getpid(), gettid()));
    EXPECT_STR(target("/proc/mounts"), "self/mounts");
    EXPECT_STR(target("/proc/self/root"), "/");
    EXPECT_STR(target("/proc/self/stat"), "EINVAL");
    EXPECT_TRUE(same_file("/proc/self/..", "/proc"));
    EXPECT_TRUE(same_file("/proc/self/root/proc/..", "/"));
    EXPECT_TRUE(lists("/proc", text_of("%d", getpid())));
}

CASE(errors) {
    EXPECT_ERR(open("/proc/missing", O_RDONLY), ENOENT);
    EXPECT_ERR(open("/proc/0", O_RDONLY), ENOENT);
    EXPECT_ERR(open("/proc/99999999999", O_RDONLY), ENOENT);
    EXPECT_ERR(open(text_of("/proc/0%d", getpid()), O_RDONLY), ENOENT);
    EXPECT_ERR(open("/proc/self/new", O_WRONLY | O_CREAT, 0600), ENOENT);
    EXPECT_ERR(open("/proc/self/stat/below", O_RDONLY), ENOTDIR);
    EXPECT_ERR(open("/proc/self/stat", O_RDONLY | O_DIRECTORY), ENOTDIR);
    EXPECT_ERR(open("/proc/self/stat", O_WRONLY), EACCES);
    EXPECT_ERR(open("/proc/self/stat", O_RDONLY | O_CREAT | O_EXCL, 0600), EEXIST);
    EXPECT_ERR(open("/proc/self", O_RDONLY | O_NOFOLLOW), ELOOP);
    EXPECT_ERR(open("/proc/self", O_RDWR), EISDIR);
    EXPECT_ERR(open("/proc/sys/kernel/ostype", O_WRONLY), EACCES);
    // Root may change the host's settings, and no guest may.
    if (geteuid() != 0) EXPECT_ERR(open("/proc/sys/kernel/pid_max", O_WRONLY), EACCES);
    char byte;
    EXPECT_ERR(read(MUST(open("/proc/self", O_RDONLY)), &byte, 1), EISDIR);
    EXPECT_ERR(read(MUST(open("/proc/self/stat", O_PATH)), &byte, 1), EBADF);
    EXPECT_ERR(read(MUST(open("/proc/self/comm", O_WRONLY)), &byte, 1), EBADF);
    EXPECT_ERR(write(MUST(open("/proc/self/comm", O_RDONLY)), "x", 1), EBADF);
}

CASE(status_of_files) {
    struct stat status;
    struct statfs filesystem;
    int fd = MUST(open("/proc/self/status", O_RDONLY));
    MUST(fstat(fd, &status));
    EXPECT(status.st_mode, S_IFREG | 0444);
    EXPECT(status.st_size, 0);
    EXPECT(status.st_uid, geteuid());
    EXPECT(fcntl(fd, F_GETFL) & O_ACCMODE, O_RDONLY);
    EXPECT_STR(target(text_of("/proc/self/fd/%d", fd)), path_of(getpid(), "status"));
    MUST(fstatfs(fd, &filesystem));
    EXPECT(filesystem.f_type, PROC_SUPER_MAGIC);
    const char *names[] = {"fd", "task", "environ", "comm", "exe", "maps", "ns", "oom_score_adj"};
    for (size_t i = 0; i < COUNT(names); i++) {
        MUST(lstat(path_of(getpid(), names[i]), &status));
        note("%s %o", names[i], status.st_mode);
    }
}

CASE(a_read_from_the_start_is_fresh) {
    char text[32] = "";
    int writer = MUST(open("/proc/self/comm", O_WRONLY));
    MUST(write(writer, "first-name", 10));
    int fd = MUST(open("/proc/self/comm", O_RDONLY));
    EXPECT(pread(fd, text, 4, 6), 4);
    EXPECT_STR(text, "name");
    EXPECT(read(fd, text, 5), 5);
    MUST(write(writer, "new", 3));
    EXPECT(read(fd, text + 5, 20), 6);
    EXPECT_STR(text, "first-name\n");
    MUST(prctl(PR_GET_NAME, text));
    EXPECT_STR(text, "new");
    MUST(lseek(fd, 0, SEEK_SET));
    EXPECT(read(fd, text, sizeof text), 4);
    EXPECT_MEM(text, "new\n", 4);
}

CASE(as_the_working_directory) {
    MUST(chdir("/proc/self/task"));
    EXPECT_STR(getcwd(NULL, 0), path_of(getpid(), "task"));
    EXPECT_STR(target("../cwd"), path_of(getpid(), "task"));
    pid_t parent = getpid();
    EXPECT(IN_CHILD(EXPECT_STR(listing("."), text_of("%d ", parent)),
                    EXPECT_STR(target(path_of(parent, "cwd")), path_of(parent, "task"))), 0);
}
