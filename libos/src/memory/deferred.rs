//! Pages whose file gets its content only when they are first used.
//!
//! The host guards them until then, which no call that lists or protects mappings notices. A
//! subsystem knows each *source* by its number, and loads it. The module `paging` says when.

use core::ops::Range;

use super::flags::Advice;
use super::{AddressSpace, GuestPages};
use crate::base::prelude::*;

/// What a run of such pages shows.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deferred {
    pub source: u64,
    /// What turns an address into an offset in the source.
    shift: u64,
}

impl Deferred {
    pub fn offset_of(self, address: u64) -> u64 {
        address.wrapping_add(self.shift)
    }

    pub fn address_of(self, offset: u64) -> u64 {
        offset.wrapping_sub(self.shift)
    }
}

impl AddressSpace {
    /// A number that no other source has.
    pub fn new_source(&mut self) -> u64 {
        self.sources_made += 1;
        self.sources_made
    }

    /// Guards `pages`, which have just been mapped from `offset` in `source`. Linux can since 6.15,
    /// unless they are locked.
    pub fn defer(&mut self, pages: Range<u64>, source: u64, offset: u64) -> Result<()> {
        let guarded = GuestPages::new(pages.clone())?;
        guarded.advise(Advice::MADV_GUARD_INSTALL.0).inspect_err(|_| {
            let _ = guarded.advise(Advice::MADV_GUARD_REMOVE.0);
        })?;
        let shift = offset.wrapping_sub(pages.start);
        self.deferred.insert(pages, Deferred { source, shift });
        Ok(())
    }

    /// The runs that overlap `pages`, each of them whole.
    pub fn deferred_in(&self, pages: &Range<u64>) -> Vec<(Range<u64>, Deferred)> {
        self.deferred.overlapping(pages).map(|(run, it)| (run.clone(), *it)).collect()
    }

    pub fn has_deferred_from(&self, source: u64) -> bool {
        self.deferred.iter().any(|(_, it)| it.source == source)
    }

    /// Lets the guest at those of `pages` that still show `loaded`.
    pub fn reveal(&mut self, pages: &Range<u64>, loaded: Deferred) -> Result<()> {
        for (run, _) in self.deferred_in(pages).into_iter().filter(|(_, it)| *it == loaded) {
            let run = run.start.max(pages.start)..run.end.min(pages.end);
            GuestPages::new(run.clone())?.advise(Advice::MADV_GUARD_REMOVE.0)?;
            self.deferred.remove(run);
        }
        Ok(())
    }

    /// `pages` have been unmapped or replaced.
    #[inline]
    pub(super) fn forget_deferred(&mut self, pages: &Range<u64>) {
        if !self.deferred.is_empty() {
            self.deferred.remove(pages.clone());
        }
    }
}
