//! Starts an instance from a checked manifest. Four processes take part:
//!
//! - the **front** is the one that the user started. It passes signals on and gives the exit status;
//! - its child, the **supervisor**, copies the log and removes the instance when all have ended;
//! - the supervisor's child, the **reaper**, makes the namespaces and adopts orphans;
//! - the reaper's child becomes the guest's **first process**.
//!
//! If any of the first three is killed, the others end every guest process.

mod caller;
mod config;
mod directory;
mod front;
mod guards;
pub mod host;
pub mod instances;
mod reaper;
mod removal;
mod resolver;
mod supervisor;
mod terminal;
pub mod watch;

use std::fs::OpenOptions;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

pub use caller::{inherited_fds, note_caller};
use directory::InstanceDirectory;
use rustix::fs::{MemfdFlags, SealFlags, memfd_create};
use sedge_libos::config::{Config, Entrypoint};
use sedge_libos::{Registry, Resources};
use sedge_manifest::{LogLevel, Manifest};
use sedge_pal::HostFd;
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::process::Takeover;

use crate::output::{FAILURE, Failed, Outcome, cannot};
use crate::run::LogFormat;
use crate::snapshot;
use crate::wall::{Given, Wall};

/// What the command line adds to a manifest.
pub struct Options {
    /// The first program's whole argv.
    pub argv: Vec<Vec<u8>>,
    /// Its whole environment, as `NAME=value` strings.
    pub env: Vec<Vec<u8>>,
    pub log_format: LogFormat,
    /// The selector of `--trace`.
    pub trace: Option<String>,
    pub snapshots: snapshot::Options,
}

/// Runs the guest and gives the exit status.
pub fn run(manifest: &Manifest, options: Options) -> i32 {
    launch(manifest, options).unwrap_or_else(|failed| failed.report("sedge", FAILURE))
}

/// Names the step that a host error belongs to.
pub fn failed_to<E: Into<io::Error>>(step: &'static str) -> impl FnOnce(E) -> Failed {
    move |error| format!("cannot {step}: {}", error.into()).into()
}

fn launch(manifest: &Manifest, mut options: Options) -> Outcome<i32> {
    if !crate::wall::has_xsave() {
        return Err(String::from("no guest can run, since this processor lacks XSAVE").into());
    }
    let inherited = caller::inherited_fds(manifest)?;
    let blocked = host::block_signals();
    let directory = InstanceDirectory::create()?;
    let snapshots = std::mem::take(&mut options.snapshots);
    let (config, entrypoint) = config::build(manifest, options, &directory)?;
    let (log, relay) = open_log(manifest)?;
    let first = FirstProcess { manifest, config, entrypoint, log, inherited, blocked, snapshots };

    let (front_end, supervisor_end) = UnixStream::pair().map_err(failed_to("make a socket"))?;
    host::adopt_orphans().map_err(failed_to("adopt orphans"))?;
    match host::fork().map_err(failed_to("start the supervisor"))? {
        Some(supervisor) => {
            drop((first, relay, supervisor_end));
            front::wait(manifest, front_end, supervisor, directory)
        }
        None => {
            drop(front_end);
            supervisor::run(first, directory, supervisor_end, relay)
        }
    }
}

/// The fd that guests log to, and perhaps one from which the supervisor copies that to stderr.
///
/// A guest that held stderr itself would keep a caller's pipe open after closing its own, as
/// daemons do. So it gets stderr only when the user has asked for more than errors.
fn open_log(manifest: &Manifest) -> Outcome<(OwnedFd, Option<OwnedFd>)> {
    match (&manifest.log_file, manifest.log_level) {
        (Some(path), level) if level > LogLevel::None => {
            let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
            Ok((file.map_err(|error| cannot("open the log file", path, &error))?.into(), None))
        }
        (_, LogLevel::None | LogLevel::Error) => {
            let (reader, writer) = io::pipe().map_err(failed_to("make a pipe"))?;
            Ok((writer.into(), Some(reader.into())))
        }
        _ => Ok((
            rustix::io::fcntl_dupfd_cloexec(io::stderr(), 0).map_err(failed_to("log to stderr"))?,
            None,
        )),
    }
}

/// All that the first process needs.
struct FirstProcess<'a> {
    manifest: &'a Manifest,
    config: Config,
    entrypoint: Entrypoint,
    log: OwnedFd,
    inherited: Vec<i32>,
    /// The signals that the caller had blocked.
    blocked: u64,
    snapshots: snapshot::Options,
}

/// Makes the registry's file and maps it. Its size is sealed, since a guest that truncated it would
/// make the reaper fault.
fn create_registry() -> Outcome<(OwnedFd, &'static Registry)> {
    let create = || -> io::Result<_> {
        let file = memfd_create("registry", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, Registry::SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let registry = SharedFile::new(host::pal_fd(file.try_clone()?))
            .and_then(|file| file.attach())
            .map_err(|error| io::Error::from_raw_os_error(error.number()))?;
        Ok((file, registry))
    };
    create().map_err(failed_to("set up the instance's process table"))
}

impl FirstProcess<'_> {
    fn wall(&self, directory: &InstanceDirectory) -> Outcome<Wall> {
        // SAFETY: the inherited fds were found open, and nothing closes them before the guest starts.
        let inherited = self.inherited.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let restored = self.snapshots.restored.iter().map(|restored| &restored.path);
        let given = Given {
            shared: directory.shared_path(),
            is_on_disk: directory.is_on_disk(),
            fds: inherited.chain([self.log.as_fd()]).collect(),
            snapshot: self.snapshots.restored.as_ref().map(|restored| restored.file.as_fd()),
            origins: self.manifest.origins.iter().chain(restored).cloned().collect(),
        };
        Wall::new(self.manifest, &self.config, given)
    }

    /// Starts the guest once `gate` is at its end. Returns only on failure.
    fn start(
        mut self,
        shared: &Path,
        registry: OwnedFd,
        wall: Wall,
        mut gate: PipeReader,
    ) -> Outcome<std::convert::Infallible> {
        let restored = self.snapshots.restored;
        let open_files = config::apply_limits(self.manifest, &self.config, restored.is_some())?;
        let directory = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(shared);
        let mut resources = Resources {
            // SAFETY: this child of a fork has one thread, and the LibOS keeps to the rest.
            takeover: unsafe { Takeover::assume() },
            registry: SharedFile::new(host::pal_fd(registry))
                .map_err(|error| format!("cannot use the instance's process table: {error}"))?,
            directory: host::pal_fd(directory.map_err(|error| cannot("open", shared, &error))?),
            binary: host::pal_fd(wall.open_binary()?),
            executes_again: false,
            log: host::pal_fd(self.log),
            broker: None,
            snapshot: restored.map(|restored| restored.for_guest(open_files)),
            // SAFETY: they were found open, and nothing of Sedge's owns them.
            inherited: self.inherited.into_iter().map(|fd| unsafe { HostFd::adopt(fd) }).collect(),
            ignored_signals: host::ignored_signals() | caller::ignored_signals(),
            blocked_signals: self.blocked,
        };
        let await_others = || drop(gate.read(&mut [0]));
        if let Err(failed) =
            wall.raise(&mut self.config, &self.entrypoint, &mut resources, await_others)
        {
            // They hold stderr, where the failure is to be told.
            std::mem::forget(resources);
            return Err(failed);
        }
        sedge_libos::start(self.config, self.entrypoint, resources)
            .map_err(|error| error.to_string().into())
    }
}
