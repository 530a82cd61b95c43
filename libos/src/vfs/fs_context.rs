//! A process's working directory, which Linux keeps in its `fs_struct`.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::dentry::Dentry;
use super::label::Label;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{HostFds, Outcome, State};

pub(crate) struct FsContext {
    /// With the description that its label points at. It has a host fd of its own. `None` is the
    /// root, and only until the first program has started.
    directory: Mutex<(Option<Dentry>, Vec<u8>)>,
    changes: AtomicU64,
}

/// One thread's view of the working directory. Threads that took the process's lock and counted
/// references together would slow each other down, in the LibOS and on the host's open file alike.
pub(crate) struct WorkingDirectory {
    pub dentry: Dentry,
    changes: u64,
    /// Whether it is the host's working directory too, for as long as it is current.
    pub(super) is_entered: bool,
}

impl FsContext {
    /// Entering the directory on the host pays only among threads.
    #[cold]
    pub fn view(&self, root: &Dentry, enters: bool) -> Arc<WorkingDirectory> {
        // Under the lock, the host enters a directory only after its change has been counted.
        let directory = self.directory.lock();
        let dentry = directory.0.as_ref().unwrap_or(root).clone();
        let is_entered = enters && dentry.host_file().is_some_and(|it| it.host.enter().is_ok());
        Arc::new(WorkingDirectory { dentry, changes: self.changes.load(Relaxed), is_entered })
    }

    #[inline]
    pub fn is_current(&self, view: &WorkingDirectory) -> bool {
        view.changes == self.changes.load(Acquire)
    }

    pub fn directory(&self) -> Option<Dentry> {
        self.directory.lock().0.clone()
    }

    /// `show` is given the new label, under the lock.
    pub fn set_directory(&self, dentry: Dentry, show: impl FnOnce(Label)) {
        let (mut directory, description) = (self.directory.lock(), Label::describe(&dentry));
        show(Label::of_dentry(&dentry, &description));
        *directory = (Some(dentry), description);
        self.changes.fetch_add(1, Release);
    }

    pub fn label(&self) -> Label {
        let (dentry, description) = &*self.directory.lock();
        dentry.as_ref().map(|dentry| Label::of_dentry(dentry, description)).unwrap_or_default()
    }
}

impl State for FsContext {
    type Image = Option<Dentry>;

    fn checkpoint(&self) -> Self::Image {
        self.directory()
    }

    fn restore(directory: Self::Image) -> Self {
        let description = directory.as_ref().map(Label::describe).unwrap_or_default();
        Self { directory: Mutex::new((directory, description)), changes: AtomicU64::new(0) }
    }

    fn forked(&self) {}

    fn executed(&self) {}

    fn save(&self, to: &mut schema::Process) -> Outcome<()> {
        to.directory = self.directory().as_ref().map(Dentry::save).transpose()?;
        Ok(())
    }

    fn load(from: &mut schema::Process, fds: &mut HostFds) -> Outcome<Self::Image> {
        from.directory.take().map(|saved| Dentry::load(saved, fds)).transpose()
    }
}
