//! Asks the host about a socket, without changing what the guest will find.

use alloc::collections::BTreeMap;

use libc::{AF_INET, AF_INET6, AF_UNIX, IPPROTO_TCP, SOL_SOCKET};
use sedge_pal::file::poll::{PollTimeout, Watch};
use sedge_pal::socket::{Address, Socket};
use zerocopy::IntoBytes;

use super::create;
use crate::base::path::{before_nul, join};
use crate::base::prelude::*;
use crate::base::schema::{self, SocketState};
use crate::base::state::{Outcome, quoted, refuse};
use crate::objects::socket::unix;
use crate::process::Task;
use crate::vfs;
use crate::vfs::saver::Description;

/// The options that are kept. The host refuses those that a kind of socket does not have.
#[rustfmt::skip]
const OPTIONS: [(i32, &[i32]); 5] = {
    use libc::*;
    const SO_RCVPRIORITY: i32 = 82;
    const SO_PASSRIGHTS: i32 = 83;
    const IP_RECVERR_RFC4884: i32 = 26;
    const IP_LOCAL_PORT_RANGE: i32 = 51;
    const IPV6_RECVERR_RFC4884: i32 = 31;
    const TCP_TX_DELAY: i32 = 37;
    const TCP_RTO_MAX_MS: i32 = 44;
    const TCP_RTO_MIN_US: i32 = 45;
    const TCP_DELACK_MAX_US: i32 = 46;
    [
        (SOL_SOCKET, &[
            SO_BINDTOIFINDEX, SO_BROADCAST, SO_DONTROUTE, SO_KEEPALIVE, SO_LINGER, SO_NO_CHECK,
            SO_OOBINLINE, SO_PASSCRED, SO_PASSPIDFD, SO_PASSRIGHTS, SO_PASSSEC, SO_PEEK_OFF,
            SO_PRIORITY, SO_RCVBUF, SO_RCVLOWAT, SO_RCVTIMEO, SO_REUSEADDR, SO_REUSEPORT,
            SO_RXQ_OVFL, SO_SNDBUF, SO_SNDTIMEO, SO_TIMESTAMP, SO_TIMESTAMPING, SO_TIMESTAMPNS,
            SO_ZEROCOPY, SO_BUSY_POLL, SO_MAX_PACING_RATE, SO_NOFCS, SO_RCVMARK, SO_RCVPRIORITY,
            SO_SELECT_ERR_QUEUE, SO_TXREHASH, SO_TXTIME, SO_WIFI_STATUS,
        ]),
        (IPPROTO_IP, &[
            IP_BIND_ADDRESS_NO_PORT, IP_FREEBIND, IP_MINTTL, IP_MTU_DISCOVER, IP_MULTICAST_ALL,
            IP_MULTICAST_IF, IP_MULTICAST_LOOP, IP_MULTICAST_TTL, IP_PKTINFO, IP_RECVERR,
            IP_RECVOPTS, IP_RECVORIGDSTADDR, IP_RECVTOS, IP_RECVTTL, IP_TOS, IP_TTL,
            IP_CHECKSUM, IP_LOCAL_PORT_RANGE, IP_OPTIONS, IP_PASSSEC, IP_RECVERR_RFC4884,
            IP_RECVFRAGSIZE, IP_RETOPTS, IP_UNICAST_IF,
        ]),
        (IPPROTO_IPV6, &[
            IPV6_DONTFRAG, IPV6_MINHOPCOUNT, IPV6_MTU_DISCOVER, IPV6_MULTICAST_HOPS,
            IPV6_MULTICAST_IF, IPV6_MULTICAST_LOOP, IPV6_RECVERR, IPV6_RECVHOPLIMIT,
            IPV6_RECVORIGDSTADDR, IPV6_RECVPKTINFO, IPV6_RECVTCLASS, IPV6_TCLASS,
            IPV6_UNICAST_HOPS, IPV6_V6ONLY, IPV6_2292DSTOPTS, IPV6_2292HOPLIMIT, IPV6_2292HOPOPTS,
            IPV6_2292PKTINFO, IPV6_2292RTHDR, IPV6_ADDR_PREFERENCES, IPV6_AUTOFLOWLABEL,
            IPV6_FLOWINFO, IPV6_FLOWINFO_SEND, IPV6_FREEBIND, IPV6_MULTICAST_ALL, IPV6_RECVDSTOPTS,
            IPV6_RECVERR_RFC4884, IPV6_RECVFRAGSIZE, IPV6_RECVHOPOPTS, IPV6_RECVPATHMTU,
            IPV6_RECVRTHDR, IPV6_UNICAST_IF,
        ]),
        (IPPROTO_TCP, &[
            TCP_CONGESTION, TCP_CORK, TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_FASTOPEN_CONNECT, TCP_INQ,
            TCP_KEEPCNT, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_LINGER2, TCP_MAXSEG, TCP_NODELAY,
            TCP_NOTSENT_LOWAT, TCP_SYNCNT, TCP_USER_TIMEOUT, TCP_DELACK_MAX_US,
            TCP_FASTOPEN_NO_COOKIE, TCP_RTO_MAX_MS, TCP_RTO_MIN_US, TCP_SAVE_SYN,
            TCP_THIN_LINEAR_TIMEOUTS, TCP_TX_DELAY, TCP_WINDOW_CLAMP,
        ]),
        (IPPROTO_UDP, &[UDP_CORK, UDP_GRO, UDP_NO_CHECK6_RX, UDP_NO_CHECK6_TX, UDP_SEGMENT]),
    ]
};

