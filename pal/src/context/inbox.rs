//! The host signals that have reached a thread, and its mask of those that may.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::abi::SigInfo;

/// Asks for a thread's attention and means nothing else. Being a standard signal, it never queues.
/// It must be one that gdb can pass on, which SIGSTKFLT is not.
pub(crate) const KICK: i32 = libc::SIGPWR;
/// Carries the guest signals that cannot travel under their own number.
pub(crate) const CARRIER: i32 = 64;

pub(crate) const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What an instruction can raise. The host kills a thread that has one of these blocked.
pub(crate) const SYNCHRONOUS: u64 = bit(libc::SIGSEGV)
    | bit(libc::SIGBUS)
    | bit(libc::SIGILL)
    | bit(libc::SIGFPE)
    | bit(libc::SIGTRAP)
    | bit(libc::SIGSYS);

/// The signals that the handler has noted and the LibOS has not yet taken.
pub(crate) struct Inbox {
    added: AtomicU32,
    taken: AtomicU32,
    /// The inbox was full, so the host holds further signals back.
    pub(crate) throttled: AtomicBool,
    /// What `signal::hold_terminal_signals` has blocked.
    pub(crate) held: AtomicU64,
    /// What `signal::defer` has blocked.
    pub(crate) deferred: AtomicU64,
    slots: [Cell<SigInfo>; 4],
}

impl Inbox {
    pub(crate) fn new() -> Self {
        Self {
            added: AtomicU32::new(0),
            taken: AtomicU32::new(0),
            throttled: AtomicBool::new(false),
            held: AtomicU64::new(0),
            deferred: AtomicU64::new(0),
            slots: Default::default(),
        }
    }

    /// The caller has all signals blocked, so the inbox cannot fill between the look and the change.
    pub(crate) fn unblock(&self) {
        if !self.throttled.load(Relaxed) {
            set_mask(self.held.load(Relaxed) | self.deferred.load(Relaxed));
        }
    }

    fn slot(&self, count: u32) -> &Cell<SigInfo> {
        &self.slots[count as usize % self.slots.len()]
    }

    /// Returns whether there is room for more.
    pub(crate) fn add(&self, info: &SigInfo) -> bool {
        let added = self.added.load(Relaxed);
        let room = self.slots.len() as u32 - added.wrapping_sub(self.taken.load(Acquire));
        if room > 0 {
            self.slot(added).set(*info);
            self.added.store(added.wrapping_add(1), Release);
        }
        room > 1
    }

    /// The oldest signal. Once the inbox is empty, the host may fill it again.
    pub(crate) fn next(&self) -> Option<SigInfo> {
        // This comes first: the inbox can fill at any moment, until it is throttled.
        let is_throttled = self.throttled.load(Acquire);
        self.take().or_else(|| {
            is_throttled.then(|| self.throttled.store(false, Relaxed))?;
            self.unblock();
            self.take()
        })
    }

    fn take(&self) -> Option<SigInfo> {
        let taken = self.taken.load(Relaxed);
        (taken != self.added.load(Acquire)).then(|| {
            let info = self.slot(taken).get();
            self.taken.store(taken.wrapping_add(1), Release);
            info
        })
    }
}

pub(crate) fn set_mask(mask: u64) {
    // SAFETY: reads the mask, and cannot fail.
    let _ = unsafe { host!(SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, 0, 8) };
}

pub(crate) fn block_all() {
    set_mask(!SYNCHRONOUS);
}

/// Runs `work` with signals blocked, which a terminal takes as leave to go on in the background.
pub(crate) fn while_blocked<T>(work: impl FnOnce() -> T) -> T {
    let (all, mut before) = (!SYNCHRONOUS, 0_u64);
    // SAFETY: reads and writes one mask each, and cannot fail.
    let _ =
        unsafe { host!(SYS_rt_sigprocmask, libc::SIG_BLOCK, &raw const all, &raw mut before, 8) };
    let result = work();
    set_mask(before);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_inbox_keeps_order_and_says_when_it_is_full() {
        let inbox = Inbox::new();
        // The counts wrap on the way.
        inbox.added.store(u32::MAX - 1, Relaxed);
        inbox.taken.store(u32::MAX - 1, Relaxed);
        let has_room =
            [1, 2, 3, 4, 5].map(|signal| inbox.add(&SigInfo { signal, ..SigInfo::default() }));
        assert_eq!(has_room, [true, true, true, false, false]);
        assert!(core::iter::from_fn(|| inbox.take()).map(|info| info.signal).eq(1..=4));
    }
}
