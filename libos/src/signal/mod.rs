//! Signal actions, masks and queues. The LibOS owns them, and the host only carries and interrupts.
//!
//! Locks are taken in this order: timers, actions, a queue.

mod pending;
pub(crate) mod timers;

use core::cell::Cell;
use core::mem::take;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use sedge_pal::signal::{Fault, SigInfo};

pub(crate) use self::pending::Pending;
use crate::base::abi::signal::{Action, ActionFlags, AltStack, Handler, SigSet, Signal};
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::span::address_of;
use crate::base::state::{HostFds, Outcome, State};

pub(crate) struct ProcessSignals {
    /// All 64. They are on the heap because moving them would take pages of stack in every fork.
    actions: Mutex<Box<[Action]>>,
    pub pending: Pending,
    /// Which of SIGTTIN and SIGTTOU are ignored.
    pub ignored_terminal_signals: AtomicU64,
    /// How many SIGCONTs have come. One that comes before a stop has happened cancels it.
    pub continues: AtomicU32,
    /// The last children to be reaped, whose SIGCHLD may still be on its way.
    pub reaped: Mutex<[(HostPid, Pid); 16]>,
}

pub(crate) const TERMINAL_SIGNALS: SigSet = SigSet::of(&[libc::SIGTTIN, libc::SIGTTOU]);

impl State for ProcessSignals {
    /// The actions that differ from the default, and the pending signals.
    type Image = (Vec<(Signal, Action)>, Vec<SigInfo>);

    fn checkpoint(&self) -> Self::Image {
        (self.actions(), self.pending.list())
    }

    fn restore((actions, pending): Self::Image) -> Self {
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

    fn forked(&self) {
        self.pending.discard(SigSet(!0));
        *self.reaped.lock() = Default::default();
    }

    fn executed(&self) {
        self.reset_handlers();
        self.pending.discard_from_timers();
    }

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        (to.actions, to.pending) = self.checkpoint();
        Ok(())
    }

    fn load(from: &mut schema::Process, _: &mut HostFds) -> Outcome<Self::Image> {
        Ok((take(&mut from.actions), take(&mut from.pending)))
    }
}

impl ProcessSignals {
    /// Handlers are gone with the code that they were in. What is ignored stays ignored.
    pub fn reset_handlers(&self) {
        for (Signal(signal), Action { handler, .. }) in self.actions() {
            let handler = if handler == Handler::IGNORE { handler } else { Handler::DEFAULT };
            self.replace_action(signal, &Action { handler, ..Action::default() });
        }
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
    pub fn addresses(&self) -> [u64; 2] {
        [self.actions.lock().as_ptr() as u64, self.pending.addresses()]
    }

    /// The signal must be valid.
    pub fn action(&self, signal: i32) -> Action {
        self.actions.lock()[signal as usize - 1]
    }

    pub fn replace_action(&self, signal: i32, action: &Action) -> Action {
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
    pub mask: AtomicU64,
    /// What it is waiting for in `sigtimedwait`, blocked or not.
    pub awaited: AtomicU64,
    pub pending: Pending,
    /// Whether the LibOS holds it stopped.
    pub is_stopped: AtomicBool,
}

impl ThreadSignals {
    pub fn new(mask: SigSet, pending: Vec<SigInfo>) -> Self {
        Self { mask: mask.0.into(), pending: pending.into(), ..Self::default() }
    }

    #[inline]
    pub fn mask(&self) -> SigSet {
        SigSet(self.mask.load(SeqCst))
    }

    /// The addresses of the mask and of the pending set, for `/proc`.
    pub fn addresses(&self) -> [u64; 2] {
        [address_of(&self.mask), self.pending.addresses()]
    }

    pub fn wanted(&self) -> SigSet {
        let is_stopped = self.is_stopped.load(SeqCst);
        SigSet(if is_stopped { 0 } else { !self.mask().0 | self.awaited.load(SeqCst) })
    }
}

/// A signal that a thread has taken, and whose handler it will run.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub info: SigInfo,
    pub action: Action,
}

/// The part of a thread's signal state that is its own.
#[derive(Default)]
pub(crate) struct TaskSignals {
    pub alt_stack: Cell<AltStack>,
    pub claim: Cell<Option<Claim>>,
    /// The mask to go back to after a call that ran under another one.
    pub saved_mask: Cell<Option<SigSet>>,
    /// The call that was interrupted, by number, and how.
    pub interruption: Cell<Option<(u64, Errno)>>,
    /// The last fault, whose details every later frame repeats, as on Linux.
    pub fault: Cell<Option<Fault>>,
}

impl TaskSignals {
    pub fn note_interruption(&self, number: u64, error: Errno) {
        self.interruption.set(Some((number, error)));
        pal::thread::want_attention();
    }
}