fn body(address: &Address) -> Vec<u8> {
    address.bytes().get(2..).unwrap_or_default().to_vec()
}

fn option(socket: Socket<'_>, level: i32, name: i32) -> Option<Vec<u8>> {
    let mut value = [0; 40];
    socket.own_option(level, name, &mut value).ok().map(|len| value[..len].to_vec())
}

/// What the host holds for options that are lists, and that cannot be read back.
fn option_memory(fd: &HostFd) -> u32 {
    let all = Socket(fd).option::<[u32; 9]>(libc::SO_MEMINFO);
    all.map_or(0, |all| all[libc::SK_MEMINFO_OPTMEM as usize])
}

fn events(fd: &HostFd) -> Result<i16> {
    let mut watch = [Watch::new(fd, (libc::POLLIN | libc::POLLRDHUP) as u16)];
    pal::file::poll::poll(&mut watch, PollTimeout::Zero).map(|_| watch[0].ready as i16)
}

/// The messages in a Unix socket's queue, which stay there.
fn peek(socket: Socket<'_>, kind: i32, is_shut: bool) -> Result<Vec<Vec<u8>>> {
    let set_offset =
        |offset: i32| socket.set_own_option(SOL_SOCKET, libc::SO_PEEK_OFF, offset.as_bytes());
    let (before, mut messages, mut buffer) = (
        socket.option(libc::SO_PEEK_OFF)?,
        Vec::new(),
        vec![0; if kind == libc::SOCK_STREAM { 1 << 15 } else { 1 << 20 }],
    );
    set_offset(0)?;
    let result = loop {
        match socket.receive_own(&mut buffer, libc::MSG_PEEK | libc::MSG_DONTWAIT) {
            Ok((0, _)) if is_shut || kind == libc::SOCK_STREAM => break Ok(messages),
            Ok((len, _)) if len == buffer.len() && kind != libc::SOCK_STREAM => {
                break Err(EMSGSIZE);
            }
            Ok((len, _)) => messages.push(buffer[..len].to_vec()),
            Err(EAGAIN) => break Ok(messages),
            Err(error) => break Err(error),
        }
    };
    set_offset(before).and(result)
}

