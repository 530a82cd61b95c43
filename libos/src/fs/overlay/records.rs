//! What an overlay keeps in the instance's table of inodes.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::fd::Stat;

use super::state::Fingerprint;
use crate::base::inode_table::{GOLDEN, InodeTable, Key, Kind, Value, pack_bytes, unpack_bytes};
use crate::base::prelude::*;
use crate::base::text::{digest, digest_on};

/// Snapshots hold it, so the way to work it out must stay.
pub(super) type Id = (u64, u64);

pub(super) fn id_of_path(path: &[u8]) -> Id {
    let mix = |hash: u64, byte: u8| (hash.rotate_left(23) ^ u64::from(byte)).wrapping_mul(GOLDEN);
    // In one pass, the processor works on both at once.
    path.iter().fold((digest(b""), GOLDEN), |id, &byte| (digest_on(id.0, byte), mix(id.1, byte)))
}

pub(super) fn has_other_names(stat: &Stat) -> bool {
    stat.links > 1 && !stat.is_directory()
}

/// The host may give a removed file's number to another, so a path is used wherever one will do,
/// and elsewhere the time of the content too.
pub(super) fn id_of_inode(path: &[u8], stat: &Stat) -> Id {
    let time = || Fingerprint::of(stat).modified as u64;
    if has_other_names(stat) {
        (stat.device.rotate_left(32) ^ time(), stat.inode)
    } else {
        id_of_path(path)
    }
}

/// A path in a lower directory about which the upper tree has the say, whether or not the lower tree
/// has such a name. Without this record, the lower tree has.
#[derive(Clone, Copy)]
pub(super) struct Name(Value);

impl Name {
    const PATH: usize = 8;

    /// Otherwise it is a directory whose stub is still under that name.
    pub fn is_hidden(self) -> bool {
        self.0[0].load(SeqCst) != 0
    }

    pub fn hide(self) {
        self.0[0].store(1, SeqCst);
    }

    /// The lower tree has something there that the guest must neither see nor replace.
    pub fn is_concealed(self) -> bool {
        self.0[0].load(Relaxed) == 2
    }

    pub fn conceal(self) {
        self.0[0].store(2, SeqCst);
    }

    pub fn inode(self) -> Id {
        (self.0[1].load(Relaxed), self.0[2].load(Relaxed))
    }

    pub fn fingerprint(self) -> Option<Fingerprint> {
        let [mode, inode, size, modified, changed] =
            [3, 4, 5, 6, 7].map(|index| self.0[index].load(Relaxed));
        let (mode, modified, changed) = (mode as u32, modified as i64, changed as i64);
        (mode != 0).then_some(Fingerprint { mode, inode, size, modified, changed })
    }

    pub fn path(self) -> Vec<u8> {
        unpack_bytes(&self.0[Self::PATH..])
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Flags: u64 {
        /// The stub has the status. Until then it is the lower inode's.
        const HAS_STATUS = 1;
        /// The stub of a regular file has the content.
        const HAS_CONTENT = 2;
        /// More than its names may have changed.
        const CHANGED = 4;
        /// A directory that is gone.
        const REMOVED = 8;
        /// Some process has had a shared mapping of the lower file.
        const MAPPED = 16;
        /// `flock` goes to the lower file.
        const LOCKED_BELOW = 32;
        /// Its stub is one.
        const DIRECTORY = 64;
    }
}

/// A lower inode to which something has happened.
#[derive(Clone, Copy)]
pub(super) struct Inode {
    pub id: Id,
    value: Value,
}

impl Inode {
    const PATH: usize = 4;

    pub fn has(self, flags: Flags) -> bool {
        Flags::from_bits_retain(self.value[0].load(SeqCst)).contains(flags)
    }

    pub fn set(self, flags: Flags) {
        self.value[0].fetch_or(flags.bits(), SeqCst);
    }

    /// The host's inode number of its stub, if it has one.
    pub fn stub(self) -> Option<u64> {
        Some(self.value[1].load(SeqCst)).filter(|&number| number != 0)
    }

    /// How many of its links in the lower tree have a [`Name`]. A directory's are its subdirectories.
    pub fn links_taken(self) -> u64 {
        self.value[2].load(Relaxed)
    }

    pub fn take_links(self, count: u64) {
        self.value[2].fetch_add(count, Relaxed);
    }

    /// What the guest knows it by.
    pub fn number(self) -> u64 {
        self.value[3].load(Relaxed)
    }

    /// One of its lower paths.
    pub fn path(self) -> Vec<u8> {
        unpack_bytes(&self.value[Self::PATH..])
    }

    /// The name of its stub in the work directory.
    pub fn work_name(self) -> String {
        format!("{:x}.{:x}", self.id.0, self.id.1)
    }
}

/// What is noted once an overlay's state has been read in whole.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// Who owns what has no record of its owners.
    pub ids: (u32, u32),
    /// Of the upper tree's root.
    pub identity: (u64, u64),
    /// Whether its processes come from a snapshot, with mappings that no record tells of.
    pub is_restored: bool,
}

/// The records of the overlay with this number.
#[derive(Clone, Copy)]
pub(super) struct Records<'a>(pub &'a InodeTable, pub u32);

