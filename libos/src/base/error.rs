//! Why a call fails.
//!
//! An error is Linux's number and nothing else, so that it can be matched and costs nothing. Its
//! reason goes to the trace, which shows it if the call then fails with that number.

use core::fmt::{Arguments, Display};

use sedge_pal::Errno;
use tracing::Level;

/// The targets of the events that the log does not simply write.
pub(crate) const REASON: &str = "reason";
pub(crate) const UNSUPPORTED: &str = "unsupported";

pub(crate) trait Because {
    /// Gives the trace the reason. Say it only once the error is certain, as in `ok_or_else`.
    fn because(self, reason: impl Display) -> Errno;
}

impl Because for Errno {
    #[inline]
    fn because(self, reason: impl Display) -> Errno {
        explain(self, &reason)
    }
}

#[cold]
#[inline(never)]
fn explain(error: Errno, reason: &dyn Display) -> Errno {
    tracing::trace!(target: REASON, errno = error.number(), "{reason}");
    error
}

/// Warns, once per process, that the guest asked for something that Linux has and Sedge does not.
/// Returns `error`, for the handler to fail with.
#[cold]
pub(crate) fn unsupported(what: Arguments<'_>, error: Errno) -> Errno {
    if tracing::enabled!(Level::WARN) {
        let what = alloc::format!("{what}");
        tracing::warn!(target: UNSUPPORTED, unsupported = what.as_str(), "Unsupported {what}");
    }
    error.because(format_args!("unsupported {what}"))
}