pub(super) fn save(task: &Task, description: &Description) -> Outcome<schema::Socket> {
    let (fd, socket) = (&description.fd, Socket(&description.fd));
    let [family, kind, protocol] = [libc::SO_DOMAIN, libc::SO_TYPE, libc::SO_PROTOCOL]
        .map(|name| socket.option::<i32>(name).unwrap_or(0));
    let mut saved = schema::Socket {
        family,
        kind,
        name: body(&socket.name()?),
        file: None,
        options: Vec::new(),
        state: SocketState::Unconnected,
    };
    match (family, protocol) {
        (AF_UNIX, _) => save_unix(&mut saved, task, description)?,
        (AF_INET | AF_INET6, IPPROTO_TCP) => saved.state = tcp_state(fd)?,
        (AF_INET | AF_INET6, libc::IPPROTO_UDP) => {
            saved.state = socket
                .peer_name()
                .map_or(SocketState::Unconnected, |peer| SocketState::Connected(body(&peer)));
        }
        _ => {
            return refuse(format_args!(
                "a socket of family {family} and protocol {protocol} cannot be saved"
            ));
        }
    }
    if family != AF_UNIX && saved.name.starts_with(&[0, 0]) {
        saved.name.clear();
    }
    if socket.has_filter() {
        return refuse("a socket with a BPF filter cannot be saved");
    }
    let fresh = create(&saved)?;
    let comes_back = family != AF_UNIX && !matches!(saved.state, SocketState::Reset);
    if comes_back && option_memory(fd) > option_memory(&fresh) {
        return refuse(
            "a socket with multicast memberships, TCP MD5 keys or IPv6 extension headers \
             cannot be saved",
        );
    }
    let levels = OPTIONS.iter().filter(|(level, _)| family != AF_UNIX || *level == SOL_SOCKET);
    for (level, &name) in levels.flat_map(|(level, names)| names.iter().map(|name| (*level, name)))
    {
        let value = option(socket, level, name)
            .filter(|value| option(Socket(&fresh), level, name).as_ref() != Some(value));
        saved.options.extend(value.map(|value| (level, name, value)));
    }
    Ok(saved)
}

fn tcp_state(fd: &HostFd) -> Result<SocketState> {
    const CLOSED: u8 = 7;
    const LISTENING: u8 = 10;
    let mut info = [0u32; 32];
    Socket(fd).own_option(IPPROTO_TCP, libc::TCP_INFO, info.as_mut_bytes())?;
    // A listener's backlog is where a connection has its count of selective acknowledgements.
    Ok(match info[0] as u8 {
        LISTENING => SocketState::Listening { backlog: info[7] as i32 },
        CLOSED if events(fd)? & libc::POLLRDHUP == 0 => SocketState::Unconnected,
        _ => SocketState::Reset,
    })
}

