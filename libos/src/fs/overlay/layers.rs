//! One overlay's trees, and how a lower inode is found among them.

use core::cell::Cell;

use sedge_pal::fd::Stat;
use sedge_pal::file::path;

use super::lower::{Lower, open_beneath};
use super::records::{Flags, Inode, Records, id_of_inode};
use super::state::{UPPER, WORK};
use crate::base::config::{Config, MountSpec};
use crate::base::inode_table::InodeTable;
use crate::base::path::{split_last, strip_directory};
use crate::base::prelude::*;
use crate::base::text::{decimal, digest};
use crate::vfs::entries_of;

/// The option of a mount that tells its records from those of other overlays.
pub const NUMBER: &str = "number";

#[derive(Serialize, Deserialize)]
pub(super) struct Layers {
    pub lower: Lower,
    pub upper: HostFd,
    /// Stubs are made here. That of a file stays, so that it is found whatever becomes of its names.
    pub work: HostFd,
    number: u32,
    lower_device: u64,
    pub upper_identity: (u64, u64),
    /// Who owns what has no record of its owners.
    pub ids: (u32, u32),
}

/// A path's directory, and its last name.
pub(super) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let (directory, name) = split_last(path);
    (directory.strip_suffix(b"/").unwrap_or(directory), name)
}

/// The reverse of [`split`].
pub(super) fn below(directory: &[u8], name: &[u8]) -> Vec<u8> {
    let needs_slash = !directory.is_empty() && !name.is_empty();
    [directory, if needs_slash { b"/" } else { b"" }, name].concat()
}

/// Makes `None` of the errors which say that a path leads nowhere.
pub(super) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(ENOENT | ENOTDIR | ELOOP) => Ok(None),
        result => result.map(Some),
    }
}

impl Layers {
    /// Also gives the overlay's own directory.
    pub fn open(spec: &MountSpec, config: &Config) -> Result<(Self, HostFd)> {
        let lower = Lower::open(spec.lower.as_ref().ok_or(EINVAL)?, config)?;
        let own = path::open_host(spec.host_path().ok_or(EINVAL)?, libc::O_PATH)?;
        let part =
            |name: &str| open_beneath(&own, name.as_bytes(), libc::O_PATH | libc::O_DIRECTORY);
        let (upper, work) = (part(UPPER)?, part(WORK)?);
        let this = Self {
            number: spec.options.get(NUMBER).and_then(|it| decimal(it)).ok_or(EINVAL)?,
            lower_device: lower.device()?,
            upper_identity: upper.stat()?.identity(),
            ids: (config.uid, config.gid),
            lower,
            upper,
            work,
        };
        Ok((this, own))
    }

    /// What the guest sees as `st_dev`.
    pub fn device(&self) -> u64 {
        device(self.number)
    }

    /// The guest's numbers are even for lower inodes, and odd for upper ones.
    pub fn lower_number(&self, (device, inode): (u64, u64)) -> u64 {
        let is_other = device != self.lower_device;
        inode << 1 ^ if is_other { (digest(&device.to_le_bytes()) % 4095 + 1) << 40 } else { 0 }
    }

    /// The status of a lower inode that has no record.
    #[inline]
    pub fn as_shown(&self, stat: Stat) -> Stat {
        Stat { device: self.device(), inode: self.lower_number(stat.identity()), ..stat }
    }

    pub fn listed_number(&self, inode: u64) -> u64 {
        self.lower_number((self.lower_device, inode))
    }
}

/// No file system of the host's has so high a minor number.
fn device(number: u32) -> u64 {
    libc::makedev(0, 0xf_0000 + number)
}

/// The device and inode of a file in an overlay's upper tree, unless it stands for a lower one.
pub(crate) fn upper_identity(spec: &MountSpec, inode: u64) -> Option<(u64, u64)> {
    Some((device(decimal(spec.options.get(NUMBER)?)?), upper_number(inode)))
}

pub(super) fn upper_number(inode: u64) -> u64 {
    inode << 1 | 1
}

/// An overlay, for the length of one call.
pub(super) struct Overlay<'a> {
    pub layers: &'a Layers,
    pub records: Records<'a>,
    is_locked: Cell<bool>,
}

/// Keeps other threads from making stubs and from moving directories. The host ends it with its holder.
pub(super) struct Lock<'a>(Option<(HostFd, &'a Cell<bool>)>);

impl Drop for Lock<'_> {
    /// Closing is not enough: another thread's child may have a copy of the fd.
    fn drop(&mut self) {
        if let Some((file, is_locked)) = &self.0 {
            pal::ipc::unlock(file);
            is_locked.set(false);
        }
    }
}

impl<'a> Overlay<'a> {
    pub fn new(layers: &'a Layers, table: &'a InodeTable) -> Self {
        Self { layers, records: Records(table, layers.number), is_locked: Cell::new(false) }
    }

