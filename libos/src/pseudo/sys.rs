//! `/sys`: the host's processors and memory, and none of its devices.

use sedge_pal::system::procfs::{HARDWARE, Names, Source};

use super::item::Item;
use super::mirror::Mirror;
use crate::prelude::*;

/// Programs take it for a fault if these are missing, but not if they are empty.
const EMPTY: Names = Names("block bus/pci/devices class dev/block dev/char fs/cgroup");

pub(super) fn find<'a>(path: &str) -> Result<Item<'a>> {
    Mirror { shown: HARDWARE, added: EMPTY, source: |path| Source::Hardware(path) }
        .find(path.into())
}
