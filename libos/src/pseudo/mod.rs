//! The files that the LibOS makes up: `/proc`, `/dev`, `/sys`, and directories that lead to mounts.
//!
//! A node is no more than its path. Each use looks that path up in its tree again, which yields an
//! [`Item`]. An open node's host fd is a memfd: it holds the offset, the flags and the text last read.

mod dev;
mod holdings;
mod item;
mod mirror;
mod proc;
mod sys;
mod text;

use libc::{O_ACCMODE, O_PATH, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use sedge_pal::fd::Stat;
use sedge_pal::file::path::OpenHow;
use sedge_pal::guest::Source;
use smallvec::SmallVec;

use self::item::Content;
pub(crate) use self::item::Item;
pub(crate) use self::proc::namespaces::{NamespaceRequest, namespace_ioctl};
pub(crate) use self::proc::own_maps;
use crate::fd::Kind;
use crate::prelude::*;
use crate::vfs::{self, Node, Origin};

const NAME_MAX: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tree {
    Proc,
    Dev,
    Sys,
    /// Holds nothing but anchors.
    Invented,
    /// What the links in `/proc/PID/ns` lead to. It is mounted nowhere.
    Namespaces,
}

impl Tree {
    pub const ALL: [Self; 5] = [Self::Proc, Self::Dev, Self::Sys, Self::Invented, Self::Namespaces];

    /// The minor number of its device. The major is 0, as for all of Linux's virtual file systems,
    /// which count up from 1 and never get this far.
    fn minor(self) -> u32 {
        0xf_ff00 + self as u32
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PseudoNode {
    pub tree: Tree,
    /// Its path in the guest's tree, without links.
    pub path: Vec<u8>,
    pub origin: Origin,
    /// The type and permissions, as in `st_mode`.
    pub mode: u32,
}

/// Where a link leads.
pub(crate) enum Link {
    Path(Vec<u8>),
    /// Straight to a file, whatever its name, as `/proc/self/fd/N` does.
    Jump(Node),
}

pub(crate) struct DirEntry {
    pub name: Vec<u8>,
    pub inode: u64,
    pub mode: u32,
}

impl PseudoNode {
    pub fn directory(tree: Tree, path: Vec<u8>, origin: Origin) -> Self {
        Self { tree, path, origin, mode: S_IFDIR | 0o555 }
    }

    pub fn is_directory(&self) -> bool {
        self.mode & S_IFMT == S_IFDIR
    }

    pub fn is_link(&self) -> bool {
        self.mode & S_IFMT == S_IFLNK
    }

    /// The `f_type` of `statfs`.
    pub fn filesystem_magic(&self) -> i64 {
        match self.tree {
            Tree::Proc => libc::PROC_SUPER_MAGIC,
            Tree::Sys => libc::SYSFS_MAGIC,
            Tree::Dev if self.path.ends_with(b"/pts") => libc::DEVPTS_SUPER_MAGIC,
            Tree::Dev | Tree::Invented => libc::TMPFS_MAGIC,
            Tree::Namespaces => libc::NSFS_MAGIC,
        }
    }

    /// What is at `path` now, which is this node's own or that of an entry in it.
    fn find<'a>(&self, task: &'a Task, path: &'a [u8]) -> Result<Item<'a>> {
        let mount = self.origin.mount(&task.config().mounts);
        let inside =
            mount.and_then(|mount| vfs::strip_directory(path, &mount.path)).unwrap_or(path);
        let found = str::from_utf8(inside).or(Err(ENOENT)).and_then(|inside| {
            let names: SmallVec<[&str; 8]> = inside.split_terminator('/').collect();
            match self.tree {
                Tree::Proc => proc::find(task, &names),
                Tree::Dev => dev::find(task, &names),
                Tree::Sys => sys::find(inside),
                Tree::Invented => Err(ENOENT),
                Tree::Namespaces => proc::namespaces::find(inside),
            }
        });
        let is_anchor =
            || path.len() == self.path.len() && task.world().mounts.anchor(self.origin).is_some();
        match found {
            Err(ENOENT) if is_anchor() => Ok(Item::directory_of("")),
            found => found,
        }
    }

    fn item<'a>(&'a self, task: &'a Task) -> Result<Item<'a>> {
        self.find(task, &self.path)
    }

    /// The entry `name`, which is not `..` or an anchor. If it is missing, `creates` says that the
    /// guest wants to make it.
    pub fn child(&self, task: &Task, name: &[u8], creates: bool) -> Result<Node> {
        match name {
            _ if !self.is_directory() => return Err(ENOTDIR),
            b"." => return Ok(Node::Pseudo(self.clone())),
            _ if name.len() > NAME_MAX && self.tree != Tree::Proc => return Err(ENAMETOOLONG),
            _ => {}
        }
        let (path, origin) = (vfs::join(&self.path, name), self.origin.below());
        let mode = match self.find(task, &path) {
            Ok(Item { content: Content::Terminal(source), .. }) => {
                let host = source.open(O_PATH)?;
                return Ok(Node::Host(Arc::new(File { host, kind: Kind::Plain, origin })));
            }
            Ok(item) => item.mode,
            Err(ENOENT) if creates => return Err(self.refusal_to_create()),
            Err(error) => return Err(error),
        };
        Ok(Node::Pseudo(Self { tree: self.tree, path, origin, mode }))
    }

    /// Why nothing can be made in this directory.
    fn refusal_to_create(&self) -> Errno {
        match self.tree {
            Tree::Proc => ENOENT,
            Tree::Dev | Tree::Sys => EACCES,
            Tree::Invented | Tree::Namespaces => EROFS,
        }
    }

    pub fn follow(&self, task: &Task) -> Result<Link> {
        match self.item(task)?.content {
            Content::Link(follow) => follow(),
            _ => Err(EINVAL),
        }
    }

    pub fn read_link(&self, task: &Task) -> Result<Vec<u8>> {
        match self.follow(task)? {
            Link::Path(path) => Ok(path),
            Link::Jump(node) => node.name(task),
        }
    }

    /// The entries, without `.`, `..` and anchors.
    pub fn list(&self, task: &Task) -> Result<Vec<DirEntry>> {
        let Content::Directory(list) = self.item(task)?.content else { return Err(ENOTDIR) };
        let entry = |name: String| {
            let path = vfs::join(&self.path, name.as_bytes());
            let item = self.find(task, &path).ok()?;
            Some(DirEntry { name: name.into_bytes(), inode: item.inode(&path), mode: item.mode })
        };
        Ok(list()?.into_iter().filter_map(entry).collect())
    }

    pub fn stat(&self, task: &Task) -> Result<Stat> {
        // An open file outlives the process that it tells about.
        let item =
            self.item(task).unwrap_or_else(|_| Item { mode: self.mode, ..Item::directory_of("") });
        if let Content::Device(source) = item.content {
            return source.stat().map(|stat| Stat { uid: 0, ..stat });
        }
        let now = pal::time::clock::now(libc::CLOCK_REALTIME_COARSE)?;
        Ok(Stat {
            device: libc::makedev(0, self.tree.minor()),
            inode: item.inode(&self.path),
            links: if self.is_directory() { 2 + item.subdirectories } else { 1 },
            mode: item.mode,
            uid: item.owner.0,
            gid: item.owner.1,
            size: item.size,
            block_size: if self.tree == Tree::Proc { 1024 } else { 4096 },
            accessed: now,
            modified: now,
            changed: now,
            ..Stat::default()
        })
    }

    pub fn open(&self, task: &Task, how: OpenHow) -> Result<File> {
        let flags = how.flags as i32;
        if flags & libc::O_DIRECTORY != 0 && !self.is_directory() {
            return Err(ENOTDIR);
        }
        let item = self.item(task)?;
        let flags = flags & !(libc::O_CREAT | libc::O_EXCL);
        if let Content::Device(source) = item.content {
            return Ok(File { host: source.open(flags)?, kind: Kind::Plain, origin: self.origin });
        }
        if flags & O_PATH == 0 {
            self.check_open(&item, how.flags as i32)?;
        }
        let kept = O_ACCMODE | O_PATH | libc::O_APPEND | libc::O_NONBLOCK | libc::O_SYNC;
        let host = pal::fd::memfd(b"pseudo", libc::MFD_CLOEXEC)?.reopen_own(flags & kept)?;
        Ok(File { host, kind: Kind::Pseudo(self.clone()), origin: self.origin })
    }

    fn check_open(&self, item: &Item<'_>, flags: i32) -> Result<()> {
        let writes = flags & (O_ACCMODE | libc::O_TRUNC) != 0;
        match self.mode & S_IFMT {
            S_IFLNK => Err(ELOOP),
            S_IFDIR if flags & libc::O_TMPFILE == libc::O_TMPFILE => {
                Err(if self.tree == Tree::Invented { EROFS } else { EACCES })
            }
            S_IFDIR if writes || flags & libc::O_CREAT != 0 => Err(EISDIR),
            S_IFREG if writes && item.writer.is_none() => Err(EACCES),
            _ if item.is_forbidden => Err(EACCES),
            _ if flags & libc::O_DIRECT != 0 => Err(EINVAL),
            _ => Ok(()),
        }
    }

    /// Brings the text in the file's memfd up to date for a read at `offset`, or else at the file's
    /// own. A read that goes on from an earlier one sees the same text.
    pub fn before_read(&self, task: &Task, file: &File, offset: Option<i64>) -> Result<()> {
        let offset = match offset {
            Some(offset) => offset as u64,
            None => file.host.seek(0, libc::SEEK_CUR as u32)?,
        };
        if offset != 0 && file.host.stat()?.size != 0 {
            return Ok(());
        }
        let text = match self.item(task).map_err(gone)?.content {
            Content::Text(read) => read().map_err(gone)?,
            Content::Directory(_) => return Err(EISDIR),
            _ => return Err(EINVAL),
        };
        let writable = file.host.reopen_own(libc::O_WRONLY)?;
        if writable.write_at(Source::own(&text), 0)? < text.len() {
            return Err(ENOMEM);
        }
        writable.set_len(text.len() as i64)
    }

    pub fn write(&self, task: &Task, file: &File, bytes: &[u8]) -> Result<usize> {
        if file.host.status_flags()? as i32 & O_ACCMODE == libc::O_RDONLY {
            return Err(EBADF);
        }
        self.item(task).map_err(gone)?.writer.ok_or(EINVAL)?(bytes).map_err(gone)
    }
}

/// An open file goes missing only when its process has ended.
fn gone(error: Errno) -> Errno {
    if error == ENOENT { ESRCH } else { error }
}
