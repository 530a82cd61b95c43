//! Who may use an IPC object, by the guest's own ids.

use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
pub(super) use crate::base::schema::IpcPermissions as Permissions;
use crate::process::Task;

pub(super) const READ: u32 = 0o444;
pub(super) const WRITE: u32 = 0o222;
pub(super) const EXECUTE: u32 = 0o111;

impl Permissions {
    /// For an object that `task` makes.
    pub(super) fn new(task: &Task, key: i32, mode: u32) -> Self {
        let (uid, gid) =
            task.with_credentials(|caller| (caller.uid.effective, caller.gid.effective));
        Self {
            key,
            uid,
            gid,
            cuid: uid,
            cgid: gid,
            mode: mode & 0o777,
            seq: 0,
            _padding: 0,
            _unused: [0; 2],
        }
    }

    /// `wanted` is a mode, in which a right counts for whichever class it is given.
    pub(super) fn check(&self, task: &Task, wanted: u32) -> Result<()> {
        let granted = task.with_credentials(|caller| {
            let is_member = |gid| caller.is_in_group(gid);
            match () {
                () if caller.can(Capability::CAP_IPC_OWNER) => 7,
                () if [self.uid, self.cuid].contains(&caller.uid.effective) => self.mode >> 6,
                () if is_member(self.gid) || is_member(self.cgid) => self.mode >> 3,
                () => self.mode,
            }
        });
        if (wanted >> 6 | wanted >> 3 | wanted) & !granted & 7 == 0 { Ok(()) } else { Err(EACCES) }
    }

    pub(super) fn check_owner(&self, task: &Task) -> Result<()> {
        self.check_owner_or(task, Capability::CAP_SYS_ADMIN)
    }

    pub(super) fn check_owner_or(&self, task: &Task, capability: Capability) -> Result<()> {
        let is_allowed = task.with_credentials(|caller| {
            [self.uid, self.cuid].contains(&caller.uid.effective) || caller.can(capability)
        });
        if is_allowed { Ok(()) } else { Err(EPERM) }
    }

    /// `IPC_SET`.
    pub(super) fn change(&mut self, task: &Task, new: &Self) -> Result<()> {
        self.check_owner(task)?;
        if new.uid == u32::MAX || new.gid == u32::MAX {
            return Err(EINVAL);
        }
        (self.uid, self.gid, self.mode) = (new.uid, new.gid, self.mode & !0o777 | new.mode & 0o777);
        Ok(())
    }
}
