//! Users and groups. They are virtual: they decide what the LibOS allows and reports, and never
//! change the host's.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::capabilities::{Capabilities, Capability};
use crate::prelude::*;
use crate::registry::Record;

const SHARED: &str = "all threads of a process change together; the host judges access to files";

syscalls! { Process:
    getuid();
    geteuid();
    getgid();
    getegid();
    getresuid(real: Out<u32>, effective: Out<u32>, saved: Out<u32>);
    getresgid(real: Out<u32>, effective: Out<u32>, saved: Out<u32>);
    getgroups(count: i32, groups: Out<u32>);
    setuid(id: i32), partial(SHARED);
    setgid(id: i32), partial(SHARED);
    setreuid(real: i32, effective: i32), partial(SHARED);
    setregid(real: i32, effective: i32), partial(SHARED);
    setresuid(real: i32, effective: i32, saved: i32), partial(SHARED);
    setresgid(real: i32, effective: i32, saved: i32), partial(SHARED);
    setfsuid(id: i32), partial(SHARED);
    setfsgid(id: i32), partial(SHARED);
    setgroups(count: u32, groups: In<u32>), partial(SHARED);
}

const MAX_GROUPS: u32 = 65536;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
    /// Sorted.
    pub groups: Vec<u32>,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    /// Others may not look into the process's memory.
    pub is_undumpable: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub filesystem: u32,
}

/// -1 leaves an id as it is.
fn given(id: i32) -> Option<u32> {
    (id != -1).then_some(id as u32)
}

fn permit(is_allowed: bool, ids: Ids) -> Result<Ids> {
    if is_allowed { Ok(ids) } else { Err(EPERM) }
}

/// Each rule takes whether the caller has the capability to set any id.
impl Ids {
    fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, filesystem: id }
    }

    pub fn holds(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    fn with_effective(self, effective: u32) -> Self {
        Self { effective, filesystem: effective, ..self }
    }

    fn set(self, is_privileged: bool, id: i32) -> Result<Self> {
        match given(id).ok_or(EINVAL)? {
            id if is_privileged => Ok(Self::all(id)),
            id => permit(id == self.real || id == self.saved, self.with_effective(id)),
        }
    }

    fn set_two(self, is_privileged: bool, real: i32, effective: i32) -> Result<Self> {
        let (real, effective) = (given(real), given(effective));
        let mut new = self.with_effective(effective.unwrap_or(self.effective));
        new.real = real.unwrap_or(self.real);
        if real.is_some() || effective.is_some_and(|effective| effective != self.real) {
            new.saved = new.effective;
        }
        let is_own = [self.real, self.effective].contains(&new.real) && self.holds(new.effective);
        permit(is_privileged || is_own, new)
    }

    fn set_three(self, is_privileged: bool, ids: [i32; 3]) -> Result<Self> {
        let ids = ids.map(given);
        let [real, effective, saved] = ids;
        let mut new =
            Self { real: real.unwrap_or(self.real), saved: saved.unwrap_or(self.saved), ..self };
        if new != self || effective.is_some() {
            new = new.with_effective(effective.unwrap_or(self.effective));
        }
        permit(is_privileged || ids.into_iter().flatten().all(|id| self.holds(id)), new)
    }

    fn set_filesystem(self, is_privileged: bool, id: i32) -> Self {
        let id = given(id).filter(|&id| is_privileged || self.holds(id));
        Self { filesystem: id.unwrap_or(self.filesystem), ..self }
    }
}

fn shared_ids(ids: &[AtomicU32; 3]) -> [u32; 3] {
    ids.each_ref().map(|id| id.load(Relaxed))
}

impl Credentials {
    /// Those of the first process. User 0 has every capability.
    pub fn new(uid: u32, gid: u32) -> Self {
        let mut credentials = Self { uid: Ids::all(uid), gid: Ids::all(gid), ..Self::default() };
        credentials.executed();
        credentials
    }

    pub fn executed(&mut self) {
        for ids in [&mut self.uid, &mut self.gid] {
            (ids.saved, ids.filesystem) = (ids.effective, ids.effective);
        }
        self.capabilities.executed(self.uid, self.no_new_privileges);
        self.is_undumpable =
            self.uid.real != self.uid.effective || self.gid.real != self.gid.effective;
    }

    /// Lets other processes see them.
    pub fn publish(&self, record: &Record) {
        for (ids, shared) in [(self.uid, &record.uids), (self.gid, &record.gids)] {
            for (id, shared) in [ids.real, ids.effective, ids.saved].into_iter().zip(shared) {
                shared.store(id, Relaxed);
            }
        }
        self.capabilities.publish(record);
        record.is_undumpable.store(self.is_undumpable.into(), Relaxed);
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.effective & capability.bit() != 0
    }

