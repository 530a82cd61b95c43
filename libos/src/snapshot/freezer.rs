//! Brings every thread of a process to a halt at a point from which it can be taken up again.
//!
//! A thread halts on its way back to the guest, or inside a call that sleeps. The call does not
//! return, so the running program notices nothing; a restored thread makes it again. One thread
//! holds the [`Freeze`], and speaks for the process.
//!
//! The list of threads is locked before [`Freezer::threads`], and nothing is locked after that.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::time::clock::{self, Timespec};

use super::thread;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, Refusal, refuse};
use crate::process::signal::route;
use crate::process::{Halt, Task};

/// How long threads and processes are given to halt, in nanoseconds.
pub(super) const TIMEOUT: i64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Freezer {
    /// Odd while threads are to halt. Each change has them take in their signals again.
    round: AtomicU32,
    /// Whether this round is one of [`Signals::All`].
    drains: AtomicBool,
    /// By thread: the round in which it halted and its state, or why it could not.
    pub threads: Mutex<BTreeMap<Pid, Outcome<(u32, schema::Thread)>>>,
}

impl Freezer {
    #[inline]
    pub fn is_freezing(&self) -> bool {
        self.round.load(SeqCst) & 1 == 1
    }

    /// `None` if another thread has been first.
    pub fn freeze<'a>(&'a self, task: &'a Task, halt: Halt) -> Option<Freeze<'a>> {
        (self.round.fetch_or(1, SeqCst) & 1 == 0).then(|| Freeze { task, freezer: self, halt })
    }

    fn advance(&self, step: u32) {
        self.round.fetch_add(step, SeqCst);
        let _ = Futex::own(&self.round, true).wake(i32::MAX as u32, ANY_BIT);
    }

    /// Sleeps while the round is `round`. Signals wait, and the caller must want attention later.
    pub fn wait_out(&self, round: u32) {
        while self.round.load(SeqCst) == round {
            pal::thread::take_attention();
            let _ = Futex::own(&self.round, true).wait(round, ANY_BIT, None);
        }
    }

    /// Halts for as long as another thread holds a [`Freeze`].
    pub fn halt(&self, task: &Task, halt: Halt) {
        while let Some(round) = Some(self.round.load(SeqCst)).filter(|round| round & 1 == 1) {
            self.report(task, halt, round);
            self.wait_out(round);
        }
    }

    fn report(&self, task: &Task, halt: Halt, round: u32) {
        route::collect(task);
        while self.drains.load(SeqCst) && pal::signal::deferred() != 0 {
            pal::signal::resume(pal::signal::deferred());
            route::collect(task);
        }
        let saved = thread::save(task, halt);
        self.threads.lock().insert(task.tid(), Ok((round, saved)));
    }
}

/// Sleeps for a moment. The caller must want attention later.
pub(super) fn pause() {
    pal::thread::take_attention();
    let end = Timespec::from_nanoseconds(clock::monotonic() + 500_000);
    let _ = clock::sleep_until(libc::CLOCK_MONOTONIC, &end);
}

/// Which signals a thread queues before it is saved.
#[derive(PartialEq)]
pub(super) enum Signals {
    Arrived,
    /// Also a flood that it had left with the host. That ends only if every process has halted.
    All,
}

/// While it lives, the other threads halt when they can.
pub(super) struct Freeze<'a> {
    pub task: &'a Task,
    pub freezer: &'a Freezer,
    halt: Halt,
}

impl Freeze<'_> {
    pub fn round(&self) -> u32 {
        self.freezer.round.load(SeqCst)
    }

    /// Returns when every thread has halted and has queued the signals that reached it before
    /// this call. Gives false if the process is about to execute a program instead.
    pub fn wait_for_threads(&self, signals: Signals) -> Outcome<bool> {
        let (task, freezer) = (self.task, self.freezer);
        freezer.drains.store(signals == Signals::All, SeqCst);
        freezer.advance(2);
        let (round, end) = (self.round(), clock::monotonic() + TIMEOUT);
        freezer.report(task, self.halt, round);
        while !task.must_exit() {
            let threads: Vec<_> = task.threads().values().cloned().collect();
            let halted = freezer.threads.lock();
            let has_halted = |tid| matches!(halted.get(&tid), Some(Ok((at, _))) if *at == round);
            let late: Vec<_> = threads.iter().filter(|thread| !has_halted(thread.tid())).collect();
            // A thread may have made another after the list was taken, and have halted since.
            if late.is_empty() && task.thread_count() as usize == threads.len() {
                return Ok(true);
            }
            if let Some(thread) = late.first().filter(|_| clock::monotonic() > end) {
                let reason = match halted.get(&thread.tid()) {
                    Some(Err(Refusal(reason))) => reason,
                    _ => "does not halt; it may be waiting for a vfork child",
                };
                return refuse(format_args!("thread {} {reason}", thread.tid()));
            }
            drop(halted);
            late.iter().for_each(|thread| task.wake(thread));
            pause();
        }
        Ok(false)
    }
}

impl Drop for Freeze<'_> {
    fn drop(&mut self) {
        self.freezer.threads.lock().clear();
        self.freezer.drains.store(false, SeqCst);
        self.freezer.advance(1);
        pal::thread::want_attention();
    }
}
