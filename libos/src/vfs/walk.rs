//! Path resolution. Links and `..` resolve in the guest's tree, never the host's.
//!
//! The walk follows anchors by name for as long as it can. Below them it offers the file system all
//! the rest at once. Only if that declines does it go on one name at a time.

use alloc::borrow::Cow;

use libc::{
    O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, RESOLVE_BENEATH, RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
};
use sedge_pal::file::path::{self, OpenHow};

use super::context::{Context, Place};
use super::dentry::{Dentry, Handle};
use super::file::File;
use super::filesystem::{Component, Followed, Intent, Link, PathLimits, Resolved, Step, has};
use super::mounts::{Anchor, Mounts};
use crate::base::path::{may_lead_out, split_first, split_last, trim_slashes};
use crate::base::prelude::*;

pub(crate) const MAX_LINKS: u32 = 40;
pub(crate) const TO_DIRECTORY: OpenHow = OpenHow::new(O_PATH | O_DIRECTORY);

enum Found {
    /// The file system opened it as asked.
    Opened(File),
    /// It was reached without opening it.
    Reached(Place),
}

impl Found {
    fn into_place(self) -> Place {
        match self {
            Self::Opened(file) => Place::Owned(file.into()),
            Self::Reached(place) => place,
        }
    }
}

/// Opens `path` from `directory`. The flags are valid for `openat2`, and `resolve` is the guest's.
/// May sleep, so call it in `Task::block`.
#[inline(always)]
pub(crate) fn open(task: &impl Context, directory: Fd, path: &[u8], how: OpenHow) -> Result<File> {
    let mut walk = Walk::new(task, how);
    match walk.start(directory, path)? {
        Found::Opened(file) => Ok(file),
        Found::Reached(place) => open_reached(task, &place, walk.intent()),
    }
}

/// Opens something that has been found already. May sleep.
pub(crate) fn open_dentry(task: &impl Context, dentry: &Dentry, how: OpenHow) -> Result<File> {
    open_reached(task, dentry, Intent { how, followed: &[] })
}

fn open_reached(task: &impl Context, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
    if intent.has(O_CREAT | O_EXCL) {
        return Err(EEXIST);
    }
    task.mounts().filesystem(dentry).open(task, dentry, intent)
}

/// Finds what `path` leads to. With `follow` unset, that may be a link.
#[inline]
pub(crate) fn lookup(
    task: &impl Context,
    directory: Fd,
    path: &[u8],
    follow: bool,
) -> Result<Dentry> {
    path_lookup(
        task,
        directory,
        path,
        OpenHow::new(if follow { O_PATH } else { O_PATH | O_NOFOLLOW }),
    )
}

/// Finds what `path` leads to, or else gives the links that were followed on the way.
pub(crate) fn lookup_or_links(
    task: &impl Context,
    path: &[u8],
    how: OpenHow,
) -> core::result::Result<Dentry, Vec<Followed>> {
    let mut walk = Walk::new(task, how);
    let found = walk.start(Fd::AT_FDCWD, path);
    found.map(|found| found.into_place().into_owned()).map_err(|_| walk.followed)
}

/// Where a relative path starts.
#[inline]
pub(crate) fn start(task: &impl Context, directory: Fd) -> Result<Dentry> {
    Place::start(task, directory).map(Place::into_owned)
}

#[inline]
pub(super) fn path_lookup(
    task: &impl Context,
    directory: Fd,
    path: &[u8],
    how: OpenHow,
) -> Result<Dentry> {
    Walk::new(task, how).start(directory, path).map(|found| found.into_place().into_owned())
}

struct Walk<'a, C> {
    task: &'a C,
    mounts: &'static Mounts,
    how: OpenHow,
    /// The directory that the guest's `openat2` must not leave, and how far below it the walk is.
    scope: Option<Place>,
    depth: usize,
    links: u32,
    followed: Vec<Followed>,
}

impl<'a, C: Context> Walk<'a, C> {
    #[inline]
    fn new(task: &'a C, how: OpenHow) -> Self {
        let mounts = task.mounts();
        Self { task, mounts, how, scope: None, depth: 0, links: 0, followed: Vec::new() }
    }

