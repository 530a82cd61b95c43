//! What `sedge debug` needs from a guest's process. It finds these by their symbols.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use memoffset::offset_of;

use crate::context::Block;

/// Where the guest's registers are while its thread is in the LibOS, from the GS base.
pub const SAVED_REGISTERS: usize = offset_of!(Block, registers);

#[unsafe(export_name = "sedge_debugger_waits")]
static WAITS: AtomicBool = AtomicBool::new(false);

/// Whether a debugger wants threads that it interrupts back in guest code, to call functions there.
#[inline]
pub fn wants_guest_code() -> bool {
    // The compiler sees no store, and must not conclude that there is none.
    core::hint::black_box(&WAITS).load(Relaxed)
}

/// A debugger breaks here to load the symbols of newly mapped code.
#[unsafe(export_name = "sedge_code_mapped")]
#[inline(never)]
pub extern "C" fn code_mapped() {
    // SAFETY: a comment. It keeps the function from being dropped or merged with another.
    unsafe { core::arch::asm!("nop /* sedge_code_mapped */", options(nostack, preserves_flags)) }
}
