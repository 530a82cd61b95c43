//! The checked manifest. Defaults are applied, sizes are bytes, and older spellings are gone.
//!
//! A host path may be relative, and is then relative to the launcher's working directory.
//! No path, argument or variable holds a NUL.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::path::{beneath, clean, mount_holding};
use crate::{Exit, Located, Location, Published};

/// The world that a guest runs in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// `libos.entrypoint`: a guest path, as written. A relative one starts at `start_dir`.
    /// It is empty if it is left to the image.
    pub entrypoint: Located<PathBuf>,
    /// Whether an entrypoint without a `/` is looked up in the guest's `PATH`, as in an image.
    #[serde(default)]
    pub searches_path: bool,
    /// Where the arguments come from. [`Manifest::argv`] computes them.
    pub argv: Located<Argv>,
    /// `loader.argv0_override`, which [`Manifest::argv`] applies.
    pub argv0: Option<Vec<u8>>,
    /// Where the environment comes from. [`Manifest::environment`] computes it.
    pub env: Env,
    /// `loader.uid`: the guest's real, effective and saved user id.
    pub uid: u32,
    /// `loader.gid`: the guest's real, effective and saved group id.
    pub gid: u32,
    /// The guest's supplementary groups, which an image gives its user.
    #[serde(default)]
    pub groups: Vec<u32>,
    /// What is still to come from the image at the root. The launcher fills that in.
    #[serde(default)]
    pub image_defaults: Option<ImageDefaults>,
    /// `loader.log_level`.
    pub log_level: LogLevel,
    /// `loader.log_file`: a host path to append the log to, in place of stderr.
    pub log_file: Option<PathBuf>,
    /// `loader.insecure__disable_aslr`.
    pub disable_aslr: bool,
    /// `libos.check_invalid_pointers`.
    pub check_invalid_pointers: bool,
    /// The `fs` table.
    pub fs: Fs,
    /// The `sys` table.
    pub sys: Sys,
    /// The file lists of the `sgx` table. `None` when both are empty: the mounts alone decide.
    pub file_policy: Option<FilePolicy>,
    /// The `sedge` table.
    pub sedge: Sedge,
    /// The host files that decide what the next run may do: those that this was read from, and
    /// the manifest or template of the same name. Absolute as named, and filled by the loader.
    #[serde(default)]
    pub origins: Vec<PathBuf>,
}

/// What goes before the settings of the image at the root. The default leaves all to the image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ImageDefaults {
    /// The first words of argv, in place of the image's entrypoint and its command.
    pub entrypoint: Option<Vec<Vec<u8>>>,
    /// `USER` or `USER:GROUP`, by names or numbers, in place of the image's user.
    pub user: Option<String>,
    /// [`Manifest::gid`] holds, whatever the user's group is.
    pub has_gid: bool,
    /// [`Fs::start_dir`] holds, in place of the image's working directory.
    pub has_start_dir: bool,
}

/// The source of the first program's arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argv {
    /// Just the entrypoint. Launcher arguments are an error.
    Entrypoint,
    /// `loader.insecure__use_cmdline_argv`: the entrypoint, then the launcher's arguments.
    CommandLine,
    /// `loader.argv`, which is never empty.
    Fixed(Vec<Vec<u8>>),
    /// `loader.argv_src_file`: a host file of NUL-terminated strings.
    File(PathBuf),
}

/// The sources of the first program's environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Env {
    /// The environment that the manifest's variables are laid over.
    pub outer: OuterEnv,
    /// Names with `{ passthrough = true }`.
    pub passthrough: Vec<String>,
    /// Names and values: plain strings, then `{ value = .. }` tables, each in written order.
    pub values: Vec<(String, String)>,
}

/// The environment outside the manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum OuterEnv {
    /// The host's, of which only passthrough variables are kept.
    #[default]
    Filtered,
    /// `loader.insecure__use_host_env`: all of the host's.
    Host,
    /// `loader.env_src_file`: all of a host file of NUL-terminated `NAME=value` strings.
    File(Located<PathBuf>),
}

/// How much is logged. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogLevel {
    None,
    #[default]
    Error,
    Warning,
    Debug,
    Trace,
}

impl LogLevel {
    /// Every spelling of a level.
    pub const NAMES: [(&'static str, Self); 6] = [
        ("none", Self::None),
        ("error", Self::Error),
        ("warning", Self::Warning),
        ("debug", Self::Debug),
        ("trace", Self::Trace),
        ("all", Self::Trace),
    ];
}

/// The guest's file tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fs {
    /// `fs.root`, whose path is `/`. By default, the launcher's working directory.
    pub root: Mount,
    /// `fs.mounts`, in order: a later one covers whatever is at or under its path.
    pub mounts: Vec<Mount>,
    /// `fs.start_dir`: an absolute guest path.
    pub start_dir: Located<PathBuf>,
    /// `fs.insecure__keys`: the keys of encrypted mounts, by name.
    pub keys: BTreeMap<String, [u8; 16]>,
}

