//! Changes to files, allowed by where the host says that the file lies.
//!
//! A guest cannot move a file out of a writable mount, nor a pinned name, so that answer still
//! holds when the call is made.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::process::Pid;
use sedge_pal::HostPid;
use sedge_pal::broker::{EntryChange, FileChange};
use sedge_pal::errno::{
    EACCES, EBUSY, EEXIST, EINVAL, EISDIR, ELOOP, ENAMETOOLONG, EPERM, EROFS, EXDEV,
};
use sedge_pal::file::directory::Name;
use sedge_pal::file::ioctl;
use sedge_pal::file::metadata::Statx;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Source;
use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::{HostFd, Result};

use super::terminals::Terminals;
use super::{borrow, errno};
use crate::host;
use crate::wall::inherited::InheritedFile;
use crate::wall::paths::{self, Access, AllowedPath};

pub(super) struct Files {
    paths: Vec<AllowedPath>,
    pins: Vec<PathBuf>,
    inherited: Vec<InheritedFile>,
    terminals: Terminals,
    /// Whether a directory may be made set-group-ID, as a container's may.
    marks_directories: bool,
    /// When the instance began, by the clock of files' times.
    start: Timespec,
}

/// Gives this process the umask of the thread that asks.
fn take_umask(sender: HostPid) {
    let mask = Pid::from_raw(sender.raw().max(0)).and_then(host::status).and_then(|it| it.umask);
    sedge_pal::process::set_umask(mask.unwrap_or(0o077));
}

/// Refuses a device, and any set-ID bit but those in `kept`.
fn harmless(mode: u32, kept: u32) -> Result<u32> {
    let is_device = matches!(mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK);
    if is_device || mode & (libc::S_ISUID | libc::S_ISGID) & !kept != 0 {
        Err(EPERM)
    } else {
        Ok(mode)
    }
}

/// Opens by `open` without waiting and without taking a terminal.
fn open_with(
    flags: i32,
    mode: u32,
    open: impl FnOnce(OpenHow) -> Result<HostFd>,
) -> Result<HostFd> {
    let mode = harmless(mode, 0)?;
    let how =
        OpenHow { mode: mode.into(), ..OpenHow::new(flags | libc::O_NONBLOCK | libc::O_NOCTTY) };
    let file = open(how)?;
    if flags & libc::O_NONBLOCK == 0 {
        let blocking = OFlags::from_bits_retain(file.status_flags()?) - OFlags::NONBLOCK;
        rustix::fs::fcntl_setfl(borrow(&file), blocking).map_err(errno)?;
    }
    Ok(file)
}

impl Files {
    pub fn new(
        paths: Vec<AllowedPath>,
        pins: Vec<PathBuf>,
        inherited: Vec<InheritedFile>,
        marks_directories: bool,
    ) -> Self {
        let start = clock::now(libc::CLOCK_REALTIME_COARSE).unwrap_or(Timespec::ZERO);
        Self { paths, pins, inherited, terminals: Terminals::default(), marks_directories, start }
    }

    /// The host gives no path beyond `PATH_MAX`. A file that lies so deep and is younger than the
    /// instance is the guest's own work, and is given a place in a writable mount.
    fn path_of(&self, file: &HostFd) -> Result<PathBuf> {
        let is_young = |stat: Statx| stat.mask & libc::STATX_BTIME != 0 && stat.born >= self.start;
        match file.host_name() {
            Err(ENAMETOOLONG) if file.statx(b"", 0, libc::STATX_BTIME).is_ok_and(is_young) => {
                let mut own = self.paths.iter().filter(|it| matches!(it.access, Access::Tmpfs(_)));
                own.next().map(|allowed| allowed.path.clone()).ok_or(ENAMETOOLONG)
            }
            name => Ok(OsStr::from_bytes(&name?).into()),
        }
    }

    /// Whether the file lies in one of the guest's mounts.
    pub fn is_mounted(&self, file: &HostFd) -> Result<bool> {
        Ok(paths::holding(&self.paths, &self.path_of(file)?).is_some_and(AllowedPath::is_mount))
    }

    /// Refuses with the error of a read-only mount, or outside the mounts with Landlock's.
    fn check_writable(&self, path: &Path) -> Result<()> {
        match paths::holding(&self.paths, path) {
            Some(allowed) if allowed.is_writable() => Ok(()),
            Some(allowed) if allowed.is_mount() => Err(EROFS),
            _ => Err(EACCES),
        }
    }

