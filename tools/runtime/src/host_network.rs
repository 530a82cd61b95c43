//! Gives a guest the host's network, with the files that the C library needs to look names up.

use std::path::Path;

use sedge_manifest::{Manifest, Mount, MountKind, Net};

use crate::guest_tree::GuestTree;

const FILES: [&str; 8] = [
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/networks",
    "/etc/nsswitch.conf",
    "/etc/protocols",
    "/etc/resolv.conf",
    "/etc/services",
];

/// Does to a manifest from [`Manifest::for_exec`] what `--net host` does.
pub fn use_host_network(manifest: &mut Manifest) {
    manifest.sedge.net = Net::Host;
    if manifest.image_defaults.is_none() {
        mount_link_targets(manifest);
    }
}

/// Any of these may be a link that leads out of the mounts, as into `/run` under systemd-resolved.
/// The file that it ends at is mounted in the link's place, so the guest sees nothing else there.
fn mount_link_targets(manifest: &mut Manifest) {
    let tree = GuestTree::new(manifest);
    let dangles = |path: &&Path| {
        path.is_symlink() && (tree.find(path).is_err() || tree.dangling_link(path).is_some())
    };
    let mount = |path: &Path| {
        let source = path.canonicalize().ok().filter(|source| source.is_file())?;
        Some(Mount {
            path: path.into(),
            kind: MountKind::Chroot { source, device: false },
            read_only: true,
            immutable: false,
            location: manifest.entrypoint.location.clone(),
        })
    };
    let mounts: Vec<_> =
        FILES.map(Path::new).into_iter().filter(dangles).filter_map(mount).collect();
    drop(tree);
    manifest.fs.mounts.extend(mounts);
}
