//! Reads and writes tar archives as streams.
//!
//! The `tar` crate gives only the layout of a header. Its own reader takes extended headers of any
//! size into memory, splits them at a newline in a name or an xattr, and has no PAX sparse files.

mod pax;
mod read;
mod write;

use sedge_libos::overlay::index::Item;

pub use self::read::Reader;
pub use self::write::Writer;

const BLOCK: u64 = 512;

/// One entry of an archive.
#[derive(Default)]
pub struct Member {
    /// As the archive spells it.
    pub path: Vec<u8>,
    /// Without its `inode`.
    pub item: Item,
    /// It is another name for the file at `item.target`.
    pub is_hard_link: bool,
}

impl Member {
    /// As in `S_IFMT`.
    pub fn file_type(&self) -> u32 {
        self.item.owners.mode & libc::S_IFMT
    }
}

/// What follows so many bytes, up to the end of their block.
fn padding(len: u64) -> u64 {
    len.wrapping_neg() % BLOCK
}
