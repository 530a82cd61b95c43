//! How a process learns that a snapshot is wanted. The thread that sees the request first takes the
//! role that it names, and the others halt.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32};

use sedge_pal::guest::Sink;
use sedge_pal::signal::SigInfo;
use sedge_pal::socket::Socket;
use sedge_pal::socket::channel::Channel;

use super::freezer::Freezer;
use super::thread::check_halt;
use super::{follower, leader, wire};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, Refusal, State, refuse};
use crate::process::{Halt, Subsystem, Task};

#[derive(Default)]
pub(crate) struct Requests {
    /// The role that the process has been asked to take, or 0.
    role: AtomicI32,
    /// How many requests in a row have found a thread that could not halt.
    misses: AtomicU32,
    /// The thread that took the snapshot which this process was restored from, until it is told.
    pub(super) untold_reader: AtomicI32,
    pub(super) freezer: Freezer,
}

/// A request is for this process and its program alone.
impl State for Requests {
    type Image = ();

    fn checkpoint(&self) {}

    fn restore((): ()) -> Self {
        Self::default()
    }

    /// No round is under way while the one thread forks.
    fn forked(&self) {
        self.role.store(0, SeqCst);
        self.misses.store(0, Relaxed);
        self.untold_reader.store(0, Relaxed);
        self.freezer.threads.lock().clear();
    }

    fn executed(&self) {}

    fn save(&self, _: &mut schema::Process) -> Outcome<()> {
        Ok(())
    }

    fn load(_: &mut schema::Process, _: &mut HostFds) -> Outcome<()> {
        Ok(())
    }
}

impl Subsystem for Requests {
    fn name() -> &'static str {
        "snapshot requests"
    }

    fn is_message(info: &SigInfo) -> bool {
        wire::is_request(info)
    }

    fn receive(&self, caller: &dyn Caller, request: &SigInfo) {
        // A vfork child, or a process that has no program yet, is asked again when it has one.
        let task = Task::of(caller);
        if !task.borrows_memory() && task.executable().is_some() {
            self.role.store(request.code, SeqCst);
            pal::thread::want_attention();
        }
    }

    fn pause(&self, caller: &dyn Caller, at: Halt) -> bool {
        (self.role.load(Relaxed) != 0 || self.freezer.is_freezing())
            && take_part(Task::of(caller), at)
    }
}

#[cold]
#[inline(never)]
fn take_part(task: &Task, halt: Halt) -> bool {
    let Requests { role, misses, freezer, .. } = task.subsystem();
    if task.is_exiting() {
        return false;
    }
    if let Err(reason) = check_halt(task, halt) {
        if let asked @ (wire::LEAD | wire::FOLLOW) = role.swap(0, SeqCst) {
            decline(task, asked, &reason);
        }
        freezer.threads.lock().insert(task.tid(), Err(reason));
        return false;
    }
    misses.store(0, Relaxed);
    let directory = &task.rundir().0;
    match role.swap(0, SeqCst) {
        _ if freezer.is_freezing() => {}
        wire::LEAD => {
            if let Ok(recorder) = Channel::connect(directory, wire::RECORDER) {
                // The recorder tells the user.
                let _ = leader::take(task, freezer, halt, &recorder);
            }
        }
        wire::FOLLOW => {
            if let Some(freeze) = freezer.freeze(task, halt)
                && let Ok(leader) = Channel::connect(directory, wire::LEADER)
            {
                // The leader notices the hang-up.
                let _ = follower::follow(&freeze, &leader);
            }
        }
        _ => {}
    }
    freezer.halt(task, halt);
    pal::thread::want_attention();
    true
}

/// Whoever asked will ask again, and is told the reason if it lasts.
fn decline(task: &Task, role: i32, reason: &Refusal) {
    const TOLERATED: u32 = 500;
    let name = if role == wire::LEAD { wire::RECORDER } else { wire::LEADER };
    if task.subsystem::<Requests>().misses.fetch_add(1, Relaxed) % TOLERATED == TOLERATED - 1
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

/// The text of `/dev/sedge/snapshot`.
pub(super) fn take_for_guest(task: &Task) -> Result<&'static str> {
    let Requests { untold_reader, freezer, .. } = task.subsystem();
    if untold_reader.compare_exchange(task.tid(), 0, Relaxed, Relaxed).is_ok() {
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
    leader::take(task, freezer, Halt::InSnapshotRead, &recorder).map(|()| "saved\n").map_err(|_| {
        // The recorder hangs up when it has said why.
        let _ = Socket(&recorder.0).shut_down(libc::SHUT_WR);
        while recorder.receive(&mut [0]).is_ok() {}
        EIO
    })
}
