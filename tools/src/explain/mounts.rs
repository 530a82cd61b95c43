//! The guest's tree as the log describes it, held against this host's.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sedge_manifest::path::clean;
use sedge_manifest::{Manifest, Mount, MountKind, Source};

use crate::check::Tree;
use crate::trace::strings;

const MOST_MOUNTS: usize = 4096;

/// Only the manifest's mounts mean anything.
pub(super) struct Mounts(Manifest);

impl Default for Mounts {
    /// Until the log says otherwise, nothing is mounted.
    fn default() -> Self {
        let empty = Source::new("trace", "libos.entrypoint = '/'\nfs.root.type = 'tmpfs'");
        Self(Manifest::parse(&empty).into_result().expect("the manifest is valid"))
    }
}

impl Mounts {
    /// Takes what follows `mount ` in the log.
    pub fn add(&mut self, text: &str) {
        let mut paths = strings(text).map(|bytes| PathBuf::from(OsString::from_vec(bytes)));
        let (Some(path), fs) = (paths.next(), &mut self.0.fs) else { return };
        let kind = match paths.next() {
            Some(source) => MountKind::Chroot { source, device: false },
            None => MountKind::Tmpfs { size: None },
        };
        let mount = Mount { path, kind, read_only: text.ends_with("read-only"), ..fs.root.clone() };
        if mount.path == Path::new("/") {
            (fs.root, fs.mounts) = (mount, Vec::new());
        } else if fs.mounts.len() < MOST_MOUNTS {
            fs.mounts.push(mount);
        }
    }

    pub fn mount_of(&self, path: &Path) -> &Mount {
        let place =
            Tree::new(&self.0).find(path).map_or_else(|missing| missing, |place| place.guest);
        self.0.fs.mount_of(&place)
    }

    /// What the host has and the guest lacks on the way to `path`: that, or a link's target.
    pub fn unmounted(&self, path: &Path) -> Option<PathBuf> {
        let is_made_up = ["/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
        let missing = clean(&Tree::new(&self.0).find(path).err().filter(|_| !is_made_up)?);
        missing.exists().then_some(missing)
    }
}
