//! What the LibOS builds its own IPC objects from: futexes, shared memory, and here file locks and
//! gauges, whose calls are not interrupted.

pub mod futex;
pub mod shared;

use crate::errno::{EAGAIN, Result};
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

fn lock_byte(file: &HostFd, command: i32, kind: i32, offset: i32) -> Result<i32> {
    let (l_type, l_whence) = (kind as i16, libc::SEEK_SET as i16);
    let mut lock = libc::flock { l_type, l_whence, l_start: offset.into(), l_len: 1, l_pid: 0 };
    // SAFETY: reads and writes a struct flock.
    unsafe { host!(SYS_fcntl, file, command, &raw mut lock) }?;
    Ok(lock.l_type.into())
}

/// Leaves a numbered mark on a file, which lasts until this process closes any fd of it or ends.
pub fn mark(file: &HostFd, number: i32) -> Result<()> {
    lock_byte(file, libc::F_SETLK, libc::F_WRLCK, number).map(drop)
}

pub fn is_marked(file: &HostFd, number: i32) -> bool {
    lock_byte(file, libc::F_OFD_GETLK, libc::F_WRLCK, number) == Ok(libc::F_WRLCK)
}

/// Leaves a mark on a file that lasts as long as this open file, which a mapping keeps too.
pub fn mark_as_open(file: &HostFd) -> Result<()> {
    lock_byte(file, libc::F_OFD_SETLK, libc::F_RDLCK, 0).map(drop)
}

/// Whether another open file has left that mark.
pub fn is_open_elsewhere(file: &HostFd) -> Result<bool> {
    lock_byte(file, libc::F_OFD_GETLK, libc::F_WRLCK, 0).map(|kind| kind != libc::F_UNLCK)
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

/// Adds or takes pages towards `level`, and says whether it was another. Others may use the gauge
/// meanwhile, so only `false` tells that it is right. It never sleeps.
pub fn adjust_gauge(fifo: &HostFd, level: Level) -> Result<bool> {
    let ready = readiness(fifo)?;
    let pages = usize::from(ready & libc::POLLIN != 0) + usize::from(ready & libc::POLLOUT == 0);
    let len = pages.abs_diff(level as usize) * PAGE as usize;
    if len == 0 {
        return Ok(false);
    }
    // `O_NONBLOCK` is the guest's to set, and only `splice` has a flag of its own for a FIFO.
    let (source, sink) = crate::fd::own_pipe()?;
    let (from, to) = match pages > level as usize {
        true => (fifo, &sink),
        false => sink.write_all(&alloc::vec![0; len]).map(|()| (&source, fifo))?,
    };
    // SAFETY: takes no pointer.
    match unsafe { host!(SYS_splice, from, 0, to, 0, len, libc::SPLICE_F_NONBLOCK) } {
        Ok(_) | Err(EAGAIN) => Ok(true),
        Err(error) => Err(error),
    }
}
