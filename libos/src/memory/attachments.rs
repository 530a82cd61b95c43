//! The System V segments that are still mapped just as `shmat` has mapped them.
//!
//! For any other, `shmdt` asks the host what is left.

use alloc::collections::BTreeMap;
use core::ops::Range;

use crate::base::prelude::*;

/// By their starts: the end, and the segment's id.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Attachments(BTreeMap<u64, (u64, i32)>);

impl Attachments {
    pub fn insert(&mut self, range: Range<u64>, id: i32) {
        self.0.insert(range.start, (range.end, id));
    }

    pub fn at(&self, start: u64) -> Option<(Range<u64>, i32)> {
        self.0.get(&start).map(|&(end, id)| (start..end, id))
    }

    /// Something else is mapped in `range` now, or nothing.
    #[inline]
    pub fn forget(&mut self, range: &Range<u64>) {
        while !self.0.is_empty()
            && let Some((&start, &(end, _))) = self.0.range(..range.end).next_back()
            && end > range.start
        {
            self.0.remove(&start);
        }
    }
}
