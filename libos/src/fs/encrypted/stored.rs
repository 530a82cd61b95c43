//! The format's storage on the host, and the checks that come before any use of a file.

use core::cell::{Cell, OnceCell};

use sedge_pal::cpu::with_vector_registers;
use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::file::transfer::Flush;
use sedge_pal::guest::Sink;

use super::cache::Changes;
use super::exclusion::{Turn, claim, round};
use super::format::{Contents, Error, Instance, Key, NODE, Node, RECOVERY_SUFFIX, Storage, Tag};
use super::{Ciphertext, EncryptedState};
use super::{Encryption, format};
use crate::base::abi::Quoted;
use crate::base::config::MountSpec;
use crate::base::path::{join, strip_directory};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::File;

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

pub(super) fn is_open_for_writing(host: &HostFd) -> Result<bool> {
    Ok(host.status_flags()? as i32 & libc::O_ACCMODE != libc::O_RDONLY)
}

/// Opens `found` for writing, for the calls that on Linux do not go by its permissions.
pub(super) fn open_as_owner(found: &HostFd) -> Result<HostFd> {
    let mode = found.stat()?.mode;
    match found.reopen_own(libc::O_RDWR) {
        Err(EACCES) if mode & 0o600 != 0o600 && found.set_mode(mode | 0o600).is_ok() => {
            let opened = found.reopen_own(libc::O_RDWR);
            found.set_mode(mode).and(opened)
        }
        opened => opened,
    }
}

/// A file of an encrypted mount, under one name and during one turn.
pub(super) struct Stored<'a> {
    task: &'a Task,
    pub host: &'a HostFd,
    mount: &'static MountSpec,
    settings: Encryption,
    /// The ciphertext's device and inode.
    pub identity: (u64, u64),
    pub changes: Changes,
    /// The canonical host path, and whether it has been deleted, from their first use on.
    name: OnceCell<(Vec<u8>, bool)>,
    /// What is written through, where `host` is open for reading only.
    writer: OnceCell<HostFd>,
    /// Set during [`Self::unnoticed`].
    kept: Cell<Option<(Stat, Flush)>>,
}

impl<'a> Stored<'a> {
    /// `file` is readable.
    fn of(task: &'a Task, file: &'a File, identity: (u64, u64)) -> Result<Self> {
        let mount = file.origin.spec(task.config()).ok_or(EIO)?;
        let settings = super::settings(task.config(), file.origin).ok_or(EIO)?;
        let (host, changes, (name, writer, kept)) =
            (&file.host, Changes::of(task, identity), Default::default());
        Ok(Self { task, host, mount, settings, identity, changes, name, writer, kept })
    }

    pub fn named(&self, name: Vec<u8>) -> Self {
        Self {
            name: (name, self.is_deleted()).into(),
            writer: OnceCell::new(),
            kept: self.kept.clone(),
            ..*self
        }
    }

    /// The name of a file about this one in the instance's directory.
    pub fn note_name(&self, kind: &str) -> Vec<u8> {
        format!("encrypted.{:x}.{:x}.{kind}", self.identity.0, self.identity.1).into_bytes()
    }

    fn name(&self) -> Result<&(Vec<u8>, bool)> {
        match self.name.get() {
            Some(name) => Ok(name),
            None => vfs::last_host_path(self.host).map(|name| self.name.get_or_init(|| name)),
        }
    }

    pub fn is_deleted(&self) -> bool {
        self.name().is_ok_and(|(_, is_deleted)| *is_deleted)
    }

    /// Whether it can be written now, even if the guest has opened it for reading.
    pub fn make_writable(&self) -> Result<bool> {
        if self.writer.get().is_some() || is_open_for_writing(self.host)? {
            return Ok(true);
        }
        let opened = (!self.mount.read_only).then(|| open_as_owner(self.host).ok()).flatten();
        match opened {
            Some(writer) if claim(self.task, &writer, true)? => Ok(self.writer.set(writer).is_ok()),
            _ => Ok(false),
        }
    }

    /// For a change that is about to be made.
    fn writer(&self) -> &HostFd {
        self.changes.note();
        self.writer.get().unwrap_or(self.host)
    }

    /// Runs `work`, which leaves the content as it is, and so must leave the times and the mode.
    /// It waits for the disk by `flush`.
    pub fn unnoticed<T>(&self, flush: Flush, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let stat = self.host.stat()?;
        self.kept.set(Some((stat, flush)));
        let outcome = work();
        self.kept.set(None);
        self.put_back(&stat);
        outcome
    }

    /// Only the file's owner can. For another user, the host's writes show.
    fn put_back(&self, old: &Stat) {
        let Ok(now) = self.host.stat() else { return };
        if now.modified != old.modified {
            let _ = self.host.set_times(Some(&[old.accessed, old.modified]));
        }
        // A write takes the set-ID bits away.
        if now.mode != old.mode
            && (now.mode ^ old.mode) & !(old.mode & (libc::S_ISUID | libc::S_ISGID)) == 0
        {
            let _ = self.host.set_mode(old.mode);
        }
    }