    /// Whether every id of the other process is this one's real id.
    pub fn is_same_as(&self, other: &Record) -> bool {
        shared_ids(&other.uids) == [self.uid.real; 3]
            && shared_ids(&other.gids) == [self.gid.real; 3]
    }

    /// Whether this process may change how the other is scheduled.
    pub fn may_schedule(&self, other: &Record) -> bool {
        shared_ids(&other.uids)[..2].contains(&self.uid.effective)
            || self.can(Capability::CAP_SYS_NICE)
    }

    /// Whether this process may look into the other, as a debugger does.
    pub fn may_inspect(&self, other: &Record) -> bool {
        self.is_same_as(other) && other.is_undumpable.load(Relaxed) == 0
            || self.can(Capability::CAP_SYS_PTRACE)
    }
}

pub(crate) fn read<T>(task: &Task, look: impl FnOnce(&Credentials) -> T) -> T {
    look(&task.process.attributes.lock().credentials)
}

/// Changes the caller's credentials. `edit` must change nothing if it fails.
pub(super) fn change<T>(
    task: &Task,
    edit: impl FnOnce(&mut Credentials) -> Result<T>,
) -> Result<T> {
    let attributes = &mut *task.process.attributes.lock();
    let acting = |of: &Credentials| [of.uid, of.gid].map(|ids| (ids.effective, ids.filesystem));
    let before = acting(&attributes.credentials);
    let result = edit(&mut attributes.credentials)?;
    if acting(&attributes.credentials) != before {
        attributes.credentials.is_undumpable = true;
        attributes.parent_death_signal = 0;
    }
    attributes.credentials.publish(task.process.member.record);
    task.process.show_attributes(attributes);
    Ok(result)
}

fn change_user(task: &Task, rule: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    change(task, |credentials| {
        let new = rule(credentials.uid, credentials.can(Capability::CAP_SETUID))?;
        credentials.capabilities.user_changed(core::mem::replace(&mut credentials.uid, new), new);
        Ok(())
    })
}

fn change_group(task: &Task, rule: impl FnOnce(Ids, bool) -> Result<Ids>) -> Result<()> {
    change(task, |credentials| {
        rule(credentials.gid, credentials.can(Capability::CAP_SETGID))
            .map(|new| credentials.gid = new)
    })
}

fn getuid(task: &Task) -> Result<u32> {
    Ok(task.process.member.record.uids[0].load(Relaxed))
}

fn geteuid(task: &Task) -> Result<u32> {
    Ok(task.process.member.record.uids[1].load(Relaxed))
}

fn getgid(task: &Task) -> Result<u32> {
    Ok(task.process.member.record.gids[0].load(Relaxed))
}

fn getegid(task: &Task) -> Result<u32> {
    Ok(task.process.member.record.gids[1].load(Relaxed))
}

fn write_ids(ids: Ids, [real, effective, saved]: [Out<u32>; 3]) -> Result<()> {
    real.write(&ids.real)?;
    effective.write(&ids.effective)?;
    saved.write(&ids.saved)
}

fn getresuid(task: &Task, real: Out<u32>, effective: Out<u32>, saved: Out<u32>) -> Result<()> {
    write_ids(read(task, |credentials| credentials.uid), [real, effective, saved])
}

fn getresgid(task: &Task, real: Out<u32>, effective: Out<u32>, saved: Out<u32>) -> Result<()> {
    write_ids(read(task, |credentials| credentials.gid), [real, effective, saved])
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
    change(task, |credentials| {
        let old = credentials.uid;
        credentials.uid = old.set_filesystem(credentials.can(Capability::CAP_SETUID), id);
        credentials
            .capabilities
            .filesystem_user_changed(old.filesystem, credentials.uid.filesystem);
        Ok(old.filesystem)
    })
}

fn setfsgid(task: &Task, id: i32) -> Result<u32> {
    change(task, |credentials| {
        let old = credentials.gid;
        credentials.gid = old.set_filesystem(credentials.can(Capability::CAP_SETGID), id);
        Ok(old.filesystem)
    })
}

fn getgroups(task: &Task, count: i32, to: Out<u32>) -> Result<usize> {
    read(task, |Credentials { groups, .. }| match usize::try_from(count) {
        Ok(0) => Ok(groups.len()),
        Ok(room) if room >= groups.len() => to.write_all(groups).map(|()| groups.len()),
        _ => Err(EINVAL),
    })
}

fn setgroups(task: &Task, count: u32, from: In<u32>) -> Result<()> {
    change(task, |credentials| {
        if !credentials.can(Capability::CAP_SETGID) {
            return Err(EPERM);
        }
        let mut groups =
            if count <= MAX_GROUPS { vec![0; count as usize] } else { return Err(EINVAL) };
        from.read_into(&mut groups)?;
        groups.sort_unstable();
        if groups.last() == Some(&u32::MAX) {
            return Err(EINVAL);
        }
        credentials.groups = groups;
        Ok(())
    })
}
