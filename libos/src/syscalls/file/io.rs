//! Reading, writing and seeking.

use crate::base::abi::{Buffers, InBytes, OutBytes, TransferFlags, Vector, Whence};
use crate::base::prelude::*;
use crate::objects::host;
use crate::process::Task;
use crate::vfs::{File, Transfer, written};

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
    let (file, how) = (task.file(fd)?, Transfer { offset, flags });
    match file.is_plain() {
        true => host::io::read(task, &file.host, to, how),
        false => file.operations().read(task, &file, to, how),
    }
}

#[inline(always)]
fn write_file(
    task: &Task,
    fd: Fd,
    from: Buffers,
    offset: Option<i64>,
    flags: TransferFlags,
) -> Result<usize> {
    let (file, how) = (task.file(fd)?, Transfer { offset, flags });
    let done = match file.is_plain() {
        _ if host::size_limit::is_set(task) => host::size_limit::write(task, &file, from, how),
        true => host::io::write(task, &file.host, from, how),
        false => file.operations().write(task, &file, from, how),
    }?;
    Ok(moved_into(task, &file, done))
}

/// Gives back how many bytes `file` has just been given.
#[inline(always)]
pub(super) fn moved_into(task: &Task, file: &Arc<File>, len: usize) -> usize {
    if len > 0 {
        written(task, file);
    }
    len
}

fn lseek(task: &Task, fd: Fd, offset: i64, whence: Whence) -> Result<u64> {
    let file = task.file(fd)?;
    match file.is_plain() {
        true => file.host.seek(offset, whence.0),
        false if whence.name().is_none() => Err(file.refusal(EINVAL, "has no such place")),
        false => file.operations().seek(task, &file, offset, whence),
    }
}
