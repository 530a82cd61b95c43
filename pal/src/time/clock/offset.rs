//! Lets the clocks that never go back carry on from where a snapshot left them.
//!
//! [`super::now`] and the guest's vDSO add the offset, and each call that gives the host a moment
//! takes it off again.

use core::sync::atomic::AtomicI64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Timespec, VDSO_COUNT, now, vdso_functions};
use crate::context;

/// The clocks that have an offset of their own.
pub const STEADY_CLOCKS: [i32; 3] =
    [libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_RAW, libc::CLOCK_BOOTTIME];

/// In nanoseconds, for each of [`STEADY_CLOCKS`].
pub type Offsets = [i64; 3];

static OFFSETS: [AtomicI64; 3] = [const { AtomicI64::new(0) }; 3];

/// Call it while the process has one thread.
#[inline]
pub fn set_offsets(offsets: Offsets) {
    if offsets != [0; 3] {
        OFFSETS.iter().zip(offsets).for_each(|(slot, offset)| slot.store(offset, Relaxed));
    }
}

#[inline]
pub fn offset(clock: i32) -> i64 {
    match clock {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE => OFFSETS[0].load(Relaxed),
        libc::CLOCK_MONOTONIC_RAW => OFFSETS[1].load(Relaxed),
        libc::CLOCK_BOOTTIME | libc::CLOCK_BOOTTIME_ALARM => OFFSETS[2].load(Relaxed),
        _ => 0,
    }
}

/// Zero disarms a timer, so it stays zero, and nothing else becomes zero.
#[inline]
fn shift(time: Timespec, by: i64) -> Timespec {
    if by == 0 || time == Timespec::ZERO || !time.is_valid() {
        return time;
    }
    Timespec::from_nanoseconds(time.as_nanoseconds().saturating_add(by).max(1))
}

#[inline]
pub(super) fn from_host(clock: i32, time: Timespec) -> Timespec {
    shift(time, offset(clock))
}

/// What the host's clock reads when the guest's reads `time`.
#[inline]
pub fn to_host(clock: i32, time: Timespec) -> Timespec {
    shift(time, -offset(clock))
}

/// What a guest's vDSO jumps to.
pub(crate) fn guest_functions() -> [u64; VDSO_COUNT] {
    /// Runs on the guest's stack, as a function that the guest has called.
    unsafe extern "C" fn clock_gettime(clock: i32, to: *mut Timespec) -> i32 {
        // SAFETY: a bad pointer is the guest's fault, here as in the host's vDSO.
        now(clock)
            .map_or_else(|error| -error.number(), |time| unsafe { (to.write_unaligned(time), 0).1 })
    }
    let mut functions = vdso_functions();
    if offset(libc::CLOCK_MONOTONIC) != 0 {
        functions[0] = clock_gettime as *const () as u64;
    }
    functions
}

/// When a wait of `span` nanoseconds ends, if it begins now. The thread remembers the answer, so
/// that a call can be taken up again with the time that it had left.
#[inline]
pub fn end_of(clock: i32, span: i64) -> i64 {
    let block = context::current();
    if !block.repeats_wait.replace(false) {
        block.wait_end.set(now(clock).unwrap_or_default().as_nanoseconds().saturating_add(span));
    }
    block.wait_end.get()
}

/// The last answer of [`end_of`] on this thread.
pub fn last_end() -> i64 {
    context::current().wait_end.get()
}

/// Runs a call in which the first [`end_of`] answers `end`.
pub fn with_end<T>(end: i64, call: impl FnOnce() -> T) -> T {
    let block = context::current();
    block.wait_end.set(end);
    block.repeats_wait.set(true);
    let result = call();
    block.repeats_wait.set(false);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shift_neither_arms_nor_disarms_a_timer() {
        let time = Timespec::from_nanoseconds;
        assert_eq!(shift(time(10), 5), time(15));
        assert_eq!(shift(Timespec::ZERO, 5), Timespec::ZERO);
        assert_eq!(shift(time(10), -20), time(1));
        let invalid = Timespec { seconds: 1, nanoseconds: -1 };
        assert_eq!(shift(invalid, 5), invalid);
    }
}
