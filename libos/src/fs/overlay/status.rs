//! What the guest sees of an overlay's inodes and directories.

use sedge_pal::fd::Stat;

use super::layers::{Overlay, below, is_dots, optional, upper_number};
use super::records::{Flags, Inode};
use crate::base::prelude::*;
use crate::vfs::DirEntry;

impl Overlay<'_> {
    /// `of_stub` gives an upper file's status with the guest's owners. `open` is that of the lower
    /// file, where the host may have removed or replaced it since it was opened.
    pub fn stat_lower(
        &self,
        (path, open): (&[u8], Option<Stat>),
        is_directory: bool,
        of_stub: impl FnOnce(HostFd) -> Result<Stat>,
    ) -> Result<Stat> {
        let (inode, lower) =
            match self.find_as(path, open.map_or_else(|| self.layers.lower.stat(path), Ok))? {
                (Some(inode), lower) => (inode, lower),
                (None, lower) => return Ok(self.layers.as_shown(lower.ok_or(ENOENT)?)),
            };
        let stub = match is_directory && !inode.has(Flags::REMOVED) {
            true if lower.is_some() && !inode.has(Flags::HAS_STATUS) => None,
            true => self.upper_directory(path)?,
            false => inode.stub().map(|_| self.open_work(inode, libc::O_PATH)).transpose()?,
        };
        self.merge(inode, lower, stub.map(of_stub).transpose()?)
    }

    /// `stat` is an upper file's, with the guest's owners.
    pub fn stat_upper(&self, stat: Stat) -> Result<Stat> {
        match self.origin_of(&stat)? {
            Some(inode) => {
                self.merge(inode, optional(self.layers.lower.stat(&inode.path()))?, Some(stat))
            }
            // A device that has been opened is the host's own.
            None if stat.device != self.layers.upper_identity.0 => Ok(stat),
            None => {
                Ok(Stat { device: self.layers.device(), inode: upper_number(stat.inode), ..stat })
            }
        }
    }

    fn merge(&self, inode: Inode, lower: Option<Stat>, stub: Option<Stat>) -> Result<Stat> {
        let shown = if inode.has(Flags::HAS_STATUS) { stub.or(lower) } else { lower.or(stub) };
        let mut stat = shown.ok_or(ENOENT)?;
        let (lower_links, stub_links) = (lower.map(|it| it.links), stub.map(|it| it.links));
        if stat.is_directory() {
            stat.links = match (lower_links, stub_links) {
                _ if inode.has(Flags::REMOVED) => 0,
                (Some(lower @ 2..), Some(stub @ 2..)) => {
                    stub + (lower - 2).saturating_sub(inode.links_taken())
                }
                // Some file systems do not count a directory's links.
                (Some(_), Some(_)) => 1,
                _ => stat.links,
            };
        } else {
            // One link of a stub is in the work directory.
            stat.links = lower_links.unwrap_or(0).saturating_sub(inode.links_taken())
                + stub_links.unwrap_or(0).saturating_sub(1);
            if let Some(lower) = lower.filter(|_| !inode.has(Flags::HAS_CONTENT)) {
                (stat.size, stat.blocks) = (lower.size, lower.blocks);
            }
        }
        Ok(Stat { device: self.layers.device(), inode: inode.number(), ..stat })
    }

    /// The entries of a lower directory that the upper tree has not taken over.
    pub fn lower_children(&self, path: &[u8]) -> Result<Vec<DirEntry>> {
        let all = self.layers.lower.list(path);
        let has_stub = self.records.name(path)?.is_some();
        let all = if has_stub { optional(all)?.unwrap_or_default() } else { all? };
        let mut shown = Vec::with_capacity(all.len());
        for entry in all {
            if !has_stub || self.records.name(&below(path, &entry.name))?.is_none() {
                shown.push(DirEntry { inode: self.layers.listed_number(entry.inode), ..entry });
            }
        }
        Ok(shown)
    }

    /// Gives an upper directory's entries the guest's inode numbers.
    pub fn renumber(&self, entries: &mut [DirEntry]) -> Result<()> {
        for entry in entries {
            let origin = self.records.origin_of(entry.inode, entry.mode)?;
            entry.inode = origin.map_or(upper_number(entry.inode), Inode::number);
        }
        Ok(())
    }

    /// A lower directory's entries without `.` and `..`. `upper` lists its stub, if it has one.
    pub fn list_lower(
        &self,
        path: &[u8],
        upper: impl FnOnce(HostFd) -> Result<Vec<DirEntry>>,
    ) -> Result<Vec<DirEntry>> {
        // A name that is taken over meanwhile is then in both lists, and never in neither.
        let mut entries = self.lower_children(path)?;
        if self.records.name(path)?.is_none() {
            return Ok(entries);
        }
        let mut own = upper(self.upper_directory(path)?.ok_or(ENOENT)?)?;
        self.renumber(&mut own)?;
        for entry in own.into_iter().filter(|entry| !is_dots(&entry.name)) {
            if self.records.name(&below(path, &entry.name))?.is_some() {
                entries.push(entry);
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        entries.dedup_by(|a, b| a.name == b.name);
        Ok(entries)
    }
}
