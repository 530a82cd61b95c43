//! The encrypted format against files that Gramine wrote, and against a plain vector as its model.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sedge_libos::encrypted_format::{Contents, Error, Key, NODE, Node, Storage};
use sedge_pal::Result;
use sedge_pal::errno::{EIO, ENOENT, ENOSPC};

const KEY: Key = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
/// Where the first tree node's blocks end.
const FIRST_TREE: usize = 3072 + 96 * NODE;

#[derive(Clone, Default)]
struct Memory {
    bytes: RefCell<Vec<u8>>,
    journal: RefCell<Option<Vec<u8>>>,
    is_journaled: bool,
    /// How many more changes happen before the writer is as good as killed.
    changes_left: Cell<Option<u32>>,
    capacity: Option<usize>,
    random: Cell<u64>,
}

impl Memory {
    fn holding(bytes: Vec<u8>) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
    }

    fn sample(size: usize) -> Self {
        let path = format!("{}/tests/data/enc/{size}.bin", env!("CARGO_MANIFEST_DIR"));
        Self::holding(std::fs::read(path).unwrap())
    }

    fn change(&self, work: impl FnOnce()) -> Result<()> {
        if let Some(left) = self.changes_left.get() {
            self.changes_left.set(Some(left.checked_sub(1).ok_or(EIO)?));
        }
        work();
        Ok(())
    }

    fn open(&self) -> Contents<'_> {
        Contents::open(self, &KEY).unwrap()
    }

    fn content(&self) -> std::result::Result<Vec<u8>, Error> {
        let mut contents = Contents::open(self, &KEY)?;
        let mut bytes = vec![0; contents.size() as usize];
        assert_eq!(contents.read(0, &mut bytes)?, bytes.len());
        Ok(bytes)
    }
}

impl Storage for Memory {
    fn read(&self, number: u64, node: &mut Node) -> Result<bool> {
        let start = number as usize * NODE;
        Ok(self
            .bytes
            .borrow()
            .get(start..start + NODE)
            .map(|it| node.copy_from_slice(it))
            .is_some())
    }

    fn write(&self, number: u64, node: &Node) -> Result<()> {
        let (mut bytes, end) = (self.bytes.borrow_mut(), (number as usize + 1) * NODE);
        if self.capacity.is_some_and(|capacity| end > capacity) {
            return Err(ENOSPC);
        }
        self.change(|| {
            let len = bytes.len().max(end);
            bytes.resize(len, 0);
            bytes[end - NODE..end].copy_from_slice(node);
        })
    }

    fn keep(&self, count: u64) -> Result<()> {
        self.change(|| self.bytes.borrow_mut().truncate(count as usize * NODE))
    }

    fn random(&self, bytes: &mut [u8]) -> Result<()> {
        for word in bytes.chunks_mut(8) {
            word.copy_from_slice(&self.random.replace(self.random.get() + 1).to_le_bytes());
        }
        Ok(())
    }

    fn wants_journal(&self) -> bool {
        self.is_journaled
    }

    fn read_journal(&self) -> Result<Vec<u8>> {
        self.journal.borrow().clone().ok_or(ENOENT)
    }

    fn write_journal(&self, records: &[u8]) -> Result<()> {
        self.change(|| drop(self.journal.replace(Some(records.to_vec()))))
    }

