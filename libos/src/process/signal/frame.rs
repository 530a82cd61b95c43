//! Linux's signal frame, so that unwinders, `siglongjmp` and runtimes that edit contexts all work.

use memoffset::offset_of;
use sedge_pal::cpu::{self, ExtendedState, Registers};
use x86_64::registers::rflags::RFlags;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::mask::set_mask;
use crate::base::abi::signal::{ActionFlags, AltStack, FullSigInfo, SigSet, StackFlags};
use crate::base::prelude::*;
use crate::process::task::Task;
use crate::signal::Claim;

/// `struct ucontext`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    stack: AltStack,
    registers: Registers,
    /// cs, gs, fs and ss.
    segments: [u16; 4],
    error_code: u64,
    trap_number: u64,
    old_mask: SigSet,
    fault_address: u64,
    extended_state: GuestAddr,
    reserved: [u64; 8],
    mask: SigSet,
}

/// `struct rt_sigframe`. The extended state lies above it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: GuestAddr,
    context: Context,
    info: FullSigInfo,
}

const _: () = assert!(offset_of!(Context, mask) == 296 && size_of::<Frame>() == 440);

const RED_ZONE: u64 = 128;
/// `UC_FP_XSTATE | UC_SIGCONTEXT_SS | UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// The marks at the start and the end of extended state that goes beyond the legacy area.
const FIRST_MARK: u32 = 0x4650_5853;
const LAST_MARK: u32 = 0x4650_5845;
const LEGACY_AREA: usize = 512;
const SMALLEST_STACK: u64 = 2048;

impl AltStack {
    fn contains(&self, rsp: u64) -> bool {
        rsp > self.start.0 && rsp - self.start.0 <= self.size
    }

    /// A stack that disarms itself is never taken to be in use.
    fn is_in_use(&self, rsp: u64) -> bool {
        !self.flags.contains(StackFlags::SS_AUTODISARM) && self.contains(rsp)
    }

    /// As `sigaltstack` reports it.
    pub(crate) fn as_seen_from(&self, rsp: u64) -> Self {
        let mut flags = self.flags & StackFlags::SS_AUTODISARM;
        flags.set(StackFlags::SS_DISABLE, self.size == 0);
        flags.set(StackFlags::SS_ONSTACK, self.is_in_use(rsp));
        Self { flags, ..*self }
    }
}

pub(crate) fn set_alt_stack(task: &Task, new: &AltStack, rsp: u64) -> Result<()> {
    if task.own_signals().alt_stack.get().is_in_use(rsp) {
        return Err(EPERM);
    }
    task.own_signals().alt_stack.set(match new.flags.difference(StackFlags::SS_AUTODISARM) {
        StackFlags::SS_DISABLE => AltStack { flags: new.flags, ..AltStack::default() },
        StackFlags(0) | StackFlags::SS_ONSTACK if new.size < SMALLEST_STACK => return Err(ENOMEM),
        StackFlags(0) | StackFlags::SS_ONSTACK => AltStack { padding: 0, ..*new },
        _ => return Err(EINVAL),
    });
    Ok(())
}

