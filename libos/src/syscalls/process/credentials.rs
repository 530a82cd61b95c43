//! The calls on users and groups.

use crate::base::credentials::Credentials;
use crate::base::credentials::capabilities::Capability;
use crate::base::credentials::ids::Ids;
use crate::base::prelude::*;
use crate::process::{Task, limits};

syscalls! { Process:
    getuid();
    geteuid();
    getgid();
    getegid();
    getresuid(real: Out<u32>, effective: Out<u32>, saved: Out<u32>);
    getresgid(real: Out<u32>, effective: Out<u32>, saved: Out<u32>);
    getgroups(count: i32, groups: Out<u32>);
    setuid(id: i32);
    setgid(id: i32);
    setreuid(real: i32, effective: i32);
    setregid(real: i32, effective: i32);
    setresuid(real: i32, effective: i32, saved: i32);
    setresgid(real: i32, effective: i32, saved: i32);
    setfsuid(id: i32);
    setfsgid(id: i32);
    setgroups(count: u32, groups: In<u32>);
}

fn change_user(task: &Task, rule: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    task.change_credentials(|credentials| {
        let new = rule(credentials.uid, credentials.can(Capability::CAP_SETUID))?;
        if new.real != credentials.uid.real {
            limits::note_new_user(task, new.real);
        }
        credentials.capabilities.user_changed(core::mem::replace(&mut credentials.uid, new), new);
        Ok(())
    })
}

fn change_group(task: &Task, rule: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    task.change_credentials(|credentials| {
        rule(credentials.gid, credentials.can(Capability::CAP_SETGID))
            .map(|new| credentials.gid = new)
    })
}

fn getuid(task: &Task) -> Result<u32> {
    Ok(task.credentials().uid.real)
}

fn geteuid(task: &Task) -> Result<u32> {
    Ok(task.credentials().uid.effective)
}

fn getgid(task: &Task) -> Result<u32> {
    Ok(task.credentials().gid.real)
}

fn getegid(task: &Task) -> Result<u32> {
    Ok(task.credentials().gid.effective)
}

fn write_ids(ids: Ids, [real, effective, saved]: [Out<u32>; 3]) -> Result<()> {
    real.write(&ids.real)?;
    effective.write(&ids.effective)?;
    saved.write(&ids.saved)
}

fn getresuid(task: &Task, real: Out<u32>, effective: Out<u32>, saved: Out<u32>) -> Result<()> {
    write_ids(task.with_credentials(|credentials| credentials.uid), [real, effective, saved])
}

fn getresgid(task: &Task, real: Out<u32>, effective: Out<u32>, saved: Out<u32>) -> Result<()> {
    write_ids(task.with_credentials(|credentials| credentials.gid), [real, effective, saved])
}

fn setuid(task: &Task, id: i32) -> Result<()> {
    change_user(task, |ids, is_privileged| ids.set(is_privileged, id))
}

fn setgid(task: &Task, id: i32) -> Result<()> {
    change_group(task, |ids, is_privileged| ids.set(is_privileged, id))
}

fn setreuid(task: &Task, real: i32, effective: i32) -> Result<()> {
    change_user(task, |ids, is_privileged| ids.set_two(is_privileged, real, effective))
}

fn setregid(task: &Task, real: i32, effective: i32) -> Result<()> {
    change_group(task, |ids, is_privileged| ids.set_two(is_privileged, real, effective))
}

fn setresuid(task: &Task, real: i32, effective: i32, saved: i32) -> Result<()> {
    change_user(task, |ids, is_privileged| ids.set_three(is_privileged, [real, effective, saved]))
}

fn setresgid(task: &Task, real: i32, effective: i32, saved: i32) -> Result<()> {
    change_group(task, |ids, is_privileged| ids.set_three(is_privileged, [real, effective, saved]))
}

/// Returns the old id, whether or not it has changed.
fn setfsuid(task: &Task, id: i32) -> Result<u32> {
    task.change_credentials(|credentials| {
        let old = credentials.uid;
        credentials.uid = old.set_filesystem(credentials.can(Capability::CAP_SETUID), id);
        credentials
            .capabilities
            .filesystem_user_changed(old.filesystem, credentials.uid.filesystem);
        Ok(old.filesystem)
    })
}

fn setfsgid(task: &Task, id: i32) -> Result<u32> {
    task.change_credentials(|credentials| {
        let old = credentials.gid;
        credentials.gid = old.set_filesystem(credentials.can(Capability::CAP_SETGID), id);
        Ok(old.filesystem)
    })
}

fn getgroups(task: &Task, count: i32, to: Out<u32>) -> Result<usize> {
    task.with_credentials(|Credentials { groups, .. }| match usize::try_from(count) {
        Ok(0) => Ok(groups.len()),
        Ok(room) if room >= groups.len() => to.write_all(groups).map(|()| groups.len()),
        _ => Err(EINVAL),
    })
}

fn setgroups(task: &Task, count: u32, from: In<u32>) -> Result<()> {
    task.change_credentials(|credentials| {
        if !credentials.can(Capability::CAP_SETGID) {
            return Err(EPERM);
        }
        if count as usize > Credentials::MOST_GROUPS {
            return Err(EINVAL);
        }
        let mut groups = vec![0; count as usize];
        from.read_into(&mut groups)?;
        if groups.contains(&u32::MAX) {
            return Err(EINVAL);
        }
        credentials.groups = groups.into();
        Ok(())
    })
}
