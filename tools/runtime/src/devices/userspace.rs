//! Mounts a driver's libraries and programs in an image, where its loader finds them without a cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sedge_libos::devices::{CLASSES, Userspace};
use sedge_manifest::{Manifest, Mount, MountKind};

use super::pattern::expand;

/// Debian's, Red Hat's and the others'.
const DIRECTORIES: [&str; 3] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];

/// The host's path for each of the guest's. `has` says whether the image has a path.
fn files(userspace: &Userspace, has: impl Fn(&Path) -> bool) -> BTreeMap<PathBuf, PathBuf> {
    let main = userspace.libraries.iter().next().unwrap_or_default();
    let holds_main = |directory: &&str| Path::new(directory).join(main).exists();
    let is_in_image = |name: &Path| DIRECTORIES.iter().any(|it| has(&Path::new(it).join(name)));
    let yields = !userspace.match_the_kernel;
    let from = DIRECTORIES.into_iter().find(holds_main);
    let Some(from) = from.filter(|_| !(yields && is_in_image(main.as_ref()))) else {
        return BTreeMap::new();
    };
    let to = DIRECTORIES.into_iter().find(|it| has(it.as_ref())).unwrap_or("/usr/lib");
    let there = |name| expand(&format!("{from}/{name}"));
    let libraries = userspace.libraries.iter().flat_map(there).filter_map(|host| {
        let name = Path::new(Path::new(&host).file_name()?);
        (!(yields && is_in_image(name))).then(|| (Path::new(to).join(name), (&host).into()))
    });
    let others = userspace.plugins.iter().flat_map(there);
    let others = others.chain(userspace.files.iter().flat_map(expand));
    libraries.chain(others.map(|host| ((&host).into(), host.into()))).collect()
}

/// Mounts the files of the manifest's classes in the image at its root, wherever it has no mount of its
/// own. `has` says whether the image has a path.
pub fn mount_in_image(manifest: &mut Manifest, has: impl Fn(&Path) -> bool) {
    for class in &CLASSES {
        let asked = manifest.sedge.devices.iter().find(|it| it.value == class.name);
        let Some(location) = asked.map(|it| it.location.clone()) else { continue };
        for (path, source) in files(&class.userspace, &has) {
            if source.exists() && manifest.fs.mount_of(&path) == &manifest.fs.root {
                let (kind, location) =
                    (MountKind::Chroot { source, device: false }, location.clone());
                // The manifest's own come later, and so may lie in one of these.
                let mount = Mount { path, kind, read_only: true, immutable: false, location };
                manifest.fs.mounts.insert(0, mount);
            }
        }
    }
}
