//! Brings every thread of a process to a halt at a point from which it can be taken up again.
//!
//! A thread halts on its way back to the guest, or inside a call that sleeps. The call does not
//! return, so the running program notices nothing; a restored thread makes it again. The thread that
//! sees a request first is the process's chief, and speaks for it.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

use sedge_pal::guest::Sink;
use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::signal::SigInfo;
use sedge_pal::socket::Socket;
use sedge_pal::socket::channel::Channel;
use sedge_pal::time::clock::{self, Timespec};

use super::thread::{SavedThread, check_halt};
use super::{lead, process, wire};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, Refusal, State, refuse};
use crate::process::signal::route;
use crate::process::{Halt, Subsystem, Task};

/// How long threads and processes are given to halt, in nanoseconds.
pub(crate) const PATIENCE: i64 = 10_000_000_000;

#[derive(Default)]
pub(crate) struct Freezer {
    /// The role that the process has been asked to take, or 0.
    request: AtomicI32,
    /// Odd while threads are to halt. Each change has them take in their signals again.
    round: AtomicU32,
    /// Whether this round is one of [`Signals::All`].
    drains: AtomicBool,
    /// How many requests in a row have found a thread that could not halt.
    misses: AtomicU32,
    /// The thread that took the snapshot which this process was restored from, until it is told.
    pub untold_reader: AtomicI32,
    /// By thread: the round in which it halted and its state, or why it could not.
    pub(crate) threads: Mutex<BTreeMap<Pid, Outcome<(u32, SavedThread)>>>,
}

/// A request is for this process and its program alone.
impl State for Freezer {
    type Image = ();

    fn checkpoint(&self) {}

    fn restore((): ()) -> Self {
        Self::default()
    }

    /// No round is under way while the one thread forks.
    fn forked(&self) {
        self.request.store(0, SeqCst);
        self.misses.store(0, Relaxed);
        self.untold_reader.store(0, Relaxed);
        self.threads.lock().clear();
    }

    fn executed(&self) {}

    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        Ok(())
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<()> {
        Ok(())
    }
}

impl Subsystem for Freezer {
    fn name() -> &'static str {
        "freezer"
    }

    fn is_message(info: &SigInfo) -> bool {
        wire::is_request(info)
    }

    fn receive(&self, caller: &dyn Caller, request: &SigInfo) {
        // A vfork child, or a process that has no program yet, is asked again when it has one.
        let task = Task::of(caller);
        if !task.borrows_memory() && task.executable().is_some() {
            self.request.store(request.code, SeqCst);
            pal::thread::want_attention();
        }
    }

    fn pause(&self, caller: &dyn Caller, at: Halt) -> bool {
        self.is_wanted() && take_part(Task::of(caller), at)
    }
}

impl Freezer {
    #[inline]
    fn is_wanted(&self) -> bool {
        self.request.load(Relaxed) != 0 || self.round.load(SeqCst) & 1 == 1
    }

    fn advance(&self, step: u32) {
        self.round.fetch_add(step, SeqCst);
        let _ = Futex::own(&self.round, true).wake(i32::MAX as u32, ANY_BIT);
    }

    /// Sleeps while the round is `round`. Signals wait, and the caller must want attention later.
    pub(crate) fn sit_out(&self, round: u32) {
        while self.round.load(SeqCst) == round {
            pal::thread::take_attention();
            let _ = Futex::own(&self.round, true).wait(round, ANY_BIT, None);
        }
    }
}

#[cold]
#[inline(never)]
fn take_part(task: &Task, halt: Halt) -> bool {
    let freezer = task.subsystem::<Freezer>();
    if task.is_exiting() {
        return false;
    }
    if let Err(reason) = check_halt(task, halt) {
        if let role @ (wire::LEAD | wire::FOLLOW) = freezer.request.swap(0, SeqCst) {
            decline(task, role, &reason);
        }
        freezer.threads.lock().insert(task.tid(), Err(reason));
        return false;
    }
    freezer.misses.store(0, Relaxed);
    let directory = &task.rundir().0;
    match freezer.request.swap(0, SeqCst) {
        _ if freezer.round.load(SeqCst) & 1 == 1 => {}
        wire::LEAD => {
            if let Ok(recorder) = Channel::connect(directory, wire::RECORDER) {
                // The recorder tells the user.
                let _ = lead::take(task, halt, &recorder);
            }
        }
        wire::FOLLOW => {
            if let Some(chief) = Chief::claim(task, halt)
                && let Ok(leader) = Channel::connect(directory, wire::LEADER)
            {
                // The leader notices the hang-up.
                let _ = process::follow(&chief, &leader);
            }
        }
        _ => {}
    }
    stay(task, halt);
    pal::thread::want_attention();
    true
}

