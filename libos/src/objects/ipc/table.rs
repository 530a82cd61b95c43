//! The keys and ids of one kind of System V object.
//!
//! A table is a file of fixed entries, one for each index. The store replaces a file as a whole, so
//! changes go to a short second one, and are folded into the first now and then.

use alloc::collections::BTreeMap;

use zerocopy::{FromZeros, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema::IpcTableEntry as Entry;
use crate::objects::store::{CONFLICT, Stored, Version, retry};
use crate::process::Task;

/// An id is an index into the table, plus this times a sequence number.
const SEQUENCE_STEP: i32 = 32768;
/// How many places may have changed before the changes are folded in.
const MOST_CHANGES: usize = 64;

constants! { Key: i32 { IPC_PRIVATE } }

const FREE: u16 = 0;
const LIVE: u16 = 1;
/// It has been removed, and goes with its last user.
const REMOVED: u16 = 2;

/// The bytes of the places that have changed. A snapshot copies their file too.
type Changes = BTreeMap<u16, [u8; 8]>;

/// A table as it was when it was read.
pub(crate) struct Table {
    base: Version,
    changes: Stored<Changes>,
    /// Both together. The first place has the next sequence number, and the entries follow.
    places: Vec<Entry>,
}

fn place_of(id: i32) -> u16 {
    1 + index_of(id) as u16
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
        let (changes, base) = retry(|| {
            let changes = Stored::<Changes>::open_or_default(task, format!("{kind}.changes"))?;
            let base = Version::read(task, kind.into())?;
            if changes.is_current(task)? { Ok((changes, base)) } else { Err(CONFLICT) }
        })?;
        let mut this = Self { base, changes, places: Vec::new() };
        let stored = this.base.bytes().len() / size_of::<Entry>();
        let changed = this.changes.keys().next_back().map_or(0, |&last| usize::from(last));
        this.places = vec![Entry::new_zeroed(); stored.max(changed + 1)];
        let (bytes, len) = (this.places.as_mut_bytes(), stored * size_of::<Entry>());
        bytes[..len].copy_from_slice(&this.base.bytes()[..len]);
        for (&place, bytes) in this.changes.iter() {
            this.places[usize::from(place)] = zerocopy::transmute!(*bytes);
        }
        this.places.truncate(1 + SEQUENCE_STEP as usize);
        Ok(this)
    }

    /// By their indexes. Those after the last are free.
    fn entries(&self) -> &[Entry] {
        &self.places[1..]
    }

    fn ids_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> impl Iterator<Item = i32> {
        let wanted = (0..).zip(self.entries()).filter(move |(_, entry)| is_wanted(entry));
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
        let entry = self.entries().get(index as usize).filter(|entry| entry.state != FREE);
        Ok(id_of(entry.ok_or(EINVAL)?.sequence, index))
    }

    /// `IPC_PRIVATE` is never found.
    pub fn find(&self, key: Key) -> Option<i32> {
        (key != Key::IPC_PRIVATE).then(|| self.ids_where(|entry| entry.key == key.0).next())?
    }

    /// To fold changes in alters nothing that a reader sees, so the list of them alone decides who is first.
    fn write(&mut self, task: &Task, place: u16, entry: Entry) -> Result<()> {
        if self.changes.len() >= MOST_CHANGES {
            self.base.replace(task, self.places.as_bytes().to_vec())?;
            self.changes.clear();
        }
        self.changes.insert(place, zerocopy::transmute!(entry));
        self.changes.rewrite(task)?;
        let place = usize::from(place);
        self.places.resize(self.places.len().max(place + 1), Entry::new_zeroed());
        self.places[place] = entry;
        Ok(())
    }

    /// Takes an id that nobody else has had lately, with the lowest free index. That must be below
    /// `most`. The index stays free until [`Self::insert`].
    pub fn fresh_id(&mut self, task: &Task, most: usize) -> Result<i32> {
        let free = self.entries().iter().position(|entry| entry.state == FREE);
        let index = Some(free.unwrap_or(self.entries().len())).filter(|&index| index < most);
        // The number lies where an entry has its key.
        let (index, sequence) = (index.ok_or(ENOSPC)? as i32, self.places[0].key as u16);
        let next = Entry { key: sequence.wrapping_add(1).into(), ..Entry::new_zeroed() };
        self.write(task, 0, next)?;
        Ok(id_of(sequence, index))
    }

    /// Fails with the store's conflict if the table has changed since [`Self::fresh_id`].
    pub fn insert(&mut self, task: &Task, id: i32, key: Key) -> Result<()> {
        let entry = Entry { key: key.0, sequence: sequence_of(id), state: LIVE };
        self.write(task, place_of(id), entry)
    }

    /// Does nothing if another process has freed the entry meanwhile.
    fn retire(task: &Task, kind: &str, id: i32, state: u16) -> Result<()> {
        let entry = Entry { sequence: sequence_of(id), state, ..Entry::new_zeroed() };
        retry(|| match Self::read(task, kind)? {
            table if table.id_at(id) != Ok(id) => Ok(()),
            mut table => table.write(task, place_of(id), entry),
        })
    }

    pub fn mark_removed(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::retire(task, kind, id, REMOVED)
    }

    pub fn forget(task: &Task, kind: &str, id: i32) -> Result<()> {
        Self::retire(task, kind, id, FREE)
    }
}
