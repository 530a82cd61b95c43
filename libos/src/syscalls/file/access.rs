//! Asking whether a file may be read, written or executed.

use sedge_pal::fd::Stat;

use super::status::stat_path;
use super::target::{AtFlags, resolve};
use crate::base::accessor::Accessor;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::{lookup_as, read_only};

syscalls! { File:
    access(path: PathArg, mode: Access);
    faccessat(directory: Fd, path: PathArg, mode: Access);
    faccessat2(directory: Fd, path: PathArg, mode: Access, flags: AccessFlags);
}

flags! { Access: u32, zero = "F_OK" { R_OK, W_OK, X_OK } }
flags! { AccessFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EACCESS, AT_EMPTY_PATH } }

fn access(task: &Task, path: PathArg, mode: Access) -> Result<()> {
    faccessat(task, Fd::AT_FDCWD, path, mode)
}

fn faccessat(task: &Task, directory: Fd, path: PathArg, mode: Access) -> Result<()> {
    faccessat2(task, directory, path, mode, AccessFlags::empty())
}

fn faccessat2(
    task: &Task,
    directory: Fd,
    path: PathArg,
    mode: Access,
    flags: AccessFlags,
) -> Result<()> {
    let (mode, at) = (mode.known()?, AtFlags::among(flags.known()?.0));
    let path = path.read()?;
    let dentry =
        match Accessor::for_access(task).filter(|_| !flags.contains(AccessFlags::AT_EACCESS)) {
            None if mode.is_empty() => {
                return stat_path(task, directory, &path, at, &mut Stat::default());
            }
            None => {
                let dentry = resolve(task, directory, &path, at)?;
                dentry.permission(task, mode.0).map(|()| dentry)?
            }
            Some(real) => {
                let dentry = match path.is_empty() {
                    true => resolve(task, directory, &path, at)?,
                    false => lookup_as(task, real, (directory, &path), at.follows())?,
                };
                dentry.permission_of(task, real, mode.0).map(|()| dentry)?
            }
        };
    let is_stored =
        |stat: Stat| matches!(stat.file_type(), libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK);
    if mode.contains(Access::W_OK) && dentry.is_read_only(task) && is_stored(dentry.stat(task)?) {
        return Err(read_only());
    }
    Ok(())
}
