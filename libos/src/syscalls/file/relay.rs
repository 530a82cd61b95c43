//! `splice` and `sendfile` where the host cannot move the bytes, because the LibOS serves one end.

use sedge_pal::file::fcntl::Control;
use sedge_pal::file::transfer::{self, End};

use crate::base::abi::MAX_TRANSFER;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{File, Operation};

const BATCH: usize = 256 << 10;

type Offset = Option<InOut<i64>>;

/// Gives `send` the offset to read from, and moves that on by the bytes which it has sent.
fn at_offset(
    from: &File,
    pointer: Offset,
    send: impl FnOnce(u64) -> Result<usize>,
) -> Result<usize> {
    let (offset, own) =
        (pointer.map(InOut::read).transpose()?, from.host.seek(0, libc::SEEK_CUR as u32));
    let start = match (offset, own) {
        (Some(offset), Ok(_)) => offset.try_into().or(Err(EINVAL))?,
        (Some(_), Err(error)) => return Err(error),
        (None, own) => own.or(Err(EINVAL))?,
    };
    let done = send(start)?;
    let end = (start + done as u64) as i64;
    match pointer {
        Some(pointer) => pointer.write(&end).map(|()| done),
        None => from.host.seek(end, libc::SEEK_SET as u32).map(|_| done),
    }
}

fn is_pipe(host: &HostFd) -> Result<bool> {
    Ok(host.stat()?.file_type() == libc::S_IFIFO)
}

/// The bytes pass through a pipe of Sedge's, so that the host moves what fits and waits as it would.
#[cold]
pub(super) fn into_pipe(
    task: &Task,
    from: &File,
    offset: Offset,
    to: &End<'_>,
    len: usize,
    flags: u32,
) -> Result<usize> {
    if !is_pipe(to.fd)? {
        return Err(EINVAL.because("neither end is a pipe"));
    }
    at_offset(from, offset, |start| {
        let (reader, writer) = pal::fd::own_pipe()?;
        let room = writer.control(Control::GetPipeSize, 0)? as usize;
        let bytes = from.operations().read_bytes(task, from, start, len.min(room))?;
        writer.write_all(&bytes)?;
        let reader = End { fd: &reader, offset: GuestAddr::NULL };
        task.block(|| transfer::splice(&reader, to, bytes.len(), flags))
    })
}

#[cold]
pub(super) fn send_file(
    task: &Task,
    from: &File,
    offset: Offset,
    to: &File,
    len: usize,
) -> Result<usize> {
    if !from.is_readable()? || !to.is_writable()? {
        return Err(EBADF);
    }
    if let Ok(fd) = to.delegate(Operation::Splice)
        && is_pipe(fd)?
    {
        return into_pipe(task, from, offset, &End { fd, offset: GuestAddr::NULL }, len, 0);
    }
    at_offset(from, offset, |start| {
        let appends = to.host.status_flags()? & libc::O_APPEND as u32 != 0;
        if appends || from.host.stat()?.file_type() == libc::S_IFDIR {
            return Err(EINVAL);
        }
        to.operations().write_bytes(task, to, &[])?;
        let (len, mut done) = (len.min(MAX_TRANSFER), 0);
        while done < len {
            let (at, wanted) = (start + done as u64, (len - done).min(BATCH));
            let batch = from.operations().read_bytes(task, from, at, wanted);
            match batch.and_then(|bytes| to.operations().write_bytes(task, to, &bytes)) {
                Err(error) if done == 0 => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(count) => done += count,
            }
        }
        Ok(done)
    })
}
