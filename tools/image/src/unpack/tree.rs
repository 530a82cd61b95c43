//! The tree that layers are applied to.
//!
//! Names are decided in memory. The host only sees paths of plain names below a new directory, in
//! which no symbolic link is ever made, so nothing that a layer says can lead out of it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, Timespec, Timestamps};
use rustix::fs::{futimens, linkat, mkdirat, openat, unlinkat};
use sedge_libos::overlay::Owners;
use sedge_libos::overlay::index::{self, Item};

use crate::error::{fail, shown};
use crate::limits::{Disk, Limits};
use crate::oci::WHITEOUT;
use crate::path::{clean, join, names, split};
use crate::tar::{Member, Reader};

/// It removes from its directory all that the layers below have there.
const OPAQUE: &[u8] = b".wh..wh..opq";
/// What starts so is AUFS's own.
const RESERVED: &[u8] = b".wh..wh.";
/// These describe the host that built the image.
const FOREIGN_XATTRS: [&[u8]; 2] = [b"security.selinux", b"trusted.overlay."];

/// Linux's `MAXSYMLINKS`, `NAME_MAX` and `PATH_MAX`.
const MAX_LINKS: usize = 40;
const LONGEST_NAME: usize = 255;
const LONGEST_PATH: usize = 4095;
/// A name takes memory, so it counts as one more entry for this much of path, target and xattrs.
const ENTRY_TEXT: usize = 512;

#[derive(Clone, Copy)]
struct Name {
    inode: usize,
    /// The last layer that had it, or anything below it.
    layer: u32,
    /// The last layer that made it opaque.
    opaque_in: u32,
}

pub struct Tree<'a> {
    root: File,
    names: BTreeMap<Vec<u8>, Name>,
    inodes: Vec<Item>,
    /// From 1.
    layer: u32,
    /// The last member's directory as the layer spells it, and where that is.
    recent: Option<(Vec<u8>, Vec<u8>)>,
    limits: Limits,
    disk: &'a Disk,
    entries: u64,
    bytes: u64,
}

fn implied_directory() -> Item {
    Item { owners: Owners { mode: libc::S_IFDIR | 0o755, ..Owners::default() }, ..Item::default() }
}

fn file_type(item: &Item) -> u32 {
    item.owners.mode & libc::S_IFMT
}

fn check_path(path: &[u8]) -> io::Result<()> {
    if path.len() > LONGEST_PATH || path.contains(&0) {
        fail!("a path is longer than {LONGEST_PATH} bytes, or has a zero byte");
    }
    Ok(())
}

impl<'a> Tree<'a> {
    pub fn new(directory: &Path, limits: Limits, disk: &'a Disk) -> io::Result<Self> {
        std::fs::create_dir(directory)?;
        let names = BTreeMap::from([(Vec::new(), Name { inode: 0, layer: 0, opaque_in: 0 })]);
        let (root, inodes) = (File::open(directory)?, vec![implied_directory()]);
        Ok(Self { root, names, inodes, layer: 0, recent: None, limits, disk, entries: 0, bytes: 0 })
    }

    pub fn begin_layer(&mut self) {
        (self.layer, self.recent) = (self.layer + 1, None);
    }

    fn item(&self, path: &[u8]) -> Option<&Item> {
        Some(&self.inodes[self.names.get(path)?.inode])
    }

    fn is_directory(&self, path: &[u8]) -> bool {
        self.item(path).is_some_and(|item| file_type(item) == libc::S_IFDIR)
    }

    /// Where a path leads for a process whose root is the tree's. What is missing is taken for a directory.
    fn resolve(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        let (mut reached, mut left, mut links) = (Vec::new(), Vec::from_iter(names(path).rev()), 0);
        while let Some(name) = left.pop() {
            if name == b".." {
                reached.truncate(split(&reached).0.len());
                continue;
            }
            let next = join(&reached, name);
            check_path(&next)?;
            match self.item(&next).filter(|item| file_type(item) == libc::S_IFLNK) {
                None => reached = next,
                Some(_) if links == MAX_LINKS => fail!("too many symbolic links are on its way"),
                Some(Item { target, .. }) => {
                    if target.starts_with(b"/") {
                        reached.clear();
                    }
                    left.extend(names(target).rev());
                    links += 1;
                }
            }
        }
        Ok(reached)
    }

