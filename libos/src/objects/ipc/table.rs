//! The keys and ids of one kind of System V object: a hash table in a shared value.

use zerocopy::FromZeros;

use super::ProcessId;
use crate::base::prelude::*;
use crate::base::schema::IpcTableEntry as Entry;
use crate::objects::store::{Stored, Value, Words, retry};
use crate::process::Task;

/// An id is an index into the table, plus this times a sequence number.
const SEQUENCE_STEP: i32 = 32768;

constants! { Key: i32 { IPC_PRIVATE } }

const FREE: u16 = 0;
const LIVE: u16 = 1;
/// It has been removed, and goes with its last user.
const REMOVED: u16 = 2;

/// Each index has three words: its [`Entry`], a link to the next entry in that one's bucket, and a
/// link to the first entry in the bucket of this number. A link is an entry's place plus one, or 0.
const STRIDE: usize = 3;
const NEXT: usize = 1;
const BUCKET: usize = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Table {
    /// That of the next id.
    sequence: u16,
    /// How many indexes and buckets there are. Those beyond are free.
    len: u16,
    /// No entry below this index is free.
    lowest_free: u16,
    /// The ids whose objects are being made, each with its maker.
    reserved: Vec<(i32, ProcessId)>,
    /// The ids of the entries that are [`REMOVED`].
    pub removed: Vec<i32>,
    #[serde(skip)]
    words: Words,
}

impl Value for Table {
    fn words(&mut self) -> Option<&mut Words> {
        Some(&mut self.words)
    }
}

fn id_of(sequence: u16, index: u16) -> i32 {
    i32::from(sequence) * SEQUENCE_STEP + i32::from(index)
}

pub(super) fn index_of(id: i32) -> u16 {
    id.rem_euclid(SEQUENCE_STEP) as u16
}

pub(super) fn sequence_of(id: i32) -> u16 {
    (id / SEQUENCE_STEP) as u16
}

fn place_of(index: u16) -> usize {
    usize::from(index) * STRIDE
}

/// The ids of a list of entries that starts at index 0.
pub(super) fn ids_in(entries: &[Entry]) -> impl Iterator<Item = i32> {
    let used = (0..SEQUENCE_STEP as u16).zip(entries).filter(|(_, entry)| entry.state != FREE);
    used.map(|(index, entry)| id_of(entry.sequence, index))
}

impl Table {
    fn name(kind: &str) -> String {
        ["ipc.", kind].concat()
    }

    pub fn read(task: &Task, kind: &str) -> Result<Stored<Self>> {
        Stored::open_or_default(task, Self::name(kind))
    }

