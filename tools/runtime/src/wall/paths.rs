//! The host paths that an instance may use.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use sedge_libos::config::{Config, DeviceEntry, Devices, MountSpec};
use sedge_manifest::path::MountPoints;
use sedge_manifest::{Manifest, MountKind};
use sedge_pal::system::procfs::{DEVICES, HARDWARE};

use crate::host::as_path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Part of the host's `/proc` or `/sys`, which it may lack, or Sedge's binary.
    Kernel,
    /// One of the host's devices, which it may lack.
    Device,
    /// `/dev/pts`.
    Terminals,
    Read,
    /// A read-only `tmpfs`.
    Empty,
    Write,
    /// A directory in memory, which may come to hold this many bytes.
    Tmpfs(Option<u64>),
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllowedPath {
    /// Canonical.
    pub path: PathBuf,
    pub access: Access,
    /// Whether the host follows the links in it. Where it does not, the LibOS can hand it whole paths.
    pub follows_links: bool,
}

impl AllowedPath {
    pub fn is_writable(&self) -> bool {
        self.access >= Access::Write
    }

    pub fn is_mount(&self) -> bool {
        self.access >= Access::Read
    }

    /// `/dev/ptmx` does not work as a mount, so in the mount namespace it is a link to `pts/ptmx`.
    pub fn is_multiplexer(&self) -> bool {
        self.path == Path::new("/dev/ptmx")
    }

    /// `None` if it is optional and missing. A link that has appeared in the path is refused.
    pub fn open(&self) -> rustix::io::Result<Option<OwnedFd>> {
        let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
        match rustix::fs::openat2(CWD, &self.path, flags, Mode::empty(), resolve) {
            Err(_) if !self.is_mount() || self.is_multiplexer() => Ok(None),
            opened => opened.map(Some),
        }
    }
}

/// What the LibOS reads to make up the guest's `/proc`, `/sys` and `/dev`.
pub fn of_kernel() -> Vec<AllowedPath> {
    let under = |root: &'static str, access| {
        move |name| AllowedPath { path: Path::new(root).join(name), access, follows_links: true }
    };
    let mut paths: Vec<_> = DEVICES.iter().map(under("/dev", Access::Device)).collect();
    paths.push(under("/dev", Access::Terminals)("pts"));
    paths.push(under("/", Access::Kernel)("proc"));
    paths.extend(HARDWARE.iter().map(under("/sys", Access::Kernel)));
    paths
}

/// The same for what the classes of device add to those.
fn of_devices(devices: &Devices) -> impl Iterator<Item = AllowedPath> {
    devices.entries.iter().filter_map(|(path, entry)| {
        let access = match entry {
            DeviceEntry::Node(..) => Access::Device,
            DeviceEntry::Tree => Access::Kernel,
            DeviceEntry::Link(_) | DeviceEntry::Text(_) => return None,
        };
        Some(AllowedPath { path: path.into(), access, follows_links: true })
    })
}

/// The innermost of the sorted `paths` that is or holds `path`.
pub fn holding<'a>(paths: &'a [AllowedPath], path: &Path) -> Option<&'a AllowedPath> {
    path.ancestors().find_map(|above| {
        let up_to = &paths[..paths.partition_point(|allowed| allowed.path <= above)];
        up_to.last().filter(|allowed| allowed.path == above)
    })
}

pub fn of_instance(
    manifest: &Manifest,
    config: &Config,
    shared: &Path,
    binary: Option<&Path>,
) -> Vec<AllowedPath> {
    let size = |guest: &Path| {
        let written = Some(manifest.fs.mount_of(guest)).filter(|mount| mount.path == guest);
        match written.map(|mount| &mount.kind) {
            Some(MountKind::Tmpfs { size }) => size.or(manifest.sedge.limits.tmpfs_size),
            Some(_) => None,
            None => manifest.sedge.limits.tmpfs_size,
        }
    };
    let mut paths = of_kernel();
    paths.extend(of_devices(&config.devices));
    let follows_links = shows_any(&config.mounts, &paths);
    paths.push(AllowedPath {
        path: shared.into(),
        access: Access::Tmpfs(None),
        follows_links: true,
    });
    paths.extend(of_mounts(&config.mounts, size, follows_links));
    paths.sort();
    paths.dedup();
    if let Some(binary) = binary.filter(|binary| holding(&paths, binary).is_none()) {
        paths.push(AllowedPath {
            path: binary.into(),
            access: Access::Kernel,
            follows_links: true,
        });
        paths.sort();
    }
    paths
}

