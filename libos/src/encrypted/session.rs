//! One call's use of a file's content.

use sedge_pal::fd::Stat;

use super::format::{BATCH, Contents, Key};
use super::stored::{Outcome, Stored, with_stored};
use super::view::View;
use crate::prelude::*;

/// The ciphertext, and the view that is ahead of it while the file has a shared mapping.
pub(super) struct Session<'a> {
    pub contents: Contents<'a>,
    pub view: Option<View>,
    /// That of the ciphertext.
    pub stat: &'a Stat,
    host: &'a HostFd,
}

/// Runs `work` during a turn on the open `ciphertext`.
pub(super) fn with_session<T>(
    task: &Task,
    ciphertext: &File,
    work: impl FnOnce(&mut Session<'_>) -> Outcome<T>,
) -> Result<T> {
    with_stored(task, ciphertext, |stored, key, stat| {
        work(&mut Session::open(task, stored, key, stat)?)
    })
    .map_err(|failure| failure.report(&ciphertext.host, EIO))
}

impl<'a> Session<'a> {
    pub fn open(task: &Task, stored: &'a Stored<'_>, key: &Key, stat: &'a Stat) -> Outcome<Self> {
        let contents = stored.open(key)?;
        let view = View::find(task, stat, contents.size())?;
        Ok(Self { contents, view, stat, host: stored.host })
    }

    pub fn size(&self) -> u64 {
        self.contents.size()
    }

    pub fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Outcome<usize> {
        match &self.view {
            Some(view) => Ok(view.read(offset, buffer)?),
            None => Ok(self.contents.read(offset, buffer)?),
        }
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Outcome<()> {
        self.check_room(offset)?;
        self.contents.write(offset, bytes)?;
        Ok(self.view.iter().try_for_each(|view| view.write(offset, bytes))?)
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
        let system = self.host.filesystem_stat()?;
        let is_short = gap / system.block_size.max(1) > system.available_blocks;
        if is_short && system.blocks != 0 { Err(ENOSPC) } else { Ok(()) }
    }
}
