//! Waiting for fds to become ready. Every guest fd has a host fd, so the host does the waiting.

pub(crate) mod epoll;
pub(crate) mod eventfd;
pub(crate) mod list;
pub(crate) mod registrations;
pub(crate) mod select;

use sedge_pal::file::poll::PollTimeout;
use sedge_pal::time::clock::{self, Timespec};

use crate::prelude::*;
use crate::signal::{self, SigSet};

/// When a wait ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deadline {
    Now,
    /// Nanoseconds on the monotonic clock.
    At(i64),
    Never,
}

impl Deadline {
    #[inline]
    pub fn after(timeout: Timespec) -> Result<Self> {
        match timeout {
            Timespec::ZERO => Ok(Self::Now),
            _ if timeout.is_valid() => {
                Ok(Self::At(clock::end_of(libc::CLOCK_MONOTONIC, timeout.as_nanoseconds())))
            }
            _ => Err(EINVAL),
        }
    }

    /// A negative time is endless.
    #[inline]
    pub fn after_milliseconds(timeout: i32) -> Self {
        match timeout {
            ..0 => Self::Never,
            0 => Self::Now,
            _ => Self::At(clock::end_of(libc::CLOCK_MONOTONIC, i64::from(timeout) * 1_000_000)),
        }
    }

    /// No timeout is endless.
    #[inline]
    pub fn read(timeout: Option<GuestAddr>) -> Result<Self> {
        timeout.map_or(Ok(Self::Never), |timeout| Self::after(In::new(timeout).read()?))
    }

    #[inline]
    pub fn patience(self) -> PollTimeout {
        match self {
            Self::Now => PollTimeout::After(Timespec::ZERO),
            Self::At(end) => {
                PollTimeout::After(Timespec::from_nanoseconds(end - clock::monotonic()))
            }
            Self::Never => PollTimeout::Infinite,
        }
    }

    /// Nanoseconds on the monotonic clock.
    pub fn instant(self) -> Option<i64> {
        match self {
            Self::Now => Some(0),
            Self::At(end) => Some(end),
            Self::Never => None,
        }
    }

    pub fn has_passed(self) -> bool {
        matches!(self.patience(), PollTimeout::After(Timespec::ZERO))
    }

    /// The time left, for the calls that report it. They leave a timeout of zero alone.
    pub fn left(self) -> Option<Timespec> {
        match self {
            Self::At(end) => Some(Timespec::from_nanoseconds(end - clock::monotonic())),
            Self::Now | Self::Never => None,
        }
    }

    /// Writes the time left where the guest gave its timeout. As on Linux, a timeout that cannot be
    /// written is no error.
    fn report(self, task: &Task, write: impl FnOnce(Timespec) -> Result<()>) {
        let is_sticky =
            || task.process.attributes.lock().personality & libc::STICKY_TIMEOUTS as u32 != 0;
        if let Some(left) = self.left().filter(|_| !is_sticky()) {
            let _ = write(left);
        }
    }
}

/// Reads the mask that a call waits with.
fn read_mask(mask: Option<In<SigSet>>, size: usize) -> Result<Option<SigSet>> {
    mask.map(|mask| if size == size_of::<SigSet>() { mask.read() } else { Err(EINVAL) }).transpose()
}

/// Waits until `count_ready` finds something, the deadline passes or a signal handler is due.
///
/// What is ready wins over a signal, and the call never starts again after a handler.
#[inline]
fn wait(
    task: &Task,
    deadline: Deadline,
    mask: Option<SigSet>,
    mut count_ready: impl FnMut(PollTimeout) -> Result<usize>,
) -> Result<usize> {
    let attempt = || match count_ready(deadline.patience()) {
        Err(error) if error.is_interruption() => match count_ready(PollTimeout::Zero)? {
            0 => Err(EINTR),
            ready => Ok(ready),
        },
        result => result,
    };
    signal::with_mask(task, mask, || task.block(attempt))
}
