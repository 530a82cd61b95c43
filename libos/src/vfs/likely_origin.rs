//! Where in the guest's tree a host fd seems to lie, by what the host says of it.
//!
//! As a rule the wall gives each of the guest's mounts one of the host's, and then the id of that
//! tells. Otherwise the host's name for the fd does, which is slow to ask for.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::Statx;

use super::context::Context;
use super::origin::Origin;
use crate::base::config::MountSpec;
use crate::base::prelude::*;
use crate::base::registry::Registry;

/// An answer is the index of a guest's mount, or one of these.
const NO_MOUNT: u16 = u16::MAX;
const BY_NAME: u16 = u16::MAX - 1;

/// That of `host`, or of an absolute `path`. Linux gives the id that is never used again if it has that.
fn status(host: &HostFd, path: &[u8]) -> Result<Statx> {
    let mask = libc::STATX_BASIC_STATS | libc::STATX_MNT_ID | libc::STATX_MNT_ID_UNIQUE;
    host.statx(path, libc::AT_STATX_DONT_SYNC as u32, mask)
}

/// The mount with the longest source that holds the file.
fn mount_by_name(mounts: &[MountSpec], host: &HostFd) -> Option<u32> {
    let name = host.host_name().ok().filter(|name| !name.starts_with(b"/memfd:"))?;
    let depth = |(index, mount): (u32, &MountSpec)| Some((mount.path_within(&name)?.len(), index));
    (0..).zip(mounts).filter(|_| name.starts_with(b"/")).filter_map(depth).min().map(|it| it.1)
}

/// The answer for all files of the host's mount `id`, of which `host` is one.
#[cold]
fn answer_for(mounts: &[MountSpec], host: &HostFd, id: u64) -> u16 {
    // Pipes, sockets, memfds and the like have mounts that are in no tree.
    let of_memfds = || status(&pal::fd::memfd(b"any", libc::MFD_CLOEXEC)?, b"");
    if host.host_name().is_ok_and(|name| !name.starts_with(b"/"))
        || of_memfds().is_ok_and(|it| it.mount_id == id)
    {
        return NO_MOUNT;
    }
    let mut answer = BY_NAME;
    for (index, mount) in mounts.iter().enumerate() {
        let lower = mount.lower.as_ref().map(|lower| &lower.directory[..]);
        let sources = mount.host_path().into_iter().chain(lower).flat_map(|it| status(host, it));
        for source in sources.filter(|source| source.mount_id == id) {
            if source.attributes & libc::STATX_ATTR_MOUNT_ROOT as u64 == 0 {
                return BY_NAME;
            }
            answer = index.min(answer.into()) as u16;
        }
    }
    answer
}

fn mount_of(mounts: &[MountSpec], registry: &Registry, host: &HostFd, id: u64) -> Option<u32> {
    let place = &registry.host_mounts[id as usize % registry.host_mounts.len()];
    let mut known = place.load(Relaxed);
    if known == 0 || known >> u16::BITS != id {
        known = id << u16::BITS | u64::from(answer_for(mounts, host, id));
        place.store(known, Relaxed);
    }
    match known as u16 {
        NO_MOUNT => None,
        BY_NAME => mount_by_name(mounts, host),
        index => Some(index.into()),
    }
}

/// Also gives the file's status.
pub(super) fn likely_origin(
    task: &impl Context,
    registry: &Registry,
    host: &HostFd,
) -> Result<(Origin, Stat)> {
    let status = status(host, b"")?;
    let stat = Stat::from(&status);
    let Some(mount) = mount_of(&task.config().mounts, registry, host, status.mount_id) else {
        return Ok((Origin::default(), stat));
    };
    let anchor = task.mounts().recognize(Origin::of_mount(mount), stat.identity());
    Ok((anchor.map_or(Origin::of_mount(mount), |anchor| anchor.dentry.origin()), stat))
}