fn save_unix(saved: &mut schema::Socket, task: &Task, description: &Description) -> Outcome<()> {
    let Description { fd, info, process: (_, directories), .. } = description;
    let (socket, ready) = (Socket(fd), events(fd)?);
    if info.number("scm_fds", 10).is_ok_and(|count| count > 0) {
        return refuse("a Unix socket with fds on their way through it cannot be saved");
    }
    let host_name = core::mem::take(&mut saved.name);
    saved.name = unix::guest_name(task, &host_name);
    if socket.peer_name().is_err() {
        find_file(saved, task, directories)?;
        if ready & libc::POLLIN != 0 {
            return refuse(format_args!(
                "the Unix socket {} has connections or datagrams waiting",
                quoted(&saved.name)
            ));
        } else if socket.option::<i32>(libc::SO_ACCEPTCONN)? != 0 {
            saved.state = SocketState::Listening { backlog: libc::SOMAXCONN };
        }
        return Ok(());
    }
    let [creator, ..] = socket.option::<[HostPid; 3]>(libc::SO_PEERCRED)?;
    let peer = body(&socket.peer_name()?);
    let is_inside = creator.is_some()
        && (task.registry().by_host(creator).is_some()
            || task.registry().departed_pid(creator) != 0
            || unix::is_own(task, &peer)
            || host_name.is_empty() && peer.is_empty());
    if !is_inside && saved.kind == libc::SOCK_DGRAM {
        return refuse("a Unix datagram socket that is connected to a name cannot be saved");
    } else if !is_inside {
        saved.state = SocketState::Reset;
        return Ok(());
    }
    // Looking would take a pending error away, unless there is something to read.
    let is_shut = ready & libc::POLLRDHUP != 0;
    if ready & libc::POLLERR != 0 {
        return refuse("a Unix socket with a pending error cannot be saved");
    }
    let unread =
        if ready & libc::POLLIN == 0 { Vec::new() } else { peek(socket, saved.kind, is_shut)? };
    let names_senders = [libc::SO_PASSCRED, libc::SO_PASSPIDFD]
        .iter()
        .any(|&name| socket.option::<i32>(name).is_ok_and(|value| value != 0));
    if names_senders && !unread.is_empty() {
        return refuse("a Unix socket with credentials on their way through it cannot be saved");
    }
    saved.state = SocketState::Paired { peer: None, unread, is_shut };
    // Inside the wall, only names tell which two sockets are joined.
    if host_name.is_empty() {
        unix::alias(task, socket, b"")?;
    }
    Ok(())
}

/// A socket whose file has been removed keeps its name, and cannot be reached.
fn find_file(
    saved: &mut schema::Socket,
    task: &Task,
    [working, root]: &[Vec<u8>; 2],
) -> Outcome<()> {
    let name = before_nul(&saved.name);
    // It may have been bound before `chroot`, or after.
    let paths = match name.strip_prefix(b"/") {
        Some(rest) => vec![join(root, rest), name.to_vec()],
        None => vec![join(working, name)],
    };
    let socket_at = |path: Vec<u8>| {
        let stat = vfs::lookup_globally(task, &path, false).ok()?.stat(task).ok()?;
        (stat.file_type() == libc::S_IFSOCK).then_some((path, stat.mode))
    };
    match paths.into_iter().find_map(socket_at) {
        file @ Some(_) => saved.file = file,
        _ if name.is_empty() || name.starts_with(b"/") => {}
        _ => {
            let name = quoted(name);
            return refuse(format_args!("the Unix socket {name} is not in the working directory"));
        }
    }
    Ok(())
}

/// Whether datagrams or TCP connections are waiting, which a copy does not get.
pub(super) fn has_waiting(fd: &HostFd) -> Result<bool> {
    let is_unix = Socket(fd).option::<i32>(libc::SO_DOMAIN)? == AF_UNIX;
    Ok(!is_unix && events(fd)? & (libc::POLLIN | libc::POLLERR) != 0)
}

/// Joins the Unix sockets that are connected to each other. [`save`] has given each a name.
pub(super) fn find_peers<'a>(
    all: impl Iterator<Item = (&'a Description, &'a mut schema::Socket)>,
) -> Outcome<()> {
    let (mut by_names, mut ends) = (BTreeMap::<_, Vec<u32>>::new(), Vec::new());
    for (Description { index, fd, .. }, saved) in all {
        if let SocketState::Paired { peer, .. } = &mut saved.state
            && let Ok(peer_name) = Socket(fd).peer_name()
        {
            let names = (body(&Socket(fd).name()?), body(&peer_name));
            by_names.entry(names.clone()).or_default().push(*index);
            ends.push(((names.1, names.0), peer));
        }
    }
    for (names, peer) in ends {
        *peer = match by_names.get(&names).map(Vec::as_slice) {
            // A peer that no process holds has been closed, or is outside the instance.
            None => None,
            Some(&[index]) => Some(index),
            _ => return refuse("several connections of Unix sockets have the same two names"),
        };
    }
    Ok(())
}
