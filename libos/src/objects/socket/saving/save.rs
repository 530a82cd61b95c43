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
use crate::objects::socket::{gateway, settings, unix};
use crate::process::Task;
use crate::vfs;
use crate::vfs::saver::Description;

fn body(address: &Address) -> Vec<u8> {
    address.bytes().get(2..).unwrap_or_default().to_vec()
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
        name: body(&gateway::own_name(task, socket)?),
        file: None,
        options: Vec::new(),
        state: SocketState::Unconnected,
    };
    match (family, protocol) {
        (AF_UNIX, _) => save_unix(&mut saved, task, description)?,
        (AF_INET | AF_INET6, IPPROTO_TCP) => saved.state = tcp_state(fd)?,
        (AF_INET | AF_INET6, libc::IPPROTO_UDP) => {
            saved.state = socket.peer_name().map_or(SocketState::Unconnected, |peer| {
                SocketState::Connected(body(&gateway::peer_name(task, socket, peer)))
            });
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
    let is_guests = !settings::is_gateways(socket);
    if is_guests && socket.has_filter() {
        return refuse("a socket with a BPF filter cannot be saved");
    }
    let fresh = create(&saved)?;
    let comes_back = is_guests && family != AF_UNIX && !matches!(saved.state, SocketState::Reset);
    if comes_back && option_memory(fd) > option_memory(&fresh) {
        return refuse(
            "a socket with multicast memberships, TCP MD5 keys or IPv6 extension headers \
             cannot be saved",
        );
    }
    saved.options = settings::changed(socket, Socket(&fresh));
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
