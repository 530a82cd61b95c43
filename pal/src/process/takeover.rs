//! What a process gives up to become a guest's, and how it makes its forks cheap.

use core::marker::PhantomData;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::layout::{PAGE, auxiliary, own_code, start};

/// Leave to turn this process into a guest's.
///
/// Such a process throws its heap, stack and host fds away each time that it starts anew. No type
/// can say that a whole program is ready for that, so its `main` says it, once.
pub struct Takeover(PhantomData<*const ()>);

impl Takeover {
    /// # Safety
    /// The program is a static PIE that allocates with [`crate::memory::heap::Allocator`], and has
    /// called [`crate::system::initialize`]. From [`super::become_guest`] on:
    ///
    /// - The process has no thread but the caller's and those that this crate starts, and calls
    ///   neither the C library nor anything that needs thread-local storage.
    /// - No `static` is used to reach heap memory, a stack or a host fd from before the last start.
    /// - A checkpoint names only host fds that were open when it was handed to this crate.
    /// - A vfork child and [`crate::thread::with_unshared_fds`] have host fds of their own, and the
    ///   child has a heap of its own outside a [`crate::memory::heap::SharedHeap`]. Neither leaves
    ///   any of that where another thread will find it.
    pub unsafe fn assume() -> Self {
        Self(PhantomData)
    }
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

/// Makes forked children inherit the page table entries of `.text.hot`, which the binary's
/// linker script gathers.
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
