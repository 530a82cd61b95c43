//! Reaching into host processes. The host allows it where it would allow a debugger.

use crate::abi::Timespec;
use crate::errno::{EBADF, EFAULT, ESRCH, Result};
use crate::fd::HostFd;
use crate::guest::{GuestAddr, Sink};
use crate::host::retry;
use crate::pid::HostPid;
use crate::system::procfs::{HostTask, Source};

/// Whether a process has ended, be it reaped or not.
pub fn has_ended(process: HostPid) -> bool {
    ends_within(process, Timespec::ZERO)
}

/// Like [`has_ended`], after waiting up to `time` for that. It is not interrupted.
pub fn ends_within(process: HostPid, time: Timespec) -> bool {
    match super::open_pidfd(process, 0) {
        Ok(pidfd) => retry(|| pidfd.is_readable_within(time)) == Ok(true),
        Err(error) => error == ESRCH,
    }
}

/// What a pidfd refers to. `EBADF` for any other file, and `ESRCH` once that has been reaped.
pub fn pidfd_target(pidfd: &HostFd) -> Result<HostPid> {
    let own = HostTask::current_thread();
    let text = Source::FdInfo(own, pidfd.0).read()?;
    let value = text
        .split(|&byte| byte == b'\n')
        .find_map(|line| line.strip_prefix(b"Pid:\t"))
        .ok_or(EBADF)?;
    let pid = str::from_utf8(value).ok().and_then(|pid| pid.parse().ok());
    pid.filter(|pid: &HostPid| pid.is_some()).ok_or(ESRCH)
}

/// `pidfd_getfd`: a duplicate of a host fd of that process.
pub fn copy_fd(pidfd: &HostFd, number: i32) -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_pidfd_getfd, pidfd, number, 0) })
}

/// A guest's array of `struct iovec`.
#[derive(Clone, Copy)]
pub struct Spans(pub GuestAddr, pub u64);

/// `process_vm_readv`.
pub fn read_memory(process: HostPid, local: Spans, remote: Spans) -> Result<u64> {
    // SAFETY: writes only where the guest has asked.
    unsafe { host!(SYS_process_vm_readv, process, local.0, local.1, remote.0, remote.1, 0) }
}

/// `process_vm_writev`.
pub fn write_memory(process: HostPid, local: Spans, remote: Spans) -> Result<u64> {
    // SAFETY: writes only where the guest has asked.
    unsafe { host!(SYS_process_vm_writev, process, local.0, local.1, remote.0, remote.1, 0) }
}

/// `kcmp`, for the kinds that take no pointer. For files, `fds` are the threads' host fds.
pub fn compare(threads: [HostPid; 2], kind: u32, fds: [i32; 2]) -> Result<u64> {
    const KINDS: u32 = 7;
    if kind >= KINDS {
        return Err(crate::errno::EINVAL);
    }
    // SAFETY: these kinds take no pointer.
    unsafe { host!(SYS_kcmp, threads[0], threads[1], kind, fds[0], fds[1]) }
}

/// `kcmp` of the first thread's `file` with the `nth` entry of the number `entry` in the second's
/// epoll `list`. All three are host fds.
pub fn compare_with_watched(
    [first, second]: [HostPid; 2],
    file: i32,
    list: i32,
    entry: i32,
    nth: u32,
) -> Result<u64> {
    const KCMP_EPOLL_TFD: u32 = 7;
    let slot = [list as u32, entry as u32, nth];
    // SAFETY: reads `slot`, which has the layout of `struct kcmp_epoll_slot`.
    unsafe { host!(SYS_kcmp, first, second, KCMP_EPOLL_TFD, file, slot.as_ptr()) }
}

/// Copies from the memory of another process of the instance, which need not be running.
pub fn peek(thread: HostPid, address: u64, to: &mut [u8]) -> Result<()> {
    let len = to.len();
    let (local, remote) = (Sink::own(to), [address, len as u64]);
    // SAFETY: reads two struct iovecs, and writes only what the first describes.
    let copied =
        unsafe { host!(SYS_process_vm_readv, thread, &raw const local, 1, remote.as_ptr(), 1, 0) }?;
    if copied as usize == len { Ok(()) } else { Err(EFAULT) }
}

/// Several [`peek`]s in one call.
pub fn peek_all<const N: usize>(thread: HostPid, parts: [(u64, &mut [u8]); N]) -> Result<()> {
    let remote = parts.each_ref().map(|(address, to)| [*address, to.len() as u64]);
    let local = parts.map(|(_, to)| Sink::own(to));
    // SAFETY: reads two arrays of struct iovec, and writes only what the first describes.
    let copied =
        unsafe { host!(SYS_process_vm_readv, thread, local.as_ptr(), N, remote.as_ptr(), N, 0) }?;
    if copied == remote.iter().map(|[_, len]| len).sum() { Ok(()) } else { Err(EFAULT) }
}

/// Lets the descendants of `ancestor` [`peek`] at this process on a host with Yama. Other hosts
/// refuse the call, and have no need of it.
pub fn allow_peeking(ancestor: HostPid) {
    // SAFETY: takes no pointer.
    let _ = unsafe { host!(SYS_prctl, libc::PR_SET_PTRACER, ancestor) };
}
