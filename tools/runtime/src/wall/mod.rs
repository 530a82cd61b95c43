//! The wall that the host kernel holds around an instance. `docs/security.md` says what it stops.
//!
//! The reaper makes the namespaces. Its child, the first process, puts up the other layers before it
//! has a thread or a guest, and all others inherit them. The reaper stays outside those as the broker.

mod bare;
mod bpf;
mod broker;
mod gaps;
mod inherited;
mod landlock;
mod namespaces;
mod network;
mod paths;
mod pins;
mod privileges;
mod seccomp;
mod step;
mod support;
mod tree;
mod without;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub use broker::Broker;
pub use gaps::Layers;
use inherited::InheritedFile;
pub use inherited::ReopenedFile;
pub use namespaces::Forked;
use paths::AllowedPath;
use sedge_libos::Resources;
use sedge_libos::config::{Config, Entrypoint};
use sedge_libos::devices::Class;
use sedge_manifest::{Confinement, LogLevel, Manifest, Mount, Net};
use sedge_pal::broker::{Duties, MappedLoopback};
pub use support::{HostSupport, examine_host, has_xsave};
pub use without::Without;

use crate::error::{Error, Result, cannot, failed_to};
use crate::report::{Notice, Report, Reporter};

const OWN_BINARY: &str = "/proc/self/exe";

/// What the wall lets through.
#[derive(Default)]
struct Policy {
    /// Sorted, so that a directory comes before what it holds.
    paths: Vec<AllowedPath>,
    /// The names in writable paths that must stay as they are.
    pins: Vec<PathBuf>,
    inherited: Vec<InheritedFile>,
    /// The directory that the LibOS keeps for itself.
    shared: PathBuf,
    /// Whether that and the places of the `tmpfs` mounts lie on a disk against the user's wish.
    is_on_disk: bool,
    abstract_prefix: Vec<u8>,
    net: Net,
    /// Whether a network namespace is to have a gateway. Without a namespace there is always one.
    wants_gateway: bool,
    ioctls: Vec<u32>,
    devices: Vec<&'static Class>,
    allows_perf_events: bool,
    container: Option<ContainerPolicy>,
}

/// How the wall around a container differs.
pub struct ContainerPolicy {
    /// The bits of those that its processes keep.
    pub capabilities: u64,
    /// What is covered in the wall's own `/proc` and `/sys`.
    pub masked_paths: Vec<PathBuf>,
    pub devpts_options: Vec<(String, String)>,
    /// Whether what is mounted under a source later may appear.
    pub receives_mounts: bool,
}

impl Policy {
    fn kept_capabilities(&self) -> u64 {
        self.container.as_ref().map_or(0, |container| container.capabilities)
    }

    fn receives_mounts(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.receives_mounts)
    }
}

/// What an instance has from its launcher, besides the manifest's mounts.
pub struct WallInputs<'a> {
    /// The directory that the LibOS keeps for itself.
    pub shared: PathBuf,
    pub is_on_disk: bool,
    /// The inherited fds and the log.
    pub fds: Vec<BorrowedFd<'a>>,
    pub snapshot: Option<BorrowedFd<'a>>,
    /// The files that it is started from, and the directories that later runs will be, by absolute paths.
    pub origins: Vec<PathBuf>,
    pub container: Option<ContainerPolicy>,
    pub without: Without,
    pub report: Reporter,
}

pub struct Wall {
    policy: Policy,
    confinement: Confinement,
    /// Where warnings go, unless the log is off.
    report: Option<Reporter>,
    /// The entrypoint runs without the LibOS.
    is_bare: bool,
    layers: Layers,
    /// Where the first process finds Sedge's binary.
    binary: PathBuf,
    /// The user and group that this process has in its user namespace, if it has made one.
    inner_ids: Option<(u32, u32)>,
    /// A socket in the network namespace in which the broker is to make Unix sockets.
    spare_network: Option<OwnedFd>,
    /// What the reaper keeps open for as long as it lives.
    kept: Vec<OwnedFd>,
    reopened: Vec<ReopenedFile>,
    /// The broker's end of its socket, and the guest's.
    broker: Option<(OwnedFd, OwnedFd)>,
    /// From the broker to the gateway.
    gateway: Option<OwnedFd>,
    loopback: Option<MappedLoopback>,
    /// The launcher's `/proc`, for the broker alone.
    proc: Option<OwnedFd>,
}

/// The reaper's part of the wall.
pub struct ReaperParts {
    pub broker: Option<Broker>,
    /// To be kept open.
    pub kept: Vec<OwnedFd>,
    pub reopened: Vec<ReopenedFile>,
}

