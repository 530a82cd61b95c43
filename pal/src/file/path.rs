//! Finding and opening host files. The LibOS resolves guest paths with these.

use alloc::vec::Vec;

use super::fcntl::Control;
use crate::allowlist::ioctl::{TIOCGPTN, TIOCSCTTY};
use crate::broker::{self, Duties, EntryChange, Replies, Request};
use crate::errno::{EACCES, EAGAIN, EEXIST, EINTR, ENAMETOOLONG, ENOENT, ENXIO, Errno, Result};
use crate::fd::{HostFd, Stat};
use crate::host::with_c_string;

/// The arguments of `openat2`, which refuses what `openat` would ignore.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct OpenHow {
    pub flags: u64,
    pub mode: u64,
    pub resolve: u64,
}

impl OpenHow {
    pub const fn new(flags: i32) -> Self {
        Self { flags: flags as u64, mode: 0, resolve: 0 }
    }
}

/// Opens `path` from `directory`. May sleep, as on a FIFO, unless the flags hold `O_PATH`.
#[inline(always)]
pub fn open_at(directory: &HostFd, path: &[u8], how: OpenHow) -> Result<HostFd> {
    open_from(directory.0, path, how, how.flags & libc::O_PATH as u64 == 0)
}

/// [`open_at`] for the busiest caller, to whose frame the host call then returns.
#[inline(always)]
pub fn open_at_inlined(directory: &HostFd, path: &[u8], how: OpenHow) -> Result<HostFd> {
    open_inlined(directory.0, path, how, how.flags & libc::O_PATH as u64 == 0)
}

/// Like [`open_at`], for a file of the LibOS's own: it is not interrupted.
pub fn open_own_at(directory: &HostFd, path: &[u8], how: OpenHow) -> Result<HostFd> {
    open_from(directory.0, path, how, false)
}

/// Opens a path of the host's own tree, such as a mount's source. It is not interrupted.
pub fn open_host(path: &[u8], flags: i32) -> Result<HostFd> {
    open_from(libc::AT_FDCWD, path, OpenHow::new(flags), false)
}

#[inline]
pub(crate) fn open_from(
    directory: i32,
    path: &[u8],
    how: OpenHow,
    may_sleep: bool,
) -> Result<HostFd> {
    open_inlined(directory, path, how, may_sleep)
}

#[inline(always)]
fn open_inlined(directory: i32, path: &[u8], how: OpenHow, may_sleep: bool) -> Result<HostFd> {
    let how = OpenHow { flags: how.flags | libc::O_CLOEXEC as u64, ..how };
    let size = size_of::<OpenHow>();
    let opened = with_c_string(
        path,
        #[inline(always)]
        |path| {
            // SAFETY: reads the path and a struct open_how.
            HostFd::opened(unsafe {
                if may_sleep {
                    host_blocking!(SYS_openat2, directory, path, &raw const how, size)
                } else {
                    host!(SYS_openat2, directory, path, &raw const how, size)
                }
            })
        },
    );
    match opened {
        Err(EACCES) if broker::has(Duties::ENTRIES | Duties::TERMINALS) => {
            open_through_broker(directory, path, how, may_sleep)
        }
        opened => opened,
    }
}

/// Landlock lets any path be opened with `O_PATH`, so this finds the file and the broker opens it.
#[cold]
fn open_through_broker(
    directory: i32,
    path: &[u8],
    how: OpenHow,
    may_sleep: bool,
) -> Result<HostFd> {
    let (flags, mode) = (how.flags as i32, how.mode as u32);
    let has = |wanted| flags & wanted == wanted;
    let find = |path, flags| {
        let how = OpenHow { resolve: how.resolve, ..OpenHow::new(libc::O_PATH | flags) };
        open_from(directory, path, how, false)
    };
    if has(libc::O_PATH) {
        return Err(EACCES);
    }
    let found = match find(path, flags & (libc::O_NOFOLLOW | libc::O_DIRECTORY)) {
        Err(ENOENT) if has(libc::O_CREAT) => {
            let last = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
            let parent = find(if last == 0 { b"." } else { &path[..last] }, libc::O_DIRECTORY)?;
            let create = Request::Entry(&path[last..], EntryChange::Create { flags, mode });
            match Replies::to(create, &[&parent])?.fd() {
                Err(EEXIST) => find(path, flags & libc::O_NOFOLLOW)?,
                created => return created,
            }
        }
        found => found?,
    };
    if has(libc::O_CREAT | libc::O_EXCL) {
        return Err(EEXIST);
    }
    let is_fifo = found.stat()?.file_type() == libc::S_IFIFO;
    let opened = loop {
        match Replies::to(Request::Open { flags, mode }, &[&found])?.fd() {
            // A lease is being broken, or a FIFO has no reader yet.
            Err(error)
                if (error == EAGAIN || error == ENXIO && is_fifo)
                    && may_sleep
                    && !has(libc::O_NONBLOCK) =>
            {
                broker::pause()
                    .map_err(|why| if why == EINTR { Errno::ERESTARTSYS } else { why })?
            }
            opened => break opened?,
        }
    };
    if !has(libc::O_NOCTTY) {
        offer_as_controlling_terminal(&opened);
    }
    Ok(opened)
}

