//! A process's children and its parent, as the host reports them.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::process::Children;
use sedge_pal::signal::SigInfo;

use super::task::Task;
use crate::base::abi::signal::sender_field;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::memory::patch;

/// The guest pid of a child of this process, or of one that was reaped a moment ago.
pub(super) fn child_pid(task: &Task, host: HostPid) -> Option<Pid> {
    let member = task.registry().by_host(host).map(|member| member.pid);
    let reaped =
        || task.process_signals().reaped.lock().iter().find(|ids| ids.0 == host).map(|ids| ids.1);
    member.or_else(reaped).filter(|&pid| pid != 0)
}

pub(crate) fn forget(task: &Task, child: &Member) {
    let mut reaped = task.process_signals().reaped.lock();
    reaped.rotate_right(1);
    reaped[0] = (child.host, child.pid);
    task.registry().remove(child);
}

pub(crate) fn has_ended(info: &SigInfo) -> bool {
    matches!(info.code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
}

/// Puts the guest's ids into what the host's `wait` has reported, and frees them if the child is gone.
pub(crate) fn translate(task: &Task, mut info: SigInfo, is_reaped: bool) -> SigInfo {
    let member = task.registry().by_host(HostPid::from_raw(info.fields[0] as i32));
    let uid = member.map_or(0, |member| member.record.credentials.get().uid.real);
    info.fields[0] = sender_field(member.map_or(0, |member| member.pid), uid);
    if member.is_some_and(|member| has_dumped(&member, &info)) {
        info.code = libc::CLD_DUMPED;
    }
    if let Some(member) = member.filter(|_| is_reaped && has_ended(&info)) {
        patch::children::count(task.memory(), task.registry(), member.record);
        forget(task, &member);
    }
    info
}

pub(super) fn has_dumped(child: &Member, info: &SigInfo) -> bool {
    info.code == libc::CLD_KILLED && child.record.fatal_status.load(SeqCst) & 0x80 != 0
}

/// Frees the pids of the children that have ended without leaving a zombie.
pub(crate) fn forget_discarded(task: &Task) {
    let look = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL;
    for member in task.registry().members() {
        if member.record.parent.get().1 == task.member().host
            && matches!(
                pal::process::wait(Children::Process(member.host), look as u32),
                Err(ECHILD)
            )
        {
            forget(task, &member);
        }
    }
}

/// Finds out who the parent is now. An orphan's is 1, or 0 if 1 is the parent that it lost.
pub(super) fn refresh_parent(task: &Task) {
    let (registry, parent) = (task.registry(), &task.member().record.parent);
    let ((old, old_host), host) = (parent.get(), pal::process::host_parent());
    if host == old_host {
        return;
    }
    let adopter = registry.by_host(host).map(|member| member.pid);
    if adopter.is_none() && host != registry.reaper() {
        // The reaper has been killed, and the instance ends with it.
        pal::signal::die_of(libc::SIGKILL);
    }
    parent.set((adopter.unwrap_or(Pid::from(old != 1)), host));
}

/// Has a new process hear of its parent's end, which may have come already.
pub(super) fn watch_parent(task: &Task) {
    pal::signal::watch_parent();
    refresh_parent(task);
}
