//! How the host schedules a thread.

use crate::abi::Timespec;
use crate::broker::{self, Duties, ProcessChange, Request};
use crate::errno::Result;
use crate::guest::{self, GuestAddr, Sink, Source};
use crate::pid::HostPid;

pub const IOPRIO_WHO_PROCESS: u32 = 1;

/// A host thread, by its id.
#[derive(Clone, Copy)]
pub struct Scheduled(pub HostPid);

impl Scheduled {
    pub const CURRENT: Self = Self(HostPid::CURRENT);

    /// Whether only the broker can change it.
    fn is_brokered(self) -> bool {
        self.0 != HostPid::CURRENT && broker::has(Duties::SCHEDULING)
    }

    fn ask(self, change: ProcessChange<'_>) -> Result<()> {
        broker::ask(Request::Process(self.0, change), &[])
    }

    /// Fills `mask`, and says how many bytes that took.
    pub fn affinity(self, mask: Sink<'_>) -> Result<u64> {
        // SAFETY: a sink may be written for its length.
        unsafe { host!(SYS_sched_getaffinity, self.0, mask.len, mask.start) }
    }

    pub fn set_affinity(self, mask: Source<'_>) -> Result<()> {
        /// The kernel has at most 8,192 CPUs.
        const LONGEST_MASK: usize = 1024;
        if self.is_brokered() {
            return self.ask(ProcessChange::Affinity(&mask.first(LONGEST_MASK)?));
        }
        // SAFETY: a source may be read for its length.
        unsafe { host!(SYS_sched_setaffinity, self.0, mask.len, mask.start) }.map(drop)
    }

    /// Twenty less the nice value, as the kernel gives it.
    pub fn priority(self) -> Result<u64> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_getpriority, libc::PRIO_PROCESS, self.0) }
    }

    pub fn set_nice(self, nice: i32) -> Result<()> {
        if self.is_brokered() {
            return self.ask(ProcessChange::Nice(nice));
        }
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_setpriority, libc::PRIO_PROCESS, self.0, nice) }.map(drop)
    }

    pub fn io_priority(self) -> Result<u64> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_ioprio_get, IOPRIO_WHO_PROCESS, self.0) }
    }

    pub fn set_io_priority(self, priority: u32) -> Result<()> {
        if self.is_brokered() {
            return self.ask(ProcessChange::IoPriority(priority));
        }
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_ioprio_set, IOPRIO_WHO_PROCESS, self.0, priority) }.map(drop)
    }

    /// Writes a `struct sched_attr`.
    pub fn attributes(self, to: Sink<'_>) -> Result<()> {
        // SAFETY: a sink may be written for its length.
        unsafe { host!(SYS_sched_getattr, self.0, to.start, to.len, 0) }.map(drop)
    }

    /// Applies the guest's `struct sched_attr`, whose size the host corrects if it is wrong.
    pub fn set_attributes(self, attributes: GuestAddr) -> Result<()> {
        const SCHED_ATTR_SIZE_VER0: usize = 48;
        if self.is_brokered() {
            let mut size = [0; 4];
            guest::read(attributes, &mut size)?;
            let len = (u32::from_ne_bytes(size) as usize).max(SCHED_ATTR_SIZE_VER0);
            let bytes = Source::guest(attributes, len).first(crate::layout::PAGE as _)?;
            return self.ask(ProcessChange::Attributes(&bytes));
        }
        // SAFETY: touches only guest memory.
        unsafe { host!(SYS_sched_setattr, self.0, attributes, 0) }.map(drop)
    }

    /// Sets the policy, with its `SCHED_RESET_ON_FORK` bit, and the real-time priority.
    pub fn set_policy(self, policy: i32, priority: i32) -> Result<()> {
        if self.is_brokered() {
            return self.ask(ProcessChange::Policy(policy, priority));
        }
        // SAFETY: reads a struct sched_param.
        unsafe { host!(SYS_sched_setscheduler, self.0, policy, &raw const priority) }.map(drop)
    }

    pub fn time_slice(self) -> Result<Timespec> {
        let mut slice = Timespec::ZERO;
        // SAFETY: writes a struct timespec.
        unsafe { host!(SYS_sched_rr_get_interval, self.0, &raw mut slice) }?;
        Ok(slice)
    }
}
