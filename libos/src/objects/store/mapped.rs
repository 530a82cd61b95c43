//! The files of shared values that a process keeps mapped.

use super::slots::Slots;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::process::{Leaving, Subsystem};

/// How many files are kept of those whose names have a like digest.
const WAYS: usize = 4;

/// By the digests of their names, the oldest first.
#[derive(Default)]
pub(crate) struct MappedValues([Mutex<Vec<Arc<Slots>>>; 32]);

impl MappedValues {
    fn among(&self, digest: u64) -> &Mutex<Vec<Arc<Slots>>> {
        &self.0[digest as usize % self.0.len()]
    }

    pub(super) fn get(&self, digest: u64, name: &str) -> Option<Arc<Slots>> {
        self.among(digest).lock().iter().find(|slots| slots.name == name).cloned()
    }

    pub(super) fn set(&self, digest: u64, name: &str, slots: Option<Arc<Slots>>) {
        let mut kept = self.among(digest).lock();
        kept.retain(|slots| slots.name != name && !slots.head().is_frozen());
        kept.extend(slots);
        if kept.len() > WAYS {
            kept.remove(0);
        }
    }
}

stateless!(MappedValues);

impl Subsystem for MappedValues {
    fn name() -> &'static str {
        "mapped values"
    }

    /// A new program gets a new heap, and nothing in the old one is dropped.
    fn leaving(&self, _: &dyn Caller, _: Leaving) {
        self.0.iter().for_each(|kept| kept.lock().clear());
    }
}
