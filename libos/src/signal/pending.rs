//! The signals that wait for a process or a thread.

use alloc::collections::VecDeque;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::signal::SigInfo;

use super::{SigSet, Signal};
use crate::prelude::*;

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

    pub(super) fn exhibit(&self) -> u64 {
        crate::process::exhibit::address_of(&self.set)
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
        if Signal(info.signal).is_real_time()
            || !self.set().has(info.signal)
            || crate::time::posix::is_from_timer(info)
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
