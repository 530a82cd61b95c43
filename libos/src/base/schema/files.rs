//! The host's files: the inodes, and the open file descriptions that fds share.

use alloc::collections::BTreeSet;

use sedge_pal::time::clock::Timespec;

use super::memory::Run;
use crate::base::prelude::*;

/// A directory that ends with the instance: a `tmpfs` mount by its index, or else the shared one.
pub(crate) type Root = Option<u32>;

/// All that is below a [`Root`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Tree {
    pub root: Root,
    /// A directory comes before what is in it.
    pub entries: Vec<TreeEntry>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct TreeEntry {
    /// From the root, which is `.`.
    pub path: Vec<u8>,
    pub mode: u32,
    pub times: [Timespec; 2],
    /// Extended attributes, by name.
    pub attributes: Vec<(Vec<u8>, Vec<u8>)>,
    pub body: EntryBody,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum EntryBody {
    Directory,
    File(FileContent),
    Symlink(Vec<u8>),
    /// Another name for the entry with this path.
    Link(Vec<u8>),
    /// A FIFO or a socket.
    Node,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct FileContent {
    pub len: u64,
    pub runs: Vec<Run>,
}

/// A file that an fd or a mapping leads to.
#[derive(Serialize, Deserialize)]
pub(crate) enum Inode {
    /// In a mount of the host's. One that is mapped has its size and time of modification.
    OnHost {
        path: Vec<u8>,
        mapped: Option<(i64, Timespec)>,
    },
    InMemory {
        root: Root,
        path: Vec<u8>,
    },
    Device(String),
    /// A memfd, shared zeros, or a file that has been removed.
    Unnamed {
        name: Vec<u8>,
        mode: u32,
        seals: u64,
        /// The inode of the directory that it lay in, and whether it can be given a name.
        directory: Option<(u32, bool)>,
        content: FileContent,
    },
}

/// A regular file of the host's, as the snapshot left it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub identity: (u64, u64),
    pub links: u64,
    pub size: i64,
    pub modified: Timespec,
    pub changed: Timespec,
    /// `None` if it may not be read.
    pub digest: Option<Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OpenFiles {
    pub descriptions: Vec<Description>,
    /// The inherited fds that the guest expects never to block.
    pub nonblocking: BTreeSet<i32>,
    pub terminal: Option<Terminal>,
}

/// What a host fd of a process stands for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum FdTarget {
    /// Whatever the launcher passes in under this number.
    Inherited(i32),
    Description(u32),
}

/// An open file description, which the fds of many processes may share.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub flags: i32,
    /// Those of `flock` and `F_OFD_SETLK`.
    pub locks: Vec<Lock>,
    pub object: HostObject,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum HostObject {
    Inode {
        inode: u32,
        offset: i64,
    },
    /// The name of the kind that builds it again, and that kind's encoded state.
    Kind(String, Vec<u8>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Lock {
    pub is_exclusive: bool,
    /// The start and length, or `None` for `flock`.
    pub range: Option<(i64, i64)>,
}

/// What binds an open file to a process, and so is restored by that process.
#[derive(Serialize, Deserialize)]
pub(crate) struct LocksAndOwner {
    pub fd: Fd,
    /// The process's POSIX locks.
    pub locks: Vec<Lock>,
    /// The type and id of who is signalled when the file is ready, and with which signal.
    pub owner: (i32, Pid),
    pub signal: u64,
    pub is_asynchronous: bool,
}

/// What a guest has done to the terminal that the launcher gave it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Terminal {
    pub inherited_fd: i32,
    /// The kernel's `struct termios`.
    pub modes: [u32; 9],
    pub foreground: Pid,
}
