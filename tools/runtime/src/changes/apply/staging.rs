//! Builds each new file or tree under a name of its own, beside its place.
//!
//! Moved files take their content from the very tree that is to change, so all this comes before
//! the first removal. It is also where a full disk shows, while everything can still be undone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;
use sedge_libos::overlay::Stat;

use super::plan::{NO_XATTRS, Plan};
use super::status::{Status, is_device, is_set_id, permissions_for_host, split_xattrs, unlock};
use crate::changes::content;
use crate::changes::differences::Change;
use crate::changes::tree::{Tree, if_there, is_directory, is_regular};
use crate::changes::view::View;
use crate::host::as_path;
use crate::instance::remove_tree;

/// A failure, with the path that it concerns.
pub type Failure = (Vec<u8>, io::Error);

pub fn at(path: &[u8]) -> impl FnOnce(io::Error) -> Failure {
    move |error| (path.to_vec(), error)
}

pub fn stage(host: &Tree, view: &View, changes: &[Change], plan: &mut Plan) -> Result<(), Failure> {
    plan.before.keys().try_for_each(|path| unlock(host, path).map_err(at(path)))?;
    // For each name that others link to, where its file is staged.
    let (mut files, mut top) = (BTreeMap::<&[u8], Vec<u8>>::new(), (0, &[][..]));
    for change @ Change { path, .. } in changes.iter().filter(|it| it.is_replacement()) {
        let Some(new) = change.new.filter(|new| !is_device(new)) else { continue };
        if let Some(staged) = plan.steps.get(path).and_then(|step| step.staged.as_deref()) {
            top = (path.len(), staged);
        }
        let staged = [top.1, &path[top.0..]].concat();
        let first = change.link_to.as_ref().unwrap_or(path);
        let same = files.get(&first[..]).or(change.link_to.as_ref()).or(change.moved_from.as_ref());
        // The host may refuse a link across mounts, or to another's file.
        if same.is_none_or(|same| link(host, same, &staged).is_err())
            && !make(host, view, path, &new, &staged).map_err(at(path))?
        {
            plan.omissions.insert((path.clone(), NO_XATTRS.into()));
        }
        files.insert(first, staged);
    }
    Ok(())
}

fn link(host: &Tree, from: &[u8], to: &[u8]) -> io::Result<()> {
    let stat = host.stat(from)?;
    if is_set_id(&stat) || is_device(&stat) {
        return Err(Errno::PERM.into());
    }
    let ((from, old), (to, new)) = (host.parent(from)?, host.parent(to)?);
    Ok(rustix::fs::linkat(from, old, to, new, AtFlags::empty())?)
}

/// Makes a copy of the view's `path`. Says whether it has all the extended attributes.
fn make(host: &Tree, view: &View, path: &[u8], new: &Stat, staged: &[u8]) -> io::Result<bool> {
    let ((directory, name), private) = (host.parent(staged)?, Mode::RUSR | Mode::WUSR);
    match FileType::from_raw_mode(new.mode) {
        FileType::RegularFile => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::openat(directory, name, flags, private)?);
            content::copy(&view.open_file(path)?, &file)?;
        }
        FileType::Directory => rustix::fs::mkdirat(directory, name, Mode::RWXU)?,
        FileType::Symlink => rustix::fs::symlinkat(view.read_link(path)?, directory, name)?,
        FileType::Fifo => rustix::fs::mknodat(directory, name, FileType::Fifo, private, 0)?,
        _ => rustix::fs::mknodat(directory, name, FileType::Socket, private, 0)?,
    }
    let mut status = Status::of(new);
    if is_regular(new) || is_directory(new) {
        status.xattrs = Some(split_xattrs(view.xattrs(path)?).0);
    }
    let has_xattrs = status.set(host, staged)?;
    take_over(host, view.node(path)?.origin.as_deref().unwrap_or(path), new, staged)?;
    // A directory is still to be filled.
    let permissions = (!is_directory(new)).then(|| permissions_for_host(new));
    let times = Some([new.accessed, new.modified]);
    Status { permissions, times, ..Status::of(new) }.set(host, staged)?;
    Ok(has_xattrs)
}

/// Gives a copy the owners and the ACL of the host's file that it stands for, if this user may.
fn take_over(host: &Tree, old: &[u8], new: &Stat, staged: &[u8]) -> io::Result<()> {
    let Some(stat) = host.stat(old).ok().filter(|old| old.file_type() == new.file_type()) else {
        return Ok(());
    };
    let copy = host.inode(staged)?;
    let _ = rustix::fs::chown(copy.magic_path(), None, Some(Gid::from_raw(stat.gid)));
    let _ = rustix::fs::chown(copy.magic_path(), Some(Uid::from_raw(stat.uid)), None);
    for (name, acl) in split_xattrs(host.xattrs(old).unwrap_or_default()).1 {
        rustix::fs::setxattr(copy.magic_path(), name, &acl, XattrFlags::empty())?;
    }
    if is_directory(new) { unlock(host, staged) } else { Ok(()) }
}

/// Removes what is staged, and leaves the directories as they were.
pub fn undo(host: &Tree, plan: &Plan) -> Result<(), Failure> {
    for staged in plan.steps.values().filter_map(|step| step.staged.as_deref()) {
        let remove = || {
            let Some(stat) = if_there(host.stat(staged))? else { return Ok(()) };
            let (directory, name) = host.parent(staged)?;
            if !is_directory(&stat) {
                return Ok(rustix::fs::unlinkat(directory, name, AtFlags::empty())?);
            }
            let directory = crate::host::pal_fd(directory);
            remove_tree(&as_path(directory.magic_path().as_bytes()).join(as_path(name)));
            Ok(())
        };
        remove().map_err(at(staged))?;
    }
    plan.before
        .iter()
        .rev()
        .try_for_each(|(path, it)| it.set(host, path).map(drop).map_err(at(path)))
}