/// Makes the thread call the handler, which returns to `registers` and `mask`.
#[inline(never)]
pub(crate) fn push(task: &Task, claim: &Claim, registers: Registers, mask: SigSet) -> Result<()> {
    let Claim { info, action } = claim;
    let stack = task.own_signals().alt_stack.get();
    let mut top = registers.rsp.wrapping_sub(RED_ZONE);
    let switches =
        action.flags.contains(ActionFlags::SA_ONSTACK) && stack.size != 0 && !stack.is_in_use(top);
    if switches {
        top = stack.start.0.wrapping_add(stack.size);
    }
    let (features, size) = ExtendedState::layout();
    let extended_state = GuestAddr(top.wrapping_sub(size as u64 + 4) & !63);
    let start =
        GuestAddr((extended_state.0.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8));
    let overflows = (switches || stack.is_in_use(registers.rsp)) && !stack.contains(start.0);
    if overflows || !action.flags.contains(ActionFlags::SA_RESTORER) {
        return Err(EFAULT);
    }

    let mut state = ExtendedState::save();
    state.software[..5].copy_from_slice(&[
        FIRST_MARK,
        size as u32 + 4,
        features as u32,
        0,
        size as u32,
    ]);
    pal::guest::write(extended_state, &state.as_bytes()[..size])?;
    Out::new(extended_state + size).write(&LAST_MARK)?;
    let fault = task.own_signals().fault.get();
    let context = Context {
        flags: CONTEXT_FLAGS,
        link: 0,
        stack: if stack.size == 0 { stack.as_seen_from(0) } else { stack },
        registers,
        segments: [0x33, 0, 0, 0x2b],
        error_code: fault.map_or(0, |fault| fault.error_code),
        trap_number: fault.map_or(0, |fault| fault.trap_number),
        old_mask: mask,
        fault_address: fault.map_or(0, |fault| fault.address),
        extended_state,
        reserved: [0; _],
        mask,
    };
    Out::new(start).write(&Frame {
        return_address: action.restorer,
        context,
        info: (*info).into(),
    })?;

    if stack.flags.contains(StackFlags::SS_AUTODISARM) {
        task.own_signals().alt_stack.set(AltStack::default());
    }
    let cleared = RFlags::DIRECTION_FLAG | RFlags::TRAP_FLAG | RFlags::RESUME_FLAG;
    task.call().handler_called(registers.rip);
    cpu::set_registers(&Registers {
        rip: action.handler.0,
        rsp: start.0,
        rdi: info.signal as u64,
        rsi: (start + offset_of!(Frame, info)).0,
        rdx: (start + offset_of!(Frame, context)).0,
        rax: 0,
        rflags: registers.rflags & !cleared.bits(),
        ..registers
    });
    ExtendedState::reset();
    Ok(())
}

/// Goes back to what the frame under the stack pointer holds, and returns its rax.
pub(crate) fn pop(task: &Task) -> Result<u64> {
    /// AC, OF, DF, TF, SF, ZF, AF, PF and CF.
    const GUEST_FLAGS: u64 = 0x4_0dd5;
    let now = cpu::registers();
    let context: Context = In::new(GuestAddr(now.rsp)).read()?;
    set_mask(task, context.mask);
    task.call().restart.set(None);
    let rflags = now.rflags & !GUEST_FLAGS | context.registers.rflags & GUEST_FLAGS;
    task.call().handler_returned(context.registers.rip);
    cpu::set_registers(&Registers { rflags, ..context.registers });
    load_extended_state(context.extended_state)?;
    // As on Linux, a stack that cannot be set is no reason to fail.
    let _ = set_alt_stack(task, &context.stack, context.registers.rsp);
    Ok(context.registers.rax)
}

fn load_extended_state(address: GuestAddr) -> Result<()> {
    const X87_AND_SSE: u64 = 3;
    if address.is_null() {
        return ExtendedState::initial().load();
    }
    let mut state = ExtendedState::new_zeroed();
    pal::guest::read(address, &mut state.as_mut_bytes()[..LEGACY_AREA])?;
    let [mark, _, features, _, size, ..] = state.software;
    let size = size as usize;
    let is_whole = mark == FIRST_MARK
        && (LEGACY_AREA + 64..=ExtendedState::layout().1).contains(&size)
        && In::<u32>::new(address + size).read()? == LAST_MARK;
    if is_whole {
        pal::guest::read(address + LEGACY_AREA, &mut state.as_mut_bytes()[LEGACY_AREA..size])?;
        state.in_use &= u64::from(features) | !ExtendedState::layout().0;
    } else {
        state.in_use = X87_AND_SSE;
    }
    state.load()
}