    /// The path that belongs in the header: the mount's URI, and the rest.
    pub fn bound_path(&self) -> Result<Vec<u8>> {
        let source = self.mount.host_path().ok_or(EIO)?;
        let rest = strip_directory(&self.name()?.0, source).ok_or(EACCES)?;
        Ok(match self.settings.uri_path {
            b"." => rest.to_vec(),
            uri_path => join(uri_path, rest),
        })
    }

    /// The path is compared every time, or another file's nodes could be copied over an open one.
    pub fn open(&self, key: &Key) -> Outcome<Contents<'_>> {
        let found = self.bound_path()?;
        let contents = Contents::open(self, key, &found)?;
        if contents.path() != found {
            return Err(Failure::Misplaced { bound: contents.path().to_vec(), found });
        }
        Ok(contents)
    }

    /// Its directory, opened with `flags`, and its name in there.
    fn entry(&self, flags: i32) -> Result<(HostFd, &[u8])> {
        let (path, _) = self.name()?;
        let slash = path.iter().rposition(|&byte| byte == b'/').ok_or(ENOENT)?;
        let (directory, name) = path.split_at(slash + 1);
        Ok((path::open_host(directory, flags | libc::O_DIRECTORY)?, name))
    }

    fn with_recovery<T>(&self, work: impl FnOnce(Name<'_>) -> Result<T>) -> Result<T> {
        let (directory, name) = &self.entry(libc::O_PATH)?;
        work(Name { directory, name: &[name, RECOVERY_SUFFIX.as_bytes()].concat() })
    }
}

impl Storage for Stored<'_> {
    fn read(&self, number: u64, node: &mut Node) -> Result<bool> {
        Ok(self.host.read_at(Sink::own(node), number as i64 * NODE as i64)? == NODE)
    }

    fn write(&self, number: u64, node: &Node) -> Result<()> {
        self.writer().write_all_at(node, number * NODE as u64)
    }

    fn write_part(&self, number: u64, start: usize, bytes: &[u8]) -> Result<()> {
        self.writer().write_all_at(bytes, number * NODE as u64 + start as u64)
    }

    fn count(&self) -> Result<u64> {
        Ok(self.host.stat()?.size as u64 / NODE as u64)
    }

    fn keep(&self, count: u64) -> Result<()> {
        self.writer().set_len(count as i64 * NODE as i64)
    }

    fn sync(&self) -> Result<()> {
        let kept = self.kept.get().inspect(|(stat, _)| self.put_back(stat));
        self.host.flush(kept.map_or(Flush::Data, |(_, flush)| flush))
    }

    fn sync_name(&self) -> Result<()> {
        let synced = self.entry(libc::O_RDONLY).and_then(|(it, _)| it.flush(Flush::File));
        // A directory need not be readable.
        synced.or_else(|_| self.host.flush(Flush::Filesystem))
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

    fn read_recovery(&self) -> Result<Vec<u8>> {
        const LARGEST: i64 = 64 << 20;
        let how = OpenHow::new(libc::O_RDONLY | libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let recovery = self.with_recovery(|it| path::open_own_at(it.directory, it.name, how))?;
        let stat = recovery.stat()?;
        if stat.file_type() != libc::S_IFREG || stat.size > LARGEST {
            return Err(EINVAL);
        }
        recovery.read_all()
    }

    /// The name of a deleted file may be another's by now.
    fn remove_recovery(&self) {
        if !self.is_deleted() {
            let _ = self.with_recovery(|recovery| recovery.remove(false));
        }
    }

    fn instance(&self) -> Instance {
        self.task.config().instance_id
    }

    fn round(&self) -> Result<u64> {
        Ok(round(self.task))
    }

    fn limit(&self) -> Result<u64> {
        Ok(pal::process::limit(libc::RLIMIT_FSIZE)?.soft / NODE as u64)
    }

    fn is_whole(
        &self,
        tag: Tag,
        check: &mut dyn FnMut() -> format::Result<bool>,
    ) -> format::Result<bool> {
        let name = self.note_name("checked");
        if let Some(&[answer]) =
            self.task.rundir().read(&name).unwrap_or_default().strip_prefix(&tag)
        {
            return Ok(answer == 1);
        }
        let is_whole = check()?;
        // Without the note, it is only checked again.
        let _ = self.task.rundir().write(&name, &[&tag[..], &[is_whole.into()]].concat());
        Ok(is_whole)
    }
}

/// Runs `work` during a turn on `file`, where the ciphers may run.
pub(super) fn with_stored<T>(
    task: &Task,
    file: &File,
    work: impl FnOnce(&Stored<'_>, &Key) -> Outcome<T>,
) -> Outcome<T> {
    let _inside = task.subsystem::<EncryptedState>().gate.enter(task);
    let identity = match file.downcast() {
        Some(Ciphertext(_, cache)) => cache.identity(&file.host)?,
        None => file.host.stat()?.identity(),
    };
    let _turn = Turn::on_file(task, identity)?;
    let stored = Stored::of(task, file, identity)?;
    let key = super::keys::of_file(task, file).ok_or(Failure::NoKey(stored.settings.key_name))?;
    with_vector_registers(|| work(&stored, &key))
}
