//! The registers of the calling thread, as a debugger sees them.

use sedge_pal::cpu::{self, ExtendedState, Registers};
use zerocopy::IntoBytes;

use crate::base::prelude::*;
use crate::memory::USER_END;

abi_struct! {
    /// `struct user_regs_struct`.
    UserRegisters {
        r15: u64, r14: u64, r13: u64, r12: u64, rbp: u64, rbx: u64, r11: u64, r10: u64, r9: u64, r8: u64,
        rax: u64, rcx: u64, rdx: u64, rsi: u64, rdi: u64, orig_rax: u64, rip: u64, cs: u64, rflags: u64,
        rsp: u64, ss: u64, fs_base: u64, gs_base: u64, data_segments: [u64; 4],
    }
}

const CODE_SEGMENT: u64 = 0x33;
const STACK_SEGMENT: u64 = 0x2b;

macro_rules! convert {
    ($from:ident, $to:ident { $($extra:tt)* }) => {
        convert!(@ $from, $to { $($extra)* }, r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip)
    };
    (@ $from:ident, $to:ident { $($extra:tt)* }, $($name:ident)*) => { $to { $($name: $from.$name,)* $($extra)* } };
}

impl UserRegisters {
    /// The size of the legacy area of `xsave`, which is `struct user_fpregs_struct`.
    pub const FLOATING_POINT: usize = 512;

    pub fn new(general: &Registers, orig_rax: u64) -> Self {
        convert!(
            general,
            Self {
                rflags: general.rflags,
                orig_rax,
                cs: CODE_SEGMENT,
                ss: STACK_SEGMENT,
                fs_base: cpu::fs_base().0,
                gs_base: cpu::gs_base().unwrap_or_default().0,
                data_segments: [0; _],
            }
        )
    }

    /// Makes them the thread's, except for `orig_rax`.
    pub(super) fn load(&self) -> Result<()> {
        /// The arithmetic flags, and TF, DF, NT, RF and AC.
        const CHANGEABLE: u64 = 0x5_4dd5;
        let old = Self::new(&cpu::registers(), 0);
        let is_bad_base = |new, old| new != old && new >= USER_END;
        if is_bad_base(self.fs_base, old.fs_base) || is_bad_base(self.gs_base, old.gs_base) {
            return Err(EIO);
        } else if (self.cs as u16, self.ss as u16) != (old.cs as u16, old.ss as u16) {
            return Err(EIO.because("only 64-bit code runs"));
        } else if self.data_segments.iter().any(|&it| it as u16 != 0 && it & 3 != 3) {
            return Err(EIO);
        }
        if self.gs_base != old.gs_base {
            cpu::set_gs_base(Some(GuestAddr(self.gs_base)))?;
        }
        let rflags = old.rflags & !CHANGEABLE | self.rflags & CHANGEABLE;
        cpu::set_registers(&convert!(self, Registers { rflags }));
        if self.fs_base == old.fs_base { Ok(()) } else { cpu::set_fs_base(GuestAddr(self.fs_base)) }
    }

    /// The register set `NT_X86_XSTATE`. It begins with `NT_PRFPREG`.
    pub fn extended() -> Vec<u8> {
        let (mut state, (features, size)) = (ExtendedState::save(), ExtendedState::layout());
        state.software[0] = features as u32;
        state.as_bytes()[..size].to_vec()
    }

    pub fn floating_point() -> Vec<u8> {
        ExtendedState::save().as_bytes()[..Self::FLOATING_POINT].to_vec()
    }
}

/// Replaces the start of the extended state.
pub(super) fn load_extended(bytes: &[u8]) -> Result<()> {
    const X87_AND_SSE: u64 = 3;
    let (old, mut new) = (ExtendedState::save(), ExtendedState::save());
    new.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
    if bytes.len() <= UserRegisters::FLOATING_POINT {
        new.in_use |= X87_AND_SSE;
    }
    if new.in_use & !ExtendedState::layout().0 != 0 || new.load().is_err() {
        return old.load().and(Err(EINVAL));
    }
    Ok(())
}
