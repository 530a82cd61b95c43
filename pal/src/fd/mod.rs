//! Host file descriptors, and what every kind of them can do.

mod checkpoint;
pub(crate) mod rights;

use alloc::string::String;
use alloc::vec::Vec;

pub(crate) use checkpoint::inheriting;
pub use checkpoint::{Inherited, decode_with};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::abi::Timespec;
use crate::errno::{EIO, Result};
use crate::guest::{Sink, Source};
use crate::host::{Word, retry, with_c_string};

/// Where the host shows this thread's fds. A Unix socket's address is too short for most host
/// paths, so it names a directory or a socket file through here.
pub const FD_DIRECTORY: &str = "/proc/thread-self/fd/";

/// An open host fd, closed when dropped.
///
/// In a checkpoint it is its number: see [`Inherited`] and [`decode_with`].
#[derive(Debug)]
pub struct HostFd(pub(crate) i32);

impl Word for &HostFd {
    #[inline(always)]
    fn word(self) -> u64 {
        self.0 as u64
    }
}

impl Drop for HostFd {
    fn drop(&mut self) {
        // SAFETY: the fd is ours.
        let _ = unsafe { host!(SYS_close, self.0) };
    }
}

/// Linux's `struct stat`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stat {
    pub device: u64,
    pub inode: u64,
    pub links: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub padding: u32,
    pub special_device: u64,
    pub size: i64,
    pub block_size: i64,
    pub blocks: i64,
    pub accessed: Timespec,
    pub modified: Timespec,
    pub changed: Timespec,
    pub reserved: [u64; 3],
}

impl Stat {
    /// One of the `S_IF*` values.
    pub fn file_type(&self) -> u32 {
        self.mode & libc::S_IFMT
    }

    pub fn is_directory(&self) -> bool {
        self.file_type() == libc::S_IFDIR
    }

    /// What tells this file from every other.
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

impl HostFd {
    /// # Safety
    /// The fd must be open, and nothing else may close it.
    pub unsafe fn adopt(number: i32) -> Self {
        Self(number)
    }

    /// Wraps the result of a host call that opens an fd.
    #[inline]
    pub(crate) fn opened(result: Result<u64>) -> Result<Self> {
        result.map(|number| Self(number as i32))
    }

    /// The host's number, to recognise the fd where the host reports it.
    pub fn number(&self) -> i32 {
        self.0
    }

    /// Closes the fd and reports what the host had to say, such as a failed write-back.
    pub fn close(self) -> Result<()> {
        let this = core::mem::ManuallyDrop::new(self);
        // SAFETY: the fd is ours, and is not dropped as well.
        unsafe { host!(SYS_close, this.0) }.map(drop)
    }

    pub fn duplicate(&self) -> Result<Self> {
        duplicate_number(self.0)
    }

    /// Makes this fd's number refer to `other`'s file.
    pub fn replace_with(&self, other: &Self) -> Result<()> {
        // SAFETY: takes no pointer, and the number stays open and ours.
        unsafe { host!(SYS_dup3, other, self, libc::O_CLOEXEC) }.map(drop)
    }

    /// A host path that leads to this very file while it is open, for the calls that take no fd.
    pub fn magic_path(&self) -> String {
        alloc::format!("{FD_DIRECTORY}{}", self.0)
    }

    /// For short waits of the PAL's own, which the guest's signals do not end.
    pub(crate) fn is_readable_within(&self, mut time: Timespec) -> Result<bool> {
        let mut entry = libc::pollfd { fd: self.0, events: libc::POLLIN, revents: 0 };
        // SAFETY: reads and writes one struct pollfd and a struct timespec.
        unsafe { host!(SYS_ppoll, &raw mut entry, 1, &raw mut time, 0, 0) }.map(|ready| ready == 1)
    }

    /// Whether it is open with `O_PATH`.
    pub fn is_path(&self) -> Result<bool> {
        Ok(self.status_flags()? & libc::O_PATH as u32 != 0)
    }

