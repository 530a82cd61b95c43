//! `ETXTBSY` for one who would write to a running program. The host knows only that Sedge runs.

use libc::{O_ACCMODE, O_CREAT, O_DIRECTORY, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY};
use sedge_pal::file::path::{self, OpenHow};

use super::context::Context;
use super::dentry::Dentry;
use super::filesystem::has;
use super::owners::is_in_overlay;
use crate::base::prelude::*;
use crate::base::registry::Registry;

/// Whether `how` may change a regular file that exists.
#[inline(always)]
pub(super) fn writes(how: OpenHow) -> bool {
    (matches!(how.flags as i32 & O_ACCMODE, O_WRONLY | O_RDWR) || has(how, O_TRUNC))
        && !has(how, O_CREAT | O_EXCL)
        && !has(how, O_DIRECTORY)
}

#[inline(always)]
pub(super) fn is_among_programs(registry: &Registry, place: &Dentry) -> bool {
    place.origin().mount.is_some_and(|mount| registry.may_have_programs_in(mount))
}

/// Rules out most paths with one host call. A link on the way is left for the walk to meet.
pub(super) fn may_lead_to_program(
    task: &impl Context,
    registry: &'static Registry,
    directory: &Dentry,
    path: &[u8],
) -> bool {
    let directory = directory.host_file().filter(|it| task.mounts().is_transparent(it.origin));
    match directory.map(|directory| path::stat_entry(&directory.host, path)) {
        Some(Ok(stat)) => stat.file_type() == libc::S_IFLNK || registry.is_running(stat.identity()),
        Some(Err(ENOENT)) => false,
        _ => true,
    }
}

/// Linux's `get_write_access`. The programs in an overlay's lower tree do not mark its mount, since
/// a write to such a file is slow anyway.
pub(crate) fn check_write(
    task: &impl Context,
    registry: &'static Registry,
    file: &Dentry,
) -> Result<()> {
    let may_run = is_among_programs(registry, file) || is_in_overlay(task.config(), file.origin());
    if may_run && file.stat(task).is_ok_and(|stat| registry.is_running(stat.identity())) {
        file.permission(task, libc::W_OK as u32)?;
        return Err(ETXTBSY.because("a process is running it"));
    }
    Ok(())
}
