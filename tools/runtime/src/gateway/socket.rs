//! Calls on a guest's sockets, and their addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, sockopt};
use sedge_pal::socket::Address;

pub fn checked(result: i32) -> Result<()> {
    let error = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    if result == 0 { Ok(()) } else { Err(error()) }
}

pub fn connect_to_bytes(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: reads the address, for its length.
    checked(unsafe {
        libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32)
    })
}

pub fn bind_to_bytes(socket: BorrowedFd<'_>, address: &[u8]) -> Result<()> {
    // SAFETY: reads the address, for its length.
    checked(unsafe {
        libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32)
    })
}

pub fn set_option<T: ?Sized>(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &T,
) -> Result<()> {
    let (start, len) = (std::ptr::from_ref(value).cast(), size_of_val(value) as u32);
    // SAFETY: the host only reads the value, and what that points to.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, start, len) })
}

/// What the host does not fill is zero.
pub fn option<const N: usize>(socket: BorrowedFd<'_>, level: i32, name: i32) -> Result<[u8; N]> {
    let (mut value, mut len) = ([0; N], N as u32);
    // SAFETY: writes at most `len` bytes.
    checked(unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &raw mut len)
    })
    .map(|()| value)
}

pub fn is_tcp(socket: BorrowedFd<'_>) -> bool {
    sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        && sockopt::socket_protocol(socket) == Ok(Some(ipproto::TCP))
}

pub fn is_ipv6(socket: BorrowedFd<'_>) -> bool {
    sockopt::socket_domain(socket) == Ok(AddressFamily::INET6)
}

pub fn new(family: AddressFamily, kind: SocketType) -> Result<OwnedFd> {
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

/// Has the socket, and those that it accepts, receive only what `filter` lets through.
pub fn filter(socket: BorrowedFd<'_>, filter: &[libc::sock_filter]) -> Result<()> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

/// Keeps its filter as it is. By this the LibOS also knows the gateway's sockets.
pub fn lock(socket: BorrowedFd<'_>) -> Result<()> {
    set_option(socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, &1)
}

/// One of the host's network, to stand in for `old`.
pub fn new_tcp(old: BorrowedFd<'_>) -> Result<OwnedFd> {
    let socket = new(sockopt::socket_domain(old)?, SocketType::STREAM)?;
    lock(socket.as_fd()).map(|()| socket)
}

/// Whether to connect to this is to disconnect.
pub fn is_unspecified(address: &[u8]) -> bool {
    address.starts_with(&(libc::AF_UNSPEC as u16).to_ne_bytes())
}

/// A guest's `struct sockaddr`, which must be of the socket's family.
pub fn internet(socket: BorrowedFd<'_>, bytes: &[u8]) -> Result<SocketAddr> {
    match Address::new(&[bytes]).ok().and_then(|address| address.internet()) {
        Some(address) if address.is_ipv6() == is_ipv6(socket) => Ok(address),
        None if bytes.len() < size_of::<libc::sockaddr_in>() => Err(Errno::INVAL),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

/// Where a connection to `address` goes: an IPv4 address has its own form, and "any" is the loopback.
pub fn plain(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, address.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, address.port()).into(),
        host => (host, address.port()).into(),
    }
}

pub fn is_local(address: SocketAddr) -> bool {
    plain(address).ip().is_loopback()
}

/// The form in which `socket` can use `address`.
pub fn for_family(socket: BorrowedFd<'_>, address: SocketAddr) -> Option<SocketAddr> {
    let host: IpAddr = match (address.ip(), is_ipv6(socket)) {
        (IpAddr::V4(_), true) if sockopt::ipv6_v6only(socket) != Ok(false) => return None,
        (IpAddr::V4(host), true) => host.to_ipv6_mapped().into(),
        (IpAddr::V6(Ipv6Addr::UNSPECIFIED), false) => Ipv4Addr::UNSPECIFIED.into(),
        (IpAddr::V6(_), false) => return None,
        (host, _) => host,
    };
    Some((host, address.port()).into())
}

fn progress(socket: BorrowedFd<'_>, patience: Duration) -> PollFlags {
    let mut watched = [PollFd::from_borrowed_fd(socket, PollFlags::OUT)];
    let _ = poll(&mut watched, patience.try_into().ok().as_ref());
    watched[0].revents()
}

/// Of a connection that is being made. The error stays for the guest to fetch.
pub fn has_failed(socket: BorrowedFd<'_>, patience: Duration) -> bool {
    progress(socket, patience).contains(PollFlags::ERR)
}

/// Connects. If the guest `waits` and the connection has come about at once, it need not ask again.
pub fn finish(
    socket: BorrowedFd<'_>,
    waits: bool,
    mut connect: impl FnMut() -> Result<()>,
) -> Result<()> {
    match connect() {
        Err(Errno::INPROGRESS) if waits && !progress(socket, Duration::ZERO).is_empty() => {
            connect()
        }
        result => result,
    }
}
