//! Checks a snapshot, and readies the launcher's process to restore it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use sedge_libos::snapshot::wire::STATE_VERSION;
use sedge_manifest::Manifest;
use sedge_manifest::path::quote;

use super::file::{Section, Snapshot};
use super::launch::{Launch, Source};
use super::recorder::WAYS_OUT;
use crate::error::{Error, Result, cannot};
use crate::host::pal_fd;
use crate::report::{Notice, Report, Reporter};
use crate::text::printable;

/// A snapshot on its way to the first process.
pub struct Restored {
    /// Its file, as the user named it but absolute.
    pub path: PathBuf,
    pub file: File,
    fd_ceiling: u64,
    state: (u64, u64),
    state_version: u64,
    ticket: Option<File>,
    pub(super) sources: Vec<Source>,
    arguments: Vec<u8>,
    environment: Vec<u8>,
}

impl Restored {
    /// Checks the file, and enters the directory that the original was started in. `adjust` applies
    /// the caller's options to the manifest.
    pub fn open(
        path: &Path,
        verify: bool,
        adjust: impl FnOnce(&mut Manifest) -> Result<()>,
        report: Reporter,
    ) -> Result<(Manifest, Self)> {
        let snapshot = Snapshot::open(path)?;
        snapshot.check_seal()?;
        if !(1..=STATE_VERSION.into()).contains(&snapshot.state_version) {
            let (path, version) = (quote(path), snapshot.state_version);
            return Err(Error::SnapshotFile(format!(
                "{path} has state version {version}, and this Sedge restores versions 1 to {STATE_VERSION}"
            )));
        }
        let path = std::path::absolute(path).map_err(|error| cannot("find", path, error))?;
        let Launch { mut manifest, directory, sources, shared_seed }: Launch = snapshot.launch()?;
        match verify {
            true => snapshot.verify(Section::Pages)?,
            false => snapshot.verify_pages_once(&sources)?,
        }
        adjust(&mut manifest)?;
        let ticket = match manifest.sedge.share_random_state {
            true => None,
            false => check_seeds(&snapshot, shared_seed, report)?,
        };
        // If it is gone, a mount that starts from it must be missing too.
        if directory.is_none_or(|directory| std::env::set_current_dir(directory).is_err()) {
            std::env::set_current_dir("/proc/self/fdinfo")
                .map_err(|error| cannot("leave", ".".as_ref(), error))?;
        }
        let state = snapshot.extent(Section::State);
        let Snapshot { fd_ceiling, file, state_version, .. } = snapshot;
        let is_named = |fd: &i32| manifest.sedge.inherit_fds.contains(fd);
        if let Some(fd) = ticket.iter().chain([&file]).map(File::as_raw_fd).find(is_named) {
            return Err(Error::FdNotOpen(fd));
        }
        let (state, (arguments, environment)) = ((state.offset, state.len), Default::default());
        let this = Self {
            path,
            file,
            fd_ceiling,
            state,
            state_version,
            ticket,
            sources,
            arguments,
            environment,
        };
        Ok((manifest, this))
    }

    /// Keeps the fd numbers that the snapshot's processes need, and notes what the copy is given.
    pub fn prepare(&mut self, arguments: &[OsString], environment: &[OsString]) -> Result<()> {
        let joined = |words: &[OsString]| {
            words.iter().flat_map(|word| [word.as_bytes(), b"\0"].concat()).collect()
        };
        (self.arguments, self.environment) = (joined(arguments), joined(environment));
        let move_up = |file: &mut File| {
            // The old number stays taken.
            file.try_clone().map(|moved| std::mem::forget(std::mem::replace(file, moved)))
        };
        fill_fds(self.fd_ceiling)
            .and_then(|()| self.ticket.iter_mut().chain([&mut self.file]).try_for_each(move_up))
            .map_err(|error| Error::Host {
                action: format!("open the snapshot's {} fds", self.fd_ceiling),
                error,
            })
    }

    pub fn for_guest(self, open_files: u64) -> sedge_libos::Snapshot {
        let Self { file, state, state_version, ticket, arguments, environment, .. } = self;
        sedge_libos::Snapshot {
            file: pal_fd(file),
            state,
            state_version,
            ticket: ticket.map(pal_fd),
            arguments,
            environment,
            open_files,
        }
    }
}

/// Opens fds until every number below `ceiling` is taken, so that Sedge's own get none that the
/// snapshot's processes need. They close when the first process starts.
fn fill_fds(ceiling: u64) -> io::Result<()> {
    let (limit, null) = (getrlimit(Resource::Nofile), File::open("/dev/null")?);
    if limit.current.is_some_and(|current| current < ceiling.saturating_add(64)) {
        crate::host::lift_limit(Resource::Nofile);
    }
    while (null.try_clone()?.into_raw_fd() as u64) < ceiling {}
    std::mem::forget(null);
    Ok(())
}

/// Refuses a copy that would share a seed. Gives the ticket if this one is the only copy allowed.
fn check_seeds(
    snapshot: &Snapshot,
    seeder: Option<String>,
    report: Reporter,
) -> Result<Option<File>> {
    if snapshot.state_version == 1 {
        report(Report::Notice(Notice::OldSnapshot(snapshot.path.clone().into())));
    }
    let Some(seeder) = seeder else { return Ok(None) };
    let refusal = format!(
        "{} has been restored before, or was taken elsewhere: {}, so two copies would draw the same \
         keys; {WAYS_OUT}",
        quote(&snapshot.path),
        printable(&seeder)
    );
    Ok(Some(snapshot.take_ticket()?.ok_or(Error::SnapshotFile(refusal))?))
}
