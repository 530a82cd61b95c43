//! Sending signals, to this process or to others.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;
use sedge_pal::time::clock::Timespec;

use super::route;
use crate::base::abi::signal::{FullSigInfo, SigSet, Signal, plain_info, sender_field};
use crate::base::prelude::*;
use crate::base::registry::{Member, Tracee};
use crate::memory::MemoryInfo;
use crate::process::exit;
use crate::process::proc_info::ProcInfo;
use crate::process::task::Task;
use crate::signal::Pending;

/// A signal that says that this process sent it.
pub(crate) fn from_caller(task: &Task, signal: Signal, code: i32) -> SigInfo {
    let uid = task.credentials().uid.real;
    SigInfo { fields: [sender_field(task.pid(), uid), 0, 0, 0], ..plain_info(signal.0, code) }
}

/// A guest's own `siginfo`. Only to itself may it pose as the kernel or as `kill`.
pub(crate) fn from_guest(
    task: &Task,
    target: Pid,
    signal: Signal,
    info: In<FullSigInfo>,
) -> Result<SigInfo> {
    let info = SigInfo { signal: signal.0, ..In::new(info.0).read()? };
    if (info.code >= 0 || info.code == libc::SI_TKILL) && target != task.tid() {
        Err(EPERM)
    } else {
        Ok(info)
    }
}

fn check_permission(task: &Task, target: &Member, tid: Pid, signal: Signal) -> Result<()> {
    signal.or_none()?;
    let is_same_session = || task.member().record.session.get() == target.record.session.get();
    let is_allowed = target.pid == task.pid()
        || task.credentials().may_signal(&task.credentials_of(target, tid))
        || signal.0 == libc::SIGCONT && is_same_session();
    if is_allowed { Ok(()) } else { Err(EPERM) }
}

/// Whether the LibOS queues this for its own process. The host does what no process can prevent.
fn is_local(task: &Task, target: &Member, signal: i32) -> bool {
    target.pid == task.pid()
        && signal != 0
        && (!SigSet::UNBLOCKABLE.has(signal) || is_job_control(task, target, signal))
}

/// Whether it stops or continues a process for which the LibOS does that.
fn is_job_control(task: &Task, target: &Member, signal: i32) -> bool {
    (signal == libc::SIGCONT || signal != 0 && SigSet::STOPPING.has(signal))
        && task.registry().controls_job(target)
}

/// As on Linux, a signal does nothing to a pid 1 that has no handler for it.
fn send_to_other(
    task: &Task,
    target: &Member,
    thread: Option<HostPid>,
    info: &SigInfo,
) -> Result<()> {
    match is_job_control(task, target, info.signal) {
        _ if target.is_reaper() => Ok(()),
        _ if task.config().is_unkillable(target.pid)
            && [libc::SIGKILL, libc::SIGSTOP].contains(&info.signal) =>
        {
            Ok(())
        }
        _ if info.signal == libc::SIGKILL => kill(task, target, info),
        true => pal::signal::carry(target.host, thread, info),
        false => pal::signal::send(target.host, thread, info),
    }
}

/// Whether a tracer has asked to see one of the process's threads end.
fn has_exit_stop(task: &Task, target: &Member) -> bool {
    let stops =
        |tracee: &Tracee| tracee.options.load(SeqCst) & libc::PTRACE_O_TRACEEXIT as u32 != 0;
    task.registry().tracees_in(target.pid).any(|(_, tracee)| stops(tracee))
}

/// Whether another process could be waiting for a robust lock that this one holds.
fn shares_memory(task: &Task, target: &Member) -> bool {
    let shown = task.peek::<ProcInfo>(target, target.pid, target.record.proc_info.load(SeqCst));
    let memory = shown.and_then(|shown| task.peek::<MemoryInfo>(target, target.pid, shown.memory));
    memory.is_ok_and(|memory| memory.has_shared != 0)
}

