//! The host's own files and directories.

mod beneath;
pub(crate) mod devices;
pub(super) mod guarded;
mod links;
mod lookup;

use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::metadata::{Statfs, Statx};
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Sink;

use self::beneath::{is_refused_write, refuse_write};
use crate::base::abi::dirent::{parse_record, records};
use crate::base::caller::Caller;
use crate::base::config::{Config, MountSpec};
use crate::base::path::base_name;
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::vfs::{
    Change, Component, Dentry, DirEntry, Entry, File, FileSystem, Followed, Intent, Link,
    MountInfo, Mutability, New, Origin, PathLimits, Resolved, Step, TO_DIRECTORY, VirtualPath,
    give_guest_owners, guest_path,
};

const ST_NOSYMFOLLOW: u64 = 0x2000;

pub(crate) struct HostFs;

pub(crate) fn file_of(dentry: &Dentry) -> Result<&Arc<File>> {
    dentry.host_file().ok_or(EXDEV)
}

pub(super) fn name_of(entry: Entry<'_>) -> Result<Name<'_>> {
    Ok(Name { directory: &file_of(entry.directory)?.host, name: entry.name })
}

/// The file that the host has opened at `path`. Asking what kind it is would slow down every `open`,
/// so that is done only where the name is a likely one.
#[inline]
pub(crate) fn opened(host: HostFd, origin: Origin, path: &[u8]) -> File {
    if path.ends_with(b"random") {
        File::recognize(host, origin)
    } else {
        File::at(host, origin, HostFile)
    }
}

/// Fails as Linux does if `how` would write to a file of a read-only mount.
pub(super) fn check_open(config: &Config, file: &File, how: OpenHow) -> Result<()> {
    if is_refused_write(config, file, how) { refuse_write(&file.host, how) } else { Ok(()) }
}

/// The rest of an open directory's entries.
pub(super) fn entries_of(directory: &HostFd) -> Result<Vec<DirEntry>> {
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

/// The extended attributes that a guest can set. The host's security labels are the host's to give.
pub fn guest_xattrs(file: &HostFd) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let fetch = |read: &dyn Fn(Sink<'_>) -> Result<usize>| {
        let mut bytes = vec![0; read(Sink::own(&mut []))?];
        read(Sink::own(&mut bytes)).map(|_| bytes)
    };
    let names = fetch(&|to| file.list_attributes(to)).unwrap_or_default();
    let names = names.split(|&byte| byte == 0);
    let own =
        names.filter(|name| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl"));
    own.map(|name| Ok((name.to_vec(), fetch(&|to| file.attribute(name, to))?))).collect()
}

/// The host's id for a user or a group of the guest's.
fn host_id(config: &Config, id: u32, guest: u32, host: u32) -> Result<u32> {
    // With the host's own id, the file would seem to be the guest's, and not this id's.
    match id {
        _ if id == guest => Ok(host),
        _ if id == host || id != u32::MAX && config.has_unmapped_owners => {
            Err(EPERM.because("only the guest's first user and group can own a file"))
        }
        _ => Ok(id),
    }
}

impl FileSystem for HostFs {
    fn name(&self) -> &'static str {
        "host"
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn mutability(&self) -> Mutability {
        Mutability::Writable
    }

    fn mount(&self, spec: &MountSpec, origin: Origin) -> Result<Dentry> {
        let host = path::open_host(spec.host_path().ok_or(EINVAL)?, libc::O_PATH)?;
        Ok(File::at(host, origin, HostFile).into())
    }

    fn mount_path(&self, parent: &Dentry, path: &[u8], origin: Origin) -> Result<Dentry> {
        let (parent, name) = (&file_of(parent)?.host, base_name(path));
        let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..TO_DIRECTORY };
        let found = match path::open_own_at(parent, name, how) {
            Err(ELOOP) => links::follow_on_host(parent, name, false)
                .and_then(|target| path::open_own_at(&target, b".", how)),
            found => found,
        };
        Ok(found.map_or_else(
            |_| VirtualPath::directory("synthetic", path.to_vec(), origin).into(),
            |host| File::at(host, origin, HostFile).into(),
        ))
    }

    fn describe(&self, root: &Dentry) -> Vec<MountInfo> {
        let stat = file_of(root).and_then(|root| root.host.statfs());
        let is_noexec = stat.is_ok_and(|stat| stat.flags & libc::ST_NOEXEC != 0);
        vec![MountInfo { is_noexec, ..MountInfo::new("sedge") }]
    }

    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        lookup::open_name(caller.config(), file_of(directory)?, name, intent.how)
    }

    fn lookup_many(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
        limits: PathLimits,
    ) -> Result<Option<Resolved>> {
        lookup::resolve_path(caller.config(), file_of(directory)?, path, limits)
    }

    fn follow_on_host(
        &self,
        caller: &dyn Caller,
        link: &Followed,
    ) -> Option<(Vec<u8>, (u64, u64))> {
        let directory = link.directory.host_file().filter(|it| it.origin.mount.is_some())?;
        let target = links::follow_on_host(&directory.host, &link.name, true).ok()?;
        let path = guest_path(caller.config(), &target.host_name().ok()?, None)?;
        Some((path, target.stat().ok()?.identity()))
    }

    fn open(&self, caller: &dyn Caller, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        let (file, how) = (file_of(dentry)?, intent.how);
        check_open(caller.config(), file, how)?;
        if !intent.has(libc::O_PATH)
            && let Some(opened) = file.operations().reopen(file, how)?
        {
            return Ok(opened);
        }
        let origin = if intent.has(libc::O_TMPFILE) { file.origin.below() } else { file.origin };
        if file.origin != file.origin.below() {
            match path::open_at(&file.host, b".", OpenHow { resolve: 0, ..how }) {
                Err(ENOTDIR) => {}
                directory => return Ok(File::at(directory?, origin, HostFile)),
            }
        }
        Ok(File::recognize(file.host.reopen(how)?, origin))
    }

    /// Looking up `.` checks that it is a directory and may be searched.
    fn enter(&self, _: &dyn Caller, directory: &Dentry) -> Result<Dentry> {
        let host = path::open_at(&file_of(directory)?.host, b".", OpenHow::new(libc::O_PATH))?;
        Ok(File::at(host, directory.origin(), HostFile).into())
    }

    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        let file = file_of(dentry)?;
        let mut stat = file.host.stat()?;
        stat.size = file.operations().size(caller, file)?.unwrap_or(stat.size);
        give_guest_owners(caller.config(), &mut stat);
        Ok(stat)
    }

    fn statx(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        sync: u32,
        mask: u32,
    ) -> Result<Option<Statx>> {
        let (file, config) = (file_of(dentry)?, caller.config());
        let stat = file.host.statx(b"", sync, mask)?;
        let size = file.operations().size(caller, file)?.map_or(stat.size, |size| size as u64);
        Ok(Some(Statx {
            uid: config.guest_uid(stat.uid),
            gid: config.guest_gid(stat.gid),
            size,
            ..stat
        }))
    }

    fn statfs(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        let (mut stat, config) = (file_of(dentry)?.host.statfs()?, caller.config());
        if config.host_follows_no_link(dentry.origin().spec(config)) {
            stat.flags &= !ST_NOSYMFOLLOW;
        }
        Ok(stat)
    }

    fn permission(&self, _: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        file_of(dentry)?.host.check_access(mode)
    }

    fn read_link(&self, _: &dyn Caller, dentry: &Dentry) -> Result<Option<Link>> {
        match path::read_link(&file_of(dentry)?.host, b"") {
            Err(ENOENT) => Ok(None),
            target => Ok(Some(Link::Path(target?))),
        }
    }

    /// It reads through the guest's own fd, since closing another would drop its record locks.
    fn list(&self, _: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        let directory = &file_of(directory)?.host;
        directory.seek(0, libc::SEEK_SET as u32)?;
        entries_of(directory)
    }

    fn read_directory(
        &self,
        _: &dyn Caller,
        file: &File,
        buffer: GuestAddr,
        len: usize,
    ) -> Option<Result<usize>> {
        Some(file.host.read_entries(Sink::guest(buffer, len)))
    }

    fn create(&self, _: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        let name = name_of(entry)?;
        match new {
            New::Directory(mode) => name.make_directory(mode),
            New::Node(mode, device) => name.make_node(mode, device),
            New::Symlink(target) => name.make_symlink(target),
            New::HardLink(old) => name.make_link(&file_of(old)?.host),
        }
    }

    fn remove(&self, _: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        name_of(entry)?.remove(is_directory)
    }

    fn rename(&self, _: &dyn Caller, from: Entry<'_>, to: Entry<'_>, flags: u32) -> Result<()> {
        name_of(from)?.rename(name_of(to)?, flags)
    }

    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        let (file, config) = (&file_of(dentry)?.host, caller.config());
        match change {
            Change::Mode(mode) => file.set_mode(mode),
            Change::Owners(uid, gid) => file.set_owners(
                host_id(config, uid, config.uid, config.host_uid)?,
                host_id(config, gid, config.gid, config.host_gid)?,
            ),
            Change::Times(times) => file.set_times(times),
            Change::Size(len) => file.truncate(len),
            Change::SetXattr(name, value, flags) => file.set_attribute(name, value, flags),
            Change::RemoveXattr(name) => file.remove_attribute(name),
            Change::Flags => Ok(()),
        }
    }

    fn get_xattr(
        &self,
        _: &dyn Caller,
        dentry: &Dentry,
        name: &[u8],
        value: Sink<'_>,
    ) -> Result<usize> {
        file_of(dentry)?.host.attribute(name, value)
    }

    fn list_xattrs(&self, _: &dyn Caller, dentry: &Dentry, names: Sink<'_>) -> Result<usize> {
        file_of(dentry)?.host.list_attributes(names)
    }
}
