//! The guest's tree of files: its mounts, and how a path is resolved in it.

mod beneath;
pub(crate) mod copy;
pub(crate) mod guard;
mod links;
mod mounts;
mod near;
mod place;
mod walk;

pub(crate) use mounts::{Anchor, Mounts, Origin};
pub(crate) use near::{Answers, Near};
pub(crate) use place::WorkingDirectory;
use sedge_pal::fd::Stat;
pub(crate) use walk::{Entry, locate, lookup, open, open_node, start};

use crate::config::MountSpec;
use crate::encrypted;
use crate::fd::Kind;
use crate::prelude::*;
use crate::pseudo::PseudoNode;

/// Something that a path or an fd leads to.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Node {
    /// Its host fd may be an `O_PATH` one.
    Host(Arc<File>),
    Pseudo(PseudoNode),
}

impl Node {
    #[inline]
    pub fn origin(&self) -> Origin {
        match self {
            Self::Host(file) => file.origin,
            Self::Pseudo(node) => node.origin,
        }
    }

    /// The mount that it lies in, unless it is a pipe or such, or came from outside.
    pub fn mount(&self, task: &Task) -> Option<&'static MountSpec> {
        self.origin().mount(&task.config().mounts)
    }

    /// Its status, with the guest's owners.
    pub fn stat(&self, task: &Task) -> Result<Stat> {
        let mut stat = Stat::default();
        self.stat_into(task, &mut stat).map(|()| stat)
    }

    #[inline(always)]
    pub fn stat_into(&self, task: &Task, stat: &mut Stat) -> Result<()> {
        match self {
            Self::Host(file) => {
                file.host.stat_into(stat)?;
                stat.size = guest_size(task, file, stat.mode, stat.size);
                give_guest_owners(task, stat);
            }
            Self::Pseudo(node) => *stat = node.stat(task)?,
        }
        Ok(())
    }

    /// What `/proc/self/fd` calls it: its guest path as of now, perhaps followed by ` (deleted)`,
    /// or a name such as `pipe:[N]`.
    pub fn name(&self, task: &Task) -> Result<Vec<u8>> {
        let world = task.world();
        match self {
            Self::Pseudo(node) => Ok(node.path.clone()),
            Self::Host(file) => match world.mounts.anchor(file.origin) {
                Some(anchor) => Ok(anchor.path.clone()),
                None => {
                    let name = file.host.host_name()?;
                    Ok(guest_path(task, &name, self.mount(task)).unwrap_or(name))
                }
            },
        }
    }
}

#[inline(always)]
pub(crate) fn give_guest_owners(task: &Task, stat: &mut Stat) {
    (stat.uid, stat.gid) = (task.world().guest_uid(stat.uid), task.world().guest_gid(stat.gid));
}

/// The size that the guest sees of a file to which the host gives this mode and size.
#[inline]
pub(crate) fn guest_size(task: &Task, file: &File, mode: u32, size: i64) -> i64 {
    let is_encrypted =
        mode & libc::S_IFMT == libc::S_IFREG && encrypted::settings(task, file.origin).is_some();
    match file.kind {
        Kind::Trusted(pin) => pin.size as i64,
        _ if is_encrypted => encrypted::size(task, file),
        _ => size,
    }
}

/// The canonical host path that a file has, or had last, and whether it has been deleted.
pub(crate) fn last_host_path(file: &HostFd) -> Result<(Vec<u8>, bool)> {
    let name = file.host_name()?;
    match name.strip_suffix(b" (deleted)") {
        Some(last) if file.stat()?.links == 0 => Ok((last.to_vec(), true)),
        _ => Ok((name, false)),
    }
}

/// The guest's path for a canonical host path: in `likely` if it lies there, or else in the mount
/// with the longest source that holds it.
pub(crate) fn guest_path(task: &Task, host: &[u8], likely: Option<&MountSpec>) -> Option<Vec<u8>> {
    if let Some(path) = copy::original(host) {
        return Some(path.to_vec());
    }
    let inside = |mount: &MountSpec| {
        let rest = strip_directory(host, mount.source.host_path()?)?;
        Some((rest.len(), join(&mount.path, rest)))
    };
    let best =
        || task.config().mounts.iter().rev().filter_map(inside).min_by_key(|(left, _)| *left);
    likely.and_then(inside).or_else(best).map(|(_, path)| path)
}

/// What follows `directory` in `path`, without a leading slash, if `path` is at or under it.
pub(crate) fn strip_directory<'a>(path: &'a [u8], directory: &[u8]) -> Option<&'a [u8]> {
    match path.strip_prefix(directory.strip_suffix(b"/").unwrap_or(directory))? {
        rest @ [] | [b'/', rest @ ..] => Some(rest),
        _ => None,
    }
}

pub(crate) fn join(directory: &[u8], rest: &[u8]) -> Vec<u8> {
    let needs_slash = !rest.is_empty() && !directory.ends_with(b"/");
    [directory, if needs_slash { b"/" } else { b"" }, rest].concat()
}
