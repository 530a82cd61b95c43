//! Waiting for host fds to become ready.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::abi::Timespec;
use crate::allowlist;
use crate::errno::{Errno, Result};
use crate::fd::HostFd;
use crate::guest::GuestAddr;

/// Linux's `struct pollfd`, with a host fd.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Watch {
    fd: i32,
    pub wanted: u16,
    pub ready: u16,
}

impl Watch {
    /// An entry that is never ready.
    pub const IGNORED: Self = Self { fd: -1, wanted: 0, ready: 0 };
    /// An entry that reports `POLLNVAL`: no fd has so high a number.
    pub const CLOSED: Self = Self { fd: i32::MAX, wanted: 0, ready: 0 };

    #[inline]
    pub fn new(fd: &HostFd, wanted: u16) -> Self {
        Self { fd: fd.0, wanted, ready: 0 }
    }
}

/// How long a call waits for readiness.
#[derive(Clone, Copy)]
pub enum PollTimeout {
    /// It only looks, and does so even if the thread's attention is wanted.
    Zero,
    /// It may sleep.
    After(Timespec),
    Infinite,
}

/// Fills in what is ready, and counts the entries for which something is.
#[inline]
pub fn poll(watches: &mut [Watch], timeout: PollTimeout) -> Result<usize> {
    let (start, count) = (watches.as_mut_ptr(), watches.len());
    let mut left = Timespec::ZERO;
    // SAFETY: writes only the entries and the time left.
    unsafe {
        match timeout {
            PollTimeout::Zero => host!(SYS_ppoll, start, count, &raw mut left),
            PollTimeout::After(mut left) => host_blocking!(SYS_ppoll, start, count, &raw mut left),
            PollTimeout::Infinite => host_blocking!(SYS_ppoll, start, count),
        }
    }
    .map(|ready| ready as usize)
}

/// Linux's `struct epoll_event`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct EpollEvent {
    pub events: u32,
    pub data: u64,
}

pub fn new_epoll() -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_epoll_create1, libc::EPOLL_CLOEXEC) })
}

/// `eventfd2`.
pub fn eventfd(value: u32, flags: u32) -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_eventfd2, value, flags | libc::EFD_CLOEXEC as u32) })
}

/// The arguments of `epoll_ctl`.
pub struct EpollChange<'a> {
    pub epoll: &'a HostFd,
    pub operation: i32,
    pub target: &'a HostFd,
    pub event: EpollEvent,
}

impl EpollChange<'_> {
    #[inline]
    pub fn apply(&self) -> Result<()> {
        let event = Some(&self.event);
        // SAFETY: reads the event.
        unsafe { host!(SYS_epoll_ctl, self.epoll, self.operation, self.target, event) }.map(drop)
    }

    /// Applies the change as if the target's host fd had `number`, which may be in use.
    ///
    /// That takes another fd table, so a short-lived thread does it in a copy of ours.
    #[cold]
    pub fn apply_as(&self, number: i32) -> Result<()> {
        let moved = (self.epoll.0 == number).then(|| self.epoll.duplicate()).transpose()?;
        let epoll = moved.as_ref().unwrap_or(self.epoll);
        let flags = libc::CLONE_VM
            | libc::CLONE_FS
            | libc::CLONE_SIGHAND
            | libc::CLONE_THREAD
            | libc::CLONE_VFORK;
        let (all, mut mask, mut result) = (u64::MAX, 0_u64, 0_u64);
        // SAFETY: the thread has every signal blocked and uses no stack. It reads the event and
        // writes the result while this thread is suspended, and changes only its own fd table.
        unsafe {
            host!(SYS_rt_sigprocmask, libc::SIG_SETMASK, Some(&all), &raw mut mask, 8)?;
            let started: u64;
            core::arch::asm!(
                "syscall", "test rax, rax", "jnz 3f",
                "mov eax, {dup3}", "mov edi, r12d", "mov esi, r13d", "xor edx, edx", "syscall",
                "test rax, rax", "js 2f",
                "mov eax, {control}", "mov edi, r14d", "mov esi, r15d", "mov edx, r13d", "mov r10, r8", "syscall",
                "2: mov [r9], rax",
                // The copies must be closed before the caller goes on, which `exit` does too late.
                "mov eax, {close_range}", "xor edi, edi", "mov esi, -1", "xor edx, edx", "syscall",
                "mov eax, {exit}", "syscall",
                "3:",
                dup3 = const allowlist::SYS_dup3.number(), control = const allowlist::SYS_epoll_ctl.number(),
                close_range = const allowlist::SYS_close_range.number(), exit = const allowlist::SYS_exit.number(),
                inlateout("rax") allowlist::SYS_clone.number() => started, in("rdi") flags as u64, in("rsi") 0_u64,
                in("r8") &raw const self.event, in("r9") &raw mut result, in("r12") self.target.0,
                in("r13") number, in("r14") epoll.0, in("r15") self.operation,
                out("rcx") _, out("r11") _, options(nostack),
            );
            host!(SYS_rt_sigprocmask, libc::SIG_SETMASK, Some(&mask), 0, 8)?;
            Errno::check(started).and(Errno::check(result)).map(drop)
        }
    }
}

impl HostFd {
    /// Throws away the next event of an epoll list, and says whether there was one.
    pub fn discard_event(&self) -> Result<bool> {
        let mut event = [0_u32; 3];
        // SAFETY: writes at most one struct epoll_event, which is packed to that size.
        unsafe { host!(SYS_epoll_pwait, self, event.as_mut_ptr(), 1, 0, 0, 8) }
            .map(|count| count != 0)
    }
}

/// Writes up to `room` events to the guest's array.
#[inline]
pub fn epoll_wait(
    epoll: &HostFd,
    events: GuestAddr,
    room: i32,
    timeout: PollTimeout,
) -> Result<usize> {
    // SAFETY: reads the time, and writes only guest memory.
    unsafe {
        match timeout {
            PollTimeout::Zero => {
                host!(SYS_epoll_pwait2, epoll, events, room, Some(&Timespec::ZERO))
            }
            PollTimeout::After(left) => {
                host_blocking!(SYS_epoll_pwait2, epoll, events, room, Some(&left))
            }
            PollTimeout::Infinite => host_blocking!(SYS_epoll_pwait2, epoll, events, room),
        }
    }
    .map(|ready| ready as usize)
}
