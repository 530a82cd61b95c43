//! Making, removing and moving the entries of directories.

use sedge_pal::file::directory::Name;
use sedge_pal::file::path;

use super::Mode;
use super::target::{AtFlags, find, is_lent, is_read_only};
use crate::abi::Hex;
use crate::prelude::*;
use crate::vfs::guard::{self, New};
use crate::vfs::{self, Entry, Node};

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

/// The name without its trailing slashes.
fn bare<'a>(entry: &Entry<'a>) -> &'a [u8] {
    entry.name.split(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Whether it is the root, `.` or `..`.
fn is_special(entry: &Entry<'_>) -> bool {
    matches!(bare(entry), b"" | b"." | b"..")
}

fn check_exists(task: &Task, entry: &Entry<'_>) -> Result<()> {
    match &entry.directory {
        _ if entry.anchor.is_some() => Ok(()),
        Node::Host(directory) => path::stat_entry(&directory.host, bare(entry)).map(drop),
        Node::Pseudo(directory) => directory.child(task, bare(entry), false).map(drop),
    }
}

/// The entry on the host, if the guest may change its directory.
fn on_host<'a>(task: &Task, entry: &'a Entry<'_>) -> Result<Name<'a>> {
    match &entry.directory {
        Node::Host(directory)
            if !is_lent(task, directory.origin) && !is_read_only(task, &entry.directory) =>
        {
            Ok(Name { directory: &directory.host, name: entry.name })
        }
        other if other.stat(task)?.file_type() != libc::S_IFDIR => Err(ENOTDIR),
        other if is_read_only(task, other) => Err(EROFS),
        _ => check_exists(task, entry).and(Err(EACCES)),
    }
}

/// Makes a new entry with `make`, which is also told its directory.
fn create(
    task: &Task,
    directory: Fd,
    path: PathArg,
    new: New<'_>,
    make: impl FnOnce(Name<'_>, &Node) -> Result<()>,
) -> Result<()> {
    let path = path.read()?;
    let entry = vfs::locate(task, directory, &path)?;
    if entry.anchor.is_some() || entry.name.is_empty() {
        return Err(EEXIST);
    }
    match on_host(task, &entry) {
        Ok(name) => guard::may_make(task, &entry.directory, name, new)
            .and_then(|()| make(name, &entry.directory)),
        Err(ENOTDIR) => Err(ENOTDIR),
        Err(_) if is_special(&entry) => Err(EEXIST),
        Err(refusal) => match (check_exists(task, &entry), &entry.directory) {
            (Ok(()), _) => Err(EEXIST),
            (Err(ENOENT), Node::Pseudo(directory)) => {
                directory.child(task, bare(&entry), true).and(Err(EEXIST))
            }
            (Err(ENOENT), _) => Err(if refusal == EROFS { EROFS } else { EACCES }),
            (Err(error), _) => Err(error),
        },
    }
}

fn mkdir(task: &Task, path: PathArg, mode: Mode) -> Result<()> {
    mkdirat(task, Fd::AT_FDCWD, path, mode)
}

fn mkdirat(task: &Task, directory: Fd, path: PathArg, mode: Mode) -> Result<()> {
    create(task, directory, path, New::Node(libc::S_IFDIR), |name, _| name.make_directory(mode.0))
}

fn mknod(task: &Task, path: PathArg, mode: Mode, device: Hex) -> Result<()> {
    mknodat(task, Fd::AT_FDCWD, path, mode, device)
}

fn mknodat(task: &Task, directory: Fd, path: PathArg, mode: Mode, device: Hex) -> Result<()> {
    match mode.0 & libc::S_IFMT {
        0 | libc::S_IFREG | libc::S_IFIFO | libc::S_IFSOCK | libc::S_IFCHR | libc::S_IFBLK => {
            create(task, directory, path, New::Node(mode.0 & libc::S_IFMT), |name, _| {
                name.make_node(mode.0, device.0 as u32)
            })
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
        target => {
            create(task, directory, path, New::Symlink(target), |name, _| name.make_symlink(target))
        }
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
    create(task, new_directory, new, New::HardLink(&old), |name, directory| match &old {
        Node::Host(file) if file.origin.mount == directory.origin().mount => {
            name.make_link(&file.host)
        }
        _ => Err(if path::stat_entry(name.directory, name.name).is_ok() { EEXIST } else { EXDEV }),
    })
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
    let entry = vfs::locate(task, directory, &path)?;
    let name = match (on_host(task, &entry), bare(&entry)) {
        (Err(ENOTDIR), _) => return Err(ENOTDIR),
        (_, b"" | b"." | b"..") if !wants_directory => return Err(EISDIR),
        (_, b"") => return Err(EBUSY),
        (_, b".") => return Err(EINVAL),
        (_, b"..") => return Err(ENOTEMPTY),
        (name, _) => name?,
    };
    match entry.anchor {
        None => guard::may_remove(task, &entry.directory, name)
            .and_then(|()| name.remove(wants_directory)),
        Some(anchor) if anchor.is_directory && !wants_directory => Err(EISDIR),
        Some(anchor) if !anchor.is_directory && wants_directory => Err(ENOTDIR),
        Some(anchor) if anchor.node.origin().mount == entry.directory.origin().mount => {
            Err(ENOTEMPTY)
        }
        Some(_) => Err(EBUSY),
    }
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
    let new = vfs::locate(task, new_directory, &new_path)?;
    let (from, to) = (on_host(task, &old), on_host(task, &new));
    let occupied = if flags.contains(RenameFlags::RENAME_NOREPLACE) { EEXIST } else { EBUSY };
    if from.err() == Some(ENOTDIR) || to.err() == Some(ENOTDIR) {
        Err(ENOTDIR)
    } else if old.directory.origin().mount != new.directory.origin().mount {
        Err(EXDEV)
    } else if is_special(&old) {
        Err(EBUSY)
    } else if is_special(&new) {
        Err(occupied)
    } else if old.anchor.is_some() || new.anchor.is_some() {
        from.and(to).and_then(|_| check_exists(task, &old))?;
        Err(if new.anchor.is_some() { occupied } else { EBUSY })
    } else {
        guard::rename(task, old.directory.origin(), from?, to?, flags.0)
    }
}
