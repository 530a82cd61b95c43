//! Fills in what a manifest leaves to the image at its root.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sedge_manifest::{Argv, Manifest};

use crate::error::{Error, Result};
use crate::guest_tree::GuestTree;
use crate::host::as_path;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Takes the launcher's `arguments`, if they go into the manifest.
pub fn complete(manifest: &mut Manifest, arguments: &mut Vec<Vec<u8>>) -> Result<()> {
    let conflicts = manifest.overlay_conflicts(&manifest.entrypoint.location);
    if !conflicts.is_empty() {
        return Err(Error::Manifest(conflicts));
    }
    let Some(defaults) = manifest.image_defaults.take() else { return Ok(()) };
    for (name, value) in [("PATH", DEFAULT_PATH), ("HOME", "/root")] {
        if manifest.env.values.iter().all(|(known, _)| known != name) {
            manifest.env.values.push((name.into(), value.into()));
        }
    }
    if manifest.entrypoint.value.as_os_str().is_empty() {
        let mut argv =
            [defaults.entrypoint.unwrap_or_default(), std::mem::take(arguments)].concat();
        if argv.is_empty() {
            argv.push(b"/bin/sh".into());
        }
        let (name, tree) = (as_path(&argv[0]), GuestTree::new(manifest));
        let is_bare = !name.as_os_str().as_bytes().contains(&b'/');
        let mut paths = DEFAULT_PATH.split(':').map(|it| Path::new(it).join(name));
        let found = paths.find(|path| is_bare && tree.find(path).is_ok());
        drop(tree);
        manifest.entrypoint.value = found.unwrap_or(name.into());
        manifest.argv.value = Argv::Fixed(argv);
    }
    Ok(())
}
