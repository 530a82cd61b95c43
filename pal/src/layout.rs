//! Which addresses are Sedge's own, and what the host gave the process at start.
//!
//! In a guest's process, all memory that Rust uses lies in one window around Sedge's image, above a
//! guard that nobody maps. Copies and host calls write upwards and stop at the first fault, so one
//! comparison of where a write starts shows that it cannot reach Sedge. In any other process, every
//! address is Sedge's.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::structures::paging::{PageSize, Size4KiB};

use crate::errno::{ENOMEM, Result};

pub const PAGE: u64 = Size4KiB::SIZE;
/// The end of the addresses that a process may map.
pub const USER_END: u64 = (1 << 47) - PAGE;
/// Room for Sedge's own mappings, which the host puts next to Sedge's image.
const OWN_ROOM: u64 = 64 << 30;
/// How much is [`reserved`] below the top of the host's stack, and above it.
pub const STACK_ROOM: u64 = 16 << 20;
/// The unmapped start of the window. It is longer than the largest huge page, by which a guest's
/// mapping may be rounded up into it.
const GUARD: u64 = 4 << 30;

unsafe extern "C" {
    static __ehdr_start: u8;
    static _etext: u8;
}

/// Sedge's own code, whose syscalls go to the host.
pub(crate) fn own_code() -> Range<u64> {
    (&raw const __ehdr_start) as u64..(&raw const _etext) as u64
}

/// The host's auxiliary vector, by key.
pub(crate) static AUXILIARY: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static STACK: AtomicU64 = AtomicU64::new(0);
static HEAP: AtomicU64 = AtomicU64::new(0);

/// Reads what the host left on the initial stack. Call it before anything else in this crate.
///
/// # Safety
/// `environment` must be the third argument of the C `main`, with its list unchanged.
pub unsafe fn initialize(environment: *const *const u8) {
    // SAFETY: the auxiliary vector follows the null that ends the environment, and ends in key 0.
    unsafe {
        let mut word = environment.cast::<u64>();
        while *word != 0 {
            word = word.add(1);
        }
        word = word.add(1);
        while *word != libc::AT_NULL {
            if let Some(slot) = AUXILIARY.get(*word as usize) {
                slot.store(*word.add(1), Relaxed);
            }
            word = word.add(2);
        }
        HEAP.store(host!(SYS_brk, 0).unwrap_or(0), Relaxed);
    }
    STACK.store(environment as u64, Relaxed);
}

/// A value of the host's auxiliary vector, or 0.
pub fn auxiliary(key: u64) -> u64 {
    AUXILIARY.get(key as usize).map_or(0, |value| value.load(Relaxed))
}

/// Where the host put this process's first stack and heap.
pub(crate) struct Start {
    pub(crate) stack: u64,
    pub(crate) heap: u64,
}

#[inline]
pub(crate) fn start() -> Start {
    Start { stack: STACK.load(Relaxed), heap: HEAP.load(Relaxed) }
}

/// The addresses that are not the guest's: around Sedge's image, the C library's first allocation,
/// and the host's stack. They may overlap.
pub fn reserved() -> [Range<u64>; 3] {
    let around = |address: u64, room: u64| {
        let page = address & !(PAGE - 1);
        page.saturating_sub(room)..(page + room).min(USER_END)
    };
    let start = start();
    [
        around(own_code().start, OWN_ROOM),
        around(start.heap, 1 << 20),
        around(start.stack, STACK_ROOM),
    ]
}

/// The first of Sedge's addresses, and how many follow. Null is never one.
static WINDOW: [AtomicU64; 2] = [AtomicU64::new(1), AtomicU64::new(u64::MAX)];

/// Leaves every address outside the window to the guest.
///
/// # Safety
/// No memory outside the window may be used from when guest memory is first mapped or written.
pub(crate) unsafe fn retreat_to_window() {
    let [window, ..] = reserved();
    WINDOW[0].store(window.start, Relaxed);
    WINDOW[1].store(window.end - window.start, Relaxed);
}

#[inline]
pub(crate) fn is_guest_process() -> bool {
    WINDOW[1].load(Relaxed) != u64::MAX
}

/// Whether a write that starts here could reach Sedge's memory.
#[inline(always)]
pub(crate) fn is_own(address: u64) -> bool {
    address.wrapping_sub(WINDOW[0].load(Relaxed)) < WINDOW[1].load(Relaxed)
}

/// Whether Rust may use a mapping, since no guest's address leads into it.
pub(crate) fn is_guarded(start: u64, len: usize) -> bool {
    !is_guest_process() || is_own(start.wrapping_sub(GUARD)) && is_own(start + len as u64 - 1)
}

/// Zeroed memory for Sedge itself.
pub(crate) fn map_own(len: usize) -> Result<*mut u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    map_guarded(len, READ_WRITE, flags, -1)
}

pub(crate) const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// `mmap`, with `flags` that leave the address to the host.
pub(crate) fn map_guarded(len: usize, protection: i32, flags: i32, fd: i32) -> Result<*mut u8> {
    // SAFETY: the host picks addresses that are unused.
    let start = unsafe { host!(SYS_mmap, 0, len, protection, flags & !libc::MAP_FIXED, fd, 0) }?;
    if !is_guarded(start, len) {
        // SAFETY: the mapping is fresh.
        unsafe { unmap_own(start as *mut u8, len) };
        return Err(ENOMEM);
    }
    Ok(start as *mut u8)
}

/// # Safety
/// The range must come from [`map_guarded`], and must not be used again.
pub(crate) unsafe fn unmap_own(start: *mut u8, len: usize) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { host!(SYS_munmap, start, len) };
}
