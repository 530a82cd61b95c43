//! Memory protection keys. They are the host's, and the LibOS's copies obey them as the kernel's do.

use super::AddressSpace;
use crate::base::prelude::*;

const KEYS: core::ops::Range<i32> = 1..16;

impl AddressSpace {
    pub fn allocate_key(&mut self, rights: u64) -> Result<u64> {
        pal::memory::keys::allocate(rights).inspect(|key| self.keys |= 1 << key)
    }

    pub fn free_key(&mut self, key: i32) -> Result<()> {
        if !self.has_key(key) {
            return Err(EINVAL);
        }
        pal::memory::keys::free(key).map(|()| self.keys &= !(1 << key))
    }

    pub fn has_key(&self, key: i32) -> bool {
        KEYS.contains(&key) && self.keys >> key & 1 == 1
    }

    /// Has the host agree on which keys are allocated, in a fresh process.
    pub(crate) fn allocate_keys(&self) -> Result<()> {
        let up_to_highest = || KEYS.filter(|&key| self.keys >> key != 0);
        up_to_highest().try_for_each(|_| pal::memory::keys::allocate(0).map(drop))?;
        up_to_highest().filter(|&key| !self.has_key(key)).try_for_each(pal::memory::keys::free)
    }

    /// For a new program that the host's `execve` does not start.
    pub(crate) fn free_keys(&self) {
        for key in KEYS.filter(|&key| self.has_key(key)) {
            let _ = pal::memory::keys::free(key);
        }
    }
}
