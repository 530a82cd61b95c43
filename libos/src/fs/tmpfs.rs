//! Mounts of `type = "tmpfs"`: a directory in memory that the launcher has made for the instance.
//!
//! The guest may execute what it puts there, even if the host has mounted that memory `noexec`.

use sedge_pal::file::metadata::Statfs;

use super::host::{HostFs, file_of};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::vfs::{Adopter, Dentry, FileSystem, Followed, MountInfo};

pub(crate) struct Tmpfs;

impl FileSystem for Tmpfs {
    fn name(&self) -> &'static str {
        "tmpfs"
    }

    fn lower(&self) -> Option<&'static dyn FileSystem> {
        Some(&HostFs)
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn adopter(&self) -> Option<Adopter> {
        HostFs.adopter()
    }

    fn describe(&self, _: &Dentry) -> Vec<MountInfo> {
        vec![MountInfo::new("tmpfs")]
    }

    /// The guest made its links, and meant them for its own tree.
    fn follow_on_host(&self, _: &dyn Caller, _: &Followed) -> Option<(Vec<u8>, (u64, u64))> {
        None
    }

    fn statfs(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        HostFs
            .statfs(caller, dentry)
            .map(|stat| Statfs { flags: stat.flags & !libc::ST_NOEXEC, ..stat })
    }

    fn permission(&self, caller: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        const EXECUTE: u32 = libc::X_OK as u32;
        match HostFs.permission(caller, dentry, mode) {
            // The host's user owns all that lies there.
            Err(EACCES)
                if mode & EXECUTE != 0
                    && file_of(dentry)?.host.stat()?.mode & libc::S_IXUSR != 0 =>
            {
                HostFs.permission(caller, dentry, mode & !EXECUTE)
            }
            result => result,
        }
    }
}
