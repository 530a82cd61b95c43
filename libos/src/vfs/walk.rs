//! Path resolution. Links and `..` resolve in the guest's tree, never the host's.
//!
//! The walk follows anchors by name for as long as it can. Below them it offers the host all the
//! rest at once, with `RESOLVE_BENEATH`. Only if the host says that this leads elsewhere does it go
//! on one name at a time.

use alloc::borrow::Cow;

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH};
use libc::{
    RESOLVE_BENEATH, RESOLVE_IN_ROOT, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV,
};
use sedge_pal::file::path::{self, OpenHow};

use super::beneath::{is_refused_write, open_beneath, refuse_write};
use super::links::{self, Followed, MAX_LINKS};
use super::place::Place;
use super::{Anchor, Mounts, Node, guard};
use crate::fd::Kind;
use crate::prelude::*;
use crate::pseudo::Link;

pub(super) const TO_DIRECTORY: OpenHow = OpenHow::new(O_PATH | O_DIRECTORY);

pub(super) enum Found {
    /// The host opened it as asked.
    Opened(File),
    /// It was reached without opening it.
    Reached(Place),
}

enum Step {
    Found(Found),
    Link(Link),
}

/// Opens `path` from `directory`. The flags are valid for `openat2`, and `resolve` is the guest's.
/// May sleep, so call it in [`Task::block`].
#[inline(always)]
pub(crate) fn open(task: &Task, directory: Fd, path: &[u8], how: OpenHow) -> Result<File> {
    let mut walk = Walk::new(task, how);
    match walk.start(directory, path)? {
        Found::Opened(file) => Ok(file),
        Found::Reached(node) => open_reached(task, &node, how, &walk.followed),
    }
}

/// Finds what `path` leads to. With `follow` unset, that may be a link.
#[inline]
pub(crate) fn lookup(task: &Task, directory: Fd, path: &[u8], follow: bool) -> Result<Node> {
    let how = OpenHow::new(if follow { O_PATH } else { O_PATH | O_NOFOLLOW });
    walk(task, directory, path, how).map(|found| found.into_place().into_owned())
}

/// The last name of a path and the directory that holds it, for the calls that change a directory.
pub(crate) struct Entry<'a> {
    pub directory: Node,
    /// With any trailing slashes, which the host judges. Empty for the root; may be `.` or `..`.
    pub name: &'a [u8],
    /// Set if the entry is a mount point or leads to one, and so cannot be made, removed or moved.
    pub anchor: Option<&'static Anchor>,
}

pub(crate) fn locate<'a>(task: &Task, directory: Fd, path: &'a [u8]) -> Result<Entry<'a>> {
    let (parent, name) = split_last(path);
    let directory = match (parent, name) {
        ([], [_, ..]) => start(task, directory)?,
        _ => walk(task, directory, parent, TO_DIRECTORY)?.into_place().into_owned(),
    };
    let mounts = &task.world().mounts;
    let anchor = mounts
        .anchor(directory.origin())
        .and_then(|anchor| mounts.child(anchor, split_first(name).0));
    Ok(Entry { directory, name, anchor })
}

/// Opens something that has been found already. May sleep.
pub(crate) fn open_node(task: &Task, node: &Node, how: OpenHow) -> Result<File> {
    open_reached(task, node, how, &[])
}

fn open_reached(task: &Task, node: &Node, how: OpenHow, followed: &[Followed]) -> Result<File> {
    if has(how, O_CREAT | O_EXCL) {
        return Err(EEXIST);
    }
    let file = match node {
        Node::Pseudo(node) => return node.open(task, how),
        Node::Host(file) => file,
    };
    if is_refused_write(task, file, how) {
        refuse_write(&file.host, how)?;
    }
    if guard::applies(task, file, how)
        && let Some(opened) = guard::open(task, file, how, followed)?
    {
        return Ok(opened);
    }
    let host = match task.world().mounts.anchor(file.origin) {
        Some(anchor) if anchor.is_directory => {
            path::open_at(&file.host, b".", OpenHow { resolve: 0, ..how })?
        }
        _ => file.host.reopen(how)?,
    };
    let origin = if has(how, libc::O_TMPFILE) { file.origin.below() } else { file.origin };
    Ok(File { host, kind: Kind::Plain, origin })
}

