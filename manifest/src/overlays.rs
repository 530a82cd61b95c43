//! What cannot hold together with an overlay, or without one.

use crate::path::quote;
use crate::{Diagnostic, Location, Manifest, Mount, MountKind};

impl Mount {
    /// Whether the guest's changes go to a tree of their own, as with an image.
    pub fn is_overlay(&self) -> bool {
        matches!(self.kind, MountKind::Overlay { .. } | MountKind::Image { .. })
    }

    /// Whether it is a system with users of its own: an image, or its unpacked tree.
    pub fn is_image(&self) -> bool {
        matches!(self.kind, MountKind::Overlay { is_roots: true, .. } | MountKind::Image { .. })
    }
}

impl Manifest {
    /// The keys that ask for what these mounts cannot give. `store` is where `sedge.changes` was written.
    pub fn overlay_conflicts(&self, store: &Location) -> Vec<Diagnostic> {
        let overlays = || self.fs.all_mounts().filter(|mount| mount.is_overlay());
        let mut found = Vec::new();
        if self.sedge.changes.is_some() && overlays().all(|mount| mount.read_only) {
            let message = "there are no changes to keep, since no mount is a writable overlay";
            let fix = "give a mount the type \"overlay\" or \"image\", or keep no changes";
            found.push(Diagnostic::error(store, "sedge.changes", message, fix));
        }
        if let Some((policy, mount)) = self.file_policy.as_ref().zip(overlays().next()) {
            let key = if policy.trusted.is_empty() { "allowed_files" } else { "trusted_files" };
            let message =
                format!("a file policy cannot hold in the overlay at {}", quote(&mount.path));
            let fix =
                "remove sgx.trusted_files and sgx.allowed_files, or use a mount of type \"chroot\"";
            found.push(Diagnostic::error(&mount.location, format!("sgx.{key}"), message, fix));
        }
        found
    }
}
