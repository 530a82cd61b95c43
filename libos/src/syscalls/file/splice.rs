//! The calls that move data between two fds.

use sedge_pal::file::transfer::{self, End};

use super::io::moved_into;
use super::relay;
use crate::base::abi::{Buffers, MAX_TRANSFER, Vector};
use crate::base::prelude::*;
use crate::objects::host::io::finish_sending;
use crate::objects::host::timeouts::was_cut_short;
use crate::process::Task;
use crate::process::signal::mask::before_terminal_call;
use crate::vfs::Operation;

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
    let done = task.block(|| transfer::splice(&end(host, from_offset), &to, len, flags))?;
    Ok(moved_into(task, &target, done))
}

fn sendfile(task: &Task, to: Fd, from: Fd, offset: Offset, len: usize) -> Result<usize> {
    offset.map(InOut::read).transpose()?;
    let (from, target) = (task.file(from)?, task.file(to)?);
    let (Ok(from), Ok(to)) = (from.delegate(Operation::Splice), target.delegate(Operation::Splice))
    else {
        let done = relay::send_file(task, &from, offset, &target, len)?;
        return Ok(moved_into(task, &target, done));
    };
    before_terminal_call(task);
    let send = |len| transfer::send_file(&end(from, offset), to, len);
    let done = moved_into(task, &target, task.block(|| send(len))?);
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
    let (from, to) = (end(from, from_offset), end(to, to_offset));
    Ok(moved_into(task, &target, task.block(|| transfer::copy_range(&from, &to, len, flags))?))
}
