//! A file whose bytes change in place, through a mapping and with no host call.
//!
//! It has a few slots, and a head that says which one counts. A writer takes a free slot, fills it
//! and swaps the head. A reader copies, and starts again if the head has moved on. A writer that is
//! stopped or killed only keeps its slot, and when none is left the file is replaced.
//!
//! An array of words may follow the slots. A slot holds *patches* for it beside its bytes, and the array
//! counts only with the patches of the head's slot laid over it. Once a writer has swapped the head,
//! it *folds* its patches into the array, and says so in the word before that. Until it has, the next
//! writer carries them on in its own slot. So nobody waits for a fold, or is misled by half of one.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, fence};

use sedge_pal::ipc::shared::MappedWords;
use sedge_pal::memory::PAGE;
use zerocopy::IntoBytes;

use crate::base::prelude::*;
use crate::base::schema::STORE_SLOTS as MAGIC;

/// The words after [`MAGIC`]: the [`Head`], and a bit for each slot that is taken, with the size of the
/// array in the upper half. Then come the slots. Each begins with the number of its bytes, and in the
/// upper half that of the words of patches which follow them.
const HEAD: usize = 1;
const TAKEN: usize = 2;
const FIRST_SLOT: usize = 3;
const SLOTS: usize = 4;
/// Longer bytes are kept in a file that never changes, and longer patches make a new file.
const LONGEST: usize = 128 << 10;
/// Set in the word before the array while someone folds. The rest is the count of changes in the last
/// head that has been folded.
const FOLDING: u64 = 1;
/// After this many changes without a fold, a writer has been stopped or killed in one.
const MOST_UNFOLDED: u64 = 32;

/// Each patch's place in the array, and its words. Its first word has the place and then the length.
pub(super) fn runs(mut patches: &[u64]) -> impl Iterator<Item = (usize, &[u64])> {
    core::iter::from_fn(move || {
        let (&first, rest) = patches.split_first()?;
        let words;
        (words, patches) = rest.split_at_checked(first as u32 as usize)?;
        Some(((first >> 32) as usize, words))
    })
}

fn load_all(to: &mut [u64], from: &[AtomicU64]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to = from.load(Relaxed));
}

fn store_all(to: &[AtomicU64], from: &[u64]) {
    to.iter().zip(from).for_each(|(to, from)| to.store(*from, Relaxed));
}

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

    fn changes(self) -> u64 {
        self.0 / Self::CHANGE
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
    pub name: String,
    words: MappedWords,
    /// How many words follow the slots: none, or the one for folds and then the array.
    tail: usize,
}

impl Slots {
    /// The content of a new file that holds `bytes` and `array`. A slot has room for twice these bytes
    /// and `patches` more.
    pub fn file_for(bytes: &[u8], array: &[u64], patches: usize) -> Option<Vec<u64>> {
        let tail = if array.is_empty() { 0 } else { 1 + array.len() };
        let slot =
            1 + (2 * (bytes.len() + if patches <= LONGEST { patches } else { 0 })).div_ceil(8);
        let len = FIRST_SLOT + SLOTS * slot.max(64) + tail;
        (bytes.len() <= LONGEST || tail > 0).then(|| {
            let mut words = vec![0; len.next_multiple_of(PAGE as usize / 8)];
            (words[0], words[TAKEN]) = (MAGIC, (tail << 32 | 1) as u64);
            words[FIRST_SLOT] = bytes.len() as u64;
            words[FIRST_SLOT + 1..].as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
            let start = words.len() - array.len();
            words[start..].copy_from_slice(array);
            words
        })
    }

    /// `None` if `file`, which has `len` bytes and begins with `start`, is of another kind.
    pub fn map(name: &str, file: &HostFd, start: &[u8], len: usize) -> Result<Option<Arc<Self>>> {
        if !start.starts_with(MAGIC.as_bytes()) || len < PAGE as usize {
            return Ok(None);
        }
        let words = MappedWords::new(file, len / 8)?;
        let tail = (words[TAKEN].load(Relaxed) >> 32) as usize;
        if FIRST_SLOT + SLOTS + tail > words.len() {
            return Err(EIO);
        }
        Ok(Some(Arc::new(Self { name: name.into(), words, tail })))
    }

    fn slot(&self, index: usize) -> (&AtomicU64, &[AtomicU64]) {
        let len = (self.words.len() - FIRST_SLOT - self.tail) / SLOTS;
        let slot = &self.words[FIRST_SLOT + index * len..][..len];
        (&slot[0], &slot[1..])
    }

    /// The word for folds, and the array.
    fn array(&self) -> Option<(&AtomicU64, &[AtomicU64])> {
        self.words[self.words.len() - self.tail..].split_first()
    }

    /// How many words the array has.
    pub fn room(&self) -> usize {
        self.tail.saturating_sub(1)
    }

    /// How many changes up to `head` have not been folded.
    fn unfolded(&self, head: Head) -> u64 {
        self.array().map_or(0, |(fold, _)| head.changes().saturating_sub(fold.load(SeqCst) >> 1))
    }

    pub fn head(&self) -> Head {
        Head(self.words[HEAD].load(SeqCst))
    }

