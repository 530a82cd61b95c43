//! The journal, which lies in the file itself, far behind the last node.
//!
//! ```text
//! | base: the nodes as of the last checkpoint | appended nodes | hole | slots | log | index |
//! ```
//!
//! Between checkpoints no node of the *base* is written, so a power cut cannot harm it. Nor does a
//! commit overwrite anything that the content needs: a node that exists already goes to a free
//! *slot*, and then one write of the *index* says where each such node is. So a killed writer leaves
//! its last commit, and only a checkpoint has to wait for the disk.
//!
//! A power cut may leave any mixture of commits. A journal from another instance therefore counts
//! only if every node that it changes passes its check.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, little_endian as le};

use super::{Error, Instance, NODE, Node, Nodes, Result, Storage, Tag, header};

const MAGIC: [u8; 16] = *b"SEDGE_JOURNAL_1\n";
/// How many nodes it can hold. Each may need a second slot for the length of a commit.
const CAPACITY: usize = 495;
const SLOTS: u64 = 1024;
/// Slot 0 is left to the log.
const FIRST_SLOT: u64 = 1;
/// The most nodes that the commit of a full log writes.
const LOG_COMMIT: usize = 32;
/// The round of a journal that must stay as it is.
const CLOSED: u64 = u64::MAX;

/// The last node of the file. Closing it changes only its first sector, which cannot tear.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Index {
    magic: [u8; 16],
    writer: Instance,
    round: le::U64,
    /// Of the summary and the entries in use.
    digest: [u8; 32],
    summary: Summary,
    len: le::U64,
    /// A node's number times [`SLOTS`], plus its slot.
    entries: [le::U64; CAPACITY],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Summary {
    /// The header's tag and the count of nodes: in the base, and as of the last commit.
    base_tag: Tag,
    base_count: le::U64,
    tag: Tag,
    count: le::U64,
    /// 1 if it binds the file to another path.
    moves: le::U64,
}

impl Index {
    fn used(&self) -> Option<&[le::U64]> {
        self.entries.get(..self.len.get() as usize)
    }

    fn digest(&self) -> [u8; 32] {
        let entries = self.used().unwrap_or_default().as_bytes();
        Sha256::new_with_prefix(self.summary.as_bytes()).chain_update(entries).finalize().into()
    }
}

#[derive(Clone)]
pub(super) struct Journal {
    /// The node that holds the index. Slots count down from there.
    end: u64,
    is_own: bool,
    round: u64,
    summary: Summary,
    /// By the number of the node that each holds.
    slots: BTreeMap<u64, u64>,
}

/// One change of the content.
pub(super) struct Commit {
    /// The header is among them.
    pub nodes: Nodes,
    /// How many nodes the content had before, and has after it.
    pub old_count: u64,
    pub count: u64,
    pub moves: bool,
}

impl Commit {
    /// That of its header.
    pub fn tag(&self) -> Tag {
        header::tag(&self.nodes[&0])
    }
}

impl Journal {
    /// `end` is the file's last node.
    pub fn find(storage: &dyn Storage, end: u64) -> Result<Option<Self>> {
        let mut node = Box::new([0; NODE]);
        if end == 0 || !storage.read(end, &mut node)? || !node.starts_with(&MAGIC) {
            return Ok(None);
        }
        let index: &Index = zerocopy::transmute_ref!(&*node);
        let is_own = index.writer == storage.instance();
        let Some(entries) = index.used().filter(|_| is_own || index.digest == index.digest())
        else {
            return Ok(None);
        };
        let slots =
            entries.iter().map(|entry| (entry.get() / SLOTS, entry.get() % SLOTS)).collect();
        let this = Self { end, is_own, round: index.round.get(), summary: index.summary, slots };
        let is_inside = this.slots.keys().all(|&number| number < this.summary.count.get());
        Ok((is_inside && this.span() <= end).then_some(this))
    }

    /// An empty one, with room for `commit` and more. It cuts off what an earlier one has left.
    pub fn start(storage: &dyn Storage, base_tag: Tag, commit: &Commit) -> Result<Self> {
        /// The upper bound also bounds what has to be checked after a crash.
        const ROOM: (u64, u64) = (256, 16384);
        if storage.count()? > commit.old_count {
            storage.keep(commit.old_count)?;
        }
        let replaced = commit.nodes.range(..commit.old_count).count() as u64;
        let least = commit.old_count.max(commit.count) + FIRST_SLOT + replaced;
        let wanted = least + (2 * least).clamp(ROOM.0, ROOM.1);
        let end = wanted.min(storage.limit()?.saturating_sub(1)).max(least);
        Self::empty(storage, end, base_tag, commit.old_count)
    }

    /// An empty and closed one in the place of one that is settled or torn, whose log it keeps.
    pub fn restart(storage: &dyn Storage, base_tag: Tag, count: u64) -> Result<Self> {
        let end = storage.count()?.saturating_sub(1);
        let this = Self { round: CLOSED, ..Self::empty(storage, end, base_tag, count)? };
        // The old index must not lead to slots that are used again.
        this.write_index(storage).map(|()| this)
    }

