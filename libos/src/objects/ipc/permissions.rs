//! Who may use an IPC object, by the guest's own ids.

use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::process::Task;

pub(crate) const READ: u32 = 0o444;
pub(crate) const WRITE: u32 = 0o222;
pub(crate) const EXECUTE: u32 = 0o111;

abi_struct! {
    /// Linux's `struct ipc64_perm`.
    #[derive(Serialize, Deserialize)]
    Permissions {
        key: i32,
        uid: u32,
        gid: u32,
        cuid: u32,
        cgid: u32,
        mode: u32,
        seq: u32,
        _padding: u32,
        _unused: [u64; 2],
    }
}

impl Permissions {
    /// For an object that `task` makes.
    pub fn new(task: &Task, key: i32, mode: u32) -> Self {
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
    pub fn check(&self, task: &Task, wanted: u32) -> Result<()> {
        let granted = task.with_credentials(|caller| {
            let is_member = |gid| caller.gid.effective == gid || caller.groups.contains(&gid);
            match () {
                () if caller.can(Capability::CAP_IPC_OWNER) => 7,
                () if [self.uid, self.cuid].contains(&caller.uid.effective) => self.mode >> 6,
                () if is_member(self.gid) || is_member(self.cgid) => self.mode >> 3,
                () => self.mode,
            }
        });
        if (wanted >> 6 | wanted >> 3 | wanted) & !granted & 7 == 0 { Ok(()) } else { Err(EACCES) }
    }

    pub fn check_owner(&self, task: &Task) -> Result<()> {
        let is_allowed = task.with_credentials(|caller| {
            [self.uid, self.cuid].contains(&caller.uid.effective)
                || caller.can(Capability::CAP_SYS_ADMIN)
        });
        if is_allowed { Ok(()) } else { Err(EPERM) }
    }

    /// `IPC_SET`.
    pub fn change(&mut self, task: &Task, new: &Self) -> Result<()> {
        self.check_owner(task)?;
        if new.uid == u32::MAX || new.gid == u32::MAX {
            return Err(EINVAL);
        }
        (self.uid, self.gid, self.mode) = (new.uid, new.gid, self.mode & !0o777 | new.mode & 0o777);
        Ok(())
    }
}
