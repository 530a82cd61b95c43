//! Asking about what a path leads to, through its file system.

use sedge_pal::fd::Stat;

use super::context::{Context, changed_root};
use super::dentry::{Dentry, Handle};
use super::filesystem::{FileSystem, Link, Mutability};
use super::names::guest_path;
use super::owners::give_guest_owners;
use crate::base::config::MountSpec;
use crate::base::path::{join, strip_directory};
use crate::base::prelude::*;

impl Dentry {
    #[inline]
    pub fn filesystem(&self, task: &impl Context) -> &'static dyn FileSystem {
        task.mounts().filesystem(self)
    }

    /// The mount that it lies in, unless it is a pipe or such, or came from outside.
    pub fn mount(&self, task: &impl Context) -> Option<&'static MountSpec> {
        self.origin().spec(task.config())
    }

    pub fn mutability(&self, task: &impl Context) -> Mutability {
        let is_read_only = self.mount(task).is_some_and(|mount| mount.read_only);
        match self.filesystem(task).mutability() {
            Mutability::Writable if is_read_only => Mutability::ReadOnly,
            own => own,
        }
    }

    pub fn is_read_only(&self, task: &impl Context) -> bool {
        self.mutability(task) == Mutability::ReadOnly
    }

    /// Whether set-ID bits and file capabilities have no effect. In a read-only mount of the host's
    /// they are meant for the host's users, and no guest can have given them.
    pub fn is_nosuid(&self, task: &impl Context) -> bool {
        if let Some(file) = self.host_file().filter(|_| task.config().has_real_owners()) {
            return file.host.statfs().is_ok_and(|it| it.flags & libc::ST_NOSUID != 0);
        }
        let is_hosts = |mount: &MountSpec| mount.read_only && mount.lower.is_none();
        self.mount(task).is_none_or(|mount| mount.source.is_none() || is_hosts(mount))
    }

    /// Its status, with the guest's owners.
    pub fn stat(&self, task: &impl Context) -> Result<Stat> {
        let mut stat = Stat::default();
        self.stat_into(task, &mut stat).map(|()| stat)
    }

    #[inline(always)]
    pub fn stat_into(&self, task: &impl Context, stat: &mut Stat) -> Result<()> {
        match self.host_file() {
            Some(file) if file.is_plain() && task.mounts().is_transparent(file.origin) => {
                file.host.stat_into(stat)?;
                give_guest_owners(task, stat);
            }
            _ => *stat = self.filesystem(task).stat(task, self)?,
        }
        Ok(())
    }

    /// Its path from the instance's root as of now, perhaps followed by ` (deleted)`, or a name such
    /// as `pipe:[N]`.
    pub fn name(&self, task: &impl Context) -> Result<Vec<u8>> {
        if let Some(anchor) = task.mounts().anchor(self.origin()) {
            return Ok(anchor.path.clone());
        } else if let Some(path) = self.filesystem(task).path_of(task, self) {
            return path;
        }
        let file = match &self.0 {
            Handle::Virtual(path) => return Ok(path.path.clone()),
            Handle::Host(file) => file,
        };
        if let Some(text) = file.operations().link_text(task) {
            Ok(text)
        } else {
            let name = file.host.host_name()?;
            Ok(guest_path(task.config(), &name, self.mount(task)).unwrap_or(name))
        }
    }

    /// `None` if it is no link.
    pub fn read_link(&self, task: &impl Context) -> Result<Option<Vec<u8>>> {
        let text = |link| match link {
            Link::Path(path) => Ok(path),
            Link::Jump(target) => {
                let name = target.name(task)?;
                Ok(below_root(task, &name).unwrap_or(name))
            }
        };
        self.filesystem(task).read_link(task, self)?.map(text).transpose()
    }
}

/// A path from the instance's root as one from the caller's, if it lies below that.
pub(crate) fn below_root(task: &impl Context, path: &[u8]) -> Option<Vec<u8>> {
    match changed_root(task) {
        Some(root) => Some(join(b"/", strip_directory(path, &root.name(task).ok()?)?)),
        None => Some(path.to_vec()),
    }
}

pub(crate) fn read_only() -> Errno {
    EROFS.because("it lies in a read-only mount, or in none")
}
