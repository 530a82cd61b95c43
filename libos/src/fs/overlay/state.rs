//! An overlay between two runs: what its upper tree means, by paths alone.
//!
//! These types are a file format, which only a new [`MAGIC`] with a migration may change. A guest
//! can have a say in every byte of it. A path starts at the root, whose own is empty.

use alloc::collections::BTreeMap;

use sedge_pal::fd::Stat;

pub use crate::base::config::UPPER;
use crate::base::owners::Owners;
use crate::base::prelude::*;

const MAGIC: &[u8] = b"sedge overlay 1\n";

/// Beside [`UPPER`], an overlay's directory holds its [`State`] and what only a run needs.
pub const STATE: &str = "state";
pub const WORK: &str = "work";

/// The guest sees each of `entries`. In a directory that has an [`Origin`], it also sees the lower
/// directory's own entries, but for those in `hidden`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// All that counts in the upper tree. Without the root, the lower tree shows as it is.
    pub entries: BTreeMap<Vec<u8>, Entry>,
    /// The lower paths that an entry has taken the place of, or that were removed or moved, each as
    /// it was when the guest first touched it. `None` if the lower tree had no such name. The root is
    /// among them if it is an entry.
    pub hidden: BTreeMap<Vec<u8>, Option<Fingerprint>>,
    /// What lies in the upper tree and does not count, each before its directory.
    pub unused: Vec<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub owners: Owners,
    /// Whether the host's mode differs from that in `owners`.
    pub is_mode_recorded: bool,
    /// Its `security.capability`, which the host cannot hold.
    pub capabilities: Option<Vec<u8>>,
    /// `None` for what the guest has made.
    pub origin: Option<Origin>,
}

/// The lower inode that an entry stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub path: Vec<u8>,
    /// A regular file whose content is still the lower file's. The upper one is empty.
    pub is_hollow: bool,
    /// Its status is the lower one's. In a store, that is a directory with a change somewhere below.
    pub is_pristine: bool,
}

/// What tells whether a lower inode has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub mode: u32,
    pub inode: u64,
    pub size: u64,
    /// In nanoseconds.
    pub modified: i64,
    pub changed: i64,
}

impl Fingerprint {
    pub fn of(stat: &Stat) -> Self {
        let [modified, changed] = [stat.modified, stat.changed]
            .map(|time| time.seconds.wrapping_mul(1_000_000_000).wrapping_add(time.nanoseconds));
        Self { mode: stat.mode, inode: stat.inode, size: stat.size as u64, modified, changed }
    }
}

/// Whether it leads down from the root, by plain names.
fn is_clean(path: &[u8]) -> bool {
    let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    path.is_empty() || path.split(|&byte| byte == b'/').all(is_plain)
}

impl State {
    pub fn to_bytes(&self) -> Vec<u8> {
        [MAGIC, &crate::base::state::encode(self)].concat()
    }

    /// `None` if it is damaged, or has a path that could lead out of a tree.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let this: Self = postcard::from_bytes(bytes.strip_prefix(MAGIC)?).ok()?;
        let origins = this.entries.values().filter_map(|entry| Some(&entry.origin.as_ref()?.path));
        let mut paths = this.entries.keys().chain(this.hidden.keys()).chain(&this.unused);
        (paths.by_ref().chain(origins).all(|path| is_clean(path))).then_some(this)
    }
}
