//! Waiting on several host futexes at once.

use crate::errno::Result;
use crate::futex::Timeout;
use crate::guest::GuestAddr;

/// `futex_waitv` on the guest's list. Returns the index of one that was woken. May sleep.
pub fn wait(list: GuestAddr, count: u32, timeout: Option<&Timeout>) -> Result<u64> {
    let realtime = timeout.is_some_and(|timeout| timeout.realtime);
    let clock = if realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
    let time = timeout.map(Timeout::on_host);
    let time = time.as_ref();
    // SAFETY: reads the time, and otherwise touches only guest memory.
    unsafe { host_blocking!(SYS_futex_waitv, list, count, 0, time, clock) }
}
