//! `RLIMIT_AS` and `RLIMIT_DATA`, which count the guest's areas and none of Sedge's memory.

use core::ops::Range;

use super::{AddressSpace, Area, Content, MapFlags, Placement, Protection};
use crate::base::prelude::*;

/// In bytes: all the mappings, and the private writable ones that are no stack.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub total: u64,
    pub data: u64,
    /// No stack has been let grow longer than this.
    pub stack: u64,
}

impl Limits {
    #[inline(always)]
    fn are_none(self) -> bool {
        self.total & self.data == u64::MAX
    }
}

/// Whether a new mapping counts against `RLIMIT_DATA`.
#[inline]
pub(crate) fn is_data(protection: Protection, flags: MapFlags) -> bool {
    protection.contains(Protection::PROT_WRITE)
        && !flags.is_shared()
        && !flags.contains(MapFlags::MAP_GROWSDOWN)
}

impl Area {
    fn would_be_data(&self) -> bool {
        !self.is_shared && !self.grows_down
    }

    #[inline]
    pub fn is_data(&self) -> bool {
        self.protection.contains(Protection::PROT_WRITE) && self.would_be_data()
    }
}

impl AddressSpace {
    /// The bytes in `range` of the guest's areas that `counts` picks.
    fn bytes_in(&self, range: &Range<u64>, counts: impl Fn(&Area) -> bool) -> u64 {
        let areas = self.areas_in(range).filter(|(_, area)| area.content != Content::Trampolines);
        areas.filter(|(_, area)| counts(area)).map(|(range, _)| range.end - range.start).sum()
    }

    /// Linux's `may_expand_vm`. Only a count that grows is held to its limit.
    #[cold]
    fn check_growth(
        &mut self,
        limits: Limits,
        total: Option<u64>,
        data: Option<u64>,
    ) -> Result<()> {
        // Only the host knows how far the stack has grown, which matters only near the limit.
        let at_most =
            |more: u64| self.sizes.total.saturating_add(more).saturating_add(limits.stack);
        if total.is_some_and(|more| at_most(more) > limits.total) {
            self.settled_sizes();
        }
        let check = |used: u64, more: Option<u64>, limit, name| match more {
            Some(more) if used.saturating_add(more) > limit => {
                Err(ENOMEM.because(format_args!("it would exceed {name}")))
            }
            _ => Ok(()),
        };
        check(self.sizes.total, total, limits.total, "RLIMIT_AS")?;
        check(self.sizes.data, data, limits.data, "RLIMIT_DATA")
    }

    /// Refuses a guest's new mapping that would exceed a limit, or take the place of a sealed one.
    #[inline]
    pub fn admit(
        &mut self,
        limits: Limits,
        placement: Placement,
        len: u64,
        is_data: bool,
    ) -> Result<()> {
        let replaced = match placement {
            Placement::Replacing(start) => start..start.saturating_add(len),
            _ => 0..0,
        };
        if !limits.are_none() {
            let more = len.saturating_sub(self.bytes_in(&replaced, |_| true));
            self.check_growth(limits, Some(more), is_data.then_some(more))?;
        }
        self.check_unsealed(&replaced)
    }

    /// [`Self::protect`] for the guest, whose pages may become data.
    #[inline]
    pub fn protect_within(
        &mut self,
        limits: Limits,
        range: &Range<u64>,
        protection: Protection,
    ) -> Result<()> {
        self.check_unsealed(range)?;
        if limits.data != u64::MAX && protection.contains(Protection::PROT_WRITE) {
            let more = self.bytes_in(range, |area| area.would_be_data() && !area.is_data());
            self.check_growth(limits, None, (more > 0).then_some(more))?;
        }
        self.protect(range, protection)
    }
}
