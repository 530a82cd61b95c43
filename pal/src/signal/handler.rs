//! The handler of every host signal.
//!
//! Where a signal lands decides what the handler does:
//!
//! | the thread is | a fault | any other signal is noted, and |
//! |---|---|---|
//! | in guest code | enters the LibOS | enters the LibOS |
//! | copying guest memory | fails the copy | waits for the way out |
//! | about to sleep, or asleep | | ends the call |
//! | on the way out | is the guest's bad rip | starts the way out again |
//! | elsewhere in the LibOS | ends the process | waits for the way out |

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use x86_64::registers::rflags::RFlags;

use crate::abi::{Registers, SigInfo, UNUSUAL_FLAGS};
use crate::context::callbacks::Fault;
use crate::context::inbox::{KICK, SYNCHRONOUS, bit};
use crate::context::{Block, Event, entry};
use crate::errno::Errno;
use crate::exit::fail_with;
use crate::guest::{self, GuestAddr};
use crate::time::clock;
use crate::{cpu, host, layout};

const SYS_USER_DISPATCH: i32 = 2;
const CODE_SEGMENT: u16 = 0x33;
const AUDIT_ARCH_X86_64: u64 = 0xc000_003e;

/// The start of the kernel's `struct ucontext`.
#[repr(C)]
pub(super) struct Context {
    flags_and_link: [u64; 2],
    stack: libc::stack_t,
    registers: Registers,
    segments: u64,
    error_code: u64,
    trap_number: u64,
    old_mask: u64,
    fault_address: u64,
    extended_state_and_reserved: [u64; 9],
    mask: u64,
}

macro_rules! address {
    ($label:path) => {
        $label as *const () as u64
    };
}

/// The host leaves the guest's alignment check on.
#[unsafe(naked)]
pub(super) extern "C" fn enter() {
    core::arch::naked_asm!("pushfq", "and dword ptr [rsp], ~{}", "popfq", "jmp {}",
        const RFlags::ALIGNMENT_CHECK.bits(), sym handle);
}

/// Runs on the block's signal stack with every signal blocked, and perhaps with the guest's GS base.
/// It must not allocate or lock.
extern "C" fn handle(signal: i32, info: &SigInfo, context: &mut Context) {
    // SAFETY: the host has named the thread's signal stack.
    let block = unsafe { Block::below(context.stack.ss_sp.cast()) };
    let Registers { rip, rsp, .. } = context.registers;
    let synchronous = bit(signal) & SYNCHRONOUS != 0 && info.code > 0;
    let leaving = (address!(entry::sedge_exit)..address!(entry::sedge_exit_end)).contains(&rip);
    let entering =
        (address!(entry::sedge_gramine_entry)..address!(entry::sedge_exit)).contains(&rip);
    let in_libos = leaving || entering || block.stack_holds(rsp);

    if context.segments as u16 != CODE_SEGMENT {
        context.segments = context.segments & !0xffff | u64::from(CODE_SEGMENT);
        return enter_libos(block, context, Event::ForeignCode);
    } else if !synchronous {
        let is_kick = signal == KICK && info.code == libc::SI_TKILL;
        if !is_kick && !block.inbox.add(info) {
            block.inbox.throttled.store(true, Relaxed);
            context.mask = !SYNCHRONOUS;
        }
        block.attention.store(1, Relaxed);
        if !in_libos {
            enter_libos(block, context, Event::Interrupt);
        } else if leaving {
            block.take_gs();
            redirect(block, context, address!(entry::sedge_exit));
        } else if (address!(host::sedge_blocking)..address!(host::sedge_blocking_end))
            .contains(&rip)
        {
            context.registers.rip = address!(host::sedge_blocking_refused);
        }
        return;
    }

    let is_syscall = signal == libc::SIGSYS && info.code == SYS_USER_DISPATCH;
    let fault = Event::Fault(Fault {
        info: *info,
        error_code: context.error_code,
        trap_number: context.trap_number,
        address: context.fault_address,
    });
    let reads_clock = is_syscall && clock::is_fallback(context.registers.rax, rip);
    if !in_libos && !reads_clock {
        let event = match (is_syscall, info.fields[1] >> 32) {
            (true, AUDIT_ARCH_X86_64) => Event::Syscall,
            (true, _) => Event::ForeignSyscall,
            (false, _) => fault,
        };
        enter_libos(block, context, event);
    } else if is_syscall {
        // The host's vDSO fell back on a syscall.
        let Registers { rax, rdi, rsi, rdx, .. } = context.registers;
        // SAFETY: these are the arguments that `clock` or the guest gave to the vDSO.
        let result = unsafe { clock::fall_back(rax, [rdi, rsi, rdx]) };
        context.registers.rax = result.unwrap_or_else(Errno::to_register);
    } else if (address!(guest::sedge_access_begin)..address!(guest::sedge_access_failed))
        .contains(&rip)
    {
        context.registers.rip = address!(guest::sedge_access_failed);
    } else if leaving {
        // The guest asked to go on at an address that is not canonical. Its xmm registers are
        // loaded by then, and the block still holds the rest.
        block.take_gs();
        block.event.set(fault);
        redirect(block, context, address!(entry::sedge_event_entry));
    } else if signal == libc::SIGTRAP && entering {
        // A guest that single-steps has stepped into a patched site. Its flags are saved a few
        // instructions on, and the trap flag is then cleared.
    } else {
        internal_fault(signal, info, rip);
    }
}

fn enter_libos(block: &Block, context: &mut Context, event: Event) {
    block.set_guest_gs_base(block.take_gs());
    block.registers.set(context.registers);
    block.resume.set(context.registers.rip);
    block.event.set(event);
    redirect(block, context, address!(entry::sedge_event_entry));
}

fn redirect(block: &Block, context: &mut Context, rip: u64) {
    context.registers.rip = rip;
    context.registers.rsp = block.stack_top();
    context.registers.rflags &= !(UNUSUAL_FLAGS | RFlags::RESUME_FLAG).bits();
}

/// A fault in Sedge's own code is a bug, with one exception: a panic reads thread-local storage,
/// through what is still the guest's FS base. So try once more with some of Sedge's.
fn internal_fault(signal: i32, info: &SigInfo, rip: u64) {
    let host = spare_thread_storage();
    if cpu::fs_base() != host && cpu::set_fs_base(host).is_ok() {
        return;
    }
    let offset = rip.wrapping_sub(layout::own_code().start);
    let address = GuestAddr(info.fields[0]);
    fail_with(format_args!(
        "internal error: signal {signal} at sedge+{offset:#x}, address {address:?}"
    ));
}

/// An FS base whose thread-local variables are all zero, which is enough for a panic.
fn spare_thread_storage() -> GuestAddr {
    static STORAGE: [AtomicU64; 512] = [const { AtomicU64::new(0) }; _];
    // The variables lie below the base, which points at itself.
    let base = &STORAGE[256];
    base.store(base.as_ptr() as u64, Relaxed);
    GuestAddr(base.as_ptr() as u64)
}
