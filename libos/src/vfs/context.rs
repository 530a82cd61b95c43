//! What the VFS needs of the thread that it works for.

use core::ops::Deref;

use super::dentry::Dentry;
use super::file::File;
use super::fs_context::WorkingDirectory;
use super::mounts::Mounts;
use crate::base::caller::Caller;
use crate::base::ownership::Uses;
use crate::base::prelude::*;

pub(crate) trait Context: Caller + Sized {
    fn mounts(&self) -> &'static Mounts;

    /// The open file behind `fd`. It stays open while the result lives.
    fn file(&self, fd: Fd) -> Result<Arc<File>>;

    fn working_directory(&self) -> Arc<WorkingDirectory>;

    fn is_current(&self, directory: &WorkingDirectory) -> bool;
}

/// What `chroot` has made the caller's root.
#[inline(always)]
pub(crate) fn changed_root(task: &impl Context) -> Option<Dentry> {
    task.ownership().has(Uses::CHROOT).then(|| task.working_directory().root.clone())?
}

/// Where a walk is. The common places take no reference that threads would count together.
#[derive(Clone)]
pub(super) enum Place {
    Anchor(&'static Dentry),
    WorkingDirectory(Arc<WorkingDirectory>),
    Owned(Dentry),
}

impl Place {
    /// Where an absolute path starts.
    #[inline(always)]
    pub fn root(task: &impl Context) -> Self {
        changed_root(task).map_or_else(|| Self::Anchor(&task.mounts().root().dentry), Self::Owned)
    }

    /// Where a relative path starts.
    #[inline(always)]
    pub fn start(task: &impl Context, directory: Fd) -> Result<Self> {
        match directory {
            Fd::AT_FDCWD => Ok(Self::WorkingDirectory(task.working_directory())),
            _ => task.file(directory).map(|file| Self::Owned(file.into())),
        }
    }

    pub fn into_owned(self) -> Dentry {
        match self {
            Self::Owned(dentry) => dentry,
            shared => Dentry::clone(&shared),
        }
    }
}

impl Deref for Place {
    type Target = Dentry;

    #[inline]
    fn deref(&self) -> &Dentry {
        match self {
            Self::Anchor(dentry) => dentry,
            Self::WorkingDirectory(directory) => &directory.dentry,
            Self::Owned(dentry) => dentry,
        }
    }
}
