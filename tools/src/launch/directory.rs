//! The host directory that lists an instance, and has a place for its `tmpfs` mounts and the LibOS's
//! own files. With namespaces a file system of the instance's own covers each of those places.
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

const CHOSEN: &str = "SEDGE_RUNTIME_DIR";

pub struct InstanceDirectory {
    path: PathBuf,
    pub id: [u8; 16],
    /// Whether dropping this removes the directory.
    is_owned: bool,
    lock: File,
    listing: Option<Listing>,
}

/// What `sedge ps` finds.
struct Listing {
    name: String,
    registry: PathBuf,
    file: Option<File>,
}

fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}

/// Where this user's instances live: in memory, and if possible where the host can map programs.
pub(super) fn base() -> PathBuf {
    let is_noexec = |path: &PathBuf| {
        rustix::fs::statvfs(path).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC))
    };
    let in_memory = || {
        let session = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        [Some("/dev/shm".into()), session, Some("/tmp".into())].into_iter().flatten().filter(
            |path| {
                is_in_memory(path) && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
            },
        )
    };
    let parent = (std::env::var_os(CHOSEN).map(PathBuf::from))
        .or_else(|| in_memory().find(|path| !is_noexec(path)))
        .or_else(|| in_memory().next())
        .unwrap_or_else(std::env::temp_dir);
    parent.join(format!("sedge-{}", rustix::process::geteuid().as_raw()))
}

fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    // The caller's umask may have taken rights from the owner too.
    fs::set_permissions(path, PermissionsExt::from_mode(0o700))
}

/// Another start may take it for a leftover before it is locked.
fn make_locked(path: &Path) -> io::Result<File> {
    let lock = make_private(path).and_then(|()| File::open(path))?;
    lock.lock()?;
    make_private(&path.join("shared")).map(|()| lock)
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
            match make_locked(&path) {
                Ok(lock) => return Ok(Self { path, id, is_owned: true, lock, listing: None }),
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
    pub fn announce(&mut self, name: String, registry: PathBuf) {
        let file = super::instances::announce(&self.path, &name, &registry).ok();
        self.listing = Some(Listing { name, registry, file });
    }

    /// Lists it again if the directory is gone, as when systemd clears `/dev/shm` at a logout.
    pub fn stay_listed(&mut self) {
        if let Some(Listing { name, registry, file }) = &mut self.listing
            && self.lock.metadata().is_ok_and(|directory| directory.nlink() == 0)
            && let Some(base) = self.path.parent()
            && let Ok(lock) = prepare_base(base).and_then(|_| make_locked(&self.path))
        {
            (self.lock, *file) =
                (lock, super::instances::announce(&self.path, name, registry).ok());
        }
    }

    /// Whether the user did not choose the place, and no file system in memory was found.
    pub fn is_on_disk(&self) -> bool {
        std::env::var_os(CHOSEN).is_none() && !is_in_memory(&self.path)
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
