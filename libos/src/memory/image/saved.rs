//! Regions in a snapshot.

use super::{Region, Run, Traits};
use crate::base::schema;
use crate::memory::Protection;

/// In the order of their bits in [`schema::Region::flags`].
const TRAITS: [Traits; 13] = [
    Traits::SHARED,
    Traits::MAY_WRITE,
    Traits::GROWS_DOWN,
    Traits::UNRESERVED,
    Traits::LEFT_OUT_OF_FORK,
    Traits::WIPED_ON_FORK,
    Traits::LEFT_OUT_OF_DUMP,
    Traits::HUGE_PAGES,
    Traits::NO_HUGE_PAGES,
    Traits::GUARDED,
    Traits::DEVICE,
    Traits::LOCKED,
    Traits::LOCKED_ON_FAULT,
];

impl Run {
    pub fn save(&self) -> schema::Run {
        schema::Run { start: self.start, len: self.len, at: self.at }
    }
}

impl From<Region> for schema::Region {
    fn from(Region { range, protection, traits, key, file, runs, guards }: Region) -> Self {
        let flags = (0..).zip(TRAITS).map(|(bit, it)| u16::from(traits.contains(it)) << bit).sum();
        let (protection, runs) = (schema::Protection(protection.0), runs.iter().map(Run::save));
        Self { range, protection, flags, key, file, runs: runs.collect(), guards }
    }
}

impl From<&schema::Region> for Region {
    fn from(saved: &schema::Region) -> Self {
        let traits = (0..).zip(TRAITS).filter(|(bit, _)| saved.flags >> bit & 1 == 1);
        Self {
            range: saved.range.clone(),
            protection: Protection(saved.protection.0),
            traits: traits.map(|(_, it)| it).collect(),
            key: saved.key,
            file: saved.file,
            runs: saved
                .runs
                .iter()
                .map(|&schema::Run { start, len, at }| Run { start, len, at })
                .collect(),
            guards: saved.guards.clone(),
        }
    }
}
