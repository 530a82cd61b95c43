//! Reading, writing and seeking.

use sedge_pal::guest::{Sink, Source};

use super::buffers::{Buffers, Iovec, Vector};
use super::target::is_open_for_writing;
use crate::abi::{InBytes, OutBytes};
use crate::encrypted;
use crate::fd::Kind;
use crate::ipc;
use crate::net::{self, Direction};
use crate::prelude::*;
use crate::pseudo::PseudoNode;
use crate::signal;

syscalls! { Desc:
    read(fd: Fd, buffer: OutBytes, len: usize), blocking;
    write(fd: Fd, buffer: InBytes, len: usize), blocking;
    pread64(fd: Fd, buffer: OutBytes, len: usize, offset: i64);
    pwrite64(fd: Fd, buffer: InBytes, len: usize, offset: i64);
    readv(fd: Fd, vector: Vector<true>, count: usize), blocking;
    writev(fd: Fd, vector: Vector<false>, count: usize), blocking;
    preadv(fd: Fd, vector: Vector<true>, count: usize, offset: i64);
    pwritev(fd: Fd, vector: Vector<false>, count: usize, offset: i64);
    preadv2(fd: Fd, vector: Vector<true>, count: usize, offset: i64, unused: u64, flags: TransferFlags), blocking;
    pwritev2(fd: Fd, vector: Vector<false>, count: usize, offset: i64, unused: u64, flags: TransferFlags), blocking;
    lseek(fd: Fd, offset: i64, whence: Whence);
}

flags! {
    TransferFlags: u32 {
        RWF_HIPRI, RWF_DSYNC, RWF_SYNC, RWF_NOWAIT, RWF_APPEND, RWF_NOAPPEND = 0x20, RWF_ATOMIC = 0x40,
        RWF_DONTCACHE = 0x80, RWF_NOSIGNAL = 0x100,
    }
}

constants! { Whence: u32 { SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE } }

const NO_FLAGS: TransferFlags = TransferFlags::empty();

fn explicit(offset: i64) -> Result<Option<i64>> {
    if offset < 0 { Err(EINVAL) } else { Ok(Some(offset)) }
}

/// -1 stands for the file's own offset.
fn optional(offset: i64) -> Result<Option<i64>> {
    if offset == -1 { Ok(None) } else { explicit(offset) }
}

fn read(task: &Task, fd: Fd, buffer: OutBytes, len: usize) -> Result<usize> {
    read_file(task, fd, Buffers::One(buffer.0, len), None, NO_FLAGS)
}

fn pread64(task: &Task, fd: Fd, buffer: OutBytes, len: usize, offset: i64) -> Result<usize> {
    read_file(task, fd, Buffers::One(buffer.0, len), explicit(offset)?, NO_FLAGS)
}

fn readv(task: &Task, fd: Fd, vector: Vector<true>, count: usize) -> Result<usize> {
    preadv2(task, fd, vector, count, -1, 0, NO_FLAGS)
}

fn preadv(task: &Task, fd: Fd, vector: Vector<true>, count: usize, offset: i64) -> Result<usize> {
    explicit(offset).and_then(|_| preadv2(task, fd, vector, count, offset, 0, NO_FLAGS))
}

fn preadv2(
    task: &Task,
    fd: Fd,
    vector: Vector<true>,
    count: usize,
    offset: i64,
    _: u64,
    flags: TransferFlags,
) -> Result<usize> {
    read_file(task, fd, Buffers::Many(vector.0, count), optional(offset)?, flags)
}

fn write(task: &Task, fd: Fd, buffer: InBytes, len: usize) -> Result<usize> {
    write_file(task, fd, Buffers::One(buffer.0, len), None, NO_FLAGS)
}

fn pwrite64(task: &Task, fd: Fd, buffer: InBytes, len: usize, offset: i64) -> Result<usize> {
    write_file(task, fd, Buffers::One(buffer.0, len), explicit(offset)?, NO_FLAGS)
}

fn writev(task: &Task, fd: Fd, vector: Vector<false>, count: usize) -> Result<usize> {
    pwritev2(task, fd, vector, count, -1, 0, NO_FLAGS)
}

fn pwritev(task: &Task, fd: Fd, vector: Vector<false>, count: usize, offset: i64) -> Result<usize> {
    explicit(offset).and_then(|_| pwritev2(task, fd, vector, count, offset, 0, NO_FLAGS))
}

fn pwritev2(
    task: &Task,
    fd: Fd,
    vector: Vector<false>,
    count: usize,
    offset: i64,
    _: u64,
    flags: TransferFlags,
) -> Result<usize> {
    write_file(task, fd, Buffers::Many(vector.0, count), optional(offset)?, flags)
}

