//! An overlay as a mount, and what its dentries stand for.
//!
//! A lower inode is a virtual dentry with its lower path, and stays one whatever becomes of it. That
//! is the only form of a directory that has a stub. An anchor is a virtual dentry with its guest
//! path. An open lower file knows its own. All else is a host file in the upper tree.

use core::ops::Deref;

use sedge_pal::file::directory::Name;
use sedge_pal::file::path;
use sedge_pal::guest::Source;

use super::layers::{Layers, Overlay, below, optional, split};
use super::lower::open_beneath;
use super::records::{Flags, Inode};
use crate::base::config::MountSpec;
use crate::base::path::{join, names, strip_directory};
use crate::base::prelude::*;
use crate::base::state::{Outcome, refuse};
use crate::fs::host::HostFs;
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs::{
    Change, Dentry, File, FileOperations, FileSystem, MAX_LINKS, Origin, VirtualPath,
};

pub(super) const NAME: &str = "overlay";

/// What the mount keeps. Its host fd is the overlay's own directory. No guest has an fd for it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Superblock(pub(super) Arc<Layers>);

impl FileOperations for Superblock {
    fn name() -> &'static str {
        "overlay's layers"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        refuse("an overlay's layers are opened anew")
    }
}

#[derive(Clone)]
pub(super) enum Node {
    /// With its lower path and its type.
    Lower(Vec<u8>, u32),
    Upper(Arc<File>),
}

/// Which tree has the say about a name.
pub(super) enum Side {
    /// With its lower path and its type.
    Lower(Vec<u8>, u32),
    Upper,
    /// Neither has it. This would be its lower path.
    Free(Vec<u8>),
}

/// The lower path or the anchor that a dentry stands for.
pub(super) fn place_of(dentry: &Dentry) -> Option<&VirtualPath> {
    dentry.virtual_path().or_else(|| dentry.host_file()?.operations().place())
}

/// An overlay, and the thread that calls it.
pub(super) struct Mount<'a> {
    overlay: Overlay<'static>,
    pub task: &'a Task,
    pub spec: &'static MountSpec,
    pub directory: &'static HostFd,
    /// That of all in it but anchors.
    pub origin: Origin,
}

impl Deref for Mount<'_> {
    type Target = Overlay<'static>;

    fn deref(&self) -> &Self::Target {
        &self.overlay
    }
}

impl<'a> Mount<'a> {
    pub fn of(task: &'a Task, origin: Origin) -> Result<Self> {
        let private = task.mounts().private(origin).ok_or(ENODEV)?;
        let Superblock(layers) = private.downcast().ok_or(ENODEV)?;
        let spec = origin.spec(task.config()).ok_or(ENODEV)?;
        let overlay = Overlay::new(layers, task.inodes());
        Ok(Self { overlay, task, spec, directory: &private.host, origin: origin.below() })
    }

    /// Every overlay of the instance.
    pub fn all(task: &'a Task) -> impl Iterator<Item = Self> {
        let origins = (0..task.config().mounts.len() as u32).map(Origin::of_mount);
        origins.filter_map(|origin| Self::of(task, origin).ok())
    }

    pub fn upper(&self, host: HostFd) -> Arc<File> {
        Arc::new(File::at(host, self.origin, HostFile))
    }

    pub fn virtual_path(&self, path: Vec<u8>, mode: u32) -> VirtualPath {
        VirtualPath { filesystem: NAME.into(), path, origin: self.origin, mode }
    }

    pub fn dentry(&self, node: Node) -> Dentry {
        match node {
            Node::Lower(path, mode) => self.virtual_path(path, mode).into(),
            Node::Upper(file) => file.into(),
        }
    }

    /// An `O_PATH` fd in the upper tree as a node.
    pub fn recognize(&self, host: HostFd) -> Result<Node> {
        let stat = host.stat()?;
        Ok(match self.origin_of(&stat)?.filter(|_| stat.is_directory()) {
            Some(inode) => Node::Lower(inode.path(), libc::S_IFDIR),
            None => Node::Upper(self.upper(host)),
        })
    }

    /// `None` for a directory on the way to a mount that neither tree has.
    pub fn node(&self, dentry: &Dentry) -> Result<Option<Node>> {
        self.resolve(dentry, false)
    }

    /// Like [`Self::node`], but it makes such a directory.
    pub fn existing_node(&self, dentry: &Dentry) -> Result<Node> {
        self.resolve(dentry, true)?.ok_or(ENOENT)
    }

