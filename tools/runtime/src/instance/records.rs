//! What is kept of a detached instance: its name, its output, and once it has ended, its report.
//!
//! Each has a directory on a disk, which is locked while it runs. One that is neither locked nor has a
//! report belongs to an instance whose supervisor was killed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::directory::{self, Locked};
use super::removal::remove_tree;
use crate::ending::Ending;
use crate::error::{Error, Result, cannot, failed_to};

const NAME: &str = "name";
const LOG: &str = "log";
const OLDER_LOG: &str = "log.1";
const REPORT: &str = "report.json";
const LONGEST_LOG: u64 = 64 << 20;
const MOST_RECORDS: usize = 256;

fn base() -> PathBuf {
    let parent = std::env::var_os(directory::CHOSEN).unwrap_or(directory::ON_DISK.into());
    Path::new(&parent).join(format!("sedge-logs-{}", rustix::process::geteuid().as_raw()))
}

pub(super) fn sweep() {
    let unfinished = directory::entries(&base()).filter(|path| !path.join(REPORT).exists());
    unfinished.for_each(|path| directory::remove_if_left(&path));
}

/// A detached instance of this user's, which may have ended. The last 256 that have are kept.
#[derive(Clone, Debug)]
pub struct Record {
    /// As [`Instance::id`](super::Instance::id).
    pub id: String,
    /// As [`Instance::name`](super::Instance::name).
    pub name: String,
    directory: PathBuf,
}

impl Record {
    /// The oldest first.
    pub fn all() -> Vec<Self> {
        let read = |directory: PathBuf| {
            let name = fs::read_to_string(directory.join(NAME)).ok()?;
            Some(Self { id: directory.file_name()?.to_str()?.into(), name, directory })
        };
        let mut all: Vec<_> = directory::entries(&base()).filter_map(read).collect();
        all.sort_by_cached_key(|one| one.directory.join(NAME).metadata().ok()?.modified().ok());
        all
    }

    /// The newest with this id or name, or else the one with an id that begins so.
    pub fn find(wanted: &str) -> Result<Self> {
        let mut all = Self::all();
        if let Some(at) = all.iter().rposition(|one| one.id == wanted || one.name == wanted) {
            return Ok(all.swap_remove(at));
        }
        all.retain(|one| !wanted.is_empty() && one.id.starts_with(wanted));
        match all.len() {
            0 | 1 => all.pop().ok_or(Error::NoSuchRecord(wanted.into())),
            _ => Err(Error::AmbiguousInstance(
                wanted.into(),
                all.into_iter().map(|one| one.id).collect(),
            )),
        }
    }

    /// `None` while it runs.
    pub fn ending(&self) -> Option<Ending> {
        serde_json::from_slice(&fs::read(self.directory.join(REPORT)).ok()?).ok()
    }

    fn is_running(&self) -> bool {
        !self.directory.join(REPORT).exists()
            && File::open(&self.directory).is_ok_and(|it| it.try_lock_shared().is_err())
    }

    /// Copies its output so far, or if it `follows`, until its end.
    pub fn copy_log(&self, to: &mut impl Write, follows: bool) -> io::Result<()> {
        let path = self.directory.join(LOG);
        let mut log = File::open(&path)?;
        let is_same =
            |a: &File, b: &File| io::Result::Ok(a.metadata()?.ino() == b.metadata()?.ino());
        if let Ok(mut older) = File::open(self.directory.join(OLDER_LOG))
            && !is_same(&older, &log)?
        {
            io::copy(&mut older, to)?;
        }
        loop {
            let (goes_on, newest) = (follows && self.is_running(), File::open(&path));
            io::copy(&mut log, to).and_then(|_| to.flush())?;
            match newest {
                Ok(newest) if !is_same(&newest, &log)? => log = newest,
                _ if goes_on => std::thread::sleep(Duration::from_millis(25)),
                _ => return Ok(()),
            }
        }
    }

    /// Removes it, unless it still runs.
    pub fn remove(self) -> Result<()> {
        if self.is_running() {
            return Err(Error::Settings(format!(
                "instance {:?} is running; stop it first",
                self.name
            )));
        }
        remove_tree(&self.directory);
        Ok(())
    }
}

/// The record of the caller's instance. A guest may have its directory in a mount, so no name there is trusted.
pub struct OpenRecord {
    directory: Locked,
    log: File,
}

fn create(directory: &Locked, name: &str) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(&directory.lock, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

impl OpenRecord {
    pub fn create(id: &str, name: &str) -> Result<Self> {
        let ended: Vec<_> =
            Record::all().into_iter().filter(|one| one.directory.join(REPORT).exists()).collect();
        ended.iter().rev().skip(MOST_RECORDS - 1).for_each(|one| remove_tree(&one.directory));
        let make = || {
            let path = directory::prepare_base(&base())?.join(id);
            // A sweep may take it for a leftover before it is locked.
            let mut attempts = (0..100).map(|_| Locked::make(path.clone()));
            let is_final = |made: &io::Result<_>| {
                made.as_ref().err().is_none_or(|it| it.kind() != io::ErrorKind::NotFound)
            };
            let directory = attempts.find(is_final).ok_or(io::ErrorKind::NotFound)??;
            let log = create(&directory, LOG)?;
            create(&directory, NAME)?.write_all(name.as_bytes()).map(|()| Self { directory, log })
        };
        make().map_err(|error| cannot("keep the instance's output in", &base(), error))
    }

    pub fn log(&self) -> BorrowedFd<'_> {
        self.log.as_fd()
    }

    /// Begins a new log if this one is long, and says whether it has.
    pub fn rotate(&mut self) -> bool {
        let at = &self.directory.lock;
        let is_long = self.log.metadata().is_ok_and(|log| log.len() > LONGEST_LOG);
        let _ = is_long.then(|| rustix::fs::renameat(at, LOG, at, OLDER_LOG));
        match is_long.then(|| create(&self.directory, LOG)) {
            Some(Ok(new)) => self.log = new,
            Some(Err(_)) => _ = self.log.set_len(0),
            None => {}
        }
        is_long
    }

    pub fn finish(&self, report: &[u8]) -> Result<()> {
        const DRAFT: &str = "draft";
        let at = &self.directory.lock;
        let written = create(&self.directory, DRAFT).and_then(|mut draft| draft.write_all(report));
        written
            .and_then(|()| Ok(rustix::fs::renameat(at, DRAFT, at, REPORT)?))
            .map_err(failed_to("keep the report"))
    }

    pub fn copy_log(&self, to: &mut impl Write) -> io::Result<()> {
        io::copy(
            &mut File::open(format!(
                "/proc/self/fd/{}",
                std::os::fd::AsRawFd::as_raw_fd(&self.log)
            ))?,
            to,
        )
        .map(drop)
    }

    pub fn discard(&self) {
        remove_tree(&self.directory.path);
    }
}
