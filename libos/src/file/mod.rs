//! The calls on files, directories and pipes.

pub(crate) mod access;
pub(crate) mod aio;
mod buffers;
pub(crate) mod descriptors;
pub(crate) mod entries;
pub(crate) mod fcntl;
pub(crate) mod filesystem;
pub(crate) mod inotify;
pub(crate) mod io;
pub(crate) mod ioctl;
pub(crate) mod listing;
pub(crate) mod locks;
pub(crate) mod metadata;
pub(crate) mod open;
pub(crate) mod owner;
pub(crate) mod pipe;
mod relay;
mod selected;
pub(crate) mod status;
pub(crate) mod storage;
mod target;
mod terminal;
pub(crate) mod working_directory;
pub(crate) mod xattr;

use core::fmt::{self, Formatter};

pub(crate) use buffers::Buffers;

use crate::abi::{Show, Shown};

constants! {
    FileType: u32 { S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK }
}

/// Permissions, perhaps with a file's type.
#[derive(Clone, Copy)]
pub(crate) struct Mode(pub u32);

impl Show for Mode {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 & libc::S_IFMT != 0 {
            write!(f, "{}|", Shown(&FileType(self.0 & libc::S_IFMT)))?;
        }
        write!(f, "0{:03o}", self.0 & !libc::S_IFMT)
    }
}
value_arg!(Mode, |register| Mode((register as u16).into()));
