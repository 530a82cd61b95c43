//! The host calls that the front, the supervisor and the reaper make, and the host's types.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit};
use rustix::thread::UnshareFlags;
use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStatus;
use sedge_pal::{HostFd, HostPid};

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub fn path_bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().to_vec()
}

/// Raises this process's soft limit to the hard one, if it can, and gives the old pair.
pub fn lift_limit(resource: Resource) -> Rlimit {
    let old = getrlimit(resource);
    if old.current != old.maximum {
        let _ = setrlimit(resource, Rlimit { current: old.maximum, ..old });
    }
    old
}

/// Returns the child's id in the parent. The process has one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Like `fork`, with more flags. The process has one thread.
pub fn clone(flags: i32) -> io::Result<Option<Pid>> {
    // SAFETY: with one thread, the child inherits no held lock. The C library keeps the parent's
    // thread id there, but uses that only for threads and their locks, of which the child has none.
    match unsafe { libc::syscall(libc::SYS_clone, flags | libc::SIGCHLD, 0, 0, 0, 0) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid as i32)),
    }
}

pub fn unshare(flags: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the flags are those of namespaces, and leave the fds as they are.
    unsafe { rustix::thread::unshare_unsafe(flags) }
}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// Blocks every signal, and returns those that were blocked before.
pub fn block_signals() -> u64 {
    let (all, mut before) = (u64::MAX, 0u64);
    // SAFETY: reads and writes one word each.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            libc::SIG_SETMASK,
            &raw const all,
            &raw mut before,
            8,
        )
    };
    before
}

/// The signals that this process ignores, one bit each from 1.
pub fn ignored_signals() -> u64 {
    let is_ignored = |signal: &i32| {
        let mut action = [0usize; 4];
        // SAFETY: writes the kernel's struct sigaction, which is four words with the handler first.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, *signal, 0, action.as_mut_ptr(), 8) };
        action[0] == libc::SIG_IGN
    };
    (1..=64).filter(is_ignored).fold(0, |set, signal| set | 1 << (signal - 1))
}

/// Sends any signal, real-time ones too.
pub fn kill(process: Pid, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// The blocked signals of this process, as a stream.
pub struct Signals(File);

impl Signals {
    pub fn open() -> io::Result<Self> {
        let all = u64::MAX;
        // SAFETY: reads one word; the result is a new fd, or -1.
        unsafe {
            match libc::syscall(
                libc::SYS_signalfd4,
                -1,
                &raw const all,
                8,
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ) {
                -1 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd as i32))),
            }
        }
    }

    pub fn take(&self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        (&self.0).read_exact(&mut bytes).ok()?;
        // SAFETY: the struct is plain integers, and has just been filled.
        Some(unsafe {
            std::mem::transmute::<[u8; _], MaybeUninit<libc::signalfd_siginfo>>(bytes).assume_init()
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Lets go of these fds, so that only the guest keeps them open.
pub fn release_fds(fds: impl IntoIterator<Item = i32>) {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else { return };
    for fd in fds {
        // SAFETY: the fd stays open, on another file, and nothing of Sedge's owns it.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), fd) };
    }
}

/// Waits until one of these can be read, or the time is up. Says which can.
pub fn await_any<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    patience: Option<Duration>,
) -> [bool; N] {
    let watch = |fd| PollFd::from_borrowed_fd(fd, PollFlags::IN);
    let mut fds: Vec<_> = sources.into_iter().flatten().map(watch).collect();
    let _ = poll(&mut fds, patience.and_then(|time| time.try_into().ok()).as_ref());
    let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
    sources.map(|source| source.is_some() && ready.next() == Some(true))
}

pub fn io_error(errno: sedge_pal::Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.number())
}

/// The PAL's form of an id.
pub fn pal_pid(pid: Pid) -> HostPid {
    HostPid::from_raw(pid.as_raw_pid())
}

/// The PAL's form of an fd.
pub fn pal_fd(fd: impl Into<OwnedFd>) -> HostFd {
    // SAFETY: its owner gives it up.
    unsafe { HostFd::adopt(fd.into().into_raw_fd()) }
}

pub fn borrow(fd: &HostFd) -> BorrowedFd<'_> {
    // SAFETY: a `HostFd` is open for as long as it lives.
    unsafe { BorrowedFd::borrow_raw(fd.number()) }
}

pub fn owned(fd: HostFd) -> OwnedFd {
    // SAFETY: its owner gives it up.
    unsafe { OwnedFd::from_raw_fd(std::mem::ManuallyDrop::new(fd).number()) }
}

pub fn status(task: Pid) -> Option<TaskStatus> {
    TaskStatus::read(HostTask::process(pal_pid(task))).ok()
}

pub fn parent_of(task: Pid) -> Option<Pid> {
    Pid::from_raw(status(task)?.parent.raw())
}

/// All that `/proc` lists.
pub fn processes() -> impl Iterator<Item = Pid> {
    let pid = |entry: io::Result<fs::DirEntry>| {
        Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?)
    };
    fs::read_dir("/proc").into_iter().flatten().filter_map(pid)
}

pub fn descends_from(task: Pid, ancestor: Pid) -> bool {
    let parent = |&task: &Pid| parent_of(task);
    // The second look gets past a parent that ended during the first.
    (0..2).any(|_| std::iter::successors(parent(&task), parent).any(|above| above == ancestor))
}

/// Quick, but it can miss one while another ends.
pub fn children_of(process: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.as_raw_pid()));
    let lists = threads.into_iter().flatten().flatten();
    let text: String =
        lists.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    pids_in(&text)
}

/// Of a process with one thread. It misses none, since only the caller can take one off the list.
pub fn own_children() -> Vec<Pid> {
    pids_in(&fs::read_to_string("/proc/thread-self/children").unwrap_or_default())
}

fn pids_in(text: &str) -> Vec<Pid> {
    text.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

fn children() -> Vec<Pid> {
    let own = Some(rustix::process::getpid());
    processes().filter(|&pid| parent_of(pid) == own).collect()
}

/// Kills and reaps every descendant. Their orphans come to this process, generation by generation.
pub fn kill_descendants() {
    let any_child = WaitOptions::from_bits_retain(libc::__WALL as u32);
    while rustix::process::wait(any_child | WaitOptions::NOHANG).is_ok() {
        let children = children();
        for &child in &children {
            let _ = rustix::process::kill_process(child, Signal::KILL);
        }
        for child in children {
            let _ = rustix::process::waitpid(Some(child), any_child);
        }
    }
}

/// Copies to stderr what a pipe that does not block holds now. Returns whether more may come.
pub fn relay(pipe: impl Read) -> bool {
    const LARGEST_PIPE: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let is_at_end = pipe.take(LARGEST_PIPE).read_to_end(&mut bytes).is_ok() && bytes.is_empty();
    let _ = io::Write::write_all(&mut io::stderr(), &bytes);
    !is_at_end
}
