//! The small, plain parts of a process's state. A new field is in the checkpoint by being here.

use core::ops::Range;

use crate::prelude::*;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub credentials: Credentials,
    /// The hard `RLIMIT_NOFILE`. The soft one is the fd table's, and the host holds all others.
    pub open_files_hard: u64,
    /// What `PR_SET_PDEATHSIG` asked for, or 0.
    pub parent_death_signal: i32,
    pub personality: u32,
    pub layout: Layout,
    pub epoll_registrations: crate::poll::registrations::Registrations,
}

impl Attributes {
    /// Resets what a forked child does not inherit.
    pub fn forked(&mut self) {
        self.parent_death_signal = 0;
    }

    /// Resets what does not survive `execve`.
    pub fn executed(&mut self) {
        let Credentials { uid, gid, .. } = &mut self.credentials;
        (uid.saved, gid.saved) = (uid.effective, gid.effective);
        self.layout = Layout::default();
    }
}

/// Virtual: they decide what the LibOS allows and reports, and never change the host's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
}

impl Ids {
    pub fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id }
    }
}

impl Credentials {
    pub fn new(uid: Ids, gid: Ids) -> Self {
        Self { uid, gid }
    }

    /// Lets other processes see them.
    pub fn publish(&self, record: &crate::registry::Record) {
        for (ids, shared) in [(self.uid, &record.uids), (self.gid, &record.gids)] {
            for (id, shared) in [ids.real, ids.effective, ids.saved].into_iter().zip(shared) {
                shared.store(id, core::sync::atomic::Ordering::Relaxed);
            }
        }
    }
}

/// Where the loader put things, for `/proc`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub code: Range<u64>,
    pub data: Range<u64>,
    pub stack_start: u64,
    pub arguments: Range<u64>,
    pub environment: Range<u64>,
    pub auxiliary: Vec<[u64; 2]>,
}
