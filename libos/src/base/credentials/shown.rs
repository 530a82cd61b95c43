//! What a thread shows of its credentials to others.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ids::Ids;
use crate::base::schema::Keyrings;
use crate::base::span::Span;

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Shown {
    pub uid: Ids,
    pub gid: Ids,
    pub effective: u64,
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    pub ambient: u64,
    /// 0 or 1.
    pub no_new_privileges: u64,
    /// In the memory of the thread's process.
    pub groups: Span,
    pub keyrings: Keyrings,
}

const WORDS: usize = size_of::<Shown>() / size_of::<u64>();

/// A [`Shown`] that one thread writes, and any may read without a lock.
#[derive(Default, FromBytes)]
#[repr(transparent)]
pub(crate) struct SharedCredentials([AtomicU64; WORDS]);

sedge_pal::shareable!(SharedCredentials { 0 });

impl SharedCredentials {
    #[inline]
    pub fn get(&self) -> Shown {
        let words = self.0.each_ref().map(|word| word.load(Relaxed));
        zerocopy::transmute!(words)
    }

    #[inline]
    pub fn set(&self, shown: Shown) {
        let words: [u64; WORDS] = zerocopy::transmute!(shown);
        self.0.iter().zip(words).for_each(|(to, word)| to.store(word, Relaxed));
    }
}
