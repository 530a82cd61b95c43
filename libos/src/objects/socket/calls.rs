//! Making sockets, naming them and connecting them.

use core::fmt::{self, Formatter};

use sedge_pal::broker::{self, Duties};
use sedge_pal::socket::{Address, Socket, is_datagram};

use super::address::{Family, InAddress, OutAddress, SocketType};
use super::file::{SocketFile, new_socket};
use super::{address, credentials, gateway, netlink, translate, unix};
use crate::base::abi::{Arg, Call, Show};
use crate::base::credentials::capabilities::Capability;
use crate::base::devices::CLASSES;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::registry::Role;
use crate::objects::host::timeouts::{Direction, block};
use crate::process::Task;
use crate::vfs::File;
use crate::vfs::owners::own_unnamed;

syscalls! { Network:
    socket(family: Family, kind: TypeAndFlags, protocol: Protocol),
        partial("Unix, IPv4, IPv6, and netlink for routes, sock_diag, uevents and `sedge.devices`; no raw sockets");
    socketpair(family: Family, kind: TypeAndFlags, protocol: Protocol, fds: Out<[Fd; 2]>);
    bind(fd: Fd, address: InAddress, len: u32);
    connect(fd: Fd, address: InAddress, len: u32), blocking;
    listen(fd: Fd, backlog: i32);
    accept(fd: Fd, peer: Option<OutAddress>, len: InOut<i32>), blocking;
    accept4(fd: Fd, peer: Option<OutAddress>, len: InOut<i32>, flags: SocketFlags), blocking;
    shutdown(fd: Fd, how: Shutdown);
    getsockname(fd: Fd, address: OutAddress, len: InOut<i32>);
    getpeername(fd: Fd, address: OutAddress, len: InOut<i32>);
}

flags! { TypeAndFlags: u32, with SocketType = 0xf { SOCK_NONBLOCK, SOCK_CLOEXEC } }
flags! { SocketFlags: u32 { SOCK_NONBLOCK, SOCK_CLOEXEC } }
constants! { Shutdown: i32 { SHUT_RD, SHUT_WR, SHUT_RDWR } }

constants! {
    IpProtocol: i32 {
        IPPROTO_IP, IPPROTO_ICMP, IPPROTO_IGMP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_DCCP, IPPROTO_IPV6,
        IPPROTO_ICMPV6, IPPROTO_SCTP, IPPROTO_UDPLITE, IPPROTO_RAW, IPPROTO_MPTCP,
    }
}

constants! {
    NetlinkProtocol: i32 {
        NETLINK_ROUTE, NETLINK_USERSOCK, NETLINK_SOCK_DIAG, NETLINK_NFLOG, NETLINK_XFRM,
        NETLINK_SELINUX, NETLINK_AUDIT, NETLINK_CONNECTOR, NETLINK_NETFILTER, NETLINK_KOBJECT_UEVENT,
        NETLINK_GENERIC, NETLINK_RDMA, NETLINK_CRYPTO,
    }
}

/// Its meaning depends on the family, two arguments before it.
#[derive(Clone, Copy)]
struct Protocol(i32);

impl Arg for Protocol {
    fn from_register(register: u64) -> Self {
        Self(register as i32)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match call.neighbour(-2) {
            Family::AF_INET | Family::AF_INET6 => IpProtocol(self.0).show(f),
            Family::AF_NETLINK => NetlinkProtocol(self.0).show(f),
            _ => self.0.show(f),
        }
    }
}

