//! What the supervisor and the guest's processes tell each other. The supervisor takes only counts from it.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};

use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::time::clock::{Offsets, STEADY_CLOCKS};
use zerocopy::FromBytes;

use crate::base::prelude::*;

#[derive(FromBytes)]
#[repr(C)]
pub struct Board {
    /// What the instance uses, as the supervisor has last seen it, in bytes and microseconds.
    pub memory_used: AtomicU64,
    pub cpu_used: AtomicU64,
    /// What every process of a restored instance has in common.
    snapshot_file: [AtomicU64; 2],
    clock_offsets: [AtomicI64; STEADY_CLOCKS.len()],
    /// Not zero once the first program is about to run, so that others may enter.
    has_started: AtomicU32,
    /// Not zero while the instance has used more than its share of the processors. It is a futex.
    is_paused: AtomicU32,
    /// How often the limit on processes has been met.
    pub refused_processes: AtomicU32,
    /// How often each call that Sedge refuses has been made, by its number.
    pub refused_calls: [AtomicU32; 511],
}

sedge_pal::shareable!(Board {
    memory_used,
    cpu_used,
    snapshot_file,
    clock_offsets,
    has_started,
    is_paused,
    refused_processes,
    refused_calls
});

impl Board {
    pub fn has_started(&self) -> bool {
        self.has_started.load(SeqCst) != 0
    }

    pub fn note_refused_process(&self) {
        self.refused_processes.fetch_add(1, Relaxed);
    }

    /// The arguments are zero unless the instance is a copy.
    pub(crate) fn note_start(&self, (device, inode): (u64, u64), offsets: Offsets) {
        self.snapshot_file[0].store(device, Relaxed);
        self.snapshot_file[1].store(inode, Relaxed);
        self.clock_offsets.iter().zip(offsets).for_each(|(to, offset)| to.store(offset, Relaxed));
        self.has_started.store(1, SeqCst);
    }

    /// What [`Self::note_start`] was given.
    pub(crate) fn origin(&self) -> ((u64, u64), Offsets) {
        let file = self.snapshot_file.each_ref().map(|word| word.load(Relaxed));
        (file.into(), self.clock_offsets.each_ref().map(|offset| offset.load(Relaxed)))
    }

    /// A thread that runs notices a pause when it is kicked.
    pub fn set_paused(&self, is_paused: bool) {
        if self.is_paused.swap(is_paused.into(), SeqCst) != 0 && !is_paused {
            let _ = Futex::own(&self.is_paused, false).wake(i32::MAX as u32, ANY_BIT);
        }
    }

    /// For a thread whose attention is wanted. What wants it meanwhile is seen to afterwards.
    #[inline]
    pub(crate) fn sit_out_pause(&self) {
        while self.is_paused.load(Relaxed) != 0 {
            pal::thread::take_attention();
            let _ = Futex::own(&self.is_paused, false).wait(1, ANY_BIT, None);
        }
    }
}
