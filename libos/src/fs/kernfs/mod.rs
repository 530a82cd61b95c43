//! What the file systems that the LibOS makes up have in common: `/proc`, `/dev` and `/sys`.
//!
//! A file in one is no more than its path. Each use looks that path up again, which yields an
//! [`Item`], so such a file system is one function from names to items.

mod devices;
mod file;
mod held;
mod item;
pub(super) mod mirror;
pub(crate) mod open_files;
mod part;
mod watch;
mod window;

use libc::{O_ACCMODE, O_PATH, S_IFDIR, S_IFLNK, S_IFMT, S_IFREG};
use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::Statfs;
use sedge_pal::guest::Sink;
use sedge_pal::system::procfs::Source;
use smallvec::SmallVec;

pub(crate) use self::file::{KernfsFile, keeps_note};
use self::item::Content;
pub(crate) use self::item::{ALWAYS_READABLE, ALWAYS_READY, Item};
pub(crate) use self::part::Cursor;
pub(crate) use self::window::Window;
use super::host::devices::HostDevices;
use crate::base::accessor::Accessor;
use crate::base::caller::Caller;
use crate::base::config::{DeviceEntry, MountSpec};
use crate::base::path::{join, strip_directory};
use crate::base::prelude::*;
use crate::base::text;
use crate::objects::host::HostFile;
use crate::objects::host::device::Device;
use crate::process::Task;
use crate::vfs::{
    Component, Dentry, DirEntry, Entry, File, FileSystem, Intent, Link, MountInfo, Mutability, New,
    Origin, Purpose, Step, VirtualPath, open_known_device, read_only,
};

const NAME_MAX: usize = 255;

/// Finds what these names lead to from the root of a tree.
pub(crate) type Find = for<'a> fn(&'a Task, &[&'a str]) -> Result<Item<'a>>;

pub(crate) struct Kernfs {
    pub name: &'static str,
    /// Its type in `/proc/mounts`, and in `statfs`.
    pub type_name: &'static str,
    pub magic: i64,
    /// Tells its device from those of the others.
    pub number: u32,
    /// `None` for a tree with nothing in it.
    pub find: Option<Find>,
    pub mutability: Mutability,
    /// Why nothing can be made in it.
    pub refusal: Errno,
    /// Whether it has the manners of `/proc`: small blocks, no `fsync`, and no limit on names.
    pub is_proc: bool,
    /// A directory of it that seems to be a mount of its own, with the `f_type` of that.
    pub submount: Option<(Submount, i64)>,
}

type Submount = fn() -> Option<MountInfo>;

impl Kernfs {
    pub const fn new(
        name: &'static str,
        type_name: &'static str,
        magic: i64,
        number: u32,
        find: Option<Find>,
    ) -> Self {
        let (mutability, refusal) = (Mutability::Fixed, EACCES);
        Self {
            name,
            type_name,
            magic,
            number,
            find,
            mutability,
            refusal,
            is_proc: false,
            submount: None,
        }
    }

    /// What is at `path` now, which is that of `near` or of an entry in it.
    fn find<'a>(
        &self,
        caller: &'a dyn Caller,
        near: &VirtualPath,
        path: &'a [u8],
    ) -> Result<Item<'a>> {
        let mount = near.origin.spec(caller.config());
        let inside = mount.and_then(|mount| strip_directory(path, &mount.path)).unwrap_or(path);
        let found =
            self.find.zip(str::from_utf8(inside).ok()).ok_or(ENOENT).and_then(|(find, inside)| {
                let names: SmallVec<[&str; 8]> = inside.split_terminator('/').collect();
                let (own, devices) = (find(Task::of(caller), &names), &caller.config().devices);
                if devices.entries.is_empty() {
                    return own;
                }
                devices::find(
                    devices,
                    format!("/{}/{inside}", self.name).trim_end_matches('/'),
                    own,
                )
            });
        let is_anchor = path.len() == near.path.len() && near.origin != near.origin.below();
        match found {
            Err(ENOENT) if is_anchor => Ok(Item::directory_of("")),
            found => found,
        }
    }

    fn item<'a>(&self, caller: &'a dyn Caller, at: &'a VirtualPath) -> Result<Item<'a>> {
        self.find(caller, at, &at.path)
    }

    fn is_of_reaped_process(&self, caller: &dyn Caller, at: &VirtualPath) -> bool {
        let inside =
            at.origin.spec(caller.config()).and_then(|it| strip_directory(&at.path, &it.path));
        self.is_proc
            && inside.is_some_and(|name| name.iter().all(u8::is_ascii_digit))
            && self.item(caller, at).is_err()
    }

    fn check_open(&self, at: &VirtualPath, item: &Item<'_>, flags: i32) -> Result<()> {
        let writes = flags & (O_ACCMODE | libc::O_TRUNC) != 0;
        match at.mode & S_IFMT {
            S_IFLNK => Err(ELOOP),
            S_IFDIR if flags & libc::O_TMPFILE == libc::O_TMPFILE => {
                Err(if self.mutability == Mutability::ReadOnly { read_only() } else { EACCES })
            }
            S_IFDIR if writes || flags & libc::O_CREAT != 0 => Err(EISDIR),
            S_IFREG if writes && !item.is_writable() => {
                Err(EACCES.because("Sedge makes this file up, and it cannot be written"))
            }
            _ if item.is_forbidden => Err(EACCES),
            _ if flags & libc::O_DIRECT != 0 => Err(EINVAL),
            _ => Ok(()),
        }
    }
}

