//! What `apply` sets on an inode of the host's, besides its content.

use std::io;

use rustix::fs::{AtFlags, CWD, Mode, Timestamps, XattrFlags};
use rustix::io::Errno;
use sedge_libos::overlay::index::Xattrs;
use sedge_libos::overlay::{Stat, guest_xattrs};
use sedge_pal::HostFd;
use sedge_pal::time::clock::Timespec;
use serde::{Deserialize, Serialize};

use crate::changes::tree::{Tree, if_there, is_directory};
use crate::host::io_error;

/// What is `None` stays as it is. The journal stores it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// The inode's type. One of another type is left alone.
    pub kind: u32,
    pub permissions: Option<u32>,
    /// Of the last access and the last modification.
    pub times: Option<[Timespec; 2]>,
    /// All that it is to have in the `user` namespace.
    pub xattrs: Option<Xattrs>,
}

/// The permissions that the host gets. A directory's set-group-ID bit gives nobody a right.
pub fn permissions_for_host(stat: &Stat) -> u32 {
    stat.mode & if is_directory(stat) { 0o3777 } else { 0o1777 }
}

pub fn is_set_id(stat: &Stat) -> bool {
    permissions_for_host(stat) != stat.mode & 0o7777
}

pub fn is_device(stat: &Stat) -> bool {
    matches!(stat.file_type(), libc::S_IFCHR | libc::S_IFBLK)
}

/// Those of the `user` namespace, and the others.
pub fn split_xattrs(xattrs: Xattrs) -> (Xattrs, Xattrs) {
    xattrs.into_iter().partition(|(name, _)| name.starts_with(b"user."))
}

fn chmod(inode: &HostFd, mode: u32) -> rustix::io::Result<()> {
    rustix::fs::chmod(inode.magic_path(), Mode::from_raw_mode(mode))
}

/// Lets its owner change a directory, if there is one. Another's stays as it is.
pub fn unlock(host: &Tree, path: &[u8]) -> io::Result<()> {
    let Some(inode) = if_there(host.inode(path))? else { return Ok(()) };
    let stat = inode.stat().map_err(io_error)?;
    if is_directory(&stat) && stat.mode & 0o700 != 0o700 {
        tolerate(Errno::PERM, chmod(&inode, stat.mode | 0o700))?;
    }
    Ok(())
}

/// Says whether it succeeded.
pub fn tolerate(errno: Errno, result: rustix::io::Result<()>) -> io::Result<bool> {
    if result == Err(errno) { Ok(false) } else { Ok(result.map(|()| true)?) }
}

fn set_xattrs(inode: &HostFd, wanted: &Xattrs) -> io::Result<bool> {
    let (held, path) = (split_xattrs(guest_xattrs(inode).map_err(io_error)?).0, inode.magic_path());
    for (name, _) in held.iter().filter(|xattr| !wanted.contains(xattr)) {
        rustix::fs::removexattr(&path, &name[..])?;
    }
    let mut are_all_set = true;
    for (name, value) in wanted.iter().filter(|xattr| !held.contains(xattr)) {
        are_all_set &= match rustix::fs::setxattr(&path, &name[..], value, XattrFlags::empty()) {
            // File systems differ in how much they hold for one inode.
            Err(Errno::NOTSUP | Errno::NOSPC | Errno::TOOBIG) => false,
            result => result.map(|()| true)?,
        };
    }
    Ok(are_all_set)
}

impl Status {
    /// One that changes nothing.
    pub fn of(stat: &Stat) -> Self {
        Self { kind: stat.file_type(), ..Self::default() }
    }

    /// Says whether the host's file system has taken all the extended attributes.
    pub fn set(&self, host: &Tree, path: &[u8]) -> io::Result<bool> {
        let Some(inode) = if_there(host.inode(path))? else { return Ok(true) };
        let (mut stat, mut has_xattrs) = (inode.stat().map_err(io_error)?, true);
        if stat.file_type() != self.kind {
            return Ok(true);
        }
        if let Some(xattrs) = &self.xattrs {
            if stat.mode & 0o600 != 0o600 {
                stat.mode |= 0o600;
                chmod(&inode, stat.mode)?;
            }
            has_xattrs = set_xattrs(&inode, xattrs)?;
        }
        if let Some(permissions) = self.permissions
            && permissions != stat.mode & 0o7777
            && self.kind != libc::S_IFLNK
        {
            // As for another's directory that could not be unlocked, or on FAT.
            tolerate(Errno::PERM, chmod(&inode, permissions))?;
        }
        if let Some(times) = self.times {
            let [last_access, last_modification] = times
                .map(|it| rustix::fs::Timespec { tv_sec: it.seconds, tv_nsec: it.nanoseconds });
            let times = Timestamps { last_access, last_modification };
            let result = rustix::fs::utimensat(CWD, inode.magic_path(), &times, AtFlags::empty());
            tolerate(Errno::PERM, result)?;
        }
        Ok(has_xattrs)
    }
}
