//! Mappings. The LibOS chooses every guest address, and the host chooses Sedge's own.

pub mod heap;
pub mod keys;
pub mod placement;

use core::ops::Range;

use crate::errno::{EINVAL, ENOMEM, Result};
use crate::fd::HostFd;
use crate::guest::GuestAddr;
use crate::layout;
pub use crate::layout::{PAGE, STACK_ROOM, USER_END, reserved};

/// Whole pages that hold nothing of Sedge's, so that changing them cannot harm it.
#[derive(Clone, Debug)]
pub struct GuestPages(Range<u64>);

impl GuestPages {
    /// Pages that are not the guest's give `ENOMEM`, as if they were out of range.
    #[inline]
    pub fn new(range: Range<u64>) -> Result<Self> {
        if !(range.start | range.end).is_multiple_of(PAGE) || range.start > range.end {
            return Err(EINVAL);
        }
        let overlaps = |own: &Range<u64>| own.start < range.end && range.start < own.end;
        if range.end > USER_END || !layout::is_guest_process() || reserved().iter().any(overlaps) {
            return Err(ENOMEM);
        }
        Ok(Self(range))
    }

    pub(crate) fn start(&self) -> GuestAddr {
        GuestAddr(self.0.start)
    }

    pub(crate) fn len(&self) -> u64 {
        self.0.end - self.0.start
    }

    /// `mmap` at exactly these pages. They are replaced unless `flags` has `MAP_FIXED_NOREPLACE`.
    pub fn map(&self, protection: u32, flags: u32, file: Option<(&HostFd, u64)>) -> Result<()> {
        let (fd, offset) = file.map_or((-1, 0), |(fd, offset)| (fd.0, offset));
        let flags = flags | libc::MAP_FIXED as u32;
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_mmap, self.start(), self.len(), protection, flags, fd, offset) }
            .map(drop)
    }

    pub fn unmap(&self) -> Result<()> {
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_munmap, self.start(), self.len()) }.map(drop)
    }

    pub fn protect(&self, protection: u32) -> Result<()> {
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_mprotect, self.start(), self.len(), protection) }.map(drop)
    }

    /// `madvise`.
    pub fn advise(&self, advice: i32) -> Result<()> {
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_madvise, self.start(), self.len(), advice) }.map(drop)
    }

    /// `msync`. With no flags it only tells whether all the pages are mapped.
    pub fn sync(&self, flags: u32) -> Result<()> {
        // SAFETY: changes no memory.
        unsafe { host!(SYS_msync, self.start(), self.len(), flags) }.map(drop)
    }

    /// `mremap` to exactly `to`: in place if it starts at the same address.
    pub fn remap(&self, to: &Self, keep_old: bool) -> Result<()> {
        let mut flags = if keep_old { libc::MREMAP_DONTUNMAP } else { 0 };
        if to.0.start != self.0.start {
            flags |= libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        }
        // SAFETY: both sets of pages are the guest's.
        unsafe { host!(SYS_mremap, self.start(), self.len(), to.len(), flags, to.start()) }
            .map(drop)
    }
}

/// `membarrier`, without flags.
pub fn barrier(command: u32) -> Result<u64> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_membarrier, command, 0, 0) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_without_a_guest_has_no_guest_pages() {
        assert_eq!(GuestPages::new(1 << 40..(1 << 40) + PAGE).err(), Some(ENOMEM));
        assert_eq!(GuestPages::new(1..PAGE).err(), Some(EINVAL));
    }
}
