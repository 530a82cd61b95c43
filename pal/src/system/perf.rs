//! The host's performance counters.

use crate::errno::Result;
use crate::fd::HostFd;
use crate::guest::GuestAddr;
use crate::pid::HostPid;

/// `perf_event_open`. `attributes` is a whole `struct perf_event_attr`, whose size the host corrects
/// if it is wrong.
pub fn open(
    attributes: &mut [u8; 4096],
    thread: HostPid,
    cpu: i32,
    group: Option<&HostFd>,
    flags: u64,
) -> Result<HostFd> {
    const CLOSE_ON_EXEC: u64 = 8;
    let (group, flags) = (group.map_or(-1, |group| group.0), flags | CLOSE_ON_EXEC);
    // SAFETY: the host reads no more than a page of attributes, and writes only their size.
    HostFd::opened(unsafe {
        host!(SYS_perf_event_open, attributes.as_mut_ptr(), thread, cpu, group, flags)
    })
}

const ENABLE: u32 = 0x2400;
const DISABLE: u32 = 0x2401;
const REFRESH: u32 = 0x2402;
const RESET: u32 = 0x2403;
const PERIOD: u32 = 0x4008_2404;
const SET_OUTPUT: u32 = 0x2405;
const ID: u32 = 0x8008_2407;
const PAUSE_OUTPUT: u32 = 0x4004_2409;
pub(crate) const REQUESTS: &[u32] =
    &[ENABLE, DISABLE, REFRESH, RESET, PERIOD, SET_OUTPUT, ID, PAUSE_OUTPUT];

/// The ioctls of a counter.
pub enum Command<'a> {
    Enable(u64),
    Disable(u64),
    Refresh(u64),
    Reset(u64),
    /// Reads eight bytes.
    SetPeriod(GuestAddr),
    SetOutput(Option<&'a HostFd>),
    /// Writes eight bytes.
    GetId(GuestAddr),
    PauseOutput(u64),
}

pub fn control(counter: &HostFd, command: Command<'_>) -> Result<u64> {
    let (request, argument): (u32, u64) = match command {
        Command::Enable(scope) => (ENABLE, scope),
        Command::Disable(scope) => (DISABLE, scope),
        Command::Refresh(overflows) => (REFRESH, overflows),
        Command::Reset(scope) => (RESET, scope),
        Command::SetPeriod(from) => (PERIOD, from.0),
        Command::SetOutput(to) => (SET_OUTPUT, to.map_or(u64::MAX, |to| to.0 as u64)),
        Command::GetId(to) => (ID, to.0),
        Command::PauseOutput(pauses) => (PAUSE_OUTPUT, pauses),
    };
    // SAFETY: these requests touch only guest memory.
    unsafe { host!(SYS_ioctl, counter, request, argument) }
}
