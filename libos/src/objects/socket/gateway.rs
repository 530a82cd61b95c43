//! Internet sockets in a private network that has a gateway, which makes the calls that the wall refuses.
//!
//! For an exit or a published port, the gateway gives a socket of the host's network. That takes the
//! place of the guest's, so the data costs nothing. In an instance without a gateway, each function here
//! is the host's call.

use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use libc::{AF_INET, AF_INET6, AF_UNIX, O_NONBLOCK, SO_DOMAIN, SO_TYPE, SOCK_DGRAM, SOCK_STREAM};
use sedge_pal::broker::{self, Duties, NetworkRequest, ask_gateway};
use sedge_pal::file::fcntl::Control;
use sedge_pal::file::poll::{PollTimeout, Watch};
use sedge_pal::socket::{Address, Socket};

use super::settings::{self, is_gateways};
use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::objects::epoll;
use crate::objects::host::timeouts::{Direction, timeout};
use crate::process::Task;
use crate::vfs::File;

/// Whether it is the gateway that binds this socket.
fn is_served(socket: Socket<'_>) -> bool {
    broker::has(Duties::GATEWAY)
        && matches!(socket.option(SO_DOMAIN), Ok(AF_INET | AF_INET6))
        && (broker::has(Duties::LOOPBACK) || socket.option(SO_TYPE) == Ok(SOCK_STREAM))
}

/// A socket that another may take the place of.
#[derive(Clone, Copy)]
pub(super) struct Held<'a> {
    host: &'a HostFd,
    /// It spares a search through all fds and epoll lists.
    is_lone: bool,
}

impl<'a> Held<'a> {
    pub fn by_guest(file: &'a File) -> Self {
        Self { host: &file.host, is_lone: file.is_lone() }
    }

    pub fn by_nobody(host: &'a HostFd) -> Self {
        Self { host, is_lone: true }
    }
}

/// A UDP socket that can only receive.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RelayedSocket;

pub(super) fn is_relayed(socket: Socket<'_>) -> bool {
    broker::has(Duties::LOOPBACK) && socket.option(SO_TYPE) == Ok(SOCK_DGRAM) && is_gateways(socket)
}

pub(super) fn bind(host: &HostFd, address: &Address) -> Result<()> {
    match is_served(Socket(host)) {
        true => ask_gateway(NetworkRequest::Bind(address.bytes()), Some(host)).map(drop),
        false => Socket(host).bind(address),
    }
}

fn set_status_flags(host: &HostFd, flags: u32) -> Result<()> {
    host.control(Control::SetStatusFlags, flags.into()).map(drop)
}

/// Asks with the guest's socket, and again with the socket that is to replace it, if the gateway gives one.
fn ask(task: &Task, held: Held<'_>, request: NetworkRequest<'_>) -> Result<()> {
    let host = held.host;
    let before = settings::BeforeConnect::of(Socket(host));
    let Some(new) = ask_gateway(request, Some(host))? else { return Ok(()) };
    for setting in before.changed(Socket(host), Socket(&new)) {
        // The host's network has other defaults, and the wall refuses a few options.
        let _ = settings::apply(&[setting], &new);
    }
    let result = ask_gateway(request, Some(&new)).map(drop);
    if matches!(result, Ok(()) | Err(EINPROGRESS)) {
        set_status_flags(&new, host.status_flags()?)?;
        crate::vfs::owners::own_unnamed(task, &new)?;
        if held.is_lone {
            host.replace_with(&new)
        } else {
            epoll::replace_target(task, host, &new)
        }?;
    }
    result
}

/// May sleep.
#[inline]
pub(super) fn connect(task: &Task, held: Held<'_>, to: &Address) -> Result<()> {
    let host = held.host;
    let is_other =
        || broker::has(Duties::EVERY_CONNECT) && Socket(host).option(SO_DOMAIN) != Ok(AF_UNIX);
    match is_served(Socket(host)) || is_other() {
        true => connect_through_gateway(task, held, to),
        false => Socket(host).connect(to),
    }
}

