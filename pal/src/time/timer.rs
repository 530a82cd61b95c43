//! The host's timers, and its accounts of time. Clocks go by the host's ids.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::abi::{Timespec, Timeval, Usage};
use crate::context::inbox::CARRIER;
use crate::errno::{EINTR, Result};
use crate::fd::HostFd;
use crate::pid::HostPid;

/// Linux's `struct itimerspec`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Itimerspec {
    pub interval: Timespec,
    pub value: Timespec,
}

/// Linux's `struct itimerval`.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Itimerval {
    pub interval: Timeval,
    pub value: Timeval,
}

pub fn resolution(clock: i32) -> Result<Timespec> {
    let mut resolution = Timespec::ZERO;
    // SAFETY: writes a struct timespec.
    unsafe { host!(SYS_clock_getres, clock, &raw mut resolution) }?;
    Ok(resolution)
}

/// The size of `struct timex`, in words.
pub const ADJUSTMENT_WORDS: usize = 26;

/// The clock's state and its `struct timex`. Changes nothing. With `one_shot`, the offset is what
/// is left of an `adjtime`.
pub fn adjustment(clock: i32, one_shot: bool) -> Result<(u64, [u64; ADJUSTMENT_WORDS])> {
    let mut words = [0; ADJUSTMENT_WORDS];
    words[0] = if one_shot { libc::ADJ_OFFSET_SS_READ.into() } else { 0 };
    // SAFETY: reads and writes a struct timex.
    let state = unsafe { host!(SYS_clock_adjtime, clock, words.as_mut_ptr()) }?;
    Ok((state, words))
}

/// The host's `struct timezone`.
pub fn time_zone() -> Result<[i32; 2]> {
    let mut zone = [0; 2];
    // SAFETY: writes a struct timezone.
    unsafe { host!(SYS_gettimeofday, 0, zone.as_mut_ptr()) }?;
    Ok(zone)
}

/// `getrusage`.
pub fn usage(who: i32) -> Result<Usage> {
    let mut usage = Usage::new_zeroed();
    // SAFETY: writes a struct rusage.
    unsafe { host!(SYS_getrusage, who, &raw mut usage) }?;
    Ok(usage)
}

/// `getitimer`.
pub fn interval_timer(which: i32) -> Result<Itimerval> {
    let mut schedule = Itimerval::default();
    // SAFETY: writes a struct itimerval.
    unsafe { host!(SYS_getitimer, which, &raw mut schedule) }?;
    Ok(schedule)
}

/// `setitimer`. Returns the old schedule.
pub fn set_interval_timer(which: i32, new: &Itimerval) -> Result<Itimerval> {
    let mut old = Itimerval::default();
    // SAFETY: reads one struct itimerval and writes another.
    unsafe { host!(SYS_setitimer, which, Some(new), &raw mut old) }?;
    Ok(old)
}

/// A POSIX timer that fires once each time it is armed. It is deleted when dropped.
///
/// It arrives as a signal with the code `SI_TIMER`, whose value is the timer's tag.
pub struct HostTimer(i32);

impl HostTimer {
    /// The signal goes to `thread`, or else to any thread of the process.
    pub fn new(clock: i32, tag: i32, thread: Option<HostPid>) -> Result<Self> {
        let notify = if thread.is_some() { libc::SIGEV_THREAD_ID } else { libc::SIGEV_SIGNAL };
        let (mut event, mut id) = ([0; 16], 0);
        event[..5].copy_from_slice(&[tag, 0, CARRIER, notify, thread.map_or(0, HostPid::raw)]);
        // SAFETY: reads a struct sigevent and writes an int.
        unsafe { host!(SYS_timer_create, clock, event.as_ptr(), &raw mut id) }?;
        Ok(Self(id))
    }

    /// Sets it for a time on its clock, or for that long from now. Zero disarms it.
    pub fn arm(&self, value: Timespec, is_absolute: bool) -> Result<()> {
        let flags = if is_absolute { libc::TIMER_ABSTIME } else { 0 };
        let schedule = Itimerspec { value, interval: Timespec::ZERO };
        // SAFETY: reads a struct itimerspec.
        unsafe { host!(SYS_timer_settime, self.0, flags, &raw const schedule, 0) }.map(drop)
    }
}

impl Drop for HostTimer {
    fn drop(&mut self) {
        // SAFETY: takes no pointer.
        let _ = unsafe { host!(SYS_timer_delete, self.0) };
    }
}

/// `timerfd_create`.
pub fn timerfd(clock: i32, is_nonblocking: bool) -> Result<HostFd> {
    let flags = libc::TFD_CLOEXEC | if is_nonblocking { libc::TFD_NONBLOCK } else { 0 };
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_timerfd_create, clock, flags) })
}

/// A file that polls as readable, or not, as the LibOS says. It is a timer, the one kind of host
/// file that is never writable and needs no second fd.
pub struct Indicator<'a>(pub &'a HostFd);

impl Indicator<'_> {
    pub fn open(is_nonblocking: bool) -> Result<HostFd> {
        timerfd(libc::CLOCK_MONOTONIC, is_nonblocking)
    }

    /// Each time that it is turned on is an edge to epoll.
    pub fn set(&self, is_on: bool) -> Result<()> {
        let value = Timespec { seconds: 0, nanoseconds: is_on.into() };
        self.0.set_timer_schedule(
            libc::TFD_TIMER_ABSTIME as u32,
            &Itimerspec { value, interval: Timespec::ZERO },
        )?;
        // Even a time in the past takes an interrupt to expire.
        while is_on
            && self.0.is_readable_within(Timespec { seconds: 1, nanoseconds: 0 }) == Err(EINTR)
        {
        }
        Ok(())
    }
}

impl HostFd {
    /// `timerfd_gettime`.
    pub fn timer_schedule(&self) -> Result<Itimerspec> {
        let mut schedule = Itimerspec::default();
        // SAFETY: writes a struct itimerspec.
        unsafe { host!(SYS_timerfd_gettime, self, &raw mut schedule) }?;
        Ok(schedule)
    }

    /// `timerfd_settime`. Returns the old schedule.
    pub fn set_timer_schedule(&self, flags: u32, new: &Itimerspec) -> Result<Itimerspec> {
        let mut old = Itimerspec::default();
        // SAFETY: reads one struct itimerspec and writes another.
        unsafe { host!(SYS_timerfd_settime, self, flags, Some(new), &raw mut old) }?;
        Ok(old)
    }
}
