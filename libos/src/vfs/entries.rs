//! Making, removing and moving the entries of directories, with Linux's errors in Linux's order.

use libc::{RENAME_EXCHANGE, RENAME_NOREPLACE, RENAME_WHITEOUT, S_IFCHR, S_IFDIR};
use sedge_pal::fd::Stat;

use super::context::Context;
use super::dentry::Dentry;
use super::filesystem::{Entry, Mutability, New};
use super::inode::read_only;
use super::mounts::Anchor;
use super::owners::is_device;
use super::walk::{TO_DIRECTORY, lookup_globally, path_lookup, start};
use crate::base::accessor::{Accessor, EXECUTE, WRITE};
use crate::base::credentials::capabilities::Capability;
use crate::base::path::{split_first, split_last, strip_directory};
use crate::base::prelude::*;

/// The last name of a path, and the directory that holds it.
pub(crate) struct Located<'a> {
    pub directory: Dentry,
    /// With any trailing slashes. Empty for the root; may be `.` or `..`.
    pub name: &'a [u8],
    /// Set if the entry is a mount point or leads to one, and so cannot be made, removed or moved.
    pub anchor: Option<&'static Anchor>,
    /// Set if the LibOS judges what the caller may do in the directory.
    who: Option<Accessor>,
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
    let who = Accessor::restricted(task).filter(|who| who.is_judged(task, &directory));
    if let Some(who) = who.filter(|_| !name.is_empty()) {
        who.check_search(task, &directory)?;
    }
    Ok(Located { who, ..Located::new(task, directory, name) })
}

/// Like [`locate`], as [`lookup_globally`] is like a lookup. `path` is absolute.
pub(crate) fn locate_globally<'a>(task: &impl Context, path: &'a [u8]) -> Result<Located<'a>> {
    let (parent, name) = split_last(path);
    Ok(Located::new(task, lookup_globally(task, parent, true)?, name))
}

fn mount_point(error: Errno) -> Errno {
    error.because("it is a mount point, or leads to one")
}

impl<'a> Located<'a> {
    fn new(task: &impl Context, directory: Dentry, name: &'a [u8]) -> Self {
        let mounts = task.mounts();
        let above = mounts.anchor(directory.origin());
        let anchor = above.and_then(|anchor| mounts.child(anchor, split_first(name).0));
        Self { directory, name, anchor, who: None }
    }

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

    fn find(&self, task: &impl Context) -> Result<Dentry> {
        match self.anchor {
            Some(anchor) => Ok(anchor.dentry.clone()),
            None => self.directory.child(task, self.bare()),
        }
    }

    pub fn check_exists(&self, task: &impl Context) -> Result<()> {
        self.find(task).map(drop)
    }

    /// Gives `refusal` only if the name could have been made otherwise.
    fn refuse_creation(&self, task: &impl Context, refusal: Errno, is_directory: bool) -> Errno {
        match self.check_exists(task) {
            _ if self.is_special() => EEXIST,
            Ok(()) => EEXIST,
            Err(ENOENT) if is_directory || self.name == self.bare() => refusal,
            Err(error) => error,
        }
    }

    fn may_create(&self, task: &impl Context) -> Result<()> {
        self.who.map_or(Ok(()), |who| who.check_create(task, &self.directory))
    }

    /// Whether the caller may make `new`, in a directory of a writable mount.
    pub fn check_create(&self, task: &impl Context, new: New<'_>) -> Result<()> {
        let check = || {
            if let (New::HardLink(old), Some(who)) = (new, self.who) {
                who.check_link(task, old)?;
            }
            self.may_create(task)?;
            match new {
                // Anyone may make a whiteout.
                New::Node(mode, 0) if mode & libc::S_IFMT == S_IFCHR => Ok(()),
                New::Node(mode, _)
                    if is_device(mode) && !Accessor::of(task).can(Capability::CAP_MKNOD) =>
                {
                    Err(EPERM.because("it takes CAP_MKNOD"))
                }
                _ => Ok(()),
            }
        };
        check().map_err(|why| self.refuse_creation(task, why, matches!(new, New::Directory(_))))
    }

    /// Linux's `may_delete`, without what it says of types.
    fn may_delete(&self, task: &impl Context, who: Accessor, victim: &Stat) -> Result<()> {
        let directory = self.directory.stat(task)?;
        who.may(task, (&self.directory, &directory), WRITE | EXECUTE)?;
        match who.passes_sticky(&directory, victim) {
            true => Ok(()),
            false => Err(EPERM.because("it is another user's, in a sticky directory")),
        }
    }

