//! What an open file remembers from one read or write to the next.
//!
//! Whoever writes to a file first counts that in the registry, during a turn on it. Other instances
//! cannot write to a file that is open here. So what was known at a count holds while that stays.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::fd::Stat;
use zerocopy::IntoBytes;

use super::format::Detached;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

/// Counts the changes to a file, and to those with the same digest.
#[derive(Clone, Copy)]
pub(super) struct Changes(&'static AtomicU64);

impl Changes {
    pub fn of(task: &Task, ciphertext: &Stat) -> Self {
        let all = &task.registry().encrypted_changes;
        Self(&all[digest([ciphertext.device, ciphertext.inode].as_bytes()) as usize % all.len()])
    }

    pub fn note(self) {
        self.0.fetch_add(1, SeqCst);
    }
}

struct Known {
    contents: Detached,
    changes: Changes,
    count: u64,
}

impl Known {
    fn is_current(&self) -> bool {
        self.changes.0.load(SeqCst) == self.count
    }
}

/// A copy starts empty.
#[derive(Default)]
pub(super) struct Cache(Mutex<Option<Box<Known>>>);

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Cache {
    /// During a turn.
    pub fn take(&self) -> Option<Detached> {
        self.0.lock().take().filter(|known| known.is_current()).map(|known| known.contents)
    }

    /// During a turn, for a file that has no view.
    pub fn put(&self, contents: Detached, changes: Changes) {
        *self.0.lock() = Some(Box::new(Known { contents, changes, count: changes.0.load(SeqCst) }));
    }

    /// Reads with no turn and no host call, if all of it is at hand.
    pub fn read(&self, offset: u64, to: GuestAddr, len: usize) -> Option<usize> {
        let known = self.0.lock();
        let mut parts = known.as_ref().filter(|it| it.is_current())?.contents.parts(offset, len);
        parts.try_fold(0, |done, part| {
            pal::guest::write(to + done, part?).ok().and(Some(done + part?.len()))
        })
    }
}
