//! What a mount's [`Guard`] adds to opening files and to changing them by name.

use libc::{O_CREAT, O_EXCL, S_IFDIR, S_IFIFO, S_IFLNK, S_IFREG, S_IFSOCK};
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use super::links::Followed;
use super::walk::{Found, has};
use super::{Node, Origin, join, last_host_path};
use crate::config::Guard;
use crate::encrypted;
use crate::fd::Kind;
use crate::policy::{self, Access};
use crate::prelude::*;
use crate::syscall::unsupported;

#[inline]
fn guard(task: &Task, origin: Origin) -> &'static Guard {
    origin.mount(&task.config().mounts).map_or(&Guard::None, |mount| &mount.guard)
}

/// Whether a file in `directory` must be looked at before it is opened like this.
#[inline]
pub(super) fn applies(task: &Task, directory: &File, how: OpenHow) -> bool {
    !matches!(guard(task, directory.origin), Guard::None) && !has(how, libc::O_PATH)
}

fn refuse_in_encrypted(task: &Task, what: &str, error: Errno) -> Errno {
    unsupported(task, format_args!("{what} in an encrypted mount"), error)
}

/// Reaches the entry `name` without opening it, or else creates it. A link gives `ELOOP`.
#[cold]
pub(super) fn find(
    task: &Task,
    directory: &File,
    name: &[u8],
    how: OpenHow,
    followed: &[Followed],
) -> Result<Found> {
    let (origin, resolve) =
        (directory.origin.below(), libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS);
    let flags = libc::O_PATH as u64 | how.flags & libc::O_DIRECTORY as u64;
    let plain = |host| File { host, kind: Kind::Plain, origin };
    loop {
        match path::open_at(&directory.host, name, OpenHow { flags, mode: 0, resolve }) {
            Err(ELOOP) if has(how, O_CREAT | O_EXCL) => return Err(EEXIST),
            Err(ENOENT) if has(how, O_CREAT) => {}
            found => {
                return found.map(|host| Found::Reached(Found::Opened(plain(host)).into_place()));
            }
        }
        let new = OpenHow { flags: how.flags | O_EXCL as u64, resolve, ..how };
        let created = match origin.mount(&task.config().mounts) {
            _ if name.ends_with(b"/") => Err(EISDIR),
            Some(mount) if mount.read_only => Err(EROFS),
            _ if encrypted::settings(task, origin).is_some() => {
                encrypted::create(task, directory, name, new)
            }
            _ => check_name(
                task,
                Name { directory: &directory.host, name },
                &aliases(task, followed),
            )
            .and_then(|()| path::open_at(&directory.host, name, new).map(plain)),
        };
        if !matches!(created, Err(EEXIST)) || has(how, O_EXCL) {
            return created.map(Found::Opened);
        }
    }
}

/// Refuses to open `file`, opens it, or with `None` leaves that to the host.
#[cold]
pub(super) fn open(
    task: &Task,
    file: &File,
    how: OpenHow,
    followed: &[Followed],
) -> Result<Option<File>> {
    let is_encrypted = encrypted::settings(task, file.origin).is_some();
    match file.host.stat()?.file_type() {
        S_IFDIR if is_encrypted && has(how, libc::O_TMPFILE) => {
            Err(refuse_in_encrypted(task, "O_TMPFILE", EOPNOTSUPP))
        }
        S_IFREG if is_encrypted => encrypted::open(task, file, how).map(Some),
        S_IFDIR if !has(how, libc::O_TMPFILE) => Ok(None),
        S_IFIFO | S_IFSOCK => Ok(None),
        _ if is_encrypted => Ok(None),
        _ => {
            let changes = how.flags & (libc::O_ACCMODE | libc::O_TRUNC) as u64 != 0;
            let access = if changes { Access::Change } else { Access::Read(&file.host) };
            let pin = match file.kind {
                // It is reached through an fd, and may have been moved to where it needs no hash.
                Kind::Trusted(pin) if !changes => Some(pin),
                _ => policy::check(
                    task,
                    &last_host_path(&file.host)?.0,
                    &aliases(task, followed),
                    access,
                )?,
            };
            let Some(pin) = pin else { return Ok(None) };
            Ok(Some(File {
                host: file.host.reopen(how)?,
                kind: Kind::Trusted(pin),
                origin: file.origin,
            }))
        }
    }
}

/// Gives its kind back to a duplicate of the host fd that another process's label names.
pub(crate) fn adopt(task: &Task, file: File) -> Result<File> {
    let is_path = file.host.status_flags()? & libc::O_PATH as u32 != 0;
    match guard(task, file.origin) {
        Guard::None => Ok(file),
        _ if is_path || file.host.stat()?.file_type() != S_IFREG => Ok(file),
        Guard::Encryption(_) => Err(refuse_in_encrypted(task, "pidfd_getfd", EOPNOTSUPP)),
        Guard::Policy => {
            let (path, _) = last_host_path(&file.host)?;
            let pin = policy::check(task, &path, &[], Access::Read(&file.host))?;
            Ok(File { kind: pin.map_or(Kind::Plain, Kind::Trusted), ..file })
        }
    }
}

