//! `mlockall`. The host's would lock Sedge's own pages too and count them against the guest's limit,
//! so the LibOS locks the guest's mappings one by one.

use core::ops::Range;

use super::{AddressSpace, Content, GuestPages};
use crate::base::prelude::*;

flags! { LockAllFlags: u32 { MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT } }

/// Pages that cannot be read are locked all the same, and stay absent.
pub(crate) fn lock_as_all(range: Range<u64>, flags: LockAllFlags) -> Result<()> {
    let pages = GuestPages::new(range)?;
    pages.lock(true)?;
    if !flags.contains(LockAllFlags::MCL_ONFAULT) {
        let _ = pages.lock(false);
    }
    Ok(())
}

impl AddressSpace {
    /// Applies `MCL_FUTURE` to a new mapping, which is removed if it exceeds the limit.
    #[inline]
    pub(crate) fn lock_if_asked(&mut self, range: Range<u64>, content: Content) -> Result<()> {
        if !self.locks.contains(LockAllFlags::MCL_FUTURE) || content == Content::Trampolines {
            return Ok(());
        }
        lock_as_all(range.clone(), self.locks).or_else(|_| self.unmap(&range).and(Err(EAGAIN)))
    }
}
