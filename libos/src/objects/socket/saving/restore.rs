//! Makes a saved socket again.

use libc::{AF_INET, AF_INET6, AF_UNIX, SOL_SOCKET};
use sedge_pal::socket::{self, Address, Socket};
use zerocopy::IntoBytes;

use super::{create, summary};
use crate::base::path::before_nul;
use crate::base::prelude::*;
use crate::base::schema::{self, SocketState};
use crate::base::state::{About, Outcome};
use crate::objects::socket::{gateway, settings, unix};
use crate::process::Task;
use crate::vfs;

fn address(saved: &schema::Socket, body: &[u8]) -> Result<Address> {
    Address::new(&[(saved.family as u16).as_bytes(), body])
}

/// For any but one of a pair. A listener is only bound.
pub(super) fn restore(task: &Task, saved: &schema::Socket) -> Outcome<HostFd> {
    if let SocketState::Reset = saved.state {
        return Ok(reset_tcp(task, saved).or_else(|_| reset_unix())?);
    }
    let fd = create(saved)?;
    settings::apply(&saved.options, &fd)?;
    bind(saved, task, &fd).about(summary(saved, false))?;
    if let SocketState::Connected(peer) = &saved.state {
        gateway::connect(task, gateway::Held::by_nobody(&fd), &address(saved, peer)?)?;
    }
    Ok(fd)
}

fn bind(saved: &schema::Socket, task: &Task, fd: &HostFd) -> Result<()> {
    if saved.name.is_empty() {
        return Ok(());
    } else if saved.family != AF_UNIX {
        return gateway::bind(fd, &address(saved, &saved.name)?);
    }
    let Some((path, mode)) = &saved.file else {
        let name = if saved.name[0] == 0 { unix::bind } else { unix::alias };
        return name(task, Socket(fd), &saved.name);
    };
    let entry = vfs::locate_globally(task, path)?;
    // The file of a socket outlives it, and is in the way unless somebody still uses it.
    if let Ok(found) = vfs::lookup_globally(task, path, false)
        && let Some(old) = found.host_file()
        && old.host.stat()?.file_type() == libc::S_IFSOCK
    {
        let probe = socket::new(AF_UNIX as u16, (saved.kind | libc::SOCK_NONBLOCK) as u32, 0)?;
        let path_to_old = address(saved, old.host.magic_path().as_bytes())?;
        if Socket(&probe).connect(&path_to_old) == Err(ECONNREFUSED) {
            entry.remove(task, false)?;
        }
    }
    let umask = pal::process::set_umask(!mode & 0o777);
    let bound = unix::bind_path(task, Socket(fd), &entry, before_nul(&saved.name));
    pal::process::set_umask(umask);
    bound.map_err(|error| if error == EEXIST { EADDRINUSE } else { error })
}

pub(super) fn restore_pair(
    task: &Task,
    saved: &schema::Socket,
    peer: Option<&schema::Socket>,
) -> Result<[HostFd; 2]> {
    let ends = socket::new_pair(AF_UNIX as u16, saved.kind as u32, 0)?;
    let sides =
        || [Some(saved), peer].into_iter().enumerate().filter_map(|(at, side)| Some((at, side?)));
    for (at, side) in sides().filter(|(_, side)| !side.name.is_empty()) {
        unix::alias(task, Socket(&ends[at]), &side.name)?;
    }
    for (at, side) in sides() {
        let SocketState::Paired { unread, .. } = &side.state else { return Err(EIO) };
        // The sender's buffer is widened for a queue that was packed more tightly.
        let (sender, size) =
            (Socket(&ends[1 - at]), Socket(&ends[1 - at]).option::<i32>(libc::SO_SNDBUF)? / 2);
        sender.set_own_option(SOL_SOCKET, libc::SO_SNDBUF, (i32::MAX / 2).as_bytes())?;
        for message in unread {
            if sender.send_own(message, None, libc::MSG_DONTWAIT)? < message.len() {
                return Err(ENOBUFS);
            }
        }
        sender.set_own_option(SOL_SOCKET, libc::SO_SNDBUF, size.as_bytes())?;
    }
    for (at, side) in sides() {
        settings::apply(&side.options, &ends[at])?;
        if let SocketState::Paired { is_shut: true, .. } = side.state {
            Socket(&ends[at]).shut_down(libc::SHUT_RD)?;
        }
    }
    Ok(ends)
}

/// A TCP socket whose peer, a listener on the loopback address, has reset the connection.
fn reset_tcp(task: &Task, saved: &schema::Socket) -> Result<HostFd> {
    let loopback = match saved.family {
        AF_INET => [&[0, 0, 127, 0, 0, 1][..], &[0; 8]].concat(),
        AF_INET6 => [&[0; 21][..], &[1], &[0; 4]].concat(),
        _ => return Err(EAFNOSUPPORT),
    };
    let (listener, fd) = (create(saved)?, create(saved)?);
    gateway::bind(&listener, &address(saved, &loopback)?)?;
    Socket(&listener).listen(1)?;
    gateway::connect(
        task,
        gateway::Held::by_nobody(&fd),
        &gateway::own_name(task, Socket(&listener))?,
    )?;
    let accepted = Socket(&listener).accept(None, 0)?;
    Socket(&accepted).set_own_option(SOL_SOCKET, libc::SO_LINGER, [1, 0].as_bytes())?;
    Ok(fd)
}

/// A socket that reads as reset, since its peer was closed with something unread.
fn reset_unix() -> Result<HostFd> {
    let [fd, _peer] = socket::new_pair(AF_UNIX as u16, libc::SOCK_STREAM as u32, 0)?;
    Socket(&fd).send_own(&[0], None, 0).map(|_| fd)
}