    /// The access mode and status flags.
    pub fn status_flags(&self) -> Result<u32> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_fcntl, self, libc::F_GETFL) }.map(|flags| flags as u32)
    }

    #[inline]
    pub fn stat(&self) -> Result<Stat> {
        let mut stat = Stat::new_zeroed();
        self.stat_into(&mut stat).map(|()| stat)
    }

    /// Like [`HostFd::stat`], without a copy.
    #[inline(always)]
    pub fn stat_into(&self, stat: &mut Stat) -> Result<()> {
        // SAFETY: writes a struct stat.
        unsafe { host!(SYS_fstat, self, &raw mut *stat) }.map(drop)
    }

    /// May sleep.
    #[inline]
    pub fn read(&self, to: Sink<'_>) -> Result<usize> {
        // SAFETY: a sink may be written for its length.
        unsafe { host_blocking!(SYS_read, self, to.start, to.len) }.map(|len| len as usize)
    }

    /// May sleep.
    #[inline]
    pub fn write(&self, from: Source<'_>) -> Result<usize> {
        // SAFETY: a source may be read for its length.
        unsafe { host_blocking!(SYS_write, self, from.start, from.len) }.map(|len| len as usize)
    }

    /// Reads at an offset, which only files and devices have, so it is not interrupted.
    #[inline]
    pub fn read_at(&self, to: Sink<'_>, offset: i64) -> Result<usize> {
        // SAFETY: a sink may be written for its length.
        unsafe { host!(SYS_pread64, self, to.start, to.len, offset) }.map(|len| len as usize)
    }

    /// Writes at an offset, and is not interrupted.
    #[inline]
    pub fn write_at(&self, from: Source<'_>, offset: i64) -> Result<usize> {
        // SAFETY: a source may be read for its length.
        unsafe { host!(SYS_pwrite64, self, from.start, from.len, offset) }.map(|len| len as usize)
    }

    pub fn seek(&self, offset: i64, whence: u32) -> Result<u64> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_lseek, self, offset, whence) }
    }

    pub fn set_len(&self, len: i64) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_ftruncate, self, len) }.map(drop)
    }

    /// Writes all of the LibOS's own `bytes`, whatever signals arrive.
    pub fn write_all(&self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            // SAFETY: reads the slice.
            match retry(|| unsafe { host!(SYS_write, self, bytes.as_ptr(), bytes.len()) })? {
                0 => return Err(EIO),
                written => bytes = &bytes[written as usize..],
            }
        }
        Ok(())
    }

    /// Writes all of the LibOS's own `bytes` at an offset.
    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> Result<()> {
        while !bytes.is_empty() {
            let len = self.write_at(Source::own(bytes), offset as i64)?;
            bytes = bytes.get(len..).filter(|_| len > 0).ok_or(EIO)?;
            offset += len as u64;
        }
        Ok(())
    }

    /// The whole of a file, from its start.
    pub fn read_all(&self) -> Result<Vec<u8>> {
        let (mut bytes, mut len) = (Vec::new(), 0);
        loop {
            if len == bytes.len() {
                bytes.resize(len + len.max(4096), 0);
            }
            match self.read_at(Sink::own(&mut bytes[len..]), len as i64)? {
                0 => break,
                count => len += count,
            }
        }
        bytes.truncate(len);
        Ok(bytes)
    }
}

/// `memfd_create`, with its flags as given.
pub fn memfd(name: &[u8], flags: u32) -> Result<HostFd> {
    // SAFETY: reads the name.
    with_c_string(name, |name| HostFd::opened(unsafe { host!(SYS_memfd_create, name, flags) }))
}

/// The read end and the write end.
pub fn pipe(flags: u32) -> Result<[HostFd; 2]> {
    let mut ends = [0i32; 2];
    // SAFETY: writes two ints.
    unsafe { host!(SYS_pipe2, &raw mut ends, flags | libc::O_CLOEXEC as u32) }?;
    Ok(ends.map(HostFd))
}

/// The reading and the writing end of a pipe for the LibOS's own use.
pub fn own_pipe() -> Result<(HostFd, HostFd)> {
    pipe(0).map(Into::into)
}

/// A duplicate of whatever this process has open under `number`, as `pidfd_getfd` would give.
pub fn duplicate_number(number: i32) -> Result<HostFd> {
    // SAFETY: takes no pointer, and leaves that fd as it is.
    HostFd::opened(unsafe { host!(SYS_fcntl, number, libc::F_DUPFD_CLOEXEC, 0) })
}

/// Closes every fd but those in `kept`, which is sorted.
///
/// # Safety
/// No other fd may be used or dropped afterwards.
pub unsafe fn close_all_but(kept: &[i32]) {
    assert!(kept.is_sorted());
    let mut first = 0;
    for kept in kept.iter().filter_map(|&fd| fd.try_into().ok()).chain([u32::MAX]) {
        if first < kept {
            // SAFETY: the caller has given these up.
            let _ = unsafe { host!(SYS_close_range, first, kept - 1, 0) };
        }
        first = kept.wrapping_add(1);
    }
}
