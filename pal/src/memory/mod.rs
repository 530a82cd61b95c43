//! Mappings. The LibOS chooses every guest address, and the host chooses Sedge's own.

pub mod heap;
pub mod keys;
pub mod placement;

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::structures::paging::{PageSize, Size4KiB};

use crate::errno::{EINVAL, ENOMEM, Result};
use crate::fd::HostFd;
use crate::guest::GuestAddr;
use crate::system;

pub const PAGE: u64 = Size4KiB::SIZE;
/// The end of the addresses that a process may map.
pub const USER_END: u64 = (1 << 47) - PAGE;
/// Room for Sedge's own mappings, which the host puts next to Sedge's image.
const OWN_ROOM: u64 = 64 << 30;

unsafe extern "C" {
    static __ehdr_start: u8;
    static _etext: u8;
}

/// Sedge's own code, whose syscalls go to the host.
pub(crate) fn own_code() -> Range<u64> {
    (&raw const __ehdr_start) as u64..(&raw const _etext) as u64
}

/// Makes forked children inherit the page table entries of `.text.hot` in `tools/hot.ld`.
///
/// The host leaves those out for a file mapping that was never written, and each child would fault
/// them in again. Inheriting all of Sedge's would cost more than that.
pub(crate) fn pass_on_own_pages() {
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Relaxed) || DONE.swap(true, Relaxed) {
        return;
    }
    let (start, end): (u64, u64);
    // SAFETY: takes the addresses of symbols, which are null in a program linked without the script.
    unsafe {
        core::arch::asm!(".weak sedge_hot_code, sedge_hot_code_end",
            "mov {}, [rip + sedge_hot_code@GOTPCREL]", "mov {}, [rip + sedge_hot_code_end@GOTPCREL]",
            out(reg) start, out(reg) end, options(nostack, pure, readonly));
    }
    if !own_code().contains(&start) {
        return;
    }
    let (start, protection) = (start & !(PAGE - 1), libc::PROT_READ | libc::PROT_EXEC);
    let len = end - start;
    // SAFETY: the pages keep their content and every right that they had.
    unsafe {
        if host!(SYS_mprotect, start, len, protection | libc::PROT_WRITE).is_ok() {
            let _ = host!(SYS_madvise, start, PAGE, libc::MADV_POPULATE_WRITE);
            let _ = host!(SYS_mprotect, start, len, protection);
        }
    }
}

/// The addresses that are not the guest's: around Sedge's image, the C library's first allocation,
/// and the host's stack. They may overlap.
pub fn reserved() -> [Range<u64>; 3] {
    let around = |address: u64, room: u64| {
        let page = address & !(PAGE - 1);
        page.saturating_sub(room)..(page + room).min(USER_END)
    };
    let start = system::start();
    [around(own_code().start, OWN_ROOM), around(start.heap, 1 << 20), around(start.stack, 16 << 20)]
}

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
        if range.end > USER_END || reserved().iter().any(overlaps) {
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

/// Zeroed memory for Sedge itself.
pub(crate) fn map_own(len: usize) -> Result<*mut u8> {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // SAFETY: the host picks addresses that are unused.
    unsafe { host!(SYS_mmap, 0, len, protection, flags, -1, 0) }.map(|start| start as *mut u8)
}

/// # Safety
/// The range must come from [`map_own`], and must not be used again.
pub(crate) unsafe fn unmap_own(start: *mut u8, len: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { host!(SYS_munmap, start, len) };
}
