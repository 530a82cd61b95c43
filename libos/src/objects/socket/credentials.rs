//! The process and user at the other end of a Unix socket.
//!
//! The host tells which process that is. The registry has the ids with which that process last
//! acted in each [`Role`].

use sedge_pal::broker::{self, Duties};
use sedge_pal::socket::{Socket, is_datagram};

use super::address::{self, Family};
use super::unix;
use crate::base::config::UNMAPPED_ID;
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::registry::{Member, Role};
use crate::process::Task;

abi_struct! {
    /// Linux's `struct ucred`.
    Identity { pid: Pid, uid: u32, gid: u32 }
}

/// Runs a call that makes the caller the peer of some socket. The other end may ask at once, so the
/// ids are noted first, and taken back if the call fails.
#[inline]
pub(super) fn act_as<T>(
    task: &Task,
    role: Role,
    socket: Socket<'_>,
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let (registry, process) = (task.registry(), task.member());
    if !registry.has_other_ids() {
        return call();
    }
    let (old, new) = (registry.role(&process, role), Some(role.ids_of(&task.credentials())));
    let has_peers = || {
        socket.option(libc::SO_DOMAIN) == Ok(Family::AF_UNIX)
            && socket.option(libc::SO_TYPE).is_ok_and(|kind| !is_datagram(kind))
    };
    if old == new || !has_peers() {
        return call();
    }
    registry.set_role(&process, role, new);
    call().inspect_err(|_| registry.set_role(&process, role, old))
}

/// The caller is about to send, as itself or as whom it claims to be.
#[inline]
pub(super) fn note_sender(task: &Task, claim: Option<Identity>) {
    if task.registry().has_other_ids() {
        let own = Role::Sender.ids_of(&task.credentials());
        task.note_role(Role::Sender, claim.map_or(own, |claim| (claim.uid, claim.gid)));
    }
}

/// How the peer came to be one. An accepted socket has its listener's name.
fn role_of_peer(task: &Task, socket: Socket<'_>, peer: Identity) -> Result<Role> {
    let is_named = |address| !unix::guest_name(task, address::split(&address).1).is_empty();
    if socket.option::<i32>(libc::SO_ACCEPTCONN)? != 0 {
        return Ok(Role::Listener);
    }
    let has_connected = |peer| task.registry().role(&peer, Role::Connector).is_some();
    Ok(match (is_named(socket.name()?), socket.peer_name().is_ok_and(is_named)) {
        (false, false) => Role::PairMaker,
        (false, true) => Role::Listener,
        (true, true) if !peer.process(task).is_none_or(has_connected) => Role::Listener,
        (true, _) => Role::Connector,
    })
}

/// `SO_PEERCRED`.
pub(super) fn peer(task: &Task, socket: Socket<'_>) -> Result<Identity> {
    let host = socket.option::<Identity>(libc::SO_PEERCRED)?;
    let has_roles = host.pid != 0 && task.registry().has_other_ids();
    Ok(host.for_guest(
        task,
        if has_roles { role_of_peer(task, socket, host)? } else { Role::Connector },
    ))
}

/// `SO_PEERGROUPS`, if the peer is a living process of the instance.
pub(super) fn peer_groups(task: &Task, socket: Socket<'_>) -> Result<Option<Vec<u32>>> {
    let peer = socket.option::<Identity>(libc::SO_PEERCRED)?.process(task);
    Ok(peer.map(|peer| task.groups_of(&peer, peer.pid)))
}

impl Identity {
    fn process(self, task: &Task) -> Option<Member> {
        let (registry, host) = (task.registry(), HostPid::from_raw(self.pid));
        // The broker connects through a process that ends at once.
        let brokered = || {
            let process = registry.process(registry.departed_pid(host)).ok();
            process.filter(|_| broker::has(Duties::CONNECT))
        };
        registry.by_host(host).or_else(brokered)
    }

    /// Translates what the host reports. A process outside the instance has pid 0.
    pub(crate) fn for_guest(self, task: &Task, role: Role) -> Self {
        // A message that was sent before anyone asked for its sender has none.
        if matches!(role, Role::Sender)
            && (self.pid, self.uid, self.gid) == (0, UNMAPPED_ID, UNMAPPED_ID)
        {
            return self;
        }
        let (registry, config) = (task.registry(), task.config());
        let process = self.process(task);
        let pid = process.map_or(registry.departed_pid(HostPid::from_raw(self.pid)), |it| it.pid);
        let ids = match process {
            _ if pid == 0 || !registry.has_other_ids() => None,
            Some(process) => registry.role(&process, role),
            None => registry.departed_role(pid, role),
        };
        let (uid, gid) = ids.unwrap_or((config.guest_uid(self.uid), config.guest_gid(self.gid)));
        Self { pid, uid, gid }
    }

    /// Checks what the guest claims to be, and gives what the host knows it as.
    pub(crate) fn for_host(self, task: &Task) -> Result<Self> {
        if self.uid == u32::MAX || self.gid == u32::MAX {
            return Err(EINVAL);
        }
        let (own, config) = (task.credentials(), task.config());
        if self.pid != task.pid()
            || !(own.uid.holds(self.uid) || own.can(Capability::CAP_SETUID))
            || !(own.gid.holds(self.gid) || own.can(Capability::CAP_SETGID))
        {
            return Err(EPERM);
        }
        if (self.uid, self.gid) != (config.uid, config.gid) {
            task.registry().note_other_ids();
        }
        Ok(Self { pid: task.member().host.raw(), uid: config.host_uid, gid: config.host_gid })
    }
}
