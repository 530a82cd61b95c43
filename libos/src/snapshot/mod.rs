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

use crate::base::prelude::*;
use crate::base::state::{Outcome, decode, encode};
use crate::fs::kernfs::Item;
use crate::process::Task;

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
    /// Version 2 has added a last field. Each process migrates its own checkpoint.
    fn from_version_1(mut bytes: Vec<u8>) -> Outcome<Self> {
        bytes.extend(encode(&BTreeMap::<u32, stamps::Stamp>::new()));
        decode(&bytes)
    }
}

/// The notes that hold what `sedge restore` was given.
const GIVEN: [&str; 2] = ["snapshot.arguments", "snapshot.environment"];

/// `/dev/sedge`.
pub(crate) fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    let given = |note: &'static str| {
        Item::text(move || Ok(task.rundir().read(note.as_bytes()).unwrap_or_default()))
    };
    Ok(match names {
        [] => Item::directory_of("arguments environment reseeds snapshot"),
        ["arguments"] => given(GIVEN[0]),
        ["environment"] => given(GIVEN[1]),
        ["reseeds"] => reseeds(task),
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

/// For property tests and fuzz targets.
pub(crate) fn is_state(bytes: &[u8]) -> bool {
    decode::<State>(bytes).is_ok()
}

/// `/dev/sedge/reseeds`.
fn reseeds(task: &Task) -> Item<'_> {
    let read = || Ok(if task.memory().lock().seeds.reseeds { "1\n" } else { "0\n" });
    let write = |text: &[u8]| {
        task.memory().lock().seeds.reseeds = match text.trim_ascii() {
            b"0" => false,
            b"1" => true,
            _ => return Err(EINVAL),
        };
        Ok(text.len())
    };
    Item::text(read).with_writer(write).with_permissions(0o666)
}
