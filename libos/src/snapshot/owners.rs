//! The guest's owners in a snapshot. Inodes get other numbers in a restore, so they go by paths: as
//! attributes of a tree's entries, and for the host's mounts in a note of the shared directory.

use alloc::collections::{BTreeMap, BTreeSet};

use sedge_pal::fd::Stat;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Source;

use crate::base::caller::Caller;
use crate::base::owners::{self, CAPABILITY_XATTR, Owners};
use crate::base::ownership::Uses;
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, decode, encode, quoted};
use crate::fs::host::entries_of;
use crate::process::Task;
use crate::vfs::Origin;
use crate::vfs::owners::{HostInode, records};

const NOTE: &[u8] = b"owners";
/// An encoded [`Owners`]. No extended attribute has such a name.
const OWNERS: &[u8] = b"sedge.owners";

pub(super) type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

/// A file format: the bits of [`Uses`], and by the index of a mount each path in it that has records.
type Note = (u64, BTreeMap<u32, BTreeMap<Vec<u8>, Attributes>>);

pub(crate) fn keeps_note(name: &[u8]) -> Outcome<bool> {
    Ok(name == NOTE)
}

/// An empty path is `root` itself, which may be no directory.
pub(super) fn open(root: &HostFd, path: &[u8], flags: i32) -> Result<HostFd> {
    if path.is_empty() {
        return root.reopen_own(flags);
    }
    let resolve = libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS;
    path::open_own_at(root, path, OpenHow { resolve, ..OpenHow::new(flags | libc::O_NOFOLLOW) })
}

/// The records of the inode that has this status on the host.
pub(super) fn attributes(task: &Task, stat: &Stat) -> Result<Attributes> {
    let Some(table) = records(task) else { return Ok(Vec::new()) };
    let owners = Owners::find(table, stat).map(|owners| (OWNERS.to_vec(), encode(&owners)));
    let capabilities = owners::file_capabilities(table, stat.identity())?;
    Ok(owners.into_iter().chain(capabilities.map(|it| (CAPABILITY_XATTR.to_vec(), it))).collect())
}

/// Sets each attribute. `otherwise` has the type and permissions of an inode without a record.
pub(super) fn apply(
    task: &Task,
    (file, mount): (&HostFd, u32),
    attributes: &Attributes,
    otherwise: u32,
) -> Outcome<()> {
    let (origin, mut recorded) = (Origin::of_mount(mount), None);
    for (name, value) in attributes {
        match &name[..] {
            OWNERS => recorded = Some(decode(value)?),
            CAPABILITY_XATTR => {
                HostInode::new(task, file, origin)?.set_capabilities(Some(value))?
            }
            _ => file.set_attribute(name, Source::own(value), 0)?,
        }
    }
    let inode = HostInode::new(task, file, origin)?;
    Ok(inode.set(recorded.unwrap_or(Owners { mode: otherwise, ..inode.unrecorded(0) }))?)
}

/// The paths below `root` of those of `wanted` that are still there. It reads no more than it must.
fn search(
    task: &Task,
    root: &HostFd,
    mut wanted: BTreeSet<(u64, u64)>,
) -> Result<BTreeMap<Vec<u8>, Attributes>> {
    let numbers = BTreeSet::from_iter(wanted.iter().map(|identity| identity.1));
    let (mut found, mut waiting) = (BTreeMap::new(), alloc::collections::VecDeque::from([vec![]]));
    while let Some(path) = waiting.pop_front().filter(|_| !wanted.is_empty()) {
        let Ok(stat) = open(root, &path, libc::O_PATH).and_then(|file| file.stat()) else {
            continue;
        };
        if wanted.remove(&stat.identity()) {
            found.insert(path.clone(), attributes(task, &stat)?);
        }
        let directory = open(root, &path, libc::O_RDONLY | libc::O_DIRECTORY);
        for entry in directory.and_then(|directory| entries_of(&directory)).unwrap_or_default() {
            let may_count =
                matches!(entry.mode, 0 | libc::S_IFDIR) || numbers.contains(&entry.inode);
            if may_count && !matches!(&entry.name[..], b"." | b"..") {
                waiting.push_back(if path.is_empty() {
                    entry.name
                } else {
                    join(&path, &entry.name)
                });
            }
        }
    }
    Ok(found)
}

fn open_source(task: &Task, mount: u32) -> Option<Result<HostFd>> {
    let source = task.config().mounts.get(mount as usize)?.host_path()?;
    Some(path::open_host(source, libc::O_PATH))
}

/// Writes the note, before the shared directory is saved.
pub(super) fn save(task: &Task) -> Result<()> {
    let (uses, mut mounts) = (task.ownership().uses() - Uses::OVERLAYS, BTreeMap::new());
    if uses.is_empty() {
        return Ok(());
    }
    for (mount, wanted) in
        records(task).map(owners::in_host_mounts).transpose()?.unwrap_or_default()
    {
        if let Some(root) = open_source(task, mount) {
            mounts.insert(mount, search(task, &root?, wanted)?);
        }
    }
    task.rundir().write(NOTE, &encode::<Note>(&(uses.bits(), mounts)))
}

/// A file that has gone since, or has another type, is no longer the one that had the record.
pub(super) fn restore(task: &Task) -> Outcome<()> {
    let (uses, mounts): Note = match task.rundir().read(NOTE) {
        Err(ENOENT) => return Ok(()),
        note => decode(&note?)?,
    };
    task.ownership().note(Uses::from_bits_truncate(uses));
    for (mount, files) in mounts {
        let root = open_source(task, mount).ok_or(ENOENT)??;
        for (path, attributes) in files {
            let Ok(file) = open(&root, &path, libc::O_PATH) else { continue };
            let stat = file.stat()?;
            let recorded = attributes.iter().find(|(name, _)| name == OWNERS);
            let recorded = recorded.map(|(_, value)| decode::<Owners>(value)).transpose()?;
            if recorded.is_none_or(|owners| owners.fits(&stat)) {
                apply(task, (&file, mount), &attributes, stat.mode).about(quoted(&path))?;
            }
        }
    }
    Ok(())
}
