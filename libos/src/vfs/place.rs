//! Where a walk is. The common places take no reference that threads would count together.

use core::ops::Deref;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Node;
use crate::prelude::*;

/// One thread's view of the working directory. Threads that took the process's lock and counted
/// references together would slow each other down, in the LibOS and on the host's open file alike.
pub(crate) struct WorkingDirectory {
    node: Node,
    changes: u64,
    /// Whether it is the host's working directory too, for as long as it [`Self::is_current`].
    pub(super) is_entered: bool,
}

impl WorkingDirectory {
    #[cold]
    pub fn of(task: &Task) -> Arc<Self> {
        let process = &task.process;
        // Under the lock, the host enters a directory only after its change has been counted.
        let node = process.directory.lock();
        let is_entered = process.thread_count.load(Relaxed) > 1
            && matches!(&*node, Node::Host(file) if file.host.enter().is_ok());
        let changes = process.directory_changes.load(Relaxed);
        Arc::new(Self { node: node.clone(), changes, is_entered })
    }

    #[inline]
    pub fn is_current(&self, task: &Task) -> bool {
        self.changes == task.process.directory_changes.load(Acquire)
    }
}

#[derive(Clone)]
pub(super) enum Place {
    Anchor(&'static Node),
    WorkingDirectory(Arc<WorkingDirectory>),
    Owned(Node),
}

impl Place {
    /// Where a relative path starts.
    #[inline(always)]
    pub fn start(task: &Task, directory: Fd) -> Result<Self> {
        match directory {
            Fd::AT_FDCWD => Ok(Self::WorkingDirectory(task.directory())),
            _ => task.file(directory).map(|file| Self::Owned(file.node())),
        }
    }

    pub fn into_owned(self) -> Node {
        match self {
            Self::Owned(node) => node,
            shared => Node::clone(&shared),
        }
    }
}

impl Deref for Place {
    type Target = Node;

    #[inline]
    fn deref(&self) -> &Node {
        match self {
            Self::Anchor(node) => node,
            Self::WorkingDirectory(directory) => &directory.node,
            Self::Owned(node) => node,
        }
    }
}
