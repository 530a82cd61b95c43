//! The objects in a snapshot.
//!
//! A snapshot has a file of the instance's directory for each object and table, with a type of
//! [`schema`] in it. Those are written from the live values, and turned into them again.

use alloc::collections::BTreeMap;

use zerocopy::{FromZeros, IntoBytes};

use super::sysv::{Body, Object};
use super::table::{Table, ids_in};
use super::{mqueue, msg, semaphore_set, shm};
use crate::base::prelude::*;
use crate::base::schema::{self, IpcTableEntry as Entry};
use crate::objects::store::{decode, encode, read_once};
use crate::process::Task;

/// The names of files, and their contents.
type Files = Vec<(String, Vec<u8>)>;

/// The files that a snapshot copies as they are: the pages of segments, and the FIFOs, names and
/// cookies of POSIX queues.
pub(crate) fn keeps_note(name: &[u8]) -> bool {
    matches!(name.split(|&byte| byte == b'.').next(), Some(b"shm" | b"mq"))
}

/// The files that it holds besides. No process runs.
pub(crate) fn save(task: &Task) -> Result<Files> {
    let mut files = Files::new();
    save_kind::<msg::Queue>(task, &mut files)?;
    save_kind::<semaphore_set::Set>(task, &mut files)?;
    save_kind::<shm::Segment>(task, &mut files)?;
    for id in mqueue::ids(task)? {
        match mqueue::Queue::open(task, id) {
            Err(EINVAL) => {}
            queue => files.push((format!("mq.{id}"), encode(&queue?.save()?)?)),
        }
    }
    Ok(files)
}

fn save_kind<T: Body>(task: &Task, files: &mut Files) -> Result<()> {
    let (sequence, entries) = Table::contents(task, T::KIND)?;
    for id in ids_in(&entries) {
        let object = match Object::<T>::read(task, id) {
            Err(EINVAL) => continue,
            object => object?,
        };
        let (permissions, changed) = (object.permissions, object.changed);
        let saved = schema::IpcObject { id, permissions, changed, body: object.body.save()? };
        files.push((format!("{}.{id}", T::KIND), encode(&saved)?));
    }
    if !entries.is_empty() {
        let first = Entry { key: sequence.into(), ..Entry::new_zeroed() };
        files.push((T::KIND.into(), [first.as_bytes(), entries.as_bytes()].concat()));
    }
    Ok(())
}

/// Makes the objects of a copy, once all its processes exist and before any runs.
pub(crate) fn restore(task: &Task) -> Result<()> {
    restore_kind::<msg::Queue>(task)?;
    restore_kind::<semaphore_set::Set>(task)?;
    restore_kind::<shm::Segment>(task)?;
    for id in mqueue::ids(task)? {
        if let Some(saved) = decode(&read_once(task, format!("mq.{id}"))?) {
            mqueue::Queue::restore(task, id, saved)?;
        }
    }
    Ok(())
}

fn restore_kind<T: Body>(task: &Task) -> Result<()> {
    let places = read_once(task, T::KIND.into())?;
    let places = places.as_chunks().0.iter().map(|place: &[u8; 8]| zerocopy::transmute!(*place));
    let mut places: Vec<Entry> = places.collect();
    // A snapshot may have some places of the table in a file of their own.
    let changes =
        decode::<BTreeMap<u16, [u8; 8]>>(&read_once(task, format!("{}.changes", T::KIND))?);
    for (place, entry) in changes.unwrap_or_default() {
        places.resize(places.len().max(usize::from(place) + 1), Entry::new_zeroed());
        places[usize::from(place)] = zerocopy::transmute!(entry);
    }
    let Some((first, entries)) = places.split_first() else { return Ok(()) };
    for id in ids_in(entries) {
        if let Some(schema::IpcObject { permissions, changed, body, .. }) =
            decode(&read_once(task, format!("{}.{id}", T::KIND))?)
        {
            Object { id, permissions, changed, body: T::load(task, body)? }.create(task)?;
        }
    }
    Table::restore(task, T::KIND, first.key as u16, entries)
}