    #[inline]
    fn intent(&self) -> Intent<'_> {
        Intent { how: self.how, followed: &self.followed }
    }

    #[inline(always)]
    fn start(&mut self, directory: Fd, path: &[u8]) -> Result<Found> {
        let is_scoped = self.how.resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) != 0;
        let from = match path {
            [] => return Err(ENOENT),
            [b'/', ..] if self.how.resolve & RESOLVE_BENEATH != 0 => return Err(EXDEV),
            [b'/', ..] if !is_scoped => Place::Anchor(&self.mounts.root().dentry),
            _ => Place::start(self.task, directory)?,
        };
        self.scope = is_scoped.then(|| from.clone());
        match self.run(from, path) {
            Err(ENOENT) if !self.followed.is_empty() && self.how.resolve == 0 => {
                self.retry_through_host()
            }
            found => found,
        }
    }

    /// Goes on from the last link that only the host can follow. Mounts often give a directory
    /// another path, and so leave the links into it dangling.
    #[cold]
    fn retry_through_host(&mut self) -> Result<Found> {
        let mut tried = 0;
        loop {
            let mut untried = self.followed[tried..].iter().rev().filter(|link| link.may_lead_out);
            let path = untried.find_map(|link| self.path_through_host(link)).ok_or(ENOENT)?;
            tried = self.followed.len();
            match self.run(Place::Anchor(&self.mounts.root().dentry), &path) {
                Err(ENOENT) => {}
                found => return found,
            }
        }
    }

    fn path_through_host(&self, link: &Followed) -> Option<Vec<u8>> {
        let lookup = |from: &Dentry, path: &[u8]| {
            let mut walk = Walk::new(self.task, OpenHow::new(O_PATH));
            walk.run(Place::Owned(from.clone()), path).map(Found::into_place)
        };
        lookup(&link.directory, &link.name).err().filter(|&error| error == ENOENT)?;
        let filesystem = self.mounts.filesystem(&link.directory);
        let (path, identity) = filesystem.follow_on_host(self.task, link)?;
        // A later mount may cover that path.
        let found = lookup(&self.mounts.root().dentry, &path).ok()?;
        let is_same = found.host_file()?.host.stat().ok()?.identity() == identity;
        is_same.then(|| [path, link.after.clone()].concat())
    }

    fn run(&mut self, mut at: Place, path: &[u8]) -> Result<Found> {
        let (mut path, mut left) = (Cow::Borrowed(path), path.len());
        let mut may_look_ahead = self.how.resolve == 0;
        loop {
            let rest = trim_slashes(&path[path.len() - left..]);
            let (name, after) = split_first(rest);
            if name.is_empty() {
                return Ok(Found::Reached(at));
            }
            let is_last = trim_slashes(after).is_empty();
            let anchor = self.mounts.anchor(at.origin());
            if anchor.is_some_and(|anchor| !anchor.is_directory) {
                return Err(ENOTDIR);
            }
            let found = match (name, anchor.and_then(|anchor| self.mounts.child(anchor, name))) {
                (b".", _) if anchor.is_some() => Found::Reached(at.clone()),
                (b"..", _) => {
                    may_look_ahead = self.how.resolve == 0;
                    Found::Reached(self.parent(&at)?)
                }
                (_, Some(child)) if !child.is_directory && !after.is_empty() => {
                    return Err(ENOTDIR);
                }
                (_, Some(child)) => Found::Reached(Place::Anchor(&child.dentry)),
                (_, None) => {
                    let filesystem = self.mounts.filesystem(&at);
                    if !is_last && core::mem::take(&mut may_look_ahead) {
                        let has_mounts = anchor.is_some_and(Anchor::has_children);
                        let limits = PathLimits { how: self.how, has_mounts, links: self.links };
                        match filesystem.lookup_many(self.task, &at, rest, limits)? {
                            None => {}
                            Some(Resolved::Opened(file)) => return Ok(Found::Opened(file)),
                            Some(Resolved::LastLink(target)) => {
                                path = Cow::Owned([split_last(rest).0, &target].concat());
                                (left, may_look_ahead, self.links) =
                                    (path.len(), true, self.links + 1);
                                continue;
                            }
                            Some(Resolved::Parent(parent)) => {
                                (at, left) = (Place::Owned(parent), split_last(rest).1.len());
                                continue;
                            }
                        }
                    }
                    let follows = !after.is_empty() || !has(self.how, O_NOFOLLOW);
                    let component = Component { name, as_last: is_last.then_some(rest), follows };
                    match filesystem.lookup(self.task, &at, component, self.intent())? {
                        Step::Opened(file) => Found::Opened(file),
                        Step::Reached(dentry) => reach(dentry, after)?,
                        Step::Link(link) => match self.admit(link)? {
                            Link::Jump(dentry) => reach(dentry, after)?,
                            Link::Path(target) => {
                                self.note_link(&at, name, after, &target);
                                if target.starts_with(b"/") {
                                    at = self.restart_at_root(&at)?;
                                }
                                path = Cow::Owned([&target, after].concat());
                                (left, may_look_ahead) = (path.len(), self.how.resolve == 0);
                                continue;
                            }
                        },
                    }
                }
            };
            self.depth += usize::from(name != b"." && name != b"..");
            if let Found::Reached(next) = &found {
                self.check_crossing(&at, next)?;
            }
            if is_last {
                return Ok(found);
            }
            (at, left) = (found.into_place(), after.len());
        }
    }

    fn note_link(&mut self, directory: &Dentry, name: &[u8], after: &[u8], target: &[u8]) {
        let (directory, name, after) = (directory.clone(), name.to_vec(), after.to_vec());
        self.followed.push(Followed { directory, name, after, may_lead_out: may_lead_out(target) });
    }

    fn parent(&mut self, at: &Dentry) -> Result<Place> {
        if let Some(scope) = &self.scope {
            match self.depth.checked_sub(1) {
                Some(depth) => self.depth = depth,
                None if self.how.resolve & RESOLVE_BENEATH != 0 => return Err(EXDEV),
                None => return Ok(scope.clone()),
            }
        }
        if let Some(anchor) = self.mounts.anchor(at.origin()) {
            return Ok(Place::Anchor(&self.mounts.parent(anchor).dentry));
        }
        match (self.mounts.filesystem(at).parent(self.task, at), &at.0) {
            (Some(parent), _) => parent.map(Place::Owned),
            (None, Handle::Virtual(at)) if !at.is_directory() => Err(ENOTDIR),
            (None, Handle::Virtual(at)) => {
                path_lookup(self.task, Fd::AT_FDCWD, split_last(&at.path).0, TO_DIRECTORY)
                    .map(Place::Owned)
            }
            (None, Handle::Host(directory)) => self.host_parent(directory),
        }
    }

    fn host_parent(&self, directory: &File) -> Result<Place> {
        let origin = directory.origin;
        // A link inside a mount can lead to the mount's own root without the walk seeing that.
        if let Some(anchor) = self.mounts.recognize(origin, directory.host.stat()?.identity()) {
            return Ok(Place::Anchor(&self.mounts.parent(anchor).dentry));
        }
        let host = path::open_at(&directory.host, b"..", TO_DIRECTORY)?;
        match self.mounts.recognize(origin, host.stat()?.identity()) {
            Some(anchor) => Ok(Place::Anchor(&anchor.dentry)),
            None if origin.mount.is_none() => Err(ENOENT.because("it leads out of the mounts")),
            None => Ok(Place::Owned(File::plain(host, origin).into())),
        }
    }

    fn admit(&mut self, link: Link) -> Result<Link> {
        self.links += 1;
        let is_jump = matches!(link, Link::Jump(_));
        let forbidden = RESOLVE_NO_SYMLINKS | if is_jump { RESOLVE_NO_MAGICLINKS } else { 0 };
        if self.links > MAX_LINKS || self.how.resolve & forbidden != 0 {
            return Err(ELOOP.because("too many links, or one that RESOLVE_ flags forbid"));
        }
        if is_jump && self.scope.is_some() { Err(EXDEV) } else { Ok(link) }
    }

    fn restart_at_root(&mut self, at: &Dentry) -> Result<Place> {
        if self.how.resolve & RESOLVE_BENEATH != 0 {
            return Err(EXDEV);
        }
        self.depth = 0;
        let root = self.scope.clone().unwrap_or(Place::Anchor(&self.mounts.root().dentry));
        self.check_crossing(at, &root).map(|()| root)
    }

    fn check_crossing(&self, from: &Dentry, to: &Dentry) -> Result<()> {
        let is_forbidden = self.how.resolve & RESOLVE_NO_XDEV != 0;
        if is_forbidden && from.origin().mount != to.origin().mount { Err(EXDEV) } else { Ok(()) }
    }
}

