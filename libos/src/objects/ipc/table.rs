//! The keys and ids of one kind of System V object.
//!
//! A table is a file of fixed entries, one for each index, which the store replaces as a whole.

use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema::IpcTableEntry as Entry;
use crate::objects::store::{Version, retry};
use crate::process::Task;

/// An id is an index into the table, plus this times a sequence number.
const SEQUENCE_STEP: i32 = 32768;

constants! { Key: i32 { IPC_PRIVATE } }

const FREE: u16 = 0;
const LIVE: u16 = 1;
/// It has been removed, and goes with its last user.
const REMOVED: u16 = 2;

/// A table as it was when it was read.
pub(crate) struct Table(Version);

/// The next sequence number comes before the entries.
fn offset(index: i32) -> usize {
    (1 + index as usize) * size_of::<Entry>()
}

fn id_of(sequence: u16, index: i32) -> i32 {
    i32::from(sequence) * SEQUENCE_STEP + index
}

pub(super) fn index_of(id: i32) -> i32 {
    id.rem_euclid(SEQUENCE_STEP)
}

pub(super) fn sequence_of(id: i32) -> u16 {
    (id / SEQUENCE_STEP) as u16
}

impl Table {
    pub fn read(task: &Task, kind: &str) -> Result<Self> {
        Version::read(task, kind.into()).map(Self)
    }

    fn entry(&self, index: i32) -> Option<Entry> {
        Entry::read_from_prefix(self.0.bytes().get(offset(index)..)?).ok().map(|(entry, _)| entry)
    }

    /// With their indexes. Those after the last are free.
    fn entries(&self) -> impl Iterator<Item = (i32, Entry)> {
        (0..SEQUENCE_STEP).map_while(|index| Some((index, self.entry(index)?)))
    }

    fn ids_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> impl Iterator<Item = i32> {
        let wanted = self.entries().filter(move |(_, entry)| is_wanted(entry));
        wanted.map(|(index, entry)| id_of(entry.sequence, index))
    }

    /// In the order of their indexes.
    pub fn ids(&self) -> impl Iterator<Item = i32> {
        self.ids_where(|entry| entry.state != FREE)
    }

    pub fn removed_ids(&self) -> impl Iterator<Item = i32> {
        self.ids_where(|entry| entry.state == REMOVED)
    }

    pub fn id_at(&self, index: i32) -> Result<i32> {
        let index = index_of(index);
        let entry = self.entry(index).filter(|entry| entry.state != FREE).ok_or(EINVAL)?;
        Ok(id_of(entry.sequence, index))
    }

    /// `IPC_PRIVATE` is never found.
    pub fn find(&self, key: Key) -> Option<i32> {
        self.ids_where(move |entry| key != Key::IPC_PRIVATE && entry.key == key.0).next()
    }

    fn write(&mut self, task: &Task, offset: usize, part: &[u8]) -> Result<()> {
        let (mut bytes, end) = (self.0.bytes().to_vec(), offset + part.len());
        bytes.resize(bytes.len().max(end), 0);
        bytes[offset..end].copy_from_slice(part);
        self.0.replace(task, bytes)
    }

    /// Takes an id that nobody else has had lately, with the lowest free index. That must be below
    /// `most`. The index stays free until [`Self::insert`].
    pub fn fresh_id(&mut self, task: &Task, most: usize) -> Result<i32> {
        let index = (0..most as i32).find(|&index| self.id_at(index).is_err()).ok_or(ENOSPC)?;
        let sequence = u16::read_from_prefix(self.0.bytes()).map_or(0, |(sequence, _)| sequence);
        self.write(task, 0, sequence.wrapping_add(1).as_bytes())?;
        Ok(id_of(sequence, index))
    }

    /// Fails with the store's conflict if the table has changed since [`Self::fresh_id`].
    pub fn insert(&mut self, task: &Task, id: i32, key: Key) -> Result<()> {
        let entry = Entry { key: key.0, sequence: sequence_of(id), state: LIVE };
        self.write(task, offset(index_of(id)), entry.as_bytes())
    }

    /// Does nothing if another process has freed the entry meanwhile.
    fn retire(task: &Task, kind: &str, id: i32, state: u16) -> Result<()> {
        let entry = Entry { sequence: sequence_of(id), state, ..Entry::new_zeroed() };
        retry(|| match Self::read(task, kind)? {
            table if table.id_at(id) != Ok(id) => Ok(()),
            mut table => table.write(task, offset(index_of(id)), entry.as_bytes()),
        })
    }

    pub fn mark_removed(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::retire(task, kind, id, REMOVED)
    }

    pub fn forget(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::retire(task, kind, id, FREE)
    }
}
