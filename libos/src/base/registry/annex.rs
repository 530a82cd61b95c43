//! What the registry has for a process only once a guest has changed its ids or its limits, traced
//! a thread or shared a table. It lies apart from the records, so that other guests never touch its pages.

use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::FromBytes;

use super::record::Member;
use super::tracees::Job;
use super::{DEPARTED, Registry};
use crate::base::credentials::Credentials;
use crate::base::prelude::*;

/// What a process does to a Unix socket, which then tells its user and group to the other end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Sender,
    Connector,
    Listener,
    PairMaker,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Sender, Self::Connector, Self::Listener, Self::PairMaker];

    /// Linux names a message's sender by its real ids, and a peer by its effective ones.
    pub fn ids_of(self, Credentials { uid, gid, .. }: &Credentials) -> (u32, u32) {
        if self == Self::Sender { (uid.real, gid.real) } else { (uid.effective, gid.effective) }
    }
}

/// The ids with which a process last acted in each role. With none, they were the instance's first.
#[derive(FromBytes)]
#[repr(transparent)]
pub(super) struct Roles([AtomicU64; Role::ALL.len()]);

/// The words are inverted, so that zero is the id -1, which nobody has.
impl Roles {
    pub fn get(&self, role: Role) -> Option<(u32, u32)> {
        let both = !self.0[role as usize].load(SeqCst);
        (both != u64::MAX).then_some(((both >> 32) as u32, both as u32))
    }

    pub fn set(&self, role: Role, ids: Option<(u32, u32)>) {
        if self.get(role) != ids {
            let word = ids.map_or(0, |(uid, gid)| !(u64::from(uid) << 32 | u64::from(gid)));
            self.0[role as usize].store(word, SeqCst);
        }
    }
}

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Annex {
    pub(super) roles: Roles,
    /// Each counts only if its record's `own_limits` says so.
    pub hard_limits: [AtomicU64; libc::RLIMIT_RTTIME as usize + 1],
    pub soft_thread_limit: AtomicU64,
    pub soft_stack_limit: AtomicU64,
    pub job: Job,
    /// By [`Table`]: a number that all the processes have which share it, or 0.
    shares: [AtomicU32; Table::ALL.len()],
}

/// What `clone` can have processes share, besides memory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Table {
    Files,
    Fs,
    Actions,
}

impl Table {
    pub const ALL: [Self; 3] = [Self::Files, Self::Fs, Self::Actions];
}

sedge_pal::shareable!(Roles { 0 });
sedge_pal::shareable!(Annex {
    roles,
    hard_limits,
    soft_thread_limit,
    soft_stack_limit,
    job,
    shares
});

impl Registry {
    pub(crate) fn thread_info_address(&self, tid: Pid) -> Option<u64> {
        Some(self.thread_infos.get(tid as usize)?.load(Acquire))
    }

    pub(crate) fn set_thread_info_address(&self, tid: Pid, address: u64) {
        self.thread_infos.get(tid as usize).inspect(|word| word.store(address, Release));
    }

    #[inline]
    pub(crate) fn has_other_ids(&self) -> bool {
        self.has_other_ids.load(SeqCst) != 0
    }

    pub(crate) fn note_other_ids(&self) {
        self.has_other_ids.store(1, SeqCst);
    }

    pub(crate) fn annex(&self, process: &Member) -> &Annex {
        &self.annexes[process.index]
    }

    #[inline]
    pub(super) fn clear_annex(&self, index: usize) {
        if self.has_traced() {
            self.annexes[index].job.reset();
        }
        if self.has_shared.load(SeqCst) != 0 {
            self.annexes[index].shares.iter().for_each(|share| share.store(0, SeqCst));
        }
    }

    /// The number of those with whom the process shares `table`, or 0.
    pub(crate) fn share(&self, process: &Member, table: Table) -> u32 {
        let is_used = self.has_shared.load(SeqCst) != 0;
        if is_used { self.annex(process).shares[table as usize].load(SeqCst) } else { 0 }
    }

    pub(crate) fn set_share(&self, process: &Member, table: Table, share: u32) {
        self.has_shared.store(1, SeqCst);
        self.annex(process).shares[table as usize].store(share, SeqCst);
    }

    /// The user and group as which a process last acted so, unless those were the instance's first.
    pub(crate) fn role(&self, process: &Member, role: Role) -> Option<(u32, u32)> {
        self.annex(process).roles.get(role)
    }

    pub(crate) fn set_role(&self, process: &Member, role: Role, ids: Option<(u32, u32)>) {
        self.annex(process).roles.set(role, ids);
    }

    /// Like [`Self::role`], for a process that was reaped lately.
    pub(crate) fn departed_role(&self, pid: Pid, role: Role) -> Option<(u32, u32)> {
        self.departed_roles[pid as usize % DEPARTED].get(role)
    }

    pub(super) fn note_departure(&self, index: usize, (pid, host): (Pid, HostPid)) {
        if self.has_other_ids() {
            let (from, to) =
                (&self.annexes[index].roles, &self.departed_roles[pid as usize % DEPARTED]);
            Role::ALL.into_iter().for_each(|role| to.set(role, from.get(role)));
        }
        self.departed[host.raw() as usize % DEPARTED].set((pid, host));
    }
}
