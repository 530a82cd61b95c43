//! The interface that each file system implements, and the registered ones.
//!
//! The VFS follows mounts, links and `..`, checks permissions, and refuses changes to what is
//! read-only or a mount point. A file system deals with the names inside one mount.

use core::any::Any;

use once_cell::race::OnceRef;
use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::{Statfs, Statx};
use sedge_pal::file::path::OpenHow;
use sedge_pal::guest::{Sink, Source};
use sedge_pal::time::clock::Timespec;

use super::dentry::Dentry;
use super::file::File;
use super::origin::Origin;
use crate::base::abi::dirent::{parse_record, records};
use crate::base::caller::Caller;
use crate::base::config::{Config, MountSpec};
use crate::base::prelude::*;

/// What a file system does not implement goes to the one that it is stacked on. With none, it fails.
#[allow(unused_variables, reason = "the names say what an implementation is given")]
pub(crate) trait FileSystem: Any + Sync {
    /// What a [`MountSpec`] asks for it by.
    fn name(&self) -> &'static str;

    /// The file system that this one is stacked on.
    fn lower(&self) -> Option<&'static dyn FileSystem> {
        None
    }

    /// The file system of the host's files in a mount of this one, if that is another.
    fn of_host_files(&self) -> Option<&'static dyn FileSystem> {
        None
    }

    /// Whether the host's own answers about a name's status and link are right. The VFS then asks
    /// it directly, in one call for a whole path.
    fn is_transparent(&self) -> bool {
        false
    }

    /// Set if the VFS may have the host open a whole path for reading. It makes a file of the result.
    fn adopter(&self) -> Option<Adopter> {
        None
    }

    /// Whether a shared mapping may be of a copy that holds only the pages which were mapped.
    fn maps_copies(&self) -> bool {
        false
    }

    /// Whether the names in it can change. A mount may be read-only besides.
    fn mutability(&self) -> Mutability {
        self.lower().map_or(Mutability::ReadOnly, |lower| lower.mutability())
    }

    /// The root of a new mount.
    fn mount(&self, spec: &MountSpec, origin: Origin) -> Result<Dentry> {
        self.lower().ok_or(ENODEV)?.mount(spec, origin)
    }

    /// What it keeps for a new mount, as the state of a file. [`super::Mounts::private`] gives it back.
    fn private(&self, spec: &MountSpec, config: &Config) -> Result<Option<File>> {
        Ok(None)
    }

    /// The directory at `path`, which leads to a mount. One that is missing is made up.
    fn mount_path(&self, parent: &Dentry, path: &[u8], origin: Origin) -> Result<Dentry> {
        self.lower().ok_or(ENODEV)?.mount_path(parent, path, origin)
    }

    /// Its rows in `/proc/mounts`: the mount's own, and then any that seem to lie in it.
    fn describe(&self, root: &Dentry) -> Vec<MountInfo> {
        self.lower().map(|lower| lower.describe(root)).unwrap_or_default()
    }

    /// Takes one step of a walk. It may open the last name as the walk intends, and may sleep then.
    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        self.lower().ok_or(ENOENT)?.lookup(caller, directory, name, intent)
    }

    /// Takes several steps at once, if it can. `path` has more than one name.
    fn lookup_many(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
        limits: PathLimits,
    ) -> Result<Option<Resolved>> {
        self.lower().map_or(Ok(None), |lower| lower.lookup_many(caller, directory, path, limits))
    }

    /// Where a link that dangles in the guest's tree leads on the host, if that is in a mount: the
    /// guest's path for it, and its device and inode.
    fn follow_on_host(
        &self,
        caller: &dyn Caller,
        link: &Followed,
    ) -> Option<(Vec<u8>, (u64, u64))> {
        self.lower()?.follow_on_host(caller, link)
    }

    /// Where `..` leads from a directory that is no anchor, if neither the host nor its path tells that.
    fn parent(&self, caller: &dyn Caller, directory: &Dentry) -> Option<Result<Dentry>> {
        None
    }

    /// The guest's path of something that is no anchor, if neither the host nor its path tells that.
    fn path_of(&self, caller: &dyn Caller, dentry: &Dentry) -> Option<Result<Vec<u8>>> {
        None
    }

    /// What the guest is to see of a mapping of the host's file with this name and inode, if that
    /// lies in `mount` and the host's own words would be wrong.
    fn mapped_file(
        &self,
        caller: &dyn Caller,
        mount: Origin,
        name: &[u8],
        inode: u64,
    ) -> Option<MappedFile> {
        None
    }

    /// The host's file for something that only the host can do. `None` if there is no such file.
    fn on_host(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        purpose: Purpose<'_>,
    ) -> Result<Option<Arc<File>>> {
        Ok(dentry.host_file().cloned())
    }

    /// Opens what a walk has reached. May sleep.
    fn open(&self, caller: &dyn Caller, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        self.lower().ok_or(ENXIO)?.open(caller, dentry, intent)
    }

    /// The directory as a process's working directory, if it may be searched.
    fn enter(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Dentry> {
        self.lower().ok_or(ENOTDIR)?.enter(caller, directory)
    }

    /// With the guest's owners.
    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        self.lower().ok_or(ENOENT)?.stat(caller, dentry)
    }

    /// The status of what `path` leads to, if that takes no walk. It follows no link, and gives `None`
    /// unless the caller may search the directories on the way.
    fn known_status(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
    ) -> Option<Result<Stat>> {
        None
    }

    /// `None` if it knows no more than [`Self::stat`].
    fn statx(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        sync: u32,
        mask: u32,
    ) -> Result<Option<Statx>> {
        self.lower().map_or(Ok(None), |lower| lower.statx(caller, dentry, sync, mask))
    }

    fn statfs(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        self.lower().ok_or(ENOSYS)?.statfs(caller, dentry)
    }

    /// Whether it grants the `R_OK`, `W_OK` and `X_OK` rights in `mode`, which the VFS has allowed.
    fn permission(&self, caller: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        self.lower().ok_or(EACCES)?.permission(caller, dentry, mode)
    }

    /// `None` if it is no link.
    fn read_link(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Option<Link>> {
        self.lower().map_or(Ok(None), |lower| lower.read_link(caller, dentry))
    }

    /// All of a directory's entries. Those of one that is made up come without `.` and `..`.
    fn list(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        self.lower().ok_or(ENOTDIR)?.list(caller, directory)
    }

    /// `getdents64` from the open file's own position, if it can do without [`Self::list`].
    fn read_directory(
        &self,
        caller: &dyn Caller,
        file: &File,
        buffer: GuestAddr,
        len: usize,
    ) -> Option<Result<usize>> {
        self.lower()?.read_directory(caller, file, buffer, len)
    }

    fn create(&self, caller: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        self.lower().ok_or(EACCES)?.create(caller, entry, new)
    }

    fn remove(&self, caller: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        self.lower().ok_or(EACCES)?.remove(caller, entry, is_directory)
    }

    /// Both lie in one mount.
    fn rename(
        &self,
        caller: &dyn Caller,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: u32,
    ) -> Result<()> {
        self.lower().ok_or(EACCES)?.rename(caller, from, to, flags)
    }

    /// Linux's `setattr`. It may sleep for a change of size.
    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        self.lower().ok_or(EPERM)?.change(caller, dentry, change)
    }

    fn get_xattr(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        name: &[u8],
        value: Sink<'_>,
    ) -> Result<usize> {
        self.lower().ok_or(EOPNOTSUPP)?.get_xattr(caller, dentry, name, value)
    }

    fn list_xattrs(&self, caller: &dyn Caller, dentry: &Dentry, names: Sink<'_>) -> Result<usize> {
        self.lower().map_or(Ok(0), |lower| lower.list_xattrs(caller, dentry, names))
    }

    /// Hands the host all that it holds back, before the host's `sync` or `syncfs`.
    fn sync(&self, caller: &dyn Caller) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mutability {
    Writable,
    /// Its names come and go by themselves, as in `/proc`.
    Fixed,
    ReadOnly,
}

