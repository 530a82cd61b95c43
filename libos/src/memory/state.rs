//! What fork, `execve` and snapshots do to the memory map.
//!
//! It is no [`crate::base::state::State`], since a vfork child shares it, `execve` drops it, and a
//! checkpoint borrows it under its lock.

use rangemap::RangeMap;

use super::patch::Patches;
use super::seeds::Seeds;
use super::{AddressSpace, Area, Content, Layout, Protection, Sizes, USER_END, unreserved};
use crate::base::config::ForkMemory;
use crate::base::instance::Instance;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, refuse};

/// In a stored area's protection, of which only the lowest three bits are Linux's.
const SEALED: u32 = 1 << 31;

impl AddressSpace {
    /// Completes an address space that is new, or has come out of a checkpoint.
    pub fn rebuild(&mut self, instance: &'static Instance) {
        let config = &instance.config;
        self.sources = (config.fork_memory == ForkMemory::Copy || config.shows_shared_memory)
            .then(Default::default);
        (self.instance, self.sizes) = (Some(instance), Sizes::of(self.areas.iter()));
        self.free = unreserved(self.areas.gaps(&(0..USER_END)));
    }

    /// Forgets what the host has left out of a forked child.
    pub fn forked(&mut self) {
        (self.locks, self.contexts, self.patches.tracees) = Default::default();
        let left_out = self.areas.iter().filter(|(_, area)| area.is_left_out_of_fork);
        for range in left_out.map(|(range, _)| range.clone()).collect::<Vec<_>>() {
            self.forget(range);
        }
    }

    pub fn save(&self) -> schema::AddressSpace {
        let Layout { stack_top, mappings_top, program } = self.layout;
        let areas = self.areas.iter().map(|(range, area)| ((range.start, range.end), area.save()));
        schema::AddressSpace {
            areas: areas.collect(),
            layout: schema::MemoryLayout { stack_top, mappings_top, program },
            heap: self.heap.clone(),
            patches: self.patches.save(),
            has_restored: self.has_restored,
            keys: self.keys,
            barriers: self.barriers,
            read_implies_execute: self.read_implies_execute,
            seeds: self.seeds.save(),
        }
    }

    pub fn load(saved: schema::AddressSpace) -> Outcome<Self> {
        let schema::MemoryLayout { stack_top, mappings_top, program } = saved.layout;
        let area = |((start, end), area)| (start < end).then(|| (start..end, Area::load(area)));
        let Some(areas) = saved.areas.into_iter().map(area).collect::<Option<RangeMap<_, _>>>()
        else {
            return refuse("its memory map is damaged");
        };
        Ok(Self {
            has_seals: areas.iter().any(|(_, area)| area.is_sealed),
            has_shared: areas.iter().any(|(_, area)| area.is_shared_and_writable()),
            areas,
            layout: Layout { stack_top, mappings_top, program },
            heap: saved.heap,
            patches: Patches::load(saved.patches),
            has_restored: saved.has_restored,
            keys: saved.keys,
            barriers: saved.barriers,
            read_implies_execute: saved.read_implies_execute,
            seeds: Seeds::load(saved.seeds),
            ..Self::default()
        })
    }
}

impl Area {
    fn save(&self) -> schema::Area {
        let Self {
            content,
            protection,
            is_shared,
            grows_down,
            is_left_out_of_fork,
            is_restored,
            is_sealed,
        } = *self;
        let content = match content {
            Content::Anonymous => schema::Content::Anonymous,
            Content::File => schema::Content::File,
            Content::Heap => schema::Content::Heap,
            Content::Stack => schema::Content::Stack,
            Content::Vdso => schema::Content::Vdso,
            Content::Trampolines => schema::Content::Trampolines,
        };
        let protection = schema::Protection(protection.0 | if is_sealed { SEALED } else { 0 });
        schema::Area {
            content,
            protection,
            is_shared,
            grows_down,
            is_left_out_of_fork,
            is_restored,
        }
    }