    /// The head, its bytes, and those of its patches that may not have been folded.
    pub fn read(&self) -> (Head, Vec<u8>, Vec<u64>) {
        loop {
            let head = self.head();
            let (lengths, words) = self.slot(head.slot());
            let lengths = lengths.load(Relaxed) as usize;
            let len = (lengths as u32 as usize).min(words.len() * 8);
            let (words, rest) = words.split_at(len.div_ceil(8));
            let mut bytes = vec![0; words.len() * 8];
            for (to, word) in bytes.as_chunks_mut().0.iter_mut().zip(words) {
                *to = word.load(Relaxed).to_ne_bytes();
            }
            let mut patches = Vec::new();
            if self.unfolded(head) > 0 {
                patches.resize((lengths >> 32).min(rest.len()), 0);
                load_all(&mut patches, rest);
            }
            fence(Acquire);
            if self.head().is_like(head) {
                bytes.truncate(len);
                return (head, bytes, patches);
            }
        }
    }

    /// Copies what the array has from `at` on, and returns whether `head` still counts.
    pub fn read_array(&self, head: Head, at: usize, to: &mut [u64]) -> bool {
        load_all(to, self.array().and_then(|(_, array)| array.get(at..)).unwrap_or_default());
        fence(Acquire);
        self.head().is_like(head)
    }

    /// Writes the patches of `head` into the array, unless another is folding, or carries them by now.
    pub fn fold(&self, head: Head, patches: &[u64]) {
        let Some((fold, array)) = self.array() else { return };
        let mut folded = fold.fetch_or(FOLDING, SeqCst);
        if folded & FOLDING != 0 {
            return;
        }
        if self.head().is_like(head) {
            fence(Release);
            runs(patches)
                .for_each(|(at, from)| store_all(array.get(at..).unwrap_or_default(), from));
            folded = head.changes() << 1;
        }
        fold.store(folded, Release);
    }

    /// `None` if it is all too long, no slot is free, or nobody can fold any more.
    pub fn draft(&self, bytes: &[u8], patches: &[u64]) -> Option<Draft<'_>> {
        let take =
            |&index: &usize| self.words[TAKEN].fetch_or(1 << index, SeqCst) >> index & 1 == 0;
        let (head, len) = (self.head(), bytes.len().div_ceil(8));
        if len + patches.len() > self.slot(0).1.len() || self.unfolded(head) > MOST_UNFOLDED {
            return None;
        }
        let index = (1..=SLOTS).map(|step| (head.slot() + step) % SLOTS).find(take)?;
        fence(Release);
        let ((lengths, words), (whole, rest)) = (self.slot(index), bytes.as_chunks());
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for (word, from) in words.iter().zip(whole) {
            word.store(u64::from_ne_bytes(*from), Relaxed);
        }
        words.get(whole.len()).inspect(|word| word.store(u64::from_ne_bytes(last), Relaxed));
        store_all(&words[len..], patches);
        lengths.store((patches.len() << 32 | bytes.len()) as u64, Relaxed);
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

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn holding(bytes: &[u8], array: &[u64]) -> Arc<Slots> {
        let file = pal::fd::memfd(b"slots", 0).unwrap();
        let words = Slots::file_for(bytes, array, 0).unwrap();
        file.write_all(words.as_bytes()).unwrap();
        Slots::map("", &file, words.as_bytes(), words.len() * 8).unwrap().unwrap()
    }

    #[test]
    fn a_file_is_given_up_if_a_writer_gets_no_further_in_a_fold() {
        let slots = holding(b"", &[1]);
        slots.array().unwrap().0.fetch_or(FOLDING, SeqCst);
        for _ in 0..=MOST_UNFOLDED {
            let head = slots.draft(b"", &[1, 2]).unwrap().publish(slots.head()).unwrap();
            slots.fold(head, &[1, 2]);
            assert_eq!(slots.read().2, [1, 2]);
        }
        assert!(slots.draft(b"", &[]).is_none());
    }

    #[test]
    fn of_two_writers_only_the_first_counts() {
        let slots = holding(b"old", &[]);
        let (head, bytes, _) = slots.read();
        let [mut first, mut second] =
            [&b"nine byte"[..], b"x"].map(|it| slots.draft(it, &[]).unwrap());
        assert!(bytes == b"old" && first.publish(head).is_some() && second.publish(head).is_none());
        assert_eq!(slots.read().1, b"nine byte");
        assert!(!slots.freeze(head) && !slots.note_sleeper(head));
    }

    #[test]
    fn writers_that_get_no_further_use_up_the_slots_and_change_nothing() {
        let slots = holding(b"old", &[]);
        (0..9).for_each(|_| drop(slots.draft(b"given up", &[]).unwrap()));
        (1..SLOTS).for_each(|_| core::mem::forget(slots.draft(b"killed", &[]).unwrap()));
        assert!(slots.draft(b"new", &[]).is_none());
        assert_eq!(slots.read().1, b"old");
    }

    #[test]
    fn each_sleeper_foils_a_writer_who_has_not_seen_it() {
        let slots = holding(b"old", &[]);
        for _ in 0..70_000 {
            let head = slots.head();
            assert!(slots.note_sleeper(head) && slots.head().has_sleepers());
            assert!(slots.draft(b"new", &[]).unwrap().publish(head).is_none());
        }
    }
}
