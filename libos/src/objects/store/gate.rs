//! The turns in which a change is announced and made, and the futex on which others wait for one.
//!
//! Sleepers are woken before the change, and wait for the end of the turn. So they cannot miss a
//! change whose author gets no further. Whoever waits too long for a turn removes its holder's draft.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use sedge_pal::time::clock::{self, Timespec};

use crate::base::prelude::*;
use crate::process::Task;

/// How long a turn may last, in nanoseconds.
const PATIENCE: i64 = 10_000_000;
/// Set beside the number of a turn's draft if someone waits for its end.
const AWAITED: u32 = 1;

fn wake_all(word: &AtomicU32) {
    let _ = Futex::own(word, false).wake(i32::MAX as u32, ANY_BIT);
}

pub(super) fn draft_name(number: u32) -> Vec<u8> {
    format!("draft.{number}").into_bytes()
}

/// The words in the registry that serve a name, and others with the same digest.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    /// Numbers the drafts of the whole instance.
    drafts: &'static AtomicU32,
    /// The number of the draft whose turn it is, or 0.
    turn: &'static AtomicU32,
    pub changes: &'static AtomicU32,
}

impl Gate {
    pub fn of(task: &Task, digest: u64) -> Self {
        let [drafts, rest @ ..] = &task.registry().ipc_futexes;
        let (pairs, _) = rest.as_chunks();
        let [turn, changes] = &pairs[digest as usize % pairs.len()];
        Self { drafts, turn, changes }
    }

    pub fn next_number(self) -> u32 {
        (self.drafts.fetch_add(1, SeqCst) % (u32::MAX / 2) + 1) * 2
    }

    /// Wakes those who wait for a change, and gives the count of changes.
    pub fn announce(self) -> u32 {
        let seen = self.changes.fetch_add(1, SeqCst).wrapping_add(1);
        wake_all(self.changes);
        seen
    }

    fn end_turn(self, number: u32) {
        let end = |word| (word & !AWAITED == number).then_some(0);
        if self.turn.fetch_update(SeqCst, SeqCst, end).is_ok_and(|word| word & AWAITED != 0) {
            wake_all(self.turn);
        }
    }

    /// Returns when the turn that is being taken has ended, or has been taken away.
    pub fn settle(self, task: &Task) {
        let word = self.turn.load(SeqCst);
        if word == 0 {
            return;
        }
        let (number, awaited) = (word & !AWAITED, word | AWAITED);
        let _ = self.turn.compare_exchange(word, awaited, SeqCst, SeqCst);
        let end = clock::monotonic() + PATIENCE;
        let timeout = Timeout { at: Timespec::from_nanoseconds(end), realtime: false };
        while self.turn.load(SeqCst) == awaited {
            if clock::monotonic() >= end {
                task.rundir().remove(&draft_name(number));
                return self.end_turn(number);
            }
            let slept = Futex::own(self.turn, false).wait(awaited, ANY_BIT, Some(&timeout));
            // The signal stays due until the call returns, and ends each sleep at once.
            if slept.is_err_and(|error| error.is_interruption()) {
                pal::thread::yield_now();
            }
        }
    }

    pub fn in_turn<T>(self, task: &Task, number: u32, work: impl FnOnce() -> T) -> T {
        while self.turn.compare_exchange(0, number, SeqCst, SeqCst).is_err() {
            self.settle(task);
        }
        let result = work();
        self.end_turn(number);
        result
    }
}
