//! Guest memory as a value: how it travels to a fresh process in a copying fork or a snapshot.
//!
//! An image is a list of [`Region`]s and a file of pages. It holds only the pages that a process
//! has made its own, and none that is all zeros where zeros are what a new mapping gives.

mod capture;
mod lazy;
mod listing;
mod saved;

use alloc::collections::BTreeSet;
use core::ops::Range;

use sedge_pal::guest::Sink;

pub(crate) use self::capture::{PageWriter, add_page, backed_part, capture, own_pages};
pub(crate) use self::listing::{Mapping, Traits, mappings};
use super::{AddressSpace, GuestPages, MapFlags, Protection};
use crate::base::prelude::*;

/// Bytes that lie in the file of pages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Run {
    /// Where they belong: an address, or an offset in a file.
    pub start: u64,
    pub len: u64,
    /// Their offset in the file of pages.
    pub at: u64,
}

/// One mapping of the host's.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Region {
    range: Range<u64>,
    protection: Protection,
    traits: Traits,
    key: u8,
    /// The file that it maps, by an index that the image's user understands, and the offset.
    file: Option<(u32, u64)>,
    runs: Vec<Run>,
    /// Pages that `MADV_GUARD_INSTALL` has marked.
    guards: Vec<Range<u64>>,
}

impl Region {
    /// Whether it is clear of where the host has put Sedge this time.
    pub fn fits(&self) -> bool {
        GuestPages::new(self.range.clone()).is_ok()
    }

    /// The index of the file that it maps.
    pub fn file(&self) -> Option<u32> {
        self.file.map(|(index, _)| index)
    }

    pub fn can_write_file(&self) -> bool {
        self.traits.access_mode() == libc::O_RDWR
    }

    pub fn is_code(&self) -> bool {
        self.protection.contains(Protection::PROT_EXEC)
    }

    /// Whether a file's private pages could stand in for its own.
    ///
    /// Discarding a page of a file's mapping must bring back the file's, which it then would not.
    /// Nobody does that to the relocated data of `programs`, of which there may be a great deal.
    fn may_be_lazy(&self, programs: &BTreeSet<u32>) -> bool {
        self.file.is_none_or(|(index, _)| programs.contains(&index))
            && self.key == 0
            && !self.is_code()
            && !self.traits.intersects(
                Traits::GROWS_DOWN | Traits::WIPED_ON_FORK | Traits::GUARDED | Traits::LOCKED,
            )
    }

    fn flags(&self) -> u32 {
        let flags = [
            (Traits::SHARED, libc::MAP_SHARED),
            (Traits::GROWS_DOWN, libc::MAP_GROWSDOWN),
            (Traits::UNRESERVED, libc::MAP_NORESERVE),
        ];
        let set = flags.into_iter().filter(|&(has, _)| self.traits.contains(has));
        let private = if self.traits.contains(Traits::SHARED) { 0 } else { MapFlags::PRIVATE.0 };
        let anonymous = if self.file.is_some() { 0 } else { libc::MAP_ANONYMOUS };
        set.fold(anonymous, |all, (_, flag)| all | flag) as u32 | private
    }

    /// A run of `lazy` bytes or more is mapped, and a shorter one is read.
    fn load(&self, file: Option<(&HostFd, u64)>, pages: &HostFd, lazy: u64) -> Result<()> {
        let whole = GuestPages::new(self.range.clone())?;
        // A snapshot of state version 1 holds the pages that are to be wiped.
        if self.runs.is_empty() || self.traits.contains(Traits::WIPED_ON_FORK) {
            whole.map(self.protection.0, self.flags(), file)?;
        } else {
            // A reservation may be far larger than the host would promise to back.
            let is_reservation = !self.protection.contains(Protection::PROT_WRITE);
            let unreserved = if is_reservation { libc::MAP_NORESERVE as u32 } else { 0 };
            whole.map(Protection::READ_WRITE.0, self.flags() | unreserved, file)?;
            for run in &self.runs {
                if run.len < lazy {
                    read_run(pages, run)?;
                } else {
                    let flags = (libc::MAP_PRIVATE | libc::MAP_NORESERVE) as u32;
                    let part = GuestPages::new(run.start..run.start + run.len)?;
                    part.map(Protection::READ_WRITE.0, flags, Some((pages, run.at)))?;
                }
            }
            if self.protection != Protection::READ_WRITE {
                whole.protect(self.protection.0)?;
            }
        }
        if self.key != 0 {
            whole.protect_with_key(self.protection.0, self.key.into())?;
        }
        for guard in &self.guards {
            GuestPages::new(guard.clone())?.advise(super::flags::Advice::MADV_GUARD_INSTALL.0)?;
        }
        if self.traits.contains(Traits::LOCKED) {
            whole.lock(true)?;
            // Pages that cannot be read are locked all the same.
            let _ = (!self.traits.contains(Traits::LOCKED_ON_FAULT)).then(|| whole.lock(false));
        }
        self.traits.advise(&whole)
    }
}

