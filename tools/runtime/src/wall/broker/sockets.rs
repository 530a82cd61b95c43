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

/// Has a child connect and reply, and returns in that child too. The listener learns the pid of
/// whoever connects, and the child's can stand for the sender's.
pub(super) fn connect(
    sender: HostPid,
    socket: &HostFd,
    to: &SocketAddrUnix,
    reply: &Reply,
    registry: &'static Registry,
) -> Result<()> {
    if host::fork().map_err(errno)?.is_some() {
        return Ok(());
    }
    if let Some(sender) = Pid::from_raw(sender.raw().max(0)).and_then(host::status) {
        registry.add_deputy(sedge_pal::process::host_pid(), sender.process);
    }
    let connect = || {
        let flags = rustix::fs::fcntl_getfl(borrow(socket))?;
        rustix::fs::fcntl_setfl(borrow(socket), flags | OFlags::NONBLOCK)?;
        let result = rustix::net::connect(borrow(socket), to);
        rustix::fs::fcntl_setfl(borrow(socket), flags).and(result)
    };
    reply.send(connect().map(|()| None).map_err(errno));
    Ok(())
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
