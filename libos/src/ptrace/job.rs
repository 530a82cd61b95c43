//! Stopping and continuing a process in the host's place.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;

use super::notify;
use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
use crate::base::registry::{Job, Member, TraceeFlags};
use crate::process::Task;

/// The code of a SIGCONT that is for the host alone.
const TAKE_OVER: i32 = -0x5e_d611;
const CONTINUED: i32 = 0xffff;

pub(super) fn of(task: &Task, process: &Member) -> &'static Job {
    &task.registry().annex(process).job
}

pub(super) fn own(task: &Task) -> &'static Job {
    of(task, &task.member())
}

pub(super) fn is_take_over(info: &SigInfo) -> bool {
    (info.signal, info.code) == (libc::SIGCONT, TAKE_OVER)
}

/// If the host has stopped the process, has the LibOS hold it instead, so that it can answer.
pub(super) fn take_over(task: &Task, process: &Member) {
    let is_stopped = |tid| {
        let thread = task.registry().thread(tid).ok().map(|(_, host)| host);
        TaskStat::read(HostTask { process: process.host, thread }).ok().map(|stat| stat.state.0)
    };
    let mut states = [process.pid]
        .into_iter()
        .chain(task.registry().threads(process.pid))
        .filter_map(is_stopped);
    if states.find(|&state| state != 'Z') != Some('T') {
        return;
    }
    task.registry().note_tracing();
    let job = of(task, process);
    job.hides_continuation.store(1, SeqCst);
    if job.stop_signal() == 0 {
        job.set_stop_signal(libc::SIGSTOP);
    }
    // Each thread takes its kick before it runs another instruction of the guest's.
    for (_, thread) in
        task.registry().threads(process.pid).flat_map(|it| task.registry().thread(it))
    {
        pal::signal::kick(process.host, thread);
    }
    let _ = pal::signal::send(process.host, None, &plain_info(libc::SIGCONT, TAKE_OVER));
}

/// Whether no process outside the caller's group, but in its session, could continue it.
fn is_orphaned(task: &Task) -> bool {
    let (registry, own) = (task.registry(), task.member().record);
    let (group, session) = (own.group.get().0, own.session.get().0);
    let mut parents =
        registry.group(group).flat_map(|it| registry.process(it.record.parent.get().0));
    group != registry.first_group.get().0
        && !parents.any(|it| {
            !it.is_reaper()
                && it.record.group.get().0 != group
                && it.record.session.get().0 == session
        })
}

fn wake_threads(task: &Task) {
    task.threads().values().for_each(|thread| task.wake(thread));
}

fn tell_parent(task: &Task, status: i32) {
    let record = task.member().record;
    own(task).status.store(status, SeqCst);
    let info = notify::describe((task.pid(), record.credentials.get().uid.real), status);
    notify::send(task, record.parent.get().0, &info);
}

/// Returns false if the host is to stop the process.
pub(super) fn stop(task: &Task, signal: i32) -> bool {
    if !task.registry().controls_job(&task.member()) {
        return false;
    }
    if signal == libc::SIGSTOP || !is_orphaned(task) {
        let was_running = own(task).set_stop_signal(signal) == 0;
        wake_threads(task);
        let tracer = task.registry().tracee(task.pid()).and_then(|it| it.tracer());
        if was_running && tracer.is_none_or(|it| it.pid != task.member().record.parent.get().0) {
            tell_parent(task, signal << 8 | 0x7f);
        }
    }
    true
}

/// The process has been sent SIGCONT.
pub(super) fn resume(task: &Task) {
    if !task.registry().controls_job(&task.member()) {
        return;
    }
    let was_stopped = own(task).set_stop_signal(0) != 0;
    for (_, tracee) in task.registry().tracees_in(task.pid()) {
        if tracee.flags().contains(TraceeFlags::SEIZED) {
            tracee.raise(TraceeFlags::TRAP_NOTIFY);
        }
    }
    wake_threads(task);
    if was_stopped {
        tell_parent(task, CONTINUED);
    }
}

/// See [`crate::process::ptrace_hooks::Ptrace::hides_sigchld`].
pub(super) fn hides_sigchld(task: &Task, child: Pid, code: i32) -> bool {
    let Ok(child) = task.registry().process(child) else { return false };
    let job = of(task, &child);
    // The host merges the signals of several children into one.
    let is_another_due = || {
        task.registry().members().any(|it| {
            it.record.parent.get().0 == task.pid()
                && of(task, &it).defers_sigchld.load(SeqCst) == 0
                && pal::process::remote::has_ended(it.host)
        })
    };
    let is_hidden = match code {
        libc::CLD_CONTINUED => job.hides_continuation.load(SeqCst) != 0,
        libc::CLD_STOPPED => {
            job.hides_continuation.fetch_and(job.stop_signal().min(1) as u32, SeqCst);
            false
        }
        _ => job.defers_sigchld.load(SeqCst) != 0,
    };
    is_hidden && !is_another_due()
}
