//! What the LibOS keeps for a process.

use alloc::collections::BTreeMap;
use core::ops::Range;

use sedge_pal::process::Usage;
use sedge_pal::signal::SigInfo;

use super::memory::AddressSpace;
use crate::base::abi::signal::{Action, Signal};
use crate::base::prelude::*;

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
