//! Process groups and sessions. Each is the host's, under a guest's id.
//!
//! The first process's group and session are, on the host, those that the instance was started in.
//! So a terminal treats the guest and the rest of the caller's pipeline as one job. Inside a pid
//! namespace that group has the id 0, and no call can name it. When one must, as when a shell takes
//! its terminal back, the guest's part of the group moves to the reaper's group, with the terminal.

use sedge_pal::signal::SigInfo;
use sedge_pal::system::procfs::Source;

use super::task::Task;
use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
use crate::base::registry::Member;

/// The host's id for a group of the instance, or `ESRCH`.
pub(crate) fn host_group(task: &Task, group: Pid) -> Result<HostPid> {
    let host = task.registry().group(group).next().ok_or(ESRCH)?.record.group.get().1;
    Ok(if host == HostPid::NONE { leave_callers_group(task) } else { host })
}

/// Like [`host_group`], for one that is to be signalled: it holds none of the caller's processes.
pub(crate) fn private_host_group(task: &Task, group: Pid) -> Result<HostPid> {
    let host = host_group(task, group)?;
    Ok(if host == task.registry().first_group.get().1 { leave_callers_group(task) } else { host })
}

/// The code of a signal that the guest never sees, which has a process [`follow`] its record.
const MOVE: i32 = -0x5e_d610;

pub(super) fn is_move_request(info: &SigInfo) -> bool {
    (info.signal, info.code) == (libc::SIGSYS, MOVE)
}

/// Joins the host group that the caller's record names. No other process can do that for it.
pub(crate) fn follow(task: &Task) {
    let _ = pal::process::set_group(HostPid::CURRENT, task.member().record.group.get().1);
}

fn controlling_terminal() -> Result<HostFd> {
    Source::Device("tty").open(libc::O_RDONLY | libc::O_NONBLOCK)
}

/// Moves the first group to the reaper's on the host, and returns that.
#[cold]
fn leave_callers_group(task: &Task) -> HostPid {
    /// A process that is stopped follows when it goes on.
    const PATIENCE_NANOSECONDS: i64 = 200_000_000;
    let registry = task.registry();
    let (old @ (first, callers), reaper) = (registry.first_group.get(), registry.reaper());
    if let Ok(terminal) = controlling_terminal()
        && terminal_foreground(task, &terminal) == Ok(first)
    {
        let _ = terminal.force_foreground_group(reaper);
    }
    registry.without_forks(|| {
        let members: Vec<_> =
            registry.members().filter(|it| it.record.group.get() == old).collect();
        for member in &members {
            member.record.group.set((first, reaper));
            if member.pid == task.pid() {
                follow(task);
            } else {
                let _ = pal::signal::send(member.host, None, &plain_info(libc::SIGSYS, MOVE));
            }
        }
        let end = pal::time::clock::monotonic() + PATIENCE_NANOSECONDS;
        let stays = |member: &Member| {
            pal::process::group_of(member.host) == Ok(callers)
                && !pal::process::remote::has_ended(member.host)
        };
        while members.iter().any(stays) && pal::time::clock::monotonic() < end {
            pal::thread::yield_now();
        }
    });
    reaper
}

/// The guest's id for the host's foreground group of a terminal that has a session.
pub(crate) fn foreground(task: &Task, host: HostPid) -> Pid {
    // Every group outside the pid namespace is 0, the caller's and the other jobs' alike.
    let is_another_job = host == HostPid::NONE
        && task.member().record.group.get().1 == HostPid::NONE
        && is_in_background();
    if is_another_job { 0 } else { guest_group(task, host) }
}

pub(crate) fn is_in_background() -> bool {
    controlling_terminal().is_ok_and(|terminal| terminal.has_caller_in_background())
}

/// `tcgetpgrp`. A group that has no process in the instance shows as 0.
pub(crate) fn terminal_foreground(task: &Task, terminal: &HostFd) -> Result<Pid> {
    match terminal.foreground_group()? {
        HostPid::NONE if terminal.terminal_session().is_err() => Ok(0),
        host => Ok(foreground(task, host)),
    }
}

/// The guest's id for a host group, or 0 if no process of the instance is in it.
pub(crate) fn guest_group(task: &Task, host: HostPid) -> Pid {
    let mut groups = task.registry().members().map(|member| member.record.group.get());
    groups.find(|group| group.1 == host).map_or(0, |group| group.0)
}
