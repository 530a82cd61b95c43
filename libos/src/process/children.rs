//! A process's children and its parent, as the host reports them.

use sedge_pal::process::Children;

use super::task::Task;
use crate::base::prelude::*;
use crate::base::registry::Member;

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
