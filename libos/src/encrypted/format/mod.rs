//! Gramine's encrypted file format, over any [`Storage`]. docs/encrypted-files.md gives the layout.
//!
//! The ciphers pick their own instructions, so inside a guest all of this must run under
//! [`sedge_pal::cpu::with_vector_registers`].

mod cipher;
mod header;
mod journal;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use sedge_pal::Errno;

use self::cipher::Slot;
use self::header::{Header, INLINE};

pub const NODE: usize = 4096;
/// What is added to a file's name to give that of its journal.
pub const JOURNAL_SUFFIX: &str = ".gramine.recovery";
/// The most that one commit changes, which bounds memory and the journal.
pub const BATCH: usize = 1 << 20;
/// The largest content whose nodes all have offsets.
const LARGEST: u64 = 1 << 62;
const BLOCKS_PER_TREE: u64 = 96;
const CHILDREN_PER_TREE: u64 = 32;

pub type Key = [u8; 16];
pub type Node = [u8; NODE];
/// Nodes by their number.
type Nodes = BTreeMap<u64, Box<Node>>;
pub type Result<T> = core::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an encrypted file")]
    NotEncrypted,
    #[error("its format has the unknown version {0}")]
    Version(u8),
    #[error("the key is wrong, or its header has been changed")]
    WrongKey,
    #[error("its node {0} has been changed or cut off")]
    Damaged(u64),
    #[error("a write to it was interrupted, and its recovery file is missing or damaged")]
    Unfinished,
    #[error("its path is longer than the format's {} bytes", header::PATH_ROOM - 1)]
    PathTooLong,
    #[error("it would be too large")]
    TooLarge,
    #[error("{0}")]
    Host(#[from] Errno),
}

/// Where the nodes of one file, and its journal, are kept.
pub trait Storage {
    /// Returns whether the whole node was there.
    fn read(&self, number: u64, node: &mut Node) -> sedge_pal::Result<bool>;
    fn write(&self, number: u64, node: &Node) -> sedge_pal::Result<()>;
    /// Cuts off all but the first `count` nodes.
    fn keep(&self, count: u64) -> sedge_pal::Result<()>;
    /// Fills `bytes` with secret random ones.
    fn random(&self, bytes: &mut [u8]) -> sedge_pal::Result<()>;
    /// Whether a commit first saves the nodes that it replaces.
    fn wants_journal(&self) -> bool;
    fn read_journal(&self) -> sedge_pal::Result<Vec<u8>>;
    fn write_journal(&self, records: &[u8]) -> sedge_pal::Result<()>;
    fn remove_journal(&self);
}

/// The plain content of a file that nobody else changes meanwhile.
///
/// Every change is in the storage when its call returns. After an error, open the file again.
pub struct Contents<'a> {
    storage: &'a dyn Storage,
    key: Key,
    header: Box<Header>,
    /// Decrypted tree nodes, by their index in the tree.
    trees: Nodes,
    /// What an interrupted commit replaced. Readers see these, and the next commit puts them back.
    saved: Nodes,
}

fn block_count(size: u64) -> u64 {
    size.saturating_sub(INLINE as u64).div_ceil(NODE as u64)
}

fn node_count(size: u64) -> u64 {
    block_count(size).checked_sub(1).map_or(1, |last| node_of_block(last) + 1)
}

fn node_of_block(block: u64) -> u64 {
    2 + block + block / BLOCKS_PER_TREE
}

fn node_of_tree(tree: u64) -> u64 {
    1 + tree * (BLOCKS_PER_TREE + 1)
}

/// The tree node above `tree`, and the slot in it. The header is above the first.
fn parent_of_tree(tree: u64) -> Option<(u64, u64)> {
    let index = tree.checked_sub(1)?;
    Some((index / CHILDREN_PER_TREE, BLOCKS_PER_TREE + index % CHILDREN_PER_TREE))
}

/// Cuts `len` bytes from `offset` at the edges of nodes. Each piece is its block, or `None` for the
/// header, with its range in there and its range in the `len` bytes.
fn pieces(
    offset: u64,
    len: usize,
) -> impl Iterator<Item = (Option<u64>, Range<usize>, Range<usize>)> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let at = offset + done as u64;
        let (block, start, room) = match at.checked_sub(INLINE as u64) {
            None => (None, at as usize, INLINE),
            Some(at) => (Some(at / NODE as u64), at as usize % NODE, NODE),
        };
        let count = (room - start).min(len - done);
        done += count;
        (count > 0).then_some((block, start..start + count, done - count..done))
    })
}

