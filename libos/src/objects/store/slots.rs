//! A file whose bytes change in place, through a mapping and with no host call.
//!
//! It has a few slots, and a head that says which one counts. A writer takes a free slot, fills it
//! and swaps the head. A reader copies, and starts again if the head has moved on. A writer that is
//! stopped or killed only keeps its slot, and when none is left the file is replaced.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use sedge_pal::ipc::shared::MappedWords;
use zerocopy::IntoBytes;

use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema::STORE_SLOTS as MAGIC;
use crate::process::{Leaving, Subsystem};

/// The words after [`MAGIC`]: the [`Head`], and a bit for each slot that is taken. Then come the slots.
/// Each begins with the length of its bytes.
const HEAD: usize = 1;
const TAKEN: usize = 2;
const FIRST_SLOT: usize = 3;
const SLOTS: usize = 4;
/// Longer bytes are kept in a file that never changes.
const LONGEST: usize = 128 << 10;

/// From the lowest bit: the slot, whether the file is frozen, a count of sleeps, and one of changes.
#[derive(Clone, Copy)]
pub(super) struct Head(u64);

impl Head {
    const SLOT: u64 = SLOTS as u64 - 1;
    const FROZEN: u64 = 1 << 2;
    const SLEEP: u64 = 1 << 3;
    const CHANGE: u64 = 1 << 19;
    const SLEEPS: u64 = Self::CHANGE - Self::SLEEP;

    fn slot(self) -> usize {
        (self.0 & Self::SLOT) as usize
    }

    /// It changes no more, and another file may have its name.
    pub fn is_frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }

    /// Whether someone has gone to sleep since the last change.
    pub fn has_sleepers(self) -> bool {
        self.0 & Self::SLEEPS != 0
    }

    /// Whether only sleeps set the two apart.
    pub fn is_like(self, other: Self) -> bool {
        (self.0 ^ other.0) & !Self::SLEEPS == 0
    }
}

pub(super) struct Slots {
    name: String,
    words: MappedWords,
}

impl Slots {
    /// The content of a new file that holds `bytes`, with room for twice as many.
    pub fn file_for(bytes: &[u8]) -> Option<Vec<u64>> {
        let len = (2 * bytes.len() * SLOTS).next_power_of_two().max(pal::memory::PAGE as usize);
        (bytes.len() <= LONGEST).then(|| {
            let mut words = vec![0; len / 8];
            (words[0], words[TAKEN], words[FIRST_SLOT]) = (MAGIC, 1, bytes.len() as u64);
            words[FIRST_SLOT + 1..].as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
            words
        })
    }

    /// `None` if `file`, which has this content, is of another kind.
    pub fn map(name: &str, file: &HostFd, content: &[u8]) -> Result<Option<Arc<Self>>> {
        if !content.starts_with(MAGIC.as_bytes()) || content.len() < pal::memory::PAGE as usize {
            return Ok(None);
        }
        let words = MappedWords::new(file, content.len() / 8)?;
        Ok(Some(Arc::new(Self { name: name.into(), words })))
    }

    fn slot(&self, index: usize) -> (&AtomicU64, &[AtomicU64]) {
        let len = (self.words.len() - FIRST_SLOT) / SLOTS;
        let slot = &self.words[FIRST_SLOT + index * len..][..len];
        (&slot[0], &slot[1..])
    }

    pub fn head(&self) -> Head {
        Head(self.words[HEAD].load(SeqCst))
    }

    pub fn read(&self) -> (Head, Vec<u8>) {
        loop {
            let head = self.head();
            let (len, words) = self.slot(head.slot());
            let len = (len.load(Relaxed) as usize).min(words.len() * 8);
            let mut bytes = vec![0; len.next_multiple_of(8)];
            for (to, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
                *to = word.load(Relaxed).to_ne_bytes();
            }
            fence(Acquire);
            if self.head().is_like(head) {
                bytes.truncate(len);
                return (head, bytes);
            }
        }
    }

