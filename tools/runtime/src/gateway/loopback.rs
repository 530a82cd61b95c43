//! A private loopback on the host's, for an instance without a network namespace.
//!
//! The instance has one port of the host's, and each of its own ports is [an address](MappedLoopback).
//! Its packets carry a secret in an IP option, and its sockets drop those without. A guest's UDP socket
//! is shut for sending, since nothing could hold it to the loopback, so the gateway sends for it.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};
use sedge_pal::broker::MappedLoopback;

use super::{filters, socket};

const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
/// A timestamp option that is full, which any user may send. The secret follows.
const OPTION: [u8; 4] = [68, 12, 13, 0];
const SECRET_OFFSET: u32 = 20 + OPTION.len() as u32;

pub struct Loopback {
    map: MappedLoopback,
    secret: u64,
    /// At the address of the guest's port 0. Nothing listens there.
    _holder: OwnedFd,
    sender: OwnedFd,
    /// The guest's ports that have had a socket. At any other, a stranger's could be.
    used: HashSet<u16>,
    next_port: std::iter::Cycle<RangeInclusive<u16>>,
}

fn name_of(socket: impl AsFd) -> Result<SocketAddr> {
    rustix::net::getsockname(socket)?.try_into()
}

/// Takes a port for TCP and UDP.
pub fn reserve() -> Result<(MappedLoopback, [OwnedFd; 2])> {
    let bound = |kind, port| {
        let socket = socket::new(AddressFamily::INET, kind)?;
        // The host's loopback may be down, and then so is the guest's.
        sockopt::set_ip_freebind(&socket, true)?;
        rustix::net::bind(&socket, &MappedLoopback { port }.on_host(0)).map(|()| socket)
    };
    let mut passed = Vec::new();
    loop {
        let holder = bound(SocketType::STREAM, 0)?;
        let port = name_of(&holder)?.port();
        match bound(SocketType::DGRAM, port) {
            Err(Errno::ADDRINUSE) => passed.push(holder),
            sender => return Ok((MappedLoopback { port }, [holder, sender?])),
        }
    }
}

impl Loopback {
    pub fn new([holder, sender]: [OwnedFd; 2]) -> io::Result<Self> {
        let mut secret = [0; 8];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        let this = Self {
            map: MappedLoopback { port: name_of(&holder)?.port() },
            secret: u64::from_be_bytes(secret),
            _holder: holder,
            sender,
            used: HashSet::new(),
            next_port: EPHEMERAL.cycle(),
        };
        this.seal(this.sender.as_fd(), SocketType::DGRAM)?;
        socket::set_option(this.sender.as_fd(), libc::SOL_SOCKET, libc::SO_RCVBUF, &0)?;
        Ok(this)
    }

    fn option(&self) -> Vec<u8> {
        [&OPTION[..], &self.secret.to_be_bytes()].concat()
    }

    fn seal(&self, socket: BorrowedFd<'_>, kind: SocketType) -> Result<()> {
        socket::set_option(socket, libc::IPPROTO_IP, libc::IP_OPTIONS, &self.option()[..])?;
        let filtered = match kind {
            SocketType::STREAM => {
                socket::filter(socket, &filters::only_calls_with(self.secret, SECRET_OFFSET))
            }
            _ => socket::filter(socket, &filters::only_with(self.secret, SECRET_OFFSET)),
        };
        match filtered {
            // Linux 7.3 keeps TCP filters for root. The LibOS then closes a stranger's connection.
            Err(Errno::PERM) if kind == SocketType::STREAM => socket::lock(socket),
            filtered => filtered.and_then(|()| socket::lock(socket)),
        }
    }

    pub fn holds(&self, socket: BorrowedFd<'_>) -> bool {
        let option = socket::option::<12>(socket, libc::IPPROTO_IP, libc::IP_OPTIONS);
        !socket::is_ipv6(socket)
            && option.is_ok_and(|option| option.ends_with(&self.secret.to_be_bytes()))
    }

    /// For a server of the gateway's.
    pub fn own_socket(&mut self, port: u16) -> Result<UdpSocket> {
        let socket = socket::new(AddressFamily::INET, SocketType::DGRAM)?;
        self.seal(socket.as_fd(), SocketType::DGRAM)?;
        sockopt::set_ip_freebind(&socket, true)?;
        self.bind_port(socket.as_fd(), port).map(|()| socket.into())
    }

