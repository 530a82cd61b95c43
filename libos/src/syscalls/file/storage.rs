//! A file's size, its blocks, and the cache of them.

use alloc::collections::BTreeMap;

use sedge_pal::file::transfer::{self, Flush};

use super::target::{AtFlags, find};
use crate::base::prelude::*;
use crate::objects::host::size_limit;
use crate::process::Task;
use crate::vfs::{Change, Dentry, Operation, busy, written};

syscalls! { File:
    truncate(path: PathArg, len: i64);
    ftruncate(fd: Fd, len: i64);
    fallocate(fd: Fd, mode: AllocateFlags, offset: i64, len: i64);
    sync(), blocking;
    syncfs(fd: Fd), blocking;
    fsync(fd: Fd), blocking;
    fdatasync(fd: Fd), blocking;
    sync_file_range(fd: Fd, offset: i64, len: i64, flags: SyncRangeFlags), blocking;
    fadvise64(fd: Fd, offset: i64, len: i64, advice: FileAdvice);
    readahead(fd: Fd, offset: i64, len: usize);
    cachestat(fd: Fd, range: In<CacheRange>, counts: Out<CacheCounts>, flags: u32);
}

flags! {
    AllocateFlags: u32 {
        FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_NO_HIDE_STALE = 4, FALLOC_FL_COLLAPSE_RANGE,
        FALLOC_FL_ZERO_RANGE, FALLOC_FL_INSERT_RANGE, FALLOC_FL_UNSHARE_RANGE, FALLOC_FL_WRITE_ZEROES = 0x80,
    }
}

flags! { SyncRangeFlags: u32 { SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, SYNC_FILE_RANGE_WAIT_AFTER } }

constants! {
    FileAdvice: i32 {
        POSIX_FADV_NORMAL, POSIX_FADV_RANDOM, POSIX_FADV_SEQUENTIAL, POSIX_FADV_WILLNEED,
        POSIX_FADV_DONTNEED, POSIX_FADV_NOREUSE,
    }
}

abi_struct! { CacheRange { off: u64, len: u64 } }
abi_struct! {
    CacheCounts { nr_cache: u64, nr_dirty: u64, nr_writeback: u64, nr_evicted: u64, nr_recently_evicted: u64 }
}

fn truncate(task: &Task, path: PathArg, len: i64) -> Result<()> {
    if len < 0 {
        return Err(EINVAL);
    }
    let dentry = find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?;
    let check_limit = || match size_limit::is_set(task).then(|| dentry.stat(task)).transpose()? {
        Some(stat) if stat.file_type() == libc::S_IFREG && !dentry.is_read_only(task) => {
            dentry.permission(task, libc::W_OK as u32)?;
            size_limit::check_size(task, stat.size as u64, len as u64)
        }
        _ => Ok(()),
    };
    let checked = busy::check_write(task, task.registry(), &dentry).and_then(|()| check_limit());
    match checked.and_then(|()| task.block(|| dentry.change(task, Change::Size(len)))) {
        // Linux looks at the type first, and then wants the right to write.
        Err(error @ (EROFS | EPERM | EACCES)) => Err(match dentry.stat(task)?.file_type() {
            libc::S_IFDIR => EISDIR,
            libc::S_IFREG if error == EPERM && dentry.host_file().is_none() => EACCES,
            libc::S_IFREG => error,
            _ => EINVAL,
        }),
        result => result,
    }
}

fn ftruncate(task: &Task, fd: Fd, len: i64) -> Result<()> {
    if len < 0 {
        return Err(EINVAL);
    }
    let file = task.file(fd)?;
    size_limit::check_growth(task, &file, len as u64)?;
    file.operations().truncate(task, &file, len).map(|()| written(task, &file))
}

fn fallocate(task: &Task, fd: Fd, mode: AllocateFlags, offset: i64, len: i64) -> Result<()> {
    let file = task.file(fd)?;
    let host = file
        .delegate(Operation::Allocate)
        .map_err(|error| if offset < 0 || len <= 0 { EINVAL } else { error })?;
    let grows = (mode - AllocateFlags::FALLOC_FL_ZERO_RANGE).is_empty() && offset >= 0 && len > 0;
    if let Some(end) = offset.checked_add(len).filter(|_| grows) {
        size_limit::check_growth(task, &file, end as u64)?;
    }
    task.block(|| host.allocate(mode.0, offset, len)).map(|()| written(task, &file))
}

/// One failure does not keep the others from it.
fn sync_filesystems(task: &Task) -> Result<()> {
    let all: BTreeMap<_, _> = task.mounts().filesystems().map(|it| (it.name(), it)).collect();
    all.values().map(|filesystem| filesystem.sync(task)).fold(Ok(()), Result::and)
}

fn sync(task: &Task) -> Result<()> {
    // The call has no errors.
    let _ = sync_filesystems(task);
    transfer::sync_everything();
    Ok(())
}

fn syncfs(task: &Task, fd: Fd) -> Result<()> {
    let file = task.file(fd)?;
    sync_filesystems(task)?;
    Dentry::from(file.clone()).host_file().unwrap_or(&file).host.flush(Flush::Filesystem)
}

fn fsync(task: &Task, fd: Fd) -> Result<()> {
    flush(task, fd, Flush::File)
}

fn fdatasync(task: &Task, fd: Fd) -> Result<()> {
    flush(task, fd, Flush::Data)
}

fn flush(task: &Task, fd: Fd, what: Flush) -> Result<()> {
    let file = task.file(fd)?;
    file.operations().sync(task, &file, what)
}

fn sync_file_range(
    task: &Task,
    fd: Fd,
    offset: i64,
    len: i64,
    flags: SyncRangeFlags,
) -> Result<()> {
    on_cache(task, fd, Operation::SyncRange, |host| {
        host.flush(Flush::Range { offset, len, flags: flags.0 })
    })
}

fn on_cache(
    task: &Task,
    fd: Fd,
    operation: Operation,
    call: impl FnOnce(&HostFd) -> Result<()>,
) -> Result<()> {
    let file = task.file(fd)?;
    let host = file.delegate(operation)?;
    call(file.operations().page_cache()?.as_ref().unwrap_or(host))
}

fn fadvise64(task: &Task, fd: Fd, offset: i64, len: i64, advice: FileAdvice) -> Result<()> {
    on_cache(task, fd, Operation::Advise, |host| host.advise(offset, len, advice.0))
}

fn readahead(task: &Task, fd: Fd, offset: i64, len: usize) -> Result<()> {
    on_cache(task, fd, Operation::ReadAhead, |host| host.read_ahead(offset, len))
}

fn cachestat(
    task: &Task,
    fd: Fd,
    range: In<CacheRange>,
    counts: Out<CacheCounts>,
    flags: u32,
) -> Result<()> {
    on_cache(task, fd, Operation::CacheStat, |host| host.count_cached(range.0, counts.0, flags))
}
