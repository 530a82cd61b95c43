//! Signals. The LibOS owns the actions, masks and queues; the host only carries and interrupts.
//!
//! A signal is queued by [`route`], taken by [`deliver`] on a thread's way back to the guest, and
//! becomes a call of the guest's handler in [`frame`].

pub(crate) mod abi;
pub(crate) mod calls;
mod deliver;
pub(crate) mod file;
mod frame;
pub(crate) mod kill;
mod pending;
pub(crate) mod route;

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, AtomicU64};

pub(crate) use abi::{Action, ActionFlags, AltStack, Handler, SigSet, Signal};
pub(crate) use deliver::{deliver, die_if_doomed, fault, force, is_handler_due};
pub(crate) use pending::Pending;
use sedge_pal::signal::{Fault, SigInfo};

use crate::prelude::*;
use crate::process::exhibit::address_of;

pub(crate) struct ProcessSignals {
    /// All 64. They are on the heap because moving them would take pages of stack in every fork.
    actions: Mutex<Box<[Action]>>,
    pub pending: Pending,
    /// Which of SIGTTIN and SIGTTOU are ignored.
    ignored_terminal_signals: AtomicU64,
    /// How many SIGCONTs have come. One that comes before a stop has happened cancels it.
    continues: AtomicU32,
    /// The last children to be reaped, whose SIGCHLD may still be on its way.
    pub reaped: Mutex<[(HostPid, Pid); 16]>,
}

const TERMINAL_SIGNALS: SigSet = SigSet::of(&[libc::SIGTTIN, libc::SIGTTOU]);

impl ProcessSignals {
    /// `actions` are those that differ from the default.
    pub fn new(actions: &[(Signal, Action)], pending: Vec<SigInfo>) -> Self {
        let this = Self {
            actions: Mutex::new(vec![Action::default(); 64].into()),
            pending: pending.into(),
            ignored_terminal_signals: AtomicU64::new(0),
            continues: AtomicU32::new(0),
            reaped: Mutex::default(),
        };
        for (signal, action) in actions.iter().filter(|(signal, _)| signal.is_valid()) {
            this.replace_action(signal.0, action);
        }
        this
    }

    /// Resets what a forked child does not inherit.
    pub fn forked(&mut self) {
        (self.pending, self.reaped) = Default::default();
    }

    /// The actions that differ from the default.
    pub fn actions(&self) -> Vec<(Signal, Action)> {
        let actions = self.actions.lock();
        (1..)
            .map(Signal)
            .zip(actions.iter().copied())
            .filter(|(_, action)| *action != Action::default())
            .collect()
    }

    /// The addresses of the actions and of the pending set, for `/proc`.
    pub fn exhibit(&self) -> [u64; 2] {
        [self.actions.lock().as_ptr() as u64, self.pending.exhibit()]
    }

    /// The signal must be valid.
    pub fn action(&self, signal: i32) -> Action {
        self.actions.lock()[signal as usize - 1]
    }

    fn replace_action(&self, signal: i32, action: &Action) -> Action {
        let mut actions = self.actions.lock();
        let old = core::mem::replace(&mut actions[signal as usize - 1], *action);
        if TERMINAL_SIGNALS.has(signal) {
            let bit = SigSet::of(&[signal]).0;
            let others = self.ignored_terminal_signals.load(SeqCst) & !bit;
            self.ignored_terminal_signals
                .store(others | if action.ignores(signal) { bit } else { 0 }, SeqCst);
        }
        let for_children = |action: &Action| {
            (!action.flags.contains(ActionFlags::SA_NOCLDSTOP), !action.discards_children())
        };
        if signal == libc::SIGCHLD && for_children(&old) != for_children(action) {
            let (reports_stops, leaves_zombies) = for_children(action);
            pal::signal::configure_children(reports_stops, leaves_zombies);
        }
        old
    }
}

/// The part of a thread's signal state that senders look at.
#[derive(Default)]
pub(crate) struct ThreadSignals {
    mask: AtomicU64,
    /// What it is waiting for in `sigtimedwait`, blocked or not.
    pub awaited: AtomicU64,
    pub pending: Pending,
}

impl ThreadSignals {
    pub fn new(mask: SigSet, pending: Vec<SigInfo>) -> Self {
        Self { mask: mask.0.into(), awaited: AtomicU64::new(0), pending: pending.into() }
    }

    #[inline]
    pub fn mask(&self) -> SigSet {
        SigSet(self.mask.load(SeqCst))
    }

    /// The addresses of the mask and of the pending set, for `/proc`.
    pub fn exhibit(&self) -> [u64; 2] {
        [address_of(&self.mask), self.pending.exhibit()]
    }

    fn wanted(&self) -> SigSet {
        SigSet(!self.mask().0 | self.awaited.load(SeqCst))
    }
}

/// A signal that a thread has taken, and whose handler it will run.
#[derive(Clone, Copy)]
struct Claim {
    info: SigInfo,
    action: Action,
}

/// The part of a thread's signal state that is its own.
#[derive(Default)]
pub(crate) struct TaskSignals {
    pub alt_stack: Cell<AltStack>,
    claim: Cell<Option<Claim>>,
    /// The mask to go back to after a call that ran under another one.
    saved_mask: Cell<Option<SigSet>>,
    /// The call that was interrupted, by number, and how.
    interruption: Cell<Option<(u64, Errno)>>,
    /// The last fault, whose details every later frame repeats, as on Linux.
    fault: Cell<Option<Fault>>,
}

impl TaskSignals {
    /// Resets what a forked child does not inherit.
    pub fn forked(&mut self) {
        *self = Self { alt_stack: self.alt_stack.clone(), ..Self::default() };
    }

    pub fn note_interruption(&self, number: u64, error: Errno) {
        self.interruption.set(Some((number, error)));
        pal::thread::want_attention();
    }
}

/// Changes the thread's mask without the host, unless a signal is pending.
#[inline]
pub(crate) fn set_mask(task: &Task, mask: SigSet) {
    let (thread, mask) = (&task.thread.signals, mask.0 & !SigSet::UNBLOCKABLE.0);
    // A sender stores the signal and then reads the mask, so one of the two sees the other.
    let old = thread.mask.swap(mask, SeqCst);
    let shared = task.process.signals.pending.set().0;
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
    let old = task.thread.signals.mask();
    set_mask(task, mask);
    task.snapshot.outer_mask.set(Some(old));
    let result = call();
    task.snapshot.outer_mask.set(None);
    match result {
        Err(error) if error.is_interruption() => {
            task.signals.saved_mask.set(Some(old));
            Err(if task.signals.claim.get().is_some() { EINTR } else { Errno::ERESTARTNOINTR })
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
    let ignored = task.process.signals.ignored_terminal_signals.load(SeqCst);
    pal::signal::hold_terminal_signals(task.thread.signals.mask().0 | ignored);
}
