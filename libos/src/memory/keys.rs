//! Memory protection keys. They are the host's, and the LibOS's copies obey them as the kernel's do.

use super::calls::mprotect;
use super::{AddressSpace, GuestPages, Protection, page_range};
use crate::prelude::*;

syscalls! { Memory:
    pkey_alloc(flags: u64, rights: Rights);
    pkey_free(key: i32), partial("key 0 cannot be freed");
    pkey_mprotect(address: GuestAddr, len: u64, protection: Protection, key: i32);
}

flags! { Rights: u64 { PKEY_DISABLE_ACCESS = 1, PKEY_DISABLE_WRITE = 2 } }

const KEYS: core::ops::Range<i32> = 1..16;

impl AddressSpace {
    fn has_key(&self, key: i32) -> bool {
        KEYS.contains(&key) && self.keys >> key & 1 == 1
    }

    /// Has the host agree on which keys are allocated, in a fresh process.
    pub(super) fn allocate_keys(&self) -> Result<()> {
        let up_to_highest = || KEYS.filter(|&key| self.keys >> key != 0);
        up_to_highest().try_for_each(|_| pal::memory::keys::allocate(0).map(drop))?;
        up_to_highest().filter(|&key| !self.has_key(key)).try_for_each(pal::memory::keys::free)
    }

    /// For a new program that the host's `execve` does not start.
    pub(super) fn free_keys(&self) {
        for key in KEYS.filter(|&key| self.has_key(key)) {
            let _ = pal::memory::keys::free(key);
        }
    }
}

fn pkey_alloc(task: &Task, flags: u64, rights: Rights) -> Result<u64> {
    let mut space = task.process.memory.lock();
    let key = if flags == 0 {
        pal::memory::keys::allocate(rights.known()?.0)?
    } else {
        return Err(EINVAL);
    };
    space.keys |= 1 << key;
    Ok(key)
}

fn pkey_free(task: &Task, key: i32) -> Result<()> {
    let mut space = task.process.memory.lock();
    if space.has_key(key) {
        pal::memory::keys::free(key).map(|()| space.keys &= !(1 << key))
    } else {
        Err(EINVAL)
    }
}

fn pkey_mprotect(
    task: &Task,
    address: GuestAddr,
    len: u64,
    protection: Protection,
    key: i32,
) -> Result<()> {
    if key == -1 || len == 0 {
        return mprotect(task, address, len, protection);
    }
    let (range, mut space) = (page_range(address, len)?, task.process.memory.lock());
    if key != 0 && !space.has_key(key) {
        return Err(EINVAL);
    }
    space.protect(&range, protection.known()?)?;
    GuestPages::new(range)?.protect_with_key(space.granted(protection).0, key)
}
