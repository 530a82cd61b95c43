//! What the launcher decides for an instance. It never changes afterwards.

use alloc::collections::BTreeMap;

use crate::encrypted::format::Key;
use crate::prelude::*;
use crate::trace::Selection;

/// What the host shows for a user or group that a user namespace does not map.
pub const UNMAPPED_ID: u32 = 65534;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// The root first, and each before those that lie in it.
    pub mounts: Vec<MountSpec>,
    /// The guest's first user and group, who own what the host's own.
    pub uid: u32,
    pub gid: u32,
    pub host_uid: u32,
    pub host_gid: u32,
    /// The instance is in a user namespace, where all owners but those two look alike.
    pub has_unmapped_owners: bool,
    /// The mounts' sources are mounted `nosymfollow` in the instance's namespace.
    pub has_nosymfollow_sources: bool,
    /// Whether the first process is pid 1, and not a child of the reaper with that id.
    pub as_pid_1: bool,
    pub hostname: Vec<u8>,
    /// Tells this instance from every other.
    pub instance_id: [u8; 16],
    pub log_level: LogLevel,
    pub log_format: LogFormat,
    pub trace: Selection,
    pub randomize_addresses: bool,
    pub patch_syscalls: bool,
    pub fork_memory: ForkMemory,
    pub allow_subprocesses: bool,
    pub allow_flock: bool,
    /// Whether an eventfd works in other processes than the one that made it.
    pub share_eventfds: bool,
    /// Whether the file policy only warns of a file that it does not list.
    pub allow_unlisted_files: bool,
    /// Every key that the manifest gives or that a mount names, by its name.
    pub keys: BTreeMap<String, Option<Key>>,
    pub max_processes: Option<u32>,
    pub max_brk: Option<u64>,
    /// Syscall numbers that do nothing, with what they return.
    pub mocked_syscalls: Vec<(u64, i64)>,
    /// Requests that reach devices and sockets beyond the built-in ones.
    pub allowed_ioctls: Vec<u32>,
    pub allow_perf_events: bool,
    /// Whether a snapshot may hold a seeded generator that its copies would go on using.
    pub share_random_state: bool,
}

impl Config {
    /// Whether a path in this mount that has a link on its way fails on the host, with `ELOOP`.
    #[inline]
    pub(crate) fn host_follows_no_link(&self, mount: Option<&MountSpec>) -> bool {
        self.has_nosymfollow_sources && mount.is_some_and(|it| it.source.host_path().is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MountSpec {
    /// Absolute, without `.`, `..` or doubled slashes.
    pub path: Vec<u8>,
    pub source: MountSource,
    pub read_only: bool,
    /// The user's promise that nothing in it changes.
    pub immutable: bool,
    pub guard: Guard,
    /// A later mount hides all of it. It stays in the list, since snapshots name mounts by index.
    pub is_covered: bool,
}

/// What stands between the guest and a mount's files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Guard {
    None,
    /// The lists in the instance's [`crate::policy_table`].
    Policy,
    Encryption(Encryption),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encryption {
    /// The path in the mount's URI, lexically clean. Files are bound to it.
    pub uri_path: Vec<u8>,
    pub key_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MountSource {
    /// A file or directory, by its canonical host path.
    Host(Vec<u8>),
    /// A directory that the launcher made for this instance, by its canonical host path.
    Tmpfs(Vec<u8>),
    Proc,
    Dev,
    Sys,
}

impl MountSource {
    pub fn host_path(&self) -> Option<&[u8]> {
        match self {
            Self::Host(path) | Self::Tmpfs(path) => Some(path),
            Self::Proc | Self::Dev | Self::Sys => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogLevel {
    None,
    Error,
    Warning,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForkMemory {
    CopyOnWrite,
    Copy,
}

/// The first program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entrypoint {
    pub path: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub environment: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
    /// The soft and hard `RLIMIT_NOFILE`.
    pub open_files: (u64, u64),
}
