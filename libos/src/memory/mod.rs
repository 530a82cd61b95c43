//! The guest's address space: what is mapped where, and where new mappings go.
//!
//! The host knows the rest (files, offsets, dirty pages), and `/proc` and a copying fork ask it.
//! Its lock comes before every other.

pub(crate) mod aio;
mod attachments;
pub(crate) mod barrier;
pub(crate) mod copies;
pub(crate) mod deferred;
pub(crate) mod flags;
mod gaps;
pub(crate) mod image;
pub(crate) mod keys;
pub(crate) mod limits;
pub(crate) mod mlock;
pub(crate) mod noexec;
pub(crate) mod patch;
mod placement;
pub(crate) mod remap;
mod seals;
pub(crate) mod seeds;
mod sizes;
mod sources;
pub(crate) mod state;
mod vdso;

use core::ops::{Deref, DerefMut, Range};

use rangemap::RangeMap;
use sedge_pal::memory::heap::SharedHeap;
pub(crate) use sedge_pal::memory::{GuestPages, PAGE, USER_END};
use sedge_pal::sync::MutexGuard;
use smallvec::SmallVec;
use x86_64::{align_down, align_up};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::flags::{MapFlags, Protection};
use self::gaps::Gaps;
use self::patch::Patches;
pub(crate) use self::placement::{Layout, Placement, random_pages};
pub(crate) use self::sizes::Sizes;
use crate::base::instance::Instance;
use crate::base::prelude::*;
use crate::base::span::Span;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Content {
    Anonymous,
    File,
    Heap,
    Stack,
    Vdso,
    /// Sedge's own. To the guest these pages are not mapped.
    Trampolines,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Area {
    pub content: Content,
    pub protection: Protection,
    pub is_shared: bool,
    /// The host extends it downwards on its own; see [`AddressSpace::settle`].
    pub grows_down: bool,
    pub is_left_out_of_fork: bool,
    /// The host may map parts of it from a snapshot.
    pub is_restored: bool,
    pub is_sealed: bool,
}

impl Area {
    fn is_shared_and_writable(&self) -> bool {
        self.is_shared && self.protection.contains(Protection::PROT_WRITE)
    }
}

pub(crate) fn page_floor(address: u64) -> u64 {
    align_down(address, PAGE)
}

/// Lengths beyond the address space give `ENOMEM`.
pub(crate) fn page_ceiling(len: u64) -> Result<u64> {
    if len > USER_END { Err(ENOMEM) } else { Ok(align_up(len, PAGE)) }
}

/// The pages that hold `len` bytes from `start`, which must be aligned.
pub(crate) fn page_range(start: GuestAddr, len: u64) -> Result<Range<u64>> {
    if !start.0.is_multiple_of(PAGE) {
        return Err(EINVAL);
    }
    Ok(start.0..start.0.checked_add(page_ceiling(len)?).ok_or(ENOMEM)?)
}

/// What Sedge's own memory leaves of `ranges`.
fn unreserved(ranges: impl Iterator<Item = Range<u64>>) -> Gaps {
    let mut gaps = Gaps::default();
    ranges.for_each(|range| gaps.insert(range));
    pal::memory::reserved().into_iter().for_each(|reserved| gaps.remove(reserved));
    gaps
}

/// An address space, which a vfork child has in common with its parent.
pub(crate) struct Memory(Mutex<AddressSpace>);

pub(crate) struct MemoryGuard<'a>(MutexGuard<'a, AddressSpace>, #[expect(dead_code)] SharedHeap);

impl Memory {
    pub fn new(mut space: AddressSpace) -> Self {
        space.publish();
        Self(Mutex::new(space))
    }

    /// The address of its [`MemoryInfo`].
    pub fn info_address(&self) -> u64 {
        (self.0.data_ptr() as usize + core::mem::offset_of!(AddressSpace, info)) as u64
    }

    #[inline]
    pub fn lock(&self) -> MemoryGuard<'_> {
        MemoryGuard(self.0.lock(), SharedHeap::enter())
    }

    pub fn try_lock(&self) -> Option<MemoryGuard<'_>> {
        Some(MemoryGuard(self.0.try_lock()?, SharedHeap::enter()))
    }
}

impl Drop for MemoryGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.publish();
    }
}

impl Deref for MemoryGuard<'_> {
    type Target = AddressSpace;

    fn deref(&self) -> &AddressSpace {
        &self.0
    }
}

impl DerefMut for MemoryGuard<'_> {
    fn deref_mut(&mut self) -> &mut AddressSpace {
        &mut self.0
    }
}

