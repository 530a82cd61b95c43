//! How much the guest has mapped, counted as the map changes. Linux keeps these in `mm_struct`.

use core::ops::Range;

use zerocopy::{FromBytes, IntoBytes};

use super::{AddressSpace, Area, Content, PAGE, Protection};

/// In bytes. None of Sedge's own memory is among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Sizes {
    pub total: u64,
    /// What is private and writable, and no stack.
    pub data: u64,
    /// As far as [`AddressSpace::settle`] has seen it grow.
    pub stack: u64,
    /// What is executable and not writable.
    pub code: u64,
}

impl Sizes {
    /// `len` is negative for pages that go.
    #[inline]
    pub(super) fn add(&mut self, len: i64, area: &Area) {
        let add = |count: &mut u64| *count = count.wrapping_add_signed(len);
        let access = area.protection & (Protection::PROT_WRITE | Protection::PROT_EXEC);
        match () {
            () if area.content == Content::Trampolines => return,
            () if area.grows_down => add(&mut self.stack),
            () if area.is_data() => add(&mut self.data),
            () if access == Protection::PROT_EXEC => add(&mut self.code),
            () => {}
        }
        add(&mut self.total);
    }

    pub(super) fn of<'a>(areas: impl Iterator<Item = (&'a Range<u64>, &'a Area)>) -> Self {
        let mut sizes = Self::default();
        areas.for_each(|(range, area)| sizes.add((range.end - range.start) as i64, area));
        sizes
    }
}

impl AddressSpace {
    /// Takes the areas in `range` out of the counts.
    #[inline]
    pub(super) fn discount(&mut self, range: &Range<u64>) {
        let mut sizes = self.sizes;
        self.areas_in(range).for_each(|(it, area)| sizes.add(-((it.end - it.start) as i64), area));
        self.sizes = sizes;
    }

    /// The sizes, after a look at how far the first thread's stack has grown.
    pub fn settled_sizes(&mut self) -> Sizes {
        let mut bottom = self.layout.stack_top;
        while let Some((range, Area { grows_down: true, .. })) =
            self.areas.get_key_value(&bottom.wrapping_sub(1))
        {
            bottom = range.start;
        }
        self.settle(&(bottom.saturating_sub(PAGE)..bottom));
        self.sizes
    }
}
