//! The guest's file tree, as seen from the host without running anything.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use sedge_manifest::path::{beneath, clean};
use sedge_manifest::{FilePolicy, Manifest, MountKind};

/// Linux's limit on the links in one lookup.
const MAX_LINKS: u32 = 40;

/// Directories that the LibOS provides.
const BUILT_IN: [&str; 3] = ["/proc", "/dev", "/sys"];

/// Something that exists in the guest's tree.
#[derive(Clone, Debug)]
pub struct Place {
    /// Its guest path, free of links.
    pub guest: PathBuf,
    /// The host path behind it; `None` for a directory that exists only in the guest.
    pub host: Option<PathBuf>,
}

impl Place {
    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.host.as_ref().is_none_or(|host| host.is_dir())
    }
}

/// Resolves guest paths under a manifest's mounts.
pub struct GuestTree<'a> {
    manifest: &'a Manifest,
}

impl<'a> GuestTree<'a> {
    /// The tree that a run of `manifest` would start with.
    pub fn new(manifest: &'a Manifest) -> Self {
        Self { manifest }
    }

    /// Follows a guest path. The error is the path that is missing, after the links on the way.
    pub fn find(&self, path: &Path) -> Result<Place, PathBuf> {
        self.walk(self.root(), &self.absolute(path), &mut { MAX_LINKS })
    }

    /// If `path` ends in a link that only the host can follow: its guest path and its host path.
    pub fn dangling_link(&self, path: &Path) -> Option<(PathBuf, PathBuf)> {
        let Place { guest, host } = self.find(path).ok()?;
        let is_mount = self.manifest.fs.mount_of(&guest).path == guest;
        host.filter(|host| host.is_symlink() && !is_mount).map(|host| (guest, host))
    }

    /// A guest path that may be relative to the start directory, as an absolute one.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.manifest.fs.start_dir.value.join(path)
    }

    /// Whether the host's bytes are not the ones that the guest reads.
    pub fn is_encrypted(&self, place: &Place) -> bool {
        matches!(self.manifest.fs.mount_of(&place.guest).kind, MountKind::Encrypted { .. })
    }

    /// The host path to list in the file policy, if that keeps the guest from opening `place` by
    /// the name `path`. Gramine never sees links, so its users list the name and not the target.
    pub fn refused_by_policy(&self, path: &Path, place: &Place) -> Option<PathBuf> {
        let policy = self.manifest.file_policy.as_ref().filter(|p| !p.allow_all_but_log)?;
        let target = clean(place.host.as_ref().filter(|_| !self.is_encrypted(place))?);
        let guest = clean(&self.absolute(path));
        let mount = self.manifest.fs.mount_of(&guest);
        let name = mount.source().zip(beneath(&guest, &mount.path));
        let name = name.map_or_else(|| target.clone(), |(source, rest)| clean(&source.join(rest)));
        (!is_listed(policy, &name) && !is_listed(policy, &target)).then_some(name)
    }

    fn root(&self) -> Place {
        Place { guest: "/".into(), host: self.manifest.fs.root.source().map(Path::to_path_buf) }
    }

    fn walk(&self, mut at: Place, path: &Path, links_left: &mut u32) -> Result<Place, PathBuf> {
        let mut components = path.components();
        while let Some(component) = components.next() {
            let next = match (component, at.guest.parent()) {
                (Component::Normal(name), _) => self.enter(&at, name, links_left),
                (Component::ParentDir, Some(parent)) => self.walk(self.root(), parent, links_left),
                (Component::RootDir, _) => Ok(self.root()),
                _ => continue,
            };
            at = next.map_err(|missing| clean(&missing.join(components.as_path())))?;
        }
        Ok(at)
    }

    fn enter(&self, at: &Place, name: &OsStr, links_left: &mut u32) -> Result<Place, PathBuf> {
        let fs = &self.manifest.fs;
        let guest = at.guest.join(name);
        let mount = fs.mount_of(&guest);
        if mount.path == guest {
            return match mount.source() {
                Some(source) if !source.exists() => Err(guest),
                source => Ok(Place { guest, host: source.map(Path::to_path_buf) }),
            };
        }
        let host = at.host.as_ref().map(|directory| directory.join(name));
        let mut below = fs.mounts.iter().filter(|m| m.path.starts_with(&guest));
        let leads_to_mount = below.any(|mount| fs.cover_of(mount).is_none());
        if leads_to_mount || BUILT_IN.iter().any(|path| guest == Path::new(path)) {
            return Ok(Place { guest, host: host.filter(|host| host.is_dir()) });
        }
        let Some(host) = host.filter(|host| host.symlink_metadata().is_ok()) else {
            return Err(guest);
        };
        let Ok(target) = host.read_link() else { return Ok(Place { guest, host: Some(host) }) };
        *links_left = links_left.checked_sub(1).ok_or_else(|| guest.clone())?;
        self.walk(at.clone(), &target, links_left).or_else(|missing| {
            if self.host_may_follow(&host) {
                Ok(Place { guest, host: Some(host) })
            } else {
                Err(missing)
            }
        })
    }

    /// Whether a link that dangles in the guest's tree is followed on the host.
    fn host_may_follow(&self, link: &Path) -> bool {
        let Ok(target) = link.canonicalize() else { return false };
        let sources = self.manifest.fs.all_mounts().filter_map(|m| m.source()?.canonicalize().ok());
        sources.into_iter().any(|source| target.starts_with(source))
            || self.manifest.file_policy.as_ref().is_some_and(|p| is_trusted(p, &clean(link)))
    }
}

fn is_trusted(policy: &FilePolicy, host: &Path) -> bool {
    policy.trusted.iter().any(|file| {
        file.path.value == host || file.directory && beneath(host, &file.path.value).is_some()
    })
}

fn is_listed(policy: &FilePolicy, host: &Path) -> bool {
    is_trusted(policy, host) || policy.allowed.iter().any(|base| beneath(host, base).is_some())
}
