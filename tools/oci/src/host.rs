//! Host calls that several modules make.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::process::Pid;

/// Runs `child` in a new process, which exits with what that gives. The caller has one thread.
pub fn fork(child: impl FnOnce() -> i32) -> Result<Pid> {
    // SAFETY: with one thread, the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).context("cannot start a process"),
        pid => Ok(Pid::from_raw(pid).unwrap_or_else(|| std::process::exit(child()))),
    }
}

/// Whether the caller is root outside any user namespace.
pub fn is_real_root() -> bool {
    const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;
    rustix::process::geteuid().is_root()
        && fs::metadata("/proc/self/ns/user").map_or(true, |it| it.ino() == FIRST_USER_NAMESPACE)
}

/// A path that leads to the very file.
pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// Writes to one of the kernel's files, which is never made.
pub fn set(path: impl AsRef<Path>, value: impl AsRef<[u8]>) -> io::Result<()> {
    io::Write::write_all(&mut File::options().write(true).open(path)?, value.as_ref())
}

/// A reader sees all of `bytes` or none.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let name = path.file_name().unwrap_or_default().display();
    let draft = path.with_file_name(format!(".{name}.{}", std::process::id()));
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    written
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .with_context(|| format!("cannot write {path:?}"))
}

/// Waits until one of these can be read, or the time is up. Says which can.
pub fn await_any<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    patience: Option<Duration>,
) -> [bool; N] {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let patience = patience.and_then(|time| time.try_into().ok());
    while poll(&mut fds, patience.as_ref()) == Err(Errno::INTR) {}
    fds.map(|fd| !fd.revents().is_empty())
}

/// Asks `look` again and again, until it has an answer or the time is up.
pub fn await_some<T>(patience: Duration, mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(2)),
            answer => return answer,
        }
    }
}

/// Closes what the caller was started with, but for 0, 1, 2 and `count` more. It has opened nothing yet.
pub fn keep_fds(count: u16) -> Result<()> {
    let end = 3 + i32::from(count);
    // SAFETY: nothing in this process owns an fd yet, and the calls take no pointer.
    let closed = unsafe {
        libc::syscall(libc::SYS_close_range, end, u32::MAX, 0);
        (3..end).find(|&fd| libc::fcntl(fd, libc::F_GETFD) == -1)
    };
    closed.map_or(Ok(()), |fd| bail!("--preserve-fds: the fd {fd} is not open"))
}

/// Puts `file` in the place of each of these fds, which the caller was started with.
pub fn redirect(file: impl AsFd, fds: impl IntoIterator<Item = RawFd>) {
    for fd in fds {
        // SAFETY: the number stays open, and nothing in this process owns it.
        unsafe { libc::dup2(file.as_fd().as_raw_fd(), fd) };
    }
}

/// Lets go of these fds, so that only the guest keeps them open.
pub fn release(fds: impl IntoIterator<Item = RawFd>) {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        redirect(null, fds);
    }
}

/// The process and all that descend from it.
pub fn family(process: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let text: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    let children = text.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?));
    [process].into_iter().chain(children.flat_map(family)).collect()
}
