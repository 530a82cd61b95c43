//! Small appends that have returned and are in no commit yet.
//!
//! A commit seals and writes four nodes or more. A small append only adds a record to the log, which
//! is the node before the journal's index:
//!
//! ```text
//! | length | nonce | tag | ciphertext |
//! ```
//!
//! A record's key is derived from the tag of the record before it, and the first one's from that of the
//! header. So the log ends at a record that is torn, and is empty again after the next commit.

use alloc::boxed::Box;
use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, little_endian as le};

use super::cipher::{self, Slot};
use super::{Key, NODE, Result, Storage, Tag};

/// The longest append that is worth a record.
pub(super) const LONGEST: usize = 1024;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    len: le::U16,
    nonce: [u8; 16],
    tag: Tag,
}

#[derive(Default)]
pub(super) struct Log {
    /// What follows the content of the last commit.
    pub bytes: Vec<u8>,
    /// How much of the node its records take.
    used: usize,
    /// That of its last record.
    last: Option<Tag>,
    /// That of the records which this value has added. Each follows another tag.
    nonce: Option<[u8; 16]>,
}

impl Log {
    /// Where it is, if the index is at `end`.
    fn place(end: u64) -> u64 {
        end - 1
    }

    /// The records that follow the header with the tag `header`.
    pub fn read(storage: &dyn Storage, end: u64, key: &Key, header: Tag) -> Result<Self> {
        let (mut this, mut node) = (Self::default(), Box::new([0; NODE]));
        storage.read(Self::place(end), &mut node)?;
        while let Ok((head, rest)) = Head::read_from_prefix(&node[this.used..])
            && let Some(sealed) = rest.get(..head.len.get().into()).filter(|it| !it.is_empty())
        {
            let (key, mut bytes) = (this.next_key(key, header, &head), sealed.to_vec());
            if !(Slot { key, tag: head.tag }).unseal(&mut bytes) {
                break;
            }
            this.note(&head, &bytes);
        }
        Ok(this)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn has_room(&self, len: usize) -> bool {
        self.used + size_of::<Head>() + len <= NODE
    }

    /// Stores `bytes`, for which it has room. The other arguments are as for [`Self::read`].
    pub fn add(
        &mut self,
        storage: &dyn Storage,
        end: u64,
        key: &Key,
        header: Tag,
        bytes: &[u8],
    ) -> Result<()> {
        let mut head = Head { len: (bytes.len() as u16).into(), nonce: [0; _], tag: [0; _] };
        match self.nonce.take() {
            Some(nonce) => head.nonce = nonce,
            None => storage.random(&mut head.nonce)?,
        }
        let mut record = [head.as_bytes(), bytes].concat();
        let (front, secret) = record.split_at_mut(size_of::<Head>());
        head.tag = Slot::seal(self.next_key(key, header, &head), secret).tag;
        front.copy_from_slice(head.as_bytes());
        storage.write_part(Self::place(end), self.used, &record)?;
        self.note(&head, bytes);
        self.nonce = Some(head.nonce);
        Ok(())
    }

    fn next_key(&self, key: &Key, header: Tag, head: &Head) -> Key {
        cipher::derive_for_record(key, &self.last.unwrap_or(header), &head.nonce)
    }

    fn note(&mut self, head: &Head, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.used += size_of::<Head>() + bytes.len();
        self.last = Some(head.tag);
    }
}
