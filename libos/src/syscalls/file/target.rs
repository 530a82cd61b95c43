//! Finding the file that a call is about.

use crate::base::abi::Path;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Dentry, File};

flags! {
    /// How a path is resolved.
    AtFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH }
}

impl AtFlags {
    pub const FOLLOW: Self = Self(0);

    /// The part of a call's flag word that says how its path is resolved.
    #[inline]
    pub fn among(flags: u32) -> Self {
        Self::from_bits_truncate(flags)
    }

    #[inline]
    pub fn follows(self) -> bool {
        !self.contains(Self::AT_SYMLINK_NOFOLLOW)
    }

    /// Reads a path of one of the calls that take null for an empty one.
    #[inline(always)]
    pub fn read_nullable(self, path: PathArg, room: &mut Path) -> Result<&[u8]> {
        if path.0.is_null() && self.contains(Self::AT_EMPTY_PATH) {
            return Ok(b"");
        }
        path.read_into(room).map(|()| &room[..])
    }
}

#[inline]
pub(crate) fn resolve(task: &Task, directory: Fd, path: &[u8], flags: AtFlags) -> Result<Dentry> {
    match path {
        [] if flags.contains(AtFlags::AT_EMPTY_PATH) => vfs::start(task, directory),
        _ => vfs::lookup(task, directory, path, flags.follows()),
    }
}

pub(crate) fn find(task: &Task, directory: Fd, path: PathArg, flags: AtFlags) -> Result<Dentry> {
    resolve(task, directory, &path.read()?, flags.known()?)
}

/// The file behind `fd`, which must be open for more than `O_PATH`.
pub(crate) fn opened(task: &Task, fd: Fd) -> Result<Arc<File>> {
    let file = task.file(fd)?;
    if file.is_path()? { Err(EBADF.because("the fd is open with O_PATH")) } else { Ok(file) }
}
