//! Opening a path for reading in one host call, without a walk.

use libc::{O_ACCMODE, O_CREAT, O_TRUNC, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV};
use sedge_pal::file::path::{self, OpenHow};

use super::context::{Context, Place};
use super::dentry::Dentry;
use super::fast_lookup::FastLookup;
use super::file::File;
use crate::base::accessor::Accessor;
use crate::base::ownership::Uses;
use crate::base::path::split_last;
use crate::base::prelude::*;

pub(super) enum Attempt {
    Done(Result<File>),
    /// The host has met a link, the edge of its mount, or a mode that may not bind the guest.
    Declined,
    NotMade,
}

#[inline(always)]
fn applies(task: &impl Context, how: OpenHow) -> bool {
    how.flags & (O_ACCMODE | O_CREAT | O_TRUNC) as u64 | how.resolve == 0
        && Accessor::restricted(task).is_none()
}

/// For a path that passes no link and stays below its last anchor.
#[inline(always)]
pub(super) fn descend(task: &impl Context, directory: Fd, path: &[u8], how: OpenHow) -> Attempt {
    if applies(task, how)
        && let Some(fast) = FastLookup::find(task, directory, path)
        && let (directory, rest) = fast.parts()
        && task.config().host_follows_no_link(directory.origin().spec(task.config()))
    {
        return open(task, directory, rest, how);
    }
    Attempt::NotMade
}

/// For a path that goes up from the working directory. The host stops it at the mount's root.
#[inline(never)]
pub(super) fn climb(task: &impl Context, from: &Place, path: &[u8], how: OpenHow) -> Attempt {
    let is_sure = applies(task, how)
        && !task.ownership().has(Uses::CHROOT)
        && !matches!(split_last(path).1, b"" | b"." | b"..")
        && !path.ends_with(b"/")
        && matches!(from, Place::WorkingDirectory(it) if it.is_fenced(task.mounts()));
    let how = OpenHow { resolve: RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS, ..how };
    if is_sure { open(task, from, path, how) } else { Attempt::NotMade }
}

#[inline(always)]
fn open(task: &impl Context, directory: &Dentry, path: &[u8], how: OpenHow) -> Attempt {
    let (Some(file), Some(adopt)) =
        (directory.host_file(), task.mounts().filesystem(directory).adopter())
    else {
        return Attempt::NotMade;
    };
    match path::open_at_inlined(&file.host, path, how) {
        Ok(host) => Attempt::Done(adopt(task, host, file.origin.below(), path, how)),
        Err(ELOOP | EXDEV | EACCES) => Attempt::Declined,
        Err(error) => Attempt::Done(Err(error)),
    }
}
