//! `/sys`: the host's processors and memory, the guest's network interfaces, and no other device.

pub(super) mod cgroup;
mod net;

use sedge_pal::system::procfs::{HARDWARE, Names, Source};

use super::kernfs::mirror::Mirror;
use super::kernfs::{Item, Kernfs};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::share::Processors;

/// Those that are about other devices are empty. Programs take it for a fault if they are missing.
const OWN: Names =
    Names("block bus/pci/devices class/net dev/block dev/char devices/virtual/net fs/cgroup");

pub(crate) static SYSFS: Kernfs = Kernfs {
    submount: Some((cgroup::mount, libc::CGROUP2_SUPER_MAGIC)),
    ..Kernfs::new("sys", "sysfs", libc::SYSFS_MAGIC, 2, Some(find))
};

fn find<'a>(task: &'a Task, names: &[&'a str]) -> Result<Item<'a>> {
    match *names {
        ["fs", "cgroup", ref rest @ ..] => cgroup::find(task, rest),
        ["devices", "system", "cpu", "online"] if let Some(cpus) = Processors::of(task) => {
            Ok(Item { size: 4096, ..Item::text(move || Ok(cpus.list())) })
        }
        ["class", "net", ref rest @ ..] => net::class(rest),
        ["devices", "virtual", "net", ref rest @ ..] => net::device(rest),
        _ => Mirror { shown: HARDWARE, added: OWN, source: |path| Source::Hardware(path) }
            .find(names.join("/")),
    }
    .map(Item::into_attribute)
}