    /// With the arguments of `socket`.
    pub fn socket(&self, kind: u32, protocol: i32) -> Result<OwnedFd> {
        let flags =
            SocketFlags::from_bits_truncate(kind) & SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let kind = match ((kind & !flags.bits()) as i32, protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) => SocketType::STREAM,
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => SocketType::DGRAM,
            (libc::SOCK_STREAM | libc::SOCK_DGRAM, _) => return Err(Errno::PROTONOSUPPORT),
            _ => return Err(Errno::ACCESS),
        };
        let socket = rustix::net::socket_with(AddressFamily::INET, kind, flags, None)?;
        self.seal(socket.as_fd(), kind)?;
        match (kind == SocketType::DGRAM).then(|| rustix::net::shutdown(&socket, Shutdown::Write)) {
            // It is shut all the same.
            None | Some(Err(Errno::NOTCONN)) => Ok(socket),
            Some(result) => result.map(|()| socket),
        }
    }

    fn bind_port(&mut self, socket: BorrowedFd<'_>, port: u16) -> Result<()> {
        rustix::net::bind(socket, &self.map.on_host(port)).map(|()| _ = self.used.insert(port))
    }

    pub fn bind(&mut self, socket: BorrowedFd<'_>, address: SocketAddr) -> Result<()> {
        if !socket::is_local(address) {
            return Err(Errno::ADDRNOTAVAIL);
        } else if address.port() != 0 {
            return self.bind_port(socket, address.port());
        }
        let attempt = |_| self.next_port.next().map(|port| self.bind_port(socket, port));
        let mut results = EPHEMERAL.filter_map(attempt);
        results.find(|result| *result != Err(Errno::ADDRINUSE)).unwrap_or(Err(Errno::ADDRINUSE))
    }

    /// The socket's address on the host. One that has none gets a free port.
    pub fn name(&mut self, socket: BorrowedFd<'_>) -> Result<SocketAddr> {
        if name_of(socket)?.port() == 0 {
            self.bind(socket, (Ipv4Addr::LOCALHOST, 0).into())?;
        }
        name_of(socket)
    }

    pub fn connect(&mut self, socket: BorrowedFd<'_>, to: SocketAddr) -> Result<()> {
        let is_tcp = socket::is_tcp(socket);
        if !socket::is_local(to) {
            let is_connected = is_tcp && rustix::net::getpeername(socket).is_ok();
            return Err(if is_connected { Errno::ISCONN } else { Errno::NETUNREACH });
        } else if !is_tcp {
            self.name(socket)?;
        }
        let port = if is_tcp && !self.used.contains(&to.port()) { 0 } else { to.port() };
        rustix::net::connect(socket, &self.map.on_host(port))
    }

    /// Sends a datagram as if from `socket`, to `address` or else to its peer.
    pub fn send(&mut self, socket: BorrowedFd<'_>, address: &[u8], data: &[u8]) -> Result<()> {
        let peer =
            rustix::net::getpeername(socket).ok().flatten().and_then(|it| it.try_into().ok());
        let peer = peer.and_then(|peer| self.map.guest_port(peer));
        let port = match address {
            [] => peer.ok_or(Errno::DESTADDRREQ)?,
            _ => match socket::internet(socket, address)? {
                to if to.port() == 0 => return Err(Errno::INVAL),
                to if socket::is_local(to) => to.port(),
                _ => return Err(Errno::NETUNREACH),
            },
        };
        let own = self.name(socket)?;
        let SocketAddr::V4(from) = self.map.on_host(self.map.guest_port(own).ok_or(Errno::ACCESS)?)
        else {
            return Err(Errno::ACCESS);
        };
        if !self.used.contains(&port) {
            return if peer == Some(port) { Err(Errno::CONNREFUSED) } else { Ok(()) };
        }
        self.send_from(*from.ip(), self.map.on_host(port), data)
    }

    fn send_from(&self, source: Ipv4Addr, to: SocketAddr, data: &[u8]) -> Result<()> {
        #[repr(C)]
        struct Control(libc::cmsghdr, libc::in_pktinfo);
        let cmsg_len = size_of::<libc::cmsghdr>() + size_of::<libc::in_pktinfo>();
        let header =
            libc::cmsghdr { cmsg_len, cmsg_level: libc::IPPROTO_IP, cmsg_type: libc::IP_PKTINFO };
        let address = libc::in_addr { s_addr: u32::from_ne_bytes(source.octets()) };
        let control = Control(
            header,
            libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address },
        );
        let (to, part) = (sedge_pal::socket::Address::from(to), io::IoSlice::new(data));
        let message = libc::msghdr {
            msg_name: to.bytes().as_ptr().cast_mut().cast(),
            msg_namelen: to.bytes().len() as u32,
            msg_iov: (&raw const part).cast_mut().cast(),
            msg_iovlen: 1,
            msg_control: (&raw const control).cast_mut().cast(),
            msg_controllen: size_of::<Control>(),
            msg_flags: 0,
        };
        let fd = std::os::fd::AsRawFd::as_raw_fd(&self.sender);
        // SAFETY: reads the message, whose parts are alive. An `IoSlice` is a `struct iovec`.
        let sent =
            unsafe { libc::sendmsg(fd, &raw const message, SendFlags::DONTWAIT.bits() as i32) };
        socket::checked(sent.min(0) as i32)
    }
}