    /// It may be taken again while it is held.
    pub fn lock(&self) -> Result<Lock<'_>> {
        if self.is_locked.get() {
            return Ok(Lock(None));
        }
        let file = open_beneath(&self.layers.work, b"", libc::O_RDONLY)?;
        pal::ipc::lock(&file)?;
        self.is_locked.set(true);
        Ok(Lock(Some((file, &self.is_locked))))
    }

    /// The record of the inode at a lower path, and its status there. At least one of them exists.
    pub fn find(&self, path: &[u8]) -> Result<(Option<Inode>, Option<Stat>)> {
        self.find_as(path, self.layers.lower.stat(path))
    }

    /// The same, given what the lower tree says.
    pub fn find_as(
        &self,
        path: &[u8],
        stat: Result<Stat>,
    ) -> Result<(Option<Inode>, Option<Stat>)> {
        let inode = match (self.records.name(path)?, &stat) {
            (Some(name), _) => self.records.inode(name.inode())?,
            (None, Ok(stat)) => self.records.inode(id_of_inode(path, stat))?,
            (None, Err(_)) => None,
        };
        Ok((inode, if inode.is_some() { optional(stat)? } else { Some(stat?) }))
    }

    /// The record of the inode at a lower path, which is made if there is none.
    pub fn record(&self, path: &[u8]) -> Result<Inode> {
        match self.find(path)? {
            (Some(inode), _) => Ok(inode),
            (None, stat) => self.add_record(path, &stat.ok_or(ENOENT)?),
        }
    }

    pub fn add_record(&self, path: &[u8], stat: &Stat) -> Result<Inode> {
        let number = self.layers.lower_number(stat.identity());
        self.records.add_inode(id_of_inode(path, stat), path, number)
    }

    /// The lower inode that an upper one is the stub of.
    pub fn origin_of(&self, stat: &Stat) -> Result<Option<Inode>> {
        let is_upper = stat.device == self.layers.upper_identity.0;
        if is_upper { self.records.origin_of(stat.inode, stat.mode) } else { Ok(None) }
    }

    /// Opens the stub of something that is no directory.
    pub fn open_work(&self, inode: Inode, flags: i32) -> Result<HostFd> {
        open_beneath(&self.layers.work, inode.work_name().as_bytes(), flags)
    }

    /// Where the stub of a lower path would be, if nothing had moved since it was last seen.
    pub fn last_place(&self, path: &[u8]) -> Result<Vec<u8>> {
        let mut known = path;
        while !known.is_empty() {
            if let Some(place) = self.records.place(known)? {
                return Ok(below(&place, strip_directory(path, known).unwrap_or_default()));
            }
            known = split(known).0;
        }
        Ok(path.to_vec())
    }

    /// The upper path of the stub of a lower path, with an `O_PATH` fd. `None` if it has no name.
    pub fn locate(&self, path: &[u8], inode: Inode) -> Result<Option<(Vec<u8>, HostFd)>> {
        let Some(number) = inode.stub().filter(|_| !inode.has(Flags::REMOVED)) else {
            return Ok(None);
        };
        let try_at = |place: Vec<u8>| {
            let found = optional(open_beneath(&self.layers.upper, &place, libc::O_PATH))?;
            let is_it = |file: &HostFd| file.stat().is_ok_and(|stat| stat.inode == number);
            Result::Ok(found.filter(is_it).map(|file| (place, file)))
        };
        if let Some(found) = try_at(self.last_place(path)?)? {
            return Ok(Some(found));
        }
        // It has moved with a directory above it. Looking for the first such helps all the others.
        let (_lock, mut moved) = (self.lock()?, path);
        while !moved.is_empty() && !self.records.is_hidden(moved)? {
            moved = split(moved).0;
        }
        let wanted = if moved == path { Some(number) } else { self.record(moved)?.stub() };
        let Some(place) = wanted.map(|it| self.search(it)).transpose()?.flatten() else {
            return Ok(None);
        };
        self.records.set_place(moved, &place)?;
        try_at(below(&place, strip_directory(path, moved).unwrap_or_default()))
    }

    /// The upper path of the inode with this host's number.
    fn search(&self, number: u64) -> Result<Option<Vec<u8>>> {
        let mut waiting = vec![Vec::new()];
        while let Some(path) = waiting.pop() {
            let flags = libc::O_RDONLY | libc::O_DIRECTORY;
            let Ok(directory) = open_beneath(&self.layers.upper, &path, flags) else { continue };
            for entry in entries_of(&directory)?.iter().filter(|it| !is_dots(&it.name)) {
                if entry.inode == number {
                    return Ok(Some(below(&path, &entry.name)));
                } else if matches!(entry.mode & libc::S_IFMT, libc::S_IFDIR | 0) {
                    waiting.push(below(&path, &entry.name));
                }
            }
        }
        Ok(None)
    }

    /// The stub of a lower directory, unless it has none or is gone.
    pub fn upper_directory(&self, path: &[u8]) -> Result<Option<HostFd>> {
        if path.is_empty() {
            return self.layers.upper.duplicate().map(Some);
        }
        let inode = self.records.name(path)?.map(|name| self.records.inode(name.inode()));
        let Some(inode) = inode.transpose()?.flatten() else { return Ok(None) };
        Ok(self.locate(path, inode)?.map(|(_, directory)| directory))
    }

    /// Where an upper file lies in its tree.
    pub fn upper_path(&self, file: &HostFd) -> Result<Option<Vec<u8>>> {
        let (name, root) = (file.host_name()?, self.layers.upper.host_name()?);
        Ok(strip_directory(&name, &root).map(Vec::from))
    }
}

pub(super) fn is_dots(name: &[u8]) -> bool {
    matches!(name, b"." | b"..")
}
