//! Pipes, and the calls that move data between two fds.

use sedge_pal::file::fcntl::Control;
use sedge_pal::file::transfer::{self, End};

use super::buffers::{Buffers, MAX_TRANSFER, Vector};
use super::io::{before_pseudo_read, finish_sending};
use super::relay;
use super::target::{is_open_for_writing, pseudo_node, served_by_host, unencrypted};
use crate::fd::Kind;
use crate::prelude::*;
use crate::{net, signal};

type Offset = Option<InOut<i64>>;

syscalls! { Desc:
    pipe(fds: Out<[Fd; 2]>);
    pipe2(fds: Out<[Fd; 2]>, flags: PipeFlags);
    splice(from: Fd, from_offset: Offset, to: Fd, to_offset: Offset, len: usize, flags: SpliceFlags), blocking;
    tee(from: Fd, to: Fd, len: usize, flags: SpliceFlags), blocking;
    vmsplice(fd: Fd, vector: Vector<false>, count: usize, flags: SpliceFlags), blocking;
    sendfile(to: Fd, from: Fd, offset: Offset, len: usize), blocking;
    copy_file_range(from: Fd, from_offset: Offset, to: Fd, to_offset: Offset, len: usize, flags: u32), blocking;
}

flags! { PipeFlags: u32 { O_NONBLOCK, O_DIRECT, O_CLOEXEC } }
flags! { SpliceFlags: u32 { SPLICE_F_MOVE, SPLICE_F_NONBLOCK, SPLICE_F_MORE, SPLICE_F_GIFT } }

fn pipe(task: &Task, fds: Out<[Fd; 2]>) -> Result<()> {
    pipe2(task, fds, PipeFlags::empty())
}

fn pipe2(task: &Task, fds: Out<[Fd; 2]>, flags: PipeFlags) -> Result<()> {
    let ends = transfer::pipe(flags.known()?.0)?;
    let reserved = [task.process.files.reserve()?, task.process.files.reserve()?];
    fds.write(&[reserved[0].fd, reserved[1].fd])?;
    for (reserved, end) in reserved.into_iter().zip(ends) {
        reserved.install(File::new(end, Kind::Plain), flags.contains(PipeFlags::O_CLOEXEC));
    }
    Ok(())
}

fn end(file: &File, offset: Offset) -> End<'_> {
    End { fd: &file.host, offset: offset.map_or(GuestAddr::NULL, |offset| offset.0) }
}

/// Both files, ready for the host to move data between them.
fn prepare(task: &Task, from: Fd, offset: Offset, to: Fd) -> Result<[Arc<File>; 2]> {
    let (from, to) = (unencrypted(task, from, EINVAL)?, unencrypted(task, to, EINVAL)?);
    if pseudo_node(&to).is_some() {
        return Err(if is_open_for_writing(&to)? { EINVAL } else { EBADF });
    }
    match pseudo_node(&from) {
        Some(node) if node.is_directory() => return Err(EINVAL),
        Some(node) => before_pseudo_read(task, &from, node, offset.map(InOut::read).transpose()?)?,
        None => signal::before_terminal_call(task),
    }
    Ok([from, to])
}

fn splice(
    task: &Task,
    from: Fd,
    from_offset: Offset,
    to: Fd,
    to_offset: Offset,
    len: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    if len == 0 {
        return Ok(0);
    }
    flags.known()?;
    let [from, to] = prepare(task, from, from_offset, to)?;
    if let Kind::Trusted(pin) = from.kind {
        // The host splices from a copy, of no more than the pipe holds.
        let start = match from_offset {
            Some(offset) => offset.read()?.try_into().or(Err(EINVAL))?,
            None => from.host.seek(0, libc::SEEK_CUR as u32)?,
        };
        let room = to.host.control(Control::GetPipeSize, 0).map_or(0, |room| room as usize);
        let copy =
            File::new(pin.copy(task, &from, start..start + len.min(room) as u64)?, Kind::Plain);
        copy.host.seek(start as i64, libc::SEEK_SET as u32)?;
        let done = task.block(|| {
            transfer::splice(&end(&copy, from_offset), &end(&to, to_offset), len, flags.0)
        })?;
        let moved = if from_offset.is_none() { done as i64 } else { 0 };
        return from.host.seek(moved, libc::SEEK_CUR as u32).map(|_| done);
    }
    task.block(|| transfer::splice(&end(&from, from_offset), &end(&to, to_offset), len, flags.0))
}

fn tee(task: &Task, from: Fd, to: Fd, len: usize, flags: SpliceFlags) -> Result<usize> {
    flags.known()?;
    if len == 0 {
        return Ok(0);
    }
    let (from, to) = (task.file(from)?, task.file(to)?);
    task.block(|| transfer::tee(&from.host, &to.host, len, flags.0))
}

fn vmsplice(
    task: &Task,
    fd: Fd,
    vector: Vector<false>,
    count: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    let (flags, file) = (flags.known()?, task.file(fd)?);
    task.block(|| file.host.splice_memory(vector.0, count, flags.0))
}

fn sendfile(task: &Task, to: Fd, from: Fd, offset: Offset, len: usize) -> Result<usize> {
    offset.map(InOut::read).transpose()?;
    if let (from, to) = (task.file(from)?, task.file(to)?)
        && relay::is_needed(&from, &to)
    {
        return relay::send(task, &from, offset, &to, len);
    }
    let [from, to] = prepare(task, from, offset, to)?;
    let send = |len| transfer::send_file(&end(&from, offset), &to.host, len);
    let done = task.block(|| send(len))?;
    // A pipe takes only what fits, with or without a signal.
    if done == len
        || !net::was_cut_short(task, &to.host)
        || to.host.stat()?.file_type() == libc::S_IFIFO
    {
        return Ok(done);
    }
    Ok(finish_sending(task, &to.host, Buffers::One(GuestAddr::NULL, len), done, |done| {
        send(len.min(MAX_TRANSFER).saturating_sub(done))
    }))
}

fn copy_file_range(
    task: &Task,
    from: Fd,
    from_offset: Offset,
    to: Fd,
    to_offset: Offset,
    len: usize,
    flags: u32,
) -> Result<usize> {
    let (from, to) = (served_by_host(task, from)?, unencrypted(task, to, EXDEV)?);
    if let Some(node) = pseudo_node(&from).or(pseudo_node(&to)) {
        return Err(if node.is_directory() { EISDIR } else { EXDEV });
    }
    task.block(|| transfer::copy_range(&end(&from, from_offset), &end(&to, to_offset), len, flags))
}
