//! What the launcher decides for an instance. It never changes afterwards.

use alloc::collections::BTreeMap;

use sedge_pal::broker::MappedLoopback;

use super::devices::{CLASSES, Class, Node, Version};
use super::path::strip_directory;
use super::prelude::*;
use super::selection::Selection;
use super::text::digest;

/// What the host shows for a user or group that a user namespace does not map.
pub const UNMAPPED_ID: u32 = 65534;

/// The name of the tree in the source of an overlay.
pub const UPPER: &str = "upper";

pub type Key = [u8; 16];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    /// The root first, and each before those that lie in it.
    pub mounts: Vec<MountSpec>,
    /// The guest's first user and group, who own what the host's own.
    pub uid: u32,
    pub gid: u32,
    /// Its first supplementary groups.
    pub groups: Vec<u32>,
    pub host_uid: u32,
    pub host_gid: u32,
    /// The other groups of the host's user, where files can be given to them.
    pub host_groups: Vec<u32>,
    /// The instance is in a user namespace, where all owners but those two look alike.
    pub has_unmapped_owners: bool,
    /// The mounts' sources are mounted `nosymfollow` in the instance's namespace.
    pub has_nosymfollow_sources: bool,
    /// The instance has a network of its own, in which the host lets it bind any port.
    pub has_own_network: bool,
    /// Where that network lies, if it has no namespace.
    pub loopback: Option<MappedLoopback>,
    /// The host's port and the guest's, for each that is published.
    pub published: Vec<(u16, u16)>,
    /// Whether the log is to hold the answers of name servers.
    pub logs_lookups: bool,
    /// Whether the first process is pid 1, and not a child of the reaper with that id.
    pub as_pid_1: bool,
    pub hostname: Vec<u8>,
    /// Tells this instance from every other.
    pub instance_id: [u8; 16],
    /// Encrypts the state of the files that travel over sockets. It is stored nowhere.
    pub passing_key: Key,
    pub log_level: LogLevel,
    pub log_format: LogFormat,
    pub trace: Selection,
    pub randomize_addresses: bool,
    pub patch_syscalls: bool,
    pub fork_memory: ForkMemory,
    /// Whether a process with one thread may fork without a checkpoint.
    pub fork_in_place: bool,
    pub allow_subprocesses: bool,
    pub allow_flock: bool,
    /// Whether an eventfd works in other processes than the one that made it.
    pub share_eventfds: bool,
    /// Whether the file policy only warns of a file that it does not list.
    pub allow_unlisted_files: bool,
    /// Every key that the manifest gives or that a mount names, by its name.
    pub keys: BTreeMap<String, Option<Key>>,
    /// The limits of the whole instance: processes and threads, bytes, and thousandths of a processor.
    pub max_processes: Option<u32>,
    pub max_memory: Option<u64>,
    pub max_millicpus: Option<u32>,
    /// Whether each process holds an fd on the shared memory that it maps.
    pub shows_shared_memory: bool,
    pub max_brk: Option<u64>,
    /// Syscall numbers that do nothing, with what they return.
    pub mocked_syscalls: Vec<(u64, i64)>,
    /// Requests that reach devices and sockets beyond the built-in ones.
    pub allowed_ioctls: Vec<u32>,
    pub devices: Devices,
    pub allow_perf_events: bool,
    /// Whether a snapshot may hold a seeded generator that its copies would go on using.
    pub share_random_state: bool,
    pub container: Option<Box<Container>>,
}

/// What an instance has from an OCI runtime. Its ids are the host's, and so are the owners of its files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Container {
    /// Its host processes have some, so the host may allow what a guest's credentials do not.
    pub has_capabilities: bool,
    /// `net.ipv4.ip_unprivileged_port_start`.
    pub first_open_port: u16,
    pub domainname: Vec<u8>,
    /// `/proc/PID/cgroup` and `/proc/cgroups`.
    pub cgroup: String,
    pub controllers: String,
    /// The files of these names in `/proc/PID`.
    pub uid_map: String,
    pub gid_map: String,
}

impl Config {
    pub(crate) fn has_file_policy(&self) -> bool {
        self.mounts.iter().any(|mount| mount.filesystem == "trusted")
    }

    /// Whether the host's files carry the guest's owners, set-ID bits and file capabilities.
    pub(crate) fn has_real_owners(&self) -> bool {
        self.container.is_some()
    }

    /// Whether the mounts stand for those that an engine has made, in this order and with these flags.
    pub(crate) fn has_real_mounts(&self) -> bool {
        self.container.is_some()
    }

    /// Linux's `SIGNAL_UNKILLABLE`: a container's pid 1 gets only the signals that it handles.
    pub(crate) fn is_unkillable(&self, pid: Pid) -> bool {
        pid == 1 && self.container.is_some()
    }

    /// Whether the host's checks of files are laxer than those for the first user.
    pub(crate) fn has_host_capabilities(&self) -> bool {
        self.container.as_ref().is_some_and(|container| container.has_capabilities)
    }

    /// The owner that the guest sees for something that `host` owns.
    pub(crate) fn guest_uid(&self, host: u32) -> u32 {
        if host == self.host_uid { self.uid } else { self.other_owner(host) }
    }

    pub(crate) fn guest_gid(&self, host: u32) -> u32 {
        if host == self.host_gid { self.gid } else { self.other_owner(host) }
    }

    /// An owner that a user namespace hides is most often root, and programs check for that.
    fn other_owner(&self, host: u32) -> u32 {
        if self.has_unmapped_owners && host == UNMAPPED_ID { 0 } else { host }
    }

