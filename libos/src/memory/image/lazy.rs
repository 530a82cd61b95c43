//! Anonymous memory that maps a snapshot's pages, so that it loads on demand and copies share it.
//!
//! To the host such memory is several mappings, some of a file. Discarding a page would bring back
//! the snapshot's, and `mremap` would fail or show more of the file. So before those calls it is
//! replaced with truly anonymous memory.

use core::ops::Range;

use super::capture::is_zero;
use crate::base::prelude::*;
use crate::memory::flags::Advice;
use crate::memory::{AddressSpace, Area, Content, GuestPages, PAGE, Placement, Protection};

const ZEROS: u32 = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u32;

fn keep_out_of_fork(pages: &GuestPages, area: &Area) -> Result<()> {
    if area.is_left_out_of_fork { pages.advise(libc::MADV_DONTFORK) } else { Ok(()) }
}

impl AddressSpace {
    fn anonymous_restored_in(&self, range: &Range<u64>) -> Vec<(Range<u64>, Area)> {
        let restored = self
            .areas_in(range)
            .filter(|(_, area)| area.is_restored && area.content != Content::File);
        restored.map(|(range, area)| (range, area.clone())).collect()
    }

    /// Makes `advice` mean for `range` what it means for anonymous memory.
    #[inline]
    pub(crate) fn before_advice(&mut self, range: &Range<u64>, advice: Advice) -> Result<()> {
        use Advice as A;
        match advice {
            _ if !self.has_restored => Ok(()),
            A::MADV_DONTNEED | A::MADV_DONTNEED_LOCKED | A::MADV_FREE | A::MADV_GUARD_INSTALL => {
                self.anonymous_restored_in(range).into_iter().try_for_each(|(range, area)| {
                    let pages = GuestPages::new(range)?;
                    pages.map(area.protection.0, ZEROS, None)?;
                    keep_out_of_fork(&pages, &area)
                })
            }
            A::MADV_WIPEONFORK => self.make_anonymous(range),
            _ => Ok(()),
        }
    }

    /// Turns each restored area in `range` into one anonymous mapping with the same bytes.
    pub(crate) fn make_anonymous(&mut self, range: &Range<u64>) -> Result<()> {
        let wanted = self.areas_in(range).any(|(_, area)| area.is_restored);
        // A part that was added since must become one mapping with the rest.
        let alike = |one: &Area, other: &Area| {
            Area { is_restored: other.is_restored, ..one.clone() } == *other
        };
        let areas: Vec<_> = self
            .areas_in(range)
            .filter(|_| wanted)
            .map(|(range, area)| (range, area.clone()))
            .collect();
        for group in areas.chunk_by(|one, next| one.0.end == next.0.start && alike(&one.1, &next.1))
        {
            if group.iter().any(|(_, area)| area.is_restored) {
                let whole = group[0].0.start..group[group.len() - 1].0.end;
                self.replace_with_copy(&whole, &group[0].1)?;
                self.update(&whole, |area| area.is_restored = false);
            }
        }
        Ok(())
    }

    fn replace_with_copy(&mut self, range: &Range<u64>, area: &Area) -> Result<()> {
        let len = range.end - range.start;
        let start = self.place(Placement::ANYWHERE, len)?;
        let (old, copy) = (GuestPages::new(range.clone())?, GuestPages::new(start..start + len)?);
        copy.map(Protection::READ_WRITE.0, ZEROS, None)?;
        let fill = || {
            old.protect((area.protection | Protection::PROT_READ).0)?;
            let mut page = [0; PAGE as usize];
            for offset in (0..len).step_by(page.len()) {
                if pal::guest::read(GuestAddr(range.start + offset), &mut page).is_ok()
                    && !is_zero(&page)
                {
                    pal::guest::write(GuestAddr(start + offset), &page)?;
                }
            }
            copy.protect(area.protection.0)?;
            keep_out_of_fork(&copy, area)?;
            copy.remap(&old, false)
        };
        fill().inspect_err(|_| {
            let _ = copy.unmap().and(old.protect(area.protection.0));
        })
    }
}
