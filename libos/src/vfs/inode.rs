//! Asking about and changing what a path leads to, through its file system.

use sedge_pal::fd::Stat;

use super::context::Context;
use super::dentry::{Dentry, Handle};
use super::filesystem::{Change, FileSystem, Link, Mutability};
use super::names::guest_path;
use crate::base::config::{Config, MountSpec};
use crate::base::prelude::*;

#[inline(always)]
pub(crate) fn give_guest_owners(config: &Config, stat: &mut Stat) {
    (stat.uid, stat.gid) = (config.guest_uid(stat.uid), config.guest_gid(stat.gid));
}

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
                give_guest_owners(task.config(), stat);
            }
            _ => *stat = self.filesystem(task).stat(task, self)?,
        }
        Ok(())
    }

    /// What `/proc/self/fd` calls it: its guest path as of now, perhaps followed by ` (deleted)`,
    /// or a name such as `pipe:[N]`.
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
            Link::Jump(target) => target.name(task),
        };
        self.filesystem(task).read_link(task, self)?.map(text).transpose()
    }

    /// May sleep for a change of size.
    pub fn change(&self, task: &impl Context, change: Change<'_>) -> Result<()> {
        if self.is_read_only(task) {
            return Err(read_only());
        }
        self.filesystem(task).change(task, self, change)
    }
}

pub(crate) fn read_only() -> Errno {
    EROFS.because("it lies in a read-only mount, or in none")
}