/// `after` is what follows its name in the path.
fn reach(dentry: Dentry, after: &[u8]) -> Result<Found> {
    if !after.is_empty() && !dentry.is_directory()? {
        return Err(ENOTDIR);
    }
    Ok(Found::Reached(Place::Owned(dentry)))
}

#[cfg(test)]
mod tests {
    use crate::base::config::MountSpec;
    use crate::base::prelude::*;
    use crate::preview::Preview;

    /// Where `path` leads, and in which mount, in a tree that has nothing of the host's.
    fn resolve(path: &str) -> Option<(String, usize)> {
        let mut mounts = ["/", "/a/b/c", "/a/d", "/a/d"].map(|at| MountSpec::new(at, "", None));
        mounts[2].is_covered = true;
        let tree = Box::leak(Box::new(Preview::new(&mounts).unwrap()));
        let found = tree.resolve(path.as_bytes()).found?;
        Some((String::from_utf8(found.guest).unwrap(), found.mount))
    }

    #[test]
    fn the_way_to_a_mount_lies_in_the_mount_above() {
        assert_eq!(resolve("/a/b"), Some(("/a/b".into(), 0)));
        assert_eq!(resolve("//a/./b//c/"), Some(("/a/b/c".into(), 1)));
    }

    #[test]
    fn dot_dot_leaves_a_mount_and_stays_at_the_root() {
        assert_eq!(resolve("/a/b/c/.."), Some(("/a/b".into(), 0)));
        assert_eq!(resolve("/a/../../.."), Some(("/".into(), 0)));
    }

    #[test]
    fn dot_dot_does_not_undo_a_missing_name() {
        assert_eq!(resolve("/a/missing/../b"), None);
        assert_eq!(resolve(""), None);
    }

    #[test]
    fn a_covered_mount_is_not_reached() {
        assert_eq!(resolve("/a/d"), Some(("/a/d".into(), 3)));
    }
}
