//! Snapshots: the checkpoints of all of an instance's processes, with the host's objects and memory.
//!
//! One process [`lead`]s. It has every process [`freeze`], gathers what they hold, and streams it
//! to a recorder outside the instance, which writes the file. To [`restore`], a new instance's first
//! process builds every object again and forks the others. Both run confined, so a snapshot can do
//! nothing that its guest could not. docs/snapshots.md has the format.

mod contents;
mod cpu;
mod descriptions;
pub(crate) mod freeze;
#[cfg(test)]
pub(crate) mod layout;
mod lead;
mod objects;
mod pipes;
mod process;
pub(crate) mod random;
pub(crate) mod restore;
mod schedule;
mod sockets;
mod stamps;
mod terminal;
pub(crate) mod thread;
mod ties;
mod trees;
pub mod wire;

use alloc::collections::BTreeMap;
use core::fmt::Display;

pub(crate) use process::Revival;

use crate::abi::Quoted;
use crate::notes;
use crate::prelude::*;
use crate::pseudo::Item;

/// Why a snapshot cannot be taken or restored, in words for the user.
#[derive(Serialize, Deserialize)]
pub(crate) struct Refusal(pub String);

type Outcome<T> = core::result::Result<T, Refusal>;

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self(format!("{error}"))
    }
}

fn refuse<T>(reason: impl Display) -> Outcome<T> {
    Err(Refusal(format!("{reason}")))
}

trait About<T> {
    /// Puts what a failure concerns before its reason.
    fn about(self, subject: impl Display) -> Outcome<T>;
}

impl<T, E: Into<Refusal>> About<T> for core::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Outcome<T> {
        self.or_else(|error| refuse(format_args!("{subject}: {}", error.into().0)))
    }
}

/// Everything in a snapshot but the pages.
#[derive(Serialize, Deserialize)]
struct State {
    cpu: cpu::Features,
    /// What each of the steady clocks read.
    clocks: [i64; 3],
    /// How many process and thread ids had been handed out.
    id_count: u64,
    trees: Vec<trees::Tree>,
    objects: Vec<objects::Object>,
    descriptions: descriptions::Table,
    processes: Vec<process::SavedProcess>,
    /// By object.
    stamps: BTreeMap<u32, stamps::Stamp>,
}

impl State {
    /// Version 2 has added a last field to the state, and one to each process's checkpoint.
    fn from_version_1(mut bytes: Vec<u8>) -> Outcome<Self> {
        bytes.extend(encode(&BTreeMap::<u32, stamps::Stamp>::new()));
        let mut this: Self = decode(&bytes)?;
        for process in &mut this.processes {
            if let process::Life::Running(running, _) = &mut process.life {
                running.checkpoint.extend(encode(&random::Seeds::default()));
            }
        }
        Ok(this)
    }
}

/// The notes that hold what `sedge restore` was given.
const GIVEN: [&str; 2] = ["snapshot.arguments", "snapshot.environment"];

/// `/dev/sedge`.
pub(crate) fn find<'a>(task: &'a Task, names: &[&str]) -> Result<Item<'a>> {
    let given = |note: &'static str| {
        Item::text(move || Ok(notes::read(task, note.as_bytes()).unwrap_or_default()))
    };
    Ok(match names {
        [] => Item::directory_of("arguments environment reseeds snapshot"),
        ["arguments"] => given(GIVEN[0]),
        ["environment"] => given(GIVEN[1]),
        ["reseeds"] => random::declaration(task),
        ["snapshot"] => Item::text(|| freeze::take_for_guest(task)),
        _ => return Err(ENOENT),
    })
}

/// The word after `key` and a colon, in a text of the host's `/proc`.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = |line: &'a str| line.strip_prefix(key)?.strip_prefix(':');
    text.lines().find_map(value)?.split_ascii_whitespace().next()
}

fn number(text: &str, key: &str, radix: u32) -> Result<u64> {
    field(text, key).and_then(|word| u64::from_str_radix(word, radix).ok()).ok_or(EIO)
}

fn read_text(source: pal::system::procfs::Source<'_>) -> Result<String> {
    source.read().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The host's `fdinfo` for an fd of the calling thread.
fn fd_info(number: i32) -> Result<String> {
    let this = pal::system::procfs::HostTask::current_thread();
    read_text(pal::system::procfs::Source::FdInfo(this, number))
}

/// The clock of a timerfd.
pub(crate) fn clock_of(timer: &HostFd) -> Result<i32> {
    number(&fd_info(timer.number())?, "clockid", 10).map(|clock| clock as i32)
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every part of a snapshot can be written")
}

fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> Outcome<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => refuse("its state is damaged, or was written by another release of Sedge"),
    }
}

/// For property tests and fuzz targets.
pub(crate) fn is_state(bytes: &[u8]) -> bool {
    decode::<State>(bytes).is_ok()
}

fn quoted(text: &[u8]) -> String {
    format!("{}", Quoted(text))
}