/// The path of Sedge's binary, if that still leads to it.
fn binary_path() -> Option<PathBuf> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let path = Path::new(OWN_BINARY).read_link().ok()?;
    (identity(&path)? == identity(OWN_BINARY.as_ref())?).then_some(path)
}

fn open_path(path: &Path) -> Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_PATH).open(path);
    file.map_err(|error| cannot("open", path, error))
}

impl Wall {
    pub fn new(manifest: &Manifest, config: &Config, inputs: WallInputs<'_>) -> Result<Self> {
        let binary = binary_path();
        let mut paths = paths::of_instance(manifest, config, &inputs.shared, binary.as_deref());
        if inputs.container.as_ref().is_some_and(|container| container.receives_mounts) {
            // A mount that comes later would not be `nosymfollow`.
            paths.iter_mut().for_each(|allowed| allowed.follows_links = true);
        }
        let named =
            manifest.fs.all_mounts().filter_map(Mount::source).chain(manifest.log_file.as_deref());
        let named: Vec<_> = named.flat_map(std::path::absolute).collect();
        let overlays = config.mounts.iter().filter(|mount| mount.lower.is_some());
        let overlays: Vec<_> =
            overlays.filter_map(|it| it.host_path().map(crate::host::as_path)).collect();
        let pins = pins::protect(&mut paths, &inputs.origins, &named, &overlays);
        let mut inherited: Vec<_> =
            inputs.fds.iter().filter_map(|&fd| InheritedFile::new(fd, &paths)).collect();
        let snapshot = inputs.snapshot.and_then(|fd| InheritedFile::new(fd, &paths));
        inherited.extend(snapshot.map(|snapshot| InheritedFile { is_shared: false, ..snapshot }));
        if binary.is_none() {
            // The host lets nobody write a program that runs.
            let own = InheritedFile::new(open_path(OWN_BINARY.as_ref())?.as_fd(), &paths);
            inherited.extend(own.map(|own| InheritedFile {
                is_read_only: false,
                needs_path_checks: false,
                ..own
            }));
        }
        let policy = Policy {
            inherited,
            paths,
            pins,
            shared: inputs.shared,
            is_on_disk: inputs.is_on_disk,
            abstract_prefix: config.abstract_prefix(),
            net: manifest.sedge.net.clone(),
            wants_gateway: manifest.sedge.has_gateway(),
            ioctls: config.allowed_ioctls.clone(),
            devices: config.devices.classes().collect(),
            allows_perf_events: config.allow_perf_events,
            container: inputs.container,
        };
        let mut wall = Self::around(policy, manifest.sedge.confinement, inputs.without);
        wall.report = (manifest.log_level != LogLevel::None).then_some(inputs.report);
        wall.binary = binary.unwrap_or(wall.binary);
        Ok(wall)
    }

    fn around(policy: Policy, confinement: Confinement, without: Without) -> Self {
        Self {
            policy,
            confinement,
            report: None,
            is_bare: without.libos,
            layers: Layers::wanted(confinement, without),
            binary: OWN_BINARY.into(),
            inner_ids: None,
            spare_network: None,
            kept: Vec::new(),
            reopened: Vec::new(),
            broker: None,
            gateway: None,
            loopback: None,
            proc: None,
        }
    }

    fn warn(&self, notice: Notice) {
        if let Some(report) = self.report {
            report(Report::Notice(notice));
        }
    }

    pub fn is_on(&self) -> bool {
        self.confinement != Confinement::Off
    }

    /// Whether the `tmpfs` mounts are the instance's own. It is known once the reaper is forked.
    pub fn has_namespaces(&self) -> bool {
        self.layers.namespaces.is_ok()
    }

    /// It is known once the reaper is forked.
    pub fn has_user_namespace(&self) -> bool {
        self.inner_ids.is_some()
    }

    fn duties(&self) -> Duties {
        if self.is_on() {
            self.layers.duties(&self.policy) | Duties::SETTINGS
        } else {
            Duties::empty()
        }
    }

    /// Forks the reaper, in the instance's namespaces if the host allows them.
    pub fn fork(&mut self) -> io::Result<Forked> {
        self.proc =
            self.is_on().then(|| open_path("/proc".as_ref()).ok()).flatten().map(Into::into);
        let forked = namespaces::fork(self)?;
        if matches!(forked, Forked::Child) && !self.duties().is_empty() {
            self.broker = Some(crate::rights::pair()?);
        }
        Ok(forked)
    }