/// Does what `open` does without `O_NOCTTY`, for a terminal that is no master.
fn offer_as_controlling_terminal(file: &HostFd) {
    let mut index = 0_u32;
    // SAFETY: the first writes an int, and the second takes no pointer.
    let _ =
        unsafe { ioctl!(file, TIOCGPTN, &raw mut index).or_else(|_| ioctl!(file, TIOCSCTTY, 0)) };
}

/// The status of the entry `name` in `directory`. A link is not followed.
pub fn stat_entry(directory: &HostFd, name: &[u8]) -> Result<Stat> {
    let mut stat = Stat::default();
    stat_entry_into(directory, name, &mut stat).map(|()| stat)
}

/// Like [`stat_entry`], without a copy.
#[inline(always)]
pub fn stat_entry_into(directory: &HostFd, name: &[u8], stat: &mut Stat) -> Result<()> {
    with_c_string(
        name,
        #[inline(always)]
        |name| {
            // SAFETY: reads the name and writes a struct stat.
            unsafe {
                host!(SYS_newfstatat, directory, name, &raw mut *stat, libc::AT_SYMLINK_NOFOLLOW)
            }
        },
    )
    .map(drop)
}

/// The target of the link `name` in `directory`, or with an empty name of `directory` itself.
pub fn read_link(directory: &HostFd, name: &[u8]) -> Result<Vec<u8>> {
    read_link_from(directory.0, name)
}

pub(crate) fn read_link_from(directory: i32, name: &[u8]) -> Result<Vec<u8>> {
    for room in [256, libc::PATH_MAX as usize + 1] {
        let mut target = alloc::vec![0; room];
        let len = with_c_string(name, |name| {
            // SAFETY: reads the name and writes at most `room` bytes.
            unsafe { host!(SYS_readlinkat, directory, name, target.as_mut_ptr(), room) }
        })? as usize;
        if len < room {
            target.truncate(len);
            return Ok(target);
        }
    }
    Err(ENAMETOOLONG)
}

/// Stands for the directory of [`HostFd::enter`], as the start of a path.
pub static ENTERED: HostFd = HostFd(libc::AT_FDCWD);

impl HostFd {
    /// Makes this the host's working directory, for all threads.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_fchdir, self) }.map(drop)
    }

    /// Opens the same file again, with other flags and an offset of its own. May sleep.
    pub fn reopen(&self, how: OpenHow) -> Result<HostFd> {
        let flags = how.flags & !(libc::O_NOFOLLOW as u64);
        let may_sleep = flags & libc::O_PATH as u64 == 0;
        let how = OpenHow { flags, resolve: 0, ..how };
        open_from(libc::AT_FDCWD, self.magic_path().as_bytes(), how, may_sleep)
    }

    /// Like [`HostFd::reopen`], for the LibOS's own use: it is not interrupted.
    pub fn reopen_own(&self, flags: i32) -> Result<HostFd> {
        open_host(self.magic_path().as_bytes(), flags)
    }

    /// What the host calls this file now: a path, perhaps with ` (deleted)`, or `pipe:[N]` and such.
    pub fn host_name(&self) -> Result<Vec<u8>> {
        read_link_from(libc::AT_FDCWD, self.magic_path().as_bytes())
    }

    /// Whether a process has the file open for writing. This fd is open for reading, and no guest's.
    pub fn is_being_written(&self) -> bool {
        /// Elsewhere a lease may be refused for a server's reasons.
        const LOCAL: [i64; 5] = [
            libc::TMPFS_MAGIC,
            libc::EXT4_SUPER_MAGIC,
            libc::XFS_SUPER_MAGIC,
            libc::BTRFS_SUPER_MAGIC,
            libc::OVERLAYFS_SUPER_MAGIC,
        ];
        // A writer who comes in between breaks the lease, and SIGIO would end the process.
        let lease = self
            .control(Control::SetSignal, libc::SIGURG as u64)
            .and_then(|_| self.control(Control::SetLease, libc::F_RDLCK as u64))
            .and_then(|_| self.control(Control::SetLease, libc::F_UNLCK as u64));
        match lease {
            Ok(_) => false,
            Err(EAGAIN) if self.statfs().is_ok_and(|it| LOCAL.contains(&(it.magic as i64))) => true,
            Err(_) => self.is_too_busy_to_execute(),
        }
    }

    /// Linux before 6.8 cannot tell.
    fn is_too_busy_to_execute(&self) -> bool {
        let (empty, unreadable) = (c"".as_ptr(), u64::MAX);
        // SAFETY: Linux opens the file, and then fails on the list of arguments.
        let result =
            unsafe { host!(SYS_execveat, self, empty, unreadable, 0, libc::AT_EMPTY_PATH) };
        result == Err(crate::errno::ETXTBSY)
    }

    /// Whether the host grants the `R_OK`, `W_OK` and `X_OK` bits in `mode`.
    pub fn check_access(&self, mode: u32) -> Result<()> {
        let flags = libc::AT_EMPTY_PATH | libc::AT_EACCESS;
        // SAFETY: reads the empty path.
        unsafe { host!(SYS_faccessat2, self, c"".as_ptr(), mode, flags) }.map(drop)
    }
}
