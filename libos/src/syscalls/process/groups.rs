//! The calls on process groups and sessions.

use core::sync::atomic::Ordering::Relaxed;

use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::Task;
use crate::process::groups::host_group;

syscalls! { Process:
    getpgrp();
    getpgid(pid: Pid);
    setpgid(pid: Pid, group: Pid);
    getsid(pid: Pid);
    setsid();
}

/// The process with this id, where 0 is the caller.
fn process_or_caller(task: &Task, pid: Pid) -> Result<Member> {
    if pid == 0 { Ok(task.member()) } else { task.registry().process(pid) }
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
        if record.parent.get().1 != task.member().host {
            return Err(ESRCH);
        } else if session != task.member().record.session.get() {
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
    let Member { pid, host, record, .. } = task.member();
    // The first process leads its group in name only, so the host would let it go.
    if task.registry().group(pid).next().is_some() {
        return Err(EPERM);
    }
    pal::process::new_session()?;
    record.group.set((pid, host));
    record.session.set((pid, host));
    Ok(pid)
}
