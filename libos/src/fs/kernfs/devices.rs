//! What the classes in `sedge.devices` add to `/dev`, `/proc` and `/sys`.

use alloc::collections::BTreeSet;
use core::ops::Bound;

use sedge_pal::system::procfs::Source;

use super::item::{Content, Item};
use super::mirror;
use crate::base::config::{DeviceEntry, Devices};
use crate::base::prelude::*;

/// What is at the absolute `path`, where the file system itself has `own`.
#[cold]
pub(super) fn find<'a>(
    devices: &'a Devices,
    path: &str,
    own: Result<Item<'a>>,
) -> Result<Item<'a>> {
    let is_tree = |path: &str| devices.entries.get(path) == Some(&DeviceEntry::Tree);
    let item = match devices.entries.get_key_value(path) {
        Some((path, DeviceEntry::Node(..))) => Item::device(Source::OfClass(path)),
        Some((_, DeviceEntry::Link(target))) => Item::link_to(&target[..]),
        Some((_, DeviceEntry::Text(text))) => Item { size: 4096, ..Item::text(|| Ok(&text[..])) },
        _ if is_tree(path) || path.match_indices('/').any(|(end, _)| is_tree(&path[..end])) => {
            let stat = Source::OfClass(path).stat()?;
            mirror::item(|path| Source::OfClass(path), path.into(), &stat, |_, _| Ok(()))?
        }
        _ => return passage(devices, path, own),
    };
    Ok(if path.starts_with("/sys/") { item.into_attribute() } else { item })
}

/// Adds the names that lead on from `path` to the devices' entries.
fn passage<'a>(devices: &'a Devices, path: &str, own: Result<Item<'a>>) -> Result<Item<'a>> {
    let start = format!("{path}/");
    let later = devices.entries.range::<str, _>((Bound::Included(&start[..]), Bound::Unbounded));
    let below = later.map_while(|(path, _)| path.strip_prefix(&start)?.split('/').next());
    let mut names: BTreeSet<_> = below.map(String::from).collect();
    let mut item = match own {
        own if names.is_empty() => return own,
        own => own.unwrap_or_else(|_| Item::directory_of("").with_permissions(0o755)),
    };
    if let Content::Directory(list) = item.content {
        item.content = Content::Directory(Box::new(|| {
            names.extend(list()?);
            Ok(names.into_iter().collect())
        }));
    }
    Ok(item)
}
