//! Host processes: their ids and limits, how they end, and waiting for that.

pub mod debugger;
mod exec;
mod fork;
pub mod prctl;
pub mod remote;
mod takeover;

use core::sync::atomic::Ordering::Relaxed;

pub use exec::{RESUME_ARGUMENT, read_checkpoint, reexec};
pub use fork::{AfterFork, ForkOptions, Restore, VforkChild, become_guest, restart};
pub use fork::{fork, fork_plain, fork_single_threaded, is_single_threaded, vfork};
pub use takeover::Takeover;
use zerocopy::FromZeros;

use crate::abi::SigInfo;
pub use crate::abi::{Limit, Usage};
use crate::broker::{self, Duties, ProcessChange, Request};
use crate::errno::Result;
pub use crate::exit::{FAILURE_STATUS, exit, fail_with, report};
use crate::fd::HostFd;
use crate::pid::HostPid;
pub use crate::pid::{host_parent, host_pid};

/// Chooses where [`report`] and [`fail_with`] write.
pub fn report_failures_to(fd: &'static HostFd) {
    crate::exit::ERROR_FD.store(fd.0, Relaxed);
}

pub fn open_pidfd(process: HostPid, flags: u32) -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_pidfd_open, process, flags) })
}

pub fn group_of(process: HostPid) -> Result<HostPid> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_getpgid, process) }.map(HostPid::returned)
}

pub fn session_of(process: HostPid) -> Result<HostPid> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_getsid, process) }.map(HostPid::returned)
}

pub fn set_group(process: HostPid, group: HostPid) -> Result<()> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_setpgid, process, group) }.map(drop)
}

pub fn new_session() -> Result<()> {
    // SAFETY: takes no argument.
    unsafe { host!(SYS_setsid) }.map(drop)
}

/// Which children to wait for.
#[derive(Clone, Copy)]
pub enum Children<'a> {
    Any,
    Process(HostPid),
    Group(HostPid),
    Pidfd(&'a HostFd),
}

/// `waitid`. `None` means that `WNOHANG` found nothing. May sleep, without that option.
pub fn wait(children: Children<'_>, options: u32) -> Result<Option<(SigInfo, Usage)>> {
    let (kind, id) = match children {
        Children::Any => (libc::P_ALL, 0),
        Children::Process(pid) => (libc::P_PID, pid.raw()),
        Children::Group(group) => (libc::P_PGID, group.raw()),
        Children::Pidfd(fd) => (libc::P_PIDFD, fd.0),
    };
    let (mut info, mut usage) = ([SigInfo::default(); 3], Usage::new_zeroed());
    let (info_at, usage_at) = (info.as_mut_ptr(), &raw mut usage);
    // SAFETY: `info` is larger than a siginfo_t, and `usage` is a struct rusage.
    unsafe {
        if options & libc::WNOHANG as u32 != 0 {
            host!(SYS_waitid, kind, id, info_at, options, usage_at)
        } else {
            host_blocking!(SYS_waitid, kind, id, info_at, options, usage_at)
        }
    }?;
    Ok((info[0].signal != 0).then_some((info[0], usage)))
}

/// A resource limit of this process.
#[inline]
pub fn limit(resource: u32) -> Result<Limit> {
    prlimit(HostPid::CURRENT, resource, None)
}

/// Reads and perhaps sets a resource limit of a host process.
pub fn prlimit(process: HostPid, resource: u32, new: Option<&Limit>) -> Result<Limit> {
    if let Some(&new) =
        new.filter(|_| process != HostPid::CURRENT && broker::has(Duties::SCHEDULING))
    {
        let (old, change) =
            (prlimit(process, resource, None)?, ProcessChange::Limit(resource, new));
        return broker::ask(Request::Process(process, change), &[]).map(|()| old);
    }
    let mut old = Limit::default();
    // SAFETY: both point at a struct rlimit, or are null.
    unsafe { host!(SYS_prlimit64, process, resource, new, &raw mut old) }?;
    Ok(old)
}

/// Sets the host's file mode mask and returns the old one.
pub fn set_umask(mask: u32) -> u32 {
    // SAFETY: takes no pointer and cannot fail.
    unsafe { host!(SYS_umask, mask) }.unwrap_or(0) as u32
}
