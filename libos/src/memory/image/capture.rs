//! Takes an image of this process's memory.

use core::ops::Range;

use sedge_pal::cpu::ExtendedState;
use sedge_pal::guest::Sink;
use sedge_pal::system::procfs::Source;
use zerocopy::IntoBytes;

use super::{Mapping, Region, Run, Traits};
use crate::base::prelude::*;
use crate::memory::{AddressSpace, Content, GuestPages, PAGE, Protection, page_floor};

const CHUNK: usize = 256 << 10;

/// Appends pages to an image's file.
pub(crate) struct PageWriter<'a> {
    /// How long the file is so far.
    pub len: u64,
    append: &'a dyn Fn(&[u8]) -> Result<()>,
    buffer: Vec<u8>,
}

pub(crate) fn is_zero(page: &[u8]) -> bool {
    page.as_chunks().0.iter().all(|&word| u128::from_ne_bytes(word) == 0)
}

impl<'a> PageWriter<'a> {
    pub fn new(len: u64, append: &'a dyn Fn(&[u8]) -> Result<()>) -> Self {
        Self { len, append, buffer: vec![0; CHUNK] }
    }

    /// Stores the whole pages of `range`, which `read` fetches piece by piece.
    pub fn store(
        &mut self,
        range: Range<u64>,
        keeps_zeros: bool,
        runs: &mut Vec<Run>,
        read: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        for mut start in range.clone().step_by(CHUNK) {
            let chunk = &mut self.buffer[..CHUNK.min((range.end - start) as usize)];
            read(start, chunk)?;
            let is_kept = |page| keeps_zeros || !is_zero(page);
            let kept: Vec<bool> = chunk.chunks(PAGE as usize).map(is_kept).collect();
            let mut rest = &chunk[..];
            for alike in kept.chunk_by(|one, next| one == next) {
                let (pages, len);
                (pages, rest) = rest.split_at(alike.len() * PAGE as usize);
                len = pages.len() as u64;
                if alike[0] {
                    (self.append)(pages)?;
                    let goes_on = |run: &&mut Run| {
                        (run.start + run.len, run.at + run.len) == (start, self.len)
                    };
                    match runs.last_mut().filter(goes_on) {
                        Some(run) => run.len += len,
                        None => runs.push(Run { start, len, at: self.len }),
                    }
                    self.len += len;
                }
                start += len;
            }
        }
        Ok(())
    }

    /// Stores these parts of a mapping, whatever its protection.
    pub fn store_memory(
        &mut self,
        mapping: &Mapping,
        parts: &[Range<u64>],
        keeps_zeros: bool,
    ) -> Result<Vec<Run>> {
        // A page beyond the end of its file cannot be read, and holds nothing.
        let read = |start: u64, to: &mut [u8]| {
            if pal::guest::read(GuestAddr(start), to).is_err() {
                for (start, page) in (start..).step_by(PAGE as usize).zip(to.chunks_mut(PAGE as _))
                {
                    page.fill(0);
                    let _ = pal::guest::read(GuestAddr(start), page);
                }
            }
            Ok(())
        };
        let mut runs = Vec::new();
        if !parts.is_empty() {
            let store = |part: &Range<u64>| self.store(part.clone(), keeps_zeros, &mut runs, read);
            while_readable(mapping, || parts.iter().try_for_each(store))??;
        }
        Ok(runs)
    }
}

fn while_readable<T>(mapping: &Mapping, work: impl FnOnce() -> T) -> Result<T> {
    if mapping.protection.intersects(Protection::READ_WRITE) {
        return Ok(work());
    }
    let whole = GuestPages::new(mapping.range.clone())?;
    whole.protect((mapping.protection | Protection::PROT_READ).0)?;
    let result = work();
    whole.protect(mapping.protection.0).map(|()| result)
}

