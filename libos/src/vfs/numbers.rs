//! The device and inode numbers that a copy shows for the files that its snapshot held.
//!
//! The host has given those files new numbers, and the LibOS works with these. They are translated only
//! on their way to the guest. A new file gets a number that no old one shows.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::Statx;

use crate::base::abi::dirent::{parse_record, records, set_inode};
use crate::base::caller::Caller;
use crate::base::inode_table::{InodeTable, Key, Kind};
use crate::base::ownership::Uses;
use crate::base::prelude::*;

/// A device and an inode.
pub(crate) type Identity = (u64, u64);

/// Between the numbers that a new file may show.
const STRIDE: u64 = 1 << 52;

fn pair(table: &InodeTable, kind: Kind, id: Identity) -> Option<Identity> {
    match table.get(Key::new(kind, 0, id)).ok()?? {
        [first, second] => Some((first.load(Relaxed), second.load(Relaxed))),
        _ => None,
    }
}

fn note(caller: &dyn Caller, kind: Kind, id: Identity, (first, second): Identity) -> Result<()> {
    caller.ownership().note(Uses::NUMBERS);
    caller.inode_table().ok_or(EIO)?.insert(Key::new(kind, 0, id), &[first, second]).map(drop)
}

/// Has a file show what it did in the original.
pub(crate) fn keep(caller: &dyn Caller, now: Identity, shown: Identity) -> Result<()> {
    note(caller, Kind::ShownInode, now, shown)
        .and_then(|()| note(caller, Kind::TakenInode, shown, now))
}

/// The same for the new files on a device. `turn` is how many other devices show that one already.
pub(crate) fn keep_device(caller: &dyn Caller, now: u64, shown: u64, turn: u64) -> Result<()> {
    note(caller, Kind::ShownDevice, (now, 0), (shown, turn << 40))
}

#[inline(always)]
pub(crate) fn shown(caller: &dyn Caller, identity: Identity) -> Identity {
    #[inline(never)]
    fn look_up(table: &InodeTable, (device, inode): Identity) -> Identity {
        pair(table, Kind::ShownInode, (device, inode)).unwrap_or_else(|| {
            let (device, shift) =
                pair(table, Kind::ShownDevice, (device, 0)).unwrap_or((device, 0));
            let mut choices = (0..u64::MAX / STRIDE)
                .map(|turn| (device, inode.wrapping_add(shift).wrapping_add(turn * STRIDE)));
            choices
                .find(|&choice| pair(table, Kind::TakenInode, choice).is_none())
                .unwrap_or((device, inode))
        })
    }
    match caller.ownership().has(Uses::NUMBERS).then(|| caller.inode_table()) {
        Some(Some(table)) => look_up(table, identity),
        _ => identity,
    }
}

#[inline(always)]
pub(crate) fn show_in(caller: &dyn Caller, stat: &mut Stat) {
    (stat.device, stat.inode) = shown(caller, stat.identity());
}

#[inline(always)]
pub(crate) fn show_in_extended(caller: &dyn Caller, stat: &mut Statx) {
    if caller.ownership().has(Uses::NUMBERS) {
        let (device, inode) =
            shown(caller, (libc::makedev(stat.device[0], stat.device[1]), stat.inode));
        (stat.device, stat.inode) = ([libc::major(device), libc::minor(device)], inode);
    }
}

/// For the `len` bytes of records that a directory on `device` has given the guest.
#[cold]
pub(crate) fn show_in_listing(
    caller: &dyn Caller,
    device: u64,
    buffer: GuestAddr,
    len: usize,
) -> Result<()> {
    let mut bytes = vec![0; len];
    pal::guest::read(buffer, &mut bytes)?;
    for record in records(&mut bytes) {
        if let Some((_, inode, _)) = parse_record(record) {
            set_inode(record, shown(caller, (device, inode)).1);
        }
    }
    pal::guest::write(buffer, &bytes)
}
