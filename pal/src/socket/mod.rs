//! Host sockets.

pub mod channel;
pub mod envelope;
mod options;

use alloc::vec::Vec;
use core::net::{SocketAddr, SocketAddrV6};

pub use options::OptionName;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::allowlist::ioctl;
use crate::broker::{self, Duties, EntryChange, NetworkRequest, Replies, Request};
use crate::errno::{EAFNOSUPPORT, EAGAIN, EFAULT, EINTR, EINVAL, EMFILE, Errno, Result};
pub use crate::fd::FD_DIRECTORY;
use crate::fd::HostFd;
use crate::fd::rights::{self, MessageHeader};
use crate::file::directory::Name;
use crate::guest::{GuestAddr, Sink};
use crate::layout;

/// A `struct sockaddr` of any family.
#[derive(Clone, Copy)]
pub struct Address {
    bytes: [u8; Self::ROOM],
    len: u32,
}

impl Address {
    pub const ROOM: usize = size_of::<libc::sockaddr_storage>();
    pub const EMPTY: Self = Self { bytes: [0; _], len: 0 };

    /// Joins `parts`. More than an address holds gives `EINVAL`.
    pub fn new(parts: &[&[u8]]) -> Result<Self> {
        let mut address = Self::EMPTY;
        for part in parts {
            let start = address.len as usize;
            address.bytes.get_mut(start..start + part.len()).ok_or(EINVAL)?.copy_from_slice(part);
            address.len += part.len() as u32;
        }
        Ok(address)
    }

    #[inline]
    pub fn from_guest(start: GuestAddr, len: u32) -> Result<Self> {
        let mut address = Self { len, ..Self::EMPTY };
        crate::guest::read(start, address.bytes.get_mut(..len as usize).ok_or(EINVAL)?)?;
        Ok(address)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..Self::ROOM.min(self.len as usize)]
    }

    /// `None` for another family, or one that is cut short.
    pub fn internet(&self) -> Option<SocketAddr> {
        let (family, body) = self.bytes().split_first_chunk()?;
        let (family, (port, body)) = (u16::from_ne_bytes(*family), body.split_first_chunk()?);
        let port = u16::from_be_bytes(*port);
        match family.into() {
            _ if self.len < shortest_address(family) => None,
            libc::AF_INET => Some((*body.first_chunk::<4>()?, port).into()),
            libc::AF_INET6 => {
                let (host, rest) = body.get(4..)?.split_first_chunk::<16>()?;
                let scope = rest.first_chunk().map_or(0, |&scope| u32::from_ne_bytes(scope));
                Some(SocketAddrV6::new((*host).into(), port, 0, scope).into())
            }
            _ => None,
        }
    }

    /// That of the entry `name` in `directory`, however long that one's path is.
    fn of_entry(directory: &HostFd, name: &[u8]) -> Result<Self> {
        Self::new(&[&UNIX.to_ne_bytes(), directory.magic_path().as_bytes(), b"/", name])
    }

    /// Lends the room and its length for the host to fill.
    #[inline]
    fn room(&mut self) -> (*mut u8, *mut u32) {
        self.len = Self::ROOM as u32;
        (self.bytes.as_mut_ptr(), &raw mut self.len)
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let (port, family) = (address.port().to_be_bytes(), |it: i32| (it as u16).to_ne_bytes());
        match address {
            SocketAddr::V4(it) => {
                Self::new(&[&family(libc::AF_INET), &port, &it.ip().octets(), &[0; 8]])
            }
            SocketAddr::V6(it) => {
                let (host, scope) = (it.ip().octets(), it.scope_id().to_ne_bytes());
                Self::new(&[&family(libc::AF_INET6), &port, &[0; 4], &host, &scope])
            }
        }
        .unwrap_or(Self::EMPTY)
    }
}

/// A `struct iovec` of guest memory.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    pub start: GuestAddr,
    pub len: usize,
}

/// The guest memory that a message's data comes from or goes to.
#[derive(Clone, Copy)]
pub enum Spans<'a> {
    Listed(&'a [Span]),
    /// The list is in guest memory too, with this many entries.
    InGuest(GuestAddr, usize),
}

impl Spans<'_> {
    /// The list's address and length.
    #[inline]
    fn raw(self) -> (u64, usize) {
        match self {
            Self::Listed(list) => (list.as_ptr() as u64, list.len()),
            Self::InGuest(list, count) => (list.0, count),
        }
    }
}

/// What came with a message.
#[derive(Default)]
pub struct Received {
    pub len: usize,
    pub control_len: usize,
    pub flags: u32,
    /// Those that the control messages name, in order.
    pub fds: Vec<HostFd>,
}

const UNIX: u16 = libc::AF_UNIX as u16;

/// Whether a Unix socket of this type and flags is a datagram socket.
pub fn is_datagram(kind: u32) -> bool {
    matches!(kind as i32 & 0xf, libc::SOCK_DGRAM | libc::SOCK_RAW)
}