    /// What the reaper does once it has forked the first process.
    pub fn stay_outside(mut self) -> Result<ReaperParts> {
        if let Some(socket) = &self.spare_network {
            network::join(socket).map_err(failed_to("enter the Unix sockets' namespace"))?;
        }
        // Until now its capabilities or Landlock have kept the guest out of its memory.
        privileges::forbid_inspection().map_err(failed_to("guard the reaper"))?;
        privileges::drop_all_but(self.policy.kept_capabilities())
            .map_err(failed_to("drop capabilities"))?;
        let duties = self.duties();
        let broker = self
            .broker
            .take()
            .map(|(socket, _)| Broker::new(socket, duties, self.policy, self.proc, self.gateway));
        Ok(ReaperParts { broker, kept: self.kept, reopened: self.reopened })
    }

    /// Opens Sedge's binary for the first process, through a read-only mount if there is one.
    pub fn open_binary(&self) -> Result<File> {
        let has_tree = self.layers.namespaces.is_ok();
        open_path(if has_tree { &self.binary } else { OWN_BINARY.as_ref() })
    }

    /// Puts up the other layers, in the first process, and tells the user what is missing.
    /// `behind_it` is called when they are up, and returns once the others are ready for the guest.
    pub fn raise(
        mut self,
        config: &mut Config,
        entrypoint: &Entrypoint,
        resources: &mut Resources,
        behind_it: impl FnOnce(&Config, &Resources) -> Result<()>,
    ) -> Result<()> {
        let layers = self.layers.namespaces.as_ref().and(self.layers.pids.as_ref());
        if let Some(cause) = layers.err().filter(|_| self.policy.container.is_some()) {
            return Err(Error::Start(format!("a container's wall needs namespaces: {cause}")));
        }
        (self.proc, self.gateway, config.loopback) = (None, None, self.loopback);
        if let Some(ids) = self.inner_ids {
            ((config.host_uid, config.host_gid), config.has_unmapped_owners) = (ids, true);
            config.host_groups.clear();
        }
        config.has_nosymfollow_sources = self.layers.namespaces.is_ok()
            && self.policy.paths.iter().any(|allowed| !allowed.follows_links);
        resources.executes_again = self.is_on();
        resources.broker =
            (self.broker.take()).map(|(_, socket)| (crate::host::pal_fd(socket), self.duties()));
        let bare = self.is_bare.then(|| bare::Program::load(entrypoint)).transpose()?;
        if self.is_on() {
            let inherited: Vec<_> = resources.inherited.iter().map(|fd| fd.number()).collect();
            self.restrict(&inherited)?;
        }
        behind_it(config, resources)?;
        if self.is_on() {
            self.report_gaps()?;
        }
        bare.map_or(Ok(()), |program| program.run(resources))
    }

    fn restrict(&mut self, inherited: &[i32]) -> Result<()> {
        if self.layers.namespaces.is_ok() {
            // The guest can do without, as all but the first process must.
            let _ = tree::open_own_proc_entry();
        }
        privileges::forbid_new().map_err(failed_to("forbid new privileges"))?;
        if self.layers.privileges.is_ok() {
            let had_any = privileges::drop_all_but(self.policy.kept_capabilities())
                .map_err(failed_to("drop capabilities"))?;
            if had_any && self.inner_ids.is_none() && self.policy.container.is_none() {
                privileges::check_sources(&self.policy.paths, |notice| self.warn(notice))?;
            }
        }
        let duties = self.duties();
        if let Ok(version) = self.layers.landlock {
            landlock::restrict(
                &self.policy,
                version,
                duties,
                inherited,
                self.layers.checks_every_open(&self.policy),
            )
            .map_err(|error| failed_to("set up Landlock")(io::Error::other(error.to_string())))?;
        }
        if self.layers.seccomp.is_ok() {
            let has_own_network = self.layers.namespaces.is_ok();
            self.layers.seccomp = seccomp::restrict(&self.policy, has_own_network, duties)
                .map_err(|error| error.to_string());
        }
        Ok(())
    }

    fn report_gaps(&self) -> Result<()> {
        if let Some(cause) = self.layers.absence().filter(|_| !self.is_bare) {
            return Err(Error::NoWall(cause));
        }
        match self.layers.gaps(&self.policy) {
            gaps if gaps.is_empty() => {}
            gaps if self.confinement == Confinement::Required => return Err(Error::Gaps(gaps)),
            gaps => self.warn(Notice::Gaps(gaps)),
        }
        Ok(())
    }
}