/// The host paths by which the walk would have found its file, had the host followed the links.
fn aliases(task: &Task, followed: &[Followed]) -> Vec<Vec<u8>> {
    let is_listable =
        |link: &&Followed| matches!(guard(task, link.directory.origin), Guard::Policy);
    followed.iter().filter(is_listable).filter_map(Followed::host_path).collect()
}

fn host_path(entry: Name<'_>) -> Result<Vec<u8>> {
    let name = entry.name.split(|&byte| byte == b'/').next().unwrap_or_default();
    Ok(join(&entry.directory.host_name()?, name))
}

fn check_name(task: &Task, entry: Name<'_>, aliases: &[Vec<u8>]) -> Result<()> {
    policy::check_change(task, &host_path(entry)?, aliases)
}

/// A link's name vouches for its target, so a new one must not lead out of what is allowed.
fn check_link(task: &Task, entry: Name<'_>, target: &[u8]) -> Result<()> {
    if super::links::may_lead_out(target) && !task.config().allow_unlisted_files {
        let reason =
            "would be a link that is absolute or has \"..\", which the file policy refuses";
        return Err(policy::refuse(task, &host_path(entry)?, reason));
    }
    policy::check_change(task, &entry.directory.host_name()?, &[])
}

/// Both names of a file must be the guest's to change.
fn check_second_name(task: &Task, file: &HostFd, entry: Name<'_>) -> Result<()> {
    policy::check_change(task, &last_host_path(file)?.0, &[])?;
    match file.stat()?.file_type() {
        S_IFLNK => check_link(task, entry, &path::read_link(file, b"")?),
        _ => check_name(task, entry, &[]),
    }
}

/// An entry that is about to be made, other than by `open`.
#[derive(Clone, Copy)]
pub(crate) enum New<'a> {
    /// With its `S_IF*` type.
    Node(u32),
    Symlink(&'a [u8]),
    HardLink(&'a Node),
}

pub(crate) fn may_make(task: &Task, directory: &Node, entry: Name<'_>, new: New<'_>) -> Result<()> {
    match (guard(task, directory.origin()), new) {
        (Guard::None, _) => Ok(()),
        _ if path::stat_entry(entry.directory, entry.name).is_ok() => Err(EEXIST),
        (Guard::Encryption(_), _) if encrypted::is_reserved(&host_path(entry)?) => Err(EACCES),
        (_, New::Node(S_IFDIR | S_IFIFO | S_IFSOCK)) | (Guard::Encryption(_), New::Symlink(_)) => {
            Ok(())
        }
        (Guard::Encryption(_), _) => Err(refuse_in_encrypted(task, "hard link or mknod", EPERM)),
        (Guard::Policy, New::Node(_)) => check_name(task, entry, &[]),
        (Guard::Policy, New::Symlink(target)) => check_link(task, entry, target),
        (Guard::Policy, New::HardLink(Node::Host(old)))
            if old.origin.mount == directory.origin().mount =>
        {
            check_second_name(task, &old.host, entry)
        }
        (Guard::Policy, New::HardLink(_)) => Err(EXDEV),
    }
}

pub(crate) fn may_remove(task: &Task, directory: &Node, entry: Name<'_>) -> Result<()> {
    match guard(task, directory.origin()) {
        Guard::None => {}
        Guard::Encryption(_) => encrypted::before_removal(entry),
        Guard::Policy => match path::stat_entry(entry.directory, entry.name)?.file_type() {
            S_IFDIR | S_IFIFO | S_IFSOCK => {}
            _ => check_name(task, entry, &[])?,
        },
    }
    Ok(())
}

/// Whether the guest may change the size, permissions, times or attributes of `file`.
pub(crate) fn may_change(task: &Task, file: &File) -> Result<()> {
    if !matches!(guard(task, file.origin), Guard::Policy) {
        return Ok(());
    }
    match file.host.stat()?.file_type() {
        S_IFDIR | S_IFIFO | S_IFSOCK => Ok(()),
        _ => policy::check_change(task, &last_host_path(&file.host)?.0, &[]),
    }
}

/// Both names lie in the mount of `origin`.
pub(crate) fn rename(
    task: &Task,
    origin: Origin,
    from: Name<'_>,
    to: Name<'_>,
    flags: u32,
) -> Result<()> {
    let check = |from: Name<'_>, to| {
        let how = OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW);
        check_second_name(task, &path::open_own_at(from.directory, from.name, how)?, to)
    };
    match guard(task, origin) {
        Guard::None => {}
        Guard::Encryption(_) => return encrypted::rename(task, origin, from, to, flags),
        Guard::Policy if flags & libc::RENAME_EXCHANGE != 0 => {
            check(from, to).and(check(to, from))?
        }
        Guard::Policy => check(from, to)?,
    }
    from.rename(to, flags)
}
