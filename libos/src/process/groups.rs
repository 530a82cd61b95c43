//! Process groups and sessions. Each is the host's, under a guest's id.
//!
//! Group 1 and session 1 are those that the instance was started in.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::thread::HostPid;

use crate::prelude::*;
use crate::registry::Member;

syscalls! { Process:
    getpgrp();
    getpgid(pid: Pid);
    setpgid(pid: Pid, group: Pid);
    getsid(pid: Pid);
    setsid();
}

/// The host's id for a group of the instance, or `ESRCH`.
pub(crate) fn host_group(task: &Task, group: Pid) -> Result<HostPid> {
    task.registry().group(group).next().map(|member| member.record.group.get().1).ok_or(ESRCH)
}

/// The guest's id for a host group, or 0 if no process of the instance is in it.
pub(crate) fn guest_group(task: &Task, host: HostPid) -> Pid {
    let mut groups = task.registry().members().map(|member| member.record.group.get());
    groups.find(|group| group.1 == host).map_or(0, |group| group.0)
}

/// The process with this id, where 0 is the caller.
pub(crate) fn process_or_caller(task: &Task, pid: Pid) -> Result<Member> {
    if pid == 0 { Ok(task.process.member) } else { task.registry().process(pid) }
}

fn getpgrp(task: &Task) -> Result<Pid> {
    getpgid(task, 0)
}

fn getpgid(task: &Task, pid: Pid) -> Result<Pid> {
    Ok(process_or_caller(task, pid)?.record.group.get().0)
}

fn getsid(task: &Task, pid: Pid) -> Result<Pid> {
    Ok(process_or_caller(task, pid)?.record.session.get().0)
}

fn setpgid(task: &Task, pid: Pid, group: Pid) -> Result<()> {
    if group < 0 || group == 0 && pid < 0 {
        return Err(EINVAL);
    }
    let target = process_or_caller(task, pid)?;
    let (record, session) = (target.record, target.record.session.get());
    if pid != 0 && pid != target.pid {
        return Err(EINVAL);
    }
    if target.pid != task.pid() {
        if record.parent.get().1 != task.process.member.host {
            return Err(ESRCH);
        } else if session != task.process.member.record.session.get() {
            return Err(EPERM);
        } else if record.has_executed.load(Relaxed) != 0 {
            return Err(EACCES);
        }
    }
    let group = if group == 0 { target.pid } else { group };
    if session.1 == target.host {
        return Err(EPERM);
    } else if group == record.group.get().0 {
        return Ok(());
    }
    let host = host_group(task, group).or(if group == target.pid {
        Ok(target.host)
    } else {
        Err(EPERM)
    })?;
    pal::process::set_group(target.host, host)?;
    record.group.set((group, host));
    Ok(())
}

fn setsid(task: &Task) -> Result<Pid> {
    let Member { pid, host, record, .. } = task.process.member;
    // The first process leads group 1 in name only, so it may leave as long as it is alone there.
    if task.registry().group(pid).any(|member| member.pid != pid) {
        return Err(EPERM);
    }
    pal::process::new_session()?;
    record.group.set((pid, host));
    record.session.set((pid, host));
    Ok(pid)
}