    fn check_remove(&self, task: &impl Context, who: Accessor, is_directory: bool) -> Result<()> {
        let directory = self.directory.stat(task)?;
        if directory.mode & libc::S_ISVTX == 0 && who.is_allowed(task, &directory, WRITE | EXECUTE)
        {
            return Ok(());
        }
        let victim = self.find(task)?.stat(task)?;
        match victim.file_type() {
            _ if is_directory || self.name == self.bare() => self.may_delete(task, who, &victim),
            S_IFDIR => Err(EISDIR),
            _ => Err(ENOTDIR),
        }
    }

    /// Linux's `vfs_rename`. What `do_renameat2` refuses before that is left to the file system.
    fn check_rename(
        &self,
        task: &impl Context,
        who: Accessor,
        new: &Self,
        flags: u32,
    ) -> Result<()> {
        let with_status = |found: Dentry| found.stat(task).map(|stat| (found, stat));
        let (source, exchanges) = (with_status(self.find(task)?)?, flags & RENAME_EXCHANGE != 0);
        let target = match new.find(task) {
            Err(ENOENT) if !exchanges => None,
            Ok(_) if flags & RENAME_NOREPLACE != 0 => return Err(EEXIST),
            found => Some(with_status(found?)?),
        };
        let is_directory = |(_, stat): &(Dentry, Stat)| stat.file_type() == S_IFDIR;
        let has_slash = |entry: &Self| entry.name != entry.bare();
        let named_by_new = target.as_ref().filter(|_| exchanges).unwrap_or(&source);
        if has_slash(self) && !is_directory(&source)
            || has_slash(new) && !is_directory(named_by_new)
        {
            return Err(ENOTDIR);
        } else if target.as_ref().is_some_and(|it| it.1.identity() == source.1.identity()) {
            return Ok(());
        }
        let check = || {
            self.may_delete(task, who, &source.1)?;
            match &target {
                None => new.may_create(task)?,
                Some(target) => new.may_delete(task, who, &target.1)?,
            }
            match (is_directory(&source), target.as_ref().map(is_directory)) {
                (true, Some(false)) if !exchanges => return Err(ENOTDIR),
                (false, Some(true)) if !exchanges => return Err(EISDIR),
                _ => {}
            }
            // A directory that gets another parent has its `..` written.
            let moved = [Some(&source), target.as_ref().filter(|_| exchanges)];
            for (dentry, stat) in moved.into_iter().flatten().filter(|it| is_directory(it)) {
                if self.directory.stat(task)?.identity() != new.directory.stat(task)?.identity() {
                    who.may(task, (dentry, stat), WRITE)?;
                }
            }
            Ok(())
        };
        let holds = |outer: &Dentry, inner: &Dentry| {
            let names = outer.name(task).ok().zip(inner.name(task).ok());
            names.is_some_and(|(outer, inner)| strip_directory(&inner, &outer).is_some())
        };
        check().map_err(|refusal| match &target {
            None if new.directory.stat(task).is_ok_and(|stat| stat.links == 0) => ENOENT,
            _ if holds(&source.0, &new.directory) => EINVAL,
            Some((target, _)) if holds(target, &self.directory) => {
                if exchanges {
                    EINVAL
                } else {
                    ENOTEMPTY
                }
            }
            _ => refusal,
        })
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
            (Ok(()), _) => self.check_create(task, new).and_then(|()| create()),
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
        if let Some(who) = self.who {
            self.check_remove(task, who, is_directory)?;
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
        let occupied = if flags & RENAME_NOREPLACE != 0 { EEXIST } else { EBUSY };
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
            if let Some(who) = self.who {
                self.check_rename(task, who, new, flags)?;
            }
            let filesystem = self.directory.filesystem(task);
            filesystem.rename(task, self.entry(), new.entry(), flags & !RENAME_WHITEOUT)?;
            if flags & RENAME_WHITEOUT == 0 {
                return Ok(());
            }
            // The host's whiteout would be a device. Two names of one file have both stayed.
            let entry = Entry { name: self.bare(), ..self.entry() };
            let whiteout = filesystem.create(task, entry, New::Node(S_IFCHR, 0));
            if whiteout == Err(EEXIST) { Ok(()) } else { whiteout }
        }
    }
}