/// Refuses what an unprivileged user would be refused on a kernel that has only our protocols.
fn admit(task: &Task, family: Family, kind: TypeAndFlags, protocol: Protocol) -> Result<()> {
    let kind = SocketType(kind.known()?.0 & 0xf);
    if !(0..=Family::AF_MCTP.0).contains(&family.0) {
        return Err(EAFNOSUPPORT);
    }
    if kind.0 > SocketType::SOCK_PACKET.0 {
        return Err(EINVAL);
    }
    let refuse = |protocol: &dyn fmt::Display| {
        Err(unsupported(format_args!("socket protocol {protocol}"), EPROTONOSUPPORT))
    };
    match family {
        Family::AF_UNIX => Ok(()),
        Family::AF_INET | Family::AF_INET6 => match (kind, IpProtocol(protocol.0)) {
            _ if !(0..=IpProtocol::IPPROTO_MPTCP.0).contains(&protocol.0) => Err(EINVAL),
            (SocketType::SOCK_RAW, IpProtocol::IPPROTO_IP) => Err(EPROTONOSUPPORT),
            (SocketType::SOCK_RAW | SocketType::SOCK_PACKET, _) => Err(EPERM),
            (SocketType::SOCK_STREAM | SocketType::SOCK_DGRAM, protocol) => match protocol {
                IpProtocol::IPPROTO_IP | IpProtocol::IPPROTO_TCP | IpProtocol::IPPROTO_UDP => {
                    Ok(())
                }
                // Programs try this one first, and go on with TCP.
                IpProtocol::IPPROTO_MPTCP => Err(EPROTONOSUPPORT),
                other => refuse(&other),
            },
            _ => Err(ESOCKTNOSUPPORT),
        },
        Family::AF_NETLINK => match (kind, NetlinkProtocol(protocol.0)) {
            (
                _,
                NetlinkProtocol::NETLINK_ROUTE
                | NetlinkProtocol::NETLINK_SOCK_DIAG
                | NetlinkProtocol::NETLINK_KOBJECT_UEVENT,
            ) => Ok(()),
            _ if task.config().devices.netlink().any(|it| it == protocol.0) => Ok(()),
            // As on a host without such devices.
            _ if CLASSES.iter().flat_map(|it| it.netlink).any(|it| it.0 == protocol.0) => {
                Err(EPROTONOSUPPORT)
            }
            (SocketType::SOCK_RAW | SocketType::SOCK_DGRAM, other) => refuse(&other),
            _ => Err(ESOCKTNOSUPPORT),
        },
        Family::AF_PACKET => Err(EPERM),
        Family::AF_UNSPEC => Err(EAFNOSUPPORT),
        _ => Err(unsupported(format_args!("socket family {family}"), EAFNOSUPPORT)),
    }
}

/// Whether such a socket could send to any of the host's, since it need not connect first.
fn is_unguarded(family: Family, kind: TypeAndFlags) -> bool {
    family == Family::AF_UNIX && is_datagram(kind.0) && broker::has(Duties::NO_DATAGRAMS)
}

fn socket(task: &Task, family: Family, kind: TypeAndFlags, protocol: Protocol) -> Result<Fd> {
    admit(task, family, kind, protocol)?;
    if is_unguarded(family, kind) {
        let what = "Unix datagram socket, which this host cannot confine (see `sedge doctor`)";
        return Err(unsupported(format_args!("{what}"), EACCES));
    }
    let is_emulated = family == Family::AF_NETLINK && netlink::is_emulated(protocol.0);
    let on_host = if is_emulated { libc::NETLINK_ROUTE } else { protocol.0 };
    let file = new_socket(pal::socket::new(family.0 as u16, kind.0, on_host)?, family, protocol.0);
    own_unnamed(task, &file.host)?;
    file.set_lone(true);
    task.files().install(file, kind.contains(TypeAndFlags::SOCK_CLOEXEC))
}

fn socketpair(
    task: &Task,
    family: Family,
    kind: TypeAndFlags,
    protocol: Protocol,
    fds: Out<[Fd; 2]>,
) -> Result<()> {
    let close_on_exec = kind.known()?.contains(TypeAndFlags::SOCK_CLOEXEC);
    let numbers = [task.files().reserve()?, task.files().reserve()?];
    fds.write(&numbers.each_ref().map(|number| number.fd))?;
    admit(task, family, kind, protocol)?;
    if family == Family::AF_NETLINK {
        return Err(EOPNOTSUPP);
    }
    // A connected pair keeps the bounds of its messages with either type.
    let stand_in = kind.0 & !0xf | SocketType::SOCK_SEQPACKET.0;
    let kind = if is_unguarded(family, kind) { stand_in } else { kind.0 };
    let pair = pal::socket::new_pair(family.0 as u16, kind, protocol.0)?;
    pair.iter().try_for_each(|end| own_unnamed(task, end))?;
    task.note_role(Role::PairMaker, Role::PairMaker.ids_of(&task.credentials()));
    for (number, host) in numbers.into_iter().zip(pair) {
        number.install(new_socket(host, family, protocol.0), close_on_exec);
    }
    Ok(())
}

