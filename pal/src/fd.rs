//! Host file descriptors, and what every kind of them can do.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize, Serializer};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::errno::{EINTR, EIO, Result};
use crate::guest::{Sink, Source};
use crate::host::{Word, with_c_string};
use crate::thread;
use crate::time::clock::Timespec;

/// An open host fd, closed when dropped.
///
/// In a checkpoint it is its number: the process that restores it has inherited the fd.
#[derive(Debug, Deserialize)]
pub struct HostFd(pub(crate) i32);

impl Serialize for HostFd {
    fn serialize<S: Serializer>(&self, serializer: S) -> core::result::Result<S::Ok, S::Error> {
        let recorded = &thread::current().recorded_fds;
        recorded.set(recorded.take().map(|mut fds| {
            fds.push(self.0);
            fds
        }));
        serializer.serialize_newtype_struct("HostFd", &self.0)
    }
}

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

    /// What tells this file from every other.
    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }
}

impl HostFd {
    /// Takes over an open fd that nothing else will close.
    pub fn adopt(number: i32) -> Self {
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
        // SAFETY: takes no pointer.
        Self::opened(unsafe { host!(SYS_fcntl, self, libc::F_DUPFD_CLOEXEC, 0) })
    }

    /// Makes `number` a copy of this fd, for a checkpoint that names it. Whatever held that number
    /// must never be used or dropped.
    pub fn copy_to(&self, number: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_dup3, self, number, libc::O_CLOEXEC) }.map(drop)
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
            match unsafe { host!(SYS_write, self, bytes.as_ptr(), bytes.len()) } {
                Ok(0) => return Err(EIO),
                Ok(written) => bytes = &bytes[written as usize..],
                Err(EINTR) => {}
                Err(error) => return Err(error),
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
        let mut bytes = Vec::new();
        loop {
            let len = bytes.len();
            bytes.resize(len + len.max(4096), 0);
            let count = self.read_at(Sink::own(&mut bytes[len..]), len as i64)?;
            bytes.truncate(len + count);
            if count == 0 {
                return Ok(bytes);
            }
        }
    }
}

/// `memfd_create`, with its flags as given.
pub fn memfd(name: &[u8], flags: u32) -> Result<HostFd> {
    // SAFETY: reads the name.
    with_c_string(name, |name| HostFd::opened(unsafe { host!(SYS_memfd_create, name, flags) }))
}

/// The reading and the writing end of a pipe for the LibOS's own use.
pub fn own_pipe() -> Result<(HostFd, HostFd)> {
    crate::file::transfer::pipe(0).map(Into::into)
}

/// The host fds that a checkpoint refers to, in order.
pub struct Inherited(Vec<i32>);

impl Inherited {
    /// Runs `serialize`, and collects every [`HostFd`] that it writes.
    pub fn record<T>(serialize: impl FnOnce() -> T) -> (T, Self) {
        thread::ensure_block();
        let recorded = &thread::current().recorded_fds;
        recorded.set(Some(Vec::new()));
        let result = serialize();
        let mut fds = recorded.take().unwrap_or_default();
        fds.sort_unstable();
        (result, Self(fds))
    }

    pub fn numbers(&self) -> &[i32] {
        &self.0
    }

    /// For a process that starts anew, where no `HostFd` of the old state is dropped.
    pub(crate) fn close_others(&self) {
        let mut first = 0;
        for kept in self.0.iter().map(|&fd| fd as u32).chain([u32::MAX]) {
            if first < kept {
                // SAFETY: takes no pointer.
                let _ = unsafe { host!(SYS_close_range, first, kept - 1, 0) };
            }
            first = kept.wrapping_add(1);
        }
    }

    /// Makes these fds, and no other that is open now, survive the host's `execve`.
    pub(crate) fn keep_across_exec(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }?;
        // SAFETY: takes no pointer.
        self.0
            .iter()
            .try_for_each(|&fd| unsafe { host!(SYS_fcntl, fd, libc::F_SETFD, 0) }.map(drop))
    }
}