pub(super) fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & flags as u64 == flags as u64
}

/// Where a relative path starts.
#[inline]
pub(crate) fn start(task: &Task, directory: Fd) -> Result<Node> {
    Place::start(task, directory).map(Place::into_owned)
}

/// The first name, and what follows it.
pub(super) fn split_first(path: &[u8]) -> (&[u8], &[u8]) {
    let path = trim_slashes(path);
    path.split_at(path.iter().position(|&byte| byte == b'/').unwrap_or(path.len()))
}

/// What comes before the last name, and that name with any trailing slashes.
pub(super) fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let end = path.iter().rposition(|&byte| byte != b'/').map_or(path.len(), |last| last + 1);
    path.split_at(path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

pub(super) fn trim_slashes(path: &[u8]) -> &[u8] {
    &path[path.iter().take_while(|&&byte| byte == b'/').count()..]
}

impl Found {
    pub fn into_place(self) -> Place {
        match self {
            Self::Opened(file) => Place::Owned(Node::Host(Arc::new(file))),
            Self::Reached(place) => place,
        }
    }
}

#[inline]
fn walk(task: &Task, directory: Fd, path: &[u8], how: OpenHow) -> Result<Found> {
    Walk::new(task, how).start(directory, path)
}

struct Walk<'a> {
    task: &'a Task,
    mounts: &'static Mounts,
    how: OpenHow,
    /// The directory that the guest's `openat2` must not leave, and how far below it the walk is.
    scope: Option<Place>,
    depth: usize,
    links: u32,
    /// The links on the way that may dangle only in the guest's tree, or that a policy may list.
    followed: Vec<Followed>,
}

impl<'a> Walk<'a> {
    #[inline]
    fn new(task: &'a Task, how: OpenHow) -> Self {
        let mounts = &task.world().mounts;
        Self { task, mounts, how, scope: None, depth: 0, links: 0, followed: Vec::new() }
    }

    #[inline(always)]
    fn start(&mut self, directory: Fd, path: &[u8]) -> Result<Found> {
        let is_scoped = self.how.resolve & (RESOLVE_BENEATH | RESOLVE_IN_ROOT) != 0;
        let from = match path {
            [] => return Err(ENOENT),
            [b'/', ..] if self.how.resolve & RESOLVE_BENEATH != 0 => return Err(EXDEV),
            [b'/', ..] if !is_scoped => Place::Anchor(&self.mounts.root().node),
            _ => Place::start(self.task, directory)?,
        };
        self.scope = is_scoped.then(|| from.clone());
        match self.run(from, path) {
            Err(ENOENT) if !self.followed.is_empty() && self.how.resolve == 0 => self.detour(),
            found => found,
        }
    }

    /// Goes on from the last link that only the host can follow.
    #[cold]
    fn detour(&mut self) -> Result<Found> {
        let task = self.task;
        let lookup = |from, path: &[u8]| {
            let found = Walk::new(task, OpenHow::new(O_PATH)).run(Place::Owned(from), path);
            found.map(|found| found.into_place().into_owned())
        };
        let mut tried = 0;
        loop {
            let mut untried = self.followed[tried..].iter().rev();
            let path = untried.find_map(|link| link.detour(task, lookup)).ok_or(ENOENT)?;
            tried = self.followed.len();
            match self.run(Place::Anchor(&self.mounts.root().node), &path) {
                Err(ENOENT) => {}
                found => return found,
            }
        }
    }

