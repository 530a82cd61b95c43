//! The records that `getdents64` returns.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian as le};

use crate::base::path::before_nul;

/// What comes before the name in a `struct linux_dirent64`.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Dirent {
    inode: le::U64,
    next: le::U64,
    len: le::U16,
    kind: u8,
}

/// Where the name starts.
pub(crate) const NAME_OFFSET: usize = size_of::<Dirent>();

pub(crate) fn record_len(name: &[u8]) -> usize {
    (NAME_OFFSET + name.len() + 1).next_multiple_of(8)
}

/// `next` is the position of the entry that follows.
pub(crate) fn append_record(records: &mut Vec<u8>, name: &[u8], inode: u64, mode: u32, next: u64) {
    let (start, len) = (records.len(), record_len(name));
    let (inode, next, kind) = (inode.into(), next.into(), (mode >> 12) as u8);
    records.extend_from_slice(Dirent { inode, next, len: (len as u16).into(), kind }.as_bytes());
    records.extend_from_slice(name);
    records.resize(start + len, 0);
}

/// A record's name, inode and `S_IF*` type.
pub(crate) fn parse_record(record: &[u8]) -> Option<(&[u8], u64, u32)> {
    let (head, name) = Dirent::ref_from_prefix(record).ok()?;
    Some((before_nul(name), head.inode.get(), u32::from(head.kind) << 12))
}

/// Only the type in `mode` counts.
pub(crate) fn set_type(record: &mut [u8], mode: u32) {
    if let Ok((head, _)) = Dirent::mut_from_prefix(record) {
        head.kind = (mode >> 12) as u8;
    }
}

pub(crate) fn set_inode(record: &mut [u8], inode: u64) {
    if let Ok((head, _)) = Dirent::mut_from_prefix(record) {
        head.inode = inode.into();
    }
}

/// Cuts `bytes` into its records.
pub(crate) fn records(mut bytes: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    core::iter::from_fn(move || {
        let len = usize::from(Dirent::ref_from_prefix(bytes).ok()?.0.len.get());
        bytes.split_off_mut(..len).filter(|_| len > NAME_OFFSET)
    })
}
