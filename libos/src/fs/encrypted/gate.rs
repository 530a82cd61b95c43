//! Keeps the end of a process from cutting short what its other threads do to an encrypted file.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use crate::process::Task;

/// How many threads have a turn on a file, or wait for one.
#[derive(Default)]
pub(super) struct Gate(AtomicU32);

pub(super) struct Inside<'a>(&'a Gate, &'a Task);

impl Drop for Inside<'_> {
    fn drop(&mut self) {
        let Self(Gate(inside), task) = self;
        inside.fetch_sub(1, SeqCst);
        if task.ending_thread().is_some() {
            let _ = Futex::own(inside, true).wake(1, ANY_BIT);
        }
    }
}

fn is_another_ending(task: &Task) -> bool {
    task.ending_thread().is_some_and(|tid| tid != task.tid())
}

fn wait_for_the_end() -> ! {
    loop {
        let _ = Futex::own(&AtomicU32::new(0), true).wait(0, ANY_BIT, None);
    }
}

impl Gate {
    /// Does not return if another thread is ending the process.
    pub(super) fn enter<'a>(&'a self, task: &'a Task) -> Inside<'a> {
        self.0.fetch_add(1, SeqCst);
        let inside = Inside(self, task);
        if is_another_ending(task) {
            drop(inside);
            wait_for_the_end();
        }
        inside
    }

    /// For a thread that ends the process: waits for those that are inside.
    pub(super) fn close(&self, task: &Task) {
        if is_another_ending(task) {
            wait_for_the_end();
        }
        while let count @ 1.. = self.0.load(SeqCst) {
            let _ = Futex::own(&self.0, true).wait(count, ANY_BIT, None);
        }
    }
}
