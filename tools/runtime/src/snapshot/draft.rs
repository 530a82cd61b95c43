//! Writes a snapshot's file, so that the one that it replaces stays whole until the last step.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use sedge_libos::snapshot::wire::FIRST_PAGE;

use super::file::{self, Extent};
use crate::error::{Error, Result, cannot};

/// Where a snapshot goes. The directory is held, since a guest may put a link in its path later.
pub struct Destination {
    /// As the user gave it.
    pub path: PathBuf,
    /// Whether the file must outlast a power cut.
    pub is_durable: bool,
    directory: OwnedFd,
    name: OsString,
}

impl Destination {
    /// Fails if no snapshot could be written there.
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let directory = fs::open(path.with_file_name("."), flags, Mode::empty())?;
            let this = Self { path: path.into(), is_durable: true, directory, name };
            Draft::create(&this)?;
            Ok(this)
        };
        open().map_err(|error| cannot("write", path, error))
    }

    /// Its path, with the directory resolved.
    pub fn target(&self) -> io::Result<PathBuf> {
        let directory = format!("/proc/self/fd/{}", self.directory.as_raw_fd());
        Ok(std::fs::read_link(directory)?.join(&self.name))
    }

    pub fn unwritable(&self, error: io::Error) -> Error {
        cannot("write", &self.path, error)
    }
}

pub struct Draft<'a> {
    file: File,
    to: &'a Destination,
    /// Its name on the way there. Where the file system allows, it has none until then.
    passage: String,
    is_named: bool,
    pages: crc32fast::Hasher,
}

impl<'a> Draft<'a> {
    pub fn create(to: &'a Destination) -> io::Result<Self> {
        let old = fs::statat(&to.directory, &to.name, AtFlags::SYMLINK_NOFOLLOW);
        if old.is_ok_and(|old| FileType::from_raw_mode(old.st_mode) != FileType::RegularFile) {
            return Err(io::Error::other("it exists, and is not a regular file"));
        }
        let mut unique = [0; 8];
        rustix::rand::getrandom(&mut unique, rustix::rand::GetRandomFlags::empty())?;
        let passage = format!(".sedge-snapshot-{:016x}.tmp", u64::from_ne_bytes(unique));
        let own = Mode::RUSR | Mode::WUSR;
        let open = |name: &str, how| {
            fs::openat(&to.directory, name, how | OFlags::WRONLY | OFlags::CLOEXEC, own)
        };
        let (file, is_named) = match open(".", OFlags::TMPFILE) {
            Ok(file) => (file, false),
            Err(_) => (open(&passage, OFlags::CREATE | OFlags::EXCL)?, true),
        };
        let mut this = Self { file: file.into(), to, passage, is_named, pages: Default::default() };
        fs::fchmod(&this.file, own)?;
        this.file.seek(SeekFrom::Start(FIRST_PAGE))?;
        Ok(this)
    }

    pub fn add_pages(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pages.update(bytes);
        self.file.write_all(bytes)
    }

    /// Adds the sections that follow the pages, and the header.
    pub fn finish(&mut self, fd_ceiling: u32, sections: [&[u8]; 3]) -> io::Result<()> {
        let (mut end, checksum) = (self.file.stream_position()?, self.pages.clone().finalize());
        let mut extents =
            vec![Extent { offset: FIRST_PAGE, len: end - FIRST_PAGE, checksum: checksum.into() }];
        for section in sections {
            self.file.write_all(section)?;
            let len = section.len() as u64;
            extents.push(Extent { offset: end, len, checksum: file::checksum(section) });
            end += len;
        }
        self.file.write_all_at(&file::header(fd_ceiling, &extents), 0)
    }

    pub fn flush(&self) -> io::Result<()> {
        if self.to.is_durable { self.file.sync_all() } else { Ok(()) }
    }

    /// Gives it its name, once it is flushed.
    pub fn commit(mut self) -> io::Result<()> {
        let Destination { directory, name, .. } = self.to;
        if !self.is_named {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            fs::linkat(CWD, own, directory, &self.passage, AtFlags::SYMLINK_FOLLOW)?;
            self.is_named = true;
        }
        fs::renameat(directory, &self.passage, directory, name)?;
        self.is_named = false;
        // A directory that cannot be read cannot be flushed, and the host does that in its own time.
        let readable = fs::openat(directory, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(readable.ok().filter(|_| self.to.is_durable).map_or(Ok(()), fs::fsync)?)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if self.is_named {
            let _ = fs::unlinkat(&self.to.directory, &self.passage, AtFlags::empty());
        }
    }
}