/// `RangeMap` itself panics on an empty range, which a damaged checkpoint may hold.
fn read_ranges<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Clone + Eq>(
    from: D,
) -> core::result::Result<RangeMap<u64, T>, D::Error> {
    let checked = |((start, end), area)| {
        (start < end).then_some((start..end, area)).ok_or_else(|| serde::de::Error::custom("empty"))
    };
    Vec::<((u64, u64), T)>::deserialize(from)?.into_iter().map(checked).collect()
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AddressSpace {
    #[serde(deserialize_with = "read_ranges")]
    pub areas: RangeMap<u64, Area>,
    /// What is neither an area nor reserved. Neighbouring mappings leave no gap, so it is short.
    #[serde(skip)]
    free: Gaps,
    pub layout: Layout,
    /// From where `brk` began to where it is.
    pub heap: Range<u64>,
    pub patches: Patches,
    pub attachments: attachments::Attachments,
    /// Whether any area has ever been a restored one.
    has_restored: bool,
    /// The same for a sealed one, and for one that is shared and writable.
    has_seals: bool,
    has_shared: bool,
    /// Whether a device has ever been mapped. Only the host's own fork can pass that on.
    pub has_device_mappings: bool,
    #[serde(skip)]
    sizes: Sizes,
    /// Only if forks copy memory.
    #[serde(skip)]
    pub sources: Option<sources::Sources>,
    /// Says which files are the instance's own; see [`noexec`].
    #[serde(skip)]
    pub instance: Option<&'static Instance>,
    /// What `mlockall` asked for, which a child does not inherit.
    #[serde(skip)]
    pub locks: mlock::LockAllFlags,
    /// A child does not inherit them either.
    #[serde(skip)]
    contexts: aio::Contexts,
    /// The protection keys that are allocated, one bit each.
    keys: u16,
    /// The `membarrier` registrations.
    pub barriers: u32,
    pub read_implies_execute: bool,
    #[serde(skip)]
    pub info: MemoryInfo,
    pub seeds: seeds::Seeds,
    #[serde(deserialize_with = "read_ranges")]
    deferred: RangeMap<u64, deferred::Deferred>,
    sources_made: u64,
}

impl AddressSpace {
    #[inline]
    fn publish(&mut self) {
        self.info = MemoryInfo {
            heap: (&self.heap).into(),
            pools: Span::of(&self.patches.pools),
            has_shared: self.has_shared.into(),
            has_deferred: (!self.deferred.is_empty()).into(),
            sizes: self.sizes,
        };
    }

    /// Notes a mapping that the host has just made.
    pub fn record(&mut self, range: Range<u64>, area: Area) {
        self.patches.forget(&range);
        self.attachments.forget(&range);
        self.forget_deferred(&range);
        self.free.remove(range.clone());
        self.insert(range, area);
    }

    #[inline]
    fn insert(&mut self, range: Range<u64>, area: Area) {
        self.discount(&range);
        self.sizes.add((range.end - range.start) as i64, &area);
        self.has_shared |= area.is_shared_and_writable();
        self.areas.insert(range, area);
    }

    /// Notes that the host has just unmapped `range`, which is not reserved.
    fn forget(&mut self, range: Range<u64>) {
        self.patches.forget(&range);
        self.attachments.forget(&range);
        self.forget_deferred(&range);
        self.discount(&range);
        self.areas.remove(range.clone());
        self.free.insert(range);
    }

    /// The areas in `range`, cut to it.
    pub fn areas_in(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &Area)> {
        let Range { start, end } = *range;
        let overlapping = self.areas.overlapping(start..end);
        overlapping.map(move |(whole, area)| (whole.start.max(start)..whole.end.min(end), area))
    }

    /// Applies `change` to the areas in `range`.
    pub fn update(&mut self, range: &Range<u64>, change: impl Fn(&mut Area)) {
        let areas = self.areas_in(range).map(|(range, area)| (range, area.clone()));
        for (range, mut area) in areas.collect::<SmallVec<[_; 4]>>() {
            change(&mut area);
            self.insert(range, area);
        }
    }

    /// Learns how far the host has grown any stack into `range`.
    pub fn settle(&mut self, range: &Range<u64>) {
        let is_stack =
            |gap: &Range<u64>| self.areas.get(&gap.end).is_some_and(|area| area.grows_down);
        let gaps: Vec<_> = self.free.overlapping(range).filter(is_stack).collect();
        for gap in gaps {
            let is_mapped =
                |start| GuestPages::new(start..gap.end).and_then(|pages| pages.sync(0)).is_ok();
            let (mut low, mut high, mut step) = (gap.start, gap.end, PAGE);
            while low < high {
                let probe = high - step.min(page_floor((high - low) / 2).max(PAGE));
                if is_mapped(probe) {
                    (high, step) = (probe, step * 2);
                } else {
                    low = probe + PAGE;
                }
            }
            if let Some(area) = self.areas.get(&gap.end).filter(|_| high < gap.end) {
                self.record(high..gap.end, area.clone());
            }
        }
    }

    /// The runs of pages in `range` that the guest has mapped.
    pub fn mapped_runs(&mut self, range: &Range<u64>) -> SmallVec<[Range<u64>; 2]> {
        let runs = self.recorded_runs(range);
        // Only a hole can hide a stack's growth.
        if range.is_empty() || runs.first() == Some(range) {
            return runs;
        }
        self.settle(range);
        self.recorded_runs(range)
    }

    fn recorded_runs(&self, range: &Range<u64>) -> SmallVec<[Range<u64>; 2]> {
        let mut runs = SmallVec::<[Range<u64>; 2]>::new();
        if range.is_empty() {
            return runs;
        }
        for (range, _) in
            self.areas_in(range).filter(|(_, area)| area.content != Content::Trampolines)
        {
            match runs.last_mut() {
                Some(run) if run.end == range.start => run.end = range.end,
                _ => runs.push(range),
            }
        }
        runs
    }

    /// Makes a mapping and returns its address. `len` is a whole number of pages, and not zero.
    pub fn map(
        &mut self,
        placement: Placement,
        len: u64,
        protection: Protection,
        flags: MapFlags,
        content: Content,
        file: Option<(&HostFd, u64)>,
    ) -> Result<u64> {
        let placing = MapFlags::MAP_FIXED | MapFlags::MAP_FIXED_NOREPLACE | MapFlags::MAP_32BIT;
        let start = self.place(placement, len)?;
        let range = start..start + len;
        let zeros = match self.sources {
            Some(_) => self.prepare_source(flags, len, file.map(|(file, _)| file))?,
            None => None,
        };
        let (flags, file) = match &zeros {
            Some(zeros) => (flags - MapFlags::MAP_ANONYMOUS, Some((zeros, 0))),
            None => (flags, file),
        };
        let (flags, granted) = (flags - placing, self.granted(protection));
        let protection = match (GuestPages::new(range.clone())?.map(granted.0, flags.0, file), file)
        {
            (Err(EPERM), Some(file)) => self.map_refused(&range, protection, flags, file)?,
            (result, _) => result.map(|()| granted)?,
        };
        let grows_down = flags.contains(MapFlags::MAP_GROWSDOWN);
        let (protection, is_shared) = (protection.access(), flags.is_shared());
        self.record(
            range,
            Area {
                content,
                protection,
                is_shared,
                grows_down,
                is_left_out_of_fork: false,
                is_restored: false,
                is_sealed: false,
            },
        );
        self.lock_if_asked(start..start + len, content).map(|()| start)
    }

    /// What the guest gets when it asks for `protection`, under its personality.
    #[inline]
    pub fn granted(&self, protection: Protection) -> Protection {
        let executes = self.read_implies_execute && protection.contains(Protection::PROT_READ);
        if executes { protection | Protection::PROT_EXEC } else { protection }
    }

    /// Makes a private mapping of zeros.
    pub fn map_zeros(
        &mut self,
        placement: Placement,
        len: u64,
        protection: Protection,
        content: Content,
    ) -> Result<u64> {
        self.map(
            placement,
            len,
            protection,
            MapFlags::PRIVATE | MapFlags::MAP_ANONYMOUS,
            content,
            None,
        )
    }

    pub fn unmap(&mut self, range: &Range<u64>) -> Result<()> {
        self.check_unsealed(range)?;
        let frees_source =
            self.sources.is_some() && self.areas_in(range).any(|(_, area)| area.is_shared);
        for run in self.mapped_runs(range) {
            GuestPages::new(run.clone())?.unmap()?;
            self.forget(run);
        }
        if let Some(sources) = self.sources.as_mut().filter(|_| frees_source) {
            sources.prune();
        }
        Ok(())
    }

    /// Changes the pages up to the first hole, as Linux does, and gives `ENOMEM` if there is one.
    pub fn protect(&mut self, range: &Range<u64>, asked: Protection) -> Result<()> {
        let mut protection = self.granted(asked);
        let runs = self.mapped_runs(range);
        let mut run = runs.first().filter(|run| run.start == range.start).ok_or(ENOMEM)?.clone();
        let pages = GuestPages::new(run.clone())?;
        if protection.contains(Protection::PROT_GROWSDOWN) {
            self.settle(&(0..run.start));
            run.start =
                self.areas.get_key_value(&run.start).map_or(run.start, |(area, _)| area.start);
        }
        if protection.contains(Protection::PROT_WRITE) {
            self.unpatch(&run);
        }
        let mut result = pages.protect(protection.0);
        // The snapshot lies on a `noexec` mount.
        if result == Err(EACCES) && self.has_restored {
            result = self.make_anonymous(&run).and_then(|()| pages.protect(protection.0));
        }
        if result == Err(EACCES) {
            result = self.protect_refused(&run, protection);
        }
        match result {
            // The personality implies execution only where that is allowed.
            Err(EACCES) if protection != asked => {
                protection = asked;
                pages.protect(asked.0)?
            }
            result => result?,
        }
        self.update(&run, |area| area.protection = protection.access());
        if run.end < range.end { Err(ENOMEM) } else { Ok(()) }
    }

    /// Unmaps everything, for a new program.
    pub fn clear(&mut self) {
        self.destroy_contexts();
        self.free_keys();
        let all = 0..USER_END;
        for range in unreserved(core::iter::once(all.clone())).overlapping(&all) {
            let _ = GuestPages::new(range).and_then(|pages| pages.unmap());
        }
    }
}

/// What other processes read of it.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct MemoryInfo {
    pub heap: Span,
    /// The list of the addresses of the pools of trampolines.
    pub pools: Span,
    /// Not zero once an area has been shared and writable.
    pub has_shared: u64,
    /// Not zero while it has [`deferred`] pages.
    pub has_deferred: u64,
    pub sizes: Sizes,
}
