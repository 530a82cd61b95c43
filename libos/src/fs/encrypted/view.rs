//! The plain content of a file that has shared mappings, in the instance's directory in memory.
//!
//! It plays the part of the page cache. A chunk is *loaded* before any mapping can reach it. From then
//! on writes go to both it and the ciphertext, and what mappings change in it is encrypted when a
//! session reads it. Only the ciphertext has the other chunks.

use core::ops::Range;

use sedge_pal::guest::Sink;
use zerocopy::IntoBytes;

use super::exclusion::{is_marked, mark};
use super::format::{BATCH, Contents};
use super::stored::{Outcome, Stored};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;

/// How much is decrypted for a mapping at a time.
pub(super) const CHUNK: u64 = 64 << 10;

/// The byte that is marked by those who will write the view back, and the one marked by mappings.
const HELD: i64 = 0;
const MAPPED: i64 = 1;

pub(super) struct View {
    pages: HostFd,
    /// A word that holds `loaded_from`, and then a byte for each chunk, which is 1 once that is loaded.
    map: HostFd,
    /// All chunks from this one on are loaded.
    loaded_from: u64,
}

const FIRST_CHUNK: u64 = 8;

/// Keeps a view alive.
#[derive(Serialize, Deserialize)]
pub(super) struct Hold(HostFd);

impl Hold {
    pub fn is_mapped(&self) -> Result<bool> {
        is_marked(&self.0, MAPPED..MAPPED + 1)
    }
}

/// Those of its pages and of its map.
fn names(stored: &Stored<'_>) -> [Vec<u8>; 2] {
    ["view", "loaded"].map(|kind| stored.note_name(kind))
}

/// Gives `to` the bytes of `range`, at the same offsets.
pub(super) fn decrypt_into(
    to: &HostFd,
    range: Range<u64>,
    mut read: impl FnMut(u64, &mut [u8]) -> Outcome<usize>,
) -> Outcome<()> {
    let mut buffer = vec![0; range.end.saturating_sub(range.start).min(BATCH as u64) as usize];
    for offset in range.clone().step_by(BATCH) {
        let bytes = &mut buffer[..(range.end - offset).min(BATCH as u64) as usize];
        read(offset, bytes)?;
        to.write_all_at(bytes, offset)?;
    }
    Ok(())
}

impl View {
    /// One that nobody holds is removed: its last user was killed, and the file may have moved on.
    pub fn find(task: &Task, stored: &Stored<'_>, size: u64) -> Result<Option<Self>> {
        let (rundir, [pages_name, map_name]) = (task.rundir(), names(stored));
        let pages = match rundir.open(&pages_name, libc::O_RDWR) {
            Err(ENOENT) => return Ok(None),
            opened => opened?,
        };
        if !is_marked(&pages, HELD..MAPPED + 1)? {
            rundir.remove(&pages_name);
            rundir.remove(&map_name);
            return Ok(None);
        }
        let mut this = Self { pages, map: rundir.open(&map_name, libc::O_RDWR)?, loaded_from: 0 };
        this.map.read_at(Sink::own(this.loaded_from.as_mut_bytes()), 0)?;
        // A writer may have been killed between the ciphertext and the view.
        if this.pages.stat()?.size as u64 != size {
            this.resize(size)?;
        }
        Ok(Some(this))
    }

    pub fn make(task: &Task, stored: &Stored<'_>, size: u64) -> Result<Self> {
        let (rundir, [pages, map]) = (task.rundir(), names(stored));
        if rundir.0.statfs()?.magic != libc::TMPFS_MAGIC as u64 {
            let what = "shared mapping of an encrypted file while SEDGE_RUNTIME_DIR is not a tmpfs";
            return Err(unsupported(format_args!("{what}"), ENODEV));
        }
        stored.changes.note();
        rundir.write(&map, u64::MAX.as_bytes())?;
        let map = rundir.open(&map, libc::O_RDWR)?;
        let pages = rundir.open_or_make(&pages, libc::S_IFREG)?;
        let this = Self { pages, map, loaded_from: u64::MAX };
        this.resize(size).map(|()| this)
    }

    /// Also gives an fd to make a mapping of. The host keeps that fd's mark until the mapping has gone
    /// from every process.
    pub fn hold(&self, access: i32) -> Result<(Hold, HostFd)> {
        let (held, for_mapping) = (self.pages.duplicate()?, self.pages.reopen_own(access)?);
        mark(&held, HELD).and(mark(&for_mapping, MAPPED)).map(|()| (Hold(held), for_mapping))
    }

    /// The parts of `range` that are loaded, or those that are not.
    pub fn runs(&self, range: Range<u64>, is_loaded: bool) -> Result<Vec<Range<u64>>> {
        let first = range.start / CHUNK;
        let listed = range.end.div_ceil(CHUNK).min(self.loaded_from).saturating_sub(first);
        let mut map = vec![0; listed as usize];
        if !map.is_empty() {
            self.map.read_at(Sink::own(&mut map), (FIRST_CHUNK + first) as i64)?;
        }
        let (mut runs, mut start, mut chunk) = (Vec::new(), range.start, first);
        for alike in map.chunk_by(|a, b| a == b) {
            chunk += alike.len() as u64;
            let end = range.end.min(chunk.saturating_mul(CHUNK));
            runs.extend(((alike[0] != 0) == is_loaded).then_some(start..end));
            start = end;
        }
        runs.extend(is_loaded.then_some(start..range.end));
        runs.retain(|run| !run.is_empty());
        Ok(runs)
    }

    /// Loads the chunks that hold `range`.
    pub fn load(&mut self, range: Range<u64>, contents: &mut Contents<'_>) -> Outcome<()> {
        let (size, start) = (contents.size(), range.start / CHUNK * CHUNK);
        let end = range.end.div_ceil(CHUNK).saturating_mul(CHUNK);
        // A mapping may be far longer than its file, and there is nothing to decrypt out there.
        let listed_end = if end.saturating_sub(start.max(size)) > BATCH as u64 {
            start.max(size.next_multiple_of(CHUNK))
        } else {
            end
        };
        for run in self.runs(start..listed_end, false)? {
            let held = run.start..run.end.min(size);
            decrypt_into(&self.pages, held, |at, bytes| Ok(contents.read(at, bytes)?))?;
            let marks = vec![1; ((run.end - run.start) / CHUNK) as usize];
            self.map.write_all_at(&marks, FIRST_CHUNK + run.start / CHUNK)?;
        }
        if listed_end < end {
            self.loaded_from = self.loaded_from.min(listed_end / CHUNK);
            self.map.write_all_at(self.loaded_from.as_bytes(), 0)?;
        }
        Ok(())
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        self.pages.read_at(Sink::own(buffer), offset as i64)
    }

    /// Follows a write that has left the file with `size` bytes.
    pub fn write(&self, offset: u64, bytes: &[u8], size: u64) -> Result<()> {
        for run in self.runs(offset..offset + bytes.len() as u64, true)? {
            let part = &bytes[(run.start - offset) as usize..(run.end - offset) as usize];
            self.pages.write_all_at(part, run.start)?;
        }
        if offset + bytes.len() as u64 == size { self.resize(size) } else { Ok(()) }
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.pages.set_len(size as i64)
    }
}
