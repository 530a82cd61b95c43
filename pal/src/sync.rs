//! A lock for the threads of one process. It sleeps rather than spins, as they may share a CPU.
//!
//! A running thread may take it ahead of a sleeping one, but only a few times. Otherwise a loop of
//! `mprotect` in one thread would keep every other from the address space.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

const FREE: u32 = 0;
const HELD: u32 = 1;
const WANTED: u32 = 2;
/// Held, and a waiter has lost too often.
const OWED: u32 = 3;
/// Free, but only for a thread that has waited.
const PASSED: u32 = 4;

/// How often a waiter may lose. Passing the lock leaves it idle until the waiter runs.
const PATIENCE: u32 = 2;
/// A passed lock may have no taker, as in a forked child, so nobody waits for one longer than this.
static PASSED_FOR: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 };

pub struct RawMutex(AtomicU32);

impl RawMutex {
    #[cold]
    fn wait_for_lock(&self) {
        let mut waits = 0;
        loop {
            let state = self.0.load(Relaxed);
            let is_mine = state == FREE || state == PASSED && waits > 0;
            let next = match state {
                _ if is_mine => WANTED,
                HELD | WANTED if waits >= PATIENCE => OWED,
                HELD => WANTED,
                _ => state,
            };
            if self.0.compare_exchange(state, next, Acquire, Relaxed).is_err() {
                continue;
            }
            if is_mine {
                return;
            }
            self.futex(libc::FUTEX_WAIT, next, (next == PASSED).then_some(&PASSED_FOR));
            waits += 1;
        }
    }

    #[cold]
    fn wake_waiter(&self, state: u32) {
        if state == OWED {
            let _ = self.0.compare_exchange(FREE, PASSED, Relaxed, Relaxed);
        }
        self.futex(libc::FUTEX_WAKE, 1, None);
    }

    fn futex(&self, operation: i32, value: u32, timeout: Option<&libc::timespec>) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        let timeout = timeout.map_or(core::ptr::null(), core::ptr::from_ref);
        // SAFETY: both pointers outlive the call. Any early return only makes the caller look again.
        let _ = unsafe { host!(SYS_futex, self.0.as_ptr(), operation, value, timeout) };
    }
}

// SAFETY: only the thread that changed the word from FREE or PASSED holds the lock, with acquire and
// release. Passing is a read-modify-write, so it continues the release sequence of the unlock.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.wait_for_lock();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.0.load(Relaxed) != FREE
    }

    #[inline]
    unsafe fn unlock(&self) {
        let state = self.0.swap(FREE, Release);
        if state != HELD {
            self.wake_waiter(state);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::thread;

    use super::*;

    #[test]
    fn a_holder_that_comes_straight_back_lets_a_starved_waiter_in_first() {
        let has_entered = Mutex::new(false);
        // SAFETY: the raw lock is never unlocked here.
        let raw = unsafe { has_entered.raw() };
        thread::scope(|scope| {
            let held = has_entered.lock();
            scope.spawn(|| *has_entered.lock() = true);
            while raw.0.load(Relaxed) != OWED {
                raw.futex(libc::FUTEX_WAKE, 1, None);
                thread::yield_now();
            }
            drop(held);
            assert!(has_entered.try_lock().is_none_or(|has_entered| *has_entered));
        });
    }

    #[test]
    fn a_lock_that_was_passed_to_nobody_is_taken() {
        let lock = Mutex::from_raw(RawMutex(AtomicU32::new(PASSED)), ());
        assert!(lock.try_lock().is_none());
        drop(lock.lock());
        assert!(!lock.is_locked());
    }

    #[test]
    fn contending_threads_lose_no_update() {
        let count = Mutex::new(0);
        let add = || {
            let mut count = count.lock();
            let before = *count;
            thread::yield_now();
            *count = before + 1;
        };
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..500).for_each(|_| add()));
            }
        });
        assert_eq!(count.into_inner(), 4000);
    }
}
