//! The host's futexes, on words of guest memory or of the instance's shared memory.

use core::sync::atomic::AtomicU32;

use crate::errno::Result;
use crate::guest::GuestAddr;
use crate::time::clock::Timespec;

pub const ANY_BIT: u32 = u32::MAX;

/// A futex word, and whether only this process uses it.
#[derive(Clone, Copy)]
pub struct Futex {
    pub address: GuestAddr,
    pub private: bool,
}

/// When a wait gives up, on the monotonic or the real-time clock.
#[derive(Clone, Copy)]
pub struct Timeout {
    pub at: Timespec,
    pub realtime: bool,
}

impl Timeout {
    #[inline]
    pub(crate) fn on_host(&self) -> Timespec {
        if self.realtime {
            self.at
        } else {
            crate::time::clock::to_host(libc::CLOCK_MONOTONIC, self.at)
        }
    }
}

impl Futex {
    /// A word of the LibOS's own.
    pub fn own(word: &AtomicU32, private: bool) -> Self {
        Self { address: GuestAddr(word.as_ptr() as u64), private }
    }

    #[inline]
    fn operation(self, command: i32) -> i32 {
        command | if self.private { libc::FUTEX_PRIVATE_FLAG } else { 0 }
    }

    /// Sleeps while the word holds `expected`, until a wake-up that has one of `bits`.
    #[inline]
    pub fn wait(self, expected: u32, bits: u32, timeout: Option<&Timeout>) -> Result<()> {
        let realtime = timeout.is_some_and(|timeout| timeout.realtime);
        let clock = if realtime { libc::FUTEX_CLOCK_REALTIME } else { 0 };
        let operation = self.operation(libc::FUTEX_WAIT_BITSET | clock);
        let time = timeout.map(Timeout::on_host);
        let time = time.as_ref();
        // SAFETY: only reads the word and the time.
        unsafe { host_blocking!(SYS_futex, self.address.0, operation, expected, time, 0, bits) }
            .map(drop)
    }

    /// Wakes up to `count` waiters that have one of `bits`, and says how many.
    #[inline]
    pub fn wake(self, count: u32, bits: u32) -> Result<u64> {
        let operation = self.operation(libc::FUTEX_WAKE_BITSET);
        // SAFETY: touches no memory.
        unsafe { host!(SYS_futex, self.address.0, operation, count, 0, 0, bits) }
    }

    /// Wakes `count` waiters and moves `moved` more to `to`, if the word holds `expected`.
    pub fn requeue(
        self,
        count: u32,
        moved: u32,
        to: GuestAddr,
        expected: Option<u32>,
    ) -> Result<u64> {
        let command =
            if expected.is_some() { libc::FUTEX_CMP_REQUEUE } else { libc::FUTEX_REQUEUE };
        let (operation, expected) = (self.operation(command), expected.unwrap_or(0));
        // SAFETY: only reads the word.
        unsafe { host!(SYS_futex, self.address.0, operation, count, moved, to, expected) }
    }

    /// `FUTEX_WAKE_OP`, which changes the guest's word at `other` as `encoded` says.
    pub fn wake_and_change(
        self,
        count: u32,
        other_count: u32,
        other: GuestAddr,
        encoded: u32,
    ) -> Result<u64> {
        let operation = self.operation(libc::FUTEX_WAKE_OP);
        // SAFETY: writes only guest memory.
        unsafe { host!(SYS_futex, self.address.0, operation, count, other_count, other, encoded) }
    }
}

/// `futex_waitv` on the guest's list. Returns the index of one that was woken. May sleep.
pub fn wait_for_any(list: GuestAddr, count: u32, timeout: Option<&Timeout>) -> Result<u64> {
    let realtime = timeout.is_some_and(|timeout| timeout.realtime);
    let clock = if realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
    let time = timeout.map(Timeout::on_host);
    let time = time.as_ref();
    // SAFETY: reads the time, and otherwise touches only guest memory.
    unsafe { host_blocking!(SYS_futex_waitv, list, count, 0, time, clock) }
}
