//! The private network itself: a namespace, or else addresses on the host's loopback.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Result;
use rustix::net::{AddressFamily, SocketType};
use sedge_pal::broker::MappedLoopback;

use super::loopback::{self, Loopback};
use super::socket;
use crate::rights;

const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 53);

pub enum Inside {
    /// With its cookie.
    Namespace([u8; 8]),
    Mapped(Loopback),
}

/// What the reaper makes for a gateway.
pub struct Prepared {
    /// On which the broker passes requests on.
    pub channel: OwnedFd,
    /// For [`Gateway::new`](super::Gateway::new).
    pub parts: Vec<OwnedFd>,
    pub loopback: Option<MappedLoopback>,
}

/// The caller is in the instance's network namespace, if that `has_namespace`.
pub fn prepare(has_namespace: bool) -> io::Result<Prepared> {
    let (channel, gateways_end) = rights::pair()?;
    if !has_namespace {
        let (loopback, holders) = loopback::reserve()?;
        let parts = [gateways_end].into_iter().chain(holders).collect();
        return Ok(Prepared { channel, parts, loopback: Some(loopback) });
    }
    let resolver = UdpSocket::bind(NAME_SERVER)?;
    add_addresses(resolver.as_fd());
    Ok(Prepared { channel, parts: vec![gateways_end, resolver.into()], loopback: None })
}

/// With `AI_ADDRCONFIG`, the C library looks up no address of a family that has only its loopback one.
/// A host may lack IPv6.
fn add_addresses(ipv4: BorrowedFd<'_>) {
    const LOOPBACK_INDEX: i32 = 1;
    let mut alias = [0_u8; size_of::<libc::ifreq>()];
    alias[..4].copy_from_slice(b"lo:1");
    alias[libc::IFNAMSIZ..][..8].copy_from_slice(&[libc::AF_INET as u8, 0, 0, 0, 127, 0, 0, 2]);
    let ifr6_addr =
        libc::in6_addr { s6_addr: Ipv6Addr::new(0xfd5e, 0xd6e, 0, 0, 0, 0, 0, 1).octets() };
    let unique = libc::in6_ifreq { ifr6_addr, ifr6_prefixlen: 128, ifr6_ifindex: LOOPBACK_INDEX };
    // SAFETY: the request reads the struct of the socket's family.
    unsafe {
        libc::ioctl(ipv4.as_raw_fd(), libc::SIOCSIFADDR, alias.as_ptr());
        if let Ok(ipv6) = socket::new(AddressFamily::INET6, SocketType::DGRAM) {
            libc::ioctl(ipv6.as_raw_fd(), libc::SIOCSIFADDR, &raw const unique);
        }
    }
}

fn cookie(socket: BorrowedFd<'_>) -> Result<[u8; 8]> {
    socket::option(socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE)
}

impl Inside {
    /// Also gives the broker's channel, and the name server's socket.
    pub fn assemble(
        parts: Vec<OwnedFd>,
        has_namespace: bool,
    ) -> io::Result<(OwnedFd, Self, UdpSocket)> {
        let mut parts = parts.into_iter();
        let mut next = || parts.next().ok_or(io::Error::from_raw_os_error(libc::EMFILE));
        let (channel, first) = (next()?, next()?);
        if has_namespace {
            return Ok((channel, Self::Namespace(cookie(first.as_fd())?), first.into()));
        }
        let mut loopback = Loopback::new([first, next()?])?;
        let resolver = loopback.own_socket(NAME_SERVER.port())?;
        Ok((channel, Self::Mapped(loopback), resolver))
    }

    pub fn holds(&self, socket: BorrowedFd<'_>) -> bool {
        match self {
            Self::Namespace(own) => cookie(socket) == Ok(*own),
            Self::Mapped(loopback) => loopback.holds(socket),
        }
    }

    pub fn bind(&mut self, socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
        match self {
            Self::Namespace(_) => socket::bind_to_bytes(socket, address),
            Self::Mapped(loopback) => loopback.bind(socket, socket::internet(socket, address)?),
        }
    }

    pub fn connect(&mut self, socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
        match self {
            Self::Namespace(_) => socket::connect_to_bytes(socket, address),
            Self::Mapped(loopback) => loopback.connect(socket, socket::internet(socket, address)?),
        }
    }

    pub fn listen(&mut self, socket: BorrowedFd<'_>, backlog: i32) -> Result<()> {
        if let Self::Mapped(loopback) = self {
            loopback.name(socket)?;
        }
        rustix::net::listen(socket, backlog)
    }
}
