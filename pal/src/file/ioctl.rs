//! The `ioctl` requests for files that a guest may make.

pub use crate::allowlist::ioctl::{Argument, Request};
use crate::allowlist::ioctl::{FICLONE, FICLONERANGE, FS_IOC_FSGETXATTR, FS_IOC_FSSETXATTR};
use crate::broker::{self, Duties, FileChange};
use crate::errno::Result;
use crate::fd::HostFd;
use crate::guest::{self, GuestAddr, Source};

/// An `int` in the guest's memory, in which a driver is about to return a new fd.
pub struct NewFdSlot(GuestAddr);

impl NewFdSlot {
    /// What it holds until the driver writes it.
    pub const EMPTY: i32 = -1;

    pub fn clear(address: GuestAddr) -> Result<Self> {
        guest::write(address, &Self::EMPTY.to_ne_bytes()).map(|()| Self(address))
    }

    /// The fd, if the call that has just succeeded has left one, and whether it closes on `execve`.
    ///
    /// Only the guest itself could have put another number there, as it could close any host fd.
    pub fn take(self) -> Option<(HostFd, bool)> {
        let mut number = [0; 4];
        guest::read(self.0, &mut number).ok()?;
        let number = i32::from_ne_bytes(number);
        // SAFETY: takes no pointer.
        let flags = unsafe { host!(SYS_fcntl, number, libc::F_GETFD) }.ok()?;
        Some((HostFd(number), flags & libc::FD_CLOEXEC as u64 != 0))
    }
}

impl HostFd {
    /// `argument` is the guest's own. May sleep.
    pub fn request(&self, request: Request, argument: u64) -> Result<u64> {
        if let Some(size) = request.change_size().filter(|_| broker::has(Duties::METADATA)) {
            let bytes = Source::guest(GuestAddr(argument), size).first(size)?;
            return self.ask_to_change(FileChange::Flags(request.code(), &bytes)).map(|()| 0);
        }
        // SAFETY: the argument is taken as a guest's address, which changes no small number.
        unsafe { ioctl!(blocking: self, request, GuestAddr(argument)) }
    }

    /// `FIONREAD`.
    pub fn unread_len(&self) -> Result<usize> {
        let mut len = 0_u32;
        // SAFETY: writes an int.
        unsafe { ioctl!(self, crate::allowlist::ioctl::FIONREAD, &raw mut len) }
            .map(|_| len as usize)
    }

    /// The words of its `struct fsxattr`.
    pub fn file_attributes(&self) -> Result<[u32; 7]> {
        let mut words = [0; 7];
        // SAFETY: writes a struct fsxattr, which has this size.
        unsafe { ioctl!(self, FS_IOC_FSGETXATTR, words.as_mut_ptr()) }.map(|_| words)
    }

    pub fn set_file_attributes(&self, words: &[u32; 7]) -> Result<()> {
        if broker::has(Duties::METADATA) {
            let bytes = zerocopy::IntoBytes::as_bytes(words);
            return self.ask_to_change(FileChange::Flags(FS_IOC_FSSETXATTR.code(), bytes));
        }
        // SAFETY: reads a struct fsxattr.
        unsafe { ioctl!(self, FS_IOC_FSSETXATTR, words.as_ptr()) }.map(drop)
    }

    /// Shares `source`'s blocks: all, or those at its offset, of a length, at this file's offset.
    pub fn clone_blocks(&self, source: &Self, range: Option<[u64; 3]>) -> Result<()> {
        let range = range.map(|[from, len, to]| [source.0 as u64, from, len, to]);
        // SAFETY: one takes no pointer, and the other reads a struct file_clone_range.
        unsafe {
            match &range {
                None => ioctl!(self, FICLONE, source),
                Some(range) => ioctl!(self, FICLONERANGE, range.as_ptr()),
            }
        }
        .map(drop)
    }
}
