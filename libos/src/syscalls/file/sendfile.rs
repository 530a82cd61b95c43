//! `sendfile` where the host cannot move the bytes, because one end is a file that the LibOS serves.

use crate::base::abi::MAX_TRANSFER;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

const PIPE_ROOM: usize = 64 << 10;

#[cold]
pub(super) fn relay(
    task: &Task,
    from: &File,
    pointer: Option<InOut<i64>>,
    to: &File,
    len: usize,
) -> Result<usize> {
    if !from.is_readable()? {
        return Err(EBADF);
    }
    let (offset, own) =
        (pointer.map(InOut::read).transpose()?, from.host.seek(0, libc::SEEK_CUR as u32));
    let start = match (offset, own) {
        (Some(offset), Ok(_)) => offset.try_into().or(Err(EINVAL))?,
        (Some(_), Err(error)) => return Err(error),
        (None, own) => own.or(Err(EINVAL))?,
    };
    if !to.is_writable()? {
        return Err(EBADF);
    } else if to.host.status_flags()? & libc::O_APPEND as u32 != 0
        || from.host.stat()?.file_type() == libc::S_IFDIR
    {
        return Err(EINVAL);
    }
    to.operations().write_bytes(task, to, &[])?;
    // A pipe takes what fits, since the caller may be its only reader.
    let is_pipe = to.host.stat()?.file_type() == libc::S_IFIFO;
    let (len, mut done) = (len.min(if is_pipe { PIPE_ROOM } else { MAX_TRANSFER }), 0);
    while done < len {
        let batch = from.operations().read_bytes(
            task,
            from,
            start + done as u64,
            (len - done).min(4 * PIPE_ROOM),
        );
        match batch.and_then(|bytes| to.operations().write_bytes(task, to, &bytes)) {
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
