//! A file's type and permissions.

use core::fmt::{self, Formatter};

use super::{Show, Shown};

constants! {
    InodeType: u32 { S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK }
}

/// Permissions, perhaps with a file's type.
#[derive(Clone, Copy)]
pub(crate) struct Mode(pub u32);

impl Show for Mode {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 & libc::S_IFMT != 0 {
            write!(f, "{}|", Shown(&InodeType(self.0 & libc::S_IFMT)))?;
        }
        write!(f, "0{:03o}", self.0 & !libc::S_IFMT)
    }
}
value_arg!(Mode, |register| Mode((register as u16).into()));