    /// Resolves a member's directory, makes what is missing of it, and notes that this layer has it.
    fn enter(&mut self, spelled: &[u8]) -> io::Result<Vec<u8>> {
        if let Some((_, found)) = self.recent.as_ref().filter(|recent| recent.0 == spelled) {
            return Ok(found.clone());
        }
        let mut path = Vec::new();
        for name in names(&self.resolve(spelled)?) {
            path = join(&path, name);
            match self.names.get_mut(&path) {
                Some(name) if file_type(&self.inodes[name.inode]) == libc::S_IFDIR => {
                    name.layer = self.layer;
                }
                Some(_) => fail!("{} is not a directory", shown(&path)),
                None => {
                    self.count(1)?;
                    self.make_directory(&path, implied_directory())?;
                }
            }
        }
        self.recent = Some((spelled.to_vec(), path.clone()));
        Ok(path)
    }

    fn count(&mut self, entries: usize) -> io::Result<()> {
        self.entries += entries as u64;
        self.limits.entries.check(self.entries, "the image")
    }

    /// Adds a name that is free, before anything is made for it on the host.
    fn insert(&mut self, path: &[u8], inode: usize) -> io::Result<()> {
        check_path(path)?;
        if split(path).1.len() > LONGEST_NAME {
            fail!("a name is longer than {LONGEST_NAME} bytes");
        }
        self.count_text(path, inode)?;
        self.names.insert(path.to_vec(), Name { inode, layer: self.layer, opaque_in: 0 });
        self.disk.take(Disk::BLOCK)
    }

    fn count_text(&mut self, path: &[u8], inode: usize) -> io::Result<()> {
        let Item { target, xattrs, .. } = &self.inodes[inode];
        let xattrs = xattrs.iter().map(|it| size_of_val(it) + it.0.len() + it.1.len());
        self.count((path.len() + target.len() + xattrs.sum::<usize>()) / ENTRY_TEXT)
    }

    fn insert_new(&mut self, path: &[u8], item: Item) -> io::Result<()> {
        self.inodes.push(item);
        self.insert(path, self.inodes.len() - 1)
    }

    fn make_directory(&mut self, path: &[u8], item: Item) -> io::Result<()> {
        self.insert_new(path, item)?;
        Ok(mkdirat(&self.root, path, Mode::from(0o755))?)
    }

    /// Removes one name, which has nothing below it.
    fn unlink(&mut self, path: &[u8]) -> io::Result<()> {
        let Some(name) = self.names.remove(path) else { return Ok(()) };
        self.recent = None;
        match file_type(&self.inodes[name.inode]) {
            libc::S_IFLNK => Ok(()),
            libc::S_IFDIR => Ok(unlinkat(&self.root, path, AtFlags::REMOVEDIR)?),
            _ => Ok(unlinkat(&self.root, path, AtFlags::empty())?),
        }
    }

    /// Removes what lies below a path, but for what is of the layer `kept`.
    fn empty(&mut self, path: &[u8], kept: Option<u32>) -> io::Result<()> {
        let start = join(path, b"");
        let below = self.names.range(start.clone()..).take_while(|it| it.0.starts_with(&start));
        let doomed = below.filter(|(path, name)| !path.is_empty() && Some(name.layer) != kept);
        let doomed = Vec::from_iter(doomed.map(|(path, _)| path.clone()));
        doomed.iter().rev().try_for_each(|path| self.unlink(path))
    }

    fn remove(&mut self, path: &[u8]) -> io::Result<()> {
        if self.names.contains_key(path) {
            self.empty(path, None)?;
            self.unlink(path)?;
        }
        Ok(())
    }

    fn make_opaque(&mut self, path: &[u8]) -> io::Result<()> {
        let layer = self.layer;
        match self.names.get_mut(path).map(|it| std::mem::replace(&mut it.opaque_in, layer)) {
            Some(before) if before != layer => self.empty(path, Some(layer)),
            _ => Ok(()),
        }
    }

    /// A whiteout leaves alone what its own layer has, wherever in that it stands.
    fn white_out(&mut self, directory: &[u8], name: &[u8]) -> io::Result<()> {
        if matches!(name, b"" | b"." | b"..") {
            fail!("a whiteout must name an entry of its directory");
        }
        let path = join(&self.resolve(directory)?, name);
        match self.names.get(&path) {
            Some(name) if name.layer == self.layer => self.make_opaque(&path),
            _ => self.remove(&path),
        }
    }

