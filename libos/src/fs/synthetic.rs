//! Directories that lead to a mount, where the mount above has none. They hold nothing else.

use super::kernfs::Kernfs;
use crate::base::prelude::*;
use crate::vfs::Mutability;

pub(crate) static SYNTHETIC: Kernfs = Kernfs {
    mutability: Mutability::ReadOnly,
    refusal: EROFS,
    ..Kernfs::new("synthetic", "tmpfs", libc::TMPFS_MAGIC, 3, None)
};
