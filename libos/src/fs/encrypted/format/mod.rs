//! Gramine's encrypted file format, over any [`Storage`]. docs/encrypted-files.md gives the layout.
//!
//! The ciphers pick their own instructions, so inside a guest all of this must run under
//! [`sedge_pal::cpu::with_vector_registers`].

mod cipher;
mod header;
mod journal;
mod log;
mod recovery;
mod state;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use sedge_pal::Errno;
use sedge_pal::errno::{EDQUOT, ENOSPC};

use self::cipher::Slot;
use self::header::{Header, INLINE};
use self::journal::{Commit, Journal};
use self::log::Log;
pub use self::state::State;

pub const NODE: usize = 4096;
/// What is added to a file's name to give that of its recovery file.
pub const RECOVERY_SUFFIX: &str = ".gramine.recovery";
/// The most that one commit changes, which bounds memory and the journal.
pub const BATCH: usize = 1 << 20;
/// The largest content whose nodes all have offsets.
const LARGEST: u64 = 1 << 62;
const BLOCKS_PER_TREE: u64 = 96;
const CHILDREN_PER_TREE: u64 = 32;

pub type Key = [u8; 16];
/// What proves a node unchanged.
pub type Tag = [u8; 16];
/// What tells one run of a writer, with all its processes, from every other.
pub type Instance = [u8; 16];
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

/// Where the nodes of one file are kept.
///
/// A writer that is killed has written each node wholly or not at all. A power cut may keep any of
/// the sectors and lengths that were written since the last [`Self::sync`].
pub trait Storage {
    /// Returns whether the whole node was there.
    fn read(&self, number: u64, node: &mut Node) -> sedge_pal::Result<bool>;
    fn write(&self, number: u64, node: &Node) -> sedge_pal::Result<()>;

    /// Like [`Self::write`], for the bytes from `start` on.
    fn write_part(&self, number: u64, start: usize, bytes: &[u8]) -> sedge_pal::Result<()> {
        let mut node = Box::new([0; NODE]);
        self.read(number, &mut node)?;
        node[start..][..bytes.len()].copy_from_slice(bytes);
        self.write(number, &node)
    }

    /// How many whole nodes there are.
    fn count(&self) -> sedge_pal::Result<u64>;
    /// Cuts off all but the first `count` nodes.
    fn keep(&self, count: u64) -> sedge_pal::Result<()>;
    /// Waits until the nodes and their count are on the disk.
    fn sync(&self) -> sedge_pal::Result<()>;
    /// Waits until the file's name is on the disk.
    fn sync_name(&self) -> sedge_pal::Result<()>;
    /// Fills `bytes` with secret random ones.
    fn random(&self, bytes: &mut [u8]) -> sedge_pal::Result<()>;
    fn read_recovery(&self) -> sedge_pal::Result<Vec<u8>>;
    fn remove_recovery(&self);
    fn instance(&self) -> Instance;

    /// A number that changes when a power cut may no longer take back the commits so far, provided
    /// that the host has written them.
    fn round(&self) -> sedge_pal::Result<u64> {
        Ok(0)
    }

    /// How many nodes the file may have.
    fn limit(&self) -> sedge_pal::Result<u64> {
        Ok(u64::MAX)
    }

    /// What `check` says of the journal with this tag. The answer may be one that was kept.
    fn is_whole(&self, _: Tag, check: &mut dyn FnMut() -> Result<bool>) -> Result<bool> {
        check()
    }
}

