//! The file system of a host mount under the file policy.

use libc::{S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFSOCK};
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use super::file::TrustedFile;
use super::policy;
use super::policy::Access;
use crate::base::caller::Caller;
use crate::base::path::{join, may_lead_out, names};
use crate::base::prelude::*;
use crate::fs::host::{self, HostFs, file_of, guarded, name_of};
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs::{
    Change, Component, Dentry, Entry, File, FileSystem, Followed, Intent, New, PathLimits,
    Resolved, Step, last_host_path,
};

pub(crate) struct TrustedFs;

/// Whether the lists say anything about a file of this type.
fn is_listable(mode: u32) -> bool {
    !matches!(mode & S_IFMT, S_IFDIR | S_IFIFO | S_IFSOCK)
}

/// The host paths by which the walk would have found its file, had the host followed the links.
/// There is none where that takes `..`.
fn aliases(task: &Task, followed: &[Followed]) -> Vec<Vec<u8>> {
    let is_here = |link: &&Followed| link.directory.filesystem(task).name() == TrustedFs.name();
    let through = |link: &Followed| {
        let start = join(&link.directory.host_file()?.host.host_name().ok()?, &link.name);
        names(&link.after).try_fold(start, |path, name| (name != b"..").then(|| join(&path, name)))
    };
    followed.iter().filter(is_here).filter_map(through).collect()
}

fn host_path(entry: Name<'_>) -> Result<Vec<u8>> {
    let name = entry.name.split(|&byte| byte == b'/').next().unwrap_or_default();
    Ok(join(&entry.directory.host_name()?, name))
}

fn check_name(task: &Task, entry: Name<'_>, aliases: &[Vec<u8>]) -> Result<()> {
    policy::check_change(task, &host_path(entry)?, aliases)
}

/// A link's name vouches for its target, so a new one must not lead out of what is allowed.
fn check_link(task: &Task, entry: Name<'_>, target: &[u8]) -> Result<()> {
    if may_lead_out(target) && !task.config().allow_unlisted_files {
        let reason =
            "would be a link that is absolute or has \"..\", which the file policy refuses";
        return Err(policy::refuse(&host_path(entry)?, reason));
    }
    policy::check_change(task, &entry.directory.host_name()?, &[])
}

/// Both names of a file must be the guest's to change.
fn check_second_name(task: &Task, file: &HostFd, entry: Name<'_>) -> Result<()> {
    policy::check_change(task, &last_host_path(file)?.0, &[])?;
    match file.stat()?.file_type() {
        S_IFLNK => check_link(task, entry, &path::read_link(file, b"")?),
        _ => check_name(task, entry, &[]),
    }
}

impl FileSystem for TrustedFs {
    fn name(&self) -> &'static str {
        "trusted"
    }

    fn lower(&self) -> Option<&'static dyn FileSystem> {
        Some(&HostFs)
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn maps_copies(&self) -> bool {
        true
    }

    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        guarded::lookup(caller, directory, name, intent.how, |directory, name, how| {
            let task = Task::of(caller);
            check_name(
                task,
                Name { directory: &directory.host, name },
                &aliases(task, intent.followed),
            )?;
            Ok(File::at(
                path::open_at(&directory.host, name, how)?,
                directory.origin.below(),
                HostFile,
            ))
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
        let (file, how) = (file_of(dentry)?, intent.how);
        host::check_open(caller.config(), file, how)?;
        if intent.has(libc::O_PATH)
            || !is_listable(file.host.stat()?.mode) && !intent.has(libc::O_TMPFILE)
        {
            return HostFs.open(caller, dentry, intent);
        }
        let (task, changes) =
            (Task::of(caller), how.flags & (libc::O_ACCMODE | libc::O_TRUNC) as u64 != 0);
        let access = if changes { Access::Change } else { Access::Read(&file.host) };
        let pin = match file.downcast() {
            // It is reached through an fd, and may have been moved to where it needs no hash.
            Some(&TrustedFile(pin)) if !changes => Some(pin),
            _ => policy::check(
                task,
                &last_host_path(&file.host)?.0,
                &aliases(task, intent.followed),
                access,
            )?,
        };
        match pin {
            Some(pin) => Ok(File::at(file.host.reopen(how)?, file.origin, TrustedFile(pin))),
            None => HostFs.open(caller, dentry, intent),
        }
    }

    fn create(&self, caller: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        let (task, name) = (Task::of(caller), name_of(entry)?);
        match new {
            _ if path::stat_entry(name.directory, name.name).is_ok() => Err(EEXIST),
            New::Node(mode, _) if is_listable(mode) => check_name(task, name, &[]),
            New::Directory(_) | New::Node(..) => Ok(()),
            New::Symlink(target) => check_link(task, name, target),
            New::HardLink(old) => check_second_name(task, &file_of(old)?.host, name),
        }?;
        HostFs.create(caller, entry, new)
    }

    fn remove(&self, caller: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        let name = name_of(entry)?;
        if is_listable(path::stat_entry(name.directory, name.name)?.mode) {
            check_name(Task::of(caller), name, &[])?;
        }
        HostFs.remove(caller, entry, is_directory)
    }

    fn rename(
        &self,
        caller: &dyn Caller,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: u32,
    ) -> Result<()> {
        let check = |from, to| {
            let (Name { directory, name }, how) =
                (name_of(from)?, OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW));
            check_second_name(
                Task::of(caller),
                &path::open_own_at(directory, name, how)?,
                name_of(to)?,
            )
        };
        check(from, to)?;
        if flags & libc::RENAME_EXCHANGE != 0 {
            check(to, from)?;
        }
        HostFs.rename(caller, from, to, flags)
    }

    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        let file = &file_of(dentry)?.host;
        if is_listable(file.stat()?.mode) {
            policy::check_change(Task::of(caller), &last_host_path(file)?.0, &[])?;
        }
        HostFs.change(caller, dentry, change)
    }
}