    fn empty(storage: &dyn Storage, end: u64, base_tag: Tag, count: u64) -> Result<Self> {
        let count = count.into();
        Ok(Self {
            end,
            is_own: true,
            round: storage.round()?,
            summary: Summary { base_tag, base_count: count, tag: base_tag, count, moves: 0.into() },
            slots: BTreeMap::new(),
        })
    }

    /// Whether this instance wrote it, in which case no power cut has come since.
    pub fn is_own(&self) -> bool {
        self.is_own
    }

    /// The node that holds the index.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether the commit of a full log would need no checkpoint first.
    pub fn can_take_log(&self) -> bool {
        self.slots.len() + LOG_COMMIT <= CAPACITY && self.span() + LOG_COMMIT as u64 <= self.end
    }

    pub fn moves(&self) -> bool {
        self.summary.moves != 0
    }

    /// That of the header which it leads to.
    pub fn tag(&self) -> Tag {
        self.summary.tag
    }

    pub fn count(&self) -> u64 {
        self.summary.count.get()
    }

    /// Whether it starts from the header with this tag, or leads to it.
    pub fn belongs_to(&self, tag: Tag) -> bool {
        [self.summary.base_tag, self.summary.tag].contains(&tag)
    }

    /// Where the node `number` is stored.
    pub fn place(&self, number: u64) -> u64 {
        self.slots.get(&number).map_or(number, |slot| self.end - 1 - slot)
    }

    /// The nodes that are not those of the base.
    pub fn changed(&self) -> Vec<u64> {
        let appended = self.summary.base_count.get()..self.count();
        self.slots.keys().copied().chain(appended).collect()
    }

    /// From here on, a node's own place holds nothing that is needed.
    fn first_free(&self) -> u64 {
        self.summary.base_count.get().max(self.count())
    }

    fn depth(&self) -> u64 {
        self.slots.values().max().map_or(FIRST_SLOT, |slot| slot + 1)
    }

    /// How many nodes it needs before the index.
    fn span(&self) -> u64 {
        self.first_free().saturating_add(self.depth())
    }

    /// Stores `commit`. Returns false, having done nothing, if a checkpoint must come first.
    pub fn add(&mut self, storage: &dyn Storage, commit: &Commit) -> Result<bool> {
        let mut is_taken = [false; SLOTS as usize];
        self.slots.values().for_each(|&slot| is_taken[slot as usize] = true);
        let free = (FIRST_SLOT..SLOTS).filter(|&slot| !is_taken[slot as usize]);
        let mut next = self.clone();
        next.slots.split_off(&commit.count);
        next.slots.extend(commit.nodes.range(..self.first_free()).map(|(&it, _)| it).zip(free));
        next.summary.tag = commit.tag();
        next.summary.count = commit.count.into();
        if commit.moves {
            (next.summary.moves, next.round) = (1.into(), CLOSED);
        }
        let span = self.first_free().max(commit.count) + self.depth().max(next.depth());
        if next.slots.len() > CAPACITY || span > self.end {
            return Ok(false);
        }
        commit
            .nodes
            .iter()
            .try_for_each(|(&number, node)| storage.write(next.place(number), node))?;
        next.write_index(storage)?;
        *self = next;
        Ok(true)
    }

    /// Whether it may take another commit. That gives up the last one as a state to come back to
    /// after a power cut, so it must not have been promised to anyone.
    pub fn is_open(&self, storage: &dyn Storage) -> Result<bool> {
        Ok(self.is_own && self.round == storage.round()?)
    }

    fn write_index(&self, storage: &dyn Storage) -> Result<()> {
        let mut index = Box::new(Index::new_zeroed());
        (index.magic, index.writer, index.summary) = (MAGIC, storage.instance(), self.summary);
        (index.round, index.len) = (self.round.into(), (self.slots.len() as u64).into());
        for (entry, (number, slot)) in index.entries.iter_mut().zip(&self.slots) {
            entry.set(number * SLOTS + slot);
        }
        index.digest = index.digest();
        let node: &Node = zerocopy::transmute_ref!(&*index);
        Ok(storage.write(self.end, node)?)
    }

    /// Makes the content the new base, on the disk, and ends the journal.
    pub fn checkpoint(&mut self, storage: &dyn Storage) -> Result<()> {
        self.settle(storage)?;
        Ok(storage.keep(self.count())?)
    }

    /// The same, but it leaves the file as long as it is.
    pub fn settle(&mut self, storage: &dyn Storage) -> Result<()> {
        // Should this be cut short, the journal is all that makes the file whole.
        if self.is_own && self.round != CLOSED {
            self.round = CLOSED;
            self.write_index(storage)?;
        }
        // A rename has put its journal on the disk before the name changed.
        if self.moves() { storage.sync_name() } else { storage.sync() }?;
        let mut node = Box::new([0; NODE]);
        for &number in self.slots.keys().rev() {
            if !storage.read(self.place(number), &mut node)? {
                return Err(Error::Damaged(number));
            }
            storage.write(number, &node)?;
        }
        Ok(storage.sync()?)
    }
}
