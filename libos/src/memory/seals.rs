//! `mseal`. The host is not told, since the LibOS must still patch, save and replace the pages.

use core::ops::Range;

use super::flags::Advice;
use super::{AddressSpace, Area, Content, Protection};
use crate::base::prelude::*;

impl AddressSpace {
    /// A hole in `range` leaves all of it as it was.
    pub fn seal(&mut self, range: &Range<u64>) -> Result<()> {
        if self.mapped_runs(range).first() != Some(range) {
            return Err(ENOMEM);
        }
        self.has_seals = true;
        self.update(range, |area| area.is_sealed = true);
        Ok(())
    }

    #[inline]
    fn check_seals(&self, range: &Range<u64>, forbids: impl Fn(&Area) -> bool) -> Result<()> {
        let is_sealed = |(_, area): (_, &Area)| area.is_sealed && forbids(area);
        if self.has_seals && !range.is_empty() && self.areas_in(range).any(is_sealed) {
            return Err(EPERM.because("the pages are sealed"));
        }
        Ok(())
    }

    #[inline]
    pub fn check_unsealed(&self, range: &Range<u64>) -> Result<()> {
        self.check_seals(range, |_| true)
    }

    /// A seal keeps the content of anonymous pages that cannot be written.
    #[inline]
    pub fn check_advice(&self, range: &Range<u64>, advice: Advice) -> Result<()> {
        const DISCARDING: [Advice; 7] = [
            Advice::MADV_FREE,
            Advice::MADV_DONTNEED,
            Advice::MADV_DONTNEED_LOCKED,
            Advice::MADV_REMOVE,
            Advice::MADV_DONTFORK,
            Advice::MADV_WIPEONFORK,
            Advice::MADV_GUARD_INSTALL,
        ];
        self.check_seals(range, |area| {
            DISCARDING.contains(&advice)
                && area.content != Content::File
                && !area.is_shared
                && !area.protection.contains(Protection::PROT_WRITE)
        })
    }
}
