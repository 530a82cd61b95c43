//! The calls that move data between two fds.

use sedge_pal::file::transfer::{self, End};

use super::io::moved_into;
use super::relay;
use crate::base::abi::{Buffers, MAX_TRANSFER, TransferFlags, Vector, Whence};
use crate::base::prelude::*;
use crate::objects::host::io::finish_sending;
use crate::objects::host::size_limit;
use crate::objects::host::timeouts::was_cut_short;
use crate::process::Task;
use crate::process::signal::mask::before_terminal_call;
use crate::vfs::{File, Operation, Transfer};

type Offset = Option<InOut<i64>>;

syscalls! { Desc:
    splice(from: Fd, from_offset: Offset, to: Fd, to_offset: Offset, len: usize, flags: SpliceFlags), blocking;
    tee(from: Fd, to: Fd, len: usize, flags: SpliceFlags), blocking;
    vmsplice(fd: Fd, vector: Vector<false>, count: usize, flags: SpliceFlags), blocking;
    sendfile(to: Fd, from: Fd, offset: Offset, len: usize), blocking;
    copy_file_range(from: Fd, from_offset: Offset, to: Fd, to_offset: Offset, len: usize, flags: u32), blocking;
}

flags! { SpliceFlags: u32 { SPLICE_F_MOVE, SPLICE_F_NONBLOCK, SPLICE_F_MORE, SPLICE_F_GIFT } }

fn tee(task: &Task, from: Fd, to: Fd, len: usize, flags: SpliceFlags) -> Result<usize> {
    flags.known()?;
    if len == 0 {
        return Ok(0);
    }
    let (from, to) = (task.file(from)?, task.file(to)?);
    let (from, to) = (from.delegate(Operation::Splice)?, to.delegate(Operation::Splice)?);
    task.block(|| transfer::tee(from, to, len, flags.0))
}

fn vmsplice(
    task: &Task,
    fd: Fd,
    vector: Vector<false>,
    count: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    let (flags, file) = (flags.known()?, task.file(fd)?);
    let pipe = file.delegate(Operation::Pipe)?;
    task.block(|| pipe.splice_memory(vector.0, count, flags.0))
}

fn end(fd: &HostFd, offset: Offset) -> End<'_> {
    End { fd, offset: offset.map_or(GuestAddr::NULL, |offset| offset.0) }
}

/// What `RLIMIT_FSIZE` leaves of `len` bytes for `to`, if that is less. None of these calls appends.
#[inline]
fn room(task: &Task, to: &File, offset: Offset, len: usize) -> Result<Option<usize>> {
    if !size_limit::is_set(task) {
        return Ok(None);
    }
    let (offset, flags) = (offset.map(InOut::read).transpose()?, TransferFlags::empty());
    let room = size_limit::room(task, to, Transfer { offset, flags })?;
    Ok(room.filter(|room| !room.appends && room.len < len).map(|room| room.len))
}

/// Has `send` fill the room. As on Linux, the caller is signalled if there was more to send.
#[cold]
fn fill(
    task: &Task,
    room: usize,
    send: impl FnOnce() -> Result<usize>,
    has_more: impl FnOnce() -> Result<bool>,
) -> Result<usize> {
    if room == 0 {
        return if has_more()? { Err(size_limit::exceeded(task)) } else { Ok(0) };
    }
    let done = send()?;
    if done == room && has_more() == Ok(true) {
        size_limit::exceeded(task);
    }
    Ok(done)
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
    let (from, target) = (task.file(from)?, task.file(to)?);
    let check_modes =
        || if from.is_readable()? && target.is_writable()? { Ok(()) } else { Err(EBADF) };
    let to = target.delegate(Operation::Splice).or_else(|error| check_modes().and(Err(error)))?;
    let (to, flags) = (end(to, to_offset), flags.0);
    let Ok(host) = from.delegate(Operation::Splice) else {
        return check_modes()
            .and_then(|()| relay::into_pipe(task, &from, from_offset, &to, len, flags));
    };
    before_terminal_call(task);
    let send = |len| task.block(|| transfer::splice(&end(host, from_offset), &to, len, flags));
    let done = match room(task, &target, to_offset, len)? {
        None => send(len),
        Some(room) => fill(
            task,
            room,
            || send(room),
            || {
                let (_reader, writer) = pal::fd::own_pipe()?;
                let flags = if room == 0 { flags } else { SpliceFlags::SPLICE_F_NONBLOCK.0 };
                Ok(task.block(|| transfer::tee(host, &writer, 1, flags))? > 0)
            },
        ),
    }?;
    Ok(moved_into(task, &target, done))
}

fn sendfile(task: &Task, to: Fd, from: Fd, offset: Offset, len: usize) -> Result<usize> {
    offset.map(InOut::read).transpose()?;
    let (from, target) = (task.file(from)?, task.file(to)?);
    let send = |len| send_file(task, &from, offset, &target, len);
    match room(task, &target, None, len)? {
        None => send(len),
        Some(room) => fill(task, room, || send(room), || has_more(task, &from, offset)),
    }
}

/// Whether `sendfile` would find another byte.
fn has_more(task: &Task, from: &File, offset: Offset) -> Result<bool> {
    if !from.is_readable()? {
        return Err(EBADF);
    }
    let own = || from.host.seek(0, Whence::SEEK_CUR.0).map(|at| at as i64).or(Err(EINVAL));
    let start = offset.map_or_else(own, InOut::read)?.try_into().or(Err(EINVAL))?;
    Ok(!from.operations().read_bytes(task, from, start, 1)?.is_empty())
}

fn send_file(
    task: &Task,
    from: &File,
    offset: Offset,
    target: &Arc<File>,
    len: usize,
) -> Result<usize> {
    let (Ok(from), Ok(to)) = (from.delegate(Operation::Splice), target.delegate(Operation::Splice))
    else {
        let done = relay::send_file(task, from, offset, target, len)?;
        return Ok(moved_into(task, target, done));
    };
    before_terminal_call(task);
    let send = |len| transfer::send_file(&end(from, offset), to, len);
    let done = moved_into(task, target, task.block(|| send(len))?);
    // A pipe takes only what fits, with or without a signal.
    if done == len || !was_cut_short(task, to) || to.stat()?.file_type() == libc::S_IFIFO {
        return Ok(done);
    }
    Ok(finish_sending(task, to, Buffers::One(GuestAddr::NULL, len), done, |done| {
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
    let (from, target) = (task.file(from)?, task.file(to)?);
    let (from, to) = match (from.delegate(Operation::Copy), target.delegate(Operation::Copy)) {
        (Ok(from), Ok(to)) => (from, to),
        // Linux looks at the types of both, then at their modes, and then at their file systems.
        (Err(error), _) | (_, Err(error)) if error != EXDEV => return Err(error),
        _ if !from.is_readable()? || !target.is_writable()? => return Err(EBADF),
        _ => return Err(EXDEV),
    };
    let room = room(task, &target, to_offset, len.max(1))?;
    let (from, to) = (end(from, from_offset), end(to, to_offset));
    let len = room.map_or(len, |room| room.min(len));
    if room == Some(0) {
        // Its other errors come first.
        return transfer::copy_range(&from, &to, 0, flags)
            .and_then(|_| Err(size_limit::exceeded(task)));
    }
    Ok(moved_into(task, &target, task.block(|| transfer::copy_range(&from, &to, len, flags))?))
}
