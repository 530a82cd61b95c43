//! The classes of `sedge.devices`, as this host has them.

mod kernel;
mod pattern;
mod userspace;

use std::os::unix::fs::{FileTypeExt, MetadataExt};

use rustix::fs::Access;
use sedge_libos::config::{DeviceEntry, Devices, NodeId};
pub use sedge_libos::devices::{CLASSES, Class};
use sedge_manifest::path::quote;
use sedge_manifest::{Diagnostic, Located, Manifest};

use self::pattern::expand;
pub use self::userspace::mount_in_image;

/// Why this user cannot use a class here.
#[derive(Debug)]
pub struct Lack {
    /// What is wrong.
    pub problem: String,
    /// What would help.
    pub fix: &'static str,
}

/// The paths of the class's nodes, if the host has all that it needs and this user may open them.
pub fn nodes(class: &Class) -> Result<Vec<String>, Lack> {
    for pattern in class.needed.iter() {
        let found = expand(pattern);
        let may_open = |path: &String| rustix::fs::access(path, Access::READ_OK | Access::WRITE_OK);
        match found.first() {
            None => {
                let problem = format!("this host has no {}", pattern.replace('#', "N"));
                return Err(Lack { problem, fix: class.remedy });
            }
            Some(first) if found.iter().all(|path| may_open(path).is_err()) => {
                let problem = format!("you may not read and write {first}");
                return Err(Lack { problem, fix: "join its group, or have its mode changed" });
            }
            Some(_) => {}
        }
    }
    let paths = class.nodes.iter().flat_map(|node| node.paths.iter()).flat_map(expand);
    Ok(paths.filter(|path| class.node_at(path).is_some()).collect())
}

/// What the manifest's classes give the guest, or why it cannot have them.
pub fn find(manifest: &Manifest) -> Result<Devices, Vec<Diagnostic>> {
    let mut devices = Devices::default();
    let asked = manifest.sedge.devices.iter();
    let mistakes: Vec<_> = asked.filter_map(|name| add(name, &mut devices).err()).collect();
    if mistakes.is_empty() { Ok(devices) } else { Err(mistakes) }
}

fn add(name: &Located<String>, devices: &mut Devices) -> Result<(), Diagnostic> {
    let mistake =
        |problem, fix: &str| Diagnostic::error(&name.location, "sedge.devices", problem, fix);
    let Some((index, class)) = (0..).zip(&CLASSES).find(|(_, class)| class.name == name.value)
    else {
        let known = Vec::from_iter(CLASSES.iter().map(|class| quote(class.name))).join(" or ");
        let problem = format!("{} is no class of device", quote(&name.value));
        return Err(mistake(problem, &format!("write {known}; any other device is a mount")));
    };
    let lacking = |Lack { problem, fix }| {
        mistake(format!("cannot give the guest {}: {problem}", quote(class.name)), fix)
    };
    for path in nodes(class).map_err(lacking)? {
        let status = std::fs::symlink_metadata(&path).ok();
        let status = status.filter(|status| status.file_type().is_char_device());
        if let Some((node, status)) = class.node_at(&path).zip(status) {
            devices
                .entries
                .insert(path, DeviceEntry::Node(NodeId(index, node as u8), status.rdev()));
        }
    }
    kernel::add(class, &mut devices.entries);
    let version = class.version_file.map_or(Ok((0, 0)), |path| {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let mut numbers = text.trim().split('.').map_while(|number| number.parse().ok());
        numbers.next().zip(numbers.next()).ok_or_else(|| {
            let problem = format!("{path} does not give the driver's version");
            lacking(Lack { problem, fix: class.remedy })
        })
    })?;
    devices.classes.insert(index, version);
    Ok(())
}
