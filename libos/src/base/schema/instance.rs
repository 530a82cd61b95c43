//! A whole instance: its tree of processes, and what the host keeps for each.

use alloc::collections::BTreeMap;

use sedge_pal::process::Limit;
use sedge_pal::time::clock::Timeval;

use super::files::{FdTarget, Fingerprint, Inode, LocksAndOwner, OpenFiles, Tree};
use super::memory::Region;
use super::thread::Thread;
use crate::base::abi::signal::Signal;
use crate::base::prelude::*;

/// Everything in a snapshot but the pages.
#[derive(Serialize, Deserialize)]
pub(crate) struct Instance {
    pub cpu: CpuFeatures,
    /// What each of the steady clocks read.
    pub clocks: [i64; 3],
    /// How many process and thread ids had been handed out.
    pub id_count: u64,
    pub trees: Vec<Tree>,
    pub inodes: Vec<Inode>,
    pub files: OpenFiles,
    pub processes: Vec<ProcessEntry>,
    /// By the index of the inode.
    pub fingerprints: BTreeMap<u32, Fingerprint>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CpuFeatures {
    /// Of `CPUID`: `ecx` of leaf 1, `ebx` to `edx` of leaf 7, `eax` of its subleaf 1, and `ecx` of
    /// leaf `0x8000_0001`.
    pub words: [u32; 6],
    /// The register sets and the length of `XSAVE`'s state. The guest's signal frames have those.
    pub extended_state: (u64, usize),
}

/// A process in the tree. `S` differs between the versions.
#[derive(Serialize, Deserialize)]
pub(crate) struct ProcessEntry<S = ProcessState> {
    pub pid: Pid,
    /// `None` for the reaper.
    pub parent: Option<Pid>,
    /// What `getppid` gives.
    pub shown_parent: Pid,
    pub group: Pid,
    pub session: Pid,
    pub exit_signal: u8,
    pub has_executed: bool,
    /// A zombie has them nowhere else.
    pub ids: [[u32; 3]; 2],
    pub open_files: [u64; 2],
    pub state: S,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ProcessState {
    /// With the status that `wait` reports.
    Zombie(i32),
    /// With its host fds, by number.
    Running(Box<Running>, Vec<(i32, FdTarget)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Running {
    /// An encoded [`Process`](super::Process), which only that process decodes.
    pub checkpoint: Vec<u8>,
    pub name: String,
    /// The first is the one whose id is the process's.
    pub threads: Vec<Thread>,
    pub regions: Vec<Region>,
    pub settings: Settings,
    pub interval_timers: IntervalTimers,
    pub timers: PosixTimers,
    pub locks_and_owners: Vec<LocksAndOwner>,
    /// What `mlockall` has asked for.
    pub memory_locks: u32,
}

/// What the host keeps for a process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub limits: Vec<Limit>,
    pub umask: u32,
    pub is_subreaper: bool,
    /// As `PR_GET_THP_DISABLE` gives it.
    pub huge_pages_off: u64,
}

/// The time left and the interval of each interval timer.
pub(crate) type IntervalTimers = [(Timeval, Timeval); 3];

#[derive(Serialize, Deserialize)]
pub(crate) struct PosixTimers {
    pub timers: Vec<PosixTimer>,
    pub next_id: i32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PosixTimer {
    pub id: i32,
    pub clock: i32,
    pub signal: Option<Signal>,
    pub value: u64,
    pub thread: Option<Pid>,
    pub setting: Option<TimerSetting>,
    pub is_queued: bool,
    pub overruns: i32,
}

/// In nanoseconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct TimerSetting {
    /// The clock on which `expiry` lies.
    pub reference: i32,
    pub expiry: i64,
    pub interval: i64,
    pub has_fired: bool,
}
