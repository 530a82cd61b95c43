//! The calls on resource limits.

use sedge_pal::process::Limit;

use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::process::{Task, limits};

syscalls! { Process:
    getrlimit(resource: Resource, limit: Out<Limit>);
    setrlimit(resource: Resource, limit: In<Limit>), partial(HOSTS);
    prlimit64(pid: Pid, resource: Resource, new: Option<In<Limit>>, old: Option<Out<Limit>>),
        partial(HOSTS);
}

const HOSTS: &str = "root cannot raise a hard limit above the host's";

constants! {
    Resource: u32 {
        RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_STACK, RLIMIT_CORE, RLIMIT_RSS, RLIMIT_NPROC,
        RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_AS, RLIMIT_LOCKS, RLIMIT_SIGPENDING, RLIMIT_MSGQUEUE,
        RLIMIT_NICE, RLIMIT_RTPRIO, RLIMIT_RTTIME,
    }
}

fn getrlimit(task: &Task, resource: Resource, limit: Out<Limit>) -> Result<()> {
    prlimit64(task, 0, resource, None, Some(limit))
}

fn setrlimit(task: &Task, resource: Resource, limit: In<Limit>) -> Result<()> {
    prlimit64(task, 0, resource, Some(limit), None)
}

fn prlimit64(
    task: &Task,
    pid: Pid,
    resource: Resource,
    new: Option<In<Limit>>,
    old: Option<Out<Limit>>,
) -> Result<()> {
    let new = new.map(In::read).transpose()?;
    let member = if pid == 0 { task.member() } else { task.registry().process(pid)? };
    let is_privileged = task.credentials().can(Capability::CAP_SYS_RESOURCE);
    let is_same = || task.credentials().is_same_as(&task.credentials_of(&member, pid));
    if pid != 0 && pid != task.tid() && !is_privileged && !is_same() {
        return Err(EPERM);
    }
    let previous = limits::get(task, &member, resource.0)?;
    match new {
        Some(new) if new.soft > new.hard => return Err(EINVAL),
        Some(new) if new.hard > previous.hard && !is_privileged => return Err(EPERM),
        Some(new) => limits::set(task, &member, resource.0, new)?,
        None => {}
    }
    old.map_or(Ok(()), |old| old.write(&previous))
}
