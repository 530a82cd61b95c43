//! The guest's `RLIMIT_FSIZE`. The host's would bind Sedge's own files too, so it stays at its highest.

use sedge_pal::fd::Stat;
use sedge_pal::file::transfer::Flush;

use crate::base::abi::signal::Signal;
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::prelude::*;
use crate::base::registry::GuestLimit;
use crate::process::Task;
use crate::process::signal::{kill, route};
use crate::vfs::{File, Transfer};

#[inline(always)]
fn limit(task: &Task) -> u64 {
    task.member().record.soft_limit(GuestLimit::FileSize)
}

/// Whether the rest of this module has anything to do.
#[inline(always)]
pub(crate) fn is_set(task: &Task) -> bool {
    limit(task) != u64::MAX
}

/// Sends the caller `SIGXFSZ`, and gives the error that goes with it.
#[cold]
pub(crate) fn exceeded(task: &Task) -> Errno {
    let info = kill::from_caller(task, Signal(libc::SIGXFSZ), libc::SI_USER);
    route::to_thread(task, task.thread(), &info);
    EFBIG.because("it would exceed RLIMIT_FSIZE")
}

/// `None` unless the limit binds writes to this file. It does not bind what the LibOS makes up.
fn size_of(task: &Task, file: &File) -> Result<Option<u64>> {
    let is_stored = file.origin.spec(task.config()).is_some_and(|mount| mount.source.is_some());
    if !(file.is_plain() || is_stored) || !file.is_writable()? {
        return Ok(None);
    }
    let on_host = |stat: Stat| (stat.file_type() == libc::S_IFREG).then_some(stat.size);
    let size = file.operations().size(task, file)?.or(on_host(file.host.stat()?));
    Ok(size.map(|size| size as u64))
}

/// Linux's `inode_newsize_ok`.
pub(crate) fn check_size(task: &Task, old: u64, new: u64) -> Result<()> {
    if new > old.max(limit(task)) { Err(exceeded(task)) } else { Ok(()) }
}

/// For a call that makes an open file at least `len` bytes long.
#[inline]
pub(crate) fn check_growth(task: &Task, file: &File, len: u64) -> Result<()> {
    if len <= limit(task) {
        return Ok(());
    }
    size_of(task, file)?.map_or(Ok(()), |old| check_size(task, old, len))
}

/// Where a write would begin, and how many bytes may follow.
pub(crate) struct Room {
    start: u64,
    pub len: usize,
    pub appends: bool,
}

/// `None` if nothing limits the write, or if the host will refuse it anyway.
#[cold]
pub(crate) fn room(task: &Task, file: &File, how: Transfer) -> Result<Option<Room>> {
    let Some(size) = size_of(task, file)? else { return Ok(None) };
    let appends = how.flags.contains(TransferFlags::RWF_APPEND)
        || file.host.status_flags()? & libc::O_APPEND as u32 != 0
            && !how.flags.contains(TransferFlags::RWF_NOAPPEND);
    let start = match how.offset {
        Some(..0) => return Ok(None),
        _ if appends => size,
        Some(offset) => offset as u64,
        None => file.host.seek(0, Whence::SEEK_CUR.0)?,
    };
    Ok(Some(Room { start, len: limit(task).saturating_sub(start) as usize, appends }))
}

/// Writes as much as the limit allows.
#[cold]
#[inline(never)]
pub(crate) fn write(task: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
    let write = |from, how| file.operations().write(task, file, from, how);
    let Some(room) = room(task, file, how)?.filter(|room| from.exceeds(room.len)) else {
        return write(from, how);
    };
    let (parts, flags, mut done) = (from.after(0)?, how.flags.known().or(Err(EOPNOTSUPP))?, 0);
    if room.len == 0 {
        return Err(exceeded(task));
    } else if let Buffers::One(start, _) = from {
        return write(Buffers::One(start, room.len), how);
    }
    // The guest's vector cannot be cut, so each part is written on its own.
    for part in parts {
        let len = part.iov_len.min(room.len - done);
        let offset = Some((room.start + done as u64) as i64);
        let how = Transfer { offset, flags: TransferFlags::empty() };
        let count = match write(Buffers::One(part.iov_base, len), how) {
            Err(error) if done == 0 => return Err(error),
            count => count.unwrap_or(0),
        };
        done += count;
        if count < part.iov_len {
            break;
        }
    }
    if how.offset.is_none() {
        file.host.seek((room.start + done as u64) as i64, Whence::SEEK_SET.0)?;
    }
    if flags.intersects(TransferFlags::RWF_SYNC | TransferFlags::RWF_DSYNC) {
        file.operations().sync(task, file, Flush::File)?;
    }
    Ok(done)
}
