//! A lock for the threads of one process. It sleeps rather than spins, as they may share a CPU.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

const FREE: u32 = 0;
const HELD: u32 = 1;
const WANTED: u32 = 2;

pub struct RawMutex(AtomicU32);

impl RawMutex {
    #[cold]
    fn wait_for_lock(&self) {
        while self.0.swap(WANTED, Acquire) != FREE {
            self.futex(libc::FUTEX_WAIT, WANTED);
        }
    }

    #[cold]
    fn futex(&self, operation: i32, value: u32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word outlives the call. Any early return only makes the caller look again.
        let _ = unsafe { host!(SYS_futex, self.0.as_ptr(), operation, value, 0) };
    }
}

// SAFETY: only the thread that changed the word from FREE holds the lock, with acquire and release.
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
        if self.0.swap(FREE, Release) == WANTED {
            self.futex(libc::FUTEX_WAKE, 1);
        }
    }
}
