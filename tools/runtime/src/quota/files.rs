//! How much a guest's files hold. It may be changing them, so no link is followed.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::tasks::Process;

/// What a file costs besides its content.
const INODE_BYTES: u64 = 512;
/// Each level takes an fd.
const DEEPEST: u32 = 256;

/// What is in use in the file system at `path`.
pub fn used(path: &Path) -> u64 {
    rustix::fs::statvfs(path).map_or(0, |it| {
        (it.f_blocks - it.f_bfree) * it.f_frsize + (it.f_files - it.f_ffree) * INODE_BYTES
    })
}

/// A sum in which no file counts twice.
#[derive(Default)]
pub struct Tally {
    pub bytes: u64,
    /// Whether a directory could not be read.
    pub is_partial: bool,
    seen: HashSet<(u64, u64)>,
}

impl Tally {
    fn add(&mut self, stat: &Stat) {
        if self.seen.insert((stat.st_dev, stat.st_ino)) {
            self.bytes += stat.st_blocks as u64 * 512 + INODE_BYTES;
        }
    }

    pub fn add_trees(&mut self, roots: &[PathBuf]) {
        roots.iter().for_each(|root| self.add_tree(CWD, root, 0));
    }

    fn add_tree(&mut self, parent: impl AsFd, name: &Path, depth: u32) {
        let Ok(stat) = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) else { return };
        self.add(&stat);
        if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            return;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        match rustix::fs::openat(&parent, name, flags, Mode::empty())
            .and_then(|fd| Ok((Dir::read_from(&fd)?, fd)))
        {
            Ok((entries, directory)) if depth < DEEPEST => {
                for entry in entries
                    .map_while(Result::ok)
                    .filter(|it| ![c".", c".."].contains(&it.file_name()))
                {
                    self.add_tree(
                        directory.as_fd(),
                        crate::host::as_path(entry.file_name().to_bytes()),
                        depth + 1,
                    );
                }
            }
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
            _ => self.is_partial = true,
        }
    }

    /// Adds the open files that have lost their names in `roots`, and if asked for, those of `memfd_create`.
    pub fn add_nameless(&mut self, processes: &[Process], roots: &[PathBuf], with_memfds: bool) {
        let counts = |name: PathBuf| {
            let text = name.as_os_str().as_bytes();
            text.ends_with(b" (deleted)")
                && (with_memfds && text.starts_with(b"/memfd:")
                    || roots.iter().any(|root| name.starts_with(root)))
        };
        let found =
            processes.iter().flat_map(Process::fds).filter(|fd| fd.read_link().is_ok_and(counts));
        found.filter_map(|fd| rustix::fs::stat(fd).ok()).for_each(|stat| self.add(&stat));
    }
}

/// A tally that is slow to take, beside a gauge of the host's that is quick to read and grows with it.
pub struct Estimate {
    bytes: u64,
    gauge: u64,
    due: Instant,
}

impl Estimate {
    pub fn new(gauge: u64) -> Self {
        Self { bytes: 0, gauge, due: Instant::now() }
    }

    /// Takes the tally again from time to time, and whenever it may be more than `room`.
    pub fn get(&mut self, gauge: u64, room: u64, take: impl FnOnce() -> Tally) -> u64 {
        let (start, guess) = (Instant::now(), (self.bytes + gauge).saturating_sub(self.gauge));
        if start >= self.due || guess.max(self.bytes) > room {
            let Tally { bytes, is_partial, .. } = take();
            let due = start + (start.elapsed() * 50).max(Duration::from_millis(100));
            *self = Self { bytes: if is_partial { bytes.max(guess) } else { bytes }, gauge, due };
        }
        self.bytes
    }

    /// Has the next [`Self::get`] take the tally.
    pub fn forget(&mut self) {
        self.due = Instant::now();
    }
}