    fn load(saved: schema::Area) -> Self {
        let schema::Area {
            content,
            protection,
            is_shared,
            grows_down,
            is_left_out_of_fork,
            is_restored,
        } = saved;
        let content = match content {
            schema::Content::Anonymous => Content::Anonymous,
            schema::Content::File => Content::File,
            schema::Content::Heap => Content::Heap,
            schema::Content::Stack => Content::Stack,
            schema::Content::Vdso => Content::Vdso,
            schema::Content::Trampolines => Content::Trampolines,
        };
        let (protection, is_sealed) =
            (Protection(protection.0 & !SEALED), protection.0 & SEALED != 0);
        Self {
            content,
            protection,
            is_shared,
            grows_down,
            is_left_out_of_fork,
            is_restored,
            is_sealed,
        }
    }
}

#[cfg(test)]
mod tests {
    use core::ops::Range;

    use super::super::PAGE;
    use super::*;

    /// Far from anything that the test's own process has mapped.
    const BASE: u64 = 1 << 32;

    fn pages(first: u64, end: u64) -> Range<u64> {
        BASE + first * PAGE..BASE + end * PAGE
    }

    fn area(content: Content) -> Area {
        let (protection, no) = (Protection::READ_WRITE, false);
        Area {
            content,
            protection,
            is_shared: no,
            grows_down: no,
            is_left_out_of_fork: no,
            is_restored: no,
            is_sealed: no,
        }
    }

    fn sample() -> AddressSpace {
        let mut space = AddressSpace::default();
        space.record(pages(0, 2), area(Content::File));
        space.record(pages(2, 4), area(Content::Anonymous));
        space.record(pages(4, 5), area(Content::Trampolines));
        space.record(pages(5, 6), area(Content::Heap));
        space
    }

    #[test]
    fn neighbours_make_one_run_and_trampolines_a_hole() {
        assert_eq!(sample().recorded_runs(&pages(1, 9))[..], [pages(1, 4), pages(5, 6)]);
    }

    #[test]
    fn a_change_splits_an_area_and_its_reversal_joins_it() {
        let mut space = sample();
        space.update(&pages(1, 3), |area| area.protection = Protection::PROT_READ);
        assert_eq!(space.areas.len(), 6);
        space.update(&pages(0, 4), |area| area.protection = Protection::READ_WRITE);
        assert!(space.areas == sample().areas);
    }

    #[test]
    fn the_counts_follow_each_change() {
        let mut space = sample();
        space.update(&pages(1, 3), |area| area.protection = Protection::READ_EXECUTE);
        space.record(pages(3, 5), Area { grows_down: true, ..area(Content::Stack) });
        space.forget(pages(0, 2));
        assert_eq!(space.sizes, Sizes { total: 4 * PAGE, data: PAGE, stack: 2 * PAGE, code: PAGE });
        assert_eq!(space.sizes, Sizes::of(space.areas.iter()));
    }

    #[test]
    fn a_child_forgets_what_is_left_out_of_a_fork() {
        let mut space = sample();
        space.update(&pages(1, 3), |area| area.is_left_out_of_fork = true);
        space.forked();
        assert_eq!(space.recorded_runs(&pages(0, 4))[..], [pages(0, 1), pages(3, 4)]);
    }

    #[test]
    fn a_map_comes_out_of_a_snapshot_as_it_went_in() {
        let mut space = sample();
        space.seal(&pages(1, 3)).unwrap();
        let loaded = AddressSpace::load(space.save()).unwrap();
        assert!(loaded.areas == space.areas);
        assert_eq!(loaded.check_unsealed(&pages(2, 4)), Err(EPERM));
        let mut damaged = sample().save();
        damaged.areas[0].0 = (BASE, BASE);
        assert!(AddressSpace::load(damaged).is_err());
    }
}
