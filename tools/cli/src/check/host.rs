//! Checks of the host paths that a manifest names.

use std::path::Path;

use sedge_manifest::path::quote;
use sedge_manifest::{
    Diagnostic, Location, Manifest, Mount, MountKind, Severity, hash_file, missing_path_fix,
};

use sedge_runtime::image::Reference;
use sedge_runtime::{Error, GuestTree};

/// Trusted files that are reported one by one. An upgrade can change thousands.
const MAX_TRUSTED_REPORTS: usize = 20;

/// The advice to mount a host path at a guest path.
pub(super) fn mount_advice(guest: &Path, host: &Path) -> String {
    let (path, uri) = (quote(guest), quote(format!("file:{}", host.display())));
    format!("add to fs.mounts: {{ path = {path}, uri = {uri}, read_only = true }}")
}

pub(super) fn mounts(manifest: &Manifest) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for (index, mount) in manifest.fs.all_mounts().enumerate() {
        let key = if index == 0 { "fs.root" } else { "fs.mounts" };
        let error =
            |message: String, fix: &str| Diagnostic::error(&mount.location, key, message, fix);
        let warning = |message, fix| error(message, fix).with_severity(Severity::Warning);
        found.extend(source_problem(mount).map(|(message, fix)| error(message, &fix)));
        if let MountKind::Image { reference, .. } = &mount.kind {
            found.extend(image_problem(reference).map(|problem| error(problem, "correct the uri")));
        }
        if let MountKind::Encrypted { key_name, .. } = &mount.kind
            && !manifest.fs.keys.contains_key(key_name)
        {
            let message = format!("the key {} is not set, so no file opens", quote(key_name));
            found.push(warning(message, "add it to fs.insecure__keys, unless the guest sets it"));
        }
        if let Some(cover) = manifest.fs.cover_of(mount) {
            let (hidden, by, line) = (quote(&mount.path), quote(&cover.path), cover.location.line);
            let message = format!("{hidden} is hidden by the later mount of {by} (line {line})");
            found.push(warning(message, "move this mount after that one, or remove it"));
        }
    }
    found
}

/// No registry is asked.
fn image_problem(reference: &str) -> Option<String> {
    match reference.parse() {
        Err::<_, Error>(error) => Some(error.to_string()),
        Ok(Reference::Registry(_)) => None,
        Ok(
            Reference::Layout(path, _)
            | Reference::OciArchive(path, _)
            | Reference::DockerArchive(path, _),
        ) => path
            .metadata()
            .err()
            .map(|error| format!("cannot find the image {}: {error}", quote(&path))),
    }
}

fn source_problem(mount: &Mount) -> Option<(String, String)> {
    let source = mount.source()?;
    let problem = match source.metadata() {
        Ok(file) if !file.is_dir() && mount.is_overlay() => "an overlay needs a directory".into(),
        Ok(file) if file.is_dir() || mount.path != Path::new("/") => return None,
        Ok(_) => "the root must be a directory".into(),
        Err(_) if matches!(mount.kind, MountKind::Encrypted { .. }) => return None,
        Err(error) => error.to_string(),
    };
    Some((
        format!("cannot mount the host path {}: {problem}", quote(source)),
        missing_path_fix(source),
    ))
}

pub(super) fn start_dir(manifest: &Manifest, tree: &GuestTree<'_>) -> Option<Diagnostic> {
    let path = &manifest.fs.start_dir.value;
    let (problem, fix) = match tree.find(path) {
        Ok(place) if place.is_dir() || place.guest == Path::new("/") => return None,
        Ok(place) if tree.is_opaque(&place.guest) => return None,
        Ok(_) => ("is not a directory", "name a directory".into()),
        // In an image it is made.
        Err(missing) if tree.is_opaque(&missing) || manifest.fs.mount_of(&missing).is_image() => {
            return None;
        }
        Err(missing) if missing.is_dir() => ("is in no mount", mount_advice(&missing, &missing)),
        Err(_) => {
            ("does not exist in the guest", "mount a directory there, or name another".into())
        }
    };
    let message = format!("{} {problem}", quote(path));
    Some(Diagnostic::error(&manifest.fs.start_dir.location, "fs.start_dir", message, fix))
}

pub(super) fn log_file(manifest: &Manifest) -> Option<Diagnostic> {
    let path = manifest.log_file.as_ref()?;
    let problem = match path.parent() {
        _ if path.is_dir() => "is a directory",
        Some(parent) if !Path::new(".").join(parent).is_dir() => "is in no existing directory",
        _ => return None,
    };
    let location = Location::whole(&manifest.entrypoint.location.file);
    let message = format!("the host path {} {problem}", quote(path));
    Some(Diagnostic::error(&location, "loader.log_file", message, "name a file in a directory"))
}

pub(super) fn trusted_files(manifest: &Manifest) -> Vec<Diagnostic> {
    let trusted = manifest.file_policy.iter().flat_map(|policy| &policy.trusted);
    let found = trusted.filter_map(|file| {
        let path = &file.path.value;
        let checked = path.metadata().and_then(|metadata| {
            Ok(match (metadata.is_dir(), file.directory, file.sha256) {
                (true, false, _) => Some(("is a directory", "end its URI with /")),
                (false, true, _) => Some(("is not a directory", "remove the final /")),
                (_, _, Some(hash)) if hash_file(path)? != hash => {
                    Some(("does not have this hash", "if the change is yours, hash it again"))
                }
                _ => None,
            })
        });
        let (problem, fix) = match checked {
            Ok(problem) => problem.map(|(problem, fix)| (problem.to_owned(), fix.to_owned()))?,
            Err(error) => (format!("cannot be read: {error}"), missing_path_fix(path)),
        };
        let message = format!("{} {problem}", quote(path));
        Some(Diagnostic::error(&file.path.location, "sgx.trusted_files", message, fix))
    });
    found.take(MAX_TRUSTED_REPORTS).collect()
}
