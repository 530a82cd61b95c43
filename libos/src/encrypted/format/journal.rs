//! The recovery file: for each node that a commit replaces, its number and its old ciphertext.
//!
//! It needs no protection of its own, since whatever is read from it is checked like any node.

use alloc::boxed::Box;
use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, KnownLayout, little_endian as le};

use super::{Error, LARGEST, NODE, Node, Nodes, Result, Storage, header, node_count};

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Record {
    number: le::U64,
    node: Node,
}

pub(super) fn encode(nodes: &Nodes) -> Vec<u8> {
    let mut records = Vec::with_capacity(nodes.len() * size_of::<Record>());
    for (number, node) in nodes.iter().rev() {
        records.extend_from_slice(&number.to_le_bytes());
        records.extend_from_slice(&node[..]);
    }
    records
}

pub(super) fn read(storage: &dyn Storage) -> Result<Nodes> {
    let bytes = storage.read_journal().or(Err(Error::Unfinished))?;
    let records = <[Record]>::ref_from_bytes(&bytes).or(Err(Error::Unfinished))?;
    let decode = |record: &Record| match record.number.get() {
        number if number < node_count(LARGEST) => Ok((number, Box::new(record.node))),
        _ => Err(Error::Unfinished),
    };
    records.iter().map(decode).collect()
}

/// Saves these nodes, the header among them, and then flags the file until a header is written.
pub(super) fn begin(storage: &dyn Storage, numbers: impl Iterator<Item = u64>) -> Result<()> {
    let mut old = Nodes::new();
    for number in numbers {
        if !storage.read(number, old.entry(number).or_insert(Box::new([0; NODE])))? {
            return Err(Error::Damaged(number));
        }
    }
    storage.write_journal(&encode(&old))?;
    let mut first = old.remove(&0).ok_or(Error::Damaged(0))?;
    header::flag(&mut first);
    Ok(storage.write(0, &first)?)
}
