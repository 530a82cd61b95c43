//! The part of a long text that is being read, and the means to go on from it.

use core::any::Any;
use core::ops::Range;

use crate::base::prelude::*;
use crate::base::text::Text;

/// Adds to a text from a cursor on, until it has the given length or there is no more.
pub(super) type More<'a> = Box<dyn FnOnce(&mut Cursor, &mut Text, usize) -> Result<()> + 'a>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Cursor {
    /// Where the text goes on, in the file's own terms. It is 0 at the start.
    pub position: u64,
    /// What makes going on from there cheap. It may be lost at any time.
    #[serde(skip)]
    pub reader: Option<Box<dyn Any + Send>>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Part {
    /// The offset of `bytes` in the whole text.
    start: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// `None` if nothing follows.
    next: Option<Cursor>,
}

/// How a snapshot holds a part: its start, its bytes and the position of its cursor.
pub(super) type SavedPart = (u64, Vec<u8>, Option<u64>);

impl Part {
    /// What comes before the first byte.
    pub fn first() -> Self {
        Self { next: Some(Cursor::default()), ..Self::default() }
    }

    /// What it has from this offset on.
    pub fn from(&self, offset: u64) -> &[u8] {
        self.bytes.get(offset.wrapping_sub(self.start) as usize..).unwrap_or_default()
    }

    /// Whether it has all that the text has in `range`.
    pub fn covers(&self, range: &Range<u64>) -> bool {
        range.start >= self.start
            && (self.next.is_none() || range.end - self.start <= self.bytes.len() as u64)
    }

    /// A part to [`Self::extend`] for a read at `offset`, which takes the reader with it.
    pub fn split_off(&mut self, offset: u64) -> Self {
        let Some(before) = offset.checked_sub(self.start) else { return Self::first() };
        let start = self.start + before.min(self.bytes.len() as u64);
        let next = self.next.as_mut().map(|it| Cursor { reader: it.reader.take(), ..*it });
        Self { start, bytes: self.from(start).to_vec(), next }
    }

    /// Makes it reach `end`, or the end of the text.
    pub fn extend(self, end: u64, more: More<'_>) -> Result<Self> {
        let Self { start, bytes, next: Some(mut cursor) } = self else { return Ok(self) };
        let (mut text, len) = (Text(bytes), (end - start) as usize);
        more(&mut cursor, &mut text, len)?;
        Ok(Self { start, next: (text.0.len() >= len).then_some(cursor), bytes: text.0 })
    }

    pub fn save(&self) -> SavedPart {
        (self.start, self.bytes.clone(), self.next.as_ref().map(|next| next.position))
    }

    pub fn load((start, bytes, next): SavedPart) -> Self {
        Self { start, bytes, next: next.map(|position| Cursor { position, reader: None }) }
    }
}
