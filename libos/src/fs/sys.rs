//! `/sys`: the host's processors and memory, and none of its devices.

use sedge_pal::system::procfs::{HARDWARE, Names, Source};

use super::kernfs::mirror::Mirror;
use super::kernfs::{Item, Kernfs};
use crate::base::prelude::*;
use crate::process::Task;

/// Programs take it for a fault if these are missing, but not if they are empty.
const EMPTY: Names = Names("block bus/pci/devices class dev/block dev/char fs/cgroup");

pub(crate) static SYSFS: Kernfs = Kernfs::new("sys", "sysfs", libc::SYSFS_MAGIC, 2, Some(find));

fn find<'a>(_: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    Mirror { shown: HARDWARE, added: EMPTY, source: |path| Source::Hardware(path) }
        .find(names.join("/"))
}
