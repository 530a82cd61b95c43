//! Moving data through host fds: vectors, pipes, splicing, and control over a file's storage.

use core::ops::Range;

use crate::errno::{EINVAL, EOPNOTSUPP, EXDEV, Result};
use crate::fd::HostFd;
pub use crate::fd::pipe;
use crate::guest::{GuestAddr, Source};
use crate::host::retry;

/// One side of a copy between two fds.
pub struct End<'a> {
    pub fd: &'a HostFd,
    /// Where the guest keeps the offset, which the host advances. Null for the file's own.
    pub offset: GuestAddr,
}

fn length(result: Result<u64>) -> Result<usize> {
    result.map(|len| len as usize)
}

/// May sleep.
pub fn splice(from: &End<'_>, to: &End<'_>, len: usize, flags: u32) -> Result<usize> {
    // SAFETY: both pointers are the guest's.
    length(unsafe {
        host_blocking!(SYS_splice, from.fd, from.offset, to.fd, to.offset, len, flags)
    })
}

/// May sleep.
pub fn tee(from: &HostFd, to: &HostFd, len: usize, flags: u32) -> Result<usize> {
    // SAFETY: takes no pointer.
    length(unsafe { host_blocking!(SYS_tee, from, to, len, flags) })
}

/// May sleep.
pub fn send_file(from: &End<'_>, to: &HostFd, len: usize) -> Result<usize> {
    // SAFETY: the pointer is the guest's.
    length(unsafe { host_blocking!(SYS_sendfile, to, from.fd, from.offset, len) })
}

/// May sleep.
pub fn copy_range(from: &End<'_>, to: &End<'_>, len: usize, flags: u32) -> Result<usize> {
    // SAFETY: both pointers are the guest's.
    length(unsafe {
        host_blocking!(SYS_copy_file_range, from.fd, from.offset, to.fd, to.offset, len, flags)
    })
}

/// Writes back every file system.
pub fn sync_everything() {
    // SAFETY: takes no pointer.
    let _ = unsafe { host!(SYS_sync) };
}

/// How much to write back.
#[derive(Clone, Copy)]
pub enum Flush {
    Data,
    File,
    Filesystem,
    Range { offset: i64, len: i64, flags: u32 },
}

impl HostFd {
    /// Reads into the guest's `count` iovecs, at `offset` or else the file's own. May sleep.
    #[inline]
    pub fn read_vector(
        &self,
        vector: GuestAddr,
        count: usize,
        offset: Option<i64>,
        flags: u32,
    ) -> Result<usize> {
        // SAFETY: the vector, and what it points to, are the guest's.
        length(unsafe {
            host_blocking!(SYS_preadv2, self, vector, count, offset.unwrap_or(-1), 0, flags)
        })
    }

    /// Writes the guest's `count` iovecs. May sleep.
    #[inline]
    pub fn write_vector(
        &self,
        vector: GuestAddr,
        count: usize,
        offset: Option<i64>,
        flags: u32,
    ) -> Result<usize> {
        // SAFETY: the vector, and what it points to, are the guest's.
        length(unsafe {
            host_blocking!(SYS_pwritev2, self, vector, count, offset.unwrap_or(-1), 0, flags)
        })
    }

    /// Writes several parts at the file's own offset. May sleep.
    pub fn write_parts(&self, parts: &[Source<'_>], flags: u32) -> Result<usize> {
        // SAFETY: a source is an iovec that may be read for its length.
        length(unsafe {
            host_blocking!(SYS_pwritev2, self, parts.as_ptr(), parts.len(), -1i64, 0, flags)
        })
    }

    /// `vmsplice`, with the guest's `count` iovecs. May sleep.
    pub fn splice_memory(&self, vector: GuestAddr, count: usize, flags: u32) -> Result<usize> {
        // SAFETY: the vector, and what it points to, are the guest's.
        length(unsafe { host_blocking!(SYS_vmsplice, self, vector, count, flags) })
    }

    pub fn flush(&self, what: Flush) -> Result<()> {
        // SAFETY: none of them takes a pointer.
        unsafe {
            match what {
                Flush::Data => host!(SYS_fdatasync, self),
                Flush::File => host!(SYS_fsync, self),
                Flush::Filesystem => host!(SYS_syncfs, self),
                Flush::Range { offset, len, flags } => {
                    host!(SYS_sync_file_range, self, offset, len, flags)
                }
            }
        }
        .map(drop)
    }

    /// `fallocate`. May sleep.
    pub fn allocate(&self, mode: u32, offset: i64, len: i64) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host_blocking!(SYS_fallocate, self, mode, offset, len) }.map(drop)
    }

    /// Allocates blocks for a file of the LibOS's own: it is not interrupted.
    pub fn allocate_own(&self, offset: i64, len: i64) -> Result<()> {
        // SAFETY: takes no pointer.
        retry(|| unsafe { host!(SYS_fallocate, self, 0, offset, len) }).map(drop)
    }

    /// Copies a range of `from` to the same offsets here, and is not interrupted. It stops at the
    /// end of `from`. The blocks are shared where the host can do that.
    pub fn copy_own(&self, from: &Self, range: Range<i64>) -> Result<()> {
        let mut at = range.start;
        while at < range.end {
            let (mut source, mut target, len) = (at, at, range.end - at);
            // SAFETY: reads and writes the two offsets.
            let copied = retry(|| unsafe {
                host!(SYS_copy_file_range, from, &raw mut source, self, &raw mut target, len, 0)
            });
            let copied = match copied {
                Err(EXDEV | EINVAL | EOPNOTSUPP) => {
                    self.seek(at, libc::SEEK_SET as u32)?;
                    // SAFETY: reads and writes the offset.
                    retry(|| unsafe { host!(SYS_sendfile, self, from, &raw mut source, len) })?
                }
                copied => copied?,
            };
            at = if copied == 0 { range.end } else { at + copied as i64 };
        }
        Ok(())
    }

    /// `posix_fadvise`.
    pub fn advise(&self, offset: i64, len: i64, advice: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_fadvise64, self, offset, len, advice) }.map(drop)
    }

    pub fn read_ahead(&self, offset: i64, len: usize) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_readahead, self, offset, len) }.map(drop)
    }

    /// `cachestat`: counts the cached pages of the guest's range into the guest's struct.
    pub fn count_cached(&self, range: GuestAddr, counts: GuestAddr, flags: u32) -> Result<()> {
        // SAFETY: both pointers are the guest's.
        unsafe { host!(SYS_cachestat, self, range, counts, flags) }.map(drop)
    }
}
