//! File descriptors. The LibOS owns the numbers, and the host owns what is behind them.

mod label;
mod table;

pub(crate) use label::Label;
pub(crate) use table::{FdTable, SavedFd};

use crate::abi::Return;
use crate::prelude::*;
use crate::pseudo::PseudoNode;
use crate::vfs::{Node, Origin};

constants! {
    /// A guest's file descriptor.
    Fd: i32 { AT_FDCWD }
}

impl Return for Fd {
    #[inline]
    fn into_register(self) -> u64 {
        self.0 as u64
    }
}

/// What one guest fd refers to. Each has a host fd of its own, which is never renumbered.
///
/// Nothing here changes. Offsets, status flags and the like are the host's, so that `dup`, fork and
/// `SCM_RIGHTS` share them as on Linux. A checkpoint holds a file by serializing it, and the new
/// process inherits every [`HostFd`] that it finds in there.
#[derive(Serialize, Deserialize)]
pub(crate) struct File {
    pub host: HostFd,
    pub kind: Kind,
    pub origin: Origin,
}

/// What the LibOS must know about a file beyond what the host does.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Kind {
    /// The host's object is all there is to it.
    Plain,
    /// Something in `/proc`, `/dev` or `/sys`, or an invented directory.
    Pseudo(PseudoNode),
    /// A netlink socket, whose port ids are translated.
    Netlink,
    /// An open file of an encrypted mount, with its ciphertext. The host fd is only a stand-in.
    Encrypted(#[serde(with = "ciphertext")] Arc<File>),
    /// What is behind that, with its key. It is never in an fd table.
    Ciphertext(crate::encrypted::format::Key),
    /// An eventfd that works only in this process, under `sys.insecure__allow_eventfd = false`.
    OwnCounter(Pid),
    /// A POSIX message queue.
    Queue(crate::ipc::queue::Handle),
    /// A signalfd.
    Signals(crate::signal::file::Identity),
    /// `/dev/random` or `/dev/urandom`, whose reads a snapshot must know of.
    Random,
    /// A file with a hash in `sgx.trusted_files`, whose bytes are checked as they are read.
    Trusted(crate::policy::Pin),
}

/// The file behind [`Kind::Encrypted`] is written without its kind. Damaged bytes could otherwise
/// nest files until the reader ran out of stack.
mod ciphertext {
    use serde::{Deserializer, Serializer, ser};

    use super::*;

    pub fn serialize<S: Serializer>(file: &File, to: S) -> core::result::Result<S::Ok, S::Error> {
        match &file.kind {
            Kind::Ciphertext(key) => (&file.host, key, file.origin).serialize(to),
            _ => Err(ser::Error::custom("an encrypted file has no ciphertext")),
        }
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> core::result::Result<Arc<File>, D::Error> {
        let (host, key, origin) = Deserialize::deserialize(from)?;
        Ok(Arc::new(File { host, kind: Kind::Ciphertext(key), origin }))
    }
}

impl File {
    /// A file that no path leads to, such as a pipe.
    pub fn new(host: HostFd, kind: Kind) -> Self {
        Self { host, kind, origin: Origin::default() }
    }

    /// Another fd on the same open file.
    pub fn duplicate(&self) -> Result<Self> {
        let kind = match &self.kind {
            // A checkpoint gives every host fd one owner.
            Kind::Encrypted(ciphertext) => Kind::Encrypted(Arc::new(ciphertext.duplicate()?)),
            kind => kind.clone(),
        };
        Ok(Self { host: self.host.duplicate()?, kind, origin: self.origin })
    }

    /// The file as a place in the tree, for the calls that work on a path or an fd alike.
    pub fn node(self: Arc<Self>) -> Node {
        match &self.kind {
            Kind::Pseudo(node) => Node::Pseudo(node.clone()),
            Kind::Encrypted(ciphertext) => Node::Host(ciphertext.clone()),
            _ => Node::Host(self),
        }
    }
}
