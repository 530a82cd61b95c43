//! The calls on memory protection keys.

use super::map::mprotect;
use crate::base::prelude::*;
use crate::memory::{GuestPages, Protection, page_range};
use crate::process::{Task, limits};

syscalls! { Memory:
    pkey_alloc(flags: u64, rights: Rights);
    pkey_free(key: i32), partial("key 0 cannot be freed");
    pkey_mprotect(address: GuestAddr, len: u64, protection: Protection, key: i32);
}

flags! { Rights: u64 { PKEY_DISABLE_ACCESS = 1, PKEY_DISABLE_WRITE = 2 } }

fn pkey_alloc(task: &Task, flags: u64, rights: Rights) -> Result<u64> {
    if flags != 0 {
        return Err(EINVAL);
    }
    task.memory().lock().allocate_key(rights.known()?.0)
}

fn pkey_free(task: &Task, key: i32) -> Result<()> {
    task.memory().lock().free_key(key)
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
    let (range, mut space) = (page_range(address, len)?, task.memory().lock());
    if key != 0 && !space.has_key(key) {
        return Err(EINVAL);
    }
    space.protect_within(limits::on_memory(task), &range, protection.known()?)?;
    GuestPages::new(range)?.protect_with_key(space.granted(protection).0, key)
}
