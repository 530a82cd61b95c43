//! The guest's tree as the log describes it, held against this host's.

use std::path::{Path, PathBuf};

use sedge_manifest::path::clean;
use sedge_manifest::{Manifest, Mount, MountKind, Source};

use sedge_runtime::GuestTree;

const MOST_MOUNTS: usize = 4096;

/// Only the manifest's mounts mean anything.
pub(super) struct Mounts(GuestTree<'static>);

impl Default for Mounts {
    /// Until the log says otherwise, nothing is mounted.
    fn default() -> Self {
        let empty = Source::new("trace", "libos.entrypoint = '/'\nfs.root.type = 'tmpfs'");
        Self(GuestTree::owning(
            Manifest::parse(&empty).into_result().expect("the manifest is valid"),
        ))
    }
}

impl Mounts {
    pub fn add(&mut self, path: &Path, source: Option<&Path>, read_only: bool, is_overlay: bool) {
        let fs = &mut self.0.manifest_mut().fs;
        let kind = match source {
            // The log does not say what it holds, and so it is as opaque as an image.
            _ if is_overlay => MountKind::Image { reference: String::new(), id: None },
            Some(source) => MountKind::Chroot { source: source.into(), device: false },
            None => MountKind::Tmpfs { size: None },
        };
        let mount = Mount { path: path.into(), kind, read_only, ..fs.root.clone() };
        if mount.path == Path::new("/") {
            (fs.root, fs.mounts) = (mount, Vec::new());
        } else if fs.mounts.len() < MOST_MOUNTS {
            fs.mounts.push(mount);
        }
    }

    pub fn mount_of(&self, path: &Path) -> &Mount {
        let place = self.0.find(path).map_or_else(|missing| missing, |place| place.guest);
        self.0.manifest().fs.mount_of(&place)
    }

    /// Whether the guest's mounts lead to it now, or may.
    pub fn shows(&self, path: &Path) -> bool {
        self.0.find(path).is_ok() || self.0.is_opaque(path) && path.exists()
    }

    /// What the host has and the guest lacks on the way to `path`: that, or a link's target.
    pub fn unmounted(&self, path: &Path) -> Option<PathBuf> {
        let is_made_up = ["/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
        let missing = clean(&self.0.find(path).err().filter(|_| !is_made_up)?);
        (missing.exists() && !self.0.is_opaque(&missing)).then_some(missing)
    }
}
