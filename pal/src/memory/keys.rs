//! Memory protection keys. Sedge's own pages have key 0.

use crate::errno::Result;
use crate::memory::GuestPages;

/// `pkey_alloc`, which also sets this thread's rights for the key.
pub fn allocate(rights: u64) -> Result<u64> {
    // SAFETY: no page has the new key yet.
    unsafe { host!(SYS_pkey_alloc, 0, rights) }
}

pub fn free(key: i32) -> Result<()> {
    // SAFETY: changes no access to any page.
    unsafe { host!(SYS_pkey_free, key) }.map(drop)
}

impl GuestPages {
    /// `pkey_mprotect`.
    pub fn protect_with_key(&self, protection: u32, key: i32) -> Result<()> {
        // SAFETY: the pages are the guest's.
        unsafe { host!(SYS_pkey_mprotect, self.start(), self.len(), protection, key) }.map(drop)
    }
}
