//! The encrypted format against files that Gramine wrote, and against a plain vector as its model.

mod crashes;
mod disk;

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedge_libos::encrypted_format::{BATCH, Contents, Error, NODE};
use sedge_pal::errno::ENOSPC;

use self::disk::Disk;

/// Where the first tree node's blocks end.
const FIRST_TREE: usize = 3072 + 96 * NODE;

fn sample(size: usize) -> Vec<u8> {
    std::fs::read(format!("{}/tests/data/enc/{size}.bin", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer run, or another one.
fn config(cases: u32) -> ProptestConfig {
    let quick = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    proptest::test_runner::contextualize_config(quick)
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn gramines_files_read_back_and_ours_are_as_long() {
    for size in [0, 100, 3072, 3073, 410_000] {
        let theirs = Disk::holding(&sample(size));
        assert_eq!(theirs.open().path(), format!("enc/{size}.bin").as_bytes());
        assert!(theirs.content().unwrap() == pattern(size));
        assert_eq!(Disk::with_content(&pattern(size)).bytes().len(), sample(size).len());
    }
}

#[test]
fn a_changed_byte_or_a_wrong_key_is_an_error() {
    const MINOR_VERSION: usize = 9;
    let good = sample(3073);
    assert_eq!(Contents::open(&Disk::holding(&good), &[7; 16], b"").err(), Some(Error::WrongKey));
    for at in (0..64).chain((64..3 * NODE).step_by(61)).filter(|&at| at != MINOR_VERSION) {
        let mut bad = good.clone();
        bad[at] ^= 1 << (at % 8);
        assert!(Disk::holding(&bad).content().is_err(), "byte {at}");
    }
    for len in [0, 100, NODE, 3 * NODE - 1] {
        assert!(Disk::holding(&good[..len]).content().is_err());
    }
}

#[test]
fn an_older_node_does_not_pass_for_the_current_one() {
    let file = Disk::holding(&sample(3073));
    file.open().write(3072, b"x").and_then(|()| file.open().checkpoint()).unwrap();
    for node in [1, 2] {
        let (mut mixed, range) = (file.bytes(), node * NODE..(node + 1) * NODE);
        mixed[range.clone()].copy_from_slice(&sample(3073)[range]);
        assert_eq!(Disk::holding(&mixed).content(), Err(Error::Damaged(node as u64)));
    }
}

#[test]
fn equal_content_is_never_sealed_alike() {
    let (file, mut seen) = (Disk::with_content(b""), HashSet::new());
    let mut contents = file.open();
    for _ in 0..3 {
        contents.write(0, &[0; 3072 + 20 * NODE]).and_then(|()| contents.checkpoint()).unwrap();
        assert!(file.bytes().chunks(NODE).all(|node| seen.insert(node[64..96].to_vec())));
    }
}

#[test]
fn version_1_is_read_and_rewritten_as_2() {
    let mut bytes = sample(100);
    bytes[8] = 1;
    bytes[58..].rotate_left(1);
    let file = Disk::holding(&bytes);
    assert_eq!(file.content(), Ok(pattern(100)));
    file.open().resize(50).and_then(|()| file.open().checkpoint()).unwrap();
    assert_eq!((file.content(), file.bytes()[8]), (Ok(pattern(50)), 2));
    bytes[8] = 3;
    assert_eq!(Disk::holding(&bytes).content(), Err(Error::Version(3)));
}

/// It outgrows the room before its journal several times, and then fills the journal's slots.
#[test]
fn a_tree_of_three_levels_holds_its_data() {
    let (mut file, offset) = (Disk::with_content(b""), 3072 + 33 * 96 * NODE as u64 - 2);
    file.has_no_history = true;
    file.open().write(offset, b"deep").unwrap();
    let (written, mut found) = (pattern(2 * BATCH + 1), vec![1; 2 * BATCH + 1]);
    file.open().write(5, &written).unwrap();
    file.instance.set(1);
    assert_eq!(file.open().read(offset - 1, &mut found), Ok(5));
    assert_eq!(&found[..5], b"\0deep");
    assert!(file.open().read(5, &mut found).is_ok() && found == written);
}

#[test]
fn a_full_disk_and_bad_requests_lose_nothing() {
    let mut file = Disk::holding(&sample(3073));
    for capacity in [3, 5] {
        file.capacity = Some(capacity);
        assert_eq!(file.open().write(10, &[1; 9 * NODE]), Err(Error::Host(ENOSPC)));
    }
    assert_eq!(file.open().write(u64::MAX, b"x"), Err(Error::TooLarge));
    assert_eq!(file.open().rebind(&[b'x'; 772], &file, || Ok(())), Err(Error::PathTooLong));
    assert_eq!(file.open().read(u64::MAX, &mut [0]), Ok(0));
    assert_eq!(file.bytes(), sample(3073));
    file.capacity = Some(3);
    file.open().resize(10).unwrap();
    assert_eq!((file.content(), file.bytes().len()), (Ok(pattern(10)), NODE));
}

#[test]
fn a_full_disk_keeps_the_log_and_lets_the_file_shrink() {
    let mut file = Disk::with_content(&pattern(7000));
    (0..3).for_each(|index| file.open().write(7000 + index * 100, &[1; 100]).unwrap());
    file.capacity = Some(file.used());
    assert_eq!(file.open().checkpoint(), Err(Error::Host(ENOSPC)));
    assert_eq!(file.content(), Ok([pattern(7000), vec![1; 300]].concat()));
    file.open().resize(10).unwrap();
    assert_eq!(file.content(), Ok(pattern(10)));
}

#[derive(Clone, Debug)]
enum Step {
    Write { offset: usize, len: usize, byte: u8 },
    Resize(usize),
    Append { len: usize, byte: u8 },
}

impl Step {
    fn apply(&self, contents: &mut Contents<'_>) -> Result<(), Error> {
        match *self {
            Self::Write { offset, len, byte } => contents.write(offset as u64, &vec![byte; len]),
            Self::Resize(size) => contents.resize(size as u64),
            Self::Append { len, byte } => contents.write(contents.size(), &vec![byte; len]),
        }
    }

    fn model(&self, bytes: &mut Vec<u8>) {
        match *self {
            Self::Write { offset, len, byte } => {
                bytes.resize(bytes.len().max(offset + len), 0);
                bytes[offset..offset + len].fill(byte);
            }
            Self::Resize(size) => bytes.resize(size, 0),
            Self::Append { len, byte } => bytes.resize(bytes.len() + len, byte),
        }
    }
}

fn step(edges: &'static [usize]) -> impl Strategy<Value = Step> {
    let place = || (prop::sample::select(edges), 0..5usize).prop_map(|(edge, by)| edge + by - 2);
    let write = (place(), prop_oneof![1..5usize, 1..3 * NODE], 1..=255u8);
    prop_oneof![
        2 => write.prop_map(|(offset, len, byte)| Step::Write { offset, len, byte }),
        1 => place().prop_map(Step::Resize),
        3 => (1..1100usize, 1..=255u8).prop_map(|(len, byte)| Step::Append { len, byte }),
    ]
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn a_file_acts_as_a_vector_does(
        steps in prop::collection::vec((step(&[2, 3072, 7168, 9000, FIRST_TREE]), any::<bool>()), 1..8),
    ) {
        let (file, mut model) = (Disk::with_content(b""), Vec::new());
        let mut contents = file.open();
        for (step, reopens) in steps {
            if reopens {
                contents = file.open();
            }
            step.apply(&mut contents).unwrap();
            step.model(&mut model);
            prop_assert_eq!(contents.size(), model.len() as u64);
        }
        prop_assert!(file.content().as_ref() == Ok(&model));
        contents.checkpoint().unwrap();
        prop_assert_eq!(file.bytes().len(), Disk::with_content(&model).bytes().len());
        prop_assert!(file.content() == Ok(model));
    }
}