/// `kind` may include `SOCK_NONBLOCK`.
pub fn new(family: u16, kind: u32, protocol: i32) -> Result<HostFd> {
    let kind = kind | libc::SOCK_CLOEXEC as u32;
    if family == UNIX && broker::has(Duties::SOCKETS) {
        return Replies::to(Request::Socket { kind, protocol, is_pair: false }, &[])?.fd();
    }
    match family.into() {
        _ if !broker::has(Duties::LOOPBACK) => {}
        libc::AF_INET => {
            return broker::ask_gateway(NetworkRequest::Socket { kind, protocol }, None)?
                .ok_or(EMFILE);
        }
        libc::AF_INET6 => return Err(EAFNOSUPPORT),
        _ => {}
    }
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_socket, family, kind, protocol) })
}

pub fn new_pair(family: u16, kind: u32, protocol: i32) -> Result<[HostFd; 2]> {
    let kind = kind | libc::SOCK_CLOEXEC as u32;
    // Any other pair is connected for good, and can reach no name.
    if family == UNIX && is_datagram(kind) && broker::has(Duties::SOCKETS) {
        let replies = Replies::to(Request::Socket { kind, protocol, is_pair: true }, &[])?;
        return Ok([replies.fd()?, replies.fd()?]);
    }
    rights::socket_pair(family, kind, protocol)
}

/// The fewest bytes of an address that the host takes.
fn shortest_address(family: u16) -> u32 {
    const SIN6_LEN_RFC2133: usize = 24;
    (match family.into() {
        libc::AF_INET => size_of::<libc::sockaddr_in>(),
        libc::AF_INET6 => SIN6_LEN_RFC2133,
        libc::AF_NETLINK => size_of::<libc::sockaddr_nl>(),
        _ => size_of_val(&family),
    }) as u32
}

/// A host fd, used as a socket. If it is none, each call fails as on Linux.
#[derive(Clone, Copy)]
pub struct Socket<'a>(pub &'a HostFd);

