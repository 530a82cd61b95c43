//! Making, removing and moving the entries of directories.

use super::target::{AtFlags, find};
use crate::base::abi::{Hex, Mode};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::New;

syscalls! { File:
    mkdir(path: PathArg, mode: Mode);
    mkdirat(directory: Fd, path: PathArg, mode: Mode);
    mknod(path: PathArg, mode: Mode, device: Hex);
    mknodat(directory: Fd, path: PathArg, mode: Mode, device: Hex);
    symlink(target: PathArg, path: PathArg);
    symlinkat(target: PathArg, directory: Fd, path: PathArg);
    link(old: PathArg, new: PathArg);
    linkat(old_directory: Fd, old: PathArg, new_directory: Fd, new: PathArg, flags: LinkFlags);
    rmdir(path: PathArg);
    unlink(path: PathArg);
    unlinkat(directory: Fd, path: PathArg, flags: UnlinkFlags);
    rename(old: PathArg, new: PathArg);
    renameat(old_directory: Fd, old: PathArg, new_directory: Fd, new: PathArg);
    renameat2(old_directory: Fd, old: PathArg, new_directory: Fd, new: PathArg, flags: RenameFlags);
}

flags! { LinkFlags: u32 { AT_SYMLINK_FOLLOW, AT_EMPTY_PATH } }
flags! { UnlinkFlags: u32 { AT_REMOVEDIR } }
flags! { RenameFlags: u32 { RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT } }

fn create(task: &Task, directory: Fd, path: PathArg, new: New<'_>) -> Result<()> {
    vfs::locate(task, directory, &path.read()?)?.create(task, new)
}

fn mkdir(task: &Task, path: PathArg, mode: Mode) -> Result<()> {
    mkdirat(task, Fd::AT_FDCWD, path, mode)
}

fn mkdirat(task: &Task, directory: Fd, path: PathArg, mode: Mode) -> Result<()> {
    create(task, directory, path, New::Directory(mode.0))
}

fn mknod(task: &Task, path: PathArg, mode: Mode, device: Hex) -> Result<()> {
    mknodat(task, Fd::AT_FDCWD, path, mode, device)
}

fn mknodat(task: &Task, directory: Fd, path: PathArg, mode: Mode, device: Hex) -> Result<()> {
    match mode.0 & libc::S_IFMT {
        0 | libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK | libc::S_IFCHR | libc::S_IFBLK => {
            create(task, directory, path, New::Node(mode.0, device.0 as u32))
        }
        libc::S_IFDIR => Err(EPERM),
        _ => Err(EINVAL),
    }
}

fn symlink(task: &Task, target: PathArg, path: PathArg) -> Result<()> {
    symlinkat(task, target, Fd::AT_FDCWD, path)
}

fn symlinkat(task: &Task, target: PathArg, directory: Fd, path: PathArg) -> Result<()> {
    match &target.read()?[..] {
        [] => Err(ENOENT),
        target => create(task, directory, path, New::Symlink(target)),
    }
}

fn link(task: &Task, old: PathArg, new: PathArg) -> Result<()> {
    linkat(task, Fd::AT_FDCWD, old, Fd::AT_FDCWD, new, LinkFlags::empty())
}

fn linkat(
    task: &Task,
    old_directory: Fd,
    old: PathArg,
    new_directory: Fd,
    new: PathArg,
    flags: LinkFlags,
) -> Result<()> {
    let mut at = AtFlags::among(flags.known()?.0);
    at.set(AtFlags::AT_SYMLINK_NOFOLLOW, !flags.contains(LinkFlags::AT_SYMLINK_FOLLOW));
    let old = find(task, old_directory, old, at)?;
    create(task, new_directory, new, New::HardLink(&old))
}

fn rmdir(task: &Task, path: PathArg) -> Result<()> {
    unlinkat(task, Fd::AT_FDCWD, path, UnlinkFlags::AT_REMOVEDIR)
}

fn unlink(task: &Task, path: PathArg) -> Result<()> {
    unlinkat(task, Fd::AT_FDCWD, path, UnlinkFlags::empty())
}

fn unlinkat(task: &Task, directory: Fd, path: PathArg, flags: UnlinkFlags) -> Result<()> {
    let wants_directory = flags.known()?.contains(UnlinkFlags::AT_REMOVEDIR);
    let path = path.read()?;
    vfs::locate(task, directory, &path)?.remove(task, wants_directory)
}

fn rename(task: &Task, old: PathArg, new: PathArg) -> Result<()> {
    renameat(task, Fd::AT_FDCWD, old, Fd::AT_FDCWD, new)
}

fn renameat(
    task: &Task,
    old_directory: Fd,
    old: PathArg,
    new_directory: Fd,
    new: PathArg,
) -> Result<()> {
    renameat2(task, old_directory, old, new_directory, new, RenameFlags::empty())
}

fn renameat2(
    task: &Task,
    old_directory: Fd,
    old: PathArg,
    new_directory: Fd,
    new: PathArg,
    flags: RenameFlags,
) -> Result<()> {
    if flags.known()?.contains(RenameFlags::RENAME_EXCHANGE)
        && flags != RenameFlags::RENAME_EXCHANGE
    {
        return Err(EINVAL);
    }
    let old_path = old.read()?;
    let old = vfs::locate(task, old_directory, &old_path)?;
    let new_path = new.read()?;
    old.rename(task, &vfs::locate(task, new_directory, &new_path)?, flags.0)
}
