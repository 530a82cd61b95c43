//! Where a walk is. The common places take no reference that threads would count together.

use core::ops::Deref;

use super::Node;
use crate::prelude::*;

#[derive(Clone)]
pub(super) enum Place {
    Anchor(&'static Node),
    WorkingDirectory(Arc<Node>),
    Owned(Node),
}

impl Place {
    /// Where a relative path starts.
    #[inline]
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
            Self::WorkingDirectory(node) => node,
            Self::Owned(node) => node,
        }
    }
}
