//! The page that holds the guest's vDSO.

use super::{AddressSpace, Content, GuestPages, PAGE, Placement, Protection};
use crate::base::prelude::*;

impl AddressSpace {
    /// Returns its address.
    pub fn map_vdso(&mut self) -> Result<u64> {
        let start =
            self.map_zeros(Placement::ANYWHERE, PAGE, Protection::READ_WRITE, Content::Vdso)?;
        pal::guest::write(GuestAddr(start), &pal::time::vdso::image())?;
        self.protect(&(start..start + PAGE), Protection::READ_EXECUTE).map(|()| start)
    }

    /// Makes a vDSO that another Sedge has written lead into this one.
    pub(super) fn renew_vdso(&mut self) -> Result<()> {
        let found = self.areas.iter().find(|(_, area)| area.content == Content::Vdso);
        let Some((range, protection)) = found.map(|(at, area)| (at.clone(), area.protection))
        else {
            return Ok(());
        };
        self.patches.forget(&range);
        let pages = GuestPages::new(range.clone())?;
        pages.protect(Protection::READ_WRITE.0)?;
        pal::guest::write(GuestAddr(range.start), &pal::time::vdso::image())?;
        pages.protect(protection.0)
    }
}
