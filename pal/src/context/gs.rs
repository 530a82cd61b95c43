//! The processor's GS base. It points at the thread's block, except while a guest that has set its
//! own is running.

use x86_64::VirtAddr;
use x86_64::registers::segmentation::{GS, Segment64};

use crate::layout;

pub(super) const ARCH_SET_GS: u32 = 0x1001;
const ARCH_GET_GS: u32 = 0x1004;
/// In `AT_HWCAP2`: the host allows `rdgsbase` and `wrgsbase`.
pub(super) const HWCAP2_FSGSBASE: u64 = 2;

fn has_instructions() -> bool {
    layout::auxiliary(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0
}

pub(super) fn read() -> u64 {
    let mut base = 0;
    // SAFETY: either way, only `base` is written.
    unsafe {
        if has_instructions() {
            core::arch::asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags));
        } else {
            let _ = host!(SYS_arch_prctl, ARCH_GET_GS, &raw mut base);
        }
    }
    base
}

/// `block` is the address of the calling thread's block.
pub(super) fn write(block: u64) {
    // SAFETY: that is what all code of Sedge's expects there.
    unsafe {
        if has_instructions() {
            GS::write_base(VirtAddr::new_truncate(block));
        } else {
            let _ = host!(SYS_arch_prctl, ARCH_SET_GS, block);
        }
    }
}
