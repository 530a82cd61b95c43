//! Addresses in a process's own memory, for another process to read from.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Bytes in the memory of the process that shows them.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    #[inline]
    pub fn of<T>(items: &[T]) -> Self {
        let Range { start, end } = items.as_ptr_range();
        Self { start: start as u64, end: end as u64 }
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }
}

impl From<&Range<u64>> for Span {
    #[inline]
    fn from(range: &Range<u64>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

pub(crate) fn address_of<T>(value: &T) -> u64 {
    core::ptr::from_ref(value) as u64
}
