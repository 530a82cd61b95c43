//! A process as snapshots store it.
//!
//! These types are the file format, and only a new state version with a migration may change them;
//! see docs/snapshots.md. Live types convert to and from them, and so are free to change. The types
//! that come from `abi` and the PAL have Linux's layout.

mod memory;
pub(crate) mod v1;

use alloc::collections::BTreeMap;
use core::ops::Range;

use sedge_pal::process::Usage;
use sedge_pal::signal::SigInfo;

pub(crate) use self::memory::*;
use super::abi::signal::{Action, AltStack, SigSet, Signal};
use super::prelude::*;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Process {
    pub name: String,
    pub files: Vec<OpenFd>,
    pub directory: Option<Dentry>,
    pub executable: Option<OpenFile>,
    pub actions: Vec<(Signal, Action)>,
    pub pending: Vec<SigInfo>,
    pub credentials: Credentials,
    pub parent_death_signal: i32,
    pub personality: u32,
    pub layout: Layout,
    pub used: Earlier,
    pub used_by_children: Earlier,
    /// The encoded state of each subsystem that has any, by the subsystem's name.
    pub subsystems: BTreeMap<String, Vec<u8>>,
    pub memory: AddressSpace,
}

impl Process {
    /// The numbers of the host fds that it names.
    pub fn host_fds(&self) -> impl Iterator<Item = i32> {
        let directory = match &self.directory {
            Some(Dentry::Host(file)) => Some(file),
            _ => None,
        };
        let open = self.files.iter().map(|open| &open.file);
        open.chain(directory).chain(&self.executable).map(|file| file.host)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenFd {
    pub fd: Fd,
    pub file: OpenFile,
    pub close_on_exec: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OpenFile {
    /// The number of its fd on the host.
    pub host: i32,
    /// The name of its kind with that kind's encoded state, unless the host's object tells them.
    pub kind: Option<(String, Vec<u8>)>,
    pub origin: Origin,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Dentry {
    Host(OpenFile),
    Virtual(VirtualPath),
}

/// Also the state of the kind `kernfs`.
#[derive(Serialize, Deserialize)]
pub(crate) struct VirtualPath {
    pub filesystem: String,
    pub path: Vec<u8>,
    pub origin: Origin,
    pub mode: u32,
}

/// Indexes into the mounts, and into the directories that lead to them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub mount: Option<u32>,
    pub anchor: Option<u32>,
}

/// The state of the kind `trusted`.
#[derive(Serialize, Deserialize)]
pub(crate) struct TrustedFile {
    pub hash: [u8; 32],
    pub size: u64,
}

/// The state of the kind `private eventfd`: the process that made it.
pub(crate) type PrivateEventFd = Pid;

/// The state of the kind `signalfd`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: u64,
    pub first_mask: SigSet,
}

/// The state of the subsystem `signalfd` is a list of these.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub identity: Identity,
    pub mask: SigSet,
}

/// The state of the subsystem `epoll`: the guest's fd by the host's number.
#[derive(Serialize, Deserialize)]
pub(crate) struct Registrations(pub Vec<Option<Fd>>);

/// The state of the subsystem `encrypted`: the keys that the process has set.
pub(crate) type Keys = BTreeMap<String, [u8; 16]>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
    pub groups: Vec<u32>,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    pub is_undumpable: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub filesystem: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    pub ambient: u64,
    pub secure_bits: SecureBits,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SecureBits(pub u64);

/// Where the loader put things.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub code: Range<u64>,
    pub data: Range<u64>,
    pub stack_start: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary: Vec<[u64; 2]>,
}

/// What had been used when the snapshot was taken.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Earlier(pub Option<Box<Usage>>);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThreadImage {
    pub mask: SigSet,
    pub pending: Vec<SigInfo>,
    pub alt_stack: AltStack,
    pub clear_on_exit: GuestAddr,
    pub attributes: ThreadAttributes,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ThreadAttributes {
    pub name: [u8; 16],
    pub used: Earlier,
}