#[inline(always)]
fn read_file(
    task: &Task,
    fd: Fd,
    to: Buffers,
    offset: Option<i64>,
    flags: TransferFlags,
) -> Result<usize> {
    let file = task.file(fd)?;
    match &file.kind {
        Kind::Pseudo(node) => before_pseudo_read(task, &file, node, offset)?,
        Kind::Netlink if offset.is_none() => return net::netlink::read(task, &file, to),
        Kind::Encrypted(_) => return encrypted::read(task, &file, to, offset, flags),
        Kind::Trusted(pin) => {
            return flags
                .known()
                .or(Err(EOPNOTSUPP))
                .and_then(|_| pin.read_into(task, &file, to, offset));
        }
        Kind::OwnCounter(owner) if *owner != task.pid() => return Err(EIO),
        Kind::Random => crate::snapshot::random::note_read(task, to),
        Kind::Queue(_) => return ipc::queue::read(task, &file, to, offset),
        Kind::Signals(identity) if offset.is_none() => {
            return signal::file::read(task, &file, *identity, to);
        }
        _ => {}
    }
    let host = &file.host;
    if let (Buffers::One(start, len), Some(offset)) = (to, offset) {
        return host.read_at(Sink::guest(start, len), offset);
    }
    signal::before_terminal_call(task);
    let done = net::block(task, host, Direction::Receive, || match to {
        Buffers::One(start, len) => host.read(Sink::guest(start, len)),
        Buffers::Many(vector, count) => host.read_vector(vector, count, offset, flags.0),
    })?;
    Ok(if pal::thread::wants_attention() { finish_read(task, host, to, done) } else { done })
}

#[cold]
pub(super) fn before_pseudo_read(
    task: &Task,
    file: &File,
    node: &PseudoNode,
    offset: Option<i64>,
) -> Result<()> {
    if node.is_directory() {
        return Err(if file.host.status_flags()? & libc::O_PATH as u32 == 0 {
            EISDIR
        } else {
            EBADF
        });
    }
    node.before_read(task, file, offset)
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
fn write_file(
    task: &Task,
    fd: Fd,
    from: Buffers,
    offset: Option<i64>,
    flags: TransferFlags,
) -> Result<usize> {
    let file = task.file(fd)?;
    match &file.kind {
        Kind::Pseudo(node) => return write_pseudo(task, &file, node, from),
        Kind::Netlink if offset.is_none() => return net::netlink::write(task, &file, from),
        Kind::Encrypted(_) => return encrypted::write(task, &file, from, offset, flags),
        Kind::OwnCounter(owner) if *owner != task.pid() => return Err(EIO),
        Kind::Queue(_) => return Err(EINVAL),
        _ => {}
    }
    let host = &file.host;
    if let (Buffers::One(start, len), Some(offset)) = (from, offset) {
        return host.write_at(Source::guest(start, len), offset);
    }
    signal::before_terminal_call(task);
    let done = net::block(task, host, Direction::Send, || match from {
        Buffers::One(start, len) => host.write(Source::guest(start, len)),
        Buffers::Many(vector, count) => host.write_vector(vector, count, offset, flags.0),
    })?;
    if !from.exceeds(done) {
        return Ok(done);
    }
    Ok(finish_sending(task, host, from, done, |done| {
        let rest: Vec<_> = from.after(done)?.iter().map(Iovec::source).collect();
        host.write_parts(&rest, flags.0)
    }))
}

/// Goes on with a transfer to `to` that a host signal may have cut short after `done` bytes, unless
/// the guest has a handler to run. `send` is told how much is done.
#[cold]
pub(super) fn finish_sending(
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
        && net::was_cut_short(task, to)
        && is_stream()
        && let _progress = task.snapshot.note_progress(done)
        && !task.is_interrupted()
    {
        match task.block(|| send(done)) {
            Ok(0) | Err(_) => break,
            Ok(more) => done += more,
        }
    }
    done
}

#[cold]
fn write_pseudo(task: &Task, file: &File, node: &PseudoNode, from: Buffers) -> Result<usize> {
    const LONGEST: usize = 64 << 10;
    if !is_open_for_writing(file)? {
        return Err(EBADF);
    }
    node.write(task, file, &from.gather(LONGEST)?)
}

/// The size of the content, where that may not be the size that the host knows.
pub(super) fn own_size(task: &Task, file: &File) -> Result<Option<i64>> {
    match file.kind {
        Kind::Encrypted(_) => encrypted::end(task, file).map(Some),
        Kind::Trusted(pin) => Ok(Some(pin.size as i64)),
        _ => Ok(None),
    }
}

fn lseek(task: &Task, fd: Fd, offset: i64, whence: Whence) -> Result<u64> {
    let file = task.file(fd)?;
    let needs_size = [Whence::SEEK_END, Whence::SEEK_DATA, Whence::SEEK_HOLE].contains(&whence);
    let target = match (if needs_size { own_size(task, &file)? } else { None }, whence) {
        (None, _) => return file.host.seek(offset, whence.0),
        (Some(size), Whence::SEEK_END) => size.checked_add(offset).ok_or(EINVAL)?,
        (Some(size), _) if !(0..size).contains(&offset) => return Err(ENXIO),
        (Some(size), Whence::SEEK_HOLE) => size,
        _ => offset,
    };
    file.host.seek(target, Whence::SEEK_SET.0)
}
