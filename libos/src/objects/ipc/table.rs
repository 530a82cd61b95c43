//! The keys and ids of one kind of System V object.
//!
//! A table is a file of fixed entries, one for each index. Each change is one small write, so a
//! process may be killed at any point. The file's lock is the host's, and ends with its holder.

use core::ops::ControlFlow;

use sedge_pal::guest::{Sink, Source};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema::IpcTableEntry as Entry;
use crate::process::Task;

/// An id is an index into the table, plus this times a sequence number.
const SEQUENCE_STEP: i32 = 32768;
/// Entries that are read at once.
const BATCH: usize = 2048;

constants! { Key: i32 { IPC_PRIVATE } }

const FREE: u16 = 0;
const LIVE: u16 = 1;
/// It has been removed, and goes with its last user.
const REMOVED: u16 = 2;

/// A table that nobody else can use while this lives.
pub(crate) struct Table(HostFd);

/// The next sequence number comes before the entries.
fn offset(index: i32) -> i64 {
    (1 + i64::from(index)) * size_of::<Entry>() as i64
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
    pub fn lock(task: &Task, kind: &str) -> Result<Self> {
        let file = task.rundir().open_or_make(kind.as_bytes(), libc::S_IFREG)?;
        pal::ipc::lock(&file).map(|()| Self(file))
    }

    fn write(&self, value: &(impl IntoBytes + Immutable), offset: i64) -> Result<()> {
        match self.0.write_at(Source::own(value.as_bytes()), offset) {
            Ok(len) if len == size_of_val(value) => Ok(()),
            _ => Err(ENOMEM),
        }
    }

    /// Shows `visit` the entries in batches, each with its first index. Those after the last are free.
    fn scan<T>(&self, mut visit: impl FnMut(i32, &[Entry]) -> ControlFlow<T>) -> Result<Option<T>> {
        let mut batch = vec![Entry::new_zeroed(); BATCH];
        for first in (0..SEQUENCE_STEP).step_by(BATCH) {
            let len = self.0.read_at(Sink::own(batch.as_mut_bytes()), offset(first))?;
            let count = len / size_of::<Entry>();
            match visit(first, &batch[..count]) {
                ControlFlow::Break(found) => return Ok(Some(found)),
                ControlFlow::Continue(()) if count < BATCH => break,
                ControlFlow::Continue(()) => {}
            }
        }
        Ok(None)
    }

    fn ids_where(&self, is_wanted: impl Fn(&Entry) -> bool) -> Result<Vec<i32>> {
        let mut ids = Vec::new();
        self.scan::<()>(|first, batch| {
            let wanted = (first..).zip(batch).filter(|(_, entry)| is_wanted(entry));
            ids.extend(wanted.map(|(index, entry)| id_of(entry.sequence, index)));
            ControlFlow::Continue(())
        })?;
        Ok(ids)
    }

    /// In the order of their indexes.
    pub fn ids(&self) -> Result<Vec<i32>> {
        self.ids_where(|entry| entry.state != FREE)
    }

    pub fn removed_ids(&self) -> Result<Vec<i32>> {
        self.ids_where(|entry| entry.state == REMOVED)
    }

    pub fn id_at(&self, index: i32) -> Result<i32> {
        let (index, mut entry) = (index_of(index), Entry::new_zeroed());
        self.0.read_at(Sink::own(entry.as_mut_bytes()), offset(index))?;
        if entry.state == FREE { Err(EINVAL) } else { Ok(id_of(entry.sequence, index)) }
    }

    /// `key` is not `IPC_PRIVATE`, which every free entry has.
    pub fn find(&self, key: Key) -> Result<Option<i32>> {
        self.scan(|first, batch| match batch.iter().position(|entry| entry.key == key.0) {
            Some(at) => ControlFlow::Break(id_of(batch[at].sequence, first + at as i32)),
            None => ControlFlow::Continue(()),
        })
    }

    /// An id that has not been used lately, with the lowest free index. That must be below `most`.
    pub fn fresh_id(&self, most: usize) -> Result<i32> {
        let index = self.scan(|first, batch| {
            match batch.iter().position(|entry| entry.state == FREE).unwrap_or(batch.len()) {
                BATCH => ControlFlow::Continue(()),
                at => ControlFlow::Break(first + at as i32),
            }
        })?;
        let index = index.filter(|&index| (index as usize) < most).ok_or(ENOSPC)?;
        let mut sequence = 0_u16;
        self.0.read_at(Sink::own(sequence.as_mut_bytes()), 0)?;
        Ok(id_of(sequence, index))
    }

    fn set(&self, id: i32, key: Key, state: u16) -> Result<()> {
        self.write(&Entry { key: key.0, sequence: sequence_of(id), state }, offset(index_of(id)))
    }

    /// Takes the id that [`Self::fresh_id`] gave.
    pub fn insert(&self, id: i32, key: Key) -> Result<()> {
        self.write(&sequence_of(id).wrapping_add(1), 0)?;
        self.set(id, key, LIVE)
    }

    pub fn mark_removed(&self, id: i32) -> Result<()> {
        self.set(id, Key::IPC_PRIVATE, REMOVED)
    }

    pub fn forget(&self, id: i32) -> Result<()> {
        self.set(id, Key::IPC_PRIVATE, FREE)
    }
}

impl Drop for Table {
    /// Closing is not enough: another thread's child may have a copy of the fd.
    fn drop(&mut self) {
        pal::ipc::unlock(&self.0);
    }
}
