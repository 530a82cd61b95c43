//! Published ports. When the guest listens on one, its socket gives way to one at the host's address.

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};
use sedge_manifest::Published;

use super::socket;
use crate::error::Error;

pub struct Ports(Vec<Port>);

struct Port {
    ends: Published,
    /// Keeps others from the port while the guest does not listen.
    holder: OwnedFd,
    /// The inode of the last socket that gave way.
    replaced: u64,
    /// Whether that was not for the first time. Processes that share a socket may each listen on it.
    is_shared: bool,
}

fn hold(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let holder = socket::new(family, SocketType::STREAM)?;
    if rustix::net::bind(&holder, &address).is_err() {
        // Closed connections may linger at the port.
        sockopt::set_socket_reuseaddr(&holder, true)?;
        rustix::net::bind(&holder, &address)?;
        sockopt::set_socket_reuseaddr(&holder, false)?;
    }
    Ok(holder)
}

impl Ports {
    pub fn hold(published: &[Published]) -> crate::Result<Self> {
        let port = |&ends: &Published| match hold(ends.host) {
            Ok(holder) => Ok(Port { ends, holder, replaced: 0, is_shared: false }),
            Err(error) => Err(Error::Host {
                action: format!("publish port {} at {}", ends.guest_port, ends.host),
                error: error.into(),
            }),
        };
        published.iter().map(port).collect::<crate::Result<_>>().map(Self)
    }

    pub fn host_end(&self, guest_port: u16) -> Option<SocketAddr> {
        self.0.iter().find(|port| port.ends.guest_port == guest_port).map(|port| port.ends.host)
    }

    /// The port, and its address for `socket`, if that could take its calls.
    fn find(&mut self, socket: BorrowedFd<'_>, guest_port: u16) -> Option<(&mut Port, SocketAddr)> {
        let port = self.0.iter_mut().find(|port| port.ends.guest_port == guest_port)?;
        let address =
            socket::for_family(socket, port.ends.host).filter(|_| socket::is_tcp(socket))?;
        Some((port, address))
    }

    /// The socket that is to listen in place of `socket`, if that is bound to a published port.
    pub fn replacement(
        &mut self,
        socket: BorrowedFd<'_>,
        guest_port: u16,
    ) -> Result<Option<OwnedFd>> {
        let Some((port, _)) = self.find(socket, guest_port) else { return Ok(None) };
        let inode = rustix::fs::fstat(socket)?.st_ino;
        port.is_shared = std::mem::replace(&mut port.replaced, inode) == inode;
        socket::new_tcp(socket).map(Some)
    }

    /// For such a replacement.
    pub fn listen(&mut self, socket: BorrowedFd<'_>, guest_port: u16, backlog: i32) -> Result<()> {
        let (port, address) = self.find(socket, guest_port).ok_or(Errno::ACCESS)?;
        if port.is_shared {
            sockopt::set_socket_reuseport(socket, true)?;
        }
        sockopt::set_socket_reuseaddr(socket, true)?;
        sockopt::set_socket_reuseaddr(&port.holder, true)?;
        let result =
            rustix::net::bind(socket, &address).and_then(|()| rustix::net::listen(socket, backlog));
        sockopt::set_socket_reuseaddr(&port.holder, false).and(result)?;
        sockopt::set_socket_reuseport(socket, true)
    }
}
