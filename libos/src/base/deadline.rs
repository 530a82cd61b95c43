//! When a wait ends.

use sedge_pal::file::poll::PollTimeout;
use sedge_pal::ipc::futex::Timeout;
use sedge_pal::time::clock::{self, Timespec};

use super::prelude::*;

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
    pub fn poll_timeout(self) -> PollTimeout {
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
        matches!(self.poll_timeout(), PollTimeout::After(Timespec::ZERO))
    }

    /// The time left, for the calls that report it. They leave a timeout of zero alone.
    pub fn left(self) -> Option<Timespec> {
        match self {
            Self::At(end) => Some(Timespec::from_nanoseconds(end - clock::monotonic())),
            Self::Now | Self::Never => None,
        }
    }
}

/// The moment at which a guest's relative timeout ends.
#[inline]
pub(crate) fn timeout_after(duration: Timespec) -> Result<Timeout> {
    if !duration.is_valid() {
        return Err(EINVAL);
    }
    let at =
        Timespec::from_nanoseconds(clock::end_of(libc::CLOCK_MONOTONIC, duration.as_nanoseconds()));
    Ok(Timeout { at, realtime: false })
}
