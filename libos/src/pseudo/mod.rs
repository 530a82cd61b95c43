//! The files that the LibOS makes up: `/proc`, `/dev`, `/sys`, and directories that lead to mounts.

use sedge_pal::fd::Stat;
use sedge_pal::path::OpenHow;

use crate::fd::Kind;
use crate::prelude::*;
use crate::vfs::{Node, Origin};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tree {
    Proc,
    Dev,
    Sys,
    /// Holds nothing but anchors.
    Invented,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PseudoNode {
    pub tree: Tree,
    /// Its path in the guest's tree, without links.
    pub path: Vec<u8>,
    pub origin: Origin,
    /// The type and permissions, as in `st_mode`.
    pub mode: u32,
}

/// Where a link leads.
pub(crate) enum Link {
    Path(Vec<u8>),
    /// Straight to a file, whatever its name, as `/proc/self/fd/N` does.
    Jump(Node),
}

impl PseudoNode {
    pub fn directory(tree: Tree, path: Vec<u8>, origin: Origin) -> Self {
        Self { tree, path, origin, mode: libc::S_IFDIR | 0o555 }
    }

    pub fn is_directory(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFDIR
    }

    pub fn is_link(&self) -> bool {
        self.mode & libc::S_IFMT == libc::S_IFLNK
    }

    /// The entry `name`, which is not `..` or an anchor. If it is missing, `creates` says that the
    /// guest wants to make it.
    pub fn child(&self, _task: &Task, name: &[u8], creates: bool) -> Result<Node> {
        match name {
            _ if !self.is_directory() => Err(ENOTDIR),
            b"." => Ok(Node::Pseudo(self.clone())),
            _ if creates => Err(EROFS),
            _ => Err(ENOENT),
        }
    }

    /// Only for a link.
    pub fn follow(&self, _task: &Task) -> Result<Link> {
        Err(ENOENT)
    }

    pub fn stat(&self, _task: &Task) -> Result<Stat> {
        Ok(Stat { mode: self.mode, links: 2, ..Stat::default() })
    }

    pub fn open(&self, _task: &Task, _how: OpenHow) -> Result<File> {
        let host = pal::fd::memory_file(b"pseudo", libc::MFD_CLOEXEC)?;
        Ok(File { host, kind: Kind::Pseudo(self.clone()), origin: self.origin })
    }
}
