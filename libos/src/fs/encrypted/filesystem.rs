//! The file system of an encrypted mount. Names, directories and links are the host's, in clear.

use libc::{S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK};
use sedge_pal::fd::Stat;
use sedge_pal::file::directory::Name;
use sedge_pal::file::metadata::Statx;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::Sink;

use super::exclusion::end_round;
use super::mapping::sync_mappings;
use super::{io, is_reserved, open, refuse_here, rename};
use crate::base::abi::dirent::{parse_record, records};
use crate::base::caller::Caller;
use crate::base::path::split_first;
use crate::base::prelude::*;
use crate::fs::host::{self, HostFs, file_of, guarded, name_of};
use crate::process::Task;
use crate::vfs::{
    Change, Component, Dentry, DirEntry, Entry, File, FileSystem, Intent, New, PathLimits,
    Resolved, Step,
};

pub(crate) struct EncryptedFs;

/// Empties `entry` if it is a directory that holds only recovery files, which no listing shows.
fn before_removal(entry: Name<'_>) {
    let how = OpenHow::new(libc::O_RDONLY | libc::O_DIRECTORY | libc::O_NOFOLLOW);
    let how = OpenHow { resolve: libc::RESOLVE_NO_SYMLINKS, ..how };
    let Ok(directory) = &path::open_own_at(entry.directory, entry.name, how) else { return };
    let names = directory.entry_names().unwrap_or_default();
    if names.iter().all(|name| is_reserved(name)) {
        names.iter().for_each(|name| _ = Name { directory, name }.remove(false));
    }
}

/// The host's next entries, without the names that the format keeps to itself.
fn read_unreserved(directory: &HostFd, buffer: GuestAddr, room: usize) -> Result<usize> {
    let (mut bytes, mut shown) = (vec![0; room.min(64 << 10)], Vec::new());
    while shown.is_empty()
        && let len @ 1.. = directory.read_entries(Sink::own(&mut bytes))?
    {
        records(&mut bytes[..len])
            .filter(|record| parse_record(record).is_some_and(|(name, ..)| !is_reserved(name)))
            .for_each(|record| shown.extend_from_slice(record));
    }
    pal::guest::write(buffer, &shown).map(|()| shown.len())
}

/// The size that the guest sees of a file to which the host gives this mode and size.
fn guest_size(caller: &dyn Caller, dentry: &Dentry, mode: u32, size: i64) -> Result<i64> {
    Ok(if mode & S_IFMT == S_IFREG { io::size(Task::of(caller), file_of(dentry)?) } else { size })
}

impl FileSystem for EncryptedFs {
    fn name(&self) -> &'static str {
        "encrypted"
    }

    fn lower(&self) -> Option<&'static dyn FileSystem> {
        Some(&HostFs)
    }

    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        guarded::lookup(caller, directory, name, intent.how, |directory, name, how| {
            open::create(Task::of(caller), directory, name, how)
        })
    }

    fn lookup_many(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
        limits: PathLimits,
    ) -> Result<Option<Resolved>> {
        guarded::lookup_many(caller.config(), directory, path, limits)
    }

    fn open(&self, caller: &dyn Caller, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        let file = file_of(dentry)?;
        host::check_open(caller.config(), file, intent.how)?;
        match file.host.stat()?.file_type() {
            S_IFDIR if intent.has(libc::O_TMPFILE) => Err(refuse_here("O_TMPFILE", EOPNOTSUPP)),
            S_IFREG if !intent.has(libc::O_PATH) => open::open(Task::of(caller), file, intent.how),
            _ => HostFs.open(caller, dentry, intent),
        }
    }

    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        let stat = HostFs.stat(caller, dentry)?;
        Ok(Stat { size: guest_size(caller, dentry, stat.mode, stat.size)?, ..stat })
    }

    fn statx(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        sync: u32,
        mask: u32,
    ) -> Result<Option<Statx>> {
        let stat = HostFs.statx(caller, dentry, sync, mask)?.ok_or(EIO)?;
        let size = guest_size(caller, dentry, stat.mode.into(), stat.size as i64)? as u64;
        Ok(Some(Statx { size, ..stat }))
    }

    fn list(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        let entries = HostFs.list(caller, directory)?.into_iter();
        Ok(entries.filter(|entry| !is_reserved(&entry.name)).collect())
    }

    fn read_directory(
        &self,
        _: &dyn Caller,
        file: &File,
        buffer: GuestAddr,
        len: usize,
    ) -> Option<Result<usize>> {
        Some(read_unreserved(&file.host, buffer, len))
    }

    fn create(&self, caller: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        let name = name_of(entry)?;
        match new {
            _ if path::stat_entry(name.directory, name.name).is_ok() => Err(EEXIST),
            _ if is_reserved(split_first(name.name).0) => {
                Err(EACCES.because("the format keeps such names to itself"))
            }
            New::Node(mode, _) if matches!(mode & S_IFMT, S_IFIFO | S_IFSOCK) => {
                HostFs.create(caller, entry, new)
            }
            New::Directory(_) | New::Symlink(_) => HostFs.create(caller, entry, new),
            New::Node(..) | New::HardLink(_) => Err(refuse_here("hard link or mknod", EPERM)),
        }
    }

    fn remove(&self, caller: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        before_removal(name_of(entry)?);
        HostFs.remove(caller, entry, is_directory)
    }

    fn rename(
        &self,
        caller: &dyn Caller,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: u32,
    ) -> Result<()> {
        let (task, origin) = (Task::of(caller), from.directory.origin());
        host::replacing(caller, to, || {
            rename::rename(task, origin, name_of(from)?, name_of(to)?, flags)
        })
    }

    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        match change {
            Change::Size(len) => open::truncate(Task::of(caller), file_of(dentry)?, len),
            Change::SetXattr(..) => Err(EOPNOTSUPP.because("the value would be stored in clear")),
            _ => HostFs.change(caller, dentry, change),
        }
    }

    fn sync(&self, caller: &dyn Caller) -> Result<()> {
        let task = Task::of(caller);
        sync_mappings(task, false).and(end_round(task))
    }
}
