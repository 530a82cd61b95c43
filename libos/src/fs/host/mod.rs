//! The host's own files and directories.

mod acl;
mod beneath;
pub(crate) mod devices;
pub(super) mod guarded;
mod links;
mod lookup;
mod owned;

use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::metadata::{Statfs, Statx};
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Sink;

use self::beneath::{is_refused_write, refuse_write};
use crate::base::caller::Caller;
use crate::base::config::{Config, MountSpec};
use crate::base::owners::Owners;
use crate::base::path::base_name;
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::vfs::owners::{give_guest_owners_extended, overriding, unlinking};
use crate::vfs::{
    Adopter, Change, Component, Dentry, DirEntry, Entry, File, FileSystem, Followed, Intent, Link,
    MountInfo, Mutability, New, Origin, PathLimits, Resolved, Step, TO_DIRECTORY, VirtualPath,
    entries_of, give_guest_owners, guest_path, has,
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

fn reopen(file: &File, how: OpenHow) -> Result<File> {
    let origin = if has(how, libc::O_TMPFILE) { file.origin.below() } else { file.origin };
    if file.origin != file.origin.below() {
        match path::open_at(&file.host, b".", OpenHow { resolve: 0, ..how }) {
            Err(ENOTDIR) => {}
            directory => return Ok(File::at(directory?, origin, HostFile)),
        }
    }
    Ok(File::recognize(file.host.reopen(how)?, origin))
}

/// Runs `rename`, which may put a file in the place of the one at `to`.
pub(super) fn replacing(
    caller: &dyn Caller,
    to: Entry<'_>,
    rename: impl FnOnce() -> Result<()>,
) -> Result<()> {
    unlinking(caller, file_of(to.directory)?, to.name, rename)
}

impl FileSystem for HostFs {
    fn name(&self) -> &'static str {
        "host"
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn adopter(&self) -> Option<Adopter> {
        Some(|caller, host, origin, path, how| {
            owned::opened_existing(caller, opened(host, origin, path), how)
        })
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
        let (directory, how) = (&**file_of(directory)?, intent.how);
        overriding(
            caller,
            &[(directory, name.name)],
            #[inline(always)]
            || {
                if name.as_last.is_none() {
                    return lookup::open_name(caller.config(), directory, name, how);
                } else if owned::may_create(caller, directory.origin, how) {
                    return owned::open_or_create(caller, directory, name, how);
                }
                match lookup::open_name(caller.config(), directory, name, how)? {
                    Step::Opened(file) => {
                        owned::opened_existing(caller, file, how).map(Step::Opened)
                    }
                    link => Ok(link),
                }
            },
        )
    }

    fn lookup_many(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
        limits: PathLimits,
    ) -> Result<Option<Resolved>> {
        let (config, directory) = (caller.config(), file_of(directory)?);
        if owned::may_create(caller, directory.origin, limits.how) {
            return lookup::resolve_parent(config, directory, path, limits);
        }
        Ok(match lookup::resolve_path(config, directory, path, limits)? {
            Some(Resolved::Opened(file)) => {
                Some(Resolved::Opened(owned::opened_existing(caller, file, limits.how)?))
            }
            other => other,
        })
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
        overriding(caller, &[(file, b"")], || match intent.has(libc::O_TMPFILE) {
            true => owned::create_file(caller, file, how, |how| reopen(file, how)),
            false => owned::opened_existing(caller, reopen(file, how)?, how),
        })
    }

    /// Looking up `.` checks that it is a directory and may be searched.
    fn enter(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Dentry> {
        let file = file_of(directory)?;
        let open = || path::open_at(&file.host, b".", OpenHow::new(libc::O_PATH));
        Ok(File::at(overriding(caller, &[(file, b"")], open)?, file.origin, HostFile).into())
    }

    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        let file = file_of(dentry)?;
        let mut stat = file.host.stat()?;
        stat.size = file.operations().size(caller, file)?.unwrap_or(stat.size);
        give_guest_owners(caller, &mut stat);
        file.operations().owners(caller, file)?.inspect(|owners| owners.apply(&mut stat));
        Ok(stat)
    }

    fn statx(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        sync: u32,
        mask: u32,
    ) -> Result<Option<Statx>> {
        let file = file_of(dentry)?;
        let mut stat = file.host.statx(b"", sync, mask)?;
        stat.size = file.operations().size(caller, file)?.map_or(stat.size, |size| size as u64);
        give_guest_owners_extended(caller, &mut stat);
        if let Some(owners) = file.operations().owners(caller, file)? {
            (stat.uid, stat.gid, stat.mode) = (owners.uid, owners.gid, owners.mode as u16);
        }
        Ok(Some(stat))
    }

    fn statfs(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        let (mut stat, config) = (file_of(dentry)?.host.statfs()?, caller.config());
        if config.host_follows_no_link(dentry.origin().spec(config)) {
            stat.flags &= !ST_NOSYMFOLLOW;
        }
        Ok(stat)
    }

    fn permission(&self, caller: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        let file = file_of(dentry)?;
        match file.host.check_access(mode) {
            // The VFS has judged all but root, to whom only a file that nobody may execute is closed.
            Err(EACCES) if crate::vfs::owners::may_override(caller, file.origin) => {
                let stat = self.stat(caller, dentry)?;
                let is_closed = stat.file_type() != libc::S_IFDIR && stat.mode & 0o111 == 0;
                if is_closed && mode & libc::X_OK as u32 != 0 { Err(EACCES) } else { Ok(()) }
            }
            answer => answer,
        }
    }

    fn read_link(&self, _: &dyn Caller, dentry: &Dentry) -> Result<Option<Link>> {
        match path::read_link(&file_of(dentry)?.host, b"") {
            Err(ENOENT) => Ok(None),
            target => Ok(Some(Link::Path(target?))),
        }
    }

    /// It reads through the guest's own fd, since closing another would drop its record locks.
    fn list(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        let directory = file_of(directory)?;
        directory.host.seek(0, libc::SEEK_SET as u32)?;
        let mut entries = entries_of(&directory.host)?;
        if owned::may_have_devices(caller, directory.origin) {
            owned::show_devices(caller, directory, &mut entries)?;
        }
        Ok(entries)
    }

    fn read_directory(
        &self,
        caller: &dyn Caller,
        file: &File,
        buffer: GuestAddr,
        len: usize,
    ) -> Option<Result<usize>> {
        Some(match owned::may_have_devices(caller, file.origin) {
            true => owned::read_directory(caller, file, buffer, len),
            false => file.host.read_entries(Sink::guest(buffer, len)),
        })
    }

    fn create(&self, caller: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        let directory = file_of(entry.directory)?;
        overriding(caller, &[(directory, b"")], || {
            owned::create(caller, directory, entry.name, new)
        })
    }

    fn remove(&self, caller: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        let (directory, name) = (file_of(entry.directory)?, name_of(entry)?);
        overriding(caller, &[(directory, b"")], || {
            unlinking(caller, directory, entry.name, || name.remove(is_directory))
        })
    }

    fn rename(
        &self,
        caller: &dyn Caller,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: u32,
    ) -> Result<()> {
        let involved =
            [(&**file_of(from.directory)?, from.name), (file_of(to.directory)?, to.name)];
        overriding(caller, &involved, || {
            replacing(caller, to, || name_of(from)?.rename(name_of(to)?, flags))
        })
    }

    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        let file = file_of(dentry)?;
        if let Some(old) = file.operations().owners(caller, file)? {
            let set = |new| file.operations().set_owners(caller, file, new);
            let or_kept = |new, old| if new == u32::MAX { old } else { new };
            match change {
                Change::Mode(mode) => {
                    return set(Owners { mode: old.mode & libc::S_IFMT | mode & 0o7777, ..old });
                }
                Change::Owners(uid, gid) => {
                    let (uid, gid) = (or_kept(uid, old.uid), or_kept(gid, old.gid));
                    return set(Owners { uid, gid, ..old });
                }
                _ => {}
            }
        }
        overriding(caller, &[(file, b"")], || match change {
            Change::Mode(mode) => owned::change_mode(caller, file, mode),
            Change::Owners(uid, gid) => owned::change_owners(caller, file, uid, gid),
            Change::Times(times) => file.host.set_times(times),
            Change::Size(len) => file.host.truncate(len),
            Change::SetXattr(name, ref value, flags) => {
                owned::set_xattr(caller, file, (name, value.again()), flags)
            }
            Change::RemoveXattr(name) => owned::remove_xattr(caller, file, name),
            Change::Flags => Ok(()),
        })
    }

    fn get_xattr(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        name: &[u8],
        mut value: Sink<'_>,
    ) -> Result<usize> {
        let file = file_of(dentry)?;
        overriding(caller, &[(file, b"")], || owned::get_xattr(caller, file, name, value.again()))
    }

    fn list_xattrs(&self, caller: &dyn Caller, dentry: &Dentry, names: Sink<'_>) -> Result<usize> {
        owned::list_xattrs(caller, file_of(dentry)?, names)
    }
}
