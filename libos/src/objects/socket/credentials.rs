//! The process and user at the other end of a Unix socket.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::broker::{self, Duties};

use crate::base::prelude::*;
use crate::process::Task;

abi_struct! {
    /// Linux's `struct ucred`.
    Identity { pid: Pid, uid: u32, gid: u32 }
}

/// Linux names a message's sender by its real ids, and a connection's peer by its effective ones.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Sender = 0,
    Peer = 1,
}

impl Identity {
    /// Translates what the host reports. A process outside the instance has pid 0.
    pub(crate) fn for_guest(self, task: &Task, role: Role) -> Self {
        let (registry, host) = (task.registry(), HostPid::from_raw(self.pid));
        let departed = registry.departed_pid(host);
        // The broker connects through a process that ends at once.
        let brokered = || registry.process(departed).ok().filter(|_| broker::has(Duties::CONNECT));
        match registry.by_host(host).or_else(brokered) {
            Some(member) => Self {
                pid: member.pid,
                uid: member.record.uids[role as usize].load(Relaxed),
                gid: member.record.gids[role as usize].load(Relaxed),
            },
            None => Self {
                pid: departed,
                uid: task.config().guest_uid(self.uid),
                gid: task.config().guest_gid(self.gid),
            },
        }
    }

    /// Translates what the guest claims to be. It may claim only to be itself.
    pub(crate) fn for_host(self, task: &Task) -> Result<Self> {
        if self.uid == u32::MAX || self.gid == u32::MAX {
            return Err(EINVAL);
        }
        let (uid, gid) = task.with_credentials(|own| (own.uid, own.gid));
        if self.pid != task.pid() || !uid.holds(self.uid) || !gid.holds(self.gid) {
            return Err(EPERM);
        }
        Ok(Self {
            pid: task.member().host.raw(),
            uid: task.config().host_uid,
            gid: task.config().host_gid,
        })
    }
}
