//! Moving an encrypted file, whose header names its path.

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::file::transfer::Flush;

use super::open::adopt;
use super::stored::{open_as_owner, with_stored};
use crate::base::path::join;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{File, Origin};

/// Both names lie in the mount of `origin`.
pub(super) fn rename(
    task: &Task,
    origin: Origin,
    from: Name<'_>,
    to: Name<'_>,
    flags: u32,
) -> Result<()> {
    while !try_rename(task, origin, from, to, flags)? {}
    Ok(())
}

/// Returns whether the file that it found was still at `from` in its turn.
fn try_rename(
    task: &Task,
    origin: Origin,
    from: Name<'_>,
    to: Name<'_>,
    flags: u32,
) -> Result<bool> {
    let refuse = |what, error| Err(super::refuse_here(what, error));
    let how = OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW);
    let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..how };
    let found = path::open_own_at(from.directory, from.name, how)?;
    let stat = found.stat()?;
    match stat.file_type() {
        _ if flags & !libc::RENAME_NOREPLACE != 0 => return refuse("exchange or whiteout", EINVAL),
        _ if flags != 0 && path::stat_entry(to.directory, to.name).is_ok() => return Err(EEXIST),
        _ if super::is_reserved(from.name) || super::is_reserved(to.name) => return Err(EACCES),
        // No file beneath it would open again. This error makes `mv` and its like copy instead.
        libc::S_IFDIR => return refuse("move of a directory", EXDEV),
        libc::S_IFREG if to.name.ends_with(b"/") => return Err(ENOTDIR),
        libc::S_IFREG => {}
        _ => return from.rename(to, flags).map(|()| true),
    }
    let (host, origin) = (open_as_owner(&found)?, origin.below());
    let name = join(&to.directory.host_name()?, to.name);
    let moved = adopt(task, &host, origin).and_then(|kind| {
        with_stored(task, &File::at(host, origin, kind), |stored, key| {
            if path::stat_entry(from.directory, from.name)?.identity() != stat.identity() {
                return Ok(false);
            }
            stored.unnoticed(Flush::Data, || {
                let (moved, rename) = (stored.named(name), || from.rename(to, flags));
                stored.open(key)?.rebind(&moved.bound_path()?, &moved, rename)?;
                Ok(true)
            })
        })
    });
    moved.map_err(|failure| failure.report(&found, EACCES))
}
