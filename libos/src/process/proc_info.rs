//! What a process shows to the others of its instance, for `/proc`.
//!
//! It stays in the process's own memory, and the registry holds only its address. So showing costs
//! a few stores, and a stopped process can be read like any other. A reader takes no lock and may
//! see anything, so all of it is plain numbers.

use zerocopy::{FromBytes, IntoBytes};

use super::attributes::Attributes;
use crate::base::span::Span;
use crate::vfs::Label;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct ProcInfo {
    pub code: Span,
    pub data: Span,
    pub arguments: Span,
    pub environment: Span,
    pub auxiliary: Span,
    pub stack_start: u64,
    pub personality: u32,
    pub login_uid: u32,

    /// See [`sedge_pal::memory::reserved`].
    pub reserved: [Span; 3],
    pub executable: Label,
    // The rest are the addresses of things that change too often to be copied here.
    /// A [`MemoryInfo`].
    pub memory: u64,
    /// The action of each signal, and the set of those that are pending.
    pub process_signals: [u64; 2],
    /// A [`ThreadInfo`].
    pub first_thread: u64,
}

/// What a thread shows, in the same way.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct ThreadInfo {
    pub seccomp_mode: u32,
    pub seccomp_filters: u32,
    // The rest are addresses.
    pub credentials: u64,
    /// Its sets of blocked and of pending signals.
    pub signals: [u64; 2],
    /// See [`crate::vfs::FdTable::labels`].
    pub fd_labels: u64,
    /// See [`crate::vfs::FsContext::labels`].
    pub directory_labels: u64,
    pub registers: u64,
    /// The word that holds the address of its robust list.
    pub robust_list: u64,
}

impl ProcInfo {
    /// An address on the stack that the host gave Sedge. A forked child does not have that stack.
    pub fn host_stack(&self) -> u64 {
        self.reserved[2].start.wrapping_add(sedge_pal::memory::STACK_ROOM)
    }

    /// It points into `attributes`, and so must follow each change of what it shows.
    pub(super) fn update(
        &mut self,
        Attributes { layout, personality, login_uid, .. }: &Attributes,
    ) {
        *self = Self {
            code: (&layout.code).into(),
            data: (&layout.data).into(),
            arguments: (&layout.arguments).into(),
            environment: (&layout.environment).into(),
            auxiliary: Span::of(&layout.auxiliary),
            stack_start: layout.stack_start,
            personality: *personality,
            login_uid: login_uid.unwrap_or(u32::MAX),
            ..*self
        };
    }
}
