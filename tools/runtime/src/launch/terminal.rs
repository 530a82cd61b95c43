//! Job control for a guest whose group has moved from the caller's to the reaper's, which
//! `libos/src/process/groups.rs` explains. The caller's shell knows only its own group.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// Makes the group `to` the foreground of the controlling terminal, if `from` is that now.
/// SIGTTOU is blocked.
pub fn hand_over(from: i32, to: i32) {
    let Ok(terminal) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty")
    else {
        return;
    };
    // SAFETY: neither call takes a pointer.
    unsafe {
        if libc::tcgetpgrp(terminal.as_raw_fd()) == from {
            libc::tcsetpgrp(terminal.as_raw_fd(), to);
        }
    }
}
