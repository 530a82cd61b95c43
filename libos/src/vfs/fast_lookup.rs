//! Questions about a path that take one host call, or none on an `immutable` mount.
//!
//! A host call that takes a path follows the links on its way, in the host's tree. So it is given
//! one name, or several where its mounts follow no link and it fails instead.

use core::hash::BuildHasher;

use once_cell::race::OnceBox;
use rustc_hash::FxBuildHasher;
use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::Statx;
use sedge_pal::file::path::{self, OpenHow};

use super::context::{Context, Place};
use super::link_hints::LinkHints;
use super::origin::Origin;
use crate::base::accessor::Accessor;
use crate::base::config::MountSpec;
use crate::base::ownership::Uses;
use crate::base::path::{goes_up, names, split_first, split_last, trim_slashes};
use crate::base::prelude::*;

/// How many answers of one kind a process keeps. A new one takes the place of an old one.
const KEPT: usize = 1024;

/// A path that anchors have led to a host directory, and that does not lead out of its mount again.
pub(crate) struct FastLookup<'a, C> {
    task: &'a C,
    directory: Place,
    rest: &'a [u8],
    mount: Option<&'static MountSpec>,
    /// Whether a host call can take all of `rest`.
    is_direct: bool,
    /// See [`super::FileSystem::is_transparent`].
    is_transparent: bool,
}

struct Answer<T> {
    key: (u64, u64),
    rest: Vec<u8>,
    value: Result<T>,
}

type Slot<T> = Mutex<Option<Box<Answer<T>>>>;

/// What the host has said about paths in `immutable` mounts.
pub(crate) struct LookupCache<T>(OnceBox<Box<[Slot<T>]>>);

impl<T> Default for LookupCache<T> {
    fn default() -> Self {
        Self(OnceBox::new())
    }
}

impl<'a, C: Context> FastLookup<'a, C> {
    #[inline(always)]
    pub fn find(task: &'a C, directory: Fd, path: &'a [u8]) -> Option<Self> {
        let mounts = task.mounts();
        let mut directory: Place = match path {
            [] | [.., b'/'] => return None,
            [b'/', ..] => Place::root(task),
            _ => Place::start(task, directory).ok()?,
        };
        let mut rest = trim_slashes(path);
        let who = Accessor::restricted(task);
        while let Some(anchor) = mounts.anchor(directory.origin()) {
            who.map_or(Ok(()), |who| who.check_search(task, &directory)).ok()?;
            let (name, after) = split_first(rest);
            match mounts.child(anchor, name) {
                Some(child) => directory = Place::Anchor(&child.dentry),
                None if name == b"." => {}
                None if name == b".." && !task.ownership().has(Uses::CHROOT) => {
                    anchor.is_directory.then_some(())?;
                    directory = Place::Anchor(&mounts.parent(anchor).dentry);
                }
                None => break,
            }
            rest = trim_slashes(after);
        }
        let mount = directory.origin().spec(task.config());
        let is_direct = task.config().host_follows_no_link(mount) || !rest.contains(&b'/');
        if rest.is_empty()
            || goes_up(rest) && !(who.is_none() && stays_inside(task, &directory, rest))
        {
            return None;
        } else if !mounts.is_transparent(directory.origin()) {
            return Some(Self {
                task,
                directory,
                rest,
                mount,
                is_direct: false,
                is_transparent: false,
            });
        }
        if let Some(who) = who
            && who.is_judged(task, &directory)
        {
            let is_checked = mounts.anchor(directory.origin()).is_some();
            let may_search = is_direct
                && (is_checked || who.check_search(task, &directory).is_ok())
                && who.may_search_below(task, &directory, rest);
            may_search.then_some(())?;
        }
        Some(Self { task, directory, rest, mount, is_direct, is_transparent: true })
    }

    pub fn origin(&self) -> Origin {
        self.directory.origin().below()
    }

    pub(super) fn parts(&self) -> (&Place, &'a [u8]) {
        (&self.directory, self.rest)
    }

    /// The status, if the file system has it at hand. A link is not followed.
    #[inline(never)]
    pub fn known_status(&self) -> Option<Result<Stat>> {
        let filesystem = self.directory.filesystem(self.task);
        filesystem.known_status(self.task, &self.directory, self.rest)
    }

