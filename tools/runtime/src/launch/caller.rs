//! What the process that started Sedge left for it, which the guest gets as it was.

use std::os::fd::{BorrowedFd, IntoRawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use sedge_manifest::Manifest;

use crate::error::{Error, Result};

/// One bit for each standard fd that was closed.
static CLOSED: AtomicU8 = AtomicU8::new(0);
static IGNORED_CHILDREN: AtomicBool = AtomicBool::new(false);

fn is_open(fd: i32) -> bool {
    // SAFETY: the fd is only asked for its flags, which fails harmlessly if it is closed.
    rustix::io::fcntl_getfd(unsafe { BorrowedFd::borrow_raw(fd) }).is_ok()
}

/// Notes, and then undoes, what would trip up Sedge itself: a file that it opens must not take the
/// place of a closed stderr, and it must be able to wait for its children.
pub fn note_caller() {
    for fd in (0..3).filter(|&fd| !is_open(fd)) {
        CLOSED.fetch_or(1 << fd, Relaxed);
        let _ = std::fs::File::open("/dev/null").map(IntoRawFd::into_raw_fd);
    }
    // SAFETY: sets a default action, and no handler.
    let before = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    IGNORED_CHILDREN.store(before == libc::SIG_IGN, Relaxed);
}

/// The signals that the caller ignored and Sedge does not.
pub fn ignored_signals() -> u64 {
    u64::from(IGNORED_CHILDREN.load(Relaxed)) << (libc::SIGCHLD - 1)
}

/// The fds that the guest starts with. Call it before opening any other.
pub fn inherited_fds(manifest: &Manifest) -> Result<Vec<i32>> {
    let extra = &manifest.sedge.inherit_fds;
    if let Some(&fd) = extra.iter().find(|&&fd| !is_open(fd)) {
        return Err(Error::FdNotOpen(fd));
    }
    Ok((0..3)
        .filter(|fd| CLOSED.load(Relaxed) >> fd & 1 == 0)
        .chain(extra.iter().copied())
        .collect())
}