/// One mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    /// The guest path: absolute, with no `.`, `..`, or doubled or final slash.
    pub path: PathBuf,
    /// What is mounted.
    pub kind: MountKind,
    /// The guest cannot change anything in it.
    pub read_only: bool,
    /// The user promises that nothing changes it during the run. Implies `read_only`.
    pub immutable: bool,
    /// Where it was written.
    pub location: Location,
}

/// A mount's type. `source` is the host path of its `uri`, without `file:` or `dev:`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum MountKind {
    /// A host directory, file or device. `device` says that the URI began with `dev:`.
    Chroot { source: PathBuf, device: bool },
    /// An empty directory in memory, of at most `size` bytes.
    Tmpfs { size: Option<u64> },
    /// Host files in Gramine's encrypted format.
    Encrypted { source: PathBuf, key_name: String },
    /// Host shared memory.
    UntrustedShm { source: PathBuf },
    /// A host directory that the guest can change a view of. With `is_roots`, as for the unpacked
    /// tree of a system, what the caller owns in it is root's.
    Overlay { source: PathBuf, is_roots: bool },
    /// The same for a container image. `id` is that of the image in the cache, once it is known.
    Image { reference: String, id: Option<String> },
}

impl Mount {
    /// The host path behind the mount, if there is one.
    pub fn source(&self) -> Option<&Path> {
        match &self.kind {
            MountKind::Chroot { source, .. }
            | MountKind::Encrypted { source, .. }
            | MountKind::Overlay { source, .. }
            | MountKind::UntrustedShm { source } => Some(source),
            MountKind::Tmpfs { .. } | MountKind::Image { .. } => None,
        }
    }
}

impl Fs {
    /// The root, then the other mounts in order.
    pub fn all_mounts(&self) -> impl DoubleEndedIterator<Item = &Mount> {
        std::iter::once(&self.root).chain(&self.mounts)
    }

    /// The mount that holds a clean, absolute guest path. Links are not followed.
    pub fn mount_of(&self, guest: &Path) -> &Mount {
        let points = self.mounts.iter().map(|mount| &*mount.path);
        mount_holding(points, guest).map_or(&self.root, |index| &self.mounts[index])
    }

    /// The guest path at which a mount shows a clean host path: the same path, if there is a choice.
    pub fn guest_path_of(&self, host: &Path) -> Option<PathBuf> {
        let through = |mount: &Mount| {
            let (MountKind::Chroot { source, .. } | MountKind::Overlay { source, .. }) =
                &mount.kind
            else {
                return None;
            };
            let guest = clean(&mount.path.join(beneath(host, &clean(source))?));
            std::ptr::eq(self.mount_of(&guest), mount).then_some(guest)
        };
        let same = through(self.mount_of(host)).filter(|guest| guest == host);
        same.or_else(|| self.all_mounts().rev().find_map(through))
    }

    /// The host path behind a clean, absolute guest path, if its mount has a source. Links are not followed.
    pub fn host_path_of(&self, guest: &Path) -> Option<PathBuf> {
        let mount = self.mount_of(guest);
        Some(clean(&mount.source()?.join(beneath(guest, &mount.path)?)))
    }

    /// The later mount that hides all of `mount`, which is one of these.
    pub fn cover_of(&self, mount: &Mount) -> Option<&Mount> {
        Some(self.mount_of(&mount.path)).filter(|&found| !std::ptr::eq(found, mount))
    }
}

/// The `sys` table. `None` means "as on Linux".
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sys {
    /// `sys.stack.size`, rounded up to pages.
    pub stack_size: Option<u64>,
    /// `sys.brk.max_size`, a whole number of pages.
    pub brk_max_size: Option<u64>,
    /// `sys.fds.limit`: the soft `RLIMIT_NOFILE`.
    pub fds_limit: Option<u32>,
    /// `sys.enable_sigterm_injection`: whether the host's SIGTERM reaches the guest.
    pub sigterm_injection: Option<bool>,
    /// `sys.disallow_subprocesses`.
    pub disallow_subprocesses: bool,
    /// `sys.insecure__allow_eventfd`.
    pub allow_eventfd: Option<bool>,
    /// `sys.experimental__enable_flock`.
    pub enable_flock: Option<bool>,
    /// `sys.enable_extra_runtime_domain_names_conf`: the host's name and resolver settings.
    pub host_domain_names: bool,
    /// `sys.debug__mock_syscalls`. The names are not yet checked against a syscall table.
    pub mock_syscalls: Vec<MockSyscall>,
    /// The request codes of `sys.allowed_ioctls`. Layouts are checked but not kept, since the
    /// host reads the guest's memory directly.
    pub allowed_ioctls: Vec<u32>,
}

