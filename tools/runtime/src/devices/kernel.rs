//! What a class shows of the host's `/proc` and `/sys`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use sedge_libos::config::DeviceEntry;
use sedge_libos::devices::Class;
use sedge_pal::system::procfs::Names;

use super::pattern::expand;

/// What shows of a PCI function, and of each bridge above it. Libraries choose a route by these. The
/// rest of its directory maps its registers, resets it, and holds other devices.
const PLACE: Names = Names(
    "class current_link_speed current_link_width device driver local_cpulist local_cpus \
     max_link_speed max_link_width modalias numa_node physfn revision subsystem subsystem_device \
     subsystem_vendor uevent vendor",
);

type Entries = BTreeMap<String, DeviceEntry>;

pub(super) fn add(class: &Class, entries: &mut Entries) {
    for path in class.kernel.iter().flat_map(expand) {
        let path = Path::new(&path);
        let Ok(real) = path.canonicalize() else { continue };
        if real != path {
            copy(path, entries);
        }
        if !is_pci(&real) {
            entries.insert(real.to_string_lossy().into(), DeviceEntry::Tree);
        }
        real.ancestors().filter(|above| is_pci(above)).for_each(|it| add_function(it, entries));
    }
}

fn is_pci(directory: &Path) -> bool {
    directory.join("subsystem").read_link().is_ok_and(|bus| bus.ends_with("bus/pci"))
}

/// With the links by which its address and its bus are looked up.
fn add_function(directory: &Path, entries: &mut Entries) {
    PLACE.iter().for_each(|name| copy(&directory.join(name), entries));
    let address = directory.file_name().unwrap_or_default().to_string_lossy();
    copy(format!("/sys/bus/pci/devices/{address}").as_ref(), entries);
    let (bus, _) = address.rsplit_once(':').unwrap_or_default();
    copy(format!("/sys/class/pci_bus/{bus}").as_ref(), entries);
    for name in ["cpuaffinity", "cpulistaffinity"] {
        copy(&directory.with_file_name("pci_bus").join(bus).join(name), entries);
    }
}

/// Notes a link or a file as it is now, if the host has it.
fn copy(path: &Path, entries: &mut Entries) {
    let entry = match path.read_link() {
        Ok(target) => Ok(DeviceEntry::Link(target.to_string_lossy().into())),
        Err(_) => fs::read(path).map(DeviceEntry::Text),
    };
    entries.extend(entry.map(|entry| (path.to_string_lossy().into(), entry)));
}
