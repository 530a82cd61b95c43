//! A host directory in which no link is followed. Its paths start at its root, whose own is empty.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{CWD, Dir, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sedge_libos::overlay::{Stat, guest_xattrs, index::Xattrs};

use crate::host::{io_error, pal_fd};

/// The reverse of [`split`]. The root's path is empty.
pub fn join(directory: &[u8], name: &[u8]) -> Vec<u8> {
    if directory.is_empty() { name.to_vec() } else { [directory, b"/", name].concat() }
}

/// A path of a view, below the directory that is the view's root.
pub fn within(directory: &Path, path: &[u8]) -> Vec<u8> {
    let directory = directory.as_os_str().as_encoded_bytes();
    let is_joined = path.is_empty() || directory.is_empty() || directory.ends_with(b"/");
    [directory, if is_joined { b"" } else { b"/" }, path].concat()
}

/// The directory and the last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (b"", path),
    }
}

/// What follows `directory` in `path`, if that lies below it.
pub fn below<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    let rest = path.strip_prefix(directory).filter(|rest| !rest.is_empty())?;
    if directory.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }
}

/// `S_ISDIR`.
pub fn is_directory(stat: &Stat) -> bool {
    stat.file_type() == libc::S_IFDIR
}

pub fn is_regular(stat: &Stat) -> bool {
    stat.file_type() == libc::S_IFREG
}

/// `None` if the name is missing, or has something other than a directory on its way.
pub fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP) => Ok(None),
        _ => result.map(Some),
    }
}

/// Opens the content of what an `O_PATH` fd names. Opening a FIFO or a device could hang or act.
pub fn open_regular(named: sedge_pal::HostFd) -> io::Result<File> {
    match named.stat().map_err(io_error)?.file_type() {
        libc::S_IFREG => File::open(named.magic_path()),
        libc::S_IFDIR => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is no regular file")),
    }
}

fn open_beneath(directory: impl AsFd, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let path = if path.is_empty() { b"." } else { path };
    Ok(openat2(directory, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
}

pub struct Tree(OwnedFd);

impl Tree {
    /// The path is canonical.
    pub fn at(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?))
    }

    /// The path may be of any length.
    pub fn open(&self, mut path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let mut reached = None;
        while let Some(start) = path.get(..libc::PATH_MAX as usize) {
            let step = split(start).0;
            path = below(path, step).filter(|_| !step.is_empty()).ok_or(Errno::NAMETOOLONG)?;
            let from = reached.as_ref().unwrap_or(&self.0);
            reached = Some(open_beneath(from, step, OFlags::PATH | OFlags::DIRECTORY)?);
        }
        open_beneath(reached.as_ref().unwrap_or(&self.0), path, flags | OFlags::NOFOLLOW)
    }

    /// The inode itself, which is not opened.
    pub fn inode(&self, path: &[u8]) -> io::Result<sedge_pal::HostFd> {
        self.open(path, OFlags::PATH).map(pal_fd)
    }

    /// The directory that holds a path, and its name there.
    pub fn parent<'a>(&self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let (directory, name) = split(path);
        Ok((self.open(directory, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }

    pub fn stat(&self, path: &[u8]) -> io::Result<Stat> {
        self.inode(path)?.stat().map_err(io_error)
    }

    pub fn read_link(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        let (directory, name) = self.parent(path)?;
        Ok(rustix::fs::readlinkat(directory, name, Vec::new())?.into_bytes())
    }

    pub fn xattrs(&self, path: &[u8]) -> io::Result<Xattrs> {
        guest_xattrs(&self.inode(path)?).map_err(io_error)
    }

    pub fn names(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.open(path, OFlags::DIRECTORY)?)? {
            names.push(entry?.file_name().to_bytes().to_vec());
        }
        names.retain(|name| !matches!(&name[..], b"." | b".."));
        Ok(names)
    }
}
