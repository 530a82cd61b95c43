//! What an open file remembers from one read or write to the next.
//!
//! Whoever writes to a file first counts that in the registry, during a turn on it. Other instances
//! cannot write to a file that is open here. So what was known at a count holds while that stays.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use once_cell::race::OnceBox;
use zerocopy::IntoBytes;

use super::format::State;
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::process::Task;

/// Counts the changes to a file, and to those with the same digest.
#[derive(Clone, Copy)]
pub(super) struct Changes(&'static AtomicU64);

impl Changes {
    pub fn of(task: &Task, (device, inode): (u64, u64)) -> Self {
        let all = &task.registry().encrypted_changes;
        Self(&all[digest([device, inode].as_bytes()) as usize % all.len()])
    }

    pub fn note(self) {
        self.0.fetch_add(1, SeqCst);
    }
}

struct Known {
    contents: Box<State>,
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
pub(super) struct Cache {
    known: Mutex<Option<Known>>,
    identity: OnceBox<(u64, u64)>,
}

impl Clone for Cache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Cache {
    /// That of its own `ciphertext`.
    pub fn identity(&self, ciphertext: &HostFd) -> Result<(u64, u64)> {
        self.identity.get_or_try_init(|| Ok(Box::new(ciphertext.stat()?.identity()))).copied()
    }

    /// During a turn.
    pub fn take(&self) -> Option<Box<State>> {
        self.known.lock().take().filter(|known| known.is_current()).map(|known| known.contents)
    }

    /// During a turn, for a file that has no view.
    pub fn put(&self, contents: Box<State>, changes: Changes) {
        *self.known.lock() = Some(Known { contents, changes, count: changes.0.load(SeqCst) });
    }

    /// Reads with no turn and no host call, if all of it is at hand.
    pub fn read(&self, offset: u64, to: GuestAddr, len: usize) -> Option<usize> {
        let known = self.known.lock();
        let mut parts = known.as_ref().filter(|it| it.is_current())?.contents.parts(offset, len);
        parts.try_fold(0, |done, part| {
            pal::guest::write(to + done, part?).ok().and(Some(done + part?.len()))
        })
    }
}