    /// Puts a question to the host that does not follow the last name. `None` means that the path
    /// has to be walked.
    #[inline(always)]
    pub fn ask<T>(&self, question: impl FnOnce(&HostFd, &[u8]) -> Result<T>) -> Option<Result<T>> {
        let entered = match &self.directory {
            Place::WorkingDirectory(directory) if directory.is_entered => Some(directory),
            _ => None,
        };
        let file = self.directory.host_file().filter(|_| self.is_direct)?;
        let directory = entered.map_or(&file.host, |_| &path::ENTERED);
        let answer = question(directory, self.rest);
        let has_moved = entered.is_some_and(|directory| !self.task.is_current(directory));
        (is_final(&answer) && !has_moved).then_some(answer)
    }

    /// Like [`Self::ask`], but fills in `answer`, and asks once on an `immutable` mount. `variant` is
    /// whatever else the answer depends on.
    #[inline(always)]
    pub fn recall<T: Copy>(
        &self,
        answers: &LookupCache<T>,
        variant: u64,
        answer: &mut T,
        question: impl FnOnce(&HostFd, &[u8], &mut T) -> Result<()>,
    ) -> Option<Result<()>> {
        let origin = self.directory.origin();
        if !self.is_transparent {
            return None;
        } else if !self.mount.is_some_and(|mount| mount.immutable) || origin == origin.below() {
            return self.ask(
                #[inline(always)]
                |directory, name| question(directory, name, answer),
            );
        }
        let mut fresh = *answer;
        let known = self.ask_once(answers, (origin.pack(), variant), |directory, name| {
            question(directory, name, &mut fresh).map(|()| fresh)
        });
        let known = known.map(|known| *answer = known);
        is_final(&known).then_some(known)
    }

    #[inline(never)]
    fn ask_once<T: Copy>(
        &self,
        answers: &LookupCache<T>,
        key: (u64, u64),
        question: impl FnOnce(&HostFd, &[u8]) -> Result<T>,
    ) -> Result<T> {
        let slots =
            answers.0.get_or_init(|| Box::new((0..KEPT).map(|_| Slot::default()).collect()));
        let slot = &slots[FxBuildHasher.hash_one((key, self.rest)) as usize % KEPT];
        if let Some(known) = slot.lock().as_ref().filter(|it| it.key == key && it.rest == self.rest)
        {
            return known.value;
        }
        let value = self.ask_at_any_cost(question);
        if matches!(value, Ok(_) | Err(ENOENT | ENOTDIR | ELOOP)) {
            *slot.lock() = Some(Box::new(Answer { key, rest: self.rest.to_vec(), value }));
        }
        value
    }

    fn ask_at_any_cost<T>(&self, question: impl FnOnce(&HostFd, &[u8]) -> Result<T>) -> Result<T> {
        let directory = self.directory.host_file().ok_or(ELOOP)?;
        if self.is_direct {
            return question(&directory.host, self.rest);
        }
        let (parent, name) = split_last(self.rest);
        let how = OpenHow::new(libc::O_PATH | libc::O_DIRECTORY);
        let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..how };
        question(&path::open_own_at(&directory.host, parent, how)?, name)
    }
}

/// Whether the host's `..` is the guest's all along `path`, since it passes no link and no anchor with
/// a mount in it.
#[cold]
fn stays_inside(task: &impl Context, directory: &Place, path: &[u8]) -> bool {
    let (mounts, origin) = (task.mounts(), directory.origin());
    let least = match (mounts.anchor(origin), directory) {
        (Some(anchor), _) => i32::from(anchor.has_children()),
        (None, Place::WorkingDirectory(it)) if it.lies_below_a_lone_anchor(mounts) => -1,
        _ => 0,
    };
    let mut depth = 0;
    let step = |name: &[u8]| {
        depth += if name == b".." { -1 } else { 1 };
        depth >= least
    };
    task.config().host_follows_no_link(origin.spec(task.config()))
        && !task.ownership().has(Uses::CHROOT)
        && !matches!(split_last(path).1, b"." | b"..")
        && names(path).all(step)
}

/// The walk follows links, and knows whom the host's refusal does not bind.
#[inline]
fn is_final<T>(answer: &Result<T>) -> bool {
    !matches!(answer, Err(ELOOP | EACCES))
}

/// What a process has learnt of links, and of files in `immutable` mounts.
#[derive(Default)]
pub(crate) struct StatCache {
    pub plain: LookupCache<Stat>,
    pub extended: LookupCache<Statx>,
    pub links: LinkHints,
}
