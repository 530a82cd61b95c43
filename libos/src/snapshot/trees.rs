//! The directories that end with the instance: its `tmpfs` mounts, and the one its processes share.

use alloc::collections::BTreeMap;

use once_cell::race::OnceRef;
use sedge_pal::file::directory::Name;
use sedge_pal::file::path;

use super::inodes::{InodeTable, restore_content, roots, save_content};
use super::numbers;
use super::owners::{self, open};
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::schema::{EntryBody, Root, Tree, TreeEntry};
use crate::base::state::{About, Outcome, quoted};
use crate::fs::host::guest_xattrs;
use crate::memory::image::PageWriter;
use crate::objects::ipc;
use crate::process::Task;
use crate::vfs::Origin;
use crate::vfs::owners::{HostInode, is_device};

/// Whether a note in the shared directory is its module's, and means the same to a restored instance.
pub(crate) type KeepsNote = fn(name: &[u8]) -> bool;

static NOTES: OnceRef<'static, &[KeepsNote]> = OnceRef::new();

pub(crate) fn register_notes(notes: &'static &[KeepsNote]) {
    NOTES.get_or_init(|| notes);
}

fn keeps_note(name: &[u8]) -> bool {
    NOTES.get().is_some_and(|all| all.iter().any(|keeps| keeps(name)))
}

pub(super) fn save_all(
    task: &Task,
    inodes: &mut InodeTable,
    pages: &mut PageWriter<'_>,
) -> Outcome<Vec<Tree>> {
    let save_root = |(root, path): (Root, Vec<u8>)| {
        save(task, root, &path::open_host(&path, libc::O_PATH)?, inodes, pages)
    };
    // What the guest cannot write, the launcher makes again.
    let is_writable = |(root, _): &(Root, _)| {
        root.is_none_or(|index| !task.config().mounts[index as usize].read_only)
    };
    roots(task)?.into_iter().filter(is_writable).map(save_root).collect()
}

fn save(
    task: &Task,
    root: Root,
    directory: &HostFd,
    inodes: &mut InodeTable,
    pages: &mut PageWriter<'_>,
) -> Outcome<Tree> {
    // A mount of one file, such as an image's `/etc/hosts`, is one entry with the empty path.
    let top =
        if directory.stat()?.file_type() == libc::S_IFDIR { b".".to_vec() } else { Vec::new() };
    let (mut entries, mut waiting, mut seen) = (Vec::new(), vec![top], BTreeMap::new());
    while let Some(path) = waiting.pop() {
        let subject = format!("{} in a tmpfs mount", quoted(&path));
        let stat =
            if path.is_empty() { directory.stat() } else { path::stat_entry(directory, &path) };
        let mut stat = stat.about(&subject)?;
        let needed = if stat.file_type() == libc::S_IFDIR { 0o500 } else { 0o400 };
        if let Some(mount) = root
            && stat.mode & needed != needed
        {
            let file = open(directory, &path, libc::O_PATH)?;
            HostInode::new(task, &file, Origin::of_mount(mount))?.unlock().about(&subject)?;
            stat = file.stat()?;
        }
        let body = match (seen.get(&stat.inode).cloned(), stat.file_type()) {
            (Some(first), _) => EntryBody::Link(first),
            (_, libc::S_IFDIR) => {
                for name in open(directory, &path, libc::O_RDONLY).about(&subject)?.entry_names()? {
                    if root.is_some() || keeps_note(&name) {
                        waiting.push(join(&path, &name));
                    }
                }
                EntryBody::Directory
            }
            (_, libc::S_IFREG) => {
                let file =
                    open(directory, &path, libc::O_RDONLY | libc::O_NOATIME).about(&subject)?;
                inodes.paths.insert(stat.identity(), (root, path.clone()));
                EntryBody::File(save_content(&file, pages)?)
            }
            (_, libc::S_IFLNK) => EntryBody::Symlink(path::read_link(directory, &path)?),
            _ => EntryBody::Node,
        };
        if stat.links > 1 {
            seen.entry(stat.inode).or_insert_with(|| path.clone());
        }
        let mut attributes = match body {
            EntryBody::File(_) | EntryBody::Directory => {
                guest_xattrs(&open(directory, &path, libc::O_PATH)?).about(&subject)?
            }
            _ => Vec::new(),
        };
        attributes.extend(owners::attributes(task, &stat)?);
        attributes.extend(root.map(|mount| numbers::attribute(task, mount, &stat)));
        entries.push(TreeEntry {
            path,
            attributes,
            mode: stat.mode,
            times: [stat.accessed, stat.modified],
            body,
        });
    }
    if root.is_none() {
        for (name, bytes) in ipc::save(task).about("the IPC objects")? {
            let file = pal::fd::memfd(b"saved", libc::MFD_CLOEXEC)?;
            file.write_all(&bytes)?;
            entries.push(TreeEntry {
                path: join(b".", name.as_bytes()),
                attributes: Vec::new(),
                mode: libc::S_IFREG | 0o600,
                times: Default::default(),
                body: EntryBody::File(save_content(&file, pages)?),
            });
        }
    }
    Ok(Tree { root, entries })
}

fn open_root(task: &Task, tree: &Tree) -> Result<HostFd> {
    let (_, path) = roots(task)?.into_iter().find(|(root, _)| *root == tree.root).ok_or(ENOENT)?;
    path::open_host(&path, libc::O_PATH)
}

/// Makes every entry, with all rights for its owner.
pub(super) fn fill(task: &Task, tree: &Tree, pages: &HostFd) -> Outcome<()> {
    let directory = &open_root(task, tree)?;
    if let Some(TreeEntry { body: EntryBody::File(content), .. }) = tree.entries.first() {
        restore_content(content, &open(directory, b"", libc::O_WRONLY | libc::O_TRUNC)?, pages)?;
    }
    for TreeEntry { path, mode, body, .. } in tree.entries.iter().skip(1) {
        let name = Name { directory, name: path };
        let on_host = if is_device(*mode) { libc::S_IFREG } else { mode & libc::S_IFMT };
        let make_node = || name.make_node(on_host | 0o700, 0);
        let made = match body {
            // A file system may have made its own when it was mounted.
            EntryBody::Directory => name
                .make_directory(0o700)
                .or_else(|error| if error == EEXIST { Ok(()) } else { Err(error) }),
            EntryBody::File(content) => make_node().and_then(|()| {
                restore_content(content, &open(directory, path, libc::O_WRONLY)?, pages)
            }),
            EntryBody::Symlink(target) => name.make_symlink(target),
            EntryBody::Link(first) => {
                open(directory, first, libc::O_PATH).and_then(|first| name.make_link(&first))
            }
            EntryBody::Node => make_node(),
        };
        made.about(format_args!("{} in a tmpfs mount", quoted(path)))?;
    }
    Ok(())
}

/// Gives the entries their owners, rights and times, once those that were open are open again.
pub(super) fn finish(task: &Task, tree: &Tree) -> Outcome<()> {
    let directory = open_root(task, tree)?;
    for TreeEntry { path, mode, times, attributes, body } in tree.entries.iter().rev() {
        if matches!(body, EntryBody::Link(_)) || tree.root.is_none() && path == b"." {
            continue;
        }
        let file = open(&directory, path, libc::O_PATH)?;
        match tree.root {
            Some(mount) => owners::apply(task, (&file, mount), attributes, *mode)?,
            None => file.set_mode(mode & 0o777)?,
        }
        file.set_times(Some(times))?;
    }
    Ok(())
}