impl<'a> Contents<'a> {
    /// Writes an empty file that is bound to `path`.
    pub fn create(storage: &'a dyn Storage, key: &Key, path: &[u8]) -> Result<Self> {
        let this = Self::with(storage, key, Header::new(path)?, Nodes::new());
        storage.write(0, &*this.sealed_header()?)?;
        Ok(this)
    }

    /// Writes nothing. The caller compares [`Self::path`] with where it found the file.
    pub fn open(storage: &'a dyn Storage, key: &Key) -> Result<Self> {
        let (mut node, mut saved) = (Box::new([0; NODE]), Nodes::new());
        if !storage.read(0, &mut node)? {
            return Err(Error::NotEncrypted);
        }
        if header::is_flagged(&node)? {
            saved = journal::read(storage)?;
            node = saved.get(&0).ok_or(Error::Unfinished)?.clone();
        }
        let header = Header::unseal(&node, key)?;
        if header.size.get() > LARGEST {
            return Err(Error::Damaged(0));
        }
        Ok(Self::with(storage, key, header, saved))
    }

    fn with(storage: &'a dyn Storage, key: &Key, header: Box<Header>, saved: Nodes) -> Self {
        Self { storage, key: *key, header, trees: Nodes::new(), saved }
    }

    pub fn path(&self) -> &[u8] {
        self.header.path()
    }

    pub fn size(&self) -> u64 {
        self.header.size.get()
    }

