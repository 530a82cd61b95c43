//! Resource limits. The host keeps and enforces them, except `RLIMIT_NOFILE`: that bounds the
//! guest's fd numbers, and lies in the registry so that other processes can change it.

use sedge_pal::process as host;
use sedge_pal::process::Limit;

use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::process::Task;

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

/// A limit of any process of the instance.
pub(crate) fn get(member: &Member, resource: Resource) -> Result<Limit> {
    if resource != Resource::RLIMIT_NOFILE {
        return host::prlimit(member.host, resource.0, None);
    }
    Ok(member.record.open_files_limit())
}

fn replace(task: &Task, member: &Member, resource: Resource, new: Limit) -> Result<Limit> {
    let (old, is_own) = (get(member, resource)?, member.pid == task.pid());
    if new.soft > new.hard {
        return Err(EINVAL);
    }
    if new.hard > old.hard && !task.with_credentials(|own| own.can(Capability::CAP_SYS_RESOURCE)) {
        return Err(EPERM);
    }
    if resource != Resource::RLIMIT_NOFILE {
        let process = if is_own { HostPid::CURRENT } else { member.host };
        return host::prlimit(process, resource.0, Some(&new));
    }
    if new.hard > old.hard.max(host::prlimit(member.host, resource.0, None)?.hard) {
        return Err(EPERM);
    }
    member.record.set_open_files_limit(new);
    Ok(old)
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
    let is_allowed = || {
        task.with_credentials(|own| {
            own.is_same_as(member.record) || own.can(Capability::CAP_SYS_RESOURCE)
        })
    };
    if member.pid != task.pid() && !is_allowed() {
        return Err(EPERM);
    }
    let previous = match new {
        Some(new) => replace(task, &member, resource, new),
        None => get(&member, resource),
    }?;
    old.map_or(Ok(()), |old| old.write(&previous))
}
