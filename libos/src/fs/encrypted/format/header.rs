//! Node 0: a clear part, and then the file's path, size and first bytes under a derived key.

use alloc::boxed::Box;
use core::ops::Range;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, little_endian as le};

use super::cipher::{Nonce, Slot};
use super::{Error, Key, NODE, Node, Result, Tag, cipher};

/// How much content the header holds.
pub(super) const INLINE: usize = 3072;
pub(super) const PATH_ROOM: usize = 772;

const MAGIC: &[u8] = b"GRAFS_PF";
const MAJOR: usize = 8;
const NONCE: Range<usize> = 10..42;
const TAG: Range<usize> = 42..58;
/// Version 1 has no flags, and its ciphertext starts here.
const FLAGS: usize = 58;
const UNFINISHED: u8 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    path: [u8; PATH_ROOM],
    pub size: le::U64,
    /// The slot of the first tree node.
    pub root: Slot,
    pub data: [u8; INLINE],
}

/// The flags, and all that follows them.
fn split(node: &Node) -> Result<(u8, &[u8])> {
    match node[MAJOR] {
        _ if !node.starts_with(MAGIC) => Err(Error::NotEncrypted),
        1 => Ok((0, &node[FLAGS..])),
        2 => Ok((node[FLAGS], &node[FLAGS + 1..])),
        version => Err(Error::Version(version)),
    }
}

/// Whether a write has begun and not ended, so that the recovery file counts.
pub(super) fn is_flagged(node: &Node) -> Result<bool> {
    Ok(split(node)?.0 & UNFINISHED != 0)
}

/// Also brings the node to version 2, which has the flag.
pub(super) fn set_flag(node: &mut Node, is_unfinished: bool) {
    if node[MAJOR] == 1 {
        node.copy_within(FLAGS..NODE - 1, FLAGS + 1);
    }
    (node[MAJOR], node[FLAGS]) = (2, if is_unfinished { UNFINISHED } else { 0 });
}

/// What tells this header from every other. It lies in the node's first sector.
pub(super) fn tag(node: &Node) -> Tag {
    core::array::from_fn(|index| node[TAG.start + index])
}

impl Header {
    pub fn new(path: &[u8]) -> Result<Box<Self>> {
        let mut header = Box::new(Self::new_zeroed());
        header.set_path(path).map(|()| header)
    }

    pub fn path(&self) -> &[u8] {
        self.path.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    pub fn set_path(&mut self, path: &[u8]) -> Result<()> {
        if path.len() >= PATH_ROOM {
            return Err(Error::PathTooLong);
        }
        self.path.fill(0);
        self.path[..path.len()].copy_from_slice(path);
        Ok(())
    }

    pub fn unseal(node: &Node, key: &Key) -> Result<Box<Self>> {
        let (flags, rest) = split(node)?;
        let (ciphertext, padding) = rest.split_at(size_of::<Self>());
        if flags & !UNFINISHED != 0 || padding != &[0; NODE][..padding.len()] {
            return Err(Error::Damaged(0));
        }
        let (mut nonce, tag) = (Nonce::default(), tag(node));
        nonce.copy_from_slice(&node[NONCE]);
        let (slot, mut header) = (Slot { key: cipher::derive(key, &nonce), tag }, Self::new(b"")?);
        header.as_mut_bytes().copy_from_slice(ciphertext);
        if slot.unseal(header.as_mut_bytes()) { Ok(header) } else { Err(Error::WrongKey) }
    }

    /// `nonce` must be fresh.
    pub fn seal(&self, key: &Key, nonce: Nonce) -> Box<Node> {
        let mut node = Box::new([0; NODE]);
        let secret = &mut node[FLAGS + 1..][..size_of::<Self>()];
        secret.copy_from_slice(self.as_bytes());
        let slot = Slot::seal(cipher::derive(key, &nonce), secret);
        node[..MAGIC.len()].copy_from_slice(MAGIC);
        node[MAJOR] = 2;
        node[NONCE].copy_from_slice(&nonce);
        node[TAG].copy_from_slice(&slot.tag);
        node
    }
}