    /// Fills as much of `buffer` as the file has from `offset` on, and says how much that was.
    pub fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let len = self.size().saturating_sub(offset).min(buffer.len() as u64) as usize;
        for (block, inside, range) in pieces(offset, len) {
            match block {
                None => buffer[range].copy_from_slice(&self.header.data[inside]),
                Some(block) => buffer[range].copy_from_slice(&self.block(block)?[inside]),
            }
        }
        self.trim_cache();
        Ok(len)
    }

    /// A gap before `offset` is filled with zeros.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if offset.saturating_add(bytes.len() as u64) > LARGEST {
            return Err(Error::TooLarge);
        }
        if offset > self.size() && !bytes.is_empty() {
            self.resize(offset)?;
        }
        let mut batches = bytes.chunks(BATCH).zip((offset..).step_by(BATCH));
        batches.try_for_each(|(batch, offset)| self.change(offset, batch))
    }

    pub fn resize(&mut self, size: u64) -> Result<()> {
        if size > LARGEST {
            return Err(Error::TooLarge);
        }
        if size <= self.size() {
            self.header.size.set(size);
            self.trees.clear();
            self.commit(Nodes::new(), 1)?;
            return Ok(self.storage.keep(node_count(size))?);
        }
        while let missing @ 1.. = size - self.size() {
            self.change(self.size(), &vec![0; missing.min(BATCH as u64) as usize])?;
        }
        Ok(())
    }

    /// Binds the file to `path`, to which `rename` moves it. `moved` is its storage from then on.
    ///
    /// Each name gets a journal with the header that suits it, so an interruption loses nothing.
    pub fn rebind(
        mut self,
        path: &[u8],
        moved: &dyn Storage,
        rename: impl FnOnce() -> sedge_pal::Result<()>,
    ) -> Result<()> {
        self.header.set_path(path)?;
        self.roll_back()?;
        let (header, is_journaled) = (self.sealed_header()?, self.storage.wants_journal());
        if is_journaled {
            moved.write_journal(&journal::encode(&[(0, header.clone())].into()))?;
            journal::begin(self.storage, [0].into_iter())?;
        }
        let outcome = rename();
        match outcome {
            Ok(()) => moved.write(0, &header)?,
            Err(_) => Self::open(self.storage, &self.key)?.roll_back()?,
        }
        if is_journaled {
            self.storage.remove_journal();
            moved.remove_journal();
        }
        Ok(outcome?)
    }

    fn load(&self, number: u64, slot: &Slot) -> Result<Box<Node>> {
        let mut node = Box::new([0; NODE]);
        match self.saved.get(&number) {
            Some(saved) => node.clone_from(saved),
            None if self.storage.read(number, &mut node)? => {}
            None => return Err(Error::Damaged(number)),
        }
        if slot.unseal(&mut node[..]) { Ok(node) } else { Err(Error::Damaged(number)) }
    }

    /// Shrinking leaves stale slots, so only the size says whether a node exists.
    fn tree(&mut self, tree: u64) -> Result<&mut Node> {
        let node = match (self.trees.remove(&tree), parent_of_tree(tree)) {
            (Some(node), _) => node,
            _ if tree * BLOCKS_PER_TREE >= block_count(self.size()) => Box::new([0; NODE]),
            (None, None) => self.load(node_of_tree(tree), &self.header.root)?,
            (None, Some((parent, index))) => {
                let slot = *Slot::within(self.tree(parent)?, index);
                self.load(node_of_tree(tree), &slot)?
            }
        };
        Ok(self.trees.entry(tree).or_insert(node))
    }

    fn slot_of_block(&mut self, block: u64) -> Result<&mut Slot> {
        Ok(Slot::within(self.tree(block / BLOCKS_PER_TREE)?, block % BLOCKS_PER_TREE))
    }

    fn block(&mut self, block: u64) -> Result<Box<Node>> {
        let slot = *self.slot_of_block(block)?;
        self.load(node_of_block(block), &slot)
    }

    fn trim_cache(&mut self) {
        const KEPT: usize = 64;
        if self.trees.len() > KEPT {
            self.trees.clear();
        }
    }

    /// One commit. `offset` is not beyond the end.
    fn change(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (old_size, mut keys) = (self.size(), cipher::FreshKeys::new(self.storage));
        let (mut sealed, mut changed_trees) = (Nodes::new(), BTreeSet::new());
        for (block, inside, range) in pieces(offset, bytes.len()) {
            let Some(block) = block else {
                self.header.data[inside].copy_from_slice(&bytes[range]);
                continue;
            };
            let keeps_some = inside.len() < NODE && block < block_count(old_size);
            let mut node = if keeps_some { self.block(block)? } else { Box::new([0; NODE]) };
            node[inside].copy_from_slice(&bytes[range]);
            *self.slot_of_block(block)? = Slot::seal(keys.take()?, &mut node[..]);
            sealed.insert(node_of_block(block), node);
            changed_trees.insert(block / BLOCKS_PER_TREE);
        }
        while let Some(tree) = changed_trees.pop_last() {
            let mut node = Box::new(*self.tree(tree)?);
            let slot = Slot::seal(keys.take()?, &mut node[..]);
            sealed.insert(node_of_tree(tree), node);
            match parent_of_tree(tree) {
                None => self.header.root = slot,
                Some((parent, index)) => {
                    *Slot::within(self.tree(parent)?, index) = slot;
                    changed_trees.insert(parent);
                }
            }
        }
        self.header.size.set(old_size.max(offset + bytes.len() as u64));
        self.trim_cache();
        self.commit(sealed, node_count(old_size))
    }

    fn sealed_header(&self) -> Result<Box<Node>> {
        let mut nonce = [0; _];
        self.storage.random(&mut nonce)?;
        Ok(self.header.seal(&self.key, nonce))
    }

    /// Writes `sealed` and the header. Nodes from `first_new` on replace nothing.
    fn commit(&mut self, mut sealed: Nodes, first_new: u64) -> Result<()> {
        self.roll_back()?;
        sealed.insert(0, self.sealed_header()?);
        // New nodes come first, so that a full disk leaves the file as it was.
        for (&number, node) in &sealed.split_off(&first_new) {
            self.storage.write(number, node).inspect_err(|_| _ = self.storage.keep(first_new))?;
        }
        let is_journaled = self.storage.wants_journal();
        if is_journaled {
            journal::begin(self.storage, sealed.keys().copied())?;
        }
        self.replace(&sealed)?;
        if is_journaled {
            self.storage.remove_journal();
        }
        Ok(())
    }

    /// The header comes last, and with it goes the flag of an unfinished commit.
    fn replace(&self, nodes: &Nodes) -> Result<()> {
        Ok(nodes.iter().rev().try_for_each(|(&number, node)| self.storage.write(number, node))?)
    }

    fn roll_back(&mut self) -> Result<()> {
        if !self.saved.is_empty() {
            self.replace(&self.saved)?;
            self.saved.clear();
            self.storage.remove_journal();
        }
        Ok(())
    }
}
