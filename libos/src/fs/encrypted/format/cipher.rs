//! AES-128-GCM with an all-zero IV, which is sound only because no key seals twice.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Key, NODE, Node, Result, Storage, Tag};

pub(super) type Nonce = [u8; 32];

/// What opens one node and proves it unchanged.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(super) struct Slot {
    pub key: Key,
    pub tag: [u8; 16],
}

impl Slot {
    pub fn within(tree: &mut Node, index: u64) -> &mut Self {
        let slots: &mut [Self; NODE / size_of::<Self>()] = zerocopy::transmute_mut!(tree);
        &mut slots[index as usize]
    }

    /// Encrypts `bytes` in place, with a key that has never been used.
    pub fn seal(key: Key, bytes: &mut [u8]) -> Self {
        Self { key, tag: sedge_cipher::seal(&key, &[0; _], bytes) }
    }

    /// Decrypts `bytes` in place, and returns whether they are what was sealed.
    #[must_use]
    pub fn unseal(&self, bytes: &mut [u8]) -> bool {
        sedge_cipher::unseal(&self.key, &[0; _], bytes, &self.tag)
    }
}

/// The key of a header: one round of NIST SP 800-108 in counter mode.
pub(super) fn derive(key: &Key, nonce: &Nonce) -> Key {
    const LABEL: &[u8] = b"SGX-PROTECTED-FS-METADATA-KEY";
    const PADDING: [u8; 64 - LABEL.len()] = [0; _];
    sedge_cipher::cmac(key, &[&1u32.to_le_bytes(), LABEL, &PADDING, nonce, &128u32.to_le_bytes()])
}

/// The key of a record in the log. Its input differs from that of [`derive`] in the first byte.
pub(super) fn derive_for_record(key: &Key, before: &Tag, nonce: &[u8; 16]) -> Key {
    sedge_cipher::cmac(key, &[b"SEDGE_LOG_RECORD", before, nonce])
}

/// Random keys, fetched several at a time.
pub(super) struct FreshKeys<'a> {
    storage: &'a dyn Storage,
    keys: [Key; 8],
    left: usize,
}

impl<'a> FreshKeys<'a> {
    pub fn new(storage: &'a dyn Storage) -> Self {
        Self { storage, keys: Default::default(), left: 0 }
    }

    pub fn take(&mut self) -> Result<Key> {
        if self.left == 0 {
            self.storage.random(self.keys.as_flattened_mut())?;
            self.left = self.keys.len();
        }
        self.left -= 1;
        Ok(self.keys[self.left])
    }
}
