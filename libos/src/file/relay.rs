//! `sendfile` where the host cannot move the bytes, because one end is a file that the LibOS serves.

use sedge_pal::guest::{Sink, Source};

use super::io::before_pseudo_read;
use super::target::{is_open_for_reading, is_open_for_writing};
use crate::encrypted;
use crate::fd::Kind;
use crate::prelude::*;

const PIPE_ROOM: usize = 64 << 10;

pub(super) fn is_needed(from: &File, to: &File) -> bool {
    matches!(from.kind, Kind::Encrypted(_) | Kind::Trusted(_))
        || matches!(to.kind, Kind::Encrypted(_))
}

fn fetch(task: &Task, from: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
    match from.kind {
        Kind::Encrypted(_) => return encrypted::fetch(task, from, offset, len),
        Kind::Trusted(pin) => return pin.fetch(task, from, offset, len),
        _ => {}
    }
    let mut bytes = vec![0; len];
    let len = from.host.read_at(Sink::own(&mut bytes), offset as i64)?;
    bytes.truncate(len);
    Ok(bytes)
}

fn store(task: &Task, to: &File, bytes: &[u8]) -> Result<usize> {
    match to.kind {
        _ if bytes.is_empty() => Ok(0),
        Kind::Encrypted(_) => encrypted::store(task, to, bytes).map(|()| bytes.len()),
        _ => task.block(|| to.host.write(Source::own(bytes))),
    }
}

#[cold]
pub(super) fn send(
    task: &Task,
    from: &File,
    pointer: Option<InOut<i64>>,
    to: &File,
    len: usize,
) -> Result<usize> {
    if !is_open_for_reading(from)? {
        return Err(EBADF);
    }
    let (offset, own) =
        (pointer.map(InOut::read).transpose()?, from.host.seek(0, libc::SEEK_CUR as u32));
    let start = match (offset, own) {
        (Some(offset), Ok(_)) => offset.try_into().or(Err(EINVAL))?,
        (Some(_), Err(error)) => return Err(error),
        (None, own) => own.or(Err(EINVAL))?,
    };
    if !is_open_for_writing(to)? {
        return Err(EBADF);
    } else if !matches!(to.kind, Kind::Plain | Kind::Encrypted(_))
        || to.host.status_flags()? & libc::O_APPEND as u32 != 0
        || from.host.stat()?.file_type() == libc::S_IFDIR
    {
        return Err(EINVAL);
    } else if let Kind::Pseudo(node) = &from.kind {
        before_pseudo_read(task, from, node, offset).or(Err(EINVAL))?;
    }
    // A pipe takes what fits, since the caller may be its only reader.
    let is_pipe = to.host.stat()?.file_type() == libc::S_IFIFO;
    let (len, mut done) =
        (len.min(if is_pipe { PIPE_ROOM } else { super::buffers::MAX_TRANSFER }), 0);
    while done < len {
        let batch = fetch(task, from, start + done as u64, (len - done).min(4 * PIPE_ROOM));
        match batch.and_then(|bytes| store(task, to, &bytes)) {
            Err(error) if done == 0 => return Err(error),
            Ok(0) | Err(_) => break,
            Ok(count) => done += count,
        }
    }
    let end = (start + done as u64) as i64;
    match pointer {
        Some(pointer) => pointer.write(&end).map(|()| done),
        None => from.host.seek(end, libc::SEEK_SET as u32).map(|_| done),
    }
}
