//! Gramine's recovery file: for each node that an interrupted write replaced, its number and its old
//! ciphertext. A flag in the header says that it counts. Sedge reads such files and makes none.
//!
//! It needs no protection of its own, since whatever is read from it is checked like any node.

use alloc::boxed::Box;

use zerocopy::{FromBytes, Immutable, KnownLayout, little_endian as le};

use super::{Error, LARGEST, Node, Nodes, Result, Storage, header, node_count};

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Record {
    number: le::U64,
    node: Node,
}

pub(super) fn read(storage: &dyn Storage) -> Result<Nodes> {
    let bytes = storage.read_recovery().or(Err(Error::Unfinished))?;
    let records = <[Record]>::ref_from_bytes(&bytes).or(Err(Error::Unfinished))?;
    let decode = |record: &Record| match record.number.get() {
        number if number < node_count(LARGEST) => Ok((number, Box::new(record.node))),
        _ => Err(Error::Unfinished),
    };
    records.iter().map(decode).collect()
}

/// Puts the nodes back. The flag goes last, by a write that changes nothing else.
pub(super) fn roll_back(storage: &dyn Storage, saved: &Nodes) -> Result<()> {
    let mut first = saved.get(&0).ok_or(Error::Unfinished)?.clone();
    saved.range(1..).try_for_each(|(&number, node)| storage.write(number, node))?;
    for is_unfinished in [true, false] {
        header::set_flag(&mut first, is_unfinished);
        storage.write(0, &first)?;
        storage.sync()?;
    }
    storage.remove_recovery();
    Ok(())
}
