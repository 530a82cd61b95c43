//! Writers that are killed at any point, and power cuts that reorder and tear what they wrote.

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use sedge_libos::encrypted_format::{Error, NODE, Storage};

use crate::disk::Disk;
use crate::{Step, config, pattern, step};

#[derive(Clone, Debug)]
enum Call {
    Change(Step),
    Fsync,
    /// The host's `sync`, after the end of a round.
    Sync,
    Rename,
}

impl Call {
    fn make(&self, disk: &Disk) -> Result<(), Error> {
        match self {
            Self::Change(step) => step.apply(&mut disk.open()),
            Self::Fsync => disk.open().checkpoint().and_then(|()| Ok(disk.sync()?)),
            Self::Sync => {
                disk.round.set(disk.round.get() + 1);
                Ok(disk.sync()?)
            }
            Self::Rename => {
                let name = if disk.name.get() == "a" { "b" } else { "a" };
                disk.open().rebind(name.as_bytes(), disk, || disk.rename(name))
            }
        }
    }

    /// The contents that it may leave, from the old one to the new.
    fn contents(&self, old: &[u8]) -> Vec<Vec<u8>> {
        let mut all = vec![old.to_vec()];
        if let Self::Change(step) = self {
            // A gap is filled first.
            if let Step::Write { offset, .. } = *step {
                all.push([old, &vec![0; offset.saturating_sub(old.len())]].concat());
            }
            let mut new = old.to_vec();
            step.model(&mut new);
            all.push(new);
        }
        all
    }
}

fn call() -> impl Strategy<Value = Call> {
    prop_oneof![
        5 => step(&[2, 3072, 7168, 9000, 20_000]).prop_map(Call::Change),
        1 => Just(Call::Fsync),
        1 => Just(Call::Sync),
        1 => Just(Call::Rename),
    ]
}

#[track_caller]
fn content_among(disk: &Disk, allowed: &[Vec<u8>]) -> Vec<u8> {
    let content = disk.content().unwrap();
    assert_eq!(disk.open().path(), disk.name.get().as_bytes());
    assert!(
        allowed.contains(&content),
        "{} bytes that it never held, or held too long ago",
        content.len()
    );
    content
}

/// Kills the call at each of its points in turn, and cuts the power after that. Returns what the
/// kills left, and last what the whole call did.
fn interrupt(start: &Disk, call: &Call, unsynced: &[Vec<u8>], rng: &mut TestRng) -> Vec<Disk> {
    let (contents, mut left) = (call.contents(&start.content().unwrap()), Vec::new());
    for changes in 0.. {
        let disk = start.clone();
        disk.changes_left.set(Some(changes));
        let is_done = call.make(&disk).is_ok();
        disk.changes_left.set(None);
        content_among(&disk, &contents[if is_done { contents.len() - 1 } else { 0 }..]);
        content_among(&disk.after_power_cut(rng), &[unsynced, &contents].concat());
        left.push(disk);
        if is_done {
            break;
        }
    }
    left
}

proptest! {
    #![proptest_config(config(4))]

    /// Each call goes on from where the one before was killed, or from the power cut after that.
    #[test]
    fn no_crash_loses_what_was_synced(
        calls in prop::collection::vec(call(), 6..12),
        limit in prop::option::of(20..30u64),
        seed: [u8; 32],
    ) {
        let rng = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
        let (mut disk, mut unsynced) = (Disk::with_content(&pattern(9003)), vec![pattern(9003)]);
        disk.limit = limit;
        for call in calls {
            let mut left = interrupt(&disk, &call, &unsynced, rng);
            unsynced.extend(call.contents(&disk.content().unwrap()));
            let is_killed = rng.random_bool(0.4);
            disk = left.swap_remove(if is_killed { rng.random_range(0..left.len()) } else { left.len() - 1 });
            if !is_killed && matches!(call, Call::Fsync | Call::Sync) {
                unsynced = vec![disk.content().unwrap()];
            }
            match rng.random_range(0..6) {
                0 => {
                    disk = disk.after_power_cut(rng);
                    unsynced = vec![content_among(&disk, &unsynced)];
                }
                1 => {
                    let content = disk.content().unwrap();
                    disk.instance.set(disk.instance.get() + 1);
                    content_among(&disk, &[content]);
                }
                _ => {}
            }
        }
    }
}

