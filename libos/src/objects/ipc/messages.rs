//! The messages of a queue, in lists in the words of its shared value.
//!
//! There is a list for each priority in use, and the lists are chained from the highest down. Lists
//! and messages lie in blocks whose sizes are powers of two. The first words chain the free blocks of
//! each size, so no block is at 0.

use zerocopy::IntoBytes;

use crate::base::prelude::*;
use crate::objects::store::Words;

const SIZES: usize = 32;
/// A list's block: the next list, the priority, and its first and last message.
const LIST_LEN: usize = 4;
const FIRST: usize = 2;
const LAST: usize = 3;
/// A message's block: the next message, the type, the number of bytes, and then these.
const TEXT: usize = 3;
/// An empty queue gives its memory back if it has taken more words than this.
const MOST_KEPT: usize = 1 << 17;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Messages {
    count: usize,
    bytes: usize,
    first_list: usize,
    /// How many words have ever been in a block.
    used: usize,
    #[serde(skip)]
    pub words: Words,
}

/// A message, and where it is.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub priority: u32,
    pub kind: i64,
    pub len: usize,
    list: Link,
    message: Link,
}

/// A block with its neighbours in a chain, or 0 for none.
#[derive(Clone, Copy, Default)]
struct Link {
    previous: usize,
    at: usize,
    next: usize,
}

/// The logarithm of the size of the block for `len` words.
fn size_for(len: usize) -> usize {
    len.next_power_of_two().trailing_zeros() as usize
}

fn words_for(bytes: usize) -> usize {
    TEXT + bytes.div_ceil(8)
}

impl Messages {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    fn add_block(&mut self, content: &[u64]) -> Result<usize> {
        let size = size_for(content.len());
        let mut at = self.words.get(size)? as usize;
        if at == 0 {
            at = self.used.saturating_add(SIZES);
            self.used = self.used.saturating_add(1 << size);
        } else {
            self.words.set(size, self.words.get(at)?)?;
        }
        self.words.write(at, content).map(|()| at)
    }

    fn free_block(&mut self, at: usize, len: usize) -> Result<()> {
        self.words.set(at, self.words.get(size_for(len))?)?;
        self.words.set(size_for(len), at as u64)
    }

    /// Makes `list` follow `previous`.
    fn chain_list(&mut self, previous: usize, list: usize) -> Result<()> {
        match previous {
            0 => self.first_list = list,
            _ => self.words.set(previous, list as u64)?,
        }
        Ok(())
    }

    /// Puts it behind all whose priority is no lower.
    pub(super) fn push(&mut self, priority: u32, kind: i64, text: &[u8]) -> Result<()> {
        let mut block = vec![0; words_for(text.len())];
        (block[1], block[2]) = (kind as u64, text.len() as u64);
        block[TEXT..].as_mut_bytes()[..text.len()].copy_from_slice(text);
        let message = self.add_block(&block)? as u64;
        self.count = self.count.saturating_add(1);
        self.bytes = self.bytes.saturating_add(text.len());

        let (mut previous, mut list, mut above) = (0, self.first_list, u64::MAX);
        while list != 0 {
            let [next, own, _, last] = self.words.several(list)?;
            if own == priority.into() {
                self.words.set(last as usize, message)?;
                return self.words.set(list + LAST, message);
            } else if own < priority.into() || own >= above {
                break;
            }
            (previous, list, above) = (list, next as usize, own);
        }
        let new = self.add_block(&[list as u64, priority.into(), message, message])?;
        self.chain_list(previous, new)
    }

    /// The one that follows `entry`. The default is before the first.
    fn after(&self, mut entry: Entry) -> Result<Entry> {
        let (mut previous, mut at) = (entry.message.at, entry.message.next);
        if at == 0 {
            let list = if entry.list.at == 0 { self.first_list } else { entry.list.next };
            let [next, priority, first, _] = self.words.several(list)?;
            entry.list = Link { previous: entry.list.at, at: list, next: next as usize };
            (entry.priority, previous, at) = (priority as u32, 0, first as usize);
        }
        let [next, kind, len] = self.words.several(at)?;
        // A guest can write anything to the file.
        if at == 0 || entry.list.at == 0 || len > u32::MAX.into() {
            return Err(EIO);
        }
        let message = Link { previous, at, next: next as usize };
        Ok(Entry { kind: kind as i64, len: len as usize, message, ..entry })
    }

    /// In the order of delivery. The caller stops at an error.
    pub(super) fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        let mut last = Entry::default();
        (0..self.count).map(move |_| self.after(last).inspect(|entry| last = *entry))
    }

    pub(super) fn text(&self, entry: &Entry) -> Result<Vec<u8>> {
        let words = self.words.many(entry.message.at + TEXT, entry.len.div_ceil(8))?;
        Ok(words.as_bytes()[..entry.len].to_vec())
    }

    /// Nothing has changed since `entry` was found.
    pub(super) fn remove(&mut self, &Entry { list, message, len, .. }: &Entry) -> Result<()> {
        self.count = self.count.saturating_sub(1);
        self.bytes = self.bytes.saturating_sub(len);
        match (message.previous, message.next) {
            _ if self.count == 0 && self.used > MOST_KEPT => {
                *self = Self { words: Words::new(Vec::new()), ..Self::default() };
                return Ok(());
            }
            (0, 0) => {
                self.chain_list(list.previous, list.next)?;
                self.free_block(list.at, LIST_LEN)?;
            }
            (0, next) => self.words.set(list.at + FIRST, next as u64)?,
            (previous, next) => {
                self.words.set(previous, next as u64)?;
                if next == 0 {
                    self.words.set(list.at + LAST, previous as u64)?;
                }
            }
        }
        self.free_block(message.at, words_for(len))
    }

    /// Takes out the first, with its priority.
    pub(super) fn pop(&mut self) -> Result<Option<(u32, Vec<u8>)>> {
        let Some(entry) = self.entries().next().transpose()? else { return Ok(None) };
        let text = self.text(&entry)?;
        self.remove(&entry).map(|()| Some((entry.priority, text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_list_and_uses_its_blocks_again() {
        let (mut messages, mut model) = (Messages::default(), Vec::<(u32, i64, Vec<u8>)>::new());
        let mut state = 1_usize;
        let mut draw = |below: usize| {
            state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (state >> 33) % below
        };
        for kind in 0..5000 {
            if draw(20) >= model.len() {
                let (priority, text) = (draw(4) as u32, vec![kind as u8; draw(100)]);
                messages.push(priority, kind, &text).unwrap();
                model.insert(model.partition_point(|it| it.0 >= priority), (priority, kind, text));
            } else {
                let at = draw(model.len());
                let entry = messages.entries().nth(at).unwrap().unwrap();
                let text = messages.text(&entry).unwrap();
                assert_eq!((entry.priority, entry.kind, text), model.remove(at));
                messages.remove(&entry).unwrap();
            }
            assert_eq!(messages.bytes(), model.iter().map(|it| it.2.len()).sum());
        }
        assert!(messages.used < 1000);
    }
}
