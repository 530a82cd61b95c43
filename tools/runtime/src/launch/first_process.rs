//! The reaper's child, from its fork until the LibOS takes it over.

use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, SealFlags, memfd_create};
use sedge_libos::config::{Config, Entrypoint};
use sedge_libos::{InodeTable, Registry, Resources};
use sedge_manifest::Manifest;
use sedge_pal::HostFd;
use sedge_pal::ipc::shared::SharedFile;
use sedge_pal::process::Takeover;

use super::engine::Container;
use super::options::Options;
use super::usher::Usher;
use super::{caller, config};
use crate::error::{Error, Result, cannot, failed_to};
use crate::host;
use crate::instance::InstanceDirectory;
use crate::quota::{self, Cgroup};
use crate::report::{Report, Reporter};
use crate::snapshot::Restored;
use crate::wall::{Wall, WallInputs};

/// All that the first process needs.
pub struct FirstProcess<'a> {
    pub manifest: &'a Manifest,
    pub options: &'a Options,
    pub config: Config,
    pub entrypoint: Entrypoint,
    pub log: OwnedFd,
    pub inherited: Vec<i32>,
    /// The signals that the caller had blocked.
    pub blocked: u64,
    /// What to start from, in place of the entrypoint.
    pub restored: Option<Restored>,
    /// The table of inodes, if it lies in a store.
    pub inodes: Option<File>,
    /// The directories and files that no mount may let the guest change.
    pub protected: Vec<PathBuf>,
    pub report: Reporter,
}

/// What it has from the supervisor and the reaper.
pub struct Links<'a> {
    pub registry: (OwnedFd, &'static Registry),
    pub cgroup: Option<&'a Cgroup>,
    /// The guest starts once this is at its end.
    pub gate: PipeReader,
    pub door: OwnedFd,
    /// Takes the usher's pid.
    pub reaper: PipeWriter,
}

/// Makes the registry's file and maps it. Its size is sealed, since a guest that truncated it would
/// make the reaper fault.
pub fn create_registry() -> Result<(OwnedFd, &'static Registry)> {
    let create = || -> io::Result<_> {
        let file = memfd_create("registry", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, Registry::SIZE as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let registry = SharedFile::new(host::pal_fd(file.try_clone()?))
            .and_then(|file| file.attach())
            .map_err(host::io_error)?;
        Ok((file, registry))
    };
    create().map_err(failed_to("set up the instance's process table"))
}

fn inode_table(stored: Option<File>) -> io::Result<InodeTable> {
    let in_memory = || {
        let file = File::from(memfd_create("inodes", MemfdFlags::CLOEXEC)?);
        file.set_len(InodeTable::EMPTY_LEN).map(|()| file)
    };
    let file = stored.map_or_else(in_memory, Ok)?;
    InodeTable::new(host::pal_fd(file)).map_err(host::io_error)
}

impl FirstProcess<'_> {
    pub fn wall(&self, directory: &InstanceDirectory) -> Result<Wall> {
        // SAFETY: the inherited fds were found open, and nothing closes them before the guest starts.
        let inherited = self.inherited.iter().map(|&fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let restored = self.restored.iter().map(|restored| &restored.path);
        let inputs = WallInputs {
            shared: directory.shared_path(),
            is_on_disk: directory.is_on_disk(),
            fds: inherited.chain([self.log.as_fd()]).collect(),
            snapshot: self.restored.as_ref().map(|restored| restored.file.as_fd()),
            origins: self
                .manifest
                .origins
                .iter()
                .chain(restored)
                .chain(&self.protected)
                .cloned()
                .collect(),
            container: self.options.container.as_ref().map(Container::policy),
            without: self.options.insecure_without,
            report: self.report,
        };
        Wall::new(self.manifest, &self.config, inputs)
    }

    /// Starts the guest. Returns only on failure.
    pub fn start(
        mut self,
        directory: &InstanceDirectory,
        wall: Wall,
        links: Links<'_>,
    ) -> Result<std::convert::Infallible> {
        let Links { registry: (registry, table), cgroup, mut gate, door, reaper } = links;
        cgroup.map(Cgroup::join).transpose().map_err(failed_to("enter the instance's cgroup"))?;
        if let Some(limit) = self.config.max_processes {
            quota::limit_tasks(limit, wall.has_user_namespace())
                .map_err(failed_to("set sedge.limits.processes"))?;
        }
        let (restored, shared, listed) =
            (self.restored, &directory.shared_path(), directory.path());
        let open_files = config::apply_limits(self.manifest, &self.config, restored.is_some())?;
        let directory = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(shared);
        let mut resources = Resources {
            // SAFETY: this child of a fork has one thread, and the LibOS keeps to the rest.
            takeover: unsafe { Takeover::assume() },
            registry: SharedFile::new(host::pal_fd(registry))
                .map_err(host::io_error)
                .map_err(failed_to("use the instance's process table"))?,
            inodes: inode_table(self.inodes).map_err(failed_to("set up the table of inodes"))?,
            directory: host::pal_fd(directory.map_err(|error| cannot("open", shared, error))?),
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
        let first = &self.entrypoint;
        let behind_it = |config: &Config, resources: &Resources| {
            let usher = Usher::new((config, first, resources), table, door);
            usher.start(reaper).map_err(failed_to("start the usher"))?;
            drop(gate.read(&mut [0]));
            Ok(())
        };
        if let Err(error) = wall.raise(&mut self.config, first, &mut resources, behind_it) {
            // They hold stderr, where the failure is to be told.
            std::mem::forget(resources);
            return Err(error);
        }
        (self.report)(Report::Started(listed.into()));
        sedge_libos::start(self.config, self.entrypoint, resources)
            .map_err(|error| Error::Start(error.to_string()))
    }
}
