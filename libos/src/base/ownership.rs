//! What the instance has done so far that the host's own owners and checks do not cover. It lies in
//! the registry. While it is empty, the VFS looks neither at credentials nor at the table of inodes.

use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU64};

use sedge_pal::time::clock;
use zerocopy::FromBytes;

use super::prelude::*;

bitflags::bitflags! {
    /// A bit is never cleared. Snapshots store them.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) struct Uses: u64 {
        /// A thread has had other ids or capabilities than the first process.
        const CREDENTIALS = 1;
        /// An inode outside the overlays has a record.
        const RECORDS = 2;
        const OVERLAYS = 4;
        const DEVICES = 8;
        /// A set-ID file may be open for writing.
        const SET_ID = 16;
        /// The same for a file with capabilities.
        const FILE_CAPABILITIES = 32;
        const CHROOT = 64;
        /// The instance is a copy, whose files show the numbers that they had.
        const NUMBERS = 128;

        const TABLE = Self::RECORDS.bits() | Self::OVERLAYS.bits();
        const OWNERS = Self::TABLE.bits() | Self::CREDENTIALS.bits();
    }
}

/// How long a creation is waited for, since its process may have been stopped or killed.
const PATIENCE_NANOSECONDS: i64 = 1_000_000_000;

#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Ownership {
    uses: AtomicU64,
    /// Keeps what is written often off the cache line that every `write` reads.
    padding: [AtomicU64; 7],
    /// For each inode that the host may have and the table has not yet: the time on the monotonic
    /// clock until which others wait for its record. Otherwise 0.
    creations: [AtomicI64; 8],
}

sedge_pal::shareable!(Ownership { uses, padding, creations });

impl Ownership {
    pub const fn new() -> Self {
        Self {
            uses: AtomicU64::new(0),
            padding: [const { AtomicU64::new(0) }; 7],
            creations: [const { AtomicI64::new(0) }; 8],
        }
    }

    #[inline(always)]
    pub fn uses(&self) -> Uses {
        Uses::from_bits_retain(self.uses.load(Acquire))
    }

    /// Whether it has any of them.
    #[inline(always)]
    pub fn has(&self, uses: Uses) -> bool {
        self.uses().intersects(uses)
    }

    pub fn note(&self, uses: Uses) {
        if !self.uses().contains(uses) {
            self.uses.fetch_or(uses.bits(), SeqCst);
        }
    }

    /// Runs `create`, which makes an inode and records its owners, and does not wait for creations.
    pub fn while_creating<T>(&self, create: impl FnOnce() -> T) -> T {
        loop {
            let until = clock::monotonic() + PATIENCE_NANOSECONDS;
            let claim =
                |slot: &&AtomicI64| slot.compare_exchange(0, until, SeqCst, Relaxed).is_ok();
            if let Some(slot) = self.creations.iter().find(claim) {
                let created = create();
                let _ = slot.compare_exchange(until, 0, SeqCst, Relaxed);
                return created;
            }
            self.wait_for_creations();
        }
    }

    pub fn is_creating(&self) -> bool {
        self.creations.iter().any(|slot| slot.load(SeqCst) != 0)
    }

    /// Afterwards, each inode that the caller has seen before has its record.
    #[cold]
    pub fn wait_for_creations(&self) {
        for slot in &self.creations {
            let until = slot.load(SeqCst);
            while until != 0 && slot.load(SeqCst) == until {
                match until.wrapping_sub(clock::monotonic()) {
                    0..=PATIENCE_NANOSECONDS => pal::thread::yield_now(),
                    _ => _ = slot.compare_exchange(until, 0, SeqCst, Relaxed),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_shows_while_it_lasts() {
        let ownership = Ownership::new();
        assert!(ownership.while_creating(|| ownership.is_creating()));
        assert!(!ownership.is_creating());
    }

    #[test]
    fn the_creations_of_killed_processes_are_given_up() {
        let ownership = Ownership::new();
        for (slot, until) in ownership.creations.iter().zip([1, i64::MAX].into_iter().cycle()) {
            slot.store(until, SeqCst);
        }
        ownership.while_creating(|| ());
        assert!(!ownership.is_creating());
    }
}
