//! Watches the thread that a futex word names. One that is killed wakes nobody, so waiters look.

use sedge_pal::ipc::futex::Timeout;
use sedge_pal::time::clock::{self, Timespec};

use crate::base::prelude::*;
use crate::process::Task;

const CHECK_EVERY_NANOSECONDS: i64 = 50_000_000;

pub(super) fn is_alive(task: &Task, tid: u32) -> bool {
    let owner = task.registry().thread(tid as Pid);
    owner.is_ok_and(|(member, _)| {
        member.pid == task.pid() || !pal::process::remote::has_ended(member.host)
    })
}

/// When to look next, and whether the guest's own `timeout` ends then.
pub(crate) fn next_check(timeout: Option<&Timeout>) -> Result<(Timeout, bool)> {
    let realtime = timeout.is_some_and(|timeout| timeout.realtime);
    let now = clock::now(if realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC })?;
    let at = Timespec::from_nanoseconds(now.as_nanoseconds() + CHECK_EVERY_NANOSECONDS);
    let last = timeout.filter(|timeout| timeout.at <= at);
    Ok((last.copied().unwrap_or(Timeout { at, realtime }), last.is_some()))
}
