//! Remembers where the dynamic loader makes its syscalls.
//!
//! Most of a short program's calls are the loader's, at sites that run too seldom in one process to
//! pay for a patch each. So the instance keeps their plans, and patches them all as a program is loaded.
//! A plan goes by the site's offset and a digest of the code around it, and so fits no other file.

use core::hash::BuildHasher;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxBuildHasher;

use super::plan::Moved;
use super::{Code, Site};
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::memory::{AddressSpace, GuestPages, Protection};

/// An instance that runs no more programs than this would gain nothing.
const LOADS_BEFORE_REMEMBERING: u64 = 3;

/// One word of the registry, where zero is none.
#[derive(PartialEq, Debug)]
struct Remembered {
    offset: u64,
    digest: u32,
    moved: Option<Moved>,
}

impl Remembered {
    const OFFSET_BITS: u32 = 24;

    fn pack(&self) -> Option<u64> {
        let plan = match self.moved {
            None => 0,
            Some(Moved::Before(len)) => 0x10 | len,
            Some(Moved::After(len)) => 0x20 | len,
        };
        (self.offset >> Self::OFFSET_BITS == 0)
            .then(|| u64::from(self.digest) << 32 | self.offset << 8 | u64::from(plan))
    }

    fn unpack(word: u64) -> Self {
        let len = word as u8 & 0xf;
        let moved = match word as u8 >> 4 {
            1 => Some(Moved::Before(len)),
            2 => Some(Moved::After(len)),
            _ => None,
        };
        Self { offset: u64::from(word as u32 >> 8), digest: (word >> 32) as u32, moved }
    }
}

fn digest(code: &Code) -> u32 {
    FxBuildHasher.hash_one(&code.bytes) as u32
}

pub(super) fn remember(registry: &Registry, offset: u64, code: &Code, moved: Option<Moved>) {
    let Some(word) = Remembered { offset, digest: digest(code), moved }.pack() else { return };
    for place in &registry.loader_sites {
        if place.compare_exchange(0, word, Relaxed, Relaxed).err().is_none_or(|it| it == word) {
            break;
        }
    }
}

/// Patches the loader that has just been mapped at `extent`, in a process with one thread. `entry`
/// is an address in its code.
pub(crate) fn patch(
    space: &mut AddressSpace,
    registry: &Registry,
    extent: Range<u64>,
    entry: u64,
) -> Result<()> {
    if registry.loads.load(Relaxed) < LOADS_BEFORE_REMEMBERING {
        registry.loads.fetch_add(1, Relaxed);
        return Ok(());
    }
    let area = space.patchable_area(entry).filter(|_| space.patches.tracees == 0);
    let Some(area) = area else { return Ok(()) };
    let words = registry.loader_sites.iter().map(|it| it.load(Relaxed)).take_while(|&it| it != 0);
    let fitting = words.map(Remembered::unpack).filter_map(|known| {
        let site = Some(extent.start + known.offset).filter(|site| area.contains(site))?;
        let code = space.code_around(site, &area).filter(|code| digest(code) == known.digest)?;
        Some((code, known.moved))
    });
    let fitting: Vec<_> = fitting.collect();
    // A site that no later program could be told of is patched as any other.
    if registry.loader_sites.last().is_some_and(|last| last.load(Relaxed) == 0) {
        space.patches.loader = extent;
    }
    let pages = GuestPages::new(area)?;
    if fitting.is_empty() || pages.protect(Protection::READ_WRITE.0).is_err() {
        return Ok(());
    }
    let write = |_: &mut AddressSpace, at, jump: &[u8]| pal::guest::write(GuestAddr(at), jump);
    for (code, moved) in fitting {
        if moved.and_then(|moved| space.patch(&code, moved, write)).is_none() {
            space.patches.sites.entry(code.site).or_insert(Site::Unsuitable);
        }
    }
    pages.protect(Protection::READ_EXECUTE.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_comes_back_from_its_word() {
        for moved in [None, Some(Moved::Before(15)), Some(Moved::After(3))] {
            let known = Remembered { offset: (1 << 24) - 1, digest: u32::MAX, moved };
            assert_eq!(known.pack().map(Remembered::unpack), Some(known));
        }
        assert_eq!(Remembered { offset: 1 << 24, digest: 1, moved: None }.pack(), None);
    }
}
