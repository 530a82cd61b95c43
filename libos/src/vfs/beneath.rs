//! Opening a path below a host directory, within the rules of its mount.

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC, RESOLVE_BENEATH};
use sedge_pal::file::path::{self, OpenHow};

use super::links;
use super::walk::{TO_DIRECTORY, has, split_last};
use crate::fd::Kind;
use crate::prelude::*;

/// `links` is the `RESOLVE_*` flag for the links that the host must not follow.
#[inline]
pub(super) fn open_beneath(
    task: &Task,
    directory: &File,
    path: &[u8],
    how: OpenHow,
    links: u64,
) -> Result<File> {
    let config = task.config();
    // A lookup without limits is faster, and here it cannot leave.
    let stays = config.host_follows_no_link(directory.origin.mount(&config.mounts))
        && !links::goes_up(path);
    let mut how = OpenHow { resolve: if stays { 0 } else { RESOLVE_BENEATH | links }, ..how };
    if is_refused_write(task, directory, how) {
        how = check_read_only(&directory.host, path, how)?;
    }
    let host = path::open_at(&directory.host, path, how)?;
    Ok(File { host, kind: Kind::Plain, origin: directory.origin.below() })
}

#[inline]
pub(super) fn is_refused_write(task: &Task, file: &File, how: OpenHow) -> bool {
    how.flags & (libc::O_ACCMODE | O_CREAT | O_TRUNC) as u64 != 0
        && file.origin.mount(&task.config().mounts).is_some_and(|mount| mount.read_only)
}

/// Fails as Linux does on a read-only mount, or says how to open a file that needs no change.
fn check_read_only(directory: &HostFd, path: &[u8], how: OpenHow) -> Result<OpenHow> {
    let probe = |path, flags| path::open_at(directory, path, OpenHow { flags, mode: 0, ..how });
    let no_follow = if has(how, O_CREAT | O_EXCL) { O_NOFOLLOW as u64 } else { 0 };
    match probe(path, O_PATH as u64 | no_follow | how.flags & (O_NOFOLLOW | O_DIRECTORY) as u64) {
        Ok(_) if has(how, O_CREAT | O_EXCL) => Err(EEXIST),
        Ok(existing) => {
            refuse_write(&existing, how)?;
            Ok(OpenHow { flags: how.flags & !(O_CREAT as u64), mode: 0, ..how })
        }
        Err(ENOENT) if has(how, O_CREAT) => match split_last(path).0 {
            [] => Err(EROFS),
            parent => probe(parent, TO_DIRECTORY.flags).and(Err(EROFS)),
        },
        Err(error) => Err(error),
    }
}

/// Devices and FIFOs on a read-only mount can be written all the same.
pub(super) fn refuse_write(file: &HostFd, how: OpenHow) -> Result<()> {
    match file.stat()?.file_type() {
        libc::S_IFREG if how.flags & (libc::O_ACCMODE | O_TRUNC) as u64 != 0 => Err(EROFS),
        libc::S_IFDIR if has(how, libc::O_TMPFILE) => Err(EROFS),
        libc::S_IFDIR => Err(EISDIR),
        _ => Ok(()),
    }
}
