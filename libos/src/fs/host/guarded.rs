//! Lookups for a file system that must see a file before the host opens it.

use libc::{O_CREAT, O_EXCL, O_PATH};
use sedge_pal::file::path::{self, OpenHow};

use super::file_of;
use super::lookup::{open_name, or_link, resolve_parent, resolve_path};
use super::owned::create_file;
use crate::base::caller::Caller;
use crate::base::config::Config;
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::vfs::{Component, Dentry, File, PathLimits, Resolved, Step, has, read_only};

/// [`FileSystem::lookup`] that reaches the last name without opening it, or else has `create` make
/// it. That is given the directory, the name and how to open it.
pub(crate) fn lookup(
    caller: &dyn Caller,
    directory: &Dentry,
    name: Component<'_>,
    how: OpenHow,
    create: impl Fn(&File, &[u8], OpenHow) -> Result<File>,
) -> Result<Step> {
    let (config, directory) = (caller.config(), file_of(directory)?);
    let Some(last) = name.as_last.filter(|_| !has(how, O_PATH)) else {
        return open_name(config, directory, name, how);
    };
    let (origin, resolve) =
        (directory.origin.below(), libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS);
    let flags = O_PATH as u64 | how.flags & libc::O_DIRECTORY as u64;
    loop {
        match path::open_at(&directory.host, last, OpenHow { flags, mode: 0, resolve }) {
            Err(ELOOP) if has(how, O_CREAT | O_EXCL) => return Err(EEXIST),
            Err(ENOENT) if has(how, O_CREAT) => {}
            found => {
                let reached =
                    found.map(|host| Step::Reached(File::at(host, origin, HostFile).into()));
                return or_link(reached, directory, name);
            }
        }
        let created = match origin.spec(config) {
            _ if last.ends_with(b"/") => Err(EISDIR),
            Some(mount) if mount.read_only => Err(read_only()),
            _ => {
                let how = OpenHow { flags: how.flags | O_EXCL as u64, resolve, ..how };
                create_file(caller, directory, how, |how| create(directory, last, how))
            }
        };
        if !matches!(created, Err(EEXIST)) || has(how, O_EXCL) {
            return created.map(Step::Opened);
        }
    }
}

/// [`FileSystem::lookup_many`] that stops before the last name, and at each link.
pub(crate) fn lookup_many(
    config: &Config,
    directory: &Dentry,
    path: &[u8],
    limits: PathLimits,
) -> Result<Option<Resolved>> {
    match has(limits.how, O_PATH) {
        true => resolve_path(config, file_of(directory)?, path, limits),
        false => resolve_parent(
            config,
            file_of(directory)?,
            path,
            PathLimits { has_mounts: true, ..limits },
        ),
    }
}
