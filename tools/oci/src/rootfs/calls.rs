//! Mounting by fds, which no link in a container's files can lead astray.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags};

use super::options::Attributes;
use crate::host;

/// A mount of `path` that is not yet attached. An empty one stands for `directory` itself.
pub fn clone(
    directory: impl AsFd,
    path: impl AsRef<Path>,
    is_recursive: bool,
) -> io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, is_recursive);
    Ok(rustix::mount::open_tree(directory, path.as_ref(), flags)?)
}

/// Moves it, if it is attached already.
pub fn attach(mount: impl AsFd, point: impl AsFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", point, "", flags)?)
}

pub fn mount_new(
    kind: &str,
    source: &Path,
    point: impl AsFd,
    flags: MountFlags,
    data: &str,
) -> io::Result<()> {
    Ok(rustix::mount::mount(source, host::path_of(&point), kind, flags, &*CString::new(data)?)?)
}

fn set_attributes(
    mount: impl AsFd,
    change: libc::mount_attr,
    is_recursive: bool,
) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if is_recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: reads the empty path and the struct.
    match unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// What the host has made read-only stays so, since engines write `rw` wherever nothing was asked for.
pub fn change(
    mount: impl AsFd,
    Attributes { clear, set }: Attributes,
    is_recursive: bool,
) -> io::Result<()> {
    let attr_clr = clear & !libc::MOUNT_ATTR_RDONLY;
    set_attributes(
        mount,
        libc::mount_attr { attr_set: set, attr_clr, propagation: 0, userns_fd: 0 },
        is_recursive,
    )
}

/// Keeps out what the host mounts later.
pub fn make_private(mount: impl AsFd) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: 0, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    set_attributes(mount, change, true)
}

/// One of the host's device nodes, which can be written but not changed.
pub fn host_device(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let node = clone(CWD, path, false)?;
    change(&node, Attributes::READ_ONLY, false).map(|()| node)
}