/// SIGKILL. Only the LibOS can release robust locks, since they hold the guest's ids. So a process
/// that may have any is given a moment to end itself.
pub(crate) fn kill(task: &Task, target: &Member, info: &SigInfo) -> Result<()> {
    const PATIENCE: Timespec = Timespec { seconds: 0, nanoseconds: 250_000_000 };
    let has_stop = has_exit_stop(task, target);
    if has_stop || shares_memory(task, target) {
        if target.pid == task.pid() {
            exit::die_of(task, info);
        }
        if pal::signal::carry(target.host, None, info).is_ok() {
            if has_stop {
                return Ok(());
            }
            if TaskStat::read(HostTask::process(target.host)).is_ok_and(|it| it.state.is_stopped())
            {
                task.registry().note_tracing();
                task.registry().annex(target).job.hides_continuation.store(1, SeqCst);
                let _ = pal::signal::send(
                    target.host,
                    None,
                    &plain_info(libc::SIGCONT, libc::SI_KERNEL),
                );
            }
            if pal::process::remote::ends_within(target.host, PATIENCE) {
                return Ok(());
            }
        }
    }
    pal::signal::send(target.host, None, info)
}

/// `RLIMIT_SIGPENDING` bounds the real-time signals that a process queues for itself.
fn check_room(task: &Task, queue: &Pending, info: &SigInfo) -> Result<()> {
    if !Signal(info.signal).is_real_time() || info.code == libc::SI_USER {
        return Ok(());
    }
    let shared = &task.process_signals().pending;
    let queued = shared.len() + if core::ptr::eq(queue, shared) { 0 } else { queue.len() };
    if queued as u64 >= pal::process::limit(libc::RLIMIT_SIGPENDING)?.soft {
        Err(EAGAIN)
    } else {
        Ok(())
    }
}

/// Sends a signal, or with signal 0 only checks that it could.
pub(crate) fn send_to_process(task: &Task, target: &Member, info: &SigInfo) -> Result<()> {
    check_permission(task, target, target.pid, Signal(info.signal))?;
    if !is_local(task, target, info.signal) {
        return send_to_other(task, target, None, info);
    }
    check_room(task, &task.process_signals().pending, info)?;
    route::to_process(task, info);
    Ok(())
}

/// Sends to the thread `tid`, which must belong to the process `pid` if that is given.
pub(crate) fn send_to_thread(
    task: &Task,
    pid: Option<Pid>,
    tid: Pid,
    info: &SigInfo,
) -> Result<()> {
    if tid <= 0 || pid.is_some_and(|pid| pid <= 0) {
        return Err(EINVAL);
    }
    let (target, host_tid) = task.registry().thread(tid)?;
    if pid.is_some_and(|pid| pid != target.pid) {
        return Err(ESRCH);
    }
    check_permission(task, &target, tid, Signal(info.signal))?;
    if !is_local(task, &target, info.signal) {
        return send_to_other(task, &target, Some(host_tid), info);
    }
    // A main thread that has exited is still there to be signalled, to no effect.
    let Some(thread) = task.threads().get(&tid).cloned() else {
        return if tid == task.pid() { Ok(()) } else { Err(ESRCH) };
    };
    check_room(task, &thread.signals.pending, info)?;
    route::to_thread(task, &thread, info);
    Ok(())
}

/// Succeeds if any of the processes takes the signal. The caller comes last, as it may die of it.
pub(crate) fn send_to_all(
    task: &Task,
    is_target: impl Fn(&Member) -> bool,
    info: &SigInfo,
) -> Result<()> {
    let (registry, caller) = (task.registry(), task.member());
    let others: Vec<_> = registry.without_forks(|| {
        let targets =
            registry.members().filter(|member| member.pid != caller.pid && is_target(member));
        targets.map(|target| send_to_process(task, &target, info)).collect()
    });
    let results =
        others.into_iter().chain(is_target(&caller).then(|| send_to_process(task, &caller, info)));
    results.filter(|result| *result != Err(ESRCH)).reduce(Result::or).unwrap_or(Err(ESRCH))
}

pub(crate) fn send_to_group(task: &Task, group: Pid, info: &SigInfo) -> Result<()> {
    let (registry, signal) = (task.registry(), Signal(info.signal));
    // On the host, the first group has the launcher or the reaper in it.
    let is_first = group == registry.first_group.get().0;
    let is_forced = signal.is_valid() && SigSet::UNBLOCKABLE.has(signal.0) && !is_first;
    if is_forced
        && registry.group(group).all(|member| {
            check_permission(task, &member, member.pid, signal).is_ok()
                && !is_job_control(task, &member, signal.0)
                && (signal.0 != libc::SIGKILL
                    || !has_exit_stop(task, &member) && !shares_memory(task, &member))
        })
    {
        let host = crate::process::groups::host_group(task, group)?;
        return pal::signal::send_to_group(host, signal.0);
    }
    send_to_all(task, |member| member.record.group.get().0 == group, info)
}
