//! Facts about the host that the process was given at start, and random bytes.

pub mod machine;
pub mod perf;
pub mod procfs;
pub mod task;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::errno::Result;
use crate::guest::{GuestAddr, Sink};
use crate::memory::PAGE;

/// The host's auxiliary vector, by key.
static AUXILIARY: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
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

/// Lets go of what the C library set up, which a guest's process never uses again and every fork
/// would otherwise copy.
pub(crate) fn leave_c_library() {
    const UNREGISTER: u32 = 1;
    const SIGNATURE: u32 = 0x5305_3053;
    let offset: *const isize;
    // SAFETY: takes the address of a symbol, which is null before glibc 2.35.
    unsafe {
        core::arch::asm!(".weak __rseq_offset", "mov {}, [rip + __rseq_offset@GOTPCREL]", out(reg) offset,
            options(nostack, pure, readonly));
    }
    let (start, page) = (start(), |address: u64| address & !(PAGE - 1));
    let stack = page(start.stack) - (1 << 20)..page(auxiliary(libc::AT_EXECFN)) + PAGE;
    // SAFETY: the offset is a constant. The calls change only what the host writes to and copies.
    unsafe {
        if let Some(&offset) = offset.as_ref() {
            let area = crate::cpu::fs_base().0.wrapping_add_signed(offset as i64);
            let _ = host!(SYS_rseq, area, 32, UNREGISTER, SIGNATURE);
        }
        for range in [page(start.heap) - (1 << 20)..page(start.heap) + PAGE, stack] {
            let _ = host!(SYS_madvise, range.start, range.end - range.start, libc::MADV_DONTFORK);
        }
    }
}

/// An FS base whose thread-local variables are all zero, which is enough for a panic.
pub(crate) fn spare_thread_storage() -> GuestAddr {
    static STORAGE: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];
    // The variables lie below the base, which points at itself.
    let base = &STORAGE[256];
    base.store(base.as_ptr() as u64, Relaxed);
    GuestAddr(base.as_ptr() as u64)
}

/// `getrandom`. A large request comes back short when a signal arrives.
pub fn random(to: Sink<'_>, flags: u32) -> Result<usize> {
    // SAFETY: a sink may be written for its length.
    unsafe { host!(SYS_getrandom, to.start, to.len, flags) }.map(|len| len as usize)
}
