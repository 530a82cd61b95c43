//! Sockets in a snapshot. Those whose peer is outside it come back with their connection reset.

mod restore;
mod save;

use alloc::collections::BTreeMap;

use crate::base::prelude::*;
use crate::base::schema::{self, SocketState};
use crate::base::state::{About, Outcome, quoted};
use crate::process::Task;
use crate::vfs::saver::{Description, Dump, Restore, Saved, Saver, save_each};

pub(super) struct Sockets;

impl Saver for Sockets {
    type State = schema::Socket;

    fn save(all: &[&Description], dump: &mut Dump<'_>) -> Outcome<Vec<(Self::State, String)>> {
        let mut saved = save_each(all, |description| {
            let loses_some = save::has_waiting(&description.fd)?;
            let socket = save::save(Task::of(dump.caller), description)?;
            let summary = summary(&socket, loses_some);
            Ok((socket, summary))
        })?;
        save::find_peers(all.iter().copied().zip(saved.iter_mut().map(|(socket, _)| socket)))?;
        Ok(saved)
    }

    fn restore(all: &[Saved<Self::State>], restore: &Restore<'_>) -> Outcome<Vec<HostFd>> {
        let (task, mut peers) = (Task::of(restore.caller), BTreeMap::new());
        let open = |Saved { index, state, .. }: &Saved<Self::State>| {
            if let Some(fd) = peers.remove(index) {
                return Ok(fd);
            }
            let SocketState::Paired { peer, .. } = state.state else {
                return restore::restore(task, state);
            };
            let peer = peer.and_then(|peer| all.binary_search_by_key(&peer, |it| it.index).ok());
            let [own, other] = restore::restore_pair(task, state, peer.map(|at| &all[at].state))?;
            peers.extend(peer.map(|at| (all[at].index, other)));
            Ok(own)
        };
        let fds = all.iter().map(open).collect::<Outcome<Vec<_>>>()?;
        // `SO_REUSEADDR` shares a port only until one listens, so all have been bound first.
        for (fd, Saved { state, .. }) in fds.iter().zip(all) {
            if let SocketState::Listening { backlog } = state.state {
                super::gateway::listen(task, super::gateway::Held::by_nobody(fd), backlog)
                    .about(summary(state, false))?;
            }
        }
        Ok(fds)
    }
}

fn summary(socket: &schema::Socket, loses_some: bool) -> String {
    let name = match (socket.family, &socket.name[..]) {
        (libc::AF_UNIX, name) => quoted(name.strip_suffix(b"\0").unwrap_or(name)),
        (_, [high, low, ..]) => format!("port {}", u16::from_be_bytes([*high, *low])),
        _ => "no address".into(),
    };
    let loss = if loses_some { ", which comes back without what is waiting" } else { "" };
    match &socket.state {
        SocketState::Unconnected | SocketState::Connected(_) => format!("socket, {name}{loss}"),
        SocketState::Listening { .. } => format!("listening socket, {name}{loss}"),
        SocketState::Reset => "connection, which comes back reset".into(),
        SocketState::Paired { unread, .. } => {
            format!("socket pair, {} bytes unread", unread.concat().len())
        }
    }
}

/// A new socket of the same family and type.
fn create(like: &schema::Socket) -> Result<HostFd> {
    pal::socket::new(like.family as u16, like.kind as u32, 0)
}