    fn resolve(&self, dentry: &Dentry, makes: bool) -> Result<Option<Node>> {
        match place_of(dentry) {
            Some(it) if it.origin == self.origin => {
                Ok(Some(Node::Lower(it.path.clone(), it.mode & libc::S_IFMT)))
            }
            Some(anchor) => {
                self.follow(strip_directory(&anchor.path, &self.spec.path).ok_or(EIO)?, makes)
            }
            None => Ok(dentry.host_file().cloned().map(Node::Upper)),
        }
    }

    /// The directory that a path from the root leads to, by links within this mount.
    fn follow(&self, path: &[u8], makes: bool) -> Result<Option<Node>> {
        let mut passed = vec![Node::Lower(Vec::new(), libc::S_IFDIR)];
        let (mut left, mut links) = (Vec::from_iter(names(path).rev().map(Vec::from)), 0);
        while let (Some(name), Some(at)) = (left.pop(), passed.last()) {
            if name == b".." {
                passed.truncate((passed.len() - 1).max(1));
                continue;
            }
            let next = match self.child(at, &name)? {
                Some(next) => next,
                None if makes => self.make_directory(at, &name)?,
                None => return Ok(None),
            };
            match self.read_link(&next)? {
                Some(_) if links == MAX_LINKS => return Ok(None),
                Some(target) => {
                    let inside = strip_directory(&target, &self.spec.path);
                    if target.starts_with(b"/") {
                        passed.truncate(1);
                    }
                    left.extend(names(inside.unwrap_or(&target)).rev().map(Vec::from));
                    links += 1;
                }
                None if self.dentry(next.clone()).is_directory()? => passed.push(next),
                None => return Ok(None),
            }
        }
        Ok(passed.pop())
    }

    fn make_directory(&self, parent: &Node, name: &[u8]) -> Result<Node> {
        let directory = self.prepare_new(parent, name)?;
        let is_new = match (Name { directory: &directory.host, name }).make_directory(0o755) {
            Err(EEXIST) => false,
            made => made.map(|()| true)?,
        };
        let made = open_beneath(&directory.host, name, libc::O_PATH)?;
        if is_new {
            crate::base::owners::Owners::forget(self.records.0, made.stat()?.identity())?;
            made.set_mode(0o755)?;
        }
        self.recognize(made)
    }

    pub fn side(&self, directory: &Node, name: &[u8]) -> Result<Side> {
        let path = match directory {
            Node::Upper(_) => return Ok(Side::Upper),
            Node::Lower(path, libc::S_IFDIR) => below(path, name),
            Node::Lower(..) => return Err(ENOTDIR),
        };
        Ok(match self.records.name(&path)? {
            _ if name.len() > libc::NAME_MAX as usize => return Err(ENAMETOOLONG),
            Some(known) if known.is_concealed() => Side::Free(path),
            Some(known) if known.is_hidden() => Side::Upper,
            Some(_) => Side::Lower(path, libc::S_IFDIR),
            None => match optional(self.layers.lower.stat(&path))? {
                Some(stat) => Side::Lower(path, stat.file_type()),
                None => Side::Free(path),
            },
        })
    }

    /// The upper directory in which a name is found whose side is [`Side::Upper`].
    pub fn upper_of(&self, directory: &Node) -> Result<Arc<File>> {
        match directory {
            Node::Upper(file) => Ok(file.clone()),
            Node::Lower(path, _) => Ok(self.upper(self.upper_directory(path)?.ok_or(ENOENT)?)),
        }
    }

    pub fn child(&self, directory: &Node, name: &[u8]) -> Result<Option<Node>> {
        match self.side(directory, name)? {
            Side::Lower(path, mode) => Ok(Some(Node::Lower(path, mode))),
            Side::Free(_) => Ok(None),
            Side::Upper => {
                let found = open_beneath(&self.upper_of(directory)?.host, name, libc::O_PATH);
                optional(found)?.map(|host| self.recognize(host)).transpose()
            }
        }
    }

    pub fn read_link(&self, node: &Node) -> Result<Option<Vec<u8>>> {
        match node {
            Node::Lower(path, libc::S_IFLNK) => self.layers.lower.read_link(path).map(Some),
            Node::Lower(..) => Ok(None),
            Node::Upper(file) => optional(path::read_link(&file.host, b"")),
        }
    }

    /// Makes `stub` the place of its lower inode's status.
    pub fn take_status(&self, inode: Inode, stub: &Arc<File>) -> Result<()> {
        if inode.has(Flags::HAS_STATUS) {
            return Ok(());
        }
        // Through a file's other name, so that one who watches its directory hears nothing.
        let stub = self.open_work(inode, libc::O_PATH).map_or(stub.clone(), |it| self.upper(it));
        self.copy_status(inode, &stub.host, |name, value| {
            let change = Change::SetXattr(name, Source::own(value), 0);
            HostFs.change(self.task, &stub.clone().into(), change)
        })
    }

