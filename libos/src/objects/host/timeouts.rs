//! Calls that a socket's timeout may limit, or that a signal may cut short. Any host fd may be a socket's.

use sedge_pal::file::poll::Watch;
use sedge_pal::socket::Socket;
use sedge_pal::time::clock::{Timespec, Timeval};

use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::process::Task;

/// Which of a socket's two timeouts limits a call.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Receive,
    Send,
}

/// Like [`Task::block`], for a call that a socket's timeout may limit.
///
/// The host starts that timeout anew with each attempt, so signals that the guest does not notice
/// could put it off for ever. After the first of them, this keeps the time itself.
#[inline]
pub(crate) fn block<T>(
    task: &Task,
    host: &HostFd,
    direction: Direction,
    mut call: impl FnMut() -> Result<T>,
) -> Result<T> {
    let mut deadline = Deadline::Never;
    task.block(|| {
        if deadline != Deadline::Never {
            poll_until(host, direction, deadline)?;
        }
        let result = call();
        // Only a call with a timeout gives EINTR where others ask for a restart.
        if matches!(result, Err(EINTR)) && deadline == Deadline::Never {
            deadline = timeout(host, direction).unwrap_or(Deadline::Never);
        }
        result
    })
}

/// Whether a host signal may be why a send or a write to `host` has just come back short.
#[cold]
pub(crate) fn was_cut_short(task: &Task, host: &HostFd) -> bool {
    pal::thread::wants_attention() || may_have_lost_signal(task, host, Direction::Send)
}

/// A signal for the process wakes one thread, but another may take it first. That leaves no trace
/// here, so with threads every other cause of a short transfer is ruled out instead.
#[cold]
pub(crate) fn may_have_lost_signal(task: &Task, host: &HostFd, direction: Direction) -> bool {
    let endings = match direction {
        Direction::Send => libc::POLLERR | libc::POLLHUP,
        Direction::Receive => libc::POLLERR | libc::POLLPRI,
    } as u16;
    // A signal interrupts even a poll that does not wait, but only one that has found nothing.
    let has_ending = || {
        let mut watch = [Watch::new(host, endings)];
        pal::file::poll::poll(&mut watch, pal::file::poll::PollTimeout::Zero) == Ok(1)
            && watch[0].ready & endings != 0
    };
    task.has_other_threads()
        && host.status_flags().is_ok_and(|flags| flags & libc::O_NONBLOCK as u32 == 0)
        && timeout(host, direction).unwrap_or(Deadline::Never) == Deadline::Never
        && !has_ending()
}

#[cold]
pub(crate) fn timeout(host: &HostFd, direction: Direction) -> Result<Deadline> {
    let option = match direction {
        Direction::Receive => libc::SO_RCVTIMEO,
        Direction::Send => libc::SO_SNDTIMEO,
    };
    let Timeval { seconds, microseconds } = Socket(host).option(option)?;
    match Deadline::after(Timespec { seconds, nanoseconds: microseconds * 1000 })? {
        Deadline::Now => Ok(Deadline::Never),
        deadline => Ok(deadline),
    }
}

#[cold]
fn poll_until(host: &HostFd, direction: Direction, deadline: Deadline) -> Result<()> {
    let wanted = match direction {
        Direction::Receive => libc::POLLIN,
        Direction::Send => libc::POLLOUT,
    };
    let watch = Watch::new(host, wanted as u16);
    if deadline.has_passed() || pal::file::poll::poll(&mut [watch], deadline.poll_timeout())? == 0 {
        return Err(EAGAIN);
    }
    Ok(())
}