#[cold]
fn connect_through_gateway(task: &Task, held: Held<'_>, to: &Address) -> Result<()> {
    let host = held.host;
    let flags = host.status_flags()?;
    let waits = flags & O_NONBLOCK as u32 == 0;
    let attempt = || ask(task, held, NetworkRequest::Connect { address: to.bytes(), waits });
    if !waits {
        return attempt();
    }
    let attempt = || {
        set_status_flags(host, flags | O_NONBLOCK as u32)?;
        let result = attempt();
        set_status_flags(host, flags).and(result)
    };
    let unfinished = match attempt() {
        Err(error @ (EINPROGRESS | EALREADY)) => error,
        result => return result,
    };
    let patience = timeout(host, Direction::Send)?.poll_timeout();
    match pal::file::poll::poll(&mut [Watch::new(host, libc::POLLOUT as u16)], patience) {
        Ok(0) => Err(unfinished),
        Ok(_) => attempt(),
        Err(error) if !error.is_interruption() => Err(error),
        Err(_) if matches!(patience, PollTimeout::Infinite) => Err(Errno::ERESTARTSYS),
        Err(_) => Err(EINTR),
    }
}

pub(super) fn listen(task: &Task, held: Held<'_>, backlog: i32) -> Result<()> {
    let socket = Socket(held.host);
    if !is_served(socket) || socket.option::<i32>(libc::SO_ACCEPTCONN)? != 0 {
        return socket.listen(backlog);
    }
    let port = own_name(task, socket)?.internet().map_or(0, |name| name.port());
    ask(task, held, NetworkRequest::Listen { port, backlog })
}

/// Whether a connection has come to a mapped loopback from outside the instance. It then lacks the
/// listener's secret. A host that lets a user filter TCP has dropped it already.
#[inline]
pub(super) fn is_strangers(listener: Socket<'_>, accepted: Socket<'_>) -> bool {
    let secret = |socket: Socket<'_>| {
        let mut option = [0; 12];
        let len = socket.own_option(libc::IPPROTO_IP, libc::IP_OPTIONS, &mut option);
        option.last_chunk::<8>().copied().filter(|_| len == Ok(option.len()))
    };
    broker::has(Duties::LOOPBACK)
        && secret(listener).is_some_and(|own| secret(accepted) != Some(own))
}

#[cold]
pub(super) fn send(host: &HostFd, to: Option<Address>, data: Buffers) -> Result<usize> {
    const LONGEST: usize = 65_507;
    let (data, to) = (data.gather(LONGEST + 1)?, to.unwrap_or(Address::EMPTY));
    match (data.len(), Socket(host).option::<i32>(libc::SO_ERROR)?) {
        (0..=LONGEST, 0) => {
            ask_gateway(NetworkRequest::Send { address: to.bytes(), data: &data }, Some(host))
        }
        (0..=LONGEST, _) => Err(ECONNREFUSED),
        _ => Err(EMSGSIZE),
    }
    .map(|_| data.len())
}

/// The guest's name for an address of its loopback, or else for one at a published port for which `holds`.
fn for_guest(task: &Task, socket: Socket<'_>, host: SocketAddr, holds: bool) -> Option<SocketAddr> {
    let config = task.config();
    let mapped = config.loopback.and_then(|loopback| loopback.guest_port(host));
    mapped.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|| {
        let (_, port) = config.published.iter().find(|(port, _)| holds && *port == host.port())?;
        is_gateways(socket).then(|| (host.ip(), *port).into())
    })
}

pub(super) fn own_name(task: &Task, socket: Socket<'_>) -> Result<Address> {
    let name = socket.name()?;
    let Some(host) = broker::has(Duties::GATEWAY).then(|| name.internet()).flatten() else {
        return Ok(name);
    };
    let is_published = || task.config().loopback.is_none_or(|it| it.guest_port(host).is_none());
    Ok(match for_guest(task, socket, host, true) {
        // It is reached from outside, whichever address the guest has given it.
        Some(own) if is_published() && socket.option::<i32>(libc::SO_ACCEPTCONN) == Ok(1) => {
            match own {
                SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, own.port())).into(),
                SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, own.port())).into(),
            }
        }
        own => own.map_or(name, Address::from),
    })
}

#[inline]
pub(super) fn peer_name(task: &Task, socket: Socket<'_>, name: Address) -> Address {
    let host = broker::has(Duties::GATEWAY).then(|| name.internet()).flatten();
    let translate =
        |host: SocketAddr| for_guest(task, socket, host, host.ip().to_canonical().is_loopback());
    host.and_then(translate).map_or(name, Address::from)
}