    /// Applies `change` to the table, and repeats it if another process came first.
    pub fn update<T>(
        task: &Task,
        kind: &str,
        change: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<T> {
        retry(|| {
            let mut table = Self::read(task, kind)?;
            let result = change(&mut table)?;
            table.commit(task).map(|()| result)
        })
    }

    /// The next sequence number, and the entries by their indexes.
    pub fn contents(task: &Task, kind: &str) -> Result<(u16, Vec<Entry>)> {
        retry(|| Self::read(task, kind).and_then(|table| Ok((table.sequence, table.entries()?))))
    }

    /// The reverse of [`Self::contents`].
    pub fn restore(task: &Task, kind: &str, sequence: u16, entries: &[Entry]) -> Result<()> {
        let mut table = Self { sequence, ..Self::default() };
        let is_removed = |&id: &i32| entries[usize::from(index_of(id))].state == REMOVED;
        table.removed = ids_in(entries).filter(is_removed).collect();
        table.rebuild(entries, entries.len())?;
        Stored::create(task, Self::name(kind), table)?.commit(task)
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        let words = self.words.many(0, place_of(self.len))?;
        Ok(words.into_iter().step_by(STRIDE).map(|word| zerocopy::transmute!(word)).collect())
    }

    fn entry(&self, index: u16) -> Result<Entry> {
        self.words.get(place_of(index)).map(|word| zerocopy::transmute!(word))
    }

    /// Starts anew, with room for at least `len` entries.
    fn rebuild(&mut self, entries: &[Entry], len: usize) -> Result<()> {
        self.len = len.clamp(16, SEQUENCE_STEP as usize).next_power_of_two() as u16;
        self.words = Words::new(vec![0; place_of(self.len)]);
        (0..self.len).zip(entries).try_for_each(|(index, entry)| self.put(index, *entry))
    }

    /// Where the chain of the keys like `key` starts.
    fn bucket(&self, key: i32) -> usize {
        let hash = u64::from((key as u32).wrapping_mul(0x9e37_79b9));
        place_of(((hash * u64::from(self.len)) >> 32) as u16) + BUCKET
    }

    /// The index of the entry with this key, and where the link to it is.
    fn link_to(&self, key: i32) -> Result<Option<(u16, usize)>> {
        let mut link = self.bucket(key);
        // The chain is no longer, unless a guest has written to the file.
        for _ in 0..self.len {
            let Some(place) = self.words.get(link)?.checked_sub(1) else { break };
            let index = (place as usize / STRIDE) as u16;
            if self.entry(index)?.key == key {
                return Ok(Some((index, link)));
            }
            link = place_of(index) + NEXT;
        }
        Ok(None)
    }

    /// Replaces an entry that has no key.
    fn put(&mut self, index: u16, entry: Entry) -> Result<()> {
        let (place, mut next) = (place_of(index), 0);
        if Key(entry.key) != Key::IPC_PRIVATE {
            next = self.words.get(self.bucket(entry.key))?;
            self.words.set(self.bucket(entry.key), place as u64 + 1)?;
        }
        self.words.write(place, &[zerocopy::transmute!(entry), next])
    }

    pub fn id_at(&self, index: u16) -> Result<Option<i32>> {
        let entry = self.entry(index)?;
        Ok((entry.state != FREE).then(|| id_of(entry.sequence, index_of(index.into()))))
    }

    /// `IPC_PRIVATE` is never found.
    pub fn find(&self, key: Key) -> Result<Option<i32>> {
        let found = if key == Key::IPC_PRIVATE { None } else { self.link_to(key.0)? };
        found.map_or(Ok(None), |(index, _)| self.id_at(index))
    }

    /// Takes an id that nobody else has had lately, with the lowest free index. That must be below
    /// `most`. The index is the caller's until [`Self::release`], or until its process ends.
    pub fn reserve(&mut self, task: &Task, most: usize) -> Result<i32> {
        self.reserved.retain(|(_, maker)| !maker.has_ended(task));
        for index in self.lowest_free..most as u16 {
            if self.entry(index)?.state != FREE {
                self.lowest_free += u16::from(index == self.lowest_free);
            } else if self.reserved.iter().all(|&(id, _)| index_of(id) != index) {
                let id = id_of(self.sequence, index);
                self.sequence = self.sequence.wrapping_add(1);
                self.reserved.push((id, ProcessId::of(task)));
                return Ok(id);
            }
        }
        Err(ENOSPC)
    }

    pub fn release(&mut self, id: i32) {
        self.reserved.retain(|&(other, _)| other != id);
    }

    /// Enters a reserved id, unless another has got its key. Returns whether it has.
    pub fn insert(&mut self, id: i32, key: Key) -> Result<bool> {
        if self.find(key)?.is_some() {
            return Ok(false);
        }
        let index = index_of(id);
        if index >= self.len {
            self.rebuild(&self.entries()?, usize::from(index) + 1)?;
        }
        self.release(id);
        self.put(index, Entry { key: key.0, sequence: sequence_of(id), state: LIVE }).map(|()| true)
    }

    /// Does nothing if another process has freed the entry meanwhile.
    fn retire(&mut self, id: i32, state: u16) -> Result<()> {
        let index = index_of(id);
        if self.id_at(index)? != Some(id) {
            return Ok(());
        }
        if let Some((_, link)) = self.link_to(self.entry(index)?.key)? {
            self.words.set(link, self.words.get(place_of(index) + NEXT)?)?;
        }
        self.removed.retain(|&other| other != id);
        match state {
            REMOVED => self.removed.push(id),
            _ => self.lowest_free = self.lowest_free.min(index),
        }
        self.put(index, Entry { sequence: sequence_of(id), state, ..Entry::new_zeroed() })
    }

    pub fn mark_removed(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::update(task, kind, |table| table.retire(id, REMOVED))
    }

    pub fn forget(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::update(task, kind, |table| table.retire(id, FREE))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_until_they_are_retired() {
        let (mut table, key) = (Table::default(), |index| Key(i32::from(index) * 0x1_0001 + 1));
        for index in 0..300 {
            assert_eq!(table.insert(id_of(7, index), key(index)), Ok(true));
        }
        assert_eq!(table.insert(id_of(7, 300), key(5)), Ok(false));
        (0..300).step_by(3).for_each(|index| table.retire(id_of(7, index), REMOVED).unwrap());
        table.retire(id_of(6, 1), FREE).unwrap();
        for index in 0..300 {
            assert_eq!(table.find(key(index)), Ok((index % 3 != 0).then(|| id_of(7, index))));
        }
        assert_eq!(table.removed.len(), 100);
    }
}
