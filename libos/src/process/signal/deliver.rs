//! Takes pending signals and acts on them.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::signal::{Fault, SigInfo};

use super::mask::set_mask;
use super::{frame, route};
use crate::base::abi::signal::{Action, ActionFlags, Handler, SigSet, is_from_timer, plain_info};
use crate::base::prelude::*;
use crate::process::ptrace_hooks::Event;
use crate::process::task::Task;
use crate::process::{Halt, exit, log};
use crate::signal::Claim;

/// Takes a pending signal out of `wanted`, the thread's own first.
pub(crate) fn take(task: &Task, wanted: SigSet) -> Option<SigInfo> {
    loop {
        let own = task.thread_signals().pending.take(wanted);
        let taken = own.or_else(|| task.process_signals().pending.take(wanted));
        let mut info = match (taken, route::catch_up(task)) {
            (Some(info), _) => info,
            (None, true) => continue,
            (None, false) => return None,
        };
        task.signals_changed(SigSet(0));
        if !is_from_timer(&info) || task.timers().taken(&mut info) {
            return Some(info);
        }
    }
}

fn is_spared(task: &Task, action: &Action, signal: i32) -> bool {
    task.config().is_unkillable(task.pid())
        && action.handler == Handler::DEFAULT
        && !SigSet::UNBLOCKABLE.has(signal)
        && !task.is_traced()
}

/// Acts on pending signals until one needs its handler. A traced thread takes none inside a call.
fn claim_next(task: &Task, at: Halt) -> Option<Claim> {
    let signals = task.process_signals();
    loop {
        task.tell_ptrace(Event::Attention(at));
        if task.is_traced() && (at != Halt::BetweenCalls || task.must_exit()) {
            return None;
        }
        let continues = signals.continues.load(SeqCst);
        let mut info = take(task, SigSet(!task.thread_signals().mask().0))?;
        if let Some(ptrace) = task.ptrace() {
            let Some(chosen) = ptrace.signal_stop(task, info) else { continue };
            info = chosen;
        }
        let action = signals.action(info.signal);
        if action.ignores(info.signal) || is_spared(task, &action, info.signal) {
            log::signal(task, &info, "ignored");
        } else if action.handler != Handler::DEFAULT {
            if action.flags.contains(ActionFlags::SA_RESETHAND) {
                signals
                    .replace_action(info.signal, &Action { handler: Handler::DEFAULT, ..action });
            }
            return Some(Claim { info, action });
        } else if SigSet::STOPPING.has(info.signal) {
            log::signal(task, &info, "stops the process");
            pal::signal::hold_terminal_signals(0);
            let mut is_done = false;
            while !is_done && signals.continues.load(SeqCst) == continues {
                is_done = task.ptrace().is_some_and(|it| it.stop_process(task, info.signal))
                    || pal::signal::stop_for(info.signal) != Err(Errno::ERESTARTNOINTR);
                pal::thread::take_attention();
                route::collect(task);
            }
        } else {
            exit::die_of(task, &info);
        }
    }
}

/// See [`Task::is_interrupted`]. The signal is taken here, so no other thread can get it first.
pub(super) fn is_handler_due(task: &Task) -> bool {
    pal::thread::take_attention();
    route::collect(task);
    let is_due = task.must_exit() || pal::process::debugger::wants_guest_code() || {
        let claim = task.own_signals().claim.get().or_else(|| claim_next(task, Halt::InCall));
        task.own_signals().claim.set(claim);
        claim.is_some() || task.ptrace().is_some_and(|ptrace| ptrace.is_stop_due(task))
    };
    if is_due {
        pal::thread::want_attention();
    }
    is_due
}

/// For a wait that only a fatal signal ends. The caller must want attention again afterwards.
pub(crate) fn die_if_doomed(task: &Task) {
    pal::thread::take_attention();
    route::collect(task);
    let harmless =
        task.thread_signals().mask().0 | SigSet::STOPPING.0 | SigSet::IGNORED_BY_DEFAULT.0;
    let actions = task.process_signals().actions();
    let handled = actions.iter().filter(|(_, action)| action.handler != Handler::DEFAULT);
    let harmless = handled.fold(harmless, |set, (signal, _)| set | SigSet::of(&[signal.0]).0);
    let is_traced = task.registry().tracee(task.tid()).is_some();
    let fatal = if is_traced { SigSet::of(&[libc::SIGKILL]).0 } else { !0 };
    if let Some(info) = take(task, SigSet(fatal & !harmless)) {
        exit::die_of(task, &info);
    }
}

