//! `/sys`: the host's processors and memory, the guest's network interfaces, and no other device.

mod net;

use sedge_pal::system::procfs::{HARDWARE, Names, Source};

use super::kernfs::mirror::Mirror;
use super::kernfs::{Item, Kernfs};
use crate::base::prelude::*;
use crate::process::Task;

/// Those that are not about the network are empty. Programs take it for a fault if they are missing.
const OWN: Names =
    Names("block bus/pci/devices class/net dev/block dev/char devices/virtual/net fs/cgroup");

pub(crate) static SYSFS: Kernfs = Kernfs::new("sys", "sysfs", libc::SYSFS_MAGIC, 2, Some(find));

fn find<'a>(_: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    match *names {
        ["class", "net", ref rest @ ..] => net::class(rest),
        ["devices", "virtual", "net", ref rest @ ..] => net::device(rest),
        _ => Mirror { shown: HARDWARE, added: OWN, source: |path| Source::Hardware(path) }
            .find(names.join("/")),
    }
    .map(Item::into_attribute)
}