/// The base is half overwritten then, so the next writer must leave the journal as it is.
#[test]
fn a_write_after_a_killed_checkpoint_survives_a_power_cut() {
    let rng = &mut TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (disk, mut contents) = (Disk::with_content(&[0; 4000]), vec![vec![0; 4000]]);
    contents.extend((1..4).map(|byte| vec![byte; 4000]));
    disk.open().write(0, &contents[1]).unwrap();
    for killed in interrupt(&disk, &Call::Fsync, &contents, rng) {
        contents[2..].iter().for_each(|content| killed.open().write(0, content).unwrap());
        (0..4).for_each(|_| drop(content_among(&killed.after_power_cut(rng), &contents)));
    }
}

/// Its journal is closed, or another instance's, so a checkpoint has to come before its commit.
#[test]
fn a_synced_log_survives_every_crash_of_the_next_writer() {
    let rng = &mut TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (disk, append) = (Disk::with_content(&[0; 7000]), Step::Append { len: 100, byte: 1 });
    (0..4).for_each(|_| append.apply(&mut disk.open()).unwrap());
    Call::Sync.make(&disk).unwrap();
    let (synced, append) = ([disk.content().unwrap()], Call::Change(append));
    for start in [disk.after_power_cut(rng), disk] {
        for killed in interrupt(&start, &append, &synced, rng) {
            let left = killed.after_power_cut(rng);
            interrupt(&left, &Call::Fsync, &[left.content().unwrap()], rng);
            interrupt(&killed, &Call::Rename, &append.contents(&synced[0]), rng);
        }
    }
}

/// A write of the header and two nodes was interrupted, under Gramine's `enable_recovery`.
#[test]
fn a_recovery_file_is_read_and_rolled_back() {
    const FLAGS: usize = 58;
    let (disk, rng) =
        (Disk::with_content(&pattern(9003)), &mut TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let mut bytes = disk.bytes();
    let record = |number: usize| [&number.to_le_bytes(), &bytes[number * NODE..][..NODE]].concat();
    let recovery = [2, 1, 0].map(record).concat();
    bytes[FLAGS..3 * NODE].fill(1);
    let mut disk = Disk::holding(&bytes);
    disk.name = "a".into();
    assert_eq!(disk.content(), Err(Error::Unfinished));
    disk.recovery = Some(recovery).into();
    let write = Call::Change(Step::Write { offset: 4000, len: 1, byte: 7 });
    for _ in 0..5 {
        let done = interrupt(&disk, &write, &[], rng).pop().unwrap();
        assert!(done.recovery.take().is_none() && done.content().unwrap()[..4000] == pattern(4000));
    }
}

/// Gramine reads the base, and changes it without a look at the journal.
#[test]
fn a_journal_gives_way_to_a_later_change_of_the_base() {
    let disk = Disk::with_content(b"synced");
    disk.open().write(0, b"killed").unwrap();
    assert_eq!(Disk::holding(&disk.bytes()[..NODE]).content().unwrap(), b"synced");
    disk.write(0, Disk::with_content(b"later").bytes()[..].try_into().unwrap()).unwrap();
    assert_eq!(disk.content().unwrap(), b"later");
    disk.open().checkpoint().unwrap();
    assert_eq!(disk.count(), Ok(1));
}

#[test]
fn small_writes_do_not_wait_for_the_disk() {
    let disk = Disk::with_content(&pattern(50_000));
    let before = disk.syncs.get();
    (0..100).for_each(|index| disk.open().write(index * 700, b"small").unwrap());
    assert_eq!(disk.syncs.get(), before);
    disk.open().checkpoint().unwrap();
    assert_eq!(disk.syncs.get(), before + 2);
}