/// What [`FileSystem::on_host`] is asked for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// inotify.
    Watch,
    /// Binding a socket to this name in a directory.
    Bind(&'a [u8]),
}

pub(crate) struct MappedFile {
    /// `None` if the host's name tells it.
    pub path: Option<Vec<u8>>,
    pub identity: (u64, u64),
}

pub(crate) struct MountInfo {
    /// Below the mount's own, which is empty.
    pub path: &'static [u8],
    pub filesystem: &'static str,
    /// `None` for that of the mount's root.
    pub device: Option<u64>,
    pub is_noexec: bool,
}

impl MountInfo {
    pub fn new(filesystem: &'static str) -> Self {
        Self { path: b"", filesystem, device: None, is_noexec: false }
    }
}

/// One name of a path. It is not `..` or a mount point.
#[derive(Clone, Copy)]
pub(crate) struct Component<'a> {
    pub name: &'a [u8],
    /// With the slashes that follow it, if it is the last.
    pub as_last: Option<&'a [u8]>,
    /// Whether a link is to be followed.
    pub follows: bool,
}

/// What a walk is for.
#[derive(Clone, Copy)]
pub(crate) struct Intent<'a> {
    pub how: OpenHow,
    pub followed: &'a [Followed],
}

impl Intent<'_> {
    #[inline]
    pub fn has(self, flags: i32) -> bool {
        has(self.how, flags)
    }
}

