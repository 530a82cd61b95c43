//! The addresses that are free.

use alloc::collections::BTreeMap;
use core::ops::Range;

/// The end of each gap, by its start. No two touch.
///
/// Mappings are placed downwards, so they mostly move the end of a gap. Here that takes one search,
/// where a `RangeSet` takes four.
#[derive(Default)]
pub(crate) struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    pub fn insert(&mut self, mut range: Range<u64>) {
        while !range.is_empty() {
            let touching = self.0.range_mut(..=range.end).next_back();
            let Some((&start, end)) = touching.filter(|(_, end)| **end >= range.start) else {
                self.0.insert(range.start, range.end);
                return;
            };
            range.end = range.end.max(*end);
            if start <= range.start {
                *end = range.end;
                return;
            }
            self.0.remove(&start);
        }
    }

    pub fn remove(&mut self, mut range: Range<u64>) {
        while !range.is_empty() {
            let overlapping = self.0.range_mut(..range.end).next_back();
            let Some((&start, end)) = overlapping.filter(|(_, end)| **end > range.start) else {
                return;
            };
            let above = range.end..core::mem::replace(end, range.start);
            if start >= range.start {
                self.0.remove(&start);
            }
            if !above.is_empty() {
                self.0.insert(above.start, above.end);
            }
            range.end = start;
        }
    }

    /// The whole gaps that overlap `range`, from the highest.
    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let gaps = self.0.range(..range.end).rev().map(|(&start, &end)| start..end);
        gaps.take_while(|gap| !range.is_empty() && gap.end > range.start)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rangemap::RangeSet;

    use super::Gaps;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_agrees_with_a_range_set(
            steps in prop::collection::vec((any::<bool>(), 0..40u64, 0..12u64), 1..80),
        ) {
            let (mut gaps, mut model) = (Gaps::default(), RangeSet::new());
            for (frees, start, len) in steps {
                let range = start..start + len;
                let overlaps = |gap: &&core::ops::Range<u64>| gap.start.max(start) < gap.end.min(range.end);
                let expected: Vec<_> = model.iter().rev().filter(overlaps).cloned().collect();
                prop_assert_eq!(gaps.overlapping(&range).collect::<Vec<_>>(), expected);
                if frees {
                    gaps.insert(range.clone());
                    model.extend((len > 0).then_some(range));
                } else {
                    gaps.remove(range.clone());
                    (len > 0).then(|| model.remove(range));
                }
                prop_assert!(gaps.overlapping(&(0..64)).eq(model.iter().rev().cloned()));
            }
        }
    }
}
