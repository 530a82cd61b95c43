//! The part of a shared value that may be large: an endless array of words, which start as zeros.
//!
//! A reader looks only at the words that it needs, and a writer stores only those that it has changed.

use zerocopy::IntoBytes;

use super::slots::{Head, Slots, runs};
use crate::base::prelude::*;

/// Another process has changed the value since it was read. It never gets past [`super::retry`].
pub(crate) const CONFLICT: Errno = ESTALE;
/// More words than any value needs.
const MOST: usize = 64 << 20;
/// Each read looks at every patch. Beyond this many, a copy of the whole is cheaper.
const MOST_PATCHES: usize = 1024;

/// The array as it was when its value was read, with the reader's own changes. Whatever reads or
/// writes it may fail with [`CONFLICT`].
#[derive(Default)]
pub(crate) struct Words {
    /// The file that has the array, unless `own` has it.
    shared: Option<(Arc<Slots>, Head)>,
    /// The patches for the file's array, or else all the words.
    own: Vec<u64>,
    patches: usize,
    is_changed: bool,
}

impl Words {
    /// `patches` are those of `head` that the file's array may lack.
    pub(super) fn in_file(slots: &Arc<Slots>, head: Head, patches: Vec<u64>) -> Self {
        let shared = (slots.room() > 0).then(|| (slots.clone(), head));
        Self { shared, patches: runs(&patches).count(), own: patches, is_changed: false }
    }

    pub fn new(words: Vec<u64>) -> Self {
        Self { own: words, is_changed: true, ..Self::default() }
    }

    pub fn get(&self, at: usize) -> Result<u64> {
        self.several(at).map(|[word]| word)
    }

    pub fn several<const N: usize>(&self, at: usize) -> Result<[u64; N]> {
        let mut words = [0; N];
        self.read(at, &mut words).map(|()| words)
    }

    pub fn many(&self, at: usize, count: usize) -> Result<Vec<u64>> {
        let mut words = vec![0; Some(count).filter(|&count| count <= MOST).ok_or(EIO)?];
        self.read(at, &mut words).map(|()| words)
    }

    /// `to` holds zeros.
    fn read(&self, at: usize, to: &mut [u64]) -> Result<()> {
        let end = at.checked_add(to.len()).ok_or(EIO)?;
        let copy = |to: &mut [u64], start: usize, from: &[u64]| {
            let (low, high) = (at.max(start), end.min(start + from.len()));
            if low < high {
                to[low - at..high - at].copy_from_slice(&from[low - start..high - start]);
            }
        };
        match &self.shared {
            None => copy(to, 0, &self.own),
            Some((slots, head)) if slots.read_array(*head, at, to) => {
                runs(&self.own).for_each(|(start, from)| copy(to, start, from))
            }
            Some(_) => return Err(CONFLICT),
        }
        Ok(())
    }

    pub fn set(&mut self, at: usize, word: u64) -> Result<()> {
        self.write(at, &[word])
    }

    pub fn write(&mut self, at: usize, from: &[u64]) -> Result<()> {
        let end = at.checked_add(from.len()).filter(|&end| end <= MOST).ok_or(ENOMEM)?;
        self.is_changed = true;
        if let Some((slots, _)) = &self.shared {
            if end <= slots.room() && self.patches < MOST_PATCHES {
                self.own.reserve(from.len() + 32);
                self.own.push((at << 32 | from.len()) as u64);
                self.own.extend_from_slice(from);
                self.patches += 1;
                return Ok(());
            }
            *self = Self::new(self.all()?);
        }
        if end > self.own.len() {
            self.own.resize(end.next_power_of_two(), 0);
        }
        self.own[at..end].copy_from_slice(from);
        Ok(())
    }

    pub(super) fn is_changed(&self) -> bool {
        self.is_changed
    }

    /// What turns the array of `slots` into this one, if that is known.
    pub(super) fn patches_for(&self, slots: &Slots) -> Option<&[u64]> {
        (self.shared.is_some() || self.own.is_empty() && slots.room() == 0).then_some(&self.own)
    }

    /// How many bytes its patches take.
    pub(super) fn patches_len(&self) -> usize {
        self.shared.as_ref().map_or(0, |_| self.own.as_bytes().len())
    }

    /// The patches have become those of `head`.
    pub(super) fn advance(&mut self, head: Head) {
        self.shared.iter_mut().for_each(|shared| shared.1 = head);
        self.is_changed = false;
    }

    /// Only zeros follow these.
    pub(super) fn all(&self) -> Result<Vec<u64>> {
        self.many(0, self.shared.as_ref().map_or(self.own.len(), |(slots, _)| slots.room()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::slots::tests::holding;
    use super::*;

    fn words_of(slots: &Arc<Slots>) -> Words {
        let (head, _, patches) = slots.read();
        Words::in_file(slots, head, patches)
    }

    /// Returns the new head and its patches.
    fn publish(slots: &Arc<Slots>, at: usize, from: &[u64]) -> (Head, Vec<u64>) {
        let mut words = words_of(slots);
        words.write(at, from).unwrap();
        (slots.draft(b"", &words.own).unwrap().publish(slots.head()).unwrap(), words.own)
    }

    #[test]
    fn a_change_counts_though_its_writer_has_not_folded_it_in() {
        let slots = holding(b"", &[1, 2, 3, 4]);
        let (first, patches) = publish(&slots, 1, &[20, 30]);
        assert_eq!(words_of(&slots).several(0), Ok([1, 20, 30, 4, 0]));
        let (second, both) = publish(&slots, 2, &[300]);
        slots.fold(second, &both);
        // The first writer goes on.
        slots.fold(first, &patches);
        assert!(slots.read().2.is_empty());
        assert_eq!(words_of(&slots).several(0), Ok([1, 20, 300, 4]));
    }

    #[test]
    fn a_reader_sees_no_later_change() {
        let slots = holding(b"", &[1, 2]);
        let early = words_of(&slots);
        publish(&slots, 0, &[10]);
        assert_eq!(early.get(1), Err(CONFLICT));
    }

    #[test]
    fn an_array_that_outgrows_its_file_keeps_its_words() {
        let slots = holding(b"", &[1, 2]);
        let mut words = words_of(&slots);
        words.set(1, 20).and_then(|()| words.set(3, 4)).unwrap();
        assert!(words.patches_for(&slots).is_none());
        assert_eq!(words.all(), Ok(vec![1, 20, 0, 4]));
    }
}
