//! What is known of a file's content, apart from its storage.

use super::header::Header;
use super::journal::Journal;
use super::log::Log;
use super::{Box, Key, Nodes, Tag, pieces};

/// It is right for as long as nobody else writes to the file.
pub struct State {
    pub(super) key: Key,
    pub(super) header: Box<Header>,
    /// That of the header as it is stored.
    pub(super) tag: Tag,
    /// Decrypted tree nodes, by their index in the tree.
    pub(super) trees: Nodes,
    /// A few decrypted blocks, by their index.
    pub(super) blocks: Nodes,
    pub(super) journal: Option<Journal>,
    pub(super) log: Log,
    /// The nodes of a recovery file. Readers see these, and the next commit puts them back.
    pub(super) saved: Nodes,
}

impl State {
    pub(super) fn new(key: &Key, header: Box<Header>, tag: Tag) -> Box<Self> {
        let (trees, blocks, journal, log, saved) = Default::default();
        Box::new(Self { key: *key, header, tag, trees, blocks, journal, log, saved })
    }

    /// The size as of the last commit.
    pub(super) fn committed(&self) -> u64 {
        self.header.size.get()
    }

    /// Up to `len` bytes from `offset`: how many of them are committed, and the rest.
    pub(super) fn split(&self, offset: u64, len: usize) -> (usize, &[u8]) {
        let committed = self.committed().saturating_sub(offset).min(len as u64) as usize;
        let logged = self.log.bytes.get(offset.saturating_sub(self.committed()) as usize..);
        (committed, logged.map_or(&[], |bytes| &bytes[..bytes.len().min(len - committed)]))
    }

    /// The parts of up to `len` bytes from `offset`, with `None` for one that is not at hand.
    pub fn parts(&self, offset: u64, len: usize) -> impl Iterator<Item = Option<&[u8]>> {
        let (len, logged) = self.split(offset, len);
        let committed = pieces(offset, len).map(|(block, inside, _)| match block {
            None => Some(&self.header.data[inside]),
            Some(block) => self.blocks.get(&block).map(|node| &node[inside]),
        });
        committed.chain((!logged.is_empty()).then_some(Some(logged)))
    }
}
