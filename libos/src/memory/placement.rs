//! Where mappings go: the layout of a new address space, and the search for room.

use core::ops::Range;

use sedge_pal::guest::Sink;
use x86_64::align_down;
use zerocopy::IntoBytes;

use super::{AddressSpace, PAGE, USER_END, page_floor};
use crate::base::prelude::*;

/// The lowest address that is given out unasked.
const LOWEST: u64 = 0x10000;
/// Just under where the host puts Sedge, and inside the range that sanitizers allow a program.
const HIGHEST: u64 = 0x7ef0_0000_0000;
const PROGRAM: u64 = 0x5560_0000_0000;
/// What Linux keeps free below a stack.
const STACK_GUARD: u64 = 256 * PAGE;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub stack_top: u64,
    /// New mappings go below this. Above it is room for the stack.
    pub mappings_top: u64,
    /// Where a position-independent program goes.
    pub program: u64,
}

/// Random whole numbers of pages, each below 2 to the power of its `bits`. All zero if not `random`.
pub(crate) fn random_pages<const N: usize>(random: bool, bits: [u32; N]) -> Result<[u64; N]> {
    let mut words = [0u64; N];
    if random {
        pal::system::random(Sink::own(words.as_mut_bytes()), 0)?;
    }
    Ok(core::array::from_fn(|index| words[index] % (1 << bits[index]) * PAGE))
}

impl Layout {
    pub fn new(random: bool, stack_limit: u64) -> Result<Self> {
        let [stack, mappings, program] = random_pages(random, [22, 26, 28])?;
        let room = page_floor(stack_limit.clamp(128 << 20, 1 << 40)) + STACK_GUARD;
        let mut stack_top = HIGHEST - stack;
        let collision = |top: u64| {
            let collides = |own: &Range<u64>| own.start < top && top - room < own.end;
            pal::memory::reserved().into_iter().find(collides)
        };
        while let Some(own) = collision(stack_top) {
            stack_top = own.start - stack;
        }
        Ok(Self {
            stack_top,
            mappings_top: stack_top - room - mappings,
            program: PROGRAM + program,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// At `hint` if that is free, and else as high as it fits, aligned to `align`.
    Anywhere { hint: u64, align: u64 },
    /// As high as it fits between two addresses.
    Between(u64, u64),
    /// Exactly here, or `EEXIST`.
    Vacant(u64),
    /// Exactly here, in place of what is there.
    Replacing(u64),
}

impl Placement {
    pub const ANYWHERE: Self = Self::Anywhere { hint: 0, align: PAGE };
}

impl AddressSpace {
    /// Chooses the start of `len` bytes.
    pub fn place(&mut self, placement: Placement, len: u64) -> Result<u64> {
        let exactly = |start: u64| match start.checked_add(len) {
            Some(end) if end <= USER_END && start.is_multiple_of(PAGE) => Ok(start..end),
            Some(end) if end <= USER_END => Err(EINVAL),
            _ => Err(ENOMEM),
        };
        match placement {
            Placement::Replacing(start) => {
                self.evict_trampolines(&exactly(start)?);
                Ok(start)
            }
            Placement::Vacant(start) if !self.mapped_runs(&exactly(start)?).is_empty() => {
                Err(EEXIST)
            }
            Placement::Vacant(start) => self.place(Placement::Replacing(start), len),
            Placement::Between(low, high) => self.highest_fit(low.max(LOWEST)..high, len, PAGE),
            Placement::Anywhere { hint: 0, align } => {
                self.highest_fit(LOWEST..self.layout.mappings_top, len, align)
            }
            Placement::Anywhere { hint, align } => exactly(align_down(hint, align).max(LOWEST))
                .and_then(|range| self.highest_fit(range, len, PAGE))
                .or_else(|_| self.place(Placement::Anywhere { hint: 0, align }, len)),
        }
    }

    fn highest_fit(&mut self, within: Range<u64>, len: u64, align: u64) -> Result<u64> {
        if within.is_empty() {
            return Err(ENOMEM);
        }
        let mut is_settled = false;
        loop {
            let fit = |gap: Range<u64>| {
                let is_below_stack = self.areas.get(&gap.end).is_some_and(|area| area.grows_down);
                let end = gap.end.saturating_sub(if is_below_stack { STACK_GUARD } else { 0 });
                let start = align_down(end.min(within.end).checked_sub(len)?, align);
                let is_clear = (start + len..gap.end).contains(&self.layout.mappings_top);
                (start >= gap.start.max(within.start))
                    .then_some((start, is_below_stack && !is_clear))
            };
            let is_roomy = |gap: &Range<u64>| gap.end - gap.start >= len;
            let found = self.free.overlapping(&within).filter(is_roomy).find_map(fit);
            let (start, may_be_stack) = found.ok_or(ENOMEM)?;
            if !may_be_stack || core::mem::replace(&mut is_settled, true) {
                return Ok(start);
            }
            self.settle(&(start..start + len));
        }
    }
}
