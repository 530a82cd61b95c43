//! The plain content of a file that has shared mappings, in the instance's directory in memory.
//!
//! It plays the part of the page cache: mappings are made of it, and writes go to both it and the
//! ciphertext. What mappings change is encrypted when a session reads it.

use core::ops::Range;

use sedge_pal::fd::Stat;
use sedge_pal::guest::Sink;

use super::cache::Changes;
use super::exclusion::{is_marked, mark};
use super::format::{BATCH, Contents};
use super::stored::Outcome;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;

/// The byte that is marked by those who will write the view back, and the one marked by mappings.
const HELD: i64 = 0;
const MAPPED: i64 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct View(HostFd);

fn name(ciphertext: &Stat) -> Vec<u8> {
    format!("encrypted.{:x}.{:x}.view", ciphertext.device, ciphertext.inode).into_bytes()
}

/// Gives `to` the bytes of `range`, at the same offsets, and ends it there.
pub(super) fn decrypt_into(
    to: &HostFd,
    range: Range<u64>,
    mut read: impl FnMut(u64, &mut [u8]) -> Outcome<usize>,
) -> Outcome<()> {
    for offset in range.clone().step_by(BATCH) {
        let mut bytes = vec![0; (range.end - offset).min(BATCH as u64) as usize];
        read(offset, &mut bytes)?;
        to.write_all_at(&bytes, offset)?;
    }
    Ok(to.set_len(range.end as i64)?)
}

impl View {
    /// One that nobody holds is removed: its last user was killed, and the file may have moved on.
    pub fn find(task: &Task, ciphertext: &Stat, size: u64) -> Result<Option<Self>> {
        let view = match task.rundir().open(&name(ciphertext), libc::O_RDWR) {
            Err(ENOENT) => return Ok(None),
            opened => Self(opened?),
        };
        if !is_marked(&view.0, HELD..MAPPED + 1)? {
            task.rundir().remove(&name(ciphertext));
            return Ok(None);
        }
        // A writer may have been killed between the ciphertext and the view.
        if view.0.stat()?.size as u64 != size {
            view.resize(size)?;
        }
        Ok(Some(view))
    }

    pub fn make(task: &Task, ciphertext: &Stat, contents: &mut Contents<'_>) -> Outcome<Self> {
        if task.rundir().0.statfs()?.magic != libc::TMPFS_MAGIC as u64 {
            let what = "shared mapping of an encrypted file while SEDGE_RUNTIME_DIR is not a tmpfs";
            return Err(unsupported(format_args!("{what}"), ENODEV).into());
        }
        Changes::of(task, ciphertext).note();
        let view = task.rundir().open_or_make(&name(ciphertext), libc::S_IFREG)?;
        decrypt_into(&view, 0..contents.size(), |at, bytes| Ok(contents.read(at, bytes)?))
            .inspect_err(|_| task.rundir().remove(&name(ciphertext)))?;
        Ok(Self(view))
    }

    /// Keeps the view alive for as long as this lives, and gives an fd to make a mapping of. The
    /// host keeps that fd's mark until the mapping has gone from every process.
    pub fn hold(&self, access: i32) -> Result<HostFd> {
        let for_mapping = self.0.reopen_own(access)?;
        mark(&self.0, HELD).and(mark(&for_mapping, MAPPED)).map(|()| for_mapping)
    }

    pub fn is_mapped(&self) -> Result<bool> {
        is_marked(&self.0, MAPPED..MAPPED + 1)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if buffer.is_empty() { Ok(0) } else { self.0.read_at(Sink::own(buffer), offset as i64) }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    pub fn resize(&self, size: u64) -> Result<()> {
        self.0.set_len(size as i64)
    }
}
