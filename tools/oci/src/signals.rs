//! Signals by their names, and those that a process catches in order to pass them on.

use std::ffi::c_void;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTTIN, SIGTTOU};
use rustix::process::Pid;

/// From 1 on.
const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
const FIRST_REAL_TIME: i32 = 34;
const LAST: i32 = 64;

/// Takes `15`, `TERM`, `SIGTERM` or `SIGRTMIN+3`.
pub fn parse(text: &str) -> Result<i32, String> {
    let name = text.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let from = |prefix, base: i32| match name.strip_prefix(prefix)? {
        "" => Some(base),
        offset => base.checked_add(offset.parse().ok()?),
    };
    let known = (1..).zip(NAMES.split(' ')).find(|known| known.1 == name).map(|known| known.0);
    (known.or(text.parse().ok()).or(from("RTMIN", FIRST_REAL_TIME)).or(from("RTMAX", LAST)))
        .filter(|number| (0..=LAST).contains(number))
        .ok_or_else(|| "Linux has no such signal".into())
}

/// Sends any signal, real-time ones too.
pub fn send(process: Pid, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// The same by a pidfd.
pub fn send_by_handle(process: impl AsFd, signal: i32) -> io::Result<()> {
    // SAFETY: the only pointer is null.
    match unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, process.as_fd().as_raw_fd(), signal, 0usize, 0)
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub struct Caught {
    pub signal: i32,
    /// Another process has sent it, and not the kernel or a terminal.
    pub is_sent: bool,
}

/// All the signals that this process can catch, as a stream. They are not blocked, since a child
/// would inherit that.
pub struct Signals(PipeReader);

static WRITER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel gives a whole `siginfo_t`. Each call is safe in a handler, and errno is put back.
    unsafe {
        let errno = *libc::__errno_location();
        let is_sent = (*info).si_code <= 0 && (*info).si_pid() != libc::getpid();
        if !is_sent && matches!(signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTTIN | SIGTTOU) {
            // It is about this process, and comes again.
            libc::signal(signal, libc::SIG_DFL);
        } else {
            libc::write(WRITER.load(Relaxed), [signal as u8, is_sent.into()].as_ptr().cast(), 2);
        }
        *libc::__errno_location() = errno;
    }
}

impl Signals {
    pub fn catch() -> Result<Self> {
        let (reader, writer) = io::pipe().context("cannot make a pipe")?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        WRITER.store(writer.into_raw_fd(), Relaxed);
        // SAFETY: zeros are an empty action and an empty set, and the handler is sound at any moment.
        // The calls fail harmlessly for the signals that cannot be caught.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = note as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            (1..=LAST)
                .for_each(|signal| _ = libc::sigaction(signal, &action, std::ptr::null_mut()));
            libc::sigprocmask(libc::SIG_SETMASK, &action.sa_mask, std::ptr::null_mut());
        }
        Ok(Self(reader))
    }

    /// Waits for one.
    pub fn next(&self) -> Result<Caught> {
        let mut bytes = [0; 2];
        (&self.0).read_exact(&mut bytes).context("cannot wait for a signal")?;
        Ok(Caught { signal: bytes[0].into(), is_sent: bytes[1] != 0 })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Signals {
    /// A write to the closed pipe would raise a signal again, and so for ever.
    fn drop(&mut self) {
        WRITER.store(-1, Relaxed);
    }
}