    /// What every abstract name of this instance's Unix sockets begins with on the host.
    pub fn abstract_prefix(&self) -> Vec<u8> {
        format!("\0sedge-{:016x}", digest(&self.instance_id)).into_bytes()
    }

    /// Whether a path in this mount that has a link on its way fails on the host, with `ELOOP`.
    #[inline]
    pub(crate) fn host_follows_no_link(&self, mount: Option<&MountSpec>) -> bool {
        self.has_nosymfollow_sources && mount.is_some_and(|it| it.host_path().is_some())
    }
}

/// What the host has of the classes in `sedge.devices`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Devices {
    /// The version of each one's driver, or zeros, by its index in [`CLASSES`].
    pub classes: BTreeMap<u8, Version>,
    /// What they add to `/dev`, `/proc` and `/sys`, by absolute paths.
    pub entries: BTreeMap<String, DeviceEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceEntry {
    /// The host's node, with its device number.
    Node(NodeId, u64),
    /// The host's file, or its directory with all that is in it.
    Tree,
    Link(String),
    /// What a file of the host's held at the start. The wall need not open for it.
    Text(Vec<u8>),
}

/// The indexes of a class and of one of its nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId(pub u8, pub u8);

impl Devices {
    pub fn classes(&self) -> impl Iterator<Item = &'static Class> {
        self.classes.keys().filter_map(|&index| CLASSES.get(usize::from(index)))
    }

    pub fn netlink(&self) -> impl Iterator<Item = i32> {
        self.classes().flat_map(|class| class.netlink).map(|it| it.0)
    }

    /// The node with this device number.
    pub(crate) fn identify(&self, wanted: u64) -> Option<NodeId> {
        self.entries.values().find_map(|entry| match *entry {
            DeviceEntry::Node(id, number) if number == wanted => Some(id),
            _ => None,
        })
    }

    /// With its driver's version.
    pub(crate) fn node(&self, NodeId(class, node): NodeId) -> Option<(&'static Node, Version)> {
        let version = *self.classes.get(&class)?;
        Some((CLASSES.get(usize::from(class))?.nodes.get(usize::from(node))?, version))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MountSpec {
    /// Absolute, without `.`, `..` or doubled slashes.
    pub path: Vec<u8>,
    /// The name that its file system is registered by.
    pub filesystem: String,
    /// The canonical host path of the file or directory that holds its content, if one does.
    pub source: Option<Vec<u8>>,
    /// What shows through an overlay, whose `source` holds the changes.
    pub lower: Option<LowerSpec>,
    /// The launcher has made the source for this instance, so a snapshot holds its content.
    pub is_temporary: bool,
    /// What only its file system understands, as the last argument of `mount`.
    pub options: BTreeMap<String, Vec<u8>>,
    pub read_only: bool,
    /// The user's promise that nothing in it changes.
    pub immutable: bool,
    /// A later mount hides all of it. It stays in the list, since snapshots name mounts by index.
    pub is_covered: bool,
}

/// What lies beneath an overlay. The host's paths are canonical.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LowerSpec {
    pub directory: Vec<u8>,
    /// The index of an image.
    pub index: Option<Vec<u8>>,
    /// Whether what the host's user owns there is root's, and not the guest's first user's.
    pub is_roots: bool,
}

impl MountSpec {
    pub fn new(path: impl Into<Vec<u8>>, filesystem: &str, source: Option<Vec<u8>>) -> Self {
        Self { path: path.into(), filesystem: filesystem.into(), source, ..Self::default() }
    }

    /// `source` is a directory or file that the launcher has made.
    pub fn tmpfs(path: impl Into<Vec<u8>>, source: Vec<u8>) -> Self {
        Self { is_temporary: true, ..Self::new(path, "tmpfs", Some(source)) }
    }

    #[inline]
    pub fn host_path(&self) -> Option<&[u8]> {
        self.source.as_deref()
    }

    /// Where a canonical host path lies below the mount point, if the mount shows it.
    pub(crate) fn path_within<'a>(&self, host: &'a [u8]) -> Option<&'a [u8]> {
        let in_source = strip_directory(host, self.host_path()?);
        let Some(lower) = &self.lower else { return in_source };
        let in_upper = in_source.and_then(|rest| strip_directory(rest, UPPER.as_bytes()));
        in_upper.or_else(|| strip_directory(host, &lower.directory))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LogLevel {
    None,
    #[default]
    Error,
    Warning,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForkMemory {
    #[default]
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
    /// Whether a `path` without a `/` is looked up in `PATH`.
    pub searches_path: bool,
    /// As in a container, the umask is 022, and `directory` is made if it is missing.
    pub is_in_image: bool,
    /// The soft and hard `RLIMIT_NOFILE`.
    pub open_files: (u64, u64),
    /// The soft `RLIMIT_FSIZE`, `RLIMIT_DATA`, `RLIMIT_AS` and `RLIMIT_CORE`.
    pub soft_limits: [u64; 4],
    pub setup: Option<Setup>,
}

/// The state in which a container's process executes its program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub umask: u32,
    pub capabilities: CapabilitySets,
    pub no_new_privileges: bool,
    /// The number of each resource, with its soft and hard limit.
    pub limits: Vec<(u32, u64, u64)>,
    /// For seccomp. Each word is a `struct sock_filter`.
    pub filter: Option<Vec<u64>>,
}

/// One bit for each capability.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CapabilitySets {
    pub bounding: u64,
    pub effective: u64,
    pub inheritable: u64,
    pub permitted: u64,
    pub ambient: u64,
}
