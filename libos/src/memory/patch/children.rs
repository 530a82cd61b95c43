//! Has a parent patch the sites at which its children trap.
//!
//! A child passes those between `fork` and its end or `execve` only once, so it would never patch
//! them itself. It notes the first few in its record, and its parent counts them as it reaps the child.

use core::sync::atomic::Ordering::Relaxed;

use crate::base::prelude::*;
use crate::base::registry::{Record, Registry};
use crate::memory::Memory;

/// A site's first word has the call's number above its address.
const ADDRESS_BITS: u32 = 48;

/// The bytes that end with the `syscall`. They show that the parent has the same code there.
fn code_at(site: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    pal::guest::read(GuestAddr(site.checked_sub(6)?), &mut bytes).ok()?;
    Some(u64::from_ne_bytes(bytes))
}

pub(crate) fn note(own: &Record, site: u64, number: u32) {
    let word = u64::from(number) << ADDRESS_BITS | site;
    if own.has_executed.load(Relaxed) == 0
        && let Some([place, code]) =
            own.trapped_at.iter().find(|[place, _]| [0, word].contains(&place.load(Relaxed)))
        && let Some(bytes) = code_at(site)
    {
        code.store(bytes, Relaxed);
        place.store(word, Relaxed);
    }
}

pub(crate) fn count(memory: &Memory, registry: &Registry, child: &Record) {
    for [place, code] in &child.trapped_at {
        let word = place.load(Relaxed);
        let (site, number) = (word % (1 << ADDRESS_BITS), (word >> ADDRESS_BITS) as u32);
        if code_at(site) == Some(code.load(Relaxed)) {
            super::trapped(memory, registry, site, number);
        }
    }
}