fn bind(task: &Task, fd: Fd, address: InAddress, len: u32) -> Result<()> {
    let file = task.file(fd)?;
    let address = address.read_for(&file, len)?;
    match address::split(&address) {
        (Family::AF_UNIX, body) if Family::of_socket(&file)? == Family::AF_UNIX => {
            unix::bind(task, Socket(&file.host), body)
        }
        _ if netlink::is_netlink(&file) => netlink::bind(task, &file, address),
        (_, body) if is_closed_port(task, &file, body) => {
            Err(EACCES.because("a port below 1024 needs CAP_NET_BIND_SERVICE"))
        }
        _ => gateway::bind(&file.host, &address),
    }
}

/// In the host's network, the host judges this.
fn is_closed_port(task: &Task, file: &File, body: &[u8]) -> bool {
    let port = body.first_chunk().map(|&port| u16::from_be_bytes(port));
    let first_open = match &task.config().container {
        Some(container) => container.first_open_port,
        None if task.config().has_own_network => 1024,
        None => 0,
    };
    port.is_some_and(|port| (1..first_open).contains(&port))
        && !task.credentials().can(Capability::CAP_NET_BIND_SERVICE)
        && matches!(Family::of_socket(file), Ok(Family::AF_INET | Family::AF_INET6))
}

fn connect(task: &Task, fd: Fd, address: InAddress, len: u32) -> Result<()> {
    let file = task.file(fd)?;
    let destination = translate::destination(task, &file, Address::from_guest(address.0, len)?)?;
    netlink::before_sending(task, &file)?;
    let mut has_begun = false;
    let socket = Socket(&file.host);
    let result = block(task, &file.host, Direction::Send, || {
        let connect = || {
            destination.reach(task, || {
                gateway::connect(task, gateway::Held::by_guest(&file), &destination.address)
            })
        };
        let result = credentials::act_as(task, Role::Connector, socket, connect);
        has_begun |= matches!(result, Err(EINTR | Errno::ERESTARTSYS));
        result
    });
    match result {
        // The guest has made one call, however many the host saw, and that call's time is up.
        Err(EAGAIN | EALREADY) if has_begun && Family::of_socket(&file)? != Family::AF_UNIX => {
            Err(EINPROGRESS)
        }
        result => result,
    }
}

fn listen(task: &Task, fd: Fd, backlog: i32) -> Result<()> {
    let file = task.file(fd)?;
    let socket = Socket(&file.host);
    credentials::act_as(task, Role::Listener, socket, || {
        gateway::listen(task, gateway::Held::by_guest(&file), backlog)
    })
}

fn accept(task: &Task, fd: Fd, peer: Option<OutAddress>, len: InOut<i32>) -> Result<Fd> {
    accept4(task, fd, peer, len, SocketFlags::empty())
}

fn accept4(
    task: &Task,
    fd: Fd,
    peer: Option<OutAddress>,
    len: InOut<i32>,
    flags: SocketFlags,
) -> Result<Fd> {
    let file = task.file(fd)?;
    let close_on_exec = flags.known()?.contains(SocketFlags::SOCK_CLOEXEC);
    let (number, mut address) = (task.files().reserve()?, Address::EMPTY);
    let host = block(task, &file.host, Direction::Receive, || {
        loop {
            let host = Socket(&file.host).accept(peer.and(Some(&mut address)), flags.0)?;
            if !gateway::is_strangers(Socket(&file.host), Socket(&host)) {
                break Ok(host);
            }
        }
    })?;
    if let Some(peer) = peer {
        peer.write(len, &translate::for_guest(task, &file, address)?)?;
    }
    own_unnamed(task, &host)?;
    Ok(number.install(File::new(host, SocketFile), close_on_exec))
}

fn shutdown(task: &Task, fd: Fd, how: Shutdown) -> Result<()> {
    Socket(&task.file(fd)?.host).shut_down(how.0)
}

fn getsockname(task: &Task, fd: Fd, address: OutAddress, len: InOut<i32>) -> Result<()> {
    let file = task.file(fd)?;
    let name = gateway::own_name(task, Socket(&file.host))?;
    let is_translated = matches!(address::split(&name).0, Family::AF_INET | Family::AF_INET6);
    address.write(len, &if is_translated { name } else { translate::for_guest(task, &file, name)? })
}

fn getpeername(task: &Task, fd: Fd, address: OutAddress, len: InOut<i32>) -> Result<()> {
    let file = task.file(fd)?;
    address.write(len, &translate::for_guest(task, &file, Socket(&file.host).peer_name()?)?)
}
