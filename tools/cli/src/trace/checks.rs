//! What must hold for any log. The fuzz target shares this.

use crate::trace::{self, Event};

/// Asks each record all that can be asked. Returns how many records there were, and how many calls.
pub fn read_everything(log: &[u8]) -> (u64, u64) {
    let mut calls = 0;
    let records = trace::read(log, |record| {
        let Event::Call(call) = &record.event else { return };
        calls += 1;
        assert!(call.data().len() <= log.len());
        assert!(call.paths().iter().all(|(_, whole)| whole.is_absolute()));
        assert!(call.endpoint().is_none() || call.args.is_object());
    });
    let records = records.expect("a slice can be read");
    assert!(records <= log.split(|&byte| byte == b'\n').count() as u64);
    (records, calls)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLE: &[u8] = include_bytes!("../../tests/data/trace/sample.log");

    #[test]
    fn the_sample_is_read_whole() {
        assert_eq!(read_everything(SAMPLE), (14, 10));
    }

    fn with_call(message: &str, check: impl Fn(&trace::Call)) {
        let mut calls = 0;
        let visit = |record: &trace::Record| {
            let Event::Call(call) = &record.event else { return };
            check(call);
            calls += 1;
        };
        trace::read(format!("[P1:T1:a] trace: ---- {message}").as_bytes(), visit).unwrap();
        assert_eq!(calls, 1);
    }

    #[test]
    fn strings_cannot_pass_for_syntax() {
        let text = r#"renameat(3, "a\") = 0, \\xff\xff", AT_FDCWD, "b|O_CREAT") = -30 EROFS (in "/x (in ", "/y")"#;
        with_call(text, |call| {
            assert_eq!((call.result, call.error.as_deref()), (Some(-30), Some("EROFS")));
            let paths = call.paths().into_iter().map(|(_, whole)| whole.into_os_string());
            let paths: Vec<_> = paths.map(|path| path.into_encoded_bytes()).collect();
            assert_eq!(paths, [&b"/x (in /a\") = 0, \\xff\xff"[..], b"/y/b|O_CREAT"]);
            assert!(!call.has("O_CREAT") && call.has("AT_FDCWD"));
        });
    }

    #[test]
    fn a_path_that_was_cut_is_left_out() {
        with_call(r#"rename("a"..., "b") = 0 (in "/x", "/y")"#, |call| {
            assert_eq!(call.paths(), [("b".into(), "/y/b".into())]);
        });
    }

    #[test]
    fn every_start_of_the_sample_can_be_read() {
        for line in SAMPLE.split(|&byte| byte == b'\n') {
            assert!((0..line.len()).all(|end| read_everything(&line[..end]).0 <= 1));
        }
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