/// A syscall that does nothing and gives a fixed result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MockSyscall {
    /// The syscall's name.
    pub name: Located<String>,
    /// Its result; a negative one is an errno.
    pub result: i64,
}

/// Which host files of `chroot` mounts the guest may use. Paths are lexically clean host paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FilePolicy {
    /// `sgx.allowed_files`: each with all that is beneath it, for reading and writing.
    pub allowed: Vec<PathBuf>,
    /// `sgx.trusted_files`: for reading only.
    pub trusted: Vec<TrustedFile>,
    /// `sgx.file_check_policy = "allow_all_but_log"`: other files get a warning, not `EACCES`.
    pub allow_all_but_log: bool,
}

/// An entry of `sgx.trusted_files`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrustedFile {
    /// The host path.
    pub path: Located<PathBuf>,
    /// The URI ended in `/`, and so stands for every file beneath it.
    pub directory: bool,
    /// The hash that the content must have, if the manifest gives one.
    pub sha256: Option<[u8; 32]>,
}

/// The `sedge` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sedge {
    /// `sedge.fork_memory`.
    pub fork_memory: ForkMemory,
    /// `sedge.orphans`.
    pub orphans: Orphans,
    /// `sedge.net`.
    pub net: Net,
    /// `sedge.allow`: the exits of a private network. With any, `net` is [`Net::None`].
    pub allow: Vec<Exit>,
    /// `sedge.publish`, for which the same holds.
    pub publish: Vec<Published>,
    /// `sedge.confinement`.
    pub confinement: Confinement,
    /// `sedge.inherit_fds`: the launcher's fds above 2 that the guest gets, sorted and unique.
    pub inherit_fds: Vec<i32>,
    /// `sedge.devices`. The names are not yet checked against the classes.
    pub devices: Vec<Located<String>>,
    /// `sedge.allow_perf_events`.
    pub allow_perf_events: bool,
    /// `sedge.as_pid_1`: the first process is pid 1 itself, and not a child of it.
    /// A snapshot whose manifest lacks the field is of an instance in which it was.
    #[serde(default = "yes")]
    pub as_pid_1: bool,
    /// `sedge.insecure__share_random_state`: copies may draw the same keys as their original.
    pub share_random_state: bool,
    /// `sedge.hostname`: 1 to 64 bytes.
    pub hostname: Option<String>,
    /// `sedge.changes`: the host directory that keeps what the guest changes in overlays.
    pub changes: Option<PathBuf>,
    /// `sedge.limits`.
    pub limits: Limits,
    /// `sedge.name`: what the instance is called, which no other running one may be.
    pub name: Option<String>,
    /// `sedge.detach`: the instance runs in the background, and its output is kept.
    pub detach: bool,
    /// `sedge.report`: the host file that says how the instance has ended.
    pub report: Option<PathBuf>,
    /// Whether a private network has a gateway even with no exit, which names what the guest tries to reach.
    pub names_refusals: bool,
}

impl Sedge {
    /// Whether the private network has a gateway, and the guest looks names up there.
    pub fn has_gateway(&self) -> bool {
        self.net == Net::None
            && (self.names_refusals || !self.allow.is_empty() || !self.publish.is_empty())
    }
}

fn yes() -> bool {
    true
}

/// How a forked child gets its parent's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForkMemory {
    /// Inherited, copy-on-write.
    #[default]
    Cow,
    /// Copied into a fresh process.
    Copy,
}

/// What becomes of the other processes when the first one exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Orphans {
    #[default]
    Keep,
    Kill,
}

/// The guest's network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Net {
    /// The host's, unrestricted.
    #[default]
    Host,
    /// One of its own.
    None,
    /// The host's, with only these TCP ports, and UDP only if `udp`.
    Ports { bind: Vec<u16>, connect: Vec<u16>, udp: bool },
}

/// What to do when the host lacks a layer of confinement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Confinement {
    /// Warn and go on.
    #[default]
    BestEffort,
    /// Refuse to run.
    Required,
    /// Use no layer at all.
    Off,
}

impl Confinement {
    /// The spelling of each.
    pub const NAMES: [(&'static str, Self); 3] =
        [("best-effort", Self::BestEffort), ("required", Self::Required), ("off", Self::Off)];
}

/// `sedge.limits`. `None` is no limit, and no limit is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Bytes of memory for the whole instance.
    pub memory: Option<u64>,
    /// Thousandths of a processor's time.
    pub millicpus: Option<u32>,
    /// Bytes of changes in all overlays together.
    pub overlay_size: Option<u64>,
    /// Processes and threads alive at once.
    pub processes: Option<u32>,
    /// The hard `RLIMIT_NOFILE`.
    pub open_files: Option<u32>,
    /// Bytes in each `tmpfs` mount that has no `size` of its own.
    pub tmpfs_size: Option<u64>,
    /// Time until the instance is killed.
    pub wall_time: Option<Duration>,
}
