//! Reading and writing by the host, which a signal that the guest does not notice must not cut short.

use sedge_pal::guest::{Sink, Source};

use super::timeouts::{Direction, block, was_cut_short};
use crate::base::abi::{Buffers, Iovec};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::signal::mask::before_terminal_call;
use crate::vfs::Transfer;

#[inline(always)]
pub(crate) fn read(task: &Task, host: &HostFd, to: Buffers, how: Transfer) -> Result<usize> {
    if let (Buffers::One(start, len), Some(offset)) = (to, how.offset) {
        return host.read_at(Sink::guest(start, len), offset);
    }
    before_terminal_call(task);
    let done = block(task, host, Direction::Receive, || match to {
        Buffers::One(start, len) => host.read(Sink::guest(start, len)),
        Buffers::Many(vector, count) => host.read_vector(vector, count, how.offset, how.flags.0),
    })?;
    Ok(if pal::thread::wants_attention() { finish_read(task, host, to, done) } else { done })
}

/// Any host signal cuts short a long read of `/dev/zero` or `/dev/urandom`.
#[cold]
fn finish_read(task: &Task, host: &HostFd, to: Buffers, done: usize) -> usize {
    const MEMORY_DEVICES: u32 = 1;
    let is_endless = |stat: pal::fd::Stat| {
        stat.file_type() == libc::S_IFCHR && libc::major(stat.special_device) == MEMORY_DEVICES
    };
    if done < 4096 || !host.stat().is_ok_and(is_endless) {
        return done;
    }
    let mut done = done;
    while let Some(part) = to
        .after(done)
        .ok()
        .and_then(|rest| rest.first().copied())
        .filter(|_| !task.is_interrupted())
    {
        match task.block(|| host.read(Sink::guest(part.iov_base, part.iov_len))) {
            Ok(0) | Err(_) => break,
            Ok(more) => done += more,
        }
    }
    done
}

#[inline(always)]
pub(crate) fn write(task: &Task, host: &HostFd, from: Buffers, how: Transfer) -> Result<usize> {
    if let (Buffers::One(start, len), Some(offset)) = (from, how.offset) {
        return host.write_at(Source::guest(start, len), offset);
    }
    before_terminal_call(task);
    let done = block(task, host, Direction::Send, || match from {
        Buffers::One(start, len) => host.write(Source::guest(start, len)),
        Buffers::Many(vector, count) => host.write_vector(vector, count, how.offset, how.flags.0),
    })?;
    if !from.exceeds(done) {
        return Ok(done);
    }
    Ok(finish_sending(task, host, from, done, |done| {
        let rest: Vec<_> = from.after(done)?.iter().map(Iovec::source).collect();
        host.write_parts(&rest, how.flags.0)
    }))
}

/// Goes on with a transfer to `to` that a host signal may have cut short after `done` bytes, unless
/// the guest has a handler to run. `send` is told how much is done.
#[cold]
pub(crate) fn finish_sending(
    task: &Task,
    to: &HostFd,
    whole: Buffers,
    mut done: usize,
    mut send: impl FnMut(usize) -> Result<usize>,
) -> usize {
    // Only a limit cuts short a write to a file, and a second write would raise SIGXFSZ.
    let is_stream = || to.stat().is_ok_and(|stat| stat.file_type() != libc::S_IFREG);
    while done > 0
        && whole.exceeds(done)
        && was_cut_short(task, to)
        && is_stream()
        && let _progress = task.call().note_progress(done)
        && !task.is_interrupted()
    {
        match task.block(|| send(done)) {
            Ok(0) | Err(_) => break,
            Ok(more) => done += more,
        }
    }
    done
}
