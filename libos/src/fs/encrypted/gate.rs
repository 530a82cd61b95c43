//! Keeps the end of a process from cutting short what its other threads do to an encrypted file.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use crate::process::Task;

#[derive(Default)]
pub(super) struct Gate {
    /// How many threads have a turn on a file, or wait for one.
    inside: AtomicU32,
    /// The thread that is ending the process, or 0.
    closer: AtomicU32,
}

pub(super) struct Inside<'a>(&'a Gate);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        self.0.inside.fetch_sub(1, SeqCst);
        if self.0.closer.load(SeqCst) != 0 {
            let _ = Futex::own(&self.0.inside, true).wake(1, ANY_BIT);
        }
    }
}

impl Gate {
    fn wait_for_the_end(&self) -> ! {
        loop {
            let _ = Futex::own(&self.closer, true).wait(self.closer.load(SeqCst), ANY_BIT, None);
        }
    }

    /// Does not return if another thread is ending the process.
    pub(super) fn enter(&self, task: &Task) -> Inside<'_> {
        self.inside.fetch_add(1, SeqCst);
        let inside = Inside(self);
        if ![0, task.tid() as u32].contains(&self.closer.load(SeqCst)) {
            drop(inside);
            self.wait_for_the_end();
        }
        inside
    }

    /// Waits for the threads that are inside, and lets no other in.
    pub(super) fn close(&self, task: &Task) {
        if self.closer.compare_exchange(0, task.tid() as u32, SeqCst, SeqCst).is_err() {
            self.wait_for_the_end();
        }
        while let count @ 1.. = self.inside.load(SeqCst) {
            let _ = Futex::own(&self.inside, true).wait(count, ANY_BIT, None);
        }
    }
}
