//! A thread's working directory and root, which Linux keeps in its `fs_struct`.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use once_cell::race::OnceBool;

use super::dentry::Dentry;
use super::file::File;
use super::label::{Label, LabelCell};
use super::mounts::Mounts;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::span::address_of;
use crate::base::state::{HostFds, Outcome, State, decode, encode};

/// A snapshot keeps a changed root among a process's subsystems, under this name.
const ROOT: &str = "root";

#[derive(Default)]
pub(crate) struct FsContext {
    /// By [`Which`].
    directories: Mutex<[Held; 2]>,
    /// What other processes see of them. That of the root is unset without `chroot`.
    labels: [LabelCell; 2],
    changes: AtomicU64,
}

#[derive(Clone, Copy)]
pub(crate) enum Which {
    Working,
    Root,
}

#[derive(Default)]
struct Held {
    /// It has a host fd of its own. `None` is the instance's root.
    dentry: Option<Dentry>,
    /// What its label points at.
    description: Vec<u8>,
}

impl Held {
    fn new(dentry: Option<Dentry>) -> Self {
        Self { description: dentry.as_ref().map(Label::describe).unwrap_or_default(), dentry }
    }

    fn label(&self) -> Label {
        self.dentry.as_ref().map(|it| Label::of_dentry(it, &self.description)).unwrap_or_default()
    }
}

/// One thread's view of the working directory. Threads that took the process's lock and counted
/// references together would slow each other down, in the LibOS and on the host's open file alike.
pub(crate) struct WorkingDirectory {
    pub dentry: Dentry,
    /// `None` unless `chroot` has set it.
    pub(super) root: Option<Dentry>,
    changes: u64,
    /// Whether it is the host's working directory too, for as long as it is current.
    pub(super) is_entered: bool,
    is_below_a_lone_anchor: OnceBool,
    is_fenced: OnceBool,
}

impl WorkingDirectory {
    /// Whether it lies in a mount that holds no other, and is not that mount's root.
    pub(super) fn lies_below_a_lone_anchor(&self, mounts: &Mounts) -> bool {
        let is_below = |file: &Arc<File>| {
            file.host
                .stat()
                .is_ok_and(|it| mounts.is_below_a_lone_anchor(file.origin, it.identity()))
        };
        self.is_below_a_lone_anchor.get_or_init(|| self.dentry.host_file().is_some_and(is_below))
    }

    /// Whether it is so besides that the host sees `..` cross a mount just where the guest does.
    pub(super) fn is_fenced(&self, mounts: &Mounts) -> bool {
        self.is_fenced.get_or_init(|| {
            self.lies_below_a_lone_anchor(mounts)
                && self.dentry.host_file().is_some_and(|file| mounts.is_fenced(file))
        })
    }
}

impl FsContext {
    /// Entering the directory on the host pays only among threads.
    #[cold]
    pub fn view(&self, top: &Dentry, enters: bool) -> Arc<WorkingDirectory> {
        // Under the lock, the host enters a directory only after its change has been counted.
        let [working, root] = &*self.directories.lock();
        let (dentry, root) = (working.dentry.as_ref().unwrap_or(top).clone(), root.dentry.clone());
        let is_entered = enters && dentry.host_file().is_some_and(|it| it.host.enter().is_ok());
        Arc::new(WorkingDirectory {
            dentry,
            root,
            changes: self.changes.load(Relaxed),
            is_entered,
            is_below_a_lone_anchor: OnceBool::new(),
            is_fenced: OnceBool::new(),
        })
    }

    #[inline]
    pub fn is_current(&self, view: &WorkingDirectory) -> bool {
        view.changes == self.changes.load(Acquire)
    }

    /// `None` is the instance's root.
    pub fn set(&self, which: Which, dentry: Option<Dentry>) {
        let (mut directories, new) = (self.directories.lock(), Held::new(dentry));
        self.labels[which as usize].set(new.label());
        directories[which as usize] = new;
        self.changes.fetch_add(1, Release);
    }

    pub fn fill(&self, [working, root]: [Option<Dentry>; 2]) {
        self.set(Which::Working, working);
        self.set(Which::Root, root);
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Acquire)
    }

    /// The address of two [`Label`]s, by [`Which`].
    pub fn labels(&self) -> u64 {
        address_of(&self.labels)
    }

    /// The changed root that [`State::save`] has stored.
    pub fn saved_root(process: &schema::Process) -> Outcome<Option<schema::Dentry>> {
        process.subsystems.get(ROOT).map(|root| decode(root)).transpose()
    }
}

impl State for FsContext {
    type Image = [Option<Dentry>; 2];

    fn checkpoint(&self) -> Self::Image {
        self.directories.lock().each_ref().map(|held| held.dentry.clone())
    }

    fn restore(directories: Self::Image) -> Self {
        let this = Self::default();
        this.fill(directories);
        this
    }

    fn forked(&self) {}

    fn executed(&self) {}

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        let [working, root] = self.checkpoint().map(|it| it.as_ref().map(Dentry::save).transpose());
        to.directory = working?;
        to.subsystems.extend(root?.map(|root| (ROOT.into(), encode(&root))));
        Ok(())
    }

    fn load(from: &mut schema::Process, fds: &mut HostFds) -> Outcome<Self::Image> {
        let saved = [from.directory.take(), Self::saved_root(from)?];
        from.subsystems.remove(ROOT);
        let [working, root] = saved.map(|it| it.map(|it| Dentry::load(it, fds)).transpose());
        Ok([working?, root?])
    }
}
