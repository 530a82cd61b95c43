//! The signals that wait for a process or a thread.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use crate::base::abi::signal::{SigSet, Signal, is_from_timer};
use crate::base::prelude::*;
use crate::base::span::address_of;

#[derive(Default)]
pub(crate) struct Pending {
    /// Which signals the queue holds, for reading without the lock.
    set: AtomicU64,
    queue: Mutex<VecDeque<SigInfo>>,
}

impl Pending {
    #[inline]
    pub fn set(&self) -> SigSet {
        SigSet(self.set.load(SeqCst))
    }

    pub(crate) fn addresses(&self) -> u64 {
        address_of(&self.set)
    }

    pub fn len(&self) -> usize {
        self.queue.lock().len()
    }

    pub fn list(&self) -> Vec<SigInfo> {
        self.queue.lock().iter().copied().collect()
    }

    /// A standard signal that is pending already is not added again, unless a timer sends it.
    pub fn add(&self, info: &SigInfo) {
        let mut queue = self.queue.lock();
        if Signal(info.signal).is_real_time() || !self.set().has(info.signal) || is_from_timer(info)
        {
            queue.push_back(*info);
            self.set.fetch_or(SigSet::of(&[info.signal]).0, SeqCst);
        }
    }

    /// Takes the oldest of the lowest signal in `wanted`, faults first.
    pub fn take(&self, wanted: SigSet) -> Option<SigInfo> {
        if self.set().0 & wanted.0 == 0 {
            return None;
        }
        let mut queue = self.queue.lock();
        let ready = self.set().0 & wanted.0;
        let urgent = ready & SigSet::SYNCHRONOUS.0;
        let signal = (if urgent != 0 { urgent } else { ready }).trailing_zeros() as i32 + 1;
        let at = queue.iter().position(|info| info.signal == signal)?;
        let info = queue.remove(at);
        if !queue.range(at..).any(|info| info.signal == signal) {
            self.set.fetch_and(!SigSet::of(&[signal]).0, SeqCst);
        }
        info
    }

    /// For `execve`, which deletes the timers.
    pub fn discard_from_timers(&self) {
        let mut queue = self.queue.lock();
        queue.retain(|info| !is_from_timer(info));
        self.set.store(queue.iter().fold(0, |set, it| set | SigSet::of(&[it.signal]).0), SeqCst);
    }

    pub fn discard(&self, unwanted: SigSet) {
        if self.set().0 & unwanted.0 != 0 {
            let mut queue = self.queue.lock();
            queue.retain(|info| !unwanted.has(info.signal));
            self.set.fetch_and(!unwanted.0, SeqCst);
        }
    }
}

impl From<Vec<SigInfo>> for Pending {
    fn from(infos: Vec<SigInfo>) -> Self {
        let pending = Self::default();
        infos.iter().for_each(|info| pending.add(info));
        pending
    }
}

#[cfg(test)]
mod tests {
    use libc::{SI_TIMER, SI_USER, SIGSEGV, SIGUSR1, SIGUSR2};

    use super::*;
    use crate::base::abi::signal::{FROM_TIMER, plain_info};

    fn pending(signals: &[(i32, i32)]) -> Pending {
        Vec::from_iter(signals.iter().map(|&(signal, code)| plain_info(signal, code))).into()
    }

    fn drain(pending: &Pending, wanted: SigSet) -> Vec<(i32, i32)> {
        core::iter::from_fn(|| pending.take(wanted)).map(|it| (it.signal, it.code)).collect()
    }

    #[test]
    fn standard_signals_merge_and_real_time_ones_queue_in_order() {
        let queue = pending(&[(40, -1), (SIGUSR1, -1), (40, -3), (SIGUSR1, -3)]);
        assert_eq!(drain(&queue, SigSet(!0)), [(SIGUSR1, -1), (40, -1), (40, -3)]);
        assert_eq!(queue.set().0, 0);
    }

    #[test]
    fn a_fault_comes_first_and_a_blocked_signal_stays() {
        let queue = pending(&[(SIGUSR2, SI_USER), (SIGUSR1, SI_USER), (SIGSEGV, 1)]);
        let blocked = SigSet::of(&[SIGUSR2]);
        assert_eq!(drain(&queue, SigSet(!blocked.0)), [(SIGSEGV, 1), (SIGUSR1, SI_USER)]);
        assert_eq!(queue.set().0, blocked.0);
    }

    #[test]
    fn a_timers_signal_merges_with_none_and_goes_with_its_timer() {
        let queue = pending(&[(SIGUSR1, SI_USER)]);
        for signal in [SIGUSR1, SIGUSR2] {
            queue.add(&SigInfo { fields: [0, 0, 0, FROM_TIMER], ..plain_info(signal, SI_TIMER) });
        }
        assert_eq!(queue.len(), 3);
        queue.discard_from_timers();
        assert_eq!(queue.set().0, SigSet::of(&[SIGUSR1]).0);
    }
}