fn mount_points(mounts: &[MountSpec]) -> MountPoints<'_> {
    MountPoints::new(mounts.iter().map(|mount| as_path(&mount.path)))
}

/// The host's file or directory that a mount shows at its start.
fn shown_source(mount: &MountSpec) -> Option<&Path> {
    mount.lower.as_ref().map(|lower| &lower.directory[..]).or(mount.host_path()).map(as_path)
}

/// Whether a mount leads into the host's `/proc` or `/sys`, whose links Sedge itself needs.
fn shows_any(mounts: &[MountSpec], kernel: &[AllowedPath]) -> bool {
    let kernel = || kernel.iter().filter(|allowed| allowed.access == Access::Kernel);
    let points = mount_points(mounts);
    mounts.iter().enumerate().any(|(index, mount)| {
        let Some(host) = shown_source(mount) else { return false };
        kernel().any(|AllowedPath { path, .. }| match path.strip_prefix(host) {
            Ok(rest) => points.holding(&as_path(&mount.path).join(rest)) == Some(index),
            Err(_) => host.starts_with(path),
        })
    })
}

/// A source is writable if any guest path leads to it through a writable mount.
fn of_mounts(
    mounts: &[MountSpec],
    size: impl Fn(&Path) -> Option<u64>,
    follows_links: bool,
) -> Vec<AllowedPath> {
    let points = mount_points(mounts);
    let is_shown = |index, guest: &Path| points.holding(guest) == Some(index);
    let sources = mounts.iter().enumerate().filter_map(|(index, mount)| {
        let (guest, host) = (as_path(&mount.path), shown_source(mount)?);
        is_shown(index, guest).then_some((index, guest, host))
    });
    let sources: Vec<_> = sources.collect();
    let writes = |mount: &MountSpec| !mount.read_only && mount.lower.is_none();
    let mut writers = HashMap::<_, Vec<_>>::new();
    for source in sources.iter().filter(|source| writes(&mounts[source.0])) {
        writers.entry(source.2).or_default().push(source);
    }
    let is_writable = |path: &Path| {
        path.ancestors().filter_map(|above| writers.get(above)).flatten().any(
            |&&(index, guest, host)| {
                path.strip_prefix(host).is_ok_and(|rest| is_shown(index, &guest.join(rest)))
            },
        )
    };
    let allowed = |&(index, guest, host): &(usize, &Path, &Path)| AllowedPath {
        path: host.into(),
        access: match (
            mounts[index].is_temporary && mounts[index].lower.is_none(),
            mounts[index].read_only,
        ) {
            (true, false) if host.is_dir() => Access::Tmpfs(size(guest)),
            (true, true) if host.is_dir() => Access::Empty,
            _ if is_writable(host) => Access::Write,
            _ => Access::Read,
        },
        follows_links,
    };
    let of_overlays = sources.iter().flat_map(|source| {
        let MountSpec { source, lower, .. } = &mounts[source.0];
        let own = lower.as_ref().map(|it| [(source, Access::Write), (&it.index, Access::Read)]);
        own.into_iter().flatten().filter_map(|(path, access)| {
            Some(AllowedPath { path: as_path(path.as_ref()?).into(), access, follows_links })
        })
    });
    sources.iter().map(allowed).chain(of_overlays).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accesses(mounts: &[(&str, &str, bool)]) -> Vec<Access> {
        let spec = |&(path, host, read_only): &(&str, &str, bool)| MountSpec {
            read_only,
            ..MountSpec::new(path, "host", Some(host.into()))
        };
        let mounts: Vec<_> = mounts.iter().map(spec).collect();
        of_mounts(&mounts, |_| None, false).iter().map(|allowed| allowed.access).collect()
    }

    #[test]
    fn a_source_is_read_only_unless_a_writable_mount_shows_it() {
        use Access::{Read, Write};
        assert_eq!(accesses(&[("/a", "/x", false), ("/a/y", "/x/y", true)]), [Write, Read]);
        assert_eq!(accesses(&[("/a", "/x", false), ("/b", "/x/y", true)]), [Write, Write]);
        assert_eq!(accesses(&[("/a/b", "/y", false), ("/a", "/x", true)]), [Read]);
    }
}