#[inline]
pub(crate) fn has(how: OpenHow, flags: i32) -> bool {
    how.flags & flags as u64 == flags as u64
}

/// A link that a walk has followed.
pub(crate) struct Followed {
    pub directory: Dentry,
    pub name: Vec<u8>,
    /// The rest of the path, from its slash on.
    pub after: Vec<u8>,
    /// Whether its target is absolute or has `..`.
    pub may_lead_out: bool,
}

pub(crate) enum Step {
    /// As the walk intends if it was the last name, and else as a directory.
    Opened(File),
    Reached(Dentry),
    Link(Link),
}

/// Where a link leads.
pub(crate) enum Link {
    Path(Vec<u8>),
    /// Straight to a file, whatever its name, as `/proc/self/fd/N` does.
    Jump(Dentry),
}

/// Takes the host's fd, its origin, the path that led to it, and how that was opened.
pub(crate) type Adopter = fn(&dyn Caller, HostFd, Origin, &[u8], OpenHow) -> Result<File>;

#[derive(Clone, Copy)]
pub(crate) struct PathLimits {
    pub how: OpenHow,
    /// A link or `..` could lead into what a mount below the directory covers.
    pub has_mounts: bool,
    /// How many links the walk has followed.
    pub links: u32,
    /// The host has just declined this very path.
    pub is_declined: bool,
}

pub(crate) enum Resolved {
    Opened(File),
    /// The last name is a link with this target, and no other name is one.
    LastLink(Vec<u8>),
    /// The directory that holds the last name.
    Parent(Dentry),
}

#[derive(Clone)]
pub(crate) struct DirEntry {
    pub name: Vec<u8>,
    pub inode: u64,
    /// Only its type counts.
    pub mode: u32,
}

/// The rest of the entries of an open directory of the host's.
pub(crate) fn entries_of(directory: &HostFd) -> Result<Vec<DirEntry>> {
    let (mut entries, mut bytes) = (Vec::new(), vec![0; 16 << 10]);
    while let len @ 1.. = directory.read_entries(Sink::own(&mut bytes))? {
        let parsed = records(&mut bytes[..len]).filter_map(|record| parse_record(record));
        entries.extend(parsed.map(|(name, inode, mode)| DirEntry {
            name: name.to_vec(),
            inode,
            mode,
        }));
    }
    Ok(entries)
}

/// A name in a directory.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub directory: &'a Dentry,
    /// With any trailing slashes.
    pub name: &'a [u8],
}

/// An entry that is to be made, other than by `open`.
#[derive(Clone, Copy)]
pub(crate) enum New<'a> {
    /// With its mode.
    Directory(u32),
    /// With its type and mode, and its device.
    Node(u32, u32),
    Symlink(&'a [u8]),
    HardLink(&'a Dentry),
}

pub(crate) enum Change<'a> {
    Mode(u32),
    /// The guest's user and group, of which -1 stays as it is.
    Owners(u32, u32),
    /// `None` is now.
    Times(Option<&'a [Timespec; 2]>),
    Size(i64),
    /// With the name, the value and the flags.
    SetXattr(&'a [u8], Source<'a>, u32),
    RemoveXattr(&'a [u8]),
    /// It only asks, for an `ioctl` that will change the file's flags.
    Flags,
}

static FILESYSTEMS: OnceRef<'static, &[&dyn FileSystem]> = OnceRef::new();

/// The first is that of the host's files that lie in no mount, such as pipes.
pub(crate) fn register_filesystems(all: &'static &[&dyn FileSystem]) {
    FILESYSTEMS.get_or_init(|| all);
}

pub(super) fn registered() -> &'static [&'static dyn FileSystem] {
    FILESYSTEMS.get().copied().unwrap_or_default()
}

pub(crate) fn filesystem_named(name: &str) -> Result<&'static dyn FileSystem> {
    registered().iter().copied().find(|known| known.name() == name).ok_or(ENODEV)
}
