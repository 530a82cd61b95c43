//! Asking whether a file may be read, written or executed.

use sedge_pal::fd::Stat;

use super::status::stat_path;
use super::target::{AtFlags, is_read_only, resolve};
use crate::config::MountSource;
use crate::prelude::*;
use crate::vfs::Node;

syscalls! { File:
    access(path: PathArg, mode: Access);
    faccessat(directory: Fd, path: PathArg, mode: Access);
    faccessat2(directory: Fd, path: PathArg, mode: Access, flags: AccessFlags);
}

flags! { Access: u32, zero = "F_OK" { R_OK, W_OK, X_OK } }
flags! { AccessFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EACCESS, AT_EMPTY_PATH } }

/// Whether the guest may execute what it puts there, even if the host's mount is `noexec`.
pub(super) fn is_in_tmpfs(task: &Task, file: &File) -> bool {
    let mount = file.origin.mount(&task.config().mounts);
    mount.is_some_and(|mount| matches!(mount.source, MountSource::Tmpfs(_)))
}

/// Whether the guest has the `R_OK`, `W_OK` and `X_OK` rights in `mode`.
pub(crate) fn check(task: &Task, file: &File, mode: u32) -> Result<()> {
    match file.host.check_access(mode) {
        // The host's user owns all that lies there.
        Err(EACCES)
            if mode & Access::X_OK.0 != 0
                && is_in_tmpfs(task, file)
                && file.host.stat()?.mode & libc::S_IXUSR != 0 =>
        {
            file.host.check_access(mode & !Access::X_OK.0)
        }
        result => result,
    }
}

fn access(task: &Task, path: PathArg, mode: Access) -> Result<()> {
    faccessat(task, Fd::AT_FDCWD, path, mode)
}

fn faccessat(task: &Task, directory: Fd, path: PathArg, mode: Access) -> Result<()> {
    faccessat2(task, directory, path, mode, AccessFlags::empty())
}

/// The host knows one identity for all of a guest's, so `AT_EACCESS` gives the same answer.
fn faccessat2(
    task: &Task,
    directory: Fd,
    path: PathArg,
    mode: Access,
    flags: AccessFlags,
) -> Result<()> {
    let (mode, at) = (mode.known()?, AtFlags::among(flags.known()?.0));
    let path = path.read()?;
    if mode.is_empty() {
        return stat_path(task, directory, &path, at, &mut Stat::default());
    }
    let node = resolve(task, directory, &path, at)?;
    match &node {
        Node::Host(file) => check(task, file, mode.0)?,
        Node::Pseudo(node) => {
            let stat = node.stat(task)?;
            let user = task.process.attributes.lock().credentials.uid.effective;
            let granted = if user == stat.uid || user == 0 { stat.mode >> 6 } else { stat.mode };
            if mode.0 & !granted != 0 {
                return Err(EACCES);
            }
        }
    }
    let is_stored =
        |stat: Stat| matches!(stat.file_type(), libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK);
    if mode.contains(Access::W_OK) && is_read_only(task, &node) && is_stored(node.stat(task)?) {
        return Err(EROFS);
    }
    Ok(())
}
