//! Single steps. The trap flag that makes them is set only while the guest runs.

use sedge_pal::cpu::{self, Registers};
use sedge_pal::signal::{Fault, SigInfo};
use x86_64::registers::rflags::RFlags;

use super::state::{attachment, local, resumed_by};
use super::stop;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::call::is_guests;
use crate::process::signal::deliver;

fn set_trap_flag(is_on: bool) {
    let (registers, flag) = (cpu::registers(), RFlags::TRAP_FLAG.bits());
    let rflags = if is_on { registers.rflags | flag } else { registers.rflags & !flag };
    cpu::change_registers(&Registers { rflags, ..registers });
}

/// A traced thread has come into the LibOS. Returns whether it was stepping.
pub(crate) fn enter(task: &Task) -> bool {
    let was_stepping = local(task).has_forced_trap_flag.replace(false);
    if was_stepping {
        set_trap_flag(false);
    }
    was_stepping
}

/// Whether the thread is in the host's vDSO, which no debugger knows of. It steps out of that
/// before it stops.
pub(crate) fn leaves_host_code(task: &Task) -> bool {
    let has_faulted = task.thread_signals().pending.set().0 & SigSet::SYNCHRONOUS.0 != 0;
    let is_traced = task.registry().tracee(task.tid()).is_some();
    let leaves = is_traced && !has_faulted && !task.must_exit() && !is_guests(cpu::registers().rip);
    if leaves {
        force_trap_flag(task);
    }
    leaves
}

fn force_trap_flag(task: &Task) {
    if cpu::registers().rflags & RFlags::TRAP_FLAG.bits() == 0 {
        local(task).has_forced_trap_flag.set(true);
        set_trap_flag(true);
    }
}

/// The thread is about to go back to the guest.
pub(crate) fn leave(task: &Task) {
    stop::forget_call(task);
    let mut debug = local(task).debug_registers.get();
    if attachment(task).is_some() && (resumed_by(task).steps() || debug.are_in_use()) {
        debug.before_step(&cpu::registers());
        local(task).debug_registers.set(debug);
        force_trap_flag(task);
    }
}

/// Whether the fault is the end of a step that the LibOS has asked for. It is then dealt with.
pub(crate) fn explains(task: &Task, fault: &Fault) -> bool {
    if !enter(task) {
        return false;
    }
    pal::thread::want_attention();
    if (fault.info.signal, fault.info.code) != (libc::SIGTRAP, libc::TRAP_TRACE) {
        return false;
    }
    let (mut debug, has_asked) = (local(task).debug_registers.get(), resumed_by(task).steps());
    let rip = cpu::registers().rip;
    if is_guests(rip) && attachment(task).is_some() && debug.after_step(rip, has_asked) {
        local(task).debug_registers.set(debug);
        let code = if has_asked { libc::TRAP_TRACE } else { libc::TRAP_HWBKPT };
        deliver::fault(task, &Fault { info: SigInfo { code, ..fault.info }, ..*fault });
    }
    true
}
