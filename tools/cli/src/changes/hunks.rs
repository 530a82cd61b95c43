//! The body of a patch for one file: lines in the unified format, or git's binary form.

use std::io::Write;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices_deadline, group_diff_ops};

const CONTEXT: usize = 3;
/// After this long, the search for the shortest patch gives way to one that is merely right.
const PATIENCE: Duration = Duration::from_secs(2);

fn range(start: usize, end: usize) -> String {
    match end - start {
        0 => format!("{start},0"),
        1 => format!("{end}"),
        len => format!("{},{len}", start + 1),
    }
}

pub fn unified(old: &[u8], new: &[u8]) -> Vec<u8> {
    let [old, new] = [old, new].map(|it| Vec::from_iter(it.split_inclusive(|&byte| byte == b'\n')));
    let deadline = Some(Instant::now() + PATIENCE);
    // Where `similar` has slid a deletion past an insertion, only their lengths can be relied on.
    let (mut old_index, mut new_index) = (0, 0);
    let place = |step: DiffOp| {
        let (old_len, new_len) = (step.old_range().len(), step.new_range().len());
        let placed = match step.tag() {
            DiffTag::Equal => DiffOp::Equal { old_index, new_index, len: old_len },
            _ => DiffOp::Replace { old_index, old_len, new_index, new_len },
        };
        (old_index, new_index) = (old_index + old_len, new_index + new_len);
        placed
    };
    let steps = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let mut text = Vec::new();
    for hunk in group_diff_ops(steps.into_iter().map(place).collect(), CONTEXT) {
        let (first, last) = (hunk[0], hunk[hunk.len() - 1]);
        let from = range(first.old_range().start, last.old_range().end);
        let to = range(first.new_range().start, last.new_range().end);
        let _ = writeln!(text, "@@ -{from} +{to} @@");
        for step in hunk {
            let (old, new) = (&old[step.old_range()], &new[step.new_range()]);
            let parts = match step.tag() {
                DiffTag::Equal => [(b' ', old), (b' ', &[][..])],
                _ => [(b'-', old), (b'+', new)],
            };
            for (sign, line) in
                parts.iter().flat_map(|(sign, all)| all.iter().map(|it| (*sign, *it)))
            {
                text.push(sign);
                text.extend(line);
                if !line.ends_with(b"\n") {
                    text.extend(b"\n\\ No newline at end of file\n");
                }
            }
        }
    }
    text
}

/// A zlib stream of stored blocks (RFC 1950 and 1951), which needs no compressor.
fn zlib(bytes: &[u8]) -> Vec<u8> {
    let mut stream = vec![0x78, 0x01];
    for block in bytes.chunks(u16::MAX.into()).chain([&[][..]]) {
        let len = block.len() as u16;
        stream.push(block.is_empty().into());
        stream.extend([len.to_le_bytes(), (!len).to_le_bytes()].as_flattened());
        stream.extend(block);
    }
    let add = |(low, high): (u32, u32), &byte: &u8| {
        let low = (low + u32::from(byte)) % 65521;
        (low, (high + low) % 65521)
    };
    let (low, high) = bytes.iter().fold((1, 0), add);
    stream.extend((high << 16 | low).to_be_bytes());
    stream
}

/// The whole content, in base 85. A line starts with a letter that counts its bytes.
fn literal(bytes: &[u8], text: &mut Vec<u8>) {
    const DIGITS: &[u8; 85] =
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let _ = writeln!(text, "literal {}", bytes.len());
    for line in zlib(bytes).chunks(52) {
        text.push(DIGITS[9 + line.len()]);
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let word = u32::from_be_bytes(word);
            text.extend(
                [4, 3, 2, 1, 0].map(|place| DIGITS[(word / 85u32.pow(place) % 85) as usize]),
            );
        }
        text.push(b'\n');
    }
    text.push(b'\n');
}

/// With the old content too, so that `git apply -R` can take it back.
pub fn binary(old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut text = b"GIT binary patch\n".to_vec();
    literal(new, &mut text);
    literal(old, &mut text);
    text
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As strictly as a patch can be read: every number must be right.
    fn patched(old: &str, patch: &str) -> String {
        let old = Vec::from_iter(old.split_inclusive('\n'));
        let (patch, mut new, mut done) =
            (patch.replace("\n\\ No newline at end of file\n", "\0"), Vec::new(), 0);
        let bounds = |range: &str| match range[1..].split_once(',').unwrap_or((&range[1..], "1")) {
            (start, "0") => [start.parse::<usize>().unwrap(); 2],
            (start, len) => {
                [0, len.parse().unwrap()].map(|it| it + start.parse::<usize>().unwrap() - 1)
            }
        };
        for hunk in patch.split("@@ -").skip(1) {
            let (head, lines) = hunk.split_once(" @@\n").unwrap();
            let head = format!("-{head}");
            let (from, to) =
                head.split_once(' ').map(|(from, to)| (bounds(from), bounds(to))).unwrap();
            new.extend(&old[done..from[0]]);
            done = from[0];
            assert_eq!(new.len(), to[0]);
            for line in lines.split_inclusive(['\n', '\0']) {
                let (sign, line) = line.trim_end_matches('\0').split_at(1);
                if sign != "+" {
                    assert_eq!(old[done], line);
                    done += 1;
                }
                new.extend((sign != "-").then_some(line));
            }
            assert_eq!((done, new.len()), (from[1], to[1]));
        }
        [&new, &old[done..]].concat().concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn hunks_turn_the_old_text_into_the_new(
            old in "([ab]\r?\n){0,30}a?",
            new in "([ab]\r?\n){0,30}a?",
        ) {
            let patch = String::from_utf8(unified(old.as_bytes(), new.as_bytes())).unwrap();
            prop_assert_eq!(patched(&old, &patch), new);
        }
    }
}
