//! Where a container's init keeps what the launcher needs. Only its own mount namespace has that.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::MountFlags;

use super::{calls, files};

/// Every host has it, and a container gets its own.
pub const STAGE: &str = "/dev/shm";
pub const LAUNCHER: &str = "/dev/shm/sedge";
pub const ROOT: &str = "/dev/shm/root";

pub fn mount_over(point: &str, kind: &str, flags: MountFlags, data: &str) -> Result<()> {
    let mounted = File::open(point)
        .and_then(|point| calls::mount_new(kind, kind.as_ref(), point, flags, data));
    mounted.with_context(|| format!("cannot mount a new {kind} on {point}"))
}

/// Attaches a mount under a new name, and gives its path.
pub fn put(mount: &OwnedFd, name: impl AsRef<Path>) -> io::Result<PathBuf> {
    let path = Path::new(STAGE).join(name);
    match files::kind_of(mount)?.is_dir() {
        true => fs::create_dir(&path)?,
        false => drop(File::create_new(&path)?),
    }
    calls::attach(mount, File::open(&path)?.as_fd()).map(|()| path)
}

/// The `HOME` of a user of the container.
pub fn home_of(uid: u32) -> String {
    let passwd = File::open(ROOT).map(|root| files::read_text(root.as_fd(), "/etc/passwd"));
    sedge_runtime::home_of(uid, &passwd.unwrap_or_default())
}
