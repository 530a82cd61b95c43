//! Waiting for a robust futex. If SIGKILL gave its owner no chance to release it, the waiter does.

use libc::FUTEX_TID_MASK;
use sedge_pal::ipc::futex::{Futex, Timeout};

use super::owner;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::robust_list::{Head, abandon};

/// Whether the thread has said that `futex` is the robust lock that it is about to take.
#[inline]
pub(super) fn is_being_locked(task: &Task, futex: Futex) -> bool {
    let names_it = |head: Head| {
        head.pending != 0 && (head.pending & !1).wrapping_add(head.futex_offset) == futex.address.0
    };
    !futex.private && {
        let list = task.thread().robust_list();
        list != 0 && In::new(GuestAddr(list)).read().is_ok_and(names_it)
    }
}

/// Waits for a robust lock, and marks it if its owner turns out to be gone.
pub(crate) fn wait(
    task: &Task,
    futex: Futex,
    expected: u32,
    bits: u32,
    timeout: Option<&Timeout>,
) -> Result<()> {
    let holder = expected & FUTEX_TID_MASK;
    loop {
        let (check, is_last) = owner::next_check(timeout)?;
        match task.block(|| futex.wait(expected, bits, Some(&check))) {
            Err(ETIMEDOUT) if holder != 0 && !owner::is_alive(task, holder) => {
                return abandon(futex.address, holder as Pid, false);
            }
            Err(ETIMEDOUT) if !is_last => {}
            // Only a wait with a timeout of the guest's is never started again.
            Err(EINTR) if timeout.is_none() => return Err(Errno::ERESTARTSYS),
            result => return result,
        }
    }
}
