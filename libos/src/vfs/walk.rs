//! Path resolution. Links and `..` resolve in the guest's tree, never the host's.
//!
//! The walk follows anchors by name for as long as it can. Below them it offers the file system all
//! the rest at once. Only if that declines does it go on one name at a time. For a caller whose
//! rights the LibOS judges, it looks at each directory on the way, and at a file before opening it.

use alloc::borrow::Cow;

use libc::{
    O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, RESOLVE_BENEATH, RESOLVE_IN_ROOT,
    RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
};
use sedge_pal::file::path::{self, OpenHow};

use super::busy;
use super::context::{Context, Place, changed_root};
use super::dentry::{Dentry, Handle};
use super::devices::open_device;
use super::fast_open::{self, Attempt};
use super::file::File;
use super::filesystem::{Component, Followed, Intent, Link, PathLimits, Resolved, Step, has};
use super::last_step::last_step;
use super::mounts::{Anchor, Mounts};
use super::owners::{is_device, is_in_overlay, overriding};
use crate::base::accessor::Accessor;
use crate::base::owners::Owners;
use crate::base::path::{goes_up, may_lead_out, split_first, split_last, trim_slashes};
use crate::base::prelude::*;
use crate::base::registry::Registry;

pub(crate) const MAX_LINKS: u32 = 40;
pub(crate) const TO_DIRECTORY: OpenHow = OpenHow::new(O_PATH | O_DIRECTORY);
/// Linux's `__FMODE_EXEC`. A file that is opened with it takes the right to execute, and not to read.
pub(crate) const O_EXECUTE: i32 = 0x20;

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
    Walk::new(task, how).open(directory, path)
}

/// [`open`] for the guest, who may not write to what a process in `registry` is running.
#[inline(always)]
pub(crate) fn open_sparing_programs(
    task: &impl Context,
    registry: &'static Registry,
    (directory, path): (Fd, &[u8]),
    how: OpenHow,
) -> Result<File> {
    #[inline(never)]
    fn walk<C: Context>(walk: Walk<'_, C>, directory: Fd, path: &[u8]) -> Result<File> {
        walk.open(directory, path)
    }
    let is_declined = match fast_open::descend(task, directory, path, how) {
        Attempt::Done(opened) => return opened,
        attempt => matches!(attempt, Attempt::Declined),
    };
    let programs = busy::writes(how).then_some(registry);
    walk(Walk { programs, is_declined, ..Walk::new(task, how) }, directory, path)
}

/// Opens something that has been found already. May sleep.
pub(crate) fn open_dentry(task: &impl Context, dentry: &Dentry, how: OpenHow) -> Result<File> {
    Walk::new(task, how).open_reached(dentry)
}

fn to_place(follow: bool) -> OpenHow {
    OpenHow::new(if follow { O_PATH } else { O_PATH | O_NOFOLLOW })
}

/// Finds what `path` leads to. With `follow` unset, that may be a link.
#[inline]
pub(crate) fn lookup(
    task: &impl Context,
    directory: Fd,
    path: &[u8],
    follow: bool,
) -> Result<Dentry> {
    path_lookup(task, directory, path, to_place(follow))
}

/// Like [`lookup`], with the rights of `who`.
pub(crate) fn lookup_as(
    task: &impl Context,
    who: Accessor,
    (directory, path): (Fd, &[u8]),
    follow: bool,
) -> Result<Dentry> {
    Walk { who: Some(who), ..Walk::new(task, to_place(follow)) }.find(directory, path)
}

/// Like [`lookup`], for the LibOS's own use: from the instance's root, and with every right.
pub(crate) fn lookup_globally(task: &impl Context, path: &[u8], follow: bool) -> Result<Dentry> {
    Walk { who: None, root: None, ..Walk::new(task, to_place(follow)) }.find(Fd::AT_FDCWD, path)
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
    Walk::new(task, how).find(directory, path)
}

struct Walk<'a, C> {
    task: &'a C,
    mounts: &'static Mounts,
    how: OpenHow,
    is_program: bool,
    /// Set while the file has yet to be told from a running program.
    programs: Option<&'static Registry>,
    /// See [`Accessor::restricted`].
    who: Option<Accessor>,
    /// See [`changed_root`].
    root: Option<Dentry>,
    /// The directory that the guest's `openat2` must not leave, and how far below it the walk is.
    scope: Option<Place>,
    depth: usize,
    links: u32,
    followed: Vec<Followed>,
    /// See [`PathLimits::is_declined`].
    is_declined: bool,
}

impl<'a, C: Context> Walk<'a, C> {
    #[inline]
    fn new(task: &'a C, how: OpenHow) -> Self {
        Self {
            task,
            mounts: task.mounts(),
            how: OpenHow { flags: how.flags & !(O_EXECUTE as u64), ..how },
            is_program: has(how, O_EXECUTE),
            programs: None,
            who: Accessor::restricted(task),
            root: changed_root(task),
            scope: None,
            depth: 0,
            links: 0,
            followed: Vec::new(),
            is_declined: false,
        }
    }

    #[inline(always)]
    fn root(&self) -> Place {
        self.root.clone().map_or(Place::Anchor(&self.mounts.root().dentry), Place::Owned)
    }

    #[inline(always)]
    fn find(mut self, directory: Fd, path: &[u8]) -> Result<Dentry> {
        self.start(directory, path).map(|found| found.into_place().into_owned())
    }

    #[inline(always)]
    fn open(mut self, directory: Fd, path: &[u8]) -> Result<File> {
        match self.start(directory, path)? {
            Found::Opened(file) => Ok(file),
            Found::Reached(place) => self.open_reached(&place),
        }
    }

