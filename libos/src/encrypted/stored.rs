//! The format's storage on the host, and the checks that come before any use of a file.

use sedge_pal::cpu::with_vector_registers;
use sedge_pal::directory::Name;
use sedge_pal::fd::Stat;
use sedge_pal::guest::{Sink, Source};
use sedge_pal::path::{self, OpenHow};

use super::exclusion::Turn;
use super::format::{Contents, Error, JOURNAL_SUFFIX, Key, NODE, Node, Storage};
use crate::abi::Quoted;
use crate::config::Encryption;
use crate::prelude::*;
use crate::vfs;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Format(#[from] Error),
    #[error("the key {0:?} is not set; see fs.insecure__keys")]
    NoKey(&'static str),
    #[error("it is bound to the path {}, and was found at {}", Quoted(bound), Quoted(found))]
    Misplaced { bound: Vec<u8>, found: Vec<u8> },
    #[error("another instance has it open, and only one may while it is written")]
    Claimed,
}

pub(super) type Outcome<T> = core::result::Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self::Format(error.into())
    }
}

impl Failure {
    /// Logs it, unless the error number says it all. `otherwise` is for a file that fails a check.
    pub fn report(self, file: &HostFd, otherwise: Errno) -> Errno {
        let error = match self {
            Self::Format(Error::Host(error)) => return error,
            Self::Format(Error::TooLarge) => return EFBIG,
            Self::Format(Error::PathTooLong) => ENAMETOOLONG,
            Self::Claimed => EBUSY,
            _ => otherwise,
        };
        let name = file.host_name().unwrap_or_default();
        tracing::error!("cannot use the encrypted file {}: {self}", Quoted(&name));
        error
    }
}

/// A file of an encrypted mount, under one name.
pub(super) struct Stored<'a> {
    pub host: &'a HostFd,
    settings: &'static Encryption,
    /// The canonical host path of the mount, and that of the file.
    source: &'static [u8],
    name: Vec<u8>,
    is_deleted: bool,
}

impl<'a> Stored<'a> {
    /// `file` is readable. Its name is stable only during a [`Turn`] on it.
    pub fn of(task: &Task, file: &'a File) -> Result<Self> {
        let mount = file.origin.mount(&task.config().mounts);
        let source = mount.and_then(|mount| mount.source.host_path()).ok_or(EIO)?;
        let settings = super::settings(task, file.origin).ok_or(EIO)?;
        let (name, is_deleted) = vfs::last_host_path(&file.host)?;
        Ok(Self { host: &file.host, settings, source, name, is_deleted })
    }

    pub fn named(&self, name: Vec<u8>) -> Self {
        Self { name, ..*self }
    }

    /// The path that belongs in the header: the mount's URI, and the rest.
    pub fn bound_path(&self) -> Result<Vec<u8>> {
        let rest = vfs::strip_directory(&self.name, self.source).ok_or(EACCES)?;
        Ok(match &self.settings.uri_path[..] {
            b"." => rest.to_vec(),
            uri_path => vfs::join(uri_path, rest),
        })
    }

    /// The path is compared every time, or another file's nodes could be copied over an open one.
    pub fn open(&self, key: &Key) -> Outcome<Contents<'_>> {
        let (contents, found) = (Contents::open(self, key)?, self.bound_path()?);
        if contents.path() != found {
            return Err(Failure::Misplaced { bound: contents.path().to_vec(), found });
        }
        Ok(contents)
    }

    fn with_journal<T>(&self, work: impl FnOnce(Name<'_>) -> Result<T>) -> Result<T> {
        let slash = self.name.iter().rposition(|&byte| byte == b'/').ok_or(ENOENT)?;
        let (directory, name) = self.name.split_at(slash + 1);
        let directory = &path::open_host(directory, libc::O_PATH | libc::O_DIRECTORY)?;
        work(Name { directory, name: &[name, JOURNAL_SUFFIX.as_bytes()].concat() })
    }

    fn open_journal(&self, flags: i32, mode: u64) -> Result<HostFd> {
        let how = OpenHow { mode, ..OpenHow::new(flags | libc::O_NOFOLLOW | libc::O_NONBLOCK) };
        self.with_journal(|journal| path::open_own_at(journal.directory, journal.name, how))
    }
}

pub(super) fn write_all_at(file: &HostFd, mut bytes: &[u8], mut offset: u64) -> Result<()> {
    while !bytes.is_empty() {
        let len = file.write_at(Source::own(bytes), offset as i64)?;
        bytes = bytes.get(len..).filter(|_| len > 0).ok_or(EIO)?;
        offset += len as u64;
    }
    Ok(())
}

impl Storage for Stored<'_> {
    fn read(&self, number: u64, node: &mut Node) -> Result<bool> {
        Ok(self.host.read_at(Sink::own(node), number as i64 * NODE as i64)? == NODE)
    }

    fn write(&self, number: u64, node: &Node) -> Result<()> {
        write_all_at(self.host, node, number * NODE as u64)
    }

    fn keep(&self, count: u64) -> Result<()> {
        self.host.set_len(count as i64 * NODE as i64)
    }

    fn random(&self, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            match pal::system::random(Sink::own(bytes), 0) {
                Ok(len) => bytes = &mut bytes[len..],
                Err(EINTR) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The name of a deleted file, and with it the journal, may be another's by now.
    fn wants_journal(&self) -> bool {
        self.settings.keeps_journal && !self.is_deleted
    }

    fn read_journal(&self) -> Result<Vec<u8>> {
        const LARGEST: i64 = 64 << 20;
        let journal = self.open_journal(libc::O_RDONLY, 0)?;
        let stat = journal.stat()?;
        if stat.file_type() != libc::S_IFREG || stat.size > LARGEST {
            return Err(EINVAL);
        }
        journal.read_all()
    }

    fn write_journal(&self, records: &[u8]) -> Result<()> {
        self.open_journal(libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, 0o600)?.write_all(records)
    }

    fn remove_journal(&self) {
        if !self.is_deleted {
            let _ = self.with_journal(|journal| journal.remove(false));
        }
    }
}

/// Runs `work` during a turn on `file`, where the ciphers may run.
pub(super) fn with_stored<T>(
    task: &Task,
    file: &File,
    work: impl FnOnce(&Stored<'_>, &Key, &Stat) -> Outcome<T>,
) -> Outcome<T> {
    let stat = file.host.stat()?;
    let _turn = Turn::on_file(task, &stat)?;
    let stored = Stored::of(task, file)?;
    let key = super::key_of(task, file).ok_or(Failure::NoKey(&stored.settings.key_name))?;
    with_vector_registers(|| work(&stored, &key, &stat))
}
