//! Making, removing and moving the entries of directories, with Linux's errors in Linux's order.

use sedge_pal::file::path::OpenHow;

use super::context::Context;
use super::dentry::Dentry;
use super::filesystem::{Component, Entry, Intent, Mutability, New};
use super::inode::read_only;
use super::mounts::Anchor;
use super::walk::{TO_DIRECTORY, path_lookup, start};
use crate::base::path::{split_first, split_last};
use crate::base::prelude::*;

/// The last name of a path, and the directory that holds it.
pub(crate) struct Located<'a> {
    pub directory: Dentry,
    /// With any trailing slashes. Empty for the root; may be `.` or `..`.
    pub name: &'a [u8],
    /// Set if the entry is a mount point or leads to one, and so cannot be made, removed or moved.
    pub anchor: Option<&'static Anchor>,
}

pub(crate) fn locate<'a>(
    task: &impl Context,
    directory: Fd,
    path: &'a [u8],
) -> Result<Located<'a>> {
    let (parent, name) = split_last(path);
    let directory = match (parent, name) {
        ([], [_, ..]) => start(task, directory)?,
        _ => path_lookup(task, directory, parent, TO_DIRECTORY)?,
    };
    let mounts = task.mounts();
    let above = mounts.anchor(directory.origin());
    let anchor = above.and_then(|anchor| mounts.child(anchor, split_first(name).0));
    Ok(Located { directory, name, anchor })
}

fn mount_point(error: Errno) -> Errno {
    error.because("it is a mount point, or leads to one")
}

impl Located<'_> {
    /// The name without its trailing slashes.
    fn bare(&self) -> &[u8] {
        split_first(self.name).0
    }

    /// Whether it is the root, `.` or `..`.
    pub fn is_special(&self) -> bool {
        matches!(self.bare(), b"" | b"." | b"..")
    }

    fn entry(&self) -> Entry<'_> {
        Entry { directory: &self.directory, name: self.name }
    }

    fn check_exists(&self, task: &impl Context) -> Result<()> {
        if self.anchor.is_some() {
            return Ok(());
        }
        let name = Component { name: self.bare(), as_last: Some(self.bare()), follows: false };
        let intent = Intent { how: OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW), followed: &[] };
        self.directory.filesystem(task).lookup(task, &self.directory, name, intent).map(drop)
    }

    /// Whether the guest may change its directory.
    fn check_writable(&self, task: &impl Context) -> Result<()> {
        match self.directory.mutability(task) {
            Mutability::Writable => Ok(()),
            _ if !self.directory.is_directory()? => Err(ENOTDIR),
            Mutability::ReadOnly => Err(read_only()),
            Mutability::Fixed if self.is_special() => Err(EACCES),
            Mutability::Fixed => self.check_exists(task).and(Err(EACCES)),
        }
    }

    pub fn create(&self, task: &impl Context, new: New<'_>) -> Result<()> {
        if self.anchor.is_some() || self.name.is_empty() {
            return Err(EEXIST);
        }
        let create = || self.directory.filesystem(task).create(task, self.entry(), new);
        match (self.check_writable(task), new) {
            (Ok(()), New::HardLink(old)) if old.origin().mount != self.directory.origin().mount => {
                Err(if self.check_exists(task).is_ok() { EEXIST } else { EXDEV })
            }
            (Ok(()), _) => create(),
            (Err(ENOTDIR), _) => Err(ENOTDIR),
            (Err(_), _) if self.is_special() => Err(EEXIST),
            (Err(refusal), _) => match self.check_exists(task) {
                Ok(()) => Err(EEXIST),
                Err(ENOENT) if refusal == EROFS => Err(EROFS),
                Err(ENOENT) => create(),
                Err(error) => Err(error),
            },
        }
    }

    pub fn remove(&self, task: &impl Context, is_directory: bool) -> Result<()> {
        match (self.check_writable(task), self.bare()) {
            (Err(ENOTDIR), _) => return Err(ENOTDIR),
            (_, b"" | b"." | b"..") if !is_directory => return Err(EISDIR),
            (_, b"") => return Err(EBUSY),
            (_, b".") => return Err(EINVAL),
            (_, b"..") => return Err(ENOTEMPTY),
            (writable, _) => writable?,
        }
        match self.anchor {
            None => self.directory.filesystem(task).remove(task, self.entry(), is_directory),
            Some(anchor) if anchor.is_directory && !is_directory => Err(EISDIR),
            Some(anchor) if !anchor.is_directory && is_directory => Err(ENOTDIR),
            Some(anchor) if anchor.dentry.origin().mount == self.directory.origin().mount => {
                Err(mount_point(ENOTEMPTY))
            }
            Some(_) => Err(mount_point(EBUSY)),
        }
    }

    pub fn rename(&self, task: &impl Context, new: &Self, flags: u32) -> Result<()> {
        let (from, to) = (self.check_writable(task), new.check_writable(task));
        let occupied = if flags & libc::RENAME_NOREPLACE != 0 { EEXIST } else { EBUSY };
        if from == Err(ENOTDIR) || to == Err(ENOTDIR) {
            Err(ENOTDIR)
        } else if self.directory.origin().mount != new.directory.origin().mount {
            Err(EXDEV.because("the two lie in different mounts"))
        } else if self.is_special() {
            Err(EBUSY)
        } else if new.is_special() {
            Err(occupied)
        } else if self.anchor.is_some() || new.anchor.is_some() {
            from.and(to).and_then(|()| self.check_exists(task))?;
            Err(mount_point(if new.anchor.is_some() { occupied } else { EBUSY }))
        } else {
            from.and(to)?;
            self.directory.filesystem(task).rename(task, self.entry(), new.entry(), flags)
        }
    }
}
