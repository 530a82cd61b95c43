//! A container's files, which are hostile: no link and no `..` leads out of its root.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;

use crate::host;

const UNFOLLOWED: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn kind_of(file: impl AsFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode))
}

/// The path without links that `path` stands for, and what is there. With `missing`, which is a
/// directory or a regular file, that is made if need be, and so are the directories above it.
pub fn resolve(
    root: BorrowedFd<'_>,
    path: &Path,
    missing: Option<FileType>,
) -> io::Result<(PathBuf, OwnedFd)> {
    const MAXSYMLINKS: usize = 40;
    let names = |path: &Path| {
        let names = path.iter().rev().filter(|it| *it != "/" && *it != ".");
        Vec::from_iter(names.map(OsString::from))
    };
    let (mut left, mut links) = (names(path), 0..MAXSYMLINKS);
    let mut passed: Vec<(OsString, OwnedFd)> = Vec::new();
    while let Some(name) = left.pop() {
        if name == ".." {
            passed.pop();
            continue;
        }
        let above = passed.last().map_or(root, |last| last.1.as_fd());
        let open = || fs::openat(above, &name, UNFOLLOWED, Mode::empty());
        let found = match (open(), missing) {
            (Err(Errno::NOENT), Some(kind)) => {
                let made = match kind == FileType::Directory || !left.is_empty() {
                    true => fs::mkdirat(above, &name, Mode::from(0o755)),
                    false => fs::mknodat(above, &name, kind, Mode::from(0o644), 0),
                };
                // Another container may have been quicker.
                made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })
                    .and_then(|()| open())
            }
            (found, _) => found,
        }?;
        if kind_of(&found)? == FileType::Symlink {
            links.next().ok_or(Errno::LOOP)?;
            let target =
                PathBuf::from(OsString::from_vec(fs::readlinkat(&found, "", [])?.into_bytes()));
            passed.retain(|_| target.is_relative());
            left.extend(names(&target));
        } else {
            passed.push((name, found));
        }
    }
    let path = passed.iter().fold(PathBuf::from("/"), |path, (name, _)| path.join(name));
    Ok((path, passed.pop().map_or_else(|| root.try_clone_to_owned(), |last| Ok(last.1))?))
}

/// Opens a path that [`resolve`] has given, and so reaches what has been mounted there since.
pub fn reopen(root: impl AsFd, path: &Path) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    Ok(fs::openat2(root, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

/// What is no regular file, or cannot be read, is empty.
pub fn read_text(root: BorrowedFd<'_>, path: &str) -> String {
    const LONGEST: u64 = 64 << 20;
    let mut bytes = Vec::new();
    if let Ok((_, file)) = resolve(root, path.as_ref(), None)
        && kind_of(&file).is_ok_and(FileType::is_file)
    {
        let _ = File::open(host::path_of(&file))
            .and_then(|it| it.take(LONGEST).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// Copies what one directory holds into a new one, with owners and modes.
pub fn copy_tree(from: &OwnedFd, to: &OwnedFd, depth_left: usize) -> io::Result<()> {
    for entry in std::fs::read_dir(host::path_of(from))? {
        let name: &OsStr = &entry?.file_name();
        let source = fs::openat(from, name, UNFOLLOWED, Mode::empty())?;
        let status = fs::fstat(&source)?;
        let (kind, mode) = (FileType::from_raw_mode(status.st_mode), Mode::from(status.st_mode));
        match kind {
            FileType::Directory => {
                fs::mkdirat(to, name, Mode::RWXU)?;
                let copy = fs::openat(to, name, UNFOLLOWED, Mode::empty())?;
                copy_tree(&source, &copy, depth_left.checked_sub(1).ok_or(Errno::NAMETOOLONG)?)?;
            }
            FileType::Symlink => fs::symlinkat(
                OsStr::from_bytes(fs::readlinkat(&source, "", [])?.as_bytes()),
                to,
                name,
            )?,
            FileType::RegularFile => {
                let mut copy = File::create_new(host::path_of(to).join(name))?;
                io::copy(&mut File::open(host::path_of(&source))?, &mut copy)?;
            }
            _ => fs::mknodat(to, name, kind, mode, status.st_rdev)?,
        }
        let owners = (Some(Uid::from_raw(status.st_uid)), Some(Gid::from_raw(status.st_gid)));
        match fs::chownat(to, name, owners.0, owners.1, AtFlags::SYMLINK_NOFOLLOW) {
            // The user namespace lacks them.
            Ok(()) | Err(Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
        if kind != FileType::Symlink {
            fs::chmodat(to, name, mode, AtFlags::empty())?;
        }
    }
    Ok(())
}