    /// Applies one member of the current layer, whose data comes next in `archive`.
    pub fn add(&mut self, member: Member, archive: &mut Reader<impl BufRead>) -> io::Result<()> {
        self.count(1)?;
        let (kind, spelled) = (member.file_type(), clean(&member.path));
        let Member { mut item, is_hard_link, .. } = member;
        check_path(&spelled)?;
        check_path(&item.target)?;
        let (directory, name) = split(&spelled);
        if name == OPAQUE {
            let directory = self.enter(directory)?;
            return self.make_opaque(&directory);
        } else if names(&spelled).any(|name| name.starts_with(RESERVED)) {
            return Ok(());
        } else if let Some(name) = name.strip_prefix(WHITEOUT) {
            return self.white_out(directory, name);
        } else if name.is_empty() && kind != libc::S_IFDIR {
            fail!("the root must be a directory");
        }
        item.xattrs.retain(|(name, _)| !FOREIGN_XATTRS.iter().any(|it| name.starts_with(it)));
        let path = join(&self.enter(directory)?, name);
        if is_hard_link {
            return self.link(&path, &item.target);
        }
        if kind == libc::S_IFDIR && self.is_directory(&path) {
            let name = self.names.get_mut(&path).expect("it has just been found");
            let inode = name.inode;
            (name.layer, self.inodes[inode]) = (self.layer, item);
            return self.count_text(&path, inode);
        }
        self.remove(&path)?;
        match kind {
            libc::S_IFDIR => self.make_directory(&path, item),
            libc::S_IFLNK if item.target.is_empty() => fail!("the link has no target"),
            libc::S_IFLNK => {
                // The way to the last directory may have led through this name while it was missing.
                self.recent = None;
                self.insert_new(&path, item)
            }
            _ => self.make_file(&path, item, archive),
        }
    }

    fn link(&mut self, path: &[u8], target: &[u8]) -> io::Result<()> {
        let spelled = clean(target);
        let (directory, name) = split(&spelled);
        let original = join(&self.resolve(directory)?, name);
        if original != path {
            self.remove(path)?;
        }
        let Some(&Name { inode, .. }) = self.names.get(&original) else {
            fail!("it is a hard link to {}, which the image does not have", shown(target));
        };
        let kind = file_type(&self.inodes[inode]);
        if kind == libc::S_IFDIR {
            fail!("it is a hard link to the directory {}", shown(target));
        }
        self.insert(path, inode)?;
        if kind == libc::S_IFLNK {
            self.recent = None;
        } else if original != path {
            linkat(&self.root, &original[..], &self.root, path, AtFlags::empty())?;
        }
        Ok(())
    }

    /// A device or a FIFO is an empty file.
    fn make_file(
        &mut self,
        path: &[u8],
        item: Item,
        archive: &mut Reader<impl BufRead>,
    ) -> io::Result<()> {
        let extents = archive.take_extents();
        let stored: u64 = extents.iter().map(|&(_, len)| len).sum();
        // Each further piece of a sparse file can begin and end in a block of its own.
        let taken = stored.saturating_add(extents.len().saturating_sub(1) as u64 * 2 * Disk::BLOCK);
        self.bytes = self.bytes.saturating_add(taken);
        self.limits.size.check(self.bytes, "the unpacked image")?;
        self.disk.take(taken)?;

        let (size, (seconds, nanoseconds)) = (item.size, item.modified);
        let is_program = file_type(&item) == libc::S_IFREG && item.owners.mode & 0o111 != 0;
        self.insert_new(path, item)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from(if is_program { 0o555 } else { 0o444 });
        let file = File::from(openat(&self.root, path, flags, mode)?);
        if stored != size {
            file.set_len(size)?;
        }
        for (mut offset, len) in extents {
            archive.copy(len, |bytes| {
                offset += bytes.len() as u64;
                file.write_all_at(bytes, offset - bytes.len() as u64)
            })?;
        }
        let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
        Ok(futimens(&file, &Timestamps { last_access: time, last_modification: time })?)
    }

    /// The index, and the bytes in the files.
    pub fn finish(self) -> io::Result<(Vec<u8>, u64)> {
        let (mut is_counted, mut size) = (vec![false; self.inodes.len()], 0u64);
        let items = self.names.into_iter().map(|(path, Name { inode, .. })| {
            if !std::mem::replace(&mut is_counted[inode], true) {
                size = size.saturating_add(self.inodes[inode].size);
            }
            (path, Item { inode: inode as u64, ..self.inodes[inode].clone() })
        });
        let Some(index) = index::build(&items.collect()) else {
            fail!("its index would be longer than 4 GiB");
        };
        Ok((index, size))
    }
}