/// Whoever asked will ask again, and is told the reason if it lasts.
fn decline(task: &Task, role: i32, reason: &Refusal) {
    const TOLERATED: u32 = 500;
    let name = if role == wire::LEAD { wire::RECORDER } else { wire::LEADER };
    if task.subsystem::<Freezer>().misses.fetch_add(1, Relaxed) % TOLERATED == TOLERATED - 1
        && let Ok(asker) = Channel::connect(&task.rundir().0, name)
    {
        let (pid, reason) = (task.pid(), format!("thread {} {}", task.tid(), reason.0));
        let _ = match role {
            wire::LEAD => {
                wire::Frame::Refusal.send(&asker, format!("process {pid}: {reason}").as_bytes())
            }
            _ => wire::send(&asker, &(pid, refuse::<()>(reason)), None),
        };
    }
}

/// Halts for as long as the process has a chief.
fn stay(task: &Task, halt: Halt) {
    let freezer = task.subsystem::<Freezer>();
    while let Some(round) = Some(freezer.round.load(SeqCst)).filter(|round| round & 1 == 1) {
        report(task, halt, round);
        freezer.sit_out(round);
    }
}

fn report(task: &Task, halt: Halt, round: u32) {
    route::collect(task);
    while task.subsystem::<Freezer>().drains.load(SeqCst) && pal::signal::deferred() != 0 {
        pal::signal::resume(pal::signal::deferred());
        route::collect(task);
    }
    let saved = SavedThread::of(task, halt);
    task.subsystem::<Freezer>().threads.lock().insert(task.tid(), Ok((round, saved)));
}

/// Sleeps for a moment. The caller must want attention later.
pub(crate) fn pause() {
    pal::thread::take_attention();
    let end = Timespec::from_nanoseconds(clock::monotonic() + 500_000);
    let _ = clock::sleep_until(libc::CLOCK_MONOTONIC, &end);
}

/// Which signals a thread queues before it is saved.
#[derive(PartialEq)]
pub(crate) enum Signals {
    Arrived,
    /// Also a flood that it had left with the host. That ends only if every process has halted.
    All,
}

/// While it lives, the other threads halt when they can.
pub(crate) struct Chief<'a> {
    pub task: &'a Task,
    halt: Halt,
}

impl<'a> Chief<'a> {
    pub fn claim(task: &'a Task, halt: Halt) -> Option<Self> {
        let was = task.subsystem::<Freezer>().round.fetch_or(1, SeqCst);
        (was & 1 == 0).then(|| Self { task, halt })
    }

    pub fn round(&self) -> u32 {
        self.task.subsystem::<Freezer>().round.load(SeqCst)
    }

    /// Returns when every thread has halted and has queued the signals that reached it before
    /// this call. Gives false if the process is about to execute a program instead.
    pub fn gather(&self, signals: Signals) -> Outcome<bool> {
        let (task, freezer) = (self.task, self.task.subsystem::<Freezer>());
        freezer.drains.store(signals == Signals::All, SeqCst);
        freezer.advance(2);
        let (round, end) = (self.round(), clock::monotonic() + PATIENCE);
        report(task, self.halt, round);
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

impl Drop for Chief<'_> {
    fn drop(&mut self) {
        self.task.subsystem::<Freezer>().threads.lock().clear();
        self.task.subsystem::<Freezer>().drains.store(false, SeqCst);
        self.task.subsystem::<Freezer>().advance(1);
        pal::thread::want_attention();
    }
}

/// The text of `/dev/sedge/snapshot`.
pub(crate) fn take_for_guest(task: &Task) -> Result<&'static str> {
    if task
        .subsystem::<Freezer>()
        .untold_reader
        .compare_exchange(task.tid(), 0, Relaxed, Relaxed)
        .is_ok()
    {
        return Ok("restored\n");
    }
    let fail = |reason: &str, error| {
        pal::process::report(format_args!("cannot take a snapshot: {reason}"));
        error
    };
    if task.borrows_memory() {
        return Err(fail("the reader shares its parent's memory", EIO));
    }
    let recorder = Channel::connect(&task.rundir().0, wire::STANDING_RECORDER)
        .map_err(|_| fail("the instance was started without --snapshot-to", ENXIO))?;
    // The recorder may be busy with another snapshot, for which this thread must halt.
    if task.block(|| recorder.0.read(Sink::own(&mut [0])))? == 0 {
        return Err(EIO);
    }
    lead::take(task, Halt::ToTakeIt, &recorder).map(|()| "saved\n").map_err(|_| {
        // The recorder hangs up when it has said why.
        let _ = Socket(&recorder.0).shut_down(libc::SHUT_WR);
        while recorder.receive(&mut [0]).is_ok() {}
        EIO
    })
}