fn read_run(pages: &HostFd, run: &Run) -> Result<()> {
    let mut done = 0;
    while done < run.len {
        let to = Sink::guest(GuestAddr(run.start + done), (run.len - done) as usize);
        match pages.read_at(to, (run.at + done) as i64)? {
            0 => return Err(EIO),
            len => done += len as u64,
        }
    }
    Ok(())
}

/// Such a run shows as anonymous in `/proc/PID/maps`, which a small program is spared.
const WORTH_MAPPING_OVER_A_FILE: u64 = 32 << 10;

/// Each run that is mapped costs two of the mappings that the host allows a process.
fn shortest_lazy_run(regions: &[Region]) -> u64 {
    const MOST: usize = 4096;
    const WORTH_MAPPING: u64 = 16 << 10;
    let mut lens: Vec<_> =
        regions.iter().flat_map(|region| &region.runs).map(|run| run.len).collect();
    lens.sort_unstable();
    // Runs of one length may be very many, so those as long as the cut-off are read.
    lens.iter().nth_back(MOST).map_or(0, |len| len + 1).max(WORTH_MAPPING)
}

impl AddressSpace {
    /// Fills a fresh process with the memory that this address space describes. `open` is given
    /// a file's index and the access mode that it needs. If `is_lazy`, `pages` will never change,
    /// and memory may map it.
    pub fn load_image(
        &mut self,
        regions: &[Region],
        pages: &HostFd,
        is_lazy: bool,
        mut open: impl FnMut(u32, i32) -> Result<HostFd>,
    ) -> Result<()> {
        self.allocate_keys()?;
        let shortest = if is_lazy { shortest_lazy_run(regions) } else { u64::MAX };
        let programs = regions.iter().filter(|it| it.is_code()).filter_map(Region::file).collect();
        // A program's or a library's regions follow each other.
        let mut last: Option<((u32, i32), HostFd)> = None;
        for region in regions {
            let lazy = match region.file {
                _ if !region.may_be_lazy(&programs) => u64::MAX,
                Some(_) => shortest.max(WORTH_MAPPING_OVER_A_FILE),
                None => shortest,
            };
            for run in region.runs.iter().filter(|run| run.len >= lazy) {
                let part =
                    region.file.map_or(region.range.clone(), |_| run.start..run.start + run.len);
                self.has_restored = true;
                self.update(&part, |area| area.is_restored = true);
            }
            let Some((index, offset)) = region.file else {
                region.load(None, pages, lazy)?;
                continue;
            };
            let wanted = (index, region.traits.access_mode());
            let file = match last.take().filter(|(opened, _)| *opened == wanted) {
                Some((_, file)) => file,
                None => open(index, wanted.1)?,
            };
            self.hold_source(&file)?;
            match region.load(Some((&file, offset)), pages, lazy) {
                // The file may lie on a `noexec` mount.
                Err(EPERM | EACCES) if region.protection.contains(Protection::PROT_EXEC) => {
                    let protection = region.protection - Protection::PROT_EXEC;
                    let plain = Region { protection, ..region.clone() };
                    plain.load(Some((&file, offset)), pages, lazy)?;
                    self.protect_refused(&region.range, region.protection)?;
                }
                result => result?,
            }
            last = Some((wanted, file));
        }
        self.renew_vdso()
    }
}
