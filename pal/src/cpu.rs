//! The guest's processor state while its thread is inside the LibOS.
//!
//! The general registers and xmm0-15 are in the thread block. Everything else (x87, MXCSR, the AVX
//! and AVX-512 state, the FS base) stays in the processor, since no code of Sedge's touches it.

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::registers::xcontrol::{XCr0, XCr0Flags};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

pub use crate::abi::Registers;
use crate::context;
use crate::errno::{EPERM, Result};
use crate::guest::{self, GuestAddr};
use crate::layout;

/// The registers with which the current thread's guest will go on.
#[inline]
pub fn registers() -> Registers {
    context::current().registers.get()
}

#[inline]
pub fn set_registers(registers: &Registers) {
    let block = context::current();
    block.registers.set(*registers);
    block.resume.set(registers.rip);
}

/// Like [`set_registers`] with the same rip. A thread that is to go on in a trampoline still does.
pub fn change_registers(registers: &Registers) {
    context::current().registers.set(*registers);
}

/// Where another process finds the thread's [`registers`], while it is inside the LibOS.
pub fn registers_address() -> u64 {
    context::current().registers.as_ptr() as u64
}

/// Makes the guest go on at `address`, in a trampoline that stands in for the code at its rip.
pub fn resume_at(address: GuestAddr) {
    context::current().resume.set(address.0);
}

const ARCH_SET_FS: u32 = 0x1002;
const ARCH_GET_FS: u32 = 0x1003;

pub fn fs_base() -> GuestAddr {
    let mut base = GuestAddr::NULL;
    // SAFETY: writes eight bytes to `base`, and cannot fail.
    let _ = unsafe { host!(SYS_arch_prctl, ARCH_GET_FS, &raw mut base) };
    base
}

/// Outside a guest's process the C library needs it, and this gives `EPERM`.
pub fn set_fs_base(base: GuestAddr) -> Result<()> {
    if !layout::is_guest_process() {
        return Err(EPERM);
    }
    // SAFETY: nothing in the LibOS or the PAL reads through FS.
    unsafe { host!(SYS_arch_prctl, ARCH_SET_FS, base.0) }.map(drop)
}

/// `None` unless the guest has set one. A thread that has makes each syscall by a trap.
pub fn gs_base() -> Option<GuestAddr> {
    context::current().guest_gs_base().map(GuestAddr)
}

/// An address that is not canonical gives `EPERM`.
pub fn set_gs_base(base: Option<GuestAddr>) -> Result<()> {
    x86_64::VirtAddr::try_new(base.unwrap_or_default().0).or(Err(EPERM))?;
    context::current().set_guest_gs_base(base.map(|base| base.0));
    Ok(())
}

/// All vector and floating-point state, in the standard `xsave` format of a signal frame.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub struct ExtendedState {
    x87_control: [u8; 24],
    mxcsr: u32,
    mxcsr_mask: u32,
    x87: [u8; 128],
    xmm: [u128; 16],
    reserved: [u8; 48],
    /// Left to software by the processor. A signal frame describes itself here.
    pub software: [u32; 12],
    /// Which parts are not in their initial state.
    pub in_use: u64,
    header: [u64; 7],
    rest: [u8; 2176],
}

const DEFAULT_MXCSR: u32 = 0x1f80;

impl ExtendedState {
    /// The state with which a program or a signal handler starts.
    pub fn initial() -> Self {
        Self { mxcsr: DEFAULT_MXCSR, ..Self::new_zeroed() }
    }

    /// The parts that are saved, and their size in bytes. AMX is never enabled for a guest.
    pub fn layout() -> (u64, usize) {
        static LAYOUT: AtomicU64 = AtomicU64::new(0);
        const UP_TO_PKRU_AND_APX: u64 = 0x8_02ff;
        let mut layout = LAYOUT.load(Relaxed);
        if layout == 0 {
            let features = XCr0::read_raw() & UP_TO_PKRU_AND_APX;
            let end = |part| {
                let leaf = core::arch::x86_64::__cpuid_count(0xd, part);
                leaf.ebx + leaf.eax
            };
            let parts = (2..32).filter(|part| features >> part & 1 == 1);
            layout = u64::from(parts.map(end).max().unwrap_or(576)) << 32 | features;
            LAYOUT.store(layout, Relaxed);
        }
        (layout & 0xffff_ffff, (layout >> 32) as usize)
    }

    /// The current thread's guest's state.
    pub fn save() -> Self {
        let mut state = Self::new_zeroed();
        // SAFETY: the area is aligned, and has room for every part that `layout` selects.
        unsafe {
            asm!("xsave64 [{}]", in(reg) &raw mut state, in("eax") Self::layout().0 as u32,
                in("edx") 0, options(nostack, preserves_flags));
        }
        state.xmm = context::current().xmm.get();
        state.in_use |= XCr0Flags::SSE.bits();
        state
    }

    /// Makes this the guest's state. Contents that the processor refuses give `EFAULT`.
    pub fn load(&self) -> Result<()> {
        self.load_parts(Self::layout().0)
    }

    /// Gives the guest the initial state. Its protection keys stay as they are.
    pub fn reset() {
        const LEGACY: u64 = 0x8_00ff;
        let _ = Self::initial().load_parts(XCr0::read_raw() & LEGACY);
    }

    fn load_parts(&self, features: u64) -> Result<()> {
        assert!(layout::is_guest_process());
        // SAFETY: only reads the aligned area. Vector registers are not preserved across a call.
        guest::outcome(unsafe { guest::sedge_xrstor(self.as_bytes().as_ptr(), features as u32) })?;
        let has_xmm = self.in_use & XCr0Flags::SSE.bits() != 0;
        context::current().xmm.set(if has_xmm { self.xmm } else { [0; 16] });
        Ok(())
    }
}

/// Runs code that may use AVX or floating point, such as a crate that picks its own instructions.
/// It costs about as much as a host call.
#[inline(never)]
pub fn with_vector_registers<T>(work: impl FnOnce() -> T) -> T {
    let saved = ExtendedState::save();
    ExtendedState::reset();
    let result = work();
    let _ = saved.load();
    result
}
