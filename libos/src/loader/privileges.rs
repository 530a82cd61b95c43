//! What executing a file grants: its set-ID bits and its capabilities.

use sedge_pal::fd::Stat;
use sedge_pal::guest::Sink;

use crate::base::credentials::exec::{FileCapabilities, Grant};
use crate::base::owners::CAPABILITY_XATTR;
use crate::base::ownership::Uses;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::Dentry;

/// A program's file, as the guest sees it.
pub(super) struct Inode {
    dentry: Dentry,
    pub identity: (u64, u64),
    mode: u32,
    owners: (u32, u32),
}

impl Inode {
    pub fn new(dentry: Dentry, stat: &Stat) -> Self {
        Self { dentry, identity: stat.identity(), mode: stat.mode, owners: (stat.uid, stat.gid) }
    }

    pub fn grant(&self, task: &Task) -> Result<Grant> {
        if self.dentry.is_nosuid(task) {
            return Ok(Grant::default());
        }
        let (has, (uid, gid)) = (|bits| self.mode & bits == bits, self.owners);
        let may_have_any = task.registry().ownership.has(Uses::FILE_CAPABILITIES)
            || task.config().has_real_owners()
            || self.dentry.mount(task).is_some_and(|mount| mount.lower.is_some());
        let is_asked = may_have_any && task.credentials().heeds_file_capabilities();
        Ok(Grant {
            uid: has(libc::S_ISUID).then_some(uid),
            // Without the group's right to execute, the bit once asked for mandatory locks.
            gid: has(libc::S_ISGID | libc::S_IXGRP).then_some(gid),
            capabilities: if is_asked { self.capabilities(task)? } else { None },
        })
    }

    fn capabilities(&self, task: &Task) -> Result<Option<FileCapabilities>> {
        let (mut bytes, dentry) = ([0; FileCapabilities::LONGEST], &self.dentry);
        match dentry.get_xattr(task, CAPABILITY_XATTR, Sink::own(&mut bytes)) {
            Ok(len) => FileCapabilities::parse(bytes.get(..len).ok_or(EINVAL)?),
            // The host gives EOVERFLOW for those of a root that the instance's namespace lacks.
            Err(ENODATA | EOPNOTSUPP | EOVERFLOW) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// If not, the program's memory must not give its file away.
    pub fn is_readable(&self, task: &Task) -> bool {
        self.mode & 0o444 == 0o444 || self.dentry.permission(task, libc::R_OK as u32).is_ok()
    }
}
