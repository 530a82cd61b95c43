// Watching files with inotify and F_NOTIFY.
#include "files.h"

#include <sys/inotify.h>
#include <sys/ioctl.h>

// Every queued event, as "watch:mask:name ".
static char *events(int fd) {
    char bytes[4096] __attribute__((aligned(8))), *text = "";
    for (long at = 0, len = read(fd, bytes, sizeof bytes); at < len;) {
        struct inotify_event *event = (void *)(bytes + at);
        text = format("%s%d:%x:%s ", text, event->wd, event->mask, event->len ? event->name : "");
        at += sizeof *event + event->len;
    }
    return text;
}

CASE(a_directory_reports_its_entries) {
    int fd = EXPECT_OK(inotify_init1(IN_NONBLOCK | IN_CLOEXEC)), queued;
    EXPECT(fcntl(fd, F_GETFD), FD_CLOEXEC);
    EXPECT(inotify_add_watch(fd, ".", IN_ALL_EVENTS), 1);
    MUST(close(MUST(creat("a", 0644))));
    MUST(chmod("a", 0600));
    MUST(rename("a", "b"));
    MUST(unlink("b"));
    MUST(ioctl(fd, FIONREAD, &queued));
    EXPECT(queued, 7 * 32);
    EXPECT_STR(events(fd), "1:100:a 1:20:a 1:8:a 1:4:a 1:40:a 1:80:b 1:200:b ");
    EXPECT(inotify_rm_watch(fd, 1), 0);
    EXPECT_STR(events(fd), "1:8000: ");
}

CASE(looking_at_a_file_is_no_event) {
    int fd = MUST(inotify_init1(IN_NONBLOCK));
    MUST(mkdir("d", 0755));
    write_file("d/file", "");
    EXPECT(inotify_add_watch(fd, "d", IN_ALL_EVENTS), 1);
    EXPECT(inotify_add_watch(fd, "d/file", IN_ALL_EVENTS), 2);
    status_of("d/file");
    MUST(access("d/file", R_OK));
    MUST(chdir("d"));
    EXPECT_STR(events(fd), "");
}

CASE(links_are_followed_unless_asked) {
    int fd = EXPECT_OK(SYS(inotify_init));
    write_file("file", "");
    MUST(symlink(absolute("file"), "link"));
    EXPECT(inotify_add_watch(fd, "file", IN_MODIFY), 1);
    EXPECT(inotify_add_watch(fd, "link", IN_ATTRIB | IN_MASK_ADD), 1);
    EXPECT(inotify_add_watch(fd, "link", IN_ATTRIB | IN_DONT_FOLLOW), 2);
    EXPECT_ERR(inotify_add_watch(fd, "file", IN_MODIFY | IN_MASK_CREATE), EEXIST);
    EXPECT_ERR(inotify_add_watch(fd, "link", IN_MODIFY | IN_ONLYDIR), ENOTDIR);
}

CASE(errors) {
    int fd = MUST(inotify_init());
    EXPECT_ERR(inotify_init1(1), EINVAL);
    EXPECT_ERR(inotify_add_watch(fd, ".", 0), EINVAL);
    EXPECT_ERR(inotify_add_watch(fd, "missing", IN_OPEN), ENOENT);
    EXPECT_ERR(inotify_add_watch(fd, bad_pointer(), IN_OPEN), EFAULT);
    EXPECT_ERR(inotify_add_watch(BAD_FD, ".", IN_OPEN), EBADF);
    EXPECT_ERR(inotify_add_watch(0, ".", IN_OPEN), EINVAL);
    EXPECT_ERR(inotify_rm_watch(fd, 5), EINVAL);
}