impl Socket<'_> {
    pub fn bind(self, address: &Address) -> Result<()> {
        // SAFETY: reads the address.
        unsafe { host!(SYS_bind, self.0, address.bytes.as_ptr(), address.len) }.map(drop)
    }

    /// May sleep.
    pub fn connect(self, address: &Address) -> Result<()> {
        let len = match address.bytes().first_chunk().map(|&family| u16::from_ne_bytes(family)) {
            _ if !broker::has(Duties::CONNECT) => address.len,
            Some(UNIX) => return self.connect_unix(address),
            Some(family) if address.len >= shortest_address(family) => broker::PADDED_ADDRESS,
            _ => return self.option::<i32>(libc::SO_TYPE).and(Err(EINVAL)),
        };
        // SAFETY: reads the address, within its room.
        unsafe { host_blocking!(SYS_connect, self.0, address.bytes.as_ptr(), len) }.map(drop)
    }

    /// Tries for as long as the host would wait for room in the listener's backlog.
    fn connect_unix(self, address: &Address) -> Result<()> {
        let start = crate::time::clock::monotonic();
        loop {
            match self.connect_through_broker(address) {
                Err(EAGAIN) if self.0.status_flags()? & libc::O_NONBLOCK as u32 == 0 => {}
                result => return result,
            }
            let [seconds, microseconds] = self.option::<[i64; 2]>(libc::SO_SNDTIMEO)?;
            let timeout = seconds.saturating_mul(1_000_000).saturating_add(microseconds);
            if timeout != 0 && (crate::time::clock::monotonic() - start) / 1000 >= timeout {
                return Err(EAGAIN);
            }
            match broker::pause() {
                Err(EINTR) if timeout == 0 => return Err(Errno::ERESTARTSYS),
                paused => paused?,
            }
        }
    }

    /// Does not wait.
    pub(crate) fn connect_through_broker(self, address: &Address) -> Result<()> {
        match &address.bytes()[size_of_val(&UNIX)..] {
            name @ ([] | [0, ..]) => broker::ask(Request::Connect(Some(name)), &[self.0]),
            path => {
                let path = path.split(|&byte| byte == 0).next().unwrap_or(path);
                let file = crate::file::path::open_host(path, libc::O_PATH)?;
                broker::ask(Request::Connect(None), &[self.0, &file])
            }
        }
    }

    pub fn listen(self, backlog: i32) -> Result<()> {
        if broker::has(Duties::GATEWAY) {
            return match self.option(libc::SO_DOMAIN)? {
                libc::AF_UNIX => broker::ask(Request::Listen(backlog), &[self.0]),
                _ => broker::ask_gateway(NetworkRequest::Listen { port: 0, backlog }, Some(self.0))
                    .map(drop),
            };
        }
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_listen, self.0, backlog) }.map(drop)
    }

    /// May sleep. `flags` may include `SOCK_NONBLOCK`.
    pub fn accept(self, peer: Option<&mut Address>, flags: u32) -> Result<HostFd> {
        let (name, len) = peer.map_or(Default::default(), Address::room);
        let flags = flags | libc::SOCK_CLOEXEC as u32;
        // SAFETY: writes the address within its room.
        HostFd::opened(unsafe { host_blocking!(SYS_accept4, self.0, name, len, flags) })
    }

    pub fn shut_down(self, how: i32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_shutdown, self.0, how) }.map(drop)
    }

    pub fn name(self) -> Result<Address> {
        let mut address = Address::EMPTY;
        let (name, len) = address.room();
        // SAFETY: writes the address within its room.
        unsafe { host!(SYS_getsockname, self.0, name, len) }?;
        Ok(address)
    }

    pub fn peer_name(self) -> Result<Address> {
        let mut address = Address::EMPTY;
        let (name, len) = address.room();
        // SAFETY: writes the address within its room.
        unsafe { host!(SYS_getpeername, self.0, name, len) }?;
        Ok(address)
    }

    /// May sleep.
    #[inline]
    pub fn send(
        self,
        to: Option<&Address>,
        data: Spans<'_>,
        control: &[u8],
        flags: u32,
    ) -> Result<usize> {
        let name = to.map_or(Default::default(), |to| (to.bytes.as_ptr(), to.len));
        let header = MessageHeader::new(name, data.raw(), (control.as_ptr(), control.len()));
        // SAFETY: reads the header, the address, the control bytes and guest memory.
        unsafe { host_blocking!(SYS_sendmsg, self.0, &raw const header, flags) }
            .map(|len| len as usize)
    }

    /// Like [`Self::receive`] with one buffer and no control data, which the host does faster.
    #[inline]
    pub fn receive_from(
        self,
        from: Option<&mut Address>,
        to: Sink<'_>,
        flags: u32,
    ) -> Result<usize> {
        let (name, len) = from.map_or(Default::default(), Address::room);
        // SAFETY: writes the sink, and the address within its room.
        unsafe { host_blocking!(SYS_recvfrom, self.0, to.start, to.len, flags, name, len) }
            .map(|len| len as usize)
    }

    /// May sleep.
    #[inline]
    pub fn receive(
        self,
        mut from: Option<&mut Address>,
        data: Spans<'_>,
        control: &mut [u8],
        flags: u32,
    ) -> Result<Received> {
        let is_own = |span: &Span| span.len != 0 && layout::is_own(span.start.0);
        if matches!(data, Spans::Listed(list) if list.iter().any(is_own)) {
            return Err(EFAULT);
        }
        let name = from.as_mut().map_or(Default::default(), |from| from.room().0.cast_const());
        let room = if control.is_empty() { core::ptr::null_mut() } else { control.as_mut_ptr() };
        let mut header =
            MessageHeader::new((name, Address::ROOM as u32), data.raw(), (room, control.len()));
        let close_on_exec = libc::MSG_CMSG_CLOEXEC as u32;
        // SAFETY: writes the header, guest memory, and the address and `control` within their room.
        let len =
            unsafe { host_blocking!(SYS_recvmsg, self.0, &raw mut header, flags | close_on_exec) }?;
        if let Some(from) = from {
            from.len = header.name_len;
        }
        let flags = header.flags & (flags | !close_on_exec);
        let control = &control[..header.control_len.min(control.len())];
        // SAFETY: the host has just written these bytes.
        let fds = if control.is_empty() { Vec::new() } else { unsafe { rights::arrived(control) } };
        Ok(Received { len: len as usize, control_len: control.len(), flags, fds })
    }

    /// One `sendmsg` of the LibOS's own bytes. It is not interrupted, and raises no signal.
    pub fn send_own(self, bytes: &[u8], fd: Option<&HostFd>, flags: i32) -> Result<usize> {
        rights::send(self.0.0, bytes, fd.as_slice(), flags)
    }

    /// One `recvmsg` into the LibOS's own bytes. It is not interrupted.
    pub fn receive_own(self, bytes: &mut [u8], flags: i32) -> Result<(usize, Option<HostFd>)> {
        rights::receive(self.0, bytes, flags)
    }

    /// How many bytes wait to be read.
    pub fn unread(self) -> Result<u32> {
        let mut count = 0_u32;
        // SAFETY: writes an int.
        unsafe { ioctl!(self.0, ioctl::FIONREAD, &raw mut count) }.map(|_| count)
    }

    /// An `ioctl` that asks about a socket or an interface, and fills in the guest's `answer`.
    pub fn query(self, request: u32, answer: GuestAddr) -> Result<u64> {
        let request = ioctl::Request::for_socket(request).ok_or(EINVAL)?;
        // SAFETY: writes only guest memory.
        unsafe { ioctl!(self.0, request, answer) }
    }
}

impl Name<'_> {
    /// Binds a Unix socket to this name.
    pub fn bind(self, socket: &HostFd) -> Result<()> {
        let address = Address::of_entry(self.directory, self.name)?;
        self.change((EntryChange::Bind, Some(socket)), |_| {
            Socket(socket).bind(&address).map(|()| 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_holds_no_more_than_its_room() {
        let most = [7; Address::ROOM - 1];
        assert_eq!(Address::new(&[&most, &[8]]).unwrap().bytes(), [&most[..], &[8]].concat());
        assert_eq!(Address::new(&[&most, &[8, 9]]).err(), Some(EINVAL));
    }
}
