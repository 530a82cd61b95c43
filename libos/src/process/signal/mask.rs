//! Changing the signals that a thread blocks.

use core::sync::atomic::Ordering::SeqCst;

use super::route;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::process::task::Task;
use crate::signal::TERMINAL_SIGNALS;

/// Changes the thread's mask without the host, unless a signal is pending.
#[inline]
pub(crate) fn set_mask(task: &Task, mask: SigSet) {
    let (thread, mask) = (task.thread_signals(), mask.0 & !SigSet::UNBLOCKABLE.0);
    // A sender stores the signal and then reads the mask, so one of the two sees the other.
    let old = thread.mask.swap(mask, SeqCst);
    let shared = task.process_signals().pending.set().0;
    if (shared | thread.pending.set().0 | pal::signal::deferred()) & !mask != 0 {
        pal::thread::want_attention();
    }
    if shared & mask & !old != 0 {
        route::pass_on(task, SigSet(shared & mask & !old));
    }
    if old & !mask & TERMINAL_SIGNALS.0 != 0 {
        pal::signal::hold_terminal_signals(0);
    }
}

/// Runs a call under a temporary mask, as `ppoll` does. An interruption becomes `EINTR`, and the
/// handler then starts with that mask and returns to the old one.
#[inline]
pub(crate) fn with_mask<T>(
    task: &Task,
    mask: Option<SigSet>,
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(mask) = mask else { return call() };
    let old = task.thread_signals().mask();
    set_mask(task, mask);
    task.call().outer_mask.set(Some(old));
    let result = call();
    task.call().outer_mask.set(None);
    match result {
        Err(error) if error.is_interruption() => {
            task.own_signals().saved_mask.set(Some(old));
            Err(if task.own_signals().claim.get().is_some() || task.is_traced() {
                EINTR
            } else {
                Errno::ERESTARTNOINTR
            })
        }
        result => {
            set_mask(task, old);
            result
        }
    }
}

/// Lets a terminal see whether this thread blocks or ignores SIGTTIN and SIGTTOU.
#[inline]
pub(crate) fn before_terminal_call(task: &Task) {
    let ignored = task.process_signals().ignored_terminal_signals.load(SeqCst);
    pal::signal::hold_terminal_signals(task.thread_signals().mask().0 | ignored);
}
