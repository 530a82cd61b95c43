//! Waiting for fds to become ready, as `poll`, `select` and epoll do.

use sedge_pal::file::poll::PollTimeout;
use sedge_pal::time::clock::Timespec;

use super::mask::with_mask;
use crate::base::abi::signal::SigSet;
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::process::task::Task;

/// Reads the mask that a call waits with.
pub(crate) fn read_mask(mask: Option<In<SigSet>>, size: usize) -> Result<Option<SigSet>> {
    mask.map(|mask| if size == size_of::<SigSet>() { mask.read() } else { Err(EINVAL) }).transpose()
}

/// Waits until `count_ready` finds something, the deadline passes or a signal handler is due.
///
/// What is ready wins over a signal, and the call never starts again after a handler.
#[inline]
pub(crate) fn wait_until_ready(
    task: &Task,
    deadline: Deadline,
    mask: Option<SigSet>,
    mut count_ready: impl FnMut(PollTimeout) -> Result<usize>,
) -> Result<usize> {
    let attempt = || match count_ready(deadline.poll_timeout()) {
        Err(error) if error.is_interruption() => match count_ready(PollTimeout::Zero)? {
            0 => Err(EINTR),
            ready => Ok(ready),
        },
        result => result,
    };
    with_mask(task, mask, || task.block(attempt))
}

/// Writes the time left where the guest gave its timeout. As on Linux, a timeout that cannot be
/// written is no error.
pub(crate) fn report_time_left(
    task: &Task,
    deadline: Deadline,
    write: impl FnOnce(Timespec) -> Result<()>,
) {
    let is_sticky = || task.personality() & libc::STICKY_TIMEOUTS as u32 != 0;
    if let Some(left) = deadline.left().filter(|_| !is_sticky()) {
        let _ = write(left);
    }
}
