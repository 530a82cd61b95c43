//! Runs one command in a session of its own, with a timeout, and leaves no process of it behind.

use std::fmt;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::fchown;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::stage::{User, entries, file_name};

/// How long the other processes may hold the pipes after the first has exited. Sedge's supervisor
/// uses this time to remove the instance.
const GRACE: Duration = Duration::from_secs(2);
const OUTPUT_LIMIT: usize = 64 << 20;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// The exit status, or 128+N for signal N, as `sedge run` reports it.
    Status(i32),
    TimedOut,
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(code @ 129..=192) => write!(out, "status {code} (signal {})", code - 128),
            Self::Status(code) => write!(out, "status {code}"),
            Self::TimedOut => write!(out, "timed out"),
        }
    }
}

pub struct Outcome {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Turns Ctrl-C and the like into an error, on whose way out cases are killed and files removed.
pub fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

pub fn check_interrupt() -> Result<()> {
    ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    Ok(())
}

pub fn run(mut command: Command, user: User, timeout: Duration) -> Result<Outcome> {
    let (stdout, stdout_writer) = io::pipe()?;
    let (stderr, stderr_writer) = io::pipe()?;
    if user.switched {
        command.uid(user.uid).gid(user.gid);
        // Opening /dev/stdout checks the owner of the pipe.
        fchown(&stdout, Some(user.uid), Some(user.gid))?;
        fchown(&stderr, Some(user.uid), Some(user.gid))?;
    }
    command.stdin(Stdio::null()).stdout(stdout_writer).stderr(stderr_writer);
    // SAFETY: `isolate` makes only syscalls.
    unsafe { command.pre_exec(isolate) };
    let mut child =
        command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    drop(command);

    let mut streams = [stdout, stderr].map(|pipe| Stream { pipe: Some(pipe), bytes: Vec::new() });
    let exited = collect(child.id(), &mut streams, timeout);
    // The child is not reaped yet, so its id still names only what it started.
    kill_session(child.id(), streams.iter().any(|stream| stream.pipe.is_some()));
    let status = child.wait()?;
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
    let [stdout, stderr] = streams.map(|stream| stream.bytes);
    Ok(Outcome { end: if exited? { End::Status(code) } else { End::TimedOut }, stdout, stderr })
}

/// Gives the child the same start wherever the runner was started from.
fn isolate() -> io::Result<()> {
    // SAFETY: the calls change only this new process, and their pointers are to live locals. The
    // kernel's `sigaction` is four words, all zero for the default action.
    unsafe {
        libc::setsid();
        libc::umask(0o022);
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        let zeros = [0usize; 4];
        for signal in 1..=64 {
            libc::syscall(libc::SYS_rt_sigaction, signal, zeros.as_ptr(), 0usize, 8usize);
        }
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, zeros.as_ptr(), 0usize, 8usize);
        let mut core = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        libc::getrlimit(libc::RLIMIT_CORE, &mut core);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, ..core });
    }
    Ok(())
}

struct Stream {
    pipe: Option<PipeReader>,
    bytes: Vec<u8>,
}

impl Stream {
    fn fd(&self) -> i32 {
        self.pipe.as_ref().map_or(-1, AsRawFd::as_raw_fd)
    }

    fn read_once(&mut self) -> io::Result<()> {
        let mut buffer = [0; 1 << 16];
        match self.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
            0 => self.pipe = None,
            len if self.bytes.len() < OUTPUT_LIMIT => self.bytes.extend_from_slice(&buffer[..len]),
            _ => {}
        }
        Ok(())
    }
}

/// Reads both streams to their ends. Returns whether the process exited in time.
fn collect(pid: u32, streams: &mut [Stream; 2], timeout: Duration) -> Result<bool> {
    // SAFETY: pidfd_open takes no pointer.
    let pidfd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    ensure!(pidfd >= 0, "cannot watch a case: {}", io::Error::last_os_error());
    // SAFETY: the fd is new, and has no other owner.
    let mut running = Some(unsafe { OwnedFd::from_raw_fd(pidfd as i32) });
    let mut deadline = Instant::now() + timeout;
    loop {
        check_interrupt()?;
        let fds =
            [streams[0].fd(), streams[1].fd(), running.as_ref().map_or(-1, AsRawFd::as_raw_fd)];
        if fds == [-1; 3] || Instant::now() > deadline {
            return Ok(running.is_none());
        }
        let mut polled = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the count is the array's length. A failure leaves `revents` zero.
        unsafe { libc::poll(polled.as_mut_ptr(), 3, 100) };
        for (stream, polled) in streams.iter_mut().zip(polled) {
            if polled.revents != 0 {
                stream.read_once()?;
            }
        }
        if polled[2].revents != 0 {
            running = None;
            deadline = Instant::now() + GRACE;
        }
    }
}

/// Kills the leader's process group and, if `search` is set, the other groups of its session.
fn kill_session(leader: u32, search: bool) {
    let leader = leader as libc::pid_t;
    // SAFETY: kill takes no pointer.
    let kill = |pid| unsafe { libc::kill(pid, libc::SIGKILL) };
    kill(-leader);
    if search {
        let processes = entries("/proc".as_ref()).unwrap_or_default();
        for pid in processes.iter().filter_map(|dir| file_name(dir).parse().ok()) {
            // SAFETY: getsid takes no pointer.
            if unsafe { libc::getsid(pid) } == leader {
                kill(pid);
            }
        }
    }
}