    fn remove_journal(&self) {
        let _ = self.change(|| drop(self.journal.take()));
    }
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

#[test]
fn gramines_files_read_back_and_ours_are_as_long() {
    for size in [0, 100, 3072, 3073, 410_000] {
        let (theirs, ours) = (Memory::sample(size), Memory::default());
        assert_eq!(theirs.open().path(), format!("enc/{size}.bin").as_bytes());
        assert!(theirs.content().unwrap() == pattern(size));
        Contents::create(&ours, &KEY, b"x").unwrap().write(0, &pattern(size)).unwrap();
        assert_eq!(ours.bytes.borrow().len(), theirs.bytes.borrow().len());
    }
}

#[test]
fn a_changed_byte_or_a_wrong_key_is_an_error() {
    const MINOR_VERSION: usize = 9;
    let good = Memory::sample(3073);
    assert_eq!(Contents::open(&good, &[7; 16]).err(), Some(Error::WrongKey));
    for at in (0..64).chain((64..3 * NODE).step_by(61)).filter(|&at| at != MINOR_VERSION) {
        let bad = good.clone();
        bad.bytes.borrow_mut()[at] ^= 1 << (at % 8);
        assert!(bad.content().is_err(), "byte {at}");
    }
    for len in [0, 100, NODE, 3 * NODE - 1] {
        assert!(Memory::holding(good.bytes.borrow()[..len].to_vec()).content().is_err());
    }
}

#[test]
fn an_older_node_does_not_pass_for_the_current_one() {
    let file = Memory::sample(3073);
    let old = file.bytes.borrow().clone();
    file.open().write(3072, b"x").unwrap();
    for node in [1, 2] {
        let (mixed, range) = (file.clone(), node * NODE..(node + 1) * NODE);
        mixed.bytes.borrow_mut()[range.clone()].copy_from_slice(&old[range]);
        assert_eq!(mixed.content(), Err(Error::Damaged(node as u64)));
    }
}

#[test]
fn equal_content_is_never_sealed_alike() {
    let (file, mut seen) = (Memory::default(), HashSet::new());
    let mut contents = Contents::create(&file, &KEY, b"x").unwrap();
    for _ in 0..3 {
        contents.write(0, &[0; 3072 + 20 * NODE]).unwrap();
        assert!(file.bytes.borrow().chunks(NODE).all(|node| seen.insert(node[64..96].to_vec())));
    }
}

#[test]
fn version_1_is_read_and_rewritten_as_2() {
    let mut bytes = Memory::sample(100).bytes.take();
    bytes[8] = 1;
    bytes[58..].rotate_left(1);
    let file = Memory { is_journaled: true, ..Memory::holding(bytes) };
    assert_eq!(file.content(), Ok(pattern(100)));
    file.open().resize(50).unwrap();
    assert_eq!((file.content(), file.bytes.borrow()[8]), (Ok(pattern(50)), 2));
    file.bytes.borrow_mut()[8] = 3;
    assert_eq!(file.content(), Err(Error::Version(3)));
}

#[test]
fn a_tree_of_three_levels_holds_its_data() {
    let (file, offset) = (Memory::default(), 3072 + 33 * 96 * NODE as u64 - 2);
    Contents::create(&file, &KEY, b"x").unwrap().write(offset, b"deep").unwrap();
    let mut found = [1; 8];
    assert_eq!(file.open().read(offset - 1, &mut found), Ok(5));
    assert_eq!(&found[..5], b"\0deep");
}

#[test]
fn a_full_disk_and_bad_requests_lose_nothing() {
    let file = Memory { capacity: Some(5 * NODE), ..Memory::sample(3073) };
    assert_eq!(file.open().write(10, &[1; 9 * NODE]), Err(Error::Host(ENOSPC)));
    assert_eq!(file.open().write(u64::MAX, b"x"), Err(Error::TooLarge));
    assert_eq!(file.open().rebind(&[b'x'; 772], &file, || Ok(())), Err(Error::PathTooLong));
    assert_eq!(file.open().read(u64::MAX, &mut [0]), Ok(0));
    assert_eq!(*file.bytes.borrow(), Memory::sample(3073).bytes.take());
}

#[derive(Clone, Debug)]
enum Step {
    Write { offset: usize, len: usize, byte: u8 },
    Resize(usize),
}

impl Step {
    fn apply(&self, contents: &mut Contents<'_>) -> std::result::Result<(), Error> {
        match *self {
            Self::Write { offset, len, byte } => contents.write(offset as u64, &vec![byte; len]),
            Self::Resize(size) => contents.resize(size as u64),
        }
    }

    fn model(&self, bytes: &mut Vec<u8>) {
        match *self {
            Self::Write { offset, len, byte } => {
                bytes.resize(bytes.len().max(offset + len), 0);
                bytes[offset..offset + len].fill(byte);
            }
            Self::Resize(size) => bytes.resize(size, 0),
        }
    }
}

fn step(edges: &'static [usize]) -> impl Strategy<Value = Step> {
    let place = || (prop::sample::select(edges), 0..5usize).prop_map(|(edge, by)| edge + by - 2);
    let write = (place(), prop_oneof![1..5usize, 1..3 * NODE], 1..=255u8);
    prop_oneof![
        2 => write.prop_map(|(offset, len, byte)| Step::Write { offset, len, byte }),
        1 => place().prop_map(Step::Resize),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_file_acts_as_a_vector_does(
        steps in prop::collection::vec((step(&[2, 3072, 7168, 9000, FIRST_TREE]), any::<bool>()), 1..8),
        is_journaled: bool,
    ) {
        let (file, mut model) = (Memory { is_journaled, ..Memory::default() }, Vec::new());
        let mut contents = Contents::create(&file, &KEY, b"x").unwrap();
        for (step, reopens) in steps {
            if reopens {
                contents = file.open();
            }
            step.apply(&mut contents).unwrap();
            step.model(&mut model);
            prop_assert_eq!(contents.size(), model.len() as u64);
        }
        prop_assert!(file.content() == Ok(model) && file.journal.borrow().is_none());
    }

    #[test]
    fn a_writer_killed_at_any_point_leaves_old_or_new_content(
        step in step(&[2, 3072, 7168, 9000]),
        is_journaled: bool,
    ) {
        let (start, old) = (Memory { is_journaled, ..Memory::default() }, pattern(9003));
        Contents::create(&start, &KEY, b"x").unwrap().write(0, &old).unwrap();
        let mut new = old.clone();
        step.model(&mut new);
        for changes in 0.. {
            let file = Memory { changes_left: Some(changes).into(), ..start.clone() };
            let is_done = step.apply(&mut file.open()).is_ok();
            file.changes_left.set(None);
            let Ok(mut found) = file.content() else {
                prop_assert!(!is_journaled && !is_done);
                continue;
            };
            prop_assert!(found == new || found == old && !is_done);
            file.open().write(found.len() as u64, b"!").unwrap();
            found.push(b'!');
            prop_assert!(file.content() == Ok(found));
            if is_done {
                break;
            }
        }
    }
}