    fn run(&mut self, mut at: Place, path: &[u8]) -> Result<Found> {
        let (mut path, mut left) = (Cow::Borrowed(path), path.len());
        let mut may_leap = self.how.resolve == 0;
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
            let follows = !after.is_empty() || !has(self.how, O_NOFOLLOW);

            let step = match (name, anchor.and_then(|anchor| self.mounts.child(anchor, name)), &*at)
            {
                (b".", ..) if anchor.is_some() => Step::Found(Found::Reached(at.clone())),
                (b"..", ..) => {
                    may_leap = self.how.resolve == 0;
                    Step::Found(self.parent(&at)?)
                }
                (_, Some(child), _) if !child.is_directory && !after.is_empty() => {
                    return Err(ENOTDIR);
                }
                (_, Some(child), _) => Step::Found(Found::Reached(Place::Anchor(&child.node))),
                (_, None, Node::Pseudo(directory)) => {
                    let creates = is_last && has(self.how, O_CREAT);
                    let child = directory.child(self.task, name, creates)?;
                    match &child {
                        Node::Pseudo(link) if link.is_link() && follows => {
                            Step::Link(link.follow(self.task)?)
                        }
                        _ => Step::Found(self.reach(child, !after.is_empty())?),
                    }
                }
                (_, None, Node::Host(directory)) => {
                    let has_mounts = anchor.is_some_and(Anchor::has_children);
                    let is_guarded = guard::applies(self.task, directory, self.how);
                    // A guard must see each link, as if it could lead into a mount.
                    let has_mounts = has_mounts || is_guarded;
                    if !is_last && core::mem::take(&mut may_leap) {
                        if !is_guarded
                            && let Some(file) =
                                self.leap(directory, has_mounts, true, rest, self.how)?
                        {
                            return Ok(Found::Opened(file));
                        }
                        // Most often it is the last name that is a link.
                        let (parent, last) = split_last(rest);
                        if !is_guarded && let Some(target) = self.last_link(directory, rest) {
                            path = Cow::Owned([parent, &target].concat());
                            (left, may_leap) = (path.len(), true);
                            continue;
                        }
                        if let Some(file) =
                            self.leap(directory, has_mounts, false, parent, TO_DIRECTORY)?
                        {
                            (at, left) = (Found::Opened(file).into_place(), last.len());
                            continue;
                        }
                    }
                    let (text, how) = if is_last { (rest, self.how) } else { (name, TO_DIRECTORY) };
                    let found = match is_last && is_guarded {
                        true => guard::find(self.task, directory, text, how, &self.followed),
                        false => open_beneath(self.task, directory, text, how, RESOLVE_NO_SYMLINKS)
                            .map(Found::Opened),
                    };
                    match found {
                        Err(ELOOP) if follows => match path::read_link(&directory.host, name) {
                            // It has just been replaced by something else: look again.
                            Err(EINVAL | ENOENT) => Step::Link(Link::Path(name.to_vec())),
                            Ok(target) if is_guarded || links::may_lead_out(&target) => {
                                let (name, after) = (name.to_vec(), after.to_vec());
                                self.followed.push(Followed {
                                    directory: directory.clone(),
                                    name,
                                    after,
                                });
                                Step::Link(Link::Path(target))
                            }
                            target => Step::Link(Link::Path(target?)),
                        },
                        found => Step::Found(found?),
                    }
                }
            };

            let found = match step {
                Step::Found(found) => {
                    self.depth += usize::from(name != b"." && name != b"..");
                    found
                }
                Step::Link(link) => match self.admit(link)? {
                    Link::Jump(node) => self.reach(node, !after.is_empty())?,
                    Link::Path(target) => {
                        if target.starts_with(b"/") {
                            at = self.restart_at_root(&at)?;
                        }
                        path = Cow::Owned([&target, after].concat());
                        (left, may_leap) = (path.len(), self.how.resolve == 0);
                        continue;
                    }
                },
            };
            if let Found::Reached(next) = &found {
                self.check_crossing(&at, next)?;
            }
            if is_last {
                return Ok(found);
            }
            (at, left) = (found.into_place(), after.len());
        }
    }

    /// Lets the host resolve several names. `None` means that they lead out of its reach.
    #[inline]
    fn leap(
        &self,
        directory: &File,
        has_mounts: bool,
        is_whole: bool,
        path: &[u8],
        how: OpenHow,
    ) -> Result<Option<File>> {
        // With a mount below, a link or `..` could lead into what that mount covers.
        if has_mounts && links::goes_up(path) {
            return Ok(None);
        }
        // The host keeps its own count of links, which is right only if it follows all of them.
        let host_follows = is_whole && self.links == 0 && !has_mounts;
        let links = if host_follows { RESOLVE_NO_MAGICLINKS } else { RESOLVE_NO_SYMLINKS };
        match open_beneath(self.task, directory, path, how, links) {
            Err(EXDEV | ELOOP | EAGAIN) => Ok(None),
            opened => opened.map(Some),
        }
    }

    /// Counts and reads the link at the end of `path`, if it is the only one there and stays in
    /// its directory, as the links to a library's versions do.
    fn last_link(&mut self, directory: &File, path: &[u8]) -> Option<Vec<u8>> {
        let config = self.task.config();
        if !config.host_follows_no_link(directory.origin.mount(&config.mounts))
            || has(self.how, O_NOFOLLOW)
            || self.links == MAX_LINKS
            || links::goes_up(path)
        {
            return None;
        }
        let target = path::read_link(&directory.host, path).ok();
        target.filter(|target| !links::may_lead_out(target)).inspect(|_| self.links += 1)
    }

    fn reach(&self, node: Node, must_be_directory: bool) -> Result<Found> {
        if must_be_directory && node.stat(self.task)?.file_type() != libc::S_IFDIR {
            return Err(ENOTDIR);
        }
        Ok(Found::Reached(Place::Owned(node)))
    }

    fn parent(&mut self, at: &Node) -> Result<Found> {
        if let Some(scope) = &self.scope {
            match self.depth.checked_sub(1) {
                Some(depth) => self.depth = depth,
                None if self.how.resolve & RESOLVE_BENEATH != 0 => return Err(EXDEV),
                None => return Ok(Found::Reached(scope.clone())),
            }
        }
        Ok(Found::Reached(match (self.mounts.anchor(at.origin()), at) {
            (Some(anchor), _) => Place::Anchor(&self.mounts.parent(anchor).node),
            (None, Node::Pseudo(node)) if !node.is_directory() => return Err(ENOTDIR),
            (None, Node::Pseudo(node)) => {
                walk(self.task, Fd::AT_FDCWD, split_last(&node.path).0, TO_DIRECTORY)?.into_place()
            }
            (None, Node::Host(directory)) => self.host_parent(directory)?,
        }))
    }

    fn host_parent(&self, directory: &File) -> Result<Place> {
        let origin = directory.origin;
        // A link inside a mount can lead to the mount's own root without the walk seeing that.
        if let Some(anchor) = self.mounts.recognise(origin, directory.host.stat()?.identity()) {
            return Ok(Place::Anchor(&self.mounts.parent(anchor).node));
        }
        let host = path::open_at(&directory.host, b"..", TO_DIRECTORY)?;
        match self.mounts.recognise(origin, host.stat()?.identity()) {
            Some(anchor) => Ok(Place::Anchor(&anchor.node)),
            // A directory from outside the mounts is as far as the guest can see.
            None if origin.mount.is_none() => Err(ENOENT),
            None => Ok(Found::Opened(File { host, kind: Kind::Plain, origin }).into_place()),
        }
    }

    fn admit(&mut self, link: Link) -> Result<Link> {
        self.links += 1;
        let is_jump = matches!(link, Link::Jump(_));
        let forbidden = RESOLVE_NO_SYMLINKS | if is_jump { RESOLVE_NO_MAGICLINKS } else { 0 };
        if self.links > MAX_LINKS || self.how.resolve & forbidden != 0 {
            return Err(ELOOP);
        }
        if is_jump && self.scope.is_some() { Err(EXDEV) } else { Ok(link) }
    }

    fn restart_at_root(&mut self, at: &Node) -> Result<Place> {
        if self.how.resolve & RESOLVE_BENEATH != 0 {
            return Err(EXDEV);
        }
        self.depth = 0;
        let root = self.scope.clone().unwrap_or(Place::Anchor(&self.mounts.root().node));
        self.check_crossing(at, &root).map(|()| root)
    }

    fn check_crossing(&self, from: &Node, to: &Node) -> Result<()> {
        let is_forbidden = self.how.resolve & RESOLVE_NO_XDEV != 0;
        if is_forbidden && from.origin().mount != to.origin().mount { Err(EXDEV) } else { Ok(()) }
    }
}
