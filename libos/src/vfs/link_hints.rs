//! Which paths have lately ended in a link. To read that at once saves asking what the name is.

use core::hash::BuildHasher;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use rustc_hash::FxBuildHasher;

/// Digests of the paths. A wrong hint costs one host call.
#[derive(Default)]
pub(crate) struct LinkHints {
    has_any: AtomicBool,
    digests: [AtomicU32; 32],
}

impl LinkHints {
    fn find(&self, path: &[u8]) -> (&AtomicU32, u32) {
        let digest = FxBuildHasher.hash_one(path) as u32;
        (&self.digests[digest as usize % self.digests.len()], digest)
    }

    #[inline(always)]
    pub fn has(&self, path: &[u8]) -> bool {
        self.has_any.load(Relaxed) && {
            let (place, digest) = self.find(path);
            place.load(Relaxed) == digest
        }
    }

    pub fn note(&self, path: &[u8]) {
        let (place, digest) = self.find(path);
        place.store(digest, Relaxed);
        self.has_any.store(true, Relaxed);
    }

    pub fn forget(&self, path: &[u8]) {
        self.find(path).0.store(0, Relaxed);
    }
}