/// Runs on the way back to the guest: sets up the handlers that are due, and restarts the call.
/// It breaks off if another thread is executing a program, and this one must end.
pub(crate) fn deliver(task: &Task) -> ControlFlow<()> {
    route::collect(task);
    let signals = task.own_signals();
    loop {
        if task.must_exit() {
            return ControlFlow::Break(());
        }
        let Some(claim) = signals.claim.take().or_else(|| claim_next(task, Halt::BetweenCalls))
        else {
            break;
        };
        log::signal(task, &claim.info, "handled");
        let mut registers = cpu::registers();
        task.leave_trampoline(&mut registers);
        if let Some((number, error)) = signals.interruption.take() {
            settle_call(&mut registers, number, error, Some(&claim.action));
        }
        let mask = task.thread_signals().mask();
        if frame::push(task, &claim, registers, signals.saved_mask.get().unwrap_or(mask)).is_ok() {
            signals.saved_mask.set(None);
            let defers = !claim.action.flags.contains(ActionFlags::SA_NODEFER);
            let itself = if defers { SigSet::of(&[claim.info.signal]).0 } else { 0 };
            set_mask(task, SigSet(mask.0 | claim.action.mask.0 | itself));
            task.tell_ptrace(Event::HandlerEntered);
        } else if claim.info.signal == libc::SIGSEGV {
            exit::die_of(task, &claim.info);
        } else {
            cpu::set_registers(&registers);
            force(task, &plain_info(libc::SIGSEGV, libc::SI_KERNEL));
        }
    }
    if let Some((number, error)) = signals.interruption.take() {
        let mut registers = cpu::registers();
        settle_call(&mut registers, number, error, None);
        cpu::set_registers(&registers);
    }
    if let Some(mask) = signals.saved_mask.take() {
        set_mask(task, mask);
    }
    ControlFlow::Continue(())
}

/// Makes an interrupted call either start again or fail with `EINTR`, as the handler's `action` says.
fn settle_call(registers: &mut Registers, number: u64, error: Errno, action: Option<&Action>) {
    /// `jmp gs:[24]`, which Gramine's C libraries have in place of `syscall`.
    const GRAMINE_CALL: [u8; 8] = [0x65, 0xff, 0x24, 0x25, 24, 0, 0, 0];
    let restarts = match (error, action) {
        (Errno::ERESTARTNOINTR, _) => true,
        (Errno::ERESTARTSYS, Some(action)) => action.flags.contains(ActionFlags::SA_RESTART),
        _ => error.is_restart() && action.is_none(),
    };
    let goes_on = error == Errno::ERESTART_RESTARTBLOCK;
    let number = if goes_on { libc::SYS_restart_syscall as u64 } else { number };
    if restarts {
        let long = registers.rip.wrapping_sub(GRAMINE_CALL.len() as u64);
        let is_long = In::new(GuestAddr(long)).read() == Ok(GRAMINE_CALL);
        (registers.rax, registers.rip) =
            (number, if is_long { long } else { registers.rip.wrapping_sub(2) });
    } else {
        registers.rax = EINTR.to_register();
    }
}

/// Sends this thread a signal that it can neither block nor ignore.
pub(crate) fn force(task: &Task, info: &SigInfo) {
    let (action, mask) = (task.process_signals().action(info.signal), task.thread_signals().mask());
    if matches!(action.handler, Handler::DEFAULT | Handler::IGNORE) || mask.has(info.signal) {
        if !task.is_traced() {
            exit::die_of(task, info);
        }
        let fatal = Action { handler: Handler::DEFAULT, ..action };
        task.process_signals().replace_action(info.signal, &fatal);
        set_mask(task, SigSet(mask.0 & !SigSet::of(&[info.signal]).0));
    }
    task.thread_signals().pending.add(info);
    pal::thread::want_attention();
}

/// A guest instruction has faulted.
pub(crate) fn fault(task: &Task, fault: &Fault) {
    task.own_signals().fault.set(Some(*fault));
    force(task, &fault.info);
}
