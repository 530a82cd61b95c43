//! What is known of a file's content, apart from its storage.

use super::header::Header;
use super::journal::Journal;
use super::{Box, Contents, Key, Nodes, Storage, Tag, pieces};

/// It is right for as long as nobody writes to the file.
pub struct Detached {
    header: Box<Header>,
    tag: Tag,
    trees: Nodes,
    blocks: Nodes,
    journal: Option<Journal>,
}

impl Contents<'_> {
    /// `None` while it depends on a recovery file.
    pub fn detach(self) -> Option<Detached> {
        const MOST_TREES: usize = 8;
        let Self { header, tag, mut trees, blocks, journal, saved, .. } = self;
        while trees.len() > MOST_TREES {
            trees.pop_last();
        }
        saved.is_empty().then_some(Detached { header, tag, trees, blocks, journal })
    }
}

impl Detached {
    pub fn attach<'a>(self, storage: &'a dyn Storage, key: &Key) -> Contents<'a> {
        let Self { header, tag, trees, blocks, journal } = self;
        Contents { trees, blocks, journal, ..Contents::with(storage, key, header, tag) }
    }

    /// The parts of up to `len` bytes from `offset`, with `None` for one that is not at hand.
    pub fn parts(&self, offset: u64, len: usize) -> impl Iterator<Item = Option<&[u8]>> {
        let len = self.header.size.get().saturating_sub(offset).min(len as u64) as usize;
        pieces(offset, len).map(|(block, inside, _)| match block {
            None => Some(&self.header.data[inside]),
            Some(block) => self.blocks.get(&block).map(|node| &node[inside]),
        })
    }
}
