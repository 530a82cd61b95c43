//! The links that a walk has followed. One that dangles in the guest's tree is followed on the
//! host, if it leads into a mount there: mounts often give a directory another path.

use sedge_pal::file::path::{self, OpenHow};

use super::{Node, guest_path, join};
use crate::config::MountSource;
use crate::prelude::*;

pub(super) const MAX_LINKS: u32 = 40;

pub(super) struct Followed {
    pub directory: Arc<File>,
    pub name: Vec<u8>,
    /// The rest of the path, from its slash on.
    pub after: Vec<u8>,
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."))
}

#[inline]
pub(super) fn goes_up(path: &[u8]) -> bool {
    path.windows(2).any(|pair| pair == b"..") && names(path).any(|name| name == b"..")
}

/// Whether a link with this target can lead above its own directory.
pub(super) fn may_lead_out(target: &[u8]) -> bool {
    target.starts_with(b"/") || goes_up(target)
}

/// Finds what `name` leads to in the host's tree, whose mounts may follow no link by themselves.
pub(super) fn follow_on_host(directory: &HostFd, name: &[u8], may_leave: bool) -> Result<HostFd> {
    let (mut at, mut left) = (directory.duplicate()?, vec![name.to_vec()]);
    let (mut links, mut depth) = (0, 0);
    while let Some(name) = left.pop() {
        match path::read_link(&at, &name) {
            Ok(_) if links == MAX_LINKS => return Err(ELOOP),
            Ok(target) => {
                if target.starts_with(b"/") {
                    (at, depth) = (path::open_host(b"/", libc::O_PATH)?, -1);
                }
                left.extend(names(&target).rev().map(<[u8]>::to_vec));
                links += 1;
            }
            Err(EINVAL) => {
                at = path::open_own_at(&at, &name, OpenHow::new(libc::O_PATH | libc::O_NOFOLLOW))?;
                depth += if name == b".." { -1 } else { 1 };
            }
            Err(error) => return Err(error),
        }
        if depth < 0 && !may_leave {
            return Err(EXDEV);
        }
    }
    Ok(at)
}

impl Followed {
    /// The host's path through the link to where the walk was going, unless that takes `..`.
    pub fn host_path(&self) -> Option<Vec<u8>> {
        let link = join(&self.directory.host.host_name().ok()?, &self.name);
        names(&self.after).try_fold(link, |path, name| (name != b"..").then(|| join(&path, name)))
    }

    /// The guest's path to go on with, if only the host can follow the link. `lookup` resolves a
    /// path in the guest's tree alone.
    pub fn detour(
        &self,
        task: &Task,
        lookup: impl Fn(Node, &[u8]) -> Result<Node>,
    ) -> Option<Vec<u8>> {
        let mount = self.directory.origin.mount(&task.config().mounts)?;
        if !matches!(mount.source, MountSource::Host(_))
            || lookup(Node::Host(self.directory.clone()), &self.name).err() != Some(ENOENT)
        {
            return None;
        }
        let target = follow_on_host(&self.directory.host, &self.name, true).ok()?;
        let path = guest_path(task, &target.host_name().ok()?, None)?;
        // A later mount may cover that path.
        let found = lookup(task.world().mounts.root().node.clone(), &path).ok()?;
        let is_same = found.stat(task).ok()?.identity() == target.stat().ok()?.identity();
        is_same.then(|| [path, self.after.clone()].concat())
    }
}
