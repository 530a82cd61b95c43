//! The calls on an open encrypted file. `file` is the guest's, on the stand-in.

use sedge_pal::file::transfer::Flush;

use super::Ciphertext;
use super::format::BATCH;
use super::session::{Session, with_session};
use super::stored::{Outcome, with_stored};
use crate::base::abi::{Buffers, TransferFlags};
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs::{File, Transfer};

const SEEK_SET: u32 = libc::SEEK_SET as u32;
const SEEK_CUR: u32 = libc::SEEK_CUR as u32;

fn ciphertext(file: &File) -> Result<&File> {
    super::ciphertext(file).map(Arc::as_ref).ok_or(EBADF)
}

/// The status flags, if the file is open for the access `mode`.
pub(super) fn flags_if_open_for(file: &File, mode: i32) -> Result<i32> {
    let flags = file.host.status_flags()? as i32;
    [mode, libc::O_RDWR].contains(&(flags & libc::O_ACCMODE)).then_some(flags).ok_or(EBADF)
}

fn position(file: &File, offset: Option<i64>) -> Result<u64> {
    offset.map_or_else(|| file.host.seek(0, SEEK_CUR), |offset| Ok(offset as u64))
}

/// Calls `step` with the offset, address and length of each batch, for as long as it moves all of
/// that. An error after some progress is left for the next call to meet.
fn transfer(
    buffers: Buffers,
    start: u64,
    mut step: impl FnMut(u64, GuestAddr, usize) -> Outcome<usize>,
) -> Outcome<usize> {
    let mut done = 0;
    for part in buffers.after(0)? {
        for at in (0..part.iov_len).step_by(BATCH) {
            let len = BATCH.min(part.iov_len - at);
            match step(start + done as u64, part.iov_base + at, len) {
                Ok(count) if count == len => done += count,
                Ok(count) => return Ok(done + count),
                Err(failure) => return if done == 0 { Err(failure) } else { Ok(done) },
            }
        }
    }
    Ok(done)
}

fn read_batch(session: &mut Session<'_>, offset: u64, len: usize) -> Outcome<Vec<u8>> {
    let mut bytes = vec![0; session.size().saturating_sub(offset).min(len as u64) as usize];
    session.read(offset, &mut bytes).map(|_| bytes)
}

#[cold]
pub(super) fn read(task: &Task, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
    flags_if_open_for(file, libc::O_RDONLY)?;
    let offset = how.check(TransferFlags::empty())?.offset;
    if let (Some(offset @ 0..), Buffers::One(address, len)) = (offset, to)
        && let Some(Ciphertext(_, cache)) = ciphertext(file)?.downcast()
        && let Some(done) = cache.read(offset as u64, address, len)
    {
        return Ok(done);
    }
    with_session(task, ciphertext(file)?, |session| {
        let start = position(file, offset)?;
        let done = transfer(to, start, |offset, address, len| {
            let bytes = read_batch(session, offset, len)?;
            Ok(pal::guest::write(address, &bytes).map(|()| bytes.len())?)
        })?;
        if offset.is_none() {
            file.host.seek(done as i64, SEEK_CUR)?;
        }
        Ok(done)
    })
}

#[cold]
pub(super) fn write(task: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
    use TransferFlags as F;
    let (status, ciphertext) = (flags_if_open_for(file, libc::O_WRONLY)?, ciphertext(file)?);
    let Transfer { offset, flags } = how.check(TransferFlags::empty())?;
    let appends = flags.contains(F::RWF_APPEND)
        || status & libc::O_APPEND != 0 && !flags.contains(F::RWF_NOAPPEND);
    let done = with_session(task, ciphertext, |session| {
        let start = if appends { session.size() } else { position(file, offset)? };
        let done = transfer(from, start, |offset, address, len| {
            let bytes = Buffers::One(address, len).gather(len)?;
            session.write(offset, &bytes).map(|()| len)
        })?;
        if offset.is_none() && done > 0 {
            file.host.seek((start + done as u64) as i64, SEEK_SET)?;
        }
        Ok(done)
    })?;
    if flags.intersects(F::RWF_SYNC | F::RWF_DSYNC) || status & libc::O_DSYNC != 0 {
        super::sync::flush(task, ciphertext, Flush::File)?;
    }
    Ok(done)
}

/// Up to `len` bytes from `offset`, for `sendfile`.
#[cold]
pub(super) fn fetch(task: &Task, file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
    with_session(task, ciphertext(file)?, |session| read_batch(session, offset, len))
}

/// Writes all of `bytes` at the file's offset, for `sendfile`.
#[cold]
pub(super) fn store(task: &Task, file: &File, bytes: &[u8]) -> Result<()> {
    let (status, ciphertext) = (flags_if_open_for(file, libc::O_WRONLY)?, ciphertext(file)?);
    with_session(task, ciphertext, |session| {
        session.write(position(file, None)?, bytes)?;
        Ok(file.host.seek(bytes.len() as i64, SEEK_CUR)?)
    })?;
    if status & libc::O_DSYNC != 0 {
        super::sync::flush(task, ciphertext, Flush::File)
    } else {
        Ok(())
    }
}

/// The size of the content.
#[cold]
pub(super) fn end(task: &Task, file: &File) -> Result<i64> {
    with_session(task, ciphertext(file)?, |session| Ok(session.size() as i64))
}

/// `ftruncate`. `len` is not negative.
#[cold]
pub(super) fn resize(task: &Task, file: &File, len: i64) -> Result<()> {
    flags_if_open_for(file, libc::O_WRONLY).or(Err(EINVAL))?;
    with_session(task, ciphertext(file)?, |session| session.resize(len as u64))
}

/// The size of the content of `found`, a regular file of an encrypted mount. A file that does not
/// open has size 0, so that it can still be listed and removed.
#[cold]
pub(super) fn size(task: &Task, found: &File) -> i64 {
    let read =
        |file: &File| with_stored(task, file, |stored, key| Ok(stored.open(key)?.size())).ok();
    let is_open = found.downcast::<Ciphertext>().is_some() && found.is_path() == Ok(false);
    let reopened =
        || Some(File::at(found.host.reopen_own(libc::O_RDONLY).ok()?, found.origin, HostFile));
    let size = if is_open { read(found) } else { reopened().and_then(|file| read(&file)) };
    size.unwrap_or(0) as i64
}
