//! What another process needs in order to name and reach one of this process's files.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::dentry::{Dentry, Handle};
use super::file::{File, Location, Operations};
use super::origin::{Origin, VirtualPath};
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::span::Span;
use crate::base::state::encode;

/// All zero stands for no file. It is valid for as long as the file that it was made from lives.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Label {
    origin: u64,
    /// The file's kind with its state, or an encoded [`VirtualPath`].
    pub description: Span,
    host_fd: i32,
    flags: u32,
}

const IS_SET: u32 = 1;
const CLOSES_ON_EXEC: u32 = 2;
/// It tells of the file behind the open one.
const IS_BEHIND: u32 = 4;
const IS_VIRTUAL: u32 = 8;

impl Label {
    #[inline]
    pub fn of_file(mut file: &File, close_on_exec: bool) -> Self {
        let mut flags = if close_on_exec { IS_SET | CLOSES_ON_EXEC } else { IS_SET };
        if !file.is_plain()
            && let Location::Behind(stored) = file.operations().location()
        {
            (file, flags) = (stored, flags | IS_BEHIND);
        }
        let description = Span::of(&file.operations.description);
        Self { origin: file.origin.pack(), description, host_fd: file.host.number(), flags }
    }

    /// The bytes that [`Self::of_dentry`] needs, and that must outlive its label.
    pub(super) fn describe(dentry: &Dentry) -> Vec<u8> {
        dentry.virtual_path().map(encode).unwrap_or_default()
    }

    pub(super) fn of_dentry(dentry: &Dentry, description: &[u8]) -> Self {
        let (description, flags) = (Span::of(description), IS_SET | IS_VIRTUAL);
        match &dentry.0 {
            Handle::Host(file) => Self::of_file(file, false),
            Handle::Virtual(path) => {
                Self { origin: path.origin.pack(), description, host_fd: -1, flags }
            }
        }
    }

    pub fn is_set(&self) -> bool {
        self.flags & IS_SET != 0
    }

    pub fn closes_on_exec(&self) -> bool {
        self.flags & CLOSES_ON_EXEC != 0
    }

    pub fn host_fd(&self) -> i32 {
        self.host_fd
    }

    pub fn origin(&self) -> Origin {
        Origin::unpack(self.origin)
    }

    /// The place that it stands for, given the bytes of its description and a way to its host fd.
    pub fn dentry(
        &self,
        description: &[u8],
        host: impl FnOnce() -> Result<HostFd>,
    ) -> Result<Dentry> {
        match self.flags & (IS_SET | IS_VIRTUAL) {
            IS_SET => self.with_kind(description, host()?).map(Dentry::from),
            _ => postcard::from_bytes::<VirtualPath>(description).map(Dentry::from).or(Err(ENOENT)),
        }
    }

    /// The open file that it stands for, given a duplicate of its host fd.
    pub fn file(&self, description: &[u8], host: HostFd) -> Result<File> {
        if self.flags & IS_BEHIND != 0 {
            return Err(unsupported(format_args!("kind of fd in pidfd_getfd"), EOPNOTSUPP));
        }
        self.with_kind(description, host).or(Err(EBADF))
    }

    /// The description is stale if the other process has just closed the file.
    fn with_kind(&self, description: &[u8], host: HostFd) -> Result<File> {
        let operations = Operations::from_description(description).ok_or(ENOENT)?;
        Ok(File { host, origin: self.origin(), operations })
    }
}

/// A place for a label, with the same layout.
#[derive(Default)]
#[repr(transparent)]
pub(super) struct LabelCell([AtomicU64; 4]);

impl LabelCell {
    #[inline]
    pub fn set(&self, label: Label) {
        let words: [u64; 4] = transmute!(label);
        self.0.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
    }
}