/// The plain content of a file that nobody else changes meanwhile.
///
/// Every change is in the storage when its call returns, and [`Self::checkpoint`] puts it on the disk
/// where Gramine looks for it. After an error, open the file again.
pub struct Contents<'a> {
    storage: &'a dyn Storage,
    state: Box<State>,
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
    /// Writes an empty file that is bound to `path`, and waits until it is on the disk.
    pub fn create(storage: &'a dyn Storage, key: &Key, path: &[u8]) -> Result<Self> {
        let mut this = Self::attach(storage, State::new(key, Header::new(path)?, Tag::default()));
        this.overwrite_header().map(|()| this)
    }

    /// Writes nothing. `found` is where the file is, which decides an interrupted rename. The caller
    /// compares it with [`Self::path`].
    pub fn open(storage: &'a dyn Storage, key: &Key, found: &[u8]) -> Result<Self> {
        let end = storage.count()?.saturating_sub(1);
        let mut this = Self::last_commit(storage, end, key, found)?;
        // The log may outlast its journal: see `Self::drain`.
        if end > node_count(this.size()) && this.state.saved.is_empty() {
            this.state.log = Log::read(storage, end, key, this.state.tag)?;
        }
        Ok(this)
    }

    /// `end` is the last node.
    fn last_commit(storage: &'a dyn Storage, end: u64, key: &Key, found: &[u8]) -> Result<Self> {
        let mut first = Box::new([0; NODE]);
        if !storage.read(0, &mut first)? {
            return Err(Error::NotEncrypted);
        }
        if header::is_flagged(&first) == Ok(true) {
            let saved = recovery::read(storage)?;
            let mut base = Self::unseal(storage, key, saved.get(&0).ok_or(Error::Unfinished)?)?;
            base.state.saved = saved;
            return Ok(base);
        }
        let base = || Self::unseal(storage, key, &first);
        let Some(journal) = Journal::find(storage, end)? else { return base() };
        // Gramine leaves the journal alone as it changes the file.
        if !journal.belongs_to(header::tag(&first)) && base().is_ok() {
            return base();
        }
        let moves = journal.moves();
        match Self::after(storage, key, journal)? {
            Some(this) if moves && this.path() != found => base().or(Ok(this)),
            Some(this) => Ok(this),
            None => base(),
        }
    }

    /// Goes on from [`Self::detach`].
    pub fn attach(storage: &'a dyn Storage, state: Box<State>) -> Self {
        Self { storage, state }
    }

    /// `None` while it depends on a recovery file.
    pub fn detach(mut self) -> Option<Box<State>> {
        const MOST_TREES: usize = 8;
        while self.state.trees.len() > MOST_TREES {
            self.state.trees.pop_last();
        }
        self.state.saved.is_empty().then_some(self.state)
    }

    fn unseal(storage: &'a dyn Storage, key: &Key, first: &Node) -> Result<Self> {
        let header = Header::unseal(first, key)?;
        if header.size.get() > LARGEST {
            return Err(Error::Damaged(0));
        }
        Ok(Self::attach(storage, State::new(key, header, header::tag(first))))
    }

    /// The content that `journal` leads to, unless a power cut has torn it.
    fn after(storage: &'a dyn Storage, key: &Key, journal: Journal) -> Result<Option<Self>> {
        let mut first = Box::new([0; NODE]);
        storage.read(journal.place(0), &mut first)?;
        let mut this = match Self::unseal(storage, key, &first) {
            Ok(this)
                if (this.state.tag, node_count(this.state.committed()))
                    == (journal.tag(), journal.count()) =>
            {
                this
            }
            _ => return Ok(None),
        };
        let is_own = journal.is_own();
        this.state.journal = Some(journal);
        Ok((is_own || storage.is_whole(this.state.tag, &mut || this.check_journal())?)
            .then_some(this))
    }

    fn check_journal(&mut self) -> Result<bool> {
        let changed = self.state.journal.as_ref().map(Journal::changed).unwrap_or_default();
        for after_header in changed.into_iter().filter_map(|number| number.checked_sub(1)) {
            let tree = after_header / (BLOCKS_PER_TREE + 1);
            let loaded = match (after_header % (BLOCKS_PER_TREE + 1)).checked_sub(1) {
                None => self.tree(tree).map(drop),
                Some(index) => self.block(tree * BLOCKS_PER_TREE + index).map(drop),
            };
            match loaded {
                Err(Error::Damaged(_)) => return Ok(false),
                loaded => loaded?,
            }
            self.trim_cache();
        }
        Ok(true)
    }

    pub fn path(&self) -> &[u8] {
        self.state.header.path()
    }

    pub fn size(&self) -> u64 {
        self.state.committed() + self.state.log.bytes.len() as u64
    }

    pub fn has_journal(&self) -> bool {
        self.state.journal.is_some() || !self.state.log.is_empty()
    }

    /// Whether [`Self::checkpoint`] has anything to do.
    pub fn needs_checkpoint(&self) -> Result<bool> {
        let has_tail =
            || self.storage.count().map(|count| count > node_count(self.state.committed()));
        Ok(self.state.journal.is_some() || !self.state.saved.is_empty() || has_tail()?)
    }

    /// Brings the file into Gramine's form, with all its changes on the disk.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.drain()?;
        self.fold()?;
        if self.needs_checkpoint()? {
            self.storage.keep(node_count(self.state.committed()))?;
        }
        Ok(())
    }

    /// Fills as much of `buffer` as the file has from `offset` on, and says how much that was.
    pub fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let (len, logged) = self.state.split(offset, buffer.len());
        let whole = len + logged.len();
        buffer[len..whole].copy_from_slice(logged);
        for (block, inside, range) in pieces(offset, len) {
            match block {
                None => buffer[range].copy_from_slice(&self.state.header.data[inside]),
                Some(block) => {
                    let node = self.block(block)?;
                    buffer[range].copy_from_slice(&node[inside]);
                    self.keep_block(block, node);
                }
            }
        }
        self.trim_cache();
        Ok(whole)
    }

    /// A gap before `offset` is filled with zeros.
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if offset.saturating_add(bytes.len() as u64) > LARGEST {
            return Err(Error::TooLarge);
        }
        if bytes.is_empty() || offset == self.size() && self.append(bytes)? {
            return Ok(());
        }
        self.drain()?;
        if offset > self.size() {
            self.resize(offset)?;
        }
        let mut batches = bytes.chunks(BATCH).zip((offset..).step_by(BATCH));
        batches.try_for_each(|(batch, offset)| self.change(offset, batch))
    }

    /// Returns whether the log has taken `bytes`.
    fn append(&mut self, bytes: &[u8]) -> Result<bool> {
        if bytes.len() > log::LONGEST {
            return Ok(false);
        } else if !self.state.log.has_room(bytes.len()) {
            self.drain()?;
        }
        let State { key, tag, journal, log, .. } = &mut *self.state;
        match journal {
            Some(journal) if journal.can_take_log() && journal.is_open(self.storage)? => {
                match log.add(self.storage, journal.end(), key, *tag, bytes) {
                    // A commit may still find room, by a checkpoint.
                    Err(Error::Host(ENOSPC | EDQUOT)) => Ok(false),
                    added => added.map(|()| true),
                }
            }
            _ => Ok(false),
        }
    }

    /// Commits what the log holds. Until that is done nothing may cut the log off, as a checkpoint would.
    fn drain(&mut self) -> Result<()> {
        if self.state.log.is_empty() {
            return Ok(());
        }
        let (storage, size) = (self.storage, self.state.committed());
        let was_open = self.state.journal.as_ref().map_or(Ok(false), |it| it.is_open(storage))?;
        if !was_open {
            self.state.journal.as_mut().map_or(Ok(()), |old| old.settle(storage))?;
            self.state.journal = Some(Journal::restart(storage, self.state.tag, node_count(size))?);
        }
        let bytes = core::mem::take(&mut self.state.log).bytes;
        let sealed = self.seal(size, &bytes)?;
        let commit = self.with_header(sealed, size, false)?;
        if !self.state.journal.as_mut().map_or(Ok(false), |it| it.add(storage, &commit))? {
            return Err(Error::TooLarge);
        }
        self.state.tag = commit.tag();
        // That log may have been promised to be on the disk, and the next record would overwrite it.
        if was_open { Ok(()) } else { self.fold() }
    }

    pub fn resize(&mut self, size: u64) -> Result<()> {
        if size > LARGEST {
            return Err(Error::TooLarge);
        }
        if size == self.size() {
            // This only moves the file's times.
            return Ok(self.storage.keep(self.storage.count()?)?);
        }
        match self.drain() {
            // A full disk must not keep a file from making room, and the log would go anyway.
            Err(Error::Host(ENOSPC | EDQUOT)) => {
                let path = self.path().to_vec();
                *self = Self::open(self.storage, &self.state.key, &path)?;
                (size <= self.state.committed()).then_some(()).ok_or(ENOSPC)?;
                self.state.log = Log::default();
                self.checkpoint()?;
            }
            drained => drained?,
        }
        if size < self.size() {
            return self.shrink(size);
        }
        while let missing @ 1.. = size - self.state.committed() {
            self.change(self.state.committed(), &vec![0; missing.min(BATCH as u64) as usize])?;
        }
        Ok(())
    }

    fn shrink(&mut self, size: u64) -> Result<()> {
        let old_size = self.state.committed();
        self.state.header.size.set(size);
        (self.state.trees, self.state.blocks) = Default::default();
        match self.commit(Nodes::new(), old_size, false) {
            // A full disk must not keep a file from making room.
            Err(Error::Host(ENOSPC | EDQUOT))
                if self.state.journal.is_none() && self.state.saved.is_empty() =>
            {
                self.overwrite_header()?;
                self.checkpoint()
            }
            Ok(()) if old_size - size >= BATCH as u64 => self.checkpoint(),
            outcome => outcome,
        }
    }

    /// Binds the file to `path`, to which `rename` moves it. `moved` is its storage from then on.
    ///
    /// While the name changes, the base suits the old one and the journal the new.
    pub fn rebind(
        mut self,
        path: &[u8],
        moved: &'a dyn Storage,
        rename: impl FnOnce() -> sedge_pal::Result<()>,
    ) -> Result<()> {
        if path == self.path() {
            return Ok(rename()?);
        }
        self.drain()?;
        self.state.header.set_path(path)?;
        self.fold()?;
        self.commit(Nodes::new(), self.state.committed(), true)?;
        if let Err(error) = self.storage.sync().and_then(|()| rename()) {
            let _ = self.storage.keep(node_count(self.state.committed()));
            return Err(error.into());
        }
        self.storage = moved;
        self.fold()
    }

    fn load(&self, number: u64, slot: &Slot) -> Result<Box<Node>> {
        let place = self.state.journal.as_ref().map_or(number, |journal| journal.place(number));
        let mut node = Box::new([0; NODE]);
        match self.state.saved.get(&number) {
            Some(saved) => node.clone_from(saved),
            None if self.storage.read(place, &mut node)? => {}
            None => return Err(Error::Damaged(number)),
        }
        if slot.unseal(&mut node[..]) { Ok(node) } else { Err(Error::Damaged(number)) }
    }

    /// Shrinking leaves stale slots, so only the size says whether a node exists.
    fn tree(&mut self, tree: u64) -> Result<&mut Node> {
        let node = match (self.state.trees.remove(&tree), parent_of_tree(tree)) {
            (Some(node), _) => node,
            _ if tree * BLOCKS_PER_TREE >= block_count(self.state.committed()) => {
                Box::new([0; NODE])
            }
            (None, None) => self.load(node_of_tree(tree), &self.state.header.root)?,
            (None, Some((parent, index))) => {
                let slot = *Slot::within(self.tree(parent)?, index);
                self.load(node_of_tree(tree), &slot)?
            }
        };
        Ok(self.state.trees.entry(tree).or_insert(node))
    }

    fn slot_of_block(&mut self, block: u64) -> Result<&mut Slot> {
        Ok(Slot::within(self.tree(block / BLOCKS_PER_TREE)?, block % BLOCKS_PER_TREE))
    }

    /// It leaves [`Self::blocks`], if it is there.
    fn block(&mut self, block: u64) -> Result<Box<Node>> {
        if let Some(node) = self.state.blocks.remove(&block) {
            return Ok(node);
        }
        let slot = *self.slot_of_block(block)?;
        self.load(node_of_block(block), &slot)
    }

    fn keep_block(&mut self, block: u64, node: Box<Node>) {
        const KEPT: usize = 16;
        if self.state.blocks.len() == KEPT {
            self.state.blocks.pop_first();
        }
        self.state.blocks.insert(block, node);
    }

    fn trim_cache(&mut self) {
        const KEPT: usize = 64;
        if self.state.trees.len() > KEPT {
            self.state.trees.clear();
        }
    }

    /// One commit. `offset` is not beyond the end.
    fn change(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (old_size, sealed) = (self.state.committed(), self.seal(offset, bytes)?);
        self.commit(sealed, old_size, false)
    }

    /// Puts `bytes` into the content in memory, and gives the nodes below the header that this changes.
    fn seal(&mut self, offset: u64, bytes: &[u8]) -> Result<Nodes> {
        let (old_size, mut keys) = (self.state.committed(), cipher::FreshKeys::new(self.storage));
        let (mut sealed, mut changed_trees) = (Nodes::new(), BTreeSet::new());
        for (block, inside, range) in pieces(offset, bytes.len()) {
            let Some(block) = block else {
                self.state.header.data[inside].copy_from_slice(&bytes[range]);
                continue;
            };
            let keeps_some = inside.len() < NODE && block < block_count(old_size);
            let mut node = if keeps_some { self.block(block)? } else { Box::new([0; NODE]) };
            let is_whole = inside.len() == NODE;
            node[inside].copy_from_slice(&bytes[range]);
            self.state.blocks.remove(&block);
            // The next write is likely to go on in it.
            if !is_whole {
                self.keep_block(block, node.clone());
            }
            *self.slot_of_block(block)? = Slot::seal(keys.take()?, &mut node[..]);
            sealed.insert(node_of_block(block), node);
            changed_trees.insert(block / BLOCKS_PER_TREE);
        }
        while let Some(tree) = changed_trees.pop_last() {
            let mut node = Box::new(*self.tree(tree)?);
            let slot = Slot::seal(keys.take()?, &mut node[..]);
            sealed.insert(node_of_tree(tree), node);
            match parent_of_tree(tree) {
                None => self.state.header.root = slot,
                Some((parent, index)) => {
                    *Slot::within(self.tree(parent)?, index) = slot;
                    changed_trees.insert(parent);
                }
            }
        }
        self.state.header.size.set(old_size.max(offset + bytes.len() as u64));
        self.trim_cache();
        Ok(sealed)
    }

    fn sealed_header(&self) -> Result<Box<Node>> {
        let mut nonce = [0; _];
        self.storage.random(&mut nonce)?;
        Ok(self.state.header.seal(&self.state.key, nonce))
    }

    /// Without the journal, so a power cut may tear it.
    fn overwrite_header(&mut self) -> Result<()> {
        let first = self.sealed_header()?;
        self.storage.write(0, &first)?;
        self.state.tag = header::tag(&first);
        Ok(self.storage.sync()?)
    }

    fn with_header(&self, mut nodes: Nodes, old_size: u64, moves: bool) -> Result<Commit> {
        nodes.insert(0, self.sealed_header()?);
        let (old_count, count) = (node_count(old_size), node_count(self.state.committed()));
        Ok(Commit { nodes, old_count, count, moves })
    }

    /// Stores `nodes` and the header, all or none. The log is empty.
    fn commit(&mut self, nodes: Nodes, old_size: u64, moves: bool) -> Result<()> {
        let (storage, commit) = (self.storage, self.with_header(nodes, old_size, moves)?);
        let added = match &mut self.state.journal {
            Some(journal) if journal.is_open(storage)? => journal.add(storage, &commit),
            _ => Ok(false),
        };
        // A checkpoint also gives the journal's room back to a disk that is full.
        if added != Ok(true) {
            self.fold()?;
            let mut journal = Journal::start(storage, self.state.tag, &commit)?;
            if !journal.add(storage, &commit).inspect_err(|_| _ = storage.keep(commit.old_count))? {
                return Err(Error::TooLarge);
            }
            self.state.journal = Some(journal);
        }
        self.state.tag = commit.tag();
        Ok(())
    }

    /// Puts what the journal or the recovery file holds in its own place.
    fn fold(&mut self) -> Result<()> {
        if !self.state.saved.is_empty() {
            recovery::roll_back(self.storage, &self.state.saved)?;
            self.state.saved.clear();
        }
        if let Some(journal) = &mut self.state.journal {
            journal.checkpoint(self.storage)?;
            self.state.journal = None;
        }
        Ok(())
    }
}
