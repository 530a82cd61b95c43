// What Sedge refuses of the file calls, though Linux may allow it.
#include "harness.h"

#include <linux/fs.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>

CASE(a_terminal_takes_no_faked_input_and_no_other_discipline) {
    int master = MUST(posix_openpt(O_RDWR | O_NOCTTY)), queued;
    MUST(unlockpt(master));
    int peer = MUST(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
    EXPECT_ERR(ioctl(peer, TIOCSTI, "\n"), EIO);
    EXPECT_TRUE(ioctl(peer, FIONREAD, &queued) == 0 && queued == 0);
    EXPECT_ERR(ioctl(peer, TIOCSETD, &(int){N_PPP}), EINVAL);
    EXPECT(ioctl(peer, TIOCSETD, &(int){N_TTY}), 0);
    EXPECT_ERR(ioctl(open_with("file", ""), TIOCSTI, "\n"), ENOTTY);
}

// The manifest lists the first request. The host answers it on any file, if only with EPERM.
CASE(only_a_listed_request_reaches_the_host) {
    int fd = open_with("file", "text");
    EXPECT_TRUE(ioctl(fd, FIBMAP, &(int){0}) == 0 || errno != ENOTTY);
    EXPECT_ERR(ioctl(fd, FIDEDUPERANGE, bad_pointer()), ENOTTY);
}

CASE(a_handle_opens_nothing) {
    EXPECT_ERR(open_by_handle_at(AT_FDCWD, &(struct file_handle){0}, O_RDONLY), EPERM);
}