    /// Looks at the end of `path` first, since opening a file may truncate it.
    #[inline(never)]
    fn spare_program(
        &mut self,
        registry: &'static Registry,
        at: &Place,
        path: &[u8],
    ) -> Result<()> {
        if !busy::may_lead_to_program(self.task, registry, at, path) {
            return Ok(());
        }
        self.programs = None;
        let how = OpenHow { resolve: self.how.resolve, ..to_place(!has(self.how, O_NOFOLLOW)) };
        let (scope, depth, links) = (self.scope.clone(), self.depth, self.links);
        match (Walk { scope, depth, links, ..Walk::new(self.task, how) }).run(at.clone(), path) {
            Ok(found) => busy::check_write(self.task, registry, &found.into_place()),
            Err(_) => Ok(()),
        }
    }

    fn open_reached(&self, dentry: &Dentry) -> Result<File> {
        let Self { task, how, .. } = *self;
        if has(how, O_CREAT | O_EXCL) {
            return Err(EEXIST);
        } else if let Some(who) = self.who {
            who.check_open(task, dentry, how, self.is_program)?;
        }
        if let Some(registry) = self.programs {
            busy::check_write(task, registry, dentry)?;
        }
        if dentry.virtual_path().is_some_and(|it| is_device(it.mode))
            && is_in_overlay(task.config(), dentry.origin())
            && how.flags & (O_PATH | O_DIRECTORY) as u64 == 0
        {
            return open_device(task, Owners::of(&dentry.stat(task)?), how);
        }
        self.mounts.filesystem(dentry).open(task, dentry, self.intent())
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
            [b'/', ..] if !is_scoped => self.root(),
            _ => Place::start(self.task, directory)?,
        };
        if path.starts_with(b"../")
            && self.who.is_none()
            && let Attempt::Done(opened) = fast_open::climb(self.task, &from, path, self.how)
        {
            return opened.map(Found::Opened);
        }
        self.scope = is_scoped.then(|| from.clone());
        match self.run(from, path) {
            Err(ENOENT)
                if !self.followed.is_empty() && self.how.resolve == 0 && self.root.is_none() =>
            {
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
            let mut walk = Walk { who: None, root: None, ..Walk::new(self.task, to_place(true)) };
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
            let who = self.who.filter(|who| who.is_judged(self.task, &at));
            if let Some(who) = who {
                who.check_search(self.task, &at)?;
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
                    if let Some(all) = self.programs.filter(|it| busy::is_among_programs(it, &at)) {
                        self.spare_program(all, &at, rest)?;
                    }
                    let filesystem = self.mounts.filesystem(&at);
                    if !is_last && core::mem::take(&mut may_look_ahead) {
                        // The host's `..` would not stop at a changed root either.
                        let has_mounts =
                            anchor.is_some_and(Anchor::has_children) || self.root.is_some();
                        let (how, links) = (self.how, self.links);
                        let is_declined = self.is_declined && links == 0;
                        let limits = PathLimits { how, has_mounts, links, is_declined };
                        let resolved = match who {
                            Some(who) => self.search_ahead(who, &at, rest, limits),
                            None if self.root.is_some() && goes_up(rest) => Ok(None),
                            None => filesystem.lookup_many(self.task, &at, rest, limits),
                        };
                        match resolved? {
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
                    let step = match who {
                        Some(who) if is_last => last_step(
                            self.task,
                            who,
                            &at,
                            component,
                            self.intent(),
                            self.is_program,
                        ),
                        _ => filesystem.lookup(self.task, &at, component, self.intent()),
                    };
                    match step? {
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

    /// Goes to the directory that holds the last name, if `who` may search those on the way to it.
    #[inline(never)]
    fn search_ahead(
        &self,
        who: Accessor,
        at: &Dentry,
        path: &[u8],
        limits: PathLimits,
    ) -> Result<Option<Resolved>> {
        let directories = split_last(path).0;
        let on_the_way = split_last(directories).0;
        if on_the_way.is_empty()
            || goes_up(directories)
            || !self.mounts.is_transparent(at.origin())
            || !who.may_search_below(self.task, at, on_the_way)
        {
            return Ok(None);
        }
        let limits = PathLimits { how: TO_DIRECTORY, has_mounts: true, ..limits };
        Ok(match self.mounts.filesystem(at).lookup_many(self.task, at, directories, limits)? {
            Some(Resolved::Opened(parent)) => Some(Resolved::Parent(parent.into())),
            _ => None,
        })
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
        if let Some(root) = self.root.as_ref().filter(|it| it.origin().mount == at.origin().mount)
            && root.stat(self.task)?.identity() == at.stat(self.task)?.identity()
        {
            return Ok(self.root());
        } else if let Some(anchor) = self.mounts.anchor(at.origin()) {
            return Ok(Place::Anchor(&self.mounts.parent(anchor).dentry));
        }
        match (self.mounts.filesystem(at).parent(self.task, at), &at.0) {
            (Some(parent), _) => parent.map(Place::Owned),
            (None, Handle::Virtual(at)) if !at.is_directory() => Err(ENOTDIR),
            (None, Handle::Virtual(at)) => {
                lookup_globally(self.task, split_last(&at.path).0, true).map(Place::Owned)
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
        let open = || path::open_at(&directory.host, b"..", TO_DIRECTORY);
        let host = overriding(self.task, &[(directory, b"")], open)?;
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
        let root = self.scope.clone().unwrap_or_else(|| self.root());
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
