//! What must hold for any log. The fuzz target shares this.

use crate::trace::{self, first_quoted, strings};

/// Asks each record all that can be asked. Returns how many records there were, and how many calls.
pub fn read_everything(log: &[u8]) -> (u64, u64) {
    let mut calls = 0;
    let records = trace::read(log, |record| {
        record.ending();
        first_quoted(&record.message);
        assert!(strings(&record.message).flatten().count() <= record.message.len());
        let Some(call) = record.call() else { return };
        calls += 1;
        assert!(record.message.contains(call.arguments));
        assert!((0..6).all(|index| call.arguments.contains(call.argument(index))));
        assert!(call.paths().iter().all(|(_, whole)| whole.is_absolute()));
        assert!(call.endpoint().is_none_or(|(host, _)| call.arguments.contains(host)));
    });
    let records = records.expect("a slice can be read");
    assert!(records <= log.split(|&byte| byte == b'\n').count() as u64);
    (records, calls)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::read_everything;

    const SAMPLE: &[u8] = include_bytes!("../../tests/data/trace/sample.log");

    #[test]
    fn the_sample_is_read_whole() {
        assert_eq!(read_everything(SAMPLE), (14, 10));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// A changed line break spoils the lines on both sides of it.
        #[test]
        fn damage_costs_only_the_lines_that_it_touches(
            edits in prop::collection::vec((0..SAMPLE.len(), prop::sample::select(&b"\"\\()[]{}=,:x \n0\xc3"[..])), 1..6),
        ) {
            let mut log = SAMPLE.to_vec();
            for &(at, byte) in &edits {
                log[at] = byte;
            }
            prop_assert!(read_everything(&log).0 + 2 * edits.len() as u64 >= read_everything(SAMPLE).0);
        }
    }
}
