//! Finding the file that a call is about, and whether it may be changed.

use crate::abi::{Path, Plain};
use crate::fd::Kind;
use crate::prelude::*;
use crate::pseudo::{PseudoNode, Tree};
use crate::syscall::unsupported;
use crate::vfs::{self, Node, Origin};

flags! {
    /// How a path is resolved.
    AtFlags: u32 { AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH }
}

impl AtFlags {
    pub const FOLLOW: Self = Self(0);

    /// The part of a call's flag word that says how its path is resolved.
    #[inline]
    pub fn among(flags: u32) -> Self {
        Self::from_bits_truncate(flags)
    }

    #[inline]
    pub fn follows(self) -> bool {
        !self.contains(Self::AT_SYMLINK_NOFOLLOW)
    }

    /// Reads a path of one of the calls that take null for an empty one.
    #[inline(always)]
    pub fn read_nullable(self, path: PathArg, room: &mut Path) -> Result<&[u8]> {
        if path.0.is_null() && self.contains(Self::AT_EMPTY_PATH) {
            return Ok(b"");
        }
        path.read_into(room).map(|()| &room[..])
    }
}

#[inline]
pub(super) fn resolve(task: &Task, directory: Fd, path: &[u8], flags: AtFlags) -> Result<Node> {
    match path {
        [] if flags.contains(AtFlags::AT_EMPTY_PATH) => vfs::start(task, directory),
        _ => vfs::lookup(task, directory, path, flags.follows()),
    }
}

pub(super) fn find(task: &Task, directory: Fd, path: PathArg, flags: AtFlags) -> Result<Node> {
    resolve(task, directory, &path.read()?, flags.known()?)
}

/// The file behind `fd`, which must be open for more than `O_PATH`.
pub(super) fn opened(task: &Task, fd: Fd) -> Result<Arc<File>> {
    let file = task.file(fd)?;
    if file.host.status_flags()? & libc::O_PATH as u32 == 0 { Ok(file) } else { Err(EBADF) }
}

pub(super) fn is_open_for_reading(file: &File) -> Result<bool> {
    let mode = file.host.status_flags()? as i32 & (libc::O_ACCMODE | libc::O_PATH);
    Ok(matches!(mode, libc::O_RDONLY | libc::O_RDWR))
}

pub(super) fn is_open_for_writing(file: &File) -> Result<bool> {
    Ok(matches!(file.host.status_flags()? as i32 & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR))
}

#[inline]
pub(super) fn pseudo_node(file: &File) -> Option<&PseudoNode> {
    match &file.kind {
        Kind::Pseudo(node) => Some(node),
        _ => None,
    }
}

/// Refuses a call that the host would apply to an encrypted file's stand-in.
#[inline]
pub(super) fn unencrypted(task: &Task, fd: Fd, error: Errno) -> Result<Arc<File>> {
    let file = task.file(fd)?;
    match file.kind {
        Kind::Encrypted(_) => {
            Err(unsupported(task, format_args!("call on an encrypted file"), error))
        }
        _ => Ok(file),
    }
}

/// The source of a copy that the host makes between two files. Programs copy by themselves on `EXDEV`.
pub(super) fn served_by_host(task: &Task, fd: Fd) -> Result<Arc<File>> {
    let file = unencrypted(task, fd, EXDEV)?;
    if matches!(file.kind, Kind::Trusted(_)) { Err(EXDEV) } else { Ok(file) }
}

pub(super) fn is_read_only(task: &Task, node: &Node) -> bool {
    match node {
        Node::Pseudo(node) => node.tree == Tree::Invented,
        Node::Host(file) => {
            !is_lent(task, file.origin) && node.mount(task).is_some_and(|mount| mount.read_only)
        }
    }
}

/// Whether something of the host's with this origin is only on loan to `/proc`, `/dev` or `/sys`.
pub(super) fn is_lent(task: &Task, origin: Origin) -> bool {
    origin.mount(&task.config().mounts).is_some_and(|mount| mount.source.host_path().is_none())
}

/// The host's file, if its mount lets the guest write to it.
pub(super) fn writable<'a>(task: &Task, node: &'a Node) -> Result<&'a HostFd> {
    match node {
        _ if is_read_only(task, node) => Err(EROFS),
        Node::Host(file) => vfs::guard::may_change(task, file).map(|()| &file.host),
        Node::Pseudo(_) => Err(EPERM),
    }
}

/// The host's file, if the guest may change what only an owner can. Of the host's devices, it can
/// own only terminals.
pub(super) fn changeable<'a>(task: &Task, node: &'a Node) -> Result<&'a HostFd> {
    const PTS_MAJOR: u32 = 136;
    let host = writable(task, node)?;
    if is_lent(task, node.origin()) && libc::major(host.stat()?.special_device) != PTS_MAJOR {
        return Err(EPERM);
    }
    Ok(host)
}

/// Reads a struct that later kernels may extend, of which the guest has `size` bytes.
pub(super) fn read_extensible<T: Plain>(from: In<T>, size: usize) -> Result<T> {
    const LARGEST: usize = 4096;
    if size > LARGEST {
        return Err(E2BIG);
    }
    let mut unknown = vec![0; size.checked_sub(size_of::<T>()).ok_or(EINVAL)?];
    pal::guest::read(from.at(1).0, &mut unknown)?;
    if unknown.iter().any(|&byte| byte != 0) { Err(E2BIG) } else { from.read() }
}