    /// `None` if the bytes are too long, or no slot is free.
    pub fn draft(&self, bytes: &[u8]) -> Option<Draft<'_>> {
        let take =
            |&index: &usize| self.words[TAKEN].fetch_or(1 << index, SeqCst) >> index & 1 == 0;
        let fits = bytes.len() <= self.slot(0).1.len() * 8;
        let first = self.head().slot() + 1;
        let index = (first..first + SLOTS).map(|it| it % SLOTS).filter(|_| fits).find(take)?;
        fence(Release);
        let ((len, words), (whole, rest)) = (self.slot(index), bytes.as_chunks());
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for (word, from) in words.iter().zip(whole) {
            word.store(u64::from_ne_bytes(*from), Relaxed);
        }
        words.get(whole.len()).inspect(|word| word.store(u64::from_ne_bytes(last), Relaxed));
        len.store(bytes.len() as u64, Relaxed);
        Some(Draft { slots: self, index })
    }

    /// Applies `change` to the head, unless the bytes are no longer those of `seen`.
    fn alter(&self, seen: Head, change: impl Fn(u64) -> u64) -> bool {
        let change = |word| Head(word).is_like(seen).then(|| change(word));
        self.words[HEAD].fetch_update(SeqCst, SeqCst, change).is_ok()
    }

    pub fn freeze(&self, seen: Head) -> bool {
        self.alter(seen, |word| word | Head::FROZEN)
    }

    /// Has the next writer wake the caller, even one who has woken the others already.
    pub fn note_sleeper(&self, seen: Head) -> bool {
        self.alter(seen, |word| {
            word & !Head::SLEEPS | ((word & Head::SLEEPS) % Head::SLEEPS + Head::SLEEP)
        })
    }
}

/// A slot that is freed with this: the writer's own, or once that counts, the one that did before.
pub(super) struct Draft<'a> {
    slots: &'a Slots,
    index: usize,
}

impl Draft<'_> {
    /// Gives the new head, if the old one was still exactly `old`.
    pub fn publish(&mut self, old: Head) -> Option<Head> {
        let new = (old.0 & !(Head::CHANGE - 1)).wrapping_add(Head::CHANGE) | self.index as u64;
        self.slots.words[HEAD].compare_exchange(old.0, new, SeqCst, SeqCst).ok()?;
        self.index = old.slot();
        Some(Head(new))
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.slots.words[TAKEN].fetch_and(!(1 << self.index), SeqCst);
    }
}

/// The files that a process keeps mapped, by the digests of their names.
pub(crate) struct MappedValues([Mutex<Option<Arc<Slots>>>; 64]);

impl Default for MappedValues {
    fn default() -> Self {
        Self(core::array::from_fn(|_| Mutex::default()))
    }
}

impl MappedValues {
    pub(super) fn get(&self, digest: u64, name: &str) -> Option<Arc<Slots>> {
        self.0[digest as usize % self.0.len()].lock().clone().filter(|slots| slots.name == name)
    }

    pub(super) fn set(&self, digest: u64, slots: Option<Arc<Slots>>) {
        *self.0[digest as usize % self.0.len()].lock() = slots;
    }
}

stateless!(MappedValues);

impl Subsystem for MappedValues {
    fn name() -> &'static str {
        "mapped values"
    }

    /// A new program gets a new heap, and nothing in the old one is dropped.
    fn leaving(&self, _: &dyn Caller, _: Leaving) {
        self.0.iter().for_each(|slots| *slots.lock() = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(bytes: &[u8]) -> Arc<Slots> {
        let (file, words) = (pal::fd::memfd(b"slots", 0).unwrap(), Slots::file_for(bytes).unwrap());
        file.write_all(words.as_bytes()).unwrap();
        Slots::map("", &file, words.as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn of_two_writers_only_the_first_counts() {
        let slots = holding(b"old");
        let (head, bytes) = slots.read();
        let [mut first, mut second] = [&b"nine byte"[..], b"x"].map(|it| slots.draft(it).unwrap());
        assert!(bytes == b"old" && first.publish(head).is_some() && second.publish(head).is_none());
        assert_eq!(slots.read().1, b"nine byte");
        assert!(!slots.freeze(head) && !slots.note_sleeper(head));
    }

    #[test]
    fn writers_that_get_no_further_use_up_the_slots_and_change_nothing() {
        let slots = holding(b"old");
        (0..9).for_each(|_| drop(slots.draft(b"given up").unwrap()));
        (1..SLOTS).for_each(|_| core::mem::forget(slots.draft(b"killed").unwrap()));
        assert!(slots.draft(b"new").is_none());
        assert_eq!(slots.read().1, b"old");
    }

    #[test]
    fn each_sleeper_foils_a_writer_who_has_not_seen_it() {
        let slots = holding(b"old");
        for _ in 0..70_000 {
            let head = slots.head();
            assert!(slots.note_sleeper(head) && slots.head().has_sleepers());
            assert!(slots.draft(b"new").unwrap().publish(head).is_none());
        }
    }
}
