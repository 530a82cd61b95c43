//! The calls by which a thread handles, blocks and waits for signals.

use sedge_pal::time::clock::Timespec;

use crate::base::abi::signal::{
    Action, ActionFlags, AltStack, FullSigInfo, SigSet, Signal, plain_info,
};
use crate::base::deadline::timeout_after;
use crate::base::prelude::*;
use crate::process::children::forget_discarded;
use crate::process::signal::deliver::force;
use crate::process::signal::interrupt::{await_signal, sleep};
use crate::process::signal::mask::{set_mask, with_mask};
use crate::process::signal::{frame, route};
use crate::process::{Task, log};
use crate::signal::TERMINAL_SIGNALS;

constants! { MaskChange: i32 { SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK } }

syscalls! { Signal:
    rt_sigaction(signal: Signal, new: Option<In<Action>>, old: Option<Out<Action>>, size: usize);
    rt_sigprocmask(how: MaskChange, new: Option<In<SigSet>>, old: Option<Out<SigSet>>, size: usize);
    rt_sigpending(set: Out<SigSet>, size: usize);
    rt_sigsuspend(mask: In<SigSet>, size: usize), blocking;
    rt_sigtimedwait(set: In<SigSet>, info: Option<Out<FullSigInfo>>, timeout: Option<In<Timespec>>, size: usize),
        blocking;
    rt_sigreturn();
    sigaltstack(new: Option<In<AltStack>>, old: Option<Out<AltStack>>);
    pause(), blocking;
}

fn rt_sigaction(
    task: &Task,
    signal: Signal,
    new: Option<In<Action>>,
    old: Option<Out<Action>>,
    size: usize,
) -> Result<()> {
    if size != size_of::<SigSet>() {
        return Err(EINVAL);
    }
    let new = new.map(In::read).transpose()?;
    if !signal.is_valid() || new.is_some() && SigSet::UNBLOCKABLE.has(signal.0) {
        return Err(EINVAL);
    }
    let previous = match new {
        None => task.process_signals().action(signal.0),
        Some(new) => {
            let (flags, mask) =
                (new.flags & ActionFlags::all(), SigSet(new.mask.0 & !SigSet::UNBLOCKABLE.0));
            // What the host has held back so far meets the old action.
            if TERMINAL_SIGNALS.has(signal.0) {
                pal::signal::hold_terminal_signals(0);
                route::collect(task);
            }
            let previous =
                task.process_signals().replace_action(signal.0, &Action { flags, mask, ..new });
            if signal.0 == libc::SIGCHLD && previous.discards_children() {
                forget_discarded(task);
            }
            if new.ignores(signal.0) {
                route::discard(task, SigSet::of(&[signal.0]));
            } else if previous.ignores(signal.0) {
                task.timers().revive(SigSet::of(&[signal.0]), task.process_signals());
            }
            previous
        }
    };
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn rt_sigprocmask(
    task: &Task,
    how: MaskChange,
    new: Option<In<SigSet>>,
    old: Option<Out<SigSet>>,
    size: usize,
) -> Result<()> {
    if size != size_of::<SigSet>() {
        return Err(EINVAL);
    }
    let previous = task.thread_signals().mask();
    if let Some(new) = new {
        let SigSet(set) = new.read()?;
        let mask = match how {
            MaskChange::SIG_BLOCK => previous.0 | set,
            MaskChange::SIG_UNBLOCK => previous.0 & !set,
            MaskChange::SIG_SETMASK => set,
            _ => return Err(EINVAL),
        };
        set_mask(task, SigSet(mask));
    }
    old.map_or(Ok(()), |old| old.write(&previous))
}

fn rt_sigpending(task: &Task, set: Out<SigSet>, size: usize) -> Result<()> {
    // The host may be holding back a terminal signal for this thread.
    pal::signal::hold_terminal_signals(0);
    route::collect(task);
    let thread = task.thread_signals();
    let pending =
        (thread.pending.set().0 | task.process_signals().pending.set().0) & thread.mask().0;
    pal::guest::write(set.0, pending.to_le_bytes().get(..size).ok_or(EINVAL)?)
}

fn pause(task: &Task) -> Result<()> {
    task.block(|| sleep(None))
}

fn rt_sigsuspend(task: &Task, mask: In<SigSet>, size: usize) -> Result<()> {
    with_mask(task, Some(SigSet::read(mask, size)?), || pause(task))
}

fn rt_sigtimedwait(
    task: &Task,
    set: In<SigSet>,
    info: Option<Out<FullSigInfo>>,
    timeout: Option<In<Timespec>>,
    size: usize,
) -> Result<i32> {
    let set = SigSet(SigSet::read(set, size)?.0 & !SigSet::UNBLOCKABLE.0);
    let timeout = timeout.map(|timeout| timeout_after(timeout.read()?)).transpose()?;
    let taken = await_signal(task, set, timeout.as_ref())?;
    log::signal(task, &taken, "accepted");
    info.map_or(Ok(()), |info| info.write(&taken.into())).map(|()| taken.signal)
}

fn rt_sigreturn(task: &Task) -> Result<u64> {
    Ok(frame::pop(task).unwrap_or_else(|_| {
        force(task, &plain_info(libc::SIGSEGV, libc::SI_KERNEL));
        0
    }))
}

fn sigaltstack(task: &Task, new: Option<In<AltStack>>, old: Option<Out<AltStack>>) -> Result<()> {
    let rsp = pal::cpu::registers().rsp;
    let previous = task.own_signals().alt_stack.get().as_seen_from(rsp);
    new.map_or(Ok(()), |new| frame::set_alt_stack(task, &new.read()?, rsp))?;
    old.map_or(Ok(()), |old| old.write(&previous))
}
