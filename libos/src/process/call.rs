//! What a thread notes of the call that it is in, for the trace and for snapshots.

use core::cell::Cell;

use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::memory::{GuestPages, PAGE, page_floor};

#[derive(Default)]
pub(crate) struct CallState {
    /// The thread's own mask, while a call waits under another.
    pub outer_mask: Cell<Option<SigSet>>,
    /// Where in the host's vDSO a running signal handler will return to, or 0.
    pub host_return: Cell<u64>,
    /// How many bytes the call has moved.
    pub progress: Cell<usize>,
    /// An error number, and why the call would fail with it.
    pub reason: Cell<Option<(i32, String)>>,
    /// The count of patches at which this thread last retried a faulting instruction.
    pub retried_at: Cell<u64>,
    /// Linux's `restart_block`.
    pub restart: Cell<Option<Restart>>,
}

/// A call with a timeout that a tracer has interrupted, and that `restart_syscall` goes on with.
#[derive(Clone, Copy)]
pub(crate) struct Restart {
    pub number: u64,
    pub arguments: [u64; 6],
    /// See [`pal::time::clock::end_of`].
    pub end: i64,
}

pub(crate) fn is_guests(address: u64) -> bool {
    let start = page_floor(address);
    GuestPages::new(start..start.saturating_add(PAGE)).is_ok()
}

impl CallState {
    /// Notes the place that a signal handler will return to.
    #[inline]
    pub fn handler_called(&self, rip: u64) {
        if !is_guests(rip) {
            self.host_return.set(rip);
        }
    }

    #[inline]
    pub fn handler_returned(&self, rip: u64) {
        if self.host_return.get() == rip {
            self.host_return.set(0);
        }
    }

    /// Says, for as long as the result lives, that the current call has moved `done` bytes more.
    pub fn note_progress(&self, done: usize) -> Progress<'_> {
        Progress(&self.progress, self.progress.replace(self.progress.get() + done))
    }
}

pub(crate) struct Progress<'a>(&'a Cell<usize>, usize);

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}
