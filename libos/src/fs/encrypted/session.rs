//! One call's use of a file's content.

use sedge_pal::file::transfer::Flush;

use super::Ciphertext;
use super::format::{BATCH, Contents, Key, NODE};
use super::stored::{Outcome, Stored, with_stored};
use super::view::View;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::File;

/// The ciphertext, and the view that is ahead of it while the file has a shared mapping.
pub(super) struct Session<'a> {
    pub contents: Contents<'a>,
    pub view: Option<View>,
    pub stored: &'a Stored<'a>,
    /// After a write has failed, `contents` may be ahead of the file.
    has_failed: bool,
}

/// Runs `work` during a turn on the open `ciphertext`. It goes on from the last such call if it can.
pub(super) fn with_session<T>(
    task: &Task,
    ciphertext: &File,
    work: impl FnOnce(&mut Session<'_>) -> Outcome<T>,
) -> Result<T> {
    let Ciphertext(_, cache) = ciphertext.require(EBADF)?;
    with_stored(task, ciphertext, |stored, key| {
        let mut session = match cache.take() {
            Some(state) => Session::new(Contents::attach(stored, state), None, stored),
            None => Session::open(task, stored, key)?,
        };
        let result = work(&mut session)?;
        if session.view.is_none()
            && !session.has_failed
            && let Some(state) = session.contents.detach()
        {
            cache.put(state, stored.changes);
        }
        Ok(result)
    })
    .map_err(|failure| failure.report(&ciphertext.host, EIO))
}

/// Writes each run of pages in which `new` differs from `old`. Both start at `offset`.
fn store_changes(contents: &mut Contents<'_>, offset: u64, old: &[u8], new: &[u8]) -> Outcome<()> {
    let is_same: Vec<_> = old.chunks(NODE).zip(new.chunks(NODE)).map(|(a, b)| a == b).collect();
    let mut start = 0;
    for run in is_same.chunk_by(|a, b| a == b) {
        let end = new.len().min(start + run.len() * NODE);
        if !run[0] {
            contents.write(offset + start as u64, &new[start..end])?;
        }
        start = end;
    }
    Ok(())
}

impl<'a> Session<'a> {
    pub fn open(task: &Task, stored: &'a Stored<'a>, key: &Key) -> Outcome<Self> {
        let contents = stored.open(key)?;
        let view = View::find(task, stored, contents.size())?;
        Ok(Self::new(contents, view, stored))
    }

    fn new(contents: Contents<'a>, view: Option<View>, stored: &'a Stored<'a>) -> Self {
        Self { contents, view, stored, has_failed: false }
    }

    pub fn size(&self) -> u64 {
        self.contents.size()
    }

    /// What mappings have changed is stored before it is shown, so that a kill cannot take it back.
    pub fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Outcome<usize> {
        let len = self.contents.read(offset, buffer)?;
        let Some(view) = &self.view else { return Ok(len) };
        for run in view.runs(offset..offset + len as u64, true)? {
            let old = &mut buffer[(run.start - offset) as usize..(run.end - offset) as usize];
            let mut new = vec![0; old.len()];
            view.read(run.start, &mut new)?;
            if new != old && self.stored.make_writable()? {
                store_changes(&mut self.contents, run.start, old, &new)?;
                old.copy_from_slice(&new);
            }
        }
        Ok(len)
    }

    /// Stores all that mappings have changed.
    pub fn write_back(&mut self) -> Outcome<()> {
        let Some(view) = &self.view else { return Ok(()) };
        for run in view.runs(0..self.size(), true)? {
            let mut bytes = vec![0; (run.end - run.start).min(BATCH as u64) as usize];
            for offset in run.clone().step_by(BATCH) {
                self.read(offset, &mut bytes[..(run.end - offset).min(BATCH as u64) as usize])?;
            }
        }
        Ok(())
    }

    pub fn checkpoint(&mut self, flush: Flush) -> Outcome<()> {
        self.stored.unnoticed(flush, || Ok(self.contents.checkpoint()?))
    }

    /// Leaves the file as Gramine reads it, if it has a name to be read by.
    pub fn finish(&mut self) -> Outcome<()> {
        let is_due = !self.stored.is_deleted() && self.contents.needs_checkpoint()?;
        if is_due { self.checkpoint(Flush::Data) } else { Ok(()) }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Outcome<()> {
        self.check_room(offset)?;
        self.contents.write(offset, bytes).inspect_err(|_| self.has_failed = true)?;
        Ok(self.view.iter().try_for_each(|view| view.write(offset, bytes, self.size()))?)
    }

    pub fn resize(&mut self, size: u64) -> Outcome<()> {
        self.check_room(size)?;
        self.contents.resize(size)?;
        Ok(self.view.iter().try_for_each(|view| view.resize(size))?)
    }

    /// The format has no holes, and a far offset should fail before it has filled the disk.
    fn check_room(&self, size: u64) -> Result<()> {
        let gap = size.saturating_sub(self.size());
        if gap <= BATCH as u64 {
            return Ok(());
        }
        let system = self.stored.host.statfs()?;
        let is_short = gap / system.block_size.max(1) > system.available_blocks;
        if is_short && system.blocks != 0 { Err(ENOSPC) } else { Ok(()) }
    }
}
