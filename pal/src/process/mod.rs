//! Host processes: their ids and limits, how they end, and waiting for that.

pub mod debugger;
mod exec;
mod fork;
pub mod prctl;
pub mod remote;

use core::fmt::{self, Write};
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

pub use exec::{RESUME_ARGUMENT, read_checkpoint, reexec};
pub use fork::{AfterFork, ForkOptions, Restore, VforkChild};
pub use fork::{
    become_guest, fork, fork_plain, fork_single_threaded, is_single_threaded, restart, vfork,
};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::broker::{self, Duties, ProcessChange, Request};
use crate::errno::Result;
use crate::fd::HostFd;
use crate::guest::Source;
use crate::pid::HostPid;
use crate::signal::SigInfo;
use crate::time::clock::Timeval;

/// The exit status for Sedge's own errors.
pub const FAILURE_STATUS: u8 = 125;

static ERROR_FD: AtomicI32 = AtomicI32::new(2);

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the process ends.
        let _ = unsafe { host!(SYS_exit_group, status) };
    }
}

/// Chooses where [`fail`] writes. The fd must stay open.
pub fn report_failures_to(fd: &HostFd) {
    ERROR_FD.store(fd.0, Relaxed);
}

/// Ends the process with a message and the status for Sedge's own errors.
pub fn fail(message: &[u8]) -> ! {
    fail_with(format_args!("{}", message.escape_ascii()))
}

/// Like [`fail`].
pub fn fail_with(message: fmt::Arguments<'_>) -> ! {
    report(message);
    exit(FAILURE_STATUS)
}

/// Writes a line for the user, whatever the log level. It does not allocate, so it always works.
pub fn report(message: fmt::Arguments<'_>) {
    struct Line([u8; 512], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let len = text.len().min(self.0.len() - 1 - self.1);
            self.0[self.1..][..len].copy_from_slice(&text.as_bytes()[..len]);
            self.1 += len;
            Ok(())
        }
    }
    let mut line = Line([b'\n'; 512], 0);
    let _ = write!(line, "sedge: error: {message}");
    let Source { start, len, .. } = Source::own(&line.0[..=line.1]);
    // SAFETY: reads the line.
    let _ = unsafe { host!(SYS_write, ERROR_FD.load(Relaxed), start, len) };
}

pub fn host_pid() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getpid) }.map_or(HostPid::NONE, HostPid::returned)
}

pub fn host_parent() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getppid) }.map_or(HostPid::NONE, HostPid::returned)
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

/// Linux's `struct rusage`.
#[derive(
    Clone, Copy, Debug, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Usage {
    pub user_time: Timeval,
    pub system_time: Timeval,
    pub counters: [i64; 14],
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

/// Linux's `struct rlimit`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    serde::Serialize,
    serde::Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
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
