//! What the LibOS builds its own IPC objects from: futexes, shared memory, and here file locks and
//! gauges, whose calls are not interrupted.

pub mod futex;
pub mod shared;

use crate::errno::Result;
use crate::fd::HostFd;
use crate::file::poll::{self, PollTimeout, Watch};
use crate::host::retry;
use crate::layout::PAGE;

/// Waits for an exclusive `flock`.
pub fn lock(file: &HostFd) -> Result<()> {
    // SAFETY: takes no pointer.
    retry(|| unsafe { host!(SYS_flock, file, libc::LOCK_EX) }).map(drop)
}

pub fn unlock(file: &HostFd) {
    // SAFETY: takes no pointer.
    let _ = unsafe { host!(SYS_flock, file, libc::LOCK_UN) };
}

fn lock_byte(file: &HostFd, command: i32, offset: i32) -> Result<i32> {
    let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
    let mut lock = libc::flock { l_type, l_whence, l_start: offset.into(), l_len: 1, l_pid: 0 };
    // SAFETY: reads and writes a struct flock.
    unsafe { host!(SYS_fcntl, file, command, &raw mut lock) }?;
    Ok(lock.l_type.into())
}

/// Leaves a numbered mark on a file, which lasts until this process closes any fd of it or ends.
pub fn mark(file: &HostFd, number: i32) -> Result<()> {
    lock_byte(file, libc::F_SETLK, number).map(drop)
}

pub fn is_marked(file: &HostFd, number: i32) -> bool {
    lock_byte(file, libc::F_OFD_GETLK, number) == Ok(libc::F_WRLCK)
}

fn readiness(fd: &HostFd) -> Result<i16> {
    let mut watch = [Watch::new(fd, (libc::POLLIN | libc::POLLOUT) as u16)];
    poll::poll(&mut watch, PollTimeout::Zero).map(|_| watch[0].ready as i16)
}

/// How many pages are in a gauge: a FIFO of two pages that is there only to be polled.
#[derive(Clone, Copy)]
pub enum Level {
    Empty,
    Half,
    Full,
}

/// Nobody else may read or write the gauge meanwhile.
pub fn set_gauge(fifo: &HostFd, level: Level) -> Result<()> {
    let ready = readiness(fifo)?;
    let pages = usize::from(ready & libc::POLLIN != 0) + usize::from(ready & libc::POLLOUT == 0);
    let mut filling = alloc::vec![0_u8; pages.abs_diff(level as usize) * PAGE as usize];
    if pages > level as usize {
        // SAFETY: writes within `filling`.
        unsafe { host!(SYS_read, fifo, filling.as_mut_ptr(), filling.len()) }.map(drop)
    } else {
        fifo.write_all(&filling)
    }
}
