//! The owners, mode and type that a guest sees of a host inode, where the host cannot hold them,
//! and its file capabilities.

use alloc::collections::{BTreeMap, BTreeSet};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use libc::{S_IFBLK, S_IFCHR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK};
use sedge_pal::fd::Stat;
use sedge_pal::guest::Source;

use super::inode_table::{InodeTable, Key, Kind, pack_bytes, unpack_bytes};
use super::prelude::*;

pub(crate) const CAPABILITY_XATTR: &[u8] = b"security.capability";
/// The size of Linux's `struct vfs_ns_cap_data`.
const LONGEST_CAPABILITIES: usize = 24;
/// Nobody sees the end of an inode that has no name. So their records share this many places, and a
/// new one may take that of an old one.
const UNNAMED_PLACES: u64 = 1 << 14;

/// Kept changes and snapshots store it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owners {
    pub uid: u32,
    pub gid: u32,
    /// As in `st_mode`. A device is an empty regular file on the host.
    pub mode: u32,
    /// A device's number, as `mknod` takes it.
    pub special_device: u32,
}

/// Where an inode lies.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// Where only the instance changes it.
    Private,
    /// In a mount of the host's, where it has this type and these permissions.
    Host { mount: u32, mode: u32 },
    /// A pipe, a socket, a memfd or a removed file, with its count of links.
    Nowhere { links: u64 },
}

/// `identity` is the host's device and inode.
fn key(identity: (u64, u64)) -> Key {
    Key::new(Kind::Owners, 0, identity)
}

fn unnamed_key((device, inode): (u64, u64)) -> Key {
    let place = inode.wrapping_add(device.wrapping_mul(0x9e37)) % UNNAMED_PLACES;
    Key::new(Kind::UnnamedOwners, 0, (0, place))
}

fn capabilities_key(identity: (u64, u64)) -> Key {
    Key::new(Kind::FileCapabilities, 0, identity)
}

