//! What another process needs in order to name and reach one of this process's files.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::Kind;
use crate::prelude::*;
use crate::process::exhibit::Span;
use crate::pseudo::{PseudoNode, Tree};
use crate::vfs::{Node, Origin};

/// All zero stands for no file. It is valid for as long as the file that it was made from lives.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Label {
    origin: u64,
    /// Only a pseudo file has a path, a mode and a tree.
    pub path: Span,
    host_fd: i32,
    mode: u16,
    tree: u8,
    flags: u8,
}

const IS_SET: u8 = 1;
const CLOSES_ON_EXEC: u8 = 2;

impl Label {
    #[inline]
    pub fn of_file(file: &File, close_on_exec: bool) -> Self {
        let label = match &file.kind {
            Kind::Pseudo(node) => Self::of_pseudo(node),
            Kind::Encrypted(ciphertext) => return Self::of_file(ciphertext, close_on_exec),
            _ => Self { origin: file.origin.pack(), ..Self::default() },
        };
        let flags = if close_on_exec { IS_SET | CLOSES_ON_EXEC } else { IS_SET };
        Self { host_fd: file.host.number(), flags, ..label }
    }

    pub fn of_node(node: &Node) -> Self {
        match node {
            Node::Host(file) => Self::of_file(file, false),
            Node::Pseudo(node) => Self::of_pseudo(node),
        }
    }

    fn of_pseudo(node: &PseudoNode) -> Self {
        let (origin, path) = (node.origin.pack(), Span::of(&node.path));
        Self {
            origin,
            path,
            host_fd: -1,
            mode: node.mode as u16,
            tree: node.tree as u8,
            flags: IS_SET,
        }
    }

    pub fn is_set(&self) -> bool {
        self.flags & IS_SET != 0
    }

    pub fn closes_on_exec(&self) -> bool {
        self.flags & CLOSES_ON_EXEC != 0
    }

    pub fn host_fd(&self) -> i32 {
        self.host_fd
    }

    pub fn origin(&self) -> Origin {
        Origin::unpack(self.origin)
    }

    /// The pseudo file that it stands for, given the bytes of its path.
    pub fn pseudo(&self, path: Vec<u8>) -> Option<PseudoNode> {
        let tree = *Tree::ALL.get(usize::from(self.tree)).filter(|_| self.mode != 0)?;
        Some(PseudoNode { tree, path, origin: self.origin(), mode: self.mode.into() })
    }
}

/// A place for a label, with the same layout.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct LabelCell([AtomicU64; 4]);

impl LabelCell {
    #[inline]
    pub fn set(&self, label: Label) {
        let words: [u64; 4] = transmute!(label);
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }
}