impl Records<'_> {
    fn get(self, kind: Kind, id: Id, len: usize) -> Result<Option<Value>> {
        Ok(self.0.get(Key::new(kind, self.1, id))?.filter(|value| value.len() >= len))
    }

    fn insert(self, kind: Kind, id: Id, fields: &[u64], path: &[u8]) -> Result<Value> {
        let words: Vec<_> = fields.iter().copied().chain(pack_bytes(path)).collect();
        let value = self.0.insert(Key::new(kind, self.1, id), &words)?;
        if value.len() >= fields.len() { Ok(value) } else { Err(EIO) }
    }

    pub fn name(self, path: &[u8]) -> Result<Option<Name>> {
        Ok(self.get(Kind::OverlayName, id_of_path(path), Name::PATH)?.map(Name))
    }

    pub fn is_hidden(self, path: &[u8]) -> Result<bool> {
        Ok(self.name(path)?.is_some_and(Name::is_hidden))
    }

    pub fn add_name(
        self,
        path: &[u8],
        inode: Id,
        base: Option<Fingerprint>,
        is_hidden: bool,
    ) -> Result<Name> {
        let [mode, number, size, modified, changed] = base.map_or([0; 5], |it| {
            [it.mode.into(), it.inode, it.size, it.modified as u64, it.changed as u64]
        });
        let fields = [is_hidden.into(), inode.0, inode.1, mode, number, size, modified, changed];
        self.insert(Kind::OverlayName, id_of_path(path), &fields, path).map(Name)
    }

    pub fn names(self) -> Result<impl Iterator<Item = Name>> {
        let all = self.0.all(Kind::OverlayName, self.1)?.into_iter();
        Ok(all.filter(|(_, value)| value.len() >= Name::PATH).map(|(_, value)| Name(value)))
    }

    pub fn inode(self, id: Id) -> Result<Option<Inode>> {
        Ok(self.get(Kind::OverlayInode, id, Inode::PATH)?.map(|value| Inode { id, value }))
    }

    /// Gives the record that is there, if one is.
    pub fn add_inode(self, id: Id, path: &[u8], number: u64) -> Result<Inode> {
        self.insert(Kind::OverlayInode, id, &[0, 0, 0, number], path)
            .map(|value| Inode { id, value })
    }

    pub fn inodes(self) -> Result<impl Iterator<Item = Inode>> {
        let all = self.0.all(Kind::OverlayInode, self.1)?.into_iter();
        Ok(all
            .filter(|(_, value)| value.len() >= Inode::PATH)
            .map(|(id, value)| Inode { id, value }))
    }

    /// The lower inode that the upper one with this host's number is the stub of. A process that
    /// was killed as it removed a directory has left a record for a number that a file may get.
    pub fn origin_of(self, number: u64, mode: u32) -> Result<Option<Inode>> {
        let Some(id) = self.get(Kind::OverlayStub, (number, 0), 2)? else { return Ok(None) };
        let inode = self.inode((id[0].load(Relaxed), id[1].load(Relaxed)))?;
        Ok(inode.filter(|inode| {
            mode == 0 || inode.has(Flags::DIRECTORY) == (mode & libc::S_IFMT == libc::S_IFDIR)
        }))
    }

    pub fn set_stub(self, inode: Inode, stub: &Stat) -> Result<()> {
        self.forget_stub(inode)?;
        stub.is_directory().then(|| inode.set(Flags::DIRECTORY));
        self.0.remove(Key::new(Kind::OverlayStub, self.1, (stub.inode, 0)))?;
        self.insert(Kind::OverlayStub, (stub.inode, 0), &[inode.id.0, inode.id.1], b"")?;
        inode.value[1].store(stub.inode, SeqCst);
        Ok(())
    }

    /// Before the host can give its number to another file.
    pub fn forget_stub(self, inode: Inode) -> Result<()> {
        let forget = |number| self.0.remove(Key::new(Kind::OverlayStub, self.1, (number, 0)));
        inode.stub().map_or(Ok(()), forget).map(|()| inode.value[1].store(0, SeqCst))
    }

    /// The upper path at which the stub of this lower path was last seen, if it has moved.
    pub fn place(self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.get(Kind::OverlayPlace, id_of_path(path), 0)?.map(unpack_bytes))
    }

    pub fn set_place(self, path: &[u8], upper: &[u8]) -> Result<()> {
        self.0.remove(Key::new(Kind::OverlayPlace, self.1, id_of_path(path)))?;
        self.insert(Kind::OverlayPlace, id_of_path(path), &[], upper).map(drop)
    }

    pub fn run(self) -> Result<Option<Run>> {
        Ok(self.get(Kind::Overlay, (0, 0), 5)?.map(|value| {
            let [uid, gid, device, inode, is_restored] =
                [0, 1, 2, 3, 4].map(|at| value[at].load(Relaxed));
            let ids = (uid as u32, gid as u32);
            Run { ids, identity: (device, inode), is_restored: is_restored != 0 }
        }))
    }

    pub fn set_run(self, Run { ids, identity, is_restored }: Run) -> Result<()> {
        let fields = [ids.0.into(), ids.1.into(), identity.0, identity.1, is_restored.into()];
        self.insert(Kind::Overlay, (0, 0), &fields, b"").map(drop)
    }
}
