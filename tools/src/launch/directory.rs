//! The host directory that holds an instance's registry and `tmpfs` mounts.
//!
//! Its owner keeps it locked. One that is not locked was left by an instance that was killed, and
//! the next start removes it.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::rand::GetRandomFlags;

use super::removal::remove_tree;
use crate::output::{Outcome, cannot};

pub struct InstanceDirectory {
    path: PathBuf,
    pub id: [u8; 16],
    /// Whether dropping this removes the directory.
    is_owned: bool,
    _lock: File,
}

/// Where this user's instances live: in memory if that can hold programs, and else on disk.
pub(super) fn base() -> PathBuf {
    let is_suitable = |path: &PathBuf| {
        rustix::fs::statvfs(path)
            .is_ok_and(|system| !system.f_flag.contains(StatVfsMountFlags::NOEXEC))
            && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
    };
    let chosen = std::env::var_os("SEDGE_RUNTIME_DIR").map(PathBuf::from);
    let in_memory =
        [Some("/dev/shm".into()), std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from)];
    let parent = chosen
        .or_else(|| in_memory.into_iter().flatten().find(is_suitable))
        .unwrap_or_else(std::env::temp_dir);
    parent.join(format!("sedge-{}", rustix::process::geteuid().as_raw()))
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    // The caller's umask may have taken rights from the owner too.
    fs::set_permissions(path, PermissionsExt::from_mode(0o700))
}

fn prepare_base(path: &Path) -> io::Result<PathBuf> {
    if path.symlink_metadata().is_err() {
        make_private(path).or_else(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
    }
    let found = path.symlink_metadata()?;
    if !found.is_dir()
        || found.uid() != rustix::process::geteuid().as_raw()
        || found.mode() & 0o077 != 0
    {
        return Err(io::Error::other(
            "it is not a private directory of this user; set SEDGE_RUNTIME_DIR",
        ));
    }
    path.canonicalize()
}

impl InstanceDirectory {
    pub fn create() -> Outcome<Self> {
        let base = base();
        Self::create_in(&base)
            .map_err(|error| cannot("make the instance's directory in", &base, &error))
    }

    fn create_in(base: &Path) -> io::Result<Self> {
        let base = prepare_base(base)?;
        loop {
            let mut id = [0; 16];
            rustix::rand::getrandom(&mut id, GetRandomFlags::empty())?;
            let path =
                base.join(id[..4].iter().map(|byte| format!("{byte:02x}")).collect::<String>());
            // Another start may take it for a leftover before it is locked.
            let locked = make_private(&path).and_then(|()| File::open(&path)).and_then(|lock| {
                lock.lock()?;
                make_private(&path.join("shared")).map(|()| lock)
            });
            match locked {
                Ok(lock) => return Ok(Self { path, id, is_owned: true, _lock: lock }),
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound
                    ) && base.exists() => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Lists the instance for `sedge ps`, with the caller as its supervisor.
    pub fn announce(&self, name: &str) -> Option<File> {
        super::instances::announce(&self.path, name).ok()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn registry_path(&self) -> PathBuf {
        self.path.join("registry")
    }

    /// For what the LibOS keeps between processes.
    pub fn shared_path(&self) -> PathBuf {
        self.path.join("shared")
    }

    /// Makes the empty directory behind the `tmpfs` mount with this index.
    pub fn make_tmpfs(&self, index: usize) -> Outcome<PathBuf> {
        let path = self.path.join(format!("tmpfs{index}"));
        let made = fs::create_dir(&path)
            .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o1777)));
        made.map_err(|error| cannot("make", &path, &error)).map(|()| path)
    }

    /// Removes what killed instances have left.
    pub fn sweep_others(&self) {
        let entries = self.path.parent().and_then(|base| fs::read_dir(base).ok());
        for path in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
            if let Some(_lock) =
                File::open(&path).ok().filter(|directory| directory.try_lock().is_ok())
            {
                remove_tree(&path);
            }
        }
    }

    /// Leaves the removal to another process.
    pub fn disown(&mut self) {
        self.is_owned = false;
    }
}

impl Drop for InstanceDirectory {
    fn drop(&mut self) {
        if self.is_owned {
            remove_tree(&self.path);
        }
    }
}
