//! Calls that sleep, and the signals that end them.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};

use super::{deliver, route};
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::process::{Halt, Task};

impl Task {
    /// Repeats a PAL call that may sleep until it finishes, or a signal handler is due.
    ///
    /// The host interrupts a call for many things that the guest must not notice: a blocked or
    /// ignored signal, one for another thread, a stop. So a call with a timeout must work out the
    /// time left on each turn. Return an interruption as it is, and the guest sees `EINTR` or a
    /// restart as on Linux.
    #[inline]
    pub fn block<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let mut cause = Errno::ERESTARTNOINTR;
        loop {
            match call() {
                Err(error) if error.is_interruption() => {
                    if error != Errno::ERESTARTNOINTR {
                        cause = error;
                    }
                    if self.is_interrupted() {
                        return Err(cause);
                    }
                }
                result => return result,
            }
        }
    }

    /// Whether the current call must return, so that a signal handler can run. Signals that need no
    /// handler are dealt with here: the process may stop or end. Hold no lock when you ask.
    ///
    /// A host call that moved part of its data was cut short for the guest's sake only if this is
    /// true. Otherwise the rest must follow.
    pub fn is_interrupted(&self) -> bool {
        loop {
            let is_due = deliver::is_handler_due(self);
            self.wait_until_copied();
            if is_due || !self.pause(Halt::InCall) {
                return is_due;
            }
        }
    }
}

/// Sleeps until the thread's attention is wanted, or until `ETIMEDOUT`.
pub(crate) fn sleep(timeout: Option<&Timeout>) -> Result<()> {
    pal::signal::hold_terminal_signals(0);
    match Futex::own(&AtomicU32::new(0), true).wait(0, ANY_BIT, timeout) {
        Err(ETIMEDOUT) => Err(ETIMEDOUT),
        _ => Err(EINTR),
    }
}

/// Takes a signal of `set`. Fails with `EAGAIN` at the timeout, and with `EINTR` for a handler.
pub(crate) fn await_signal(
    task: &Task,
    set: SigSet,
    timeout: Option<&Timeout>,
) -> Result<pal::signal::SigInfo> {
    let awaited = &task.thread_signals().awaited;
    awaited.store(set.0, SeqCst);
    let mut slept = Ok(());
    let taken = loop {
        pal::thread::take_attention();
        route::collect(task);
        if let Some(taken) = deliver::take(task, set) {
            break Ok(taken);
        } else if slept == Err(ETIMEDOUT) {
            break Err(EAGAIN);
        } else if task.is_interrupted() {
            break Err(EINTR);
        }
        // Looking for an interruption collects signals, and one may be what is awaited.
        if (task.thread_signals().pending.set().0 | task.process_signals().pending.set().0) & set.0
            == 0
        {
            slept = sleep(timeout);
        }
    };
    awaited.store(0, SeqCst);
    route::pass_on(task, set);
    pal::thread::want_attention();
    taken
}
