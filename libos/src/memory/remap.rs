//! Moving and resizing a mapping.

use core::ops::Range;

use super::{AddressSpace, GuestPages, PAGE};
use crate::base::prelude::*;

impl AddressSpace {
    pub fn remap(&mut self, old: Range<u64>, new: Range<u64>, keeps_old: bool) -> Result<()> {
        let context = self.context_at(old.start);
        if context.is_some() && (keeps_old || new.end - new.start > PAGE) {
            return Err(EFAULT.because("the page of an AIO context can only be moved"));
        }
        self.unpatch(&old);
        self.evict_trampolines(&old);
        if self.has_restored && !old.is_empty() {
            self.make_anonymous(&old)?;
        }
        let from = GuestPages::new(old.clone()).map_err(|_| EFAULT)?;
        from.remap(&GuestPages::new(new.clone())?, keeps_old)?;
        if let Some((id, _)) = context.and_then(|index| self.contexts[index].as_mut()) {
            *id = new.start;
        }

        // With an old length of zero, the first page says what the copy is like.
        let (len, new_len) = (old.end - old.start, new.end - new.start);
        let kept = old.start..old.start + len.min(new_len).max(PAGE);
        let moved: Vec<_> =
            self.areas_in(&kept).map(|(range, area)| (range, area.clone())).collect();
        if !keeps_old && len > 0 {
            self.forget(old.clone());
        }
        for (range, area) in moved {
            let end =
                if range.end == kept.end { new.end } else { range.end - old.start + new.start };
            self.record(range.start - old.start + new.start..end, area);
        }
        Ok(())
    }
}
