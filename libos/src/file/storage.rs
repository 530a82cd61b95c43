//! A file's size, its blocks, and the cache of them.

use sedge_pal::file::transfer::{self, Flush};

use super::target::{
    AtFlags, find, is_open_for_writing, is_read_only, opened, pseudo_node, unencrypted, writable,
};
use crate::encrypted;
use crate::prelude::*;
use crate::vfs::Node;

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
    let node = find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?;
    match (writable(task, &node), &node) {
        (Ok(_), Node::Host(file)) if encrypted::settings(task, file.origin).is_some() => {
            encrypted::truncate(task, file, len)
        }
        (Ok(file), _) => task.block(|| file.truncate(len)),
        (Err(_), _) => Err(match node.stat(task)?.file_type() {
            libc::S_IFDIR => EISDIR,
            libc::S_IFREG if is_read_only(task, &node) => EROFS,
            libc::S_IFREG => EACCES,
            _ => EINVAL,
        }),
    }
}

fn ftruncate(task: &Task, fd: Fd, len: i64) -> Result<()> {
    if len < 0 {
        return Err(EINVAL);
    }
    let file = task.file(fd)?;
    match pseudo_node(&file) {
        // As on Linux, a file that is made up at each read has no length to set.
        Some(_) if is_open_for_writing(&file)? => Ok(()),
        _ if encrypted::ciphertext(&file).is_some() => encrypted::resize(task, &file, len),
        _ => file.host.set_len(len),
    }
}

fn fallocate(task: &Task, fd: Fd, mode: AllocateFlags, offset: i64, len: i64) -> Result<()> {
    let file = unencrypted(task, fd, EOPNOTSUPP)?;
    match pseudo_node(&file) {
        Some(_) if is_open_for_writing(&file)? => Err(EOPNOTSUPP),
        _ => task.block(|| file.host.allocate(mode.0, offset, len)),
    }
}

fn sync(task: &Task) -> Result<()> {
    // The call has no errors.
    let _ = encrypted::before_sync(task);
    transfer::sync_everything();
    Ok(())
}

fn syncfs(task: &Task, fd: Fd) -> Result<()> {
    let file = task.file(fd)?;
    encrypted::before_sync(task)?;
    encrypted::ciphertext(&file).unwrap_or(&file).host.flush(Flush::Filesystem)
}

fn fsync(task: &Task, fd: Fd) -> Result<()> {
    flush(task, fd, Flush::File)
}

fn fdatasync(task: &Task, fd: Fd) -> Result<()> {
    flush(task, fd, Flush::Data)
}

fn flush(task: &Task, fd: Fd, what: Flush) -> Result<()> {
    let file = task.file(fd)?;
    match pseudo_node(&file) {
        Some(node) if node.tree == crate::pseudo::Tree::Proc => opened(task, fd).and(Err(EINVAL)),
        _ => flush_file(task, &file, what),
    }
}

fn flush_file(task: &Task, file: &File, what: Flush) -> Result<()> {
    match encrypted::ciphertext(file) {
        Some(ciphertext) => encrypted::flush(task, ciphertext, what),
        None => file.host.flush(what),
    }
}

fn sync_file_range(
    task: &Task,
    fd: Fd,
    offset: i64,
    len: i64,
    flags: SyncRangeFlags,
) -> Result<()> {
    unencrypted(task, fd, ENOSYS)?.host.flush(Flush::Range { offset, len, flags: flags.0 })
}

fn fadvise64(task: &Task, fd: Fd, offset: i64, len: i64, advice: FileAdvice) -> Result<()> {
    task.file(fd)?.host.advise(offset, len, advice.0)
}

fn readahead(task: &Task, fd: Fd, offset: i64, len: usize) -> Result<()> {
    task.file(fd)?.host.read_ahead(offset, len)
}

fn cachestat(
    task: &Task,
    fd: Fd,
    range: In<CacheRange>,
    counts: Out<CacheCounts>,
    flags: u32,
) -> Result<()> {
    unencrypted(task, fd, EOPNOTSUPP)?.host.count_cached(range.0, counts.0, flags)
}