fn path_of(dentry: &Dentry) -> Result<&VirtualPath> {
    dentry.virtual_path().ok_or(EXDEV)
}

impl FileSystem for Kernfs {
    fn name(&self) -> &'static str {
        self.name
    }

    fn of_host_files(&self) -> Option<&'static dyn FileSystem> {
        Some(&HostDevices)
    }

    fn mutability(&self) -> Mutability {
        self.mutability
    }

    fn mount(&self, spec: &MountSpec, origin: Origin) -> Result<Dentry> {
        Ok(VirtualPath::directory(self.name, spec.path.clone(), origin).into())
    }

    fn mount_path(&self, _: &Dentry, path: &[u8], origin: Origin) -> Result<Dentry> {
        Ok(VirtualPath::directory(self.name, path.to_vec(), origin).into())
    }

    fn describe(&self, _: &Dentry) -> Vec<MountInfo> {
        [MountInfo::new(self.type_name)]
            .into_iter()
            .chain(self.submount.and_then(|(find, _)| find()))
            .collect()
    }

    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        let at = path_of(directory)?;
        match name.name {
            _ if !at.is_directory() => return Err(ENOTDIR),
            b"." => return Ok(Step::Reached(directory.clone())),
            name if name.len() > NAME_MAX && !self.is_proc => return Err(ENAMETOOLONG),
            _ => {}
        }
        let (path, origin) = (join(&at.path, name.name), at.origin.below());
        let mode = match self.find(caller, at, &path) {
            Ok(Item { content: Content::Terminal(source), .. }) => {
                return Ok(Step::Reached(File::at(source.open(O_PATH)?, origin, HostFile).into()));
            }
            Ok(Item { content: Content::Link(_), is_forbidden: true, .. }) if name.follows => {
                return Err(EPERM);
            }
            Ok(Item { content: Content::Link(follow), .. }) if name.follows => {
                return follow().map(Step::Link);
            }
            Ok(item) => item.mode,
            Err(ENOENT) if self.is_of_reaped_process(caller, at) => return Err(ESRCH),
            Err(ENOENT) if name.as_last.is_some() && intent.has(libc::O_CREAT) => {
                return Err(self.refusal.because("it lies in no mount that can be written"));
            }
            Err(error) => return Err(error),
        };
        Ok(Step::Reached(VirtualPath { filesystem: self.name.into(), path, origin, mode }.into()))
    }

    fn open(&self, caller: &dyn Caller, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        let (at, flags) = (path_of(dentry)?, intent.how.flags as i32);
        if flags & libc::O_DIRECTORY != 0 && !at.is_directory() {
            return Err(ENOTDIR);
        }
        let item = self.item(caller, at)?;
        if let Content::Device(source) = item.content {
            let host = open_known_device(caller, source, flags, at.origin.below())?;
            if let Source::OfClass(path) = source
                && let Some(&DeviceEntry::Node(id, _)) = caller.config().devices.entries.get(path)
            {
                return Ok(File::at(host, at.origin, Device(id)));
            }
            return Ok(crate::fs::host::opened(host, at.origin, &at.path));
        }
        if flags & O_PATH == 0 {
            self.check_open(at, &item, flags)?;
        }
        KernfsFile::open(Task::of(caller), at, flags, item)
    }

    fn enter(&self, _: &dyn Caller, directory: &Dentry) -> Result<Dentry> {
        if directory.is_directory()? { Ok(directory.clone()) } else { Err(ENOTDIR) }
    }

    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        /// The major number is 0, as for all of Linux's virtual file systems, whose minor numbers
        /// count up from 1 and never get this far.
        const FIRST_MINOR: u32 = 0xf_ff00;
        let at = path_of(dentry)?;
        // An open file outlives the process that it tells about.
        let item = self
            .item(caller, at)
            .unwrap_or_else(|_| Item { mode: at.mode, ..Item::directory_of("") });
        if let Content::Device(source) = item.content {
            return source.stat().map(|stat| Stat { uid: 0, ..stat });
        }
        let now = pal::time::clock::now(libc::CLOCK_REALTIME_COARSE)?;
        Ok(Stat {
            device: libc::makedev(0, FIRST_MINOR + self.number),
            inode: item.inode(&at.path),
            links: if at.is_directory() { 2 + item.subdirectories } else { 1 },
            mode: item.mode,
            uid: item.owner.0,
            gid: item.owner.1,
            size: item.size,
            block_size: if self.is_proc { 1024 } else { 4096 },
            accessed: now,
            modified: now,
            changed: now,
            ..Stat::default()
        })
    }

    fn statfs(&self, _: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        const VALID_AND_RELATIME: u64 = 0x1020;
        let path = &path_of(dentry)?.path;
        let is_it =
            |it: MountInfo| path.strip_suffix(it.path).is_some_and(|rest| rest.ends_with(b"/"));
        let submount = self.submount.filter(|(find, _)| find().is_some_and(is_it));
        Ok(Statfs {
            magic: submount.map_or(self.magic, |(_, magic)| magic).cast_unsigned(),
            block_size: 4096,
            fragment_size: 4096,
            longest_name: NAME_MAX as u64,
            flags: VALID_AND_RELATIME | libc::ST_NOSUID,
            ..Statfs::default()
        })
    }

    fn permission(&self, caller: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        let stat = self.stat(caller, dentry)?;
        let item = self.item(caller, path_of(dentry)?).ok();
        // Not even root can write what Sedge makes up.
        let is_fixed = stat.mode & 0o222 == 0 && mode & libc::W_OK as u32 != 0;
        let is_allowed = item.is_some_and(|item| item.is_callers)
            || Accessor::of(caller).is_allowed(caller, &stat, mode);
        if is_allowed && !is_fixed { Ok(()) } else { Err(EACCES) }
    }

    fn read_link(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Option<Link>> {
        let Some(at) = Some(path_of(dentry)?).filter(|at| at.is_link()) else { return Ok(None) };
        match self.item(caller, at)?.content {
            Content::Link(follow) => follow().map(Some),
            _ => Ok(None),
        }
    }

    fn list(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        let at = Some(path_of(directory)?).filter(|at| at.is_directory()).ok_or(ENOTDIR)?;
        let Item { content, holds_only_links, .. } = self.item(caller, at)?;
        let Content::Directory(list) = content else { return Err(ENOTDIR) };
        let entry = |name: String| {
            let path = join(&at.path, name.as_bytes());
            let (inode, mode) = match holds_only_links {
                true => (item::inode_of(&path), S_IFLNK),
                false => self.find(caller, at, &path).map(|it| (it.inode(&path), it.mode)).ok()?,
            };
            Some(DirEntry { name: name.into_bytes(), inode, mode })
        };
        Ok(list()?.into_iter().filter_map(entry).collect())
    }

    fn create(&self, _: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        match new {
            // `/proc` refuses the very lookup of a new name.
            New::HardLink(old)
                if !self.is_proc && old.origin().mount != entry.directory.origin().mount =>
            {
                Err(EXDEV)
            }
            _ => Err(self.refusal),
        }
    }

    fn on_host(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        purpose: Purpose<'_>,
    ) -> Result<Option<Arc<File>>> {
        let Purpose::Watch = purpose else { return Ok(None) };
        let stand_in = watch::stand_in(Task::of(caller), path_of(dentry)?)?;
        Ok(Some(Arc::new(File::new(stand_in, HostFile))))
    }

    fn get_xattr(
        &self,
        _: &dyn Caller,
        dentry: &Dentry,
        name: &[u8],
        _: Sink<'_>,
    ) -> Result<usize> {
        // Only regular files and directories can have a user's, on any file system.
        let is_special = !matches!(path_of(dentry)?.mode & S_IFMT, S_IFREG | S_IFDIR);
        Err(match text::split(name, b'.') {
            Some((b"user", _)) if is_special => ENODATA,
            Some((b"user" | b"security", _)) if !self.is_proc => ENODATA,
            Some((b"trusted", _)) => ENODATA,
            _ => EOPNOTSUPP,
        })
    }
}
