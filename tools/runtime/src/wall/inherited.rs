//! The files that a guest holds from outside its mounts: inherited fds, the log, its snapshot and
//! Sedge's binary.
//!
//! Each lies in one of the host's own mounts, which no namespace makes read-only, and Landlock has no
//! say over a file's mode or times.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::fs::{FileType, Mode, OFlags, SeekFrom};

use super::paths::{self, AllowedPath};
use super::tree;

pub struct InheritedFile {
    pub number: RawFd,
    /// Its device and inode.
    pub identity: (u64, u64),
    /// It is a terminal, or was given for writing and is no device. It then counts as a writable mount.
    pub is_changeable: bool,
    /// Only the broker keeps the guest from changing its metadata.
    pub is_exposed: bool,
    /// Only Landlock keeps the guest from writing it, or what can be reached from it.
    pub is_read_only: bool,
    pub is_directory: bool,
    /// Only Landlock keeps the guest from reading or truncating more by it than it was given.
    pub needs_path_checks: bool,
    /// The caller has the same open file, with its offset and locks.
    pub is_shared: bool,
}

impl InheritedFile {
    pub fn new(fd: BorrowedFd<'_>, paths: &[AllowedPath]) -> Option<Self> {
        let (stat, flags) = (rustix::fs::fstat(fd).ok()?, rustix::fs::fcntl_getfl(fd).ok()?);
        let path = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).ok()?;
        let kind = FileType::from_raw_mode(stat.st_mode);
        let is_device = matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
        let is_directory = kind == FileType::Directory;
        let is_changeable = match is_device {
            true => std::io::IsTerminal::is_terminal(&fd),
            false => flags.intersects(OFlags::WRONLY | OFlags::RDWR),
        };
        let is_in_writable = paths::holding(paths, &path).is_some_and(AllowedPath::is_writable);
        // `..` leads from a directory to all of the host's tree.
        let is_outside = is_directory
            || path.is_absolute() && stat.st_nlink > 0 && !is_changeable && !is_in_writable;
        let is_owned = stat.st_uid == rustix::process::geteuid().as_raw();
        let is_writable =
            !is_device && rustix::fs::access(&path, rustix::fs::Access::WRITE_OK).is_ok();
        let needs_path_checks = match (kind, flags & OFlags::ACCMODE) {
            // A socket may bring a directory.
            (FileType::Directory | FileType::Socket, _) => true,
            _ if !path.is_absolute() || is_in_writable => false,
            (FileType::RegularFile, OFlags::RDONLY) => is_owned || is_writable,
            (FileType::RegularFile, OFlags::WRONLY) => stat.st_size > 0,
            (_, OFlags::WRONLY) => paths::holding(paths, &path).is_none(),
            _ => false,
        };
        Some(Self {
            number: fd.as_raw_fd(),
            identity: (stat.st_dev, stat.st_ino),
            is_changeable,
            is_exposed: is_outside && (is_directory || is_owned || is_writable),
            is_read_only: is_outside
                && (is_directory || is_writable && kind == FileType::RegularFile),
            is_directory,
            needs_path_checks,
            is_shared: true,
        })
    }
}

/// A file that is open again through a read-only mount. That spares it the broker. It takes the place
/// of a shared one only on a host whose Landlock would let a guest truncate it.
pub struct ReopenedFile {
    original: OwnedFd,
    copy: OwnedFd,
}

impl ReopenedFile {
    /// Puts the copy under the inherited fd's number. The caller is in the mount namespace, and still
    /// has the host's root.
    pub(super) fn install(inherited: &mut InheritedFile) -> io::Result<Self> {
        // SAFETY: an inherited fd stays open until the guest starts.
        let original = unsafe { BorrowedFd::borrow_raw(inherited.number) }.try_clone_to_owned()?;
        let mount = tree::read_only_mount_of(original.as_fd())?;
        if FileType::from_raw_mode(rustix::fs::fstat(&mount)?.st_mode) != FileType::RegularFile {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let (path, flags) =
            (format!("/proc/self/fd/{}", mount.as_raw_fd()), rustix::fs::fcntl_getfl(&original)?);
        let copy =
            rustix::fs::open(path, (flags - OFlags::NOFOLLOW) | OFlags::CLOEXEC, Mode::empty())?;
        if let Ok(offset) = rustix::fs::tell(&original) {
            rustix::fs::seek(&copy, SeekFrom::Start(offset))?;
        }
        // SAFETY: the number stays open, on the same file, so whatever owns it can go on.
        if unsafe { libc::dup2(copy.as_raw_fd(), inherited.number) } < 0 {
            return Err(io::Error::last_os_error());
        }
        (inherited.is_exposed, inherited.is_read_only, inherited.needs_path_checks) =
            (false, false, false);
        Ok(Self { original, copy })
    }

    pub fn fds(&self) -> [BorrowedFd<'_>; 2] {
        [self.original.as_fd(), self.copy.as_fd()]
    }

    /// Lets the caller read on from where the guest has stopped.
    pub fn give_back_offset(&self) {
        let _ = rustix::fs::tell(&self.copy)
            .and_then(|offset| rustix::fs::seek(&self.original, SeekFrom::Start(offset)));
    }
}
