//! A thread that has halted.

use sedge_pal::cpu::Registers;
use sedge_pal::signal::SigInfo;

use super::process::Earlier;
use crate::base::abi::signal::{AltStack, SigSet};
use crate::base::prelude::*;

#[derive(Serialize, Deserialize)]
pub(crate) struct Thread {
    pub tid: Pid,
    pub image: ThreadImage,
    pub registers: Registers,
    pub processor: Processor,
    pub robust_list: u64,
    pub schedule: Schedule,
    pub call: Option<Call>,
}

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

/// What a thread has in the processor besides its general registers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Processor {
    pub fs_base: GuestAddr,
    /// In the layout of `XSAVE`. If the guest has set a GS base, the bytes for software begin with
    /// a 1 of 32 bits, and then that base. The last 16 of those bytes are zeros, or the address, length
    /// and signature that it has given to `rseq`.
    pub extended: Vec<u8>,
}

/// What the guest has changed. The rest is the restorer's to choose, as with `nice` or `taskset`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Schedule {
    /// With the real-time priority.
    pub policy: Option<(i32, i32)>,
    pub nice: Option<i32>,
    pub io_priority: Option<u32>,
    pub cpus: Option<Vec<u8>>,
    pub timer_slack: u64,
}

/// A call that had begun.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Call {
    /// How many bytes it had moved.
    pub done: usize,
    /// When its timeout ends, if it has one.
    pub end: i64,
    pub took_snapshot: bool,
}

/// A process keeps a list of these, by thread, among its subsystems.
#[derive(Serialize, Deserialize)]
pub(crate) struct Seccomp {
    pub is_strict: bool,
    pub filters: Vec<Filter>,
    pub implies_no_new_privileges: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Filter {
    pub id: u64,
    /// Each is a `struct sock_filter`.
    pub program: Vec<u64>,
    pub flags: u32,
}