    pub fn change(&self, file: &HostFd, change: FileChange<'_>) -> Result<()> {
        let (stat, path) = (file.stat()?, self.path_of(file)?);
        let is_given = |inherited: &InheritedFile| {
            inherited.is_changeable && inherited.identity == stat.identity()
        };
        // A pipe, a socket, a memfd or a removed file has no name that another could find.
        let is_nameless = path.is_relative() || stat.links == 0;
        if !(is_nameless
            || self.inherited.iter().any(is_given)
            || self.terminals.find(&stat).is_some())
        {
            self.check_writable(&path).or(Err(EROFS))?;
        }
        match change {
            FileChange::Mode(mode) => {
                let is_directory = stat.file_type() == libc::S_IFDIR;
                let allowed = if self.marks_directories { mode } else { stat.mode };
                let kept = if is_directory { allowed & libc::S_ISGID } else { 0 };
                file.set_mode(harmless(mode & 0o7777, kept)?)
            }
            FileChange::Owners(uid, gid) => file.set_owners(uid, gid),
            FileChange::Times(times) => file.set_times(times.as_ref()),
            FileChange::Length(len) => {
                self.check_writable(&path)?;
                let writer = file.reopen_own(libc::O_WRONLY | libc::O_NONBLOCK | libc::O_NOCTTY)?;
                rustix::fs::ftruncate(borrow(&writer), len as u64).map_err(errno)
            }
            FileChange::SetAttribute { name, value, flags } => {
                file.set_attribute(name, Source::own(value), flags)
            }
            FileChange::RemoveAttribute(name) => file.remove_attribute(name),
            FileChange::Flags(code, argument) => {
                let size = ioctl::Request::known(code).and_then(ioctl::Request::change_size);
                size.filter(|&size| size == argument.len()).ok_or(EINVAL)?;
                // SAFETY: the request reads an argument of that size.
                match unsafe { libc::ioctl(file.number(), code.into(), argument.as_ptr()) } {
                    0 => Ok(()),
                    _ => Err(errno(std::io::Error::last_os_error())),
                }
            }
        }
    }

    pub fn open(
        &mut self,
        sender: HostPid,
        file: &HostFd,
        flags: i32,
        mode: u32,
    ) -> Result<HostFd> {
        let (stat, flags) = (file.stat()?, flags & !(libc::O_CREAT | libc::O_NOFOLLOW));
        let reopen = |file: &HostFd| open_with(flags, 0, |how| file.reopen_own(how.flags as i32));
        if let Some(terminal) = self.terminals.find(&stat) {
            return reopen(terminal);
        } else if Terminals::is_multiplexer(&stat) {
            return self.terminals.add(reopen(file)?);
        }
        // Only writing a plain file is what a read-only mount refuses. The rest was the file's mode.
        let writes =
            stat.file_type() == libc::S_IFREG && flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0;
        let allowed = self.check_writable(&self.path_of(file)?);
        allowed.map_err(|error| if writes { error } else { EACCES })?;
        match stat.file_type() {
            libc::S_IFLNK => Err(ELOOP),
            libc::S_IFDIR if flags & libc::O_TMPFILE == libc::O_TMPFILE => {
                take_umask(sender);
                open_with(flags, mode, |how| path::open_own_at(file, b".", how))
            }
            _ => reopen(file),
        }
    }

    /// Checks a name that is to be made, removed or replaced.
    fn entry<'a>(&self, (directory, name): (&'a HostFd, &'a [u8])) -> Result<Name<'a>> {
        let bare = &name[..name.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1)];
        if bare.is_empty() || bare.contains(&b'/') {
            return Err(EINVAL);
        }
        let parent = self.path_of(directory)?;
        self.check_writable(&parent)?;
        let is_pinned = self.pins.contains(&parent.join(OsStr::from_bytes(bare)));
        if is_pinned { Err(EBUSY) } else { Ok(Name { directory, name }) }
    }

    pub fn change_entry(
        &self,
        sender: HostPid,
        entry: (&HostFd, &[u8]),
        change: EntryChange<'_>,
        other: Option<&HostFd>,
    ) -> Result<Option<HostFd>> {
        let (name, other) = (self.entry(entry), other.ok_or(EINVAL));
        let name = match change {
            EntryChange::Remove { .. } | EntryChange::Rename { .. } => name?,
            _ => name
                .inspect(|_| take_umask(sender))
                .map_err(|error| if error == EBUSY { EEXIST } else { error })?,
        };
        match change {
            EntryChange::Create { .. } if name.name.ends_with(b"/") => Err(EISDIR),
            EntryChange::Create { flags, mode } => {
                let create = |how| path::open_own_at(name.directory, name.name, how);
                let flags = flags & !libc::O_PATH | libc::O_CREAT | libc::O_EXCL;
                return open_with(flags, mode, create).map(Some);
            }
            EntryChange::MakeDirectory(mode) => name.make_directory(mode),
            EntryChange::MakeNode(mode, device) => name.make_node(harmless(mode, 0)?, device),
            EntryChange::MakeSymlink(target) => name.make_symlink(target),
            EntryChange::MakeLink => {
                self.check_writable(&self.path_of(other?)?).or(Err(EXDEV))?;
                name.make_link(other?)
            }
            // Any other socket would take the name for an address of its own family, and refuse it.
            EntryChange::Bind => name.bind(other?),
            EntryChange::Remove { is_directory } => name.remove(is_directory),
            EntryChange::Rename { flags, .. } if flags & libc::RENAME_WHITEOUT != 0 => Err(EPERM),
            EntryChange::Rename { to, flags } => name.rename(self.entry((other?, to))?, flags),
        }
        .map(|()| None)
    }
}
