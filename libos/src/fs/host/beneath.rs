//! Opening a path below a host directory, within the rules of its mount.

use libc::{O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_TRUNC, RESOLVE_BENEATH};
use sedge_pal::file::path::{self, OpenHow};

use crate::base::config::Config;
use crate::base::path::{goes_up, split_last};
use crate::base::prelude::*;
use crate::vfs::{File, TO_DIRECTORY, has, read_only};

/// `links` is the `RESOLVE_*` flag for the links that the host must not follow.
#[inline]
pub(super) fn open_beneath(
    config: &Config,
    directory: &File,
    path: &[u8],
    how: OpenHow,
    links: u64,
) -> Result<File> {
    // A lookup without limits is faster, and here it cannot leave.
    let stays = config.host_follows_no_link(directory.origin.spec(config)) && !goes_up(path);
    let mut how = OpenHow { resolve: if stays { 0 } else { RESOLVE_BENEATH | links }, ..how };
    if is_refused_write(config, directory, how) {
        how = check_read_only(&directory.host, path, how)?;
    }
    let host = path::open_at(&directory.host, path, how)?;
    Ok(super::opened(host, directory.origin.below(), path))
}

#[inline]
pub(super) fn is_refused_write(config: &Config, file: &File, how: OpenHow) -> bool {
    how.flags & (libc::O_ACCMODE | O_CREAT | O_TRUNC) as u64 != 0
        && file.origin.spec(config).is_some_and(|mount| mount.read_only)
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
            [] => Err(read_only()),
            parent => probe(parent, TO_DIRECTORY.flags).and_then(|_| Err(read_only())),
        },
        Err(error) => Err(error),
    }
}

/// Devices and FIFOs on a read-only mount can be written all the same.
pub(super) fn refuse_write(file: &HostFd, how: OpenHow) -> Result<()> {
    match file.stat()?.file_type() {
        libc::S_IFREG if how.flags & (libc::O_ACCMODE | O_TRUNC) as u64 != 0 => Err(read_only()),
        libc::S_IFDIR if has(how, libc::O_TMPFILE) => Err(read_only()),
        libc::S_IFDIR => Err(EISDIR),
        _ => Ok(()),
    }
}
