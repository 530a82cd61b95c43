//! What a process shows to the others of its instance, for `/proc`.
//!
//! It stays in the process's own memory, and the registry holds only its address. So showing costs
//! a few stores, and a stopped process can be read like any other. A reader takes no lock and may
//! see anything, so all of it is plain numbers.

use core::ops::Range;
use core::sync::atomic::Ordering::Release;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Attributes, Process, Thread};
use crate::fd::Label;
use crate::prelude::*;
use crate::vfs::Node;

/// Bytes in the memory of the process that shows them.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    #[inline]
    pub fn of<T>(items: &[T]) -> Self {
        let Range { start, end } = items.as_ptr_range();
        Self { start: start as u64, end: end as u64 }
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }
}

impl From<&Range<u64>> for Span {
    #[inline]
    fn from(range: &Range<u64>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

pub(crate) fn address_of<T>(value: &T) -> u64 {
    core::ptr::from_ref(value) as u64
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Exhibit {
    pub code: Span,
    pub data: Span,
    pub arguments: Span,
    pub environment: Span,
    pub auxiliary: Span,
    pub stack_start: u64,
    /// The user and the group.
    pub filesystem_ids: [u32; 2],
    pub groups: Span,
    /// The bounding and ambient capabilities, and whether there are no new privileges.
    pub privileges: [u64; 3],

    /// Where Sedge itself is.
    pub reserved: [Span; 3],
    pub directory: Label,
    pub executable: Label,
    // The rest are the addresses of things that change too often to be copied here.
    /// See [`crate::fd::FdTable::labels`].
    pub fd_labels: u64,

    /// A [`MemoryExhibit`].
    pub memory: u64,
    /// The action of each signal, and the set of those that are pending.
    pub process_signals: [u64; 2],
    /// The first thread's sets of blocked and of pending signals.
    pub thread_signals: [u64; 2],
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct MemoryExhibit {
    pub heap: Span,
    /// The list of the addresses of the pools of trampolines.
    pub pools: Span,
}

impl Process {
    /// Shows a process that has just been built, and does not move again.
    pub fn open_exhibit(&self, first: &Thread) {
        *self.exhibit.lock() = Exhibit {
            reserved: pal::memory::reserved().each_ref().map(Span::from),
            directory: Label::of_node(&self.directory.lock()),
            executable: self
                .executable
                .as_ref()
                .map(|file| Label::of_file(file, false))
                .unwrap_or_default(),
            fd_labels: self.files.labels(),

            memory: self.memory.exhibit(),
            process_signals: self.signals.exhibit(),
            thread_signals: first.signals.exhibit(),
            ..Exhibit::default()
        };
        self.show_attributes(&self.attributes.lock());
        self.member.record.exhibit.store(self.exhibit.data_ptr() as u64, Release);
        pal::process::remote::allow_peeking(self.registry.reaper());
    }

    /// Call it with the lock held, after a change of the layout or the credentials.
    pub fn show_attributes(&self, attributes: &Attributes) {
        let Attributes { layout, credentials, .. } = attributes;
        let mut exhibit = self.exhibit.lock();
        let sets = &credentials.capabilities;
        *exhibit = Exhibit {
            code: (&layout.code).into(),
            data: (&layout.data).into(),
            arguments: (&layout.arguments).into(),
            environment: (&layout.environment).into(),
            auxiliary: Span::of(&layout.auxiliary),
            stack_start: layout.stack_start,
            filesystem_ids: [credentials.uid.filesystem, credentials.gid.filesystem],
            groups: Span::of(&credentials.groups),
            privileges: [sets.bounding, sets.ambient, credentials.no_new_privileges.into()],

            ..*exhibit
        };
    }

    pub fn set_directory(&self, node: Node) {
        let mut directory = self.directory.lock();
        self.exhibit.lock().directory = Label::of_node(&node);
        *directory = node;
        self.directory_changes.fetch_add(1, Release);
    }
}