    /// The upper file to change in a node's place, and the lower inode that it stands for.
    pub fn copy_up(&self, node: &Node) -> Result<(Arc<File>, Option<Inode>)> {
        let (stub, inode) = match node {
            Node::Upper(file) => (file.clone(), self.origin_of(&file.host.stat()?)?),
            Node::Lower(path, mode) => {
                let (inode, stub) = self.stub_of(path, *mode == libc::S_IFDIR)?;
                (self.upper(stub), Some(inode))
            }
        };
        inode.map_or(Ok(()), |inode| self.take_status(inode, &stub)).map(|()| (stub, inode))
    }

    /// The upper directory whose entries are to change.
    pub fn writable(&self, directory: &Node) -> Result<Arc<File>> {
        match directory {
            Node::Upper(file) => Ok(file.clone()),
            Node::Lower(path, _) if self.is_removed(path)? => Err(ENOENT),
            lower => self.copy_up(lower).map(|(stub, _)| stub),
        }
    }

    /// The upper directory in which `name` is to be made.
    pub fn prepare_new(&self, directory: &Node, name: &[u8]) -> Result<Arc<File>> {
        match self.side(directory, name)? {
            Side::Lower(..) => Err(EEXIST),
            _ if super::layers::is_dots(name) => Err(EEXIST),
            Side::Upper => self.writable(directory),
            Side::Free(path) => self
                .writable(directory)
                .and_then(|upper| self.take_free_name(&path).map(|()| upper)),
        }
    }

    /// The path that a lower inode has now, and whether it is only the last that it had.
    fn current_path(&self, path: &[u8], mode: u32) -> Result<(Vec<u8>, bool)> {
        let mut moved = path;
        while !moved.is_empty() && !self.records.is_hidden(moved)? {
            moved = split(moved).0;
        }
        let found = match moved {
            [] => return Ok((path.to_vec(), false)),
            _ if moved == path && mode != libc::S_IFDIR => {
                self.locate_file(path, self.record(path)?)?
            }
            _ => self.locate(moved, self.record(moved)?)?,
        };
        Ok(match found {
            Some((place, _)) => (below(&place, strip_directory(path, moved).ok_or(EIO)?), false),
            None => (self.last_place(path)?, true),
        })
    }

    /// As `/proc/self/fd` shows it.
    pub fn guest_path(&self, node: &Node) -> Result<Vec<u8>> {
        let (path, is_gone) = match node {
            Node::Lower(path, mode) => self.current_path(path, *mode)?,
            Node::Upper(file) => match self.upper_path(&file.host)? {
                Some(path) => (path, false),
                None => match self.origin_of(&file.host.stat()?)? {
                    Some(inode) => self.current_path(&inode.path(), libc::S_IFREG)?,
                    None => return file.host.host_name(),
                },
            },
        };
        Ok([&join(&self.spec.path, &path)[..], if is_gone { b" (deleted)" } else { b"" }].concat())
    }

    /// It may be an anchor, which [`Self::anchor_or`] tells.
    pub fn parent(&self, directory: &Node) -> Result<Node> {
        let up = |file: &HostFd| path::open_at(file, b"..", crate::vfs::TO_DIRECTORY);
        match directory {
            Node::Upper(file) => self.recognize(up(&file.host)?),
            Node::Lower(_, mode) if *mode != libc::S_IFDIR => Err(ENOTDIR),
            Node::Lower(path, _) if !self.records.is_hidden(path)? => {
                Ok(Node::Lower(split(path).0.to_vec(), libc::S_IFDIR))
            }
            Node::Lower(path, _) => {
                let (place, _) = self.current_path(path, libc::S_IFDIR)?;
                self.recognize(open_beneath(&self.layers.upper, split(&place).0, libc::O_PATH)?)
            }
        }
    }

    pub fn anchor_or(&self, directory: Node) -> Result<Dentry> {
        let anchor = match self.guest_path(&directory) {
            Err(ENAMETOOLONG) => None,
            path => self.task.mounts().anchor_at(&path?),
        };
        let anchor = anchor.filter(|anchor| anchor.dentry.origin().mount == self.origin.mount);
        Ok(anchor.map_or_else(|| self.dentry(directory), |anchor| anchor.dentry.clone()))
    }

    /// Whether a lower directory has been removed.
    pub fn is_removed(&self, path: &[u8]) -> Result<bool> {
        Ok(self.records.is_hidden(path)? && self.record(path)?.has(Flags::REMOVED))
    }
}