/// The part of a mapping that does not lie beyond the end of its file.
pub(crate) fn backed_part(mapping: &Mapping) -> Result<Range<u64>> {
    let is_backed = |page| pal::guest::read(GuestAddr(page), &mut [0_u8]).is_ok();
    while_readable(mapping, || {
        // The end is between these. Reading a page may allocate it, so the likely one comes first.
        let (mut low, mut high) = (mapping.range.start, mapping.range.end);
        let mut probe = high - PAGE;
        while low < high {
            (low, high) = if is_backed(probe) { (probe + PAGE, high) } else { (low, probe) };
            probe = page_floor(low.midpoint(high));
        }
        mapping.range.start..low
    })
}

/// The pages of a mapping that are not its file's.
pub(crate) fn own_pages(mapping: &Mapping) -> Result<Vec<Range<u64>>> {
    survey(&Source::PageMap.open(libc::O_RDONLY)?, &mapping.range).map(|[own, _]| own)
}

/// Adds the page at `start` to ranges that all lie below it.
pub(crate) fn add_page(ranges: &mut Vec<Range<u64>>, start: u64) {
    match ranges.last_mut().filter(|last| last.end == start) {
        Some(last) => last.end += PAGE,
        None => ranges.push(start..start + PAGE),
    }
}

/// The pages of `range` that are the process's own, and those that are guards.
fn survey(page_map: &HostFd, range: &Range<u64>) -> Result<[Vec<Range<u64>>; 2]> {
    const PRESENT_OR_SWAPPED: u64 = 3 << 62;
    const OF_A_FILE: u64 = 1 << 61;
    const GUARD: u64 = 1 << 58;
    let [mut own, mut guards] = [Vec::new(), Vec::new()];
    let mut entries = vec![0u64; ((range.end - range.start) / PAGE).min(8192) as usize];
    let mut start = range.start;
    while start < range.end {
        let len = page_map.read_at(Sink::own(entries.as_mut_bytes()), (start / PAGE * 8) as i64)?;
        if len == 0 {
            return Err(EIO);
        }
        for &entry in &entries[..(len / 8).min(((range.end - start) / PAGE) as usize)] {
            if entry & GUARD != 0 {
                add_page(&mut guards, start);
            } else if entry & PRESENT_OR_SWAPPED != 0 && entry & OF_A_FILE == 0 {
                add_page(&mut own, start);
            }
            start += PAGE;
        }
    }
    Ok([own, guards])
}

/// Describes `mappings` and writes their pages.
///
/// `file_of` gives the index of a mapping's file. It may answer `None` for a private mapping whose
/// file cannot be opened again, which then travels whole.
pub(crate) fn capture<E: From<Errno>>(
    space: &AddressSpace,
    mappings: &[Mapping],
    pages: &mut PageWriter<'_>,
    mut file_of: impl FnMut(&Mapping, &mut PageWriter<'_>) -> core::result::Result<Option<u32>, E>,
) -> core::result::Result<Vec<Region>, E> {
    let page_map = Source::PageMap.open(libc::O_RDONLY)?;
    let mut region = |mapping: &Mapping| {
        let Mapping { ref range, protection, traits, key, .. } = *mapping;
        let is_shared = traits.contains(Traits::SHARED);
        let has_host_file = mapping.identity.1 != 0 && (is_shared || mapping.name != b"/dev/zero");
        let is_of_file = has_host_file
            && space
                .areas
                .get(&range.start)
                .is_some_and(|area| area.content == Content::File && !area.is_restored);
        let file = if is_shared || is_of_file { file_of(mapping, pages)? } else { None };
        let [mut own, guards] = match mapping.has_own_pages || traits.contains(Traits::GUARDED) {
            true => survey(&page_map, range)?,
            false => Default::default(),
        };
        if is_shared {
            own.clear();
        } else if has_host_file && file.is_none() {
            own = vec![range.clone()];
        }
        let runs = pages.store_memory(mapping, &own, file.is_some())?;
        let file = file.map(|index| (index, mapping.offset));
        Ok(Region { range: range.clone(), protection, traits, key, file, runs, guards })
    };
    // The initial state lets this thread read pages of every protection key.
    let state = ExtendedState::save();
    ExtendedState::initial().load()?;
    let regions = mappings.iter().map(&mut region).collect();
    state.load()?;
    regions
}