fn word(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(word: &AtomicU64) -> (u32, u32) {
    let word = word.load(SeqCst);
    ((word >> 32) as u32, word as u32)
}

/// The last word first, so that a program loses its set-ID bits before it gets another owner.
fn store(table: &InodeTable, key: Key, words: &[u64]) -> Result<()> {
    let value = table.insert(key, words)?;
    value.iter().zip(words).rev().for_each(|(to, &word)| to.store(word, SeqCst));
    Ok(())
}

impl Owners {
    pub fn of(stat: &Stat) -> Self {
        let &Stat { uid, gid, mode, special_device, .. } = stat;
        Self { uid, gid, mode, special_device: special_device as u32 }
    }

    pub(crate) fn apply(self, stat: &mut Stat) {
        (stat.uid, stat.gid, stat.mode) = (self.uid, self.gid, self.mode);
        stat.special_device = self.special_device.into();
    }

    /// Whether it can be the record of an inode that has this status on the host.
    pub(crate) fn fits(self, host: &Stat) -> bool {
        let is_stand_in = host.file_type() == S_IFREG && host.size == 0;
        host.file_type() == self.mode & S_IFMT
            || is_stand_in && matches!(self.mode & S_IFMT, S_IFCHR | S_IFBLK)
    }

    fn from_words(ids: &AtomicU64, kind: &AtomicU64) -> Self {
        let ((uid, gid), (mode, special_device)) = (halves(ids), halves(kind));
        Self { uid, gid, mode, special_device }
    }

    pub(crate) fn recorded(table: &InodeTable, identity: (u64, u64)) -> Result<Option<Self>> {
        let Some([ids, kind, ..]) = table.get(key(identity))? else { return Ok(None) };
        Ok(Some(Self::from_words(ids, kind)))
    }

    /// The record of the inode that has this status on the host. A mode that somebody outside the
    /// instance has set since takes the place of the recorded one.
    pub(crate) fn find(table: &InodeTable, host: &Stat) -> Option<Self> {
        let Some([ids, kind, place, ..]) = table.get(key(host.identity())).ok()? else {
            return Self::find_unnamed(table, host);
        };
        let owners = Self::from_words(ids, kind);
        match halves(place).1 {
            mode if mode == 0 || mode == host.mode => Some(owners),
            mode if mode & S_IFMT != host.file_type() => None,
            _ => Some(Self { mode: owners.mode & S_IFMT | host.mode & !S_IFMT, ..owners }),
        }
    }

    fn find_unnamed(table: &InodeTable, host: &Stat) -> Option<Self> {
        if host.links != 0 && !matches!(host.file_type(), S_IFIFO | S_IFSOCK) {
            return None;
        }
        let [inode, device, links, ids, kind] = table.get(unnamed_key(host.identity())).ok()??
        else {
            return None;
        };
        let is_it = || {
            [inode, device, links].map(|it| it.load(SeqCst))
                == [host.inode, host.device, host.links]
        };
        is_it().then(|| Self::from_words(ids, kind)).filter(|_| is_it())
    }

    pub(crate) fn record(self, table: &InodeTable, identity: (u64, u64)) -> Result<()> {
        self.record_in(table, identity, Place::Private)
    }

    pub(crate) fn record_in(
        self,
        table: &InodeTable,
        identity: (u64, u64),
        place: Place,
    ) -> Result<()> {
        let (ids, kind) = (word(self.uid, self.gid), word(self.mode, self.special_device));
        match place {
            Place::Private => store(table, key(identity), &[ids, kind, 0]),
            Place::Host { mount, mode } => {
                store(table, key(identity), &[ids, kind, word(mount, mode)])
            }
            Place::Nowhere { links } => {
                forget_unnamed(table, identity, |_| true)?;
                store(table, unnamed_key(identity), &[identity.1, identity.0, links, ids, kind])?;
                table.remove(key(identity))
            }
        }
    }

    pub(crate) fn forget(table: &InodeTable, identity: (u64, u64)) -> Result<()> {
        forget_unnamed(table, identity, |holder| holder == identity)?;
        table.remove(key(identity))
    }
}

/// Frees the place that `identity` would have, if the inode that holds it is to go.
fn forget_unnamed(
    table: &InodeTable,
    identity: (u64, u64),
    is_to_go: impl FnOnce((u64, u64)) -> bool,
) -> Result<()> {
    if let Some([inode, device, ..]) = table.get(unnamed_key(identity))?
        && is_to_go((device.load(SeqCst), inode.load(SeqCst)))
    {
        inode.store(0, SeqCst);
    }
    Ok(())
}

/// Whether an inode that has a name has a record of any kind.
pub(crate) fn has_any(table: &InodeTable, identity: (u64, u64)) -> bool {
    [key, capabilities_key].iter().any(|key| matches!(table.get(key(identity)), Ok(Some(_))))
}

/// Frees the records of an inode that has lost its last name. Those who have it open see no change.
pub(crate) fn unlinked(table: &InodeTable, host: &Stat) -> Result<()> {
    record_file_capabilities(table, host.identity(), None)?;
    match Owners::find(table, host) {
        Some(owners) => owners.record_in(table, host.identity(), Place::Nowhere { links: 0 }),
        None => Owners::forget(table, host.identity()),
    }
}

/// The inodes with a [`Place::Host`], by their mounts. Nothing may change the table meanwhile.
pub(crate) fn in_host_mounts(table: &InodeTable) -> Result<BTreeMap<u32, BTreeSet<(u64, u64)>>> {
    let mut mounts = BTreeMap::<_, BTreeSet<_>>::new();
    for (identity, value) in table.all(Kind::Owners, 0)? {
        if let Some((mount, 1..)) = value.get(2).map(halves) {
            mounts.entry(mount).or_default().insert(identity);
        }
    }
    Ok(mounts)
}

/// The value of its `security.capability`.
pub(crate) fn file_capabilities(
    table: &InodeTable,
    identity: (u64, u64),
) -> Result<Option<Vec<u8>>> {
    Ok(table.get(capabilities_key(identity))?.map(unpack_bytes))
}

pub(crate) fn record_file_capabilities(
    table: &InodeTable,
    identity: (u64, u64),
    value: Option<&[u8]>,
) -> Result<()> {
    let key = capabilities_key(identity);
    match value {
        None => table.remove(key),
        Some(value) if value.len() > LONGEST_CAPABILITIES => Err(EINVAL),
        Some(value) => {
            let words = pack_bytes(value).chain([0; 3]).take(1 + LONGEST_CAPABILITIES / 8);
            store(table, key, &Vec::from_iter(words))
        }
    }
}

/// Linux's `validheader`. Gives the value as it is read back: one for user 0 has revision 2.
pub(crate) fn parse_file_capabilities(value: &Source<'_>) -> Result<Vec<u8>> {
    match &value.first(LONGEST_CAPABILITIES + 1)?[..] {
        &[flag @ (0 | 1), 0, 0, 3, ref sets @ .., 0, 0, 0, 0] if sets.len() == 16 => {
            Ok([&[flag, 0, 0, 2], sets].concat())
        }
        whole @ [0 | 1, 0, 0, revision, ..]
            if matches!((revision, whole.len()), (2, 20) | (3, 24)) =>
        {
            Ok(whole.to_vec())
        }
        _ => Err(EINVAL),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIVEN: Owners = Owners { uid: 7, gid: 8, mode: S_IFREG | 0o4755, special_device: 0 };

    fn table() -> InodeTable {
        let file = pal::fd::memfd(b"inodes", 0).unwrap();
        file.set_len(InodeTable::EMPTY_LEN as i64).unwrap();
        InodeTable::new(file).unwrap()
    }

    fn host(inode: u64, mode: u32, links: u64) -> Stat {
        Stat { device: 1, inode, mode, links, ..Stat::default() }
    }

    #[test]
    fn a_change_on_the_host_takes_the_place_of_the_recorded_mode() {
        let (table, mode) = (table(), S_IFREG | 0o755);
        GIVEN.record_in(&table, (1, 2), Place::Host { mount: 0, mode }).unwrap();
        assert_eq!(Owners::find(&table, &host(2, mode, 1)), Some(GIVEN));
        let changed = Owners { mode: S_IFREG | 0o600, ..GIVEN };
        assert_eq!(Owners::find(&table, &host(2, changed.mode, 1)), Some(changed));
        assert_eq!(Owners::find(&table, &host(2, libc::S_IFDIR | 0o755, 2)), None);
    }

    #[test]
    fn removed_files_keep_their_owners_in_bounded_room_and_leave_them_to_no_other() {
        let table = table();
        for inode in 1..=UNNAMED_PLACES + 1 {
            GIVEN.record(&table, (1, inode)).unwrap();
            unlinked(&table, &host(inode, S_IFREG, 0)).unwrap();
        }
        assert_eq!(Owners::find(&table, &host(2, S_IFREG, 0)), Some(GIVEN));
        assert_eq!(Owners::find(&table, &host(2, S_IFREG, 1)), None);
        assert_eq!(Owners::find(&table, &host(1, S_IFREG, 0)), None);
        assert!(table.all(Kind::Owners, 0).unwrap().is_empty());
        assert_eq!(table.all(Kind::UnnamedOwners, 0).unwrap().len() as u64, UNNAMED_PLACES);
    }
}
