//! The small, plain parts of a process's state. A new field is in the checkpoint by being here.

use core::ops::Range;

use super::credentials::Credentials;
use crate::prelude::*;
use crate::time::usage::Earlier;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub credentials: Credentials,
    pub signal_files: Vec<crate::signal::file::Watch>,
    /// What `PR_SET_PDEATHSIG` asked for, or 0.
    pub parent_death_signal: i32,
    pub personality: u32,
    pub layout: Layout,
    pub keys: crate::encrypted::keys::Overrides,
    pub encrypted_mappings: Vec<crate::encrypted::SharedMapping>,
    /// Not zero in an instance that was restored from a snapshot.
    pub clock_offsets: pal::time::clock::Offsets,
    /// The device and inode of that snapshot.
    pub snapshot_file: (u64, u64),
    pub epoll_registrations: crate::poll::registrations::Registrations,
    pub used: Earlier,
    pub used_by_children: Earlier,
}

impl Attributes {
    /// Resets what a forked child does not inherit.
    pub fn forked(&mut self) {
        self.parent_death_signal = 0;
        (self.used, self.used_by_children) = Default::default();
    }

    /// Resets what does not survive `execve`.
    pub fn executed(&mut self) {
        self.credentials.executed();
        self.personality &= !(libc::READ_IMPLIES_EXEC as u32);
        self.layout = Layout::default();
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
