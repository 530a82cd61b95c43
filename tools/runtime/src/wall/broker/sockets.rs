//! Unix sockets, where neither a namespace nor Landlock keeps a guest from the host's.

use rustix::fs::OFlags;
use rustix::net::SocketAddrUnix;
use rustix::process::Pid;
use sedge_libos::Registry;
use sedge_pal::HostPid;
use sedge_pal::errno::{EACCES, EINVAL};
use sedge_pal::{HostFd, Result, socket};

use super::files::Files;
use super::{Reply, borrow, errno};
use crate::host;

/// The address of one of the instance's abstract names, or of a socket's `file` in a mount.
pub(super) fn address(
    name: Option<&[u8]>,
    file: Option<&HostFd>,
    abstract_prefix: &[u8],
    files: &Files,
) -> Result<SocketAddrUnix> {
    match (name, file) {
        (Some([]), _) | (None, None) => return Err(EINVAL),
        (Some(name), _) if name.starts_with(abstract_prefix) => {
            SocketAddrUnix::new_abstract_name(&name[1..])
        }
        (None, Some(file)) if files.is_mounted(file)? => SocketAddrUnix::new(file.magic_path()),
        _ => return Err(EACCES),
    }
    .map_err(errno)
}

/// Has a child make the call and reply, and returns in that child too. A socket's peer learns the pid
/// of whoever connects or listens, and the child's can stand for the sender's.
pub(super) fn as_deputy(
    sender: HostPid,
    reply: &Reply,
    registry: &'static Registry,
    call: impl FnOnce() -> rustix::io::Result<()>,
) -> Result<()> {
    if host::fork().map_err(errno)?.is_some() {
        return Ok(());
    }
    if let Some(sender) = Pid::from_raw(sender.raw().max(0)).and_then(host::status) {
        registry.add_deputy(sedge_pal::process::host_pid(), sender.process);
    }
    reply.send(call().map(|()| None).map_err(errno));
    Ok(())
}

pub(super) fn connect(socket: &HostFd, to: &SocketAddrUnix) -> rustix::io::Result<()> {
    let flags = rustix::fs::fcntl_getfl(borrow(socket))?;
    rustix::fs::fcntl_setfl(borrow(socket), flags | OFlags::NONBLOCK)?;
    let result = rustix::net::connect(borrow(socket), to);
    rustix::fs::fcntl_setfl(borrow(socket), flags).and(result)
}

pub(super) fn listen(socket: &HostFd, backlog: i32) -> rustix::io::Result<()> {
    match rustix::net::sockopt::socket_domain(borrow(socket))? {
        rustix::net::AddressFamily::UNIX => rustix::net::listen(borrow(socket), backlog),
        _ => Err(rustix::io::Errno::ACCESS),
    }
}

/// Gives the last socket, after a reply with the first of a pair.
pub(super) fn make(kind: u32, protocol: i32, is_pair: bool, reply: &Reply) -> Result<HostFd> {
    const UNIX: u16 = libc::AF_UNIX as u16;
    if !is_pair {
        return socket::new(UNIX, kind, protocol);
    }
    let [first, second] = socket::new_pair(UNIX, kind, protocol)?;
    reply.send(Ok(Some(first)));
    Ok(second)
}
