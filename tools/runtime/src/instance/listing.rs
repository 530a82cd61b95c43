//! The files by which `sedge ps` finds an instance.
//!
//! A supervisor holds a POSIX lock on its instance's `command` file. The host names the holder, so
//! no stored pid can go stale or be forged.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{Flock, FlockType, Pid, fcntl_getlk};

/// It holds the instance's name.
pub const COMMAND: &str = "command";
/// A link to the supervisor's fd.
pub const REGISTRY: &str = "registry";

/// Lists the caller's instance under `name` for as long as the result is open.
pub fn announce(directory: &Path, name: &str, registry: &Path) -> io::Result<File> {
    std::os::unix::fs::symlink(registry, directory.join(REGISTRY))?;
    let mut file = File::create_new(directory.join(COMMAND))?;
    file.write_all(name.as_bytes())?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
    Ok(file)
}

/// The supervisor and the name of the instance that is listed in `directory`, which is not the caller's.
pub fn read(directory: &Path) -> Option<(Pid, String)> {
    let mut file = File::open(directory.join(COMMAND)).ok()?;
    let supervisor = fcntl_getlk(&file, &Flock::from(FlockType::ReadLock)).ok()??.pid?;
    let mut name = String::new();
    file.read_to_string(&mut name).ok().map(|_| (supervisor, name))
}

pub fn withdraw(directory: &Path) {
    let _ = fs::remove_file(directory.join(COMMAND));
}

pub fn name_of(manifest: &sedge_manifest::Manifest) -> String {
    let base = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let file = base(Path::new(&*manifest.entrypoint.location.file));
    match (&manifest.sedge.name, file.rsplit_once(".manifest")) {
        (Some(name), _) => name.clone(),
        (_, Some((name, _))) if !name.is_empty() => name.to_owned(),
        _ => base(&manifest.entrypoint.value),
    }
}
