//! How an attachment ends.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex};

use super::abi::Options;
use super::{job, notify};
use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
use crate::base::registry::{Tracee, TraceeState};
use crate::process::Task;

/// Has a thread look at its entry, whether it waits on that or not.
pub(super) fn alert(task: &Task, tid: Pid) {
    if let Ok((process, thread)) = task.registry().thread(tid) {
        pal::signal::kick(process.host, thread);
    }
}

pub(super) fn wake(tracee: &Tracee) {
    let _ = Futex::own(&tracee.state, false).wake(1, ANY_BIT);
}

/// Lets the thread go. If it has ended, its parent now hears of that.
pub(super) fn detach(task: &Task, tid: Pid, tracee: &Tracee) {
    let (has_ended, status) = (tracee.state() == TraceeState::Ended, tracee.status.load(SeqCst));
    let (is_first, uid) = (tracee.pid.load(SeqCst) == tid, tracee.uid.load(SeqCst));
    if !task.registry().detach(tid) {
        return;
    }
    if !has_ended {
        alert(task, tid);
    }
    if let Some(process) = task.registry().process(tid).ok().filter(|_| is_first) {
        let (deferred, parent) =
            (&job::of(task, &process).defers_sigchld, process.record.parent.get().0);
        match has_ended {
            true if deferred.load(SeqCst) != 0 => {
                notify::send(task, parent, &notify::describe((tid, uid), status))
            }
            true => notify::wake(task, parent),
            false => deferred.store(0, SeqCst),
        }
    }
}

/// Its tracer is gone.
pub(super) fn orphan(task: &Task, tid: Pid, tracee: &Tracee) {
    if Options(tracee.options.load(SeqCst)).contains(Options::PTRACE_O_EXITKILL)
        && tracee.state() != TraceeState::Ended
        && let Ok(process) = task.registry().process(tracee.pid.load(SeqCst))
    {
        let _ = pal::signal::send(process.host, None, &plain_info(libc::SIGKILL, libc::SI_KERNEL));
    }
    detach(task, tid, tracee);
}

/// Notes that the thread has ended, and tells its tracer.
pub(super) fn ended(task: &Task, tid: Pid, tracee: &Tracee, status: i32) {
    let Some(tracer) = tracee.tracer().filter(|_| tracee.state() != TraceeState::Ended) else {
        return;
    };
    let process = task.registry().process(tid).ok().filter(|it| it.pid == tid);
    let is_told_by_host = process.is_some_and(|it| it.record.parent.get().0 == tracer.pid);
    let info = notify::describe((tid, tracee.uid.load(SeqCst)), status);
    tracee.status.store(status, SeqCst);
    tracee.set_state(TraceeState::Ended);
    match is_told_by_host {
        true => notify::wake(task, tracer.pid),
        false => notify::send(task, tracer.pid, &info),
    }
}

/// The same for all of a process's threads.
pub(super) fn process_ended(task: &Task, pid: Pid, status: i32) {
    let (first, others): (Vec<_>, Vec<_>) =
        task.registry().tracees_in(pid).partition(|it| it.0 == pid);
    others.into_iter().chain(first).for_each(|(tid, tracee)| ended(task, tid, tracee, status));
}
