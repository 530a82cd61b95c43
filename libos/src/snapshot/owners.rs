//! The guest's owners in a snapshot. Inodes get other numbers on the host in a restore, so a record goes with its
//! entry of a tree, as an attribute. All others are one attribute of the shared directory.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};

use sedge_pal::fd::Stat;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Source;

use crate::base::caller::Caller;
use crate::base::owners::{self, CAPABILITY_XATTR, Owners};
use crate::base::ownership::Uses;
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::schema::{FdTarget, Tree};
use crate::base::state::{About, Outcome, decode, encode, quoted};
use crate::process::Task;
use crate::vfs::Origin;
use crate::vfs::entries_of;
use crate::vfs::owners::{HostInode, records};
use crate::vfs::saver::Restore;

// No extended attribute has such names.
/// An encoded [`Owners`].
const OWNERS: &[u8] = b"sedge.owners";
/// An encoded [`Others`].
const OTHERS: &[u8] = b"sedge.other owners";

type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

/// What no tree holds. It is a file format.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Others {
    /// The bits of [`Uses`].
    uses: u64,
    /// By the index of a host mount, and by the path in it.
    on_host: BTreeMap<u32, BTreeMap<Vec<u8>, Attributes>>,
    /// By the index of an open file description.
    unnamed: BTreeMap<u32, Owners>,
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
            super::numbers::IDENTITY => {}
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
    let (mut found, mut waiting) = (BTreeMap::new(), VecDeque::from([vec![]]));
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

/// The record of a pipe, a socket, a memfd or a removed file.
pub(super) fn of_unnamed(task: &Task, fd: &HostFd, has_no_mount: bool) -> Option<Owners> {
    let (table, stat) = (records(task)?, fd.stat().ok()?);
    Owners::find(table, &stat).filter(|_| stat.links == 0 || has_no_mount)
}

impl Others {
    pub fn add_unnamed(&mut self, target: FdTarget, owners: Option<Owners>) {
        if let (FdTarget::Description(index), Some(owners)) = (target, owners) {
            self.unnamed.insert(index, owners);
        }
    }

    /// Finds those in the host's mounts, and puts all into the shared directory's tree.
    pub fn save(mut self, task: &Task, trees: &mut [Tree]) -> Result<()> {
        self.uses = (task.ownership().uses() - Uses::OVERLAYS - Uses::NUMBERS).bits();
        if self.uses == 0 && self.unnamed.is_empty() {
            return Ok(());
        }
        let on_host = records(task).map(owners::in_host_mounts).transpose()?;
        for (mount, wanted) in on_host.unwrap_or_default() {
            if let Some(root) = open_source(task, mount) {
                self.on_host.insert(mount, search(task, &root?, wanted)?);
            }
        }
        let shared = trees.iter_mut().find(|tree| tree.root.is_none());
        let top = shared.and_then(|tree| tree.entries.first_mut()).ok_or(EIO)?;
        top.attributes.push((OTHERS.to_vec(), encode(&self)));
        Ok(())
    }

    /// A host's file that has gone since, or has another type, is not the one that had the record.
    pub fn restore(task: &Task, trees: &[Tree], built: &Restore<'_>) -> Outcome<()> {
        let top = trees.iter().find(|tree| tree.root.is_none()).and_then(|it| it.entries.first());
        let Some(this) = top.and_then(|top| value_of(&top.attributes, OTHERS)) else {
            return Ok(());
        };
        let Self { uses, on_host, unnamed } = decode(this)?;
        task.ownership().note(Uses::from_bits_truncate(uses));
        for (mount, files) in on_host {
            let root = open_source(task, mount).ok_or(ENOENT)??;
            for (path, attributes) in files {
                let Ok(file) = open(&root, &path, libc::O_PATH) else { continue };
                let (stat, recorded) = (file.stat()?, value_of(&attributes, OWNERS));
                if recorded.map(decode::<Owners>).transpose()?.is_some_and(|it| it.fits(&stat)) {
                    apply(task, (&file, mount), &attributes, stat.mode).about(quoted(&path))?;
                }
            }
        }
        for (index, owners) in unnamed {
            if let Some(fd) = built.descriptions.get(&index) {
                HostInode::new(task, fd, Origin::default())?.set(owners)?;
            }
        }
        Ok(())
    }
}

fn value_of<'a>(attributes: &'a Attributes, name: &[u8]) -> Option<&'a [u8]> {
    attributes.iter().find(|attribute| attribute.0 == name).map(|attribute| &attribute.1[..])
}
