//! The device and inode numbers of the files that a snapshot holds. Each is an attribute of its entry in
//! a tree. Those of the open files without a name are one attribute of the shared directory.

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::fd::Stat;
use sedge_pal::file::path;

use super::inodes::roots;
use crate::base::prelude::*;
use crate::base::schema::{FdTarget, Tree, TreeEntry};
use crate::base::state::{Outcome, decode, encode};
use crate::fs::overlay::upper_identity;
use crate::process::Task;
use crate::vfs::numbers::{self, Identity};
use crate::vfs::saver::Restore;

// No extended attribute has such names.
/// An encoded [`Identity`].
pub(super) const IDENTITY: &[u8] = b"sedge.identity";
/// An encoded [`Nameless`].
const NAMELESS: &[u8] = b"sedge.nameless identities";

/// What the LibOS knows a file of this mount by.
fn identity(task: &Task, mount: u32, host: &Stat) -> Identity {
    let overlay = task.config().mounts.get(mount as usize).filter(|spec| spec.lower.is_some());
    overlay.and_then(|spec| upper_identity(spec, host.inode)).unwrap_or(host.identity())
}

pub(super) fn attribute(task: &Task, mount: u32, host: &Stat) -> (Vec<u8>, Vec<u8>) {
    (IDENTITY.to_vec(), encode(&numbers::shown(task, identity(task, mount, host))))
}

/// By the index of an open file description. It is a file format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Nameless(BTreeMap<u32, Identity>);

impl Nameless {
    pub fn add(&mut self, task: &Task, target: FdTarget, host: &Stat) {
        if let (FdTarget::Description(index), libc::S_IFREG, 0) =
            (target, host.file_type(), host.links)
        {
            self.0.insert(index, numbers::shown(task, host.identity()));
        }
    }

    pub fn save(self, trees: &mut [Tree]) -> Result<()> {
        let shared = trees.iter_mut().find(|tree| tree.root.is_none());
        let top = shared.and_then(|tree| tree.entries.first_mut()).ok_or(EIO)?;
        top.attributes.push((NAMELESS.to_vec(), encode(&self)));
        Ok(())
    }
}

/// The devices of the host's own mounts, whose files keep their numbers anyway.
fn host_devices(task: &Task) -> BTreeSet<u64> {
    let sources =
        task.config().mounts.iter().filter(|it| !it.is_temporary).filter_map(|it| it.host_path());
    sources
        .filter_map(|source| Some(path::open_host(source, libc::O_PATH).ok()?.stat().ok()?.device))
        .collect()
}

/// What the host says of each entry that has numbers to keep, with its mount and those numbers.
pub(super) struct Numbered(Vec<(u32, Stat, Identity)>);

impl Numbered {
    /// For trees that are filled, and whose directories can all still be searched.
    pub fn find(task: &Task, trees: &[Tree]) -> Outcome<Self> {
        let (roots, mut all) = (BTreeMap::from_iter(roots(task)?), Vec::new());
        for (mount, tree) in trees.iter().filter_map(|tree| Some((tree.root?, tree))) {
            let directory = path::open_host(roots.get(&tree.root).ok_or(ENOENT)?, libc::O_PATH)?;
            for entry in &tree.entries {
                let Some(shown) = find_attribute(entry, IDENTITY) else { continue };
                let host = match &entry.path[..] {
                    [] => directory.stat(),
                    name => path::stat_entry(&directory, name),
                };
                all.push((mount, host?, decode(shown)?));
            }
        }
        Ok(Self(all))
    }
}

fn find_attribute<'a>(entry: &'a TreeEntry, wanted: &[u8]) -> Option<&'a [u8]> {
    entry.attributes.iter().find(|(name, _)| name == wanted).map(|(_, value)| &value[..])
}

/// The overlays know their files again.
pub(super) fn restore(
    task: &Task,
    trees: &[Tree],
    named: Numbered,
    built: &Restore<'_>,
) -> Outcome<()> {
    let mut devices = BTreeMap::new();
    for (mount, host, shown) in named.0 {
        let now = identity(task, mount, &host);
        devices.entry(now.0).or_insert(shown.0);
        numbers::keep(task, now, shown)?;
    }
    let shared =
        trees.iter().find(|tree| tree.root.is_none()).and_then(|tree| tree.entries.first());
    if let Some(all) = shared.and_then(|top| find_attribute(top, NAMELESS)) {
        for (index, shown) in decode::<Nameless>(all)?.0 {
            numbers::keep(
                task,
                built.find(FdTarget::Description(index))?.stat()?.identity(),
                shown,
            )?;
        }
    }
    let (hosts, mut turns) = (host_devices(task), BTreeMap::new());
    for (now, shown) in devices.into_iter().filter(|(now, _)| !hosts.contains(now)) {
        let turn = turns.entry(shown).and_modify(|turn| *turn += 1).or_insert(0);
        numbers::keep_device(task, now, shown, *turn)?;
    }
    Ok(())
}
