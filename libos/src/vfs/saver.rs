//! How a kind of file takes the host's object behind it into a snapshot, and builds it again.
//!
//! `snapshot` finds which fds share an open file description, and keeps its flags and locks. It
//! gives each description to the kind that recognizes it, all of one kind at once.

use alloc::collections::BTreeMap;

use sedge_pal::fd::Stat;
use sedge_pal::system::procfs::{HostTask, Source};
use serde::de::DeserializeOwned;

use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema::FdTarget;
use crate::base::state::{About, Outcome, decode, encode};

pub(crate) trait Saver {
    /// A type of [`crate::base::schema`].
    type State: Serialize + DeserializeOwned;

    /// Whether it can be built only once all processes exist. Each fd then gets one of its own.
    const IS_PER_FD: bool = false;

    /// The state of each, in order, with a few words for `--inspect`. Every process has halted, and
    /// must not notice anything when it goes on.
    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>>;

    /// A new host fd for each, in order. The caller sets the status flags and takes the locks.
    fn restore(all: &[Saved<Self::State>], restore: &Restore<'_>) -> Outcome<Vec<HostFd>>;

    /// Completes one that refers to other descriptions, once those of every kind are open.
    fn link(_state: &Self::State, _fd: &HostFd, _restore: &Restore<'_>) -> Outcome<()> {
        Ok(())
    }
}

/// An open file description of a halted instance.
pub(crate) struct Description {
    /// Its place among those of all kinds.
    pub index: u32,
    pub fd: HostFd,
    pub stat: Stat,
    pub flags: i32,
    pub info: FdInfo,
    /// A process that has it open, with its working directory and its root.
    pub process: (Pid, Arc<[Vec<u8>; 2]>),
    /// What a refusal calls it.
    pub subject: String,
}

/// Saves descriptions one by one, and names the one that fails.
pub(crate) fn save_each<T>(
    all: &[&Description],
    mut save: impl FnMut(&Description) -> Outcome<T>,
) -> Outcome<Vec<T>> {
    all.iter().map(|description| save(description).about(&description.subject)).collect()
}

/// What a kind can ask of the snapshot that is being taken.
pub(crate) struct Dump<'a> {
    pub caller: &'a dyn Caller,
    /// Those of every kind, by index.
    pub descriptions: &'a [Description],
    /// Their indexes by inode number, without those that are [`Saver::IS_PER_FD`].
    pub by_inode: &'a BTreeMap<u64, Vec<u32>>,
    /// What the host fds of all processes stand for, by fd number and inode number.
    pub targets: &'a BTreeMap<(i32, u64), Vec<FdTarget>>,
    /// Notes the file that an fd leads to, and gives its index in [`Restore::inodes`].
    pub save_inode: &'a mut dyn FnMut(&HostFd) -> Outcome<u32>,
}

/// A description as a snapshot holds it.
pub(crate) struct Saved<T> {
    pub index: u32,
    pub flags: i32,
    pub state: T,
}

/// What a restore has built so far. The clocks have their offsets.
pub(crate) struct Restore<'a> {
    pub caller: &'a dyn Caller,
    /// Each is only good for opening it anew.
    pub inodes: Vec<HostFd>,
    pub descriptions: BTreeMap<u32, HostFd>,
    pub inherited_fds: BTreeMap<i32, HostFd>,
    /// An fd under each number that a saved process may need. They may be overwritten.
    pub placeholders: BTreeMap<i32, HostFd>,
}

impl Restore<'_> {
    pub fn find(&self, target: FdTarget) -> Result<&HostFd> {
        match target {
            FdTarget::Inherited(number) => self.inherited_fds.get(&number),
            FdTarget::Description(index) => self.descriptions.get(&index),
        }
        .ok_or(EBADF)
    }
}

/// What a snapshot does with the host objects that a kind recognizes.
#[derive(Clone, Copy)]
pub(crate) enum Saving {
    Refused,
    /// It is a file like any other, and is opened again.
    ByInode,
    By(AnySaver),
}

type Encoded = Vec<(Vec<u8>, String)>;
type SavedBytes<'a> = Saved<&'a [u8]>;

/// A [`Saver`] whose states are encoded.
#[derive(Clone, Copy)]
pub(crate) struct AnySaver {
    pub is_per_fd: bool,
    pub save: fn(&[&Description], &mut Dump<'_>) -> Outcome<Encoded>,
    pub restore: fn(&[SavedBytes<'_>], &Restore<'_>) -> Outcome<Vec<HostFd>>,
    pub link: fn(&[u8], &HostFd, &Restore<'_>) -> Outcome<()>,
}

impl Saving {
    pub fn by<S: Saver>() -> Self {
        Self::By(AnySaver {
            is_per_fd: S::IS_PER_FD,
            save: |all, dump| {
                let saved = S::save(all, dump)?.into_iter();
                Ok(saved.map(|(state, summary)| (encode(&state), summary)).collect())
            },
            restore: |all, restore| {
                let decoded = all.iter().map(|&Saved { index, flags, state }| {
                    decode(state).map(|state| Saved { index, flags, state })
                });
                S::restore(&decoded.collect::<Outcome<Vec<_>>>()?, restore)
            },
            link: |state, fd, restore| S::link(&decode(state)?, fd, restore),
        })
    }
}

/// The text of the host's `/proc/PID/fdinfo/FD`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FdInfo(pub String);

impl FdInfo {
    /// For a host fd of the calling thread.
    pub fn read(number: i32) -> Result<Self> {
        let bytes = Source::FdInfo(HostTask::current_thread(), number).read()?;
        Ok(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The number on the line `key: number`.
    pub fn number(&self, key: &str, radix: u32) -> Result<u64> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.and_then(|value| u64::from_str_radix(value.trim_ascii(), radix).ok()).ok_or(EIO)
    }
}
