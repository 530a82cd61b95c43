//! The instance's own network: a namespace with a loopback interface.
//!
//! The host takes as long to make one as to build the file tree, so a helper does it meanwhile.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::ioctl::{Opcode, Setter, ioctl};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::step::{StepError, during};
use crate::host::unshare;

/// Returns a socket in the caller's network.
fn start_loopback() -> Result<OwnedFd> {
    type Request = [u8; size_of::<libc::ifreq>()];
    let (family, kind) = (AddressFamily::INET, SocketType::DGRAM);
    let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    let mut request: Request = [0; _];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ] = libc::IFF_UP as u8;
    // SAFETY: the request reads a struct ifreq.
    unsafe { ioctl(&socket, Setter::<{ libc::SIOCSIFFLAGS as Opcode }, Request>::new(request)) }?;
    // In a container whose /proc/sys is read-only, ports below 1024 stay closed.
    let _ = open_low_ports();
    Ok(socket)
}

/// No guest has a capability on the host, so the LibOS asks for `CAP_NET_BIND_SERVICE` instead.
fn open_low_ports() -> Result<usize> {
    let path = c"/proc/sys/net/ipv4/ip_unprivileged_port_start";
    rustix::io::write(
        rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
        b"0",
    )
}

/// The helper. It shares its creator's memory and thread-local storage, so it neither allocates
/// nor calls the C library.
extern "C" fn make_network(socket: *mut c_void) -> c_int {
    let made = unshare(UnshareFlags::NEWNET).and_then(|()| start_loopback());
    // SAFETY: the creator leaves the place alone until this process has ended.
    unsafe { socket.cast::<Option<OwnedFd>>().write(made.ok()) };
    0
}

/// Moves the caller to the network namespace of `socket`.
pub fn join(socket: &OwnedFd) -> io::Result<()> {
    // SAFETY: the request takes no argument, and gives a new fd or -1.
    let namespace = unsafe {
        let fd = libc::ioctl(socket.as_raw_fd(), libc::SIOCGSKNS);
        (fd >= 0).then(|| OwnedFd::from_raw_fd(fd)).ok_or_else(io::Error::last_os_error)?
    };
    Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
}

/// Leaves the caller in a network of its own: that of `socket`, if the helper has made one.
pub fn enter(socket: Option<OwnedFd>) -> std::result::Result<(), StepError> {
    if socket.is_none_or(|socket| join(&socket).is_err()) {
        unshare(UnshareFlags::NEWNET).map_err(during("make a network namespace"))?;
        start_loopback().map_err(during("start the loopback interface"))?;
    }
    Ok(())
}

/// Does `work`, and gives a socket in a new network namespace too, if the host makes one.
pub fn make_during<T>(work: impl FnOnce() -> T) -> (T, Option<OwnedFd>) {
    let (mut stack, mut socket) = (Vec::<u128>::with_capacity(2048), None::<OwnedFd>);
    let (top, flags) =
        (stack.spare_capacity_mut().as_mut_ptr_range().end, libc::CLONE_VM | libc::CLONE_FILES);
    // SAFETY: the helper is waited for before its stack and `socket` are used or dropped. All
    // signals are blocked, so nothing cuts that wait short.
    let helper = unsafe { libc::clone(make_network, top.cast(), flags, (&raw mut socket).cast()) };
    let result = work();
    if let Some(helper) = Pid::from_raw(helper.max(0)) {
        let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
        let _ = rustix::process::waitpid(Some(helper), any_child);
    }
    (result, socket)
}
