//! The host's performance counters.

use crate::allowlist::ioctl;
use crate::errno::Result;
use crate::fd::HostFd;
use crate::guest::GuestAddr;
use crate::host::Word;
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
    let (request, argument) = match command {
        Command::Enable(scope) => (ioctl::PERF_EVENT_IOC_ENABLE, scope),
        Command::Disable(scope) => (ioctl::PERF_EVENT_IOC_DISABLE, scope),
        Command::Refresh(overflows) => (ioctl::PERF_EVENT_IOC_REFRESH, overflows),
        Command::Reset(scope) => (ioctl::PERF_EVENT_IOC_RESET, scope),
        Command::SetPeriod(from) => (ioctl::PERF_EVENT_IOC_PERIOD, from.0),
        Command::SetOutput(to) => {
            (ioctl::PERF_EVENT_IOC_SET_OUTPUT, to.map_or(u64::MAX, |to| to.0 as u64))
        }
        Command::GetId(to) => (ioctl::PERF_EVENT_IOC_ID, to.word()),
        Command::PauseOutput(pauses) => (ioctl::PERF_EVENT_IOC_PAUSE_OUTPUT, pauses),
    };
    // SAFETY: these requests touch only guest memory.
    unsafe { ioctl!(counter, request, argument) }
}
