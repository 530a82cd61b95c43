//! Priority-inheritance futexes. Their words hold guest tids, which mean nothing to the host, so the
//! LibOS keeps the protocol on plain host futexes. No priority is lent.
//!
//! The word is the only state, so it works between processes. A thread that has waited takes the lock
//! with `FUTEX_WAITERS` set, and so its unlock comes here and wakes the next.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use sedge_pal::guest::compare_exchange;
use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use zerocopy::IntoBytes;

use super::{owner, robust};
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

fn load(futex: Futex) -> Result<u32> {
    if futex.address.0.is_multiple_of(4) { In::new(futex.address).read() } else { Err(EINVAL) }
}

fn replace(futex: Futex, old: u32, new: u32) -> Result<bool> {
    Ok(compare_exchange(futex.address, old, new)? == old)
}

/// Takes the lock, or else marks it as wanted and returns its word. `seen` is what that was when the
/// caller last had to wait.
fn attempt(
    task: &Task,
    futex: Futex,
    seen: Option<u32>,
    checks_owner: bool,
) -> Result<Option<u32>> {
    let own = task.tid() as u32 | if seen.is_some() { FUTEX_WAITERS } else { 0 };
    loop {
        let word = load(futex)?;
        let owner = word & FUTEX_TID_MASK;
        if owner == task.tid() as u32 {
            return Err(EDEADLK);
        }
        if owner == 0 {
            if replace(futex, word, word | own)? {
                return Ok(None);
            }
        } else if !replace(futex, word, word | FUTEX_WAITERS)? {
        } else if !checks_owner || owner::is_alive(task, owner) {
            return Ok(Some(word | FUTEX_WAITERS));
        } else if seen.is_none()
            && !robust::is_being_locked(task, futex)
            && load(futex)? & FUTEX_TID_MASK == owner
        {
            // A robust lock would have been marked, had its owner not been killed from outside.
            return Err(ESRCH);
        } else if replace(futex, word | FUTEX_WAITERS, own | FUTEX_OWNER_DIED)? {
            return Ok(None);
        }
    }
}

pub(crate) fn try_lock(task: &Task, futex: Futex) -> Result<()> {
    attempt(task, futex, None, true)?.map_or(Ok(()), |_| Err(EAGAIN))
}

/// It starts again after any signal handler, as on Linux.
pub(crate) fn lock(task: &Task, futex: Futex, timeout: Option<&Timeout>) -> Result<()> {
    let word = attempt(task, futex, None, true)?;
    word.map_or(Ok(()), |word| contend(task, futex, word, timeout))
        .map_err(|error| if error.is_interruption() { Errno::ERESTARTNOINTR } else { error })
}

fn contend(task: &Task, futex: Futex, mut word: u32, timeout: Option<&Timeout>) -> Result<()> {
    loop {
        let (check, is_last) = owner::next_check(timeout)?;
        let is_late = match task.block(|| futex.wait(word, ANY_BIT, Some(&check))) {
            Ok(()) | Err(EAGAIN) => false,
            Err(ETIMEDOUT) => true,
            Err(error) => return Err(error),
        };
        match attempt(task, futex, Some(word), is_late)? {
            None => return Ok(()),
            Some(_) if is_late && is_last => return Err(ETIMEDOUT),
            Some(held) => word = held,
        }
    }
}

pub(crate) fn unlock(task: &Task, futex: Futex) -> Result<()> {
    loop {
        if In::<u32>::new(futex.address).read()? & FUTEX_TID_MASK != task.tid() as u32 {
            return Err(EPERM);
        }
        if replace(futex, load(futex)?, 0)? {
            return futex.wake(1, ANY_BIT).map(drop);
        }
    }
}

/// How many waits for a requeue have begun and ended, on `condition` and on words with the same digest.
fn requeue_waits(task: &Task, condition: Futex) -> &'static [AtomicU32; 2] {
    let key = match condition.private {
        true => [task.pid() as u64, condition.address.0],
        // Only this much is the same in every mapping.
        false => [0, condition.address.0 % pal::memory::PAGE],
    };
    let all = &task.registry().requeue_waits;
    &all[digest(key.as_bytes()) as usize % all.len()]
}

/// `FUTEX_WAIT_REQUEUE_PI`: waits on `condition`, and returns holding the lock at `mutex`.
pub(super) fn wait_then_lock(
    task: &Task,
    condition: Futex,
    expected: u32,
    mutex: GuestAddr,
    timeout: Option<&Timeout>,
) -> Result<()> {
    let mutex = other_than(condition, mutex)?;
    let [begun, ended] = requeue_waits(task, condition);
    let woken = task.block(|| {
        begun.fetch_add(1, SeqCst);
        let woken = condition.wait(expected, ANY_BIT, timeout);
        ended.fetch_add(1, SeqCst);
        woken
    });
    woken.map_err(|error| if error.is_interruption() { Errno::ERESTARTNOINTR } else { error })?;
    lock(task, mutex, timeout).map_err(|error| if error.is_interruption() { EAGAIN } else { error })
}

/// `FUTEX_CMP_REQUEUE_PI`. The waiters that Linux would move are woken, and queue for the lock.
pub(super) fn requeue(
    task: &Task,
    condition: Futex,
    count: u32,
    moved: u32,
    mutex: GuestAddr,
    expected: u32,
) -> Result<u64> {
    if count != 1 || moved > i32::MAX as u32 {
        return Err(EINVAL);
    }
    let mutex = other_than(condition, mutex)?;
    // To move waiters to where they are counts them.
    let [begun, ended] = requeue_waits(task, condition);
    let ended = ended.load(SeqCst);
    let asleep = condition.requeue(0, i32::MAX as u32, condition.address, Some(expected))?;
    if asleep > begun.load(SeqCst).wrapping_sub(ended).into() {
        return Err(EINVAL.because("a thread waits there that has not asked to be requeued"));
    }
    condition.requeue((moved + 1).min(i32::MAX as u32), 0, mutex.address, Some(expected))
}

fn other_than(condition: Futex, address: GuestAddr) -> Result<Futex> {
    let mutex = Futex { address, ..condition };
    if address == condition.address { Err(EINVAL) } else { load(mutex).map(|_| mutex) }
}
