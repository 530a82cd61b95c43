//! Finds the tracers and tracees that were killed, and the tracees that the host has stopped.

use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::time::clock::Timespec;
use sedge_pal::time::timer::HostTimer;

use super::{job, release};
use crate::base::prelude::*;
use crate::base::registry::TraceeState;
use crate::process::ptrace_hooks::TIMER_TAG;
use crate::process::{Subsystem, Task};

pub(super) const PERIOD_NANOSECONDS: i64 = 50_000_000;

/// What `ptrace` keeps for a process.
#[derive(Default)]
pub(crate) struct Watch {
    timer: Mutex<Option<HostTimer>>,
    /// That with which the process is ending, while its threads end one by one.
    pub(super) exit_status: Mutex<Option<i32>>,
}

impl Subsystem for Watch {
    fn name() -> &'static str {
        "ptrace"
    }
}

stateless!(Watch, |this| this.timer.lock().take());

/// A timer that has a thread of the process, or the one that is given, look around.
pub(super) fn timer(nanoseconds: i64, thread: Option<HostPid>) -> Option<HostTimer> {
    let timer = HostTimer::new(libc::CLOCK_MONOTONIC, TIMER_TAG, thread).ok()?;
    timer.arm(Timespec::from_nanoseconds(nanoseconds), false).ok().map(|()| timer)
}

/// The process traces a thread, or is traced.
pub(super) fn start(task: &Task) {
    let mut slot = task.subsystem::<Watch>().timer.lock();
    if slot.is_none() {
        *slot = timer(PERIOD_NANOSECONDS, None);
    }
}

pub(super) fn is_gone(task: &Task, pid: Pid) -> bool {
    let process = task.registry().born_and_unborn().find(|it| it.pid == pid);
    process.is_none_or(|it| it.host.is_some() && pal::process::remote::has_ended(it.host))
}

pub(super) fn look(task: &Task) {
    let (registry, mut traced, mut is_involved) = (task.registry(), BTreeSet::new(), false);
    for (tid, tracee) in registry.tracees() {
        let (Some(tracer), pid) = (tracee.tracer(), tracee.pid.load(SeqCst)) else { continue };
        is_involved |= tracer.pid == task.pid() || pid == task.pid();
        if tracer.pid == task.pid() && tracee.state() != TraceeState::Ended {
            traced.insert(pid);
        } else if pid == task.pid() && is_gone(task, tracer.pid) {
            release::orphan(task, tid, tracee);
        }
    }
    for pid in traced {
        if is_gone(task, pid) {
            release::process_ended(task, pid, libc::SIGKILL);
        } else if let Ok(process) = registry.process(pid) {
            job::take_over(task, &process);
        }
    }
    let next = is_involved.then(|| timer(PERIOD_NANOSECONDS, None));
    *task.subsystem::<Watch>().timer.lock() = next.flatten();
}
