//! What the host's files held when the guest replaced or removed them.
//!
//! A file's times and inode also change when it is linked, touched or checked out again. With its
//! digest, that can be told from an edit. Hashing delays the end of a run, so it has a budget.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use sedge_libos::overlay::Lower;
use sedge_libos::overlay::state::{Fingerprint, State};
use sha2::{Digest as _, Sha256};

use super::tree::open_regular;
use crate::host::io_error;

const LARGEST: u64 = 16 << 20;
/// The bytes that one run hashes at most, and what opening a file counts as.
const BUDGET: u64 = 256 << 20;
const OPENING: u64 = 16 << 10;

type Digest = [u8; 32];

/// By inode and ctime.
#[derive(Default)]
pub struct Digests(BTreeMap<(u64, i64), Digest>);

/// It lies beside the overlay's directory, where no guest writes.
fn file_for(upper: &Path) -> PathBuf {
    upper.parent().unwrap_or(upper).with_extension("digests")
}

fn digest(file: &File) -> io::Result<Digest> {
    let mut bytes = Vec::new();
    file.take(LARGEST + 1).read_to_end(&mut bytes)?;
    Ok(Sha256::digest(bytes).into())
}

impl Digests {
    pub fn load(upper: &Path) -> Self {
        let bytes = fs::read(file_for(upper)).unwrap_or_default();
        Self(postcard::from_bytes(&bytes).unwrap_or_default())
    }

    /// Whether a file holds what was seen. `None` if that cannot be told.
    pub fn is_as_seen(
        &self,
        seen: &Fingerprint,
        open: impl FnOnce() -> io::Result<File>,
    ) -> Option<bool> {
        let known = self.0.get(&(seen.inode, seen.changed))?;
        Some(digest(&open().ok()?).ok()? == *known)
    }
}

/// Hashes the files that are still as the guest saw them. What fails only stays unknown.
pub fn remember(upper: &Path, lower: &Lower, state: &State) {
    let (Digests(known), mut kept, mut left) = (Digests::load(upper), BTreeMap::new(), BUDGET);
    let mut files = Vec::from_iter(state.hidden.iter().filter_map(|(path, seen)| {
        seen.filter(|it| it.mode & libc::S_IFMT == libc::S_IFREG && it.size <= LARGEST)
            .map(|seen| (!state.entries.contains_key(path), seen.size, path, seen))
    }));
    files.sort_by_key(|&(is_removed, size, ..)| (is_removed, size));
    for (_, size, path, seen) in files {
        let key = (seen.inode, seen.changed);
        let hash = || {
            left = left.checked_sub(size + OPENING)?;
            let file = lower.open_file(path, libc::O_PATH).map_err(io_error).and_then(open_regular);
            let digest = digest(&file.ok()?).ok()?;
            (Fingerprint::of(&lower.stat(path).ok()?) == seen).then_some(digest)
        };
        kept.extend(known.get(&key).copied().or_else(hash).map(|digest| (key, digest)));
    }
    if let (true, Ok(bytes)) = (kept != known, postcard::to_allocvec(&kept)) {
        let _ = fs::write(file_for(upper), bytes);
    }
}
