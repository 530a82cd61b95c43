//! The host directories of an instance: the one that lists it, and the *storage* for its `tmpfs` mounts
//! and the LibOS's own files. With namespaces a file system of the instance's own covers each of those.
//!
//! The two are one directory, unless `/tmp` is as good a place for the storage and no logout empties it.
//! The listing stays where it is then, since a service may have a `/tmp` of its own.
//!
//! The changes in overlays that are not kept go to further ones, on a disk, since they can be large.
//!
//! Their owner keeps them locked, which also keeps `systemd-tmpfiles` out. One that is not locked was
//! left by an instance that was killed, and the next start removes it.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatVfs, StatVfsMountFlags, statvfs};
use rustix::rand::GetRandomFlags;
use sedge_manifest::Manifest;

use super::listing;
use super::removal::remove_tree;
use crate::error::{Error, Result, cannot};

pub(super) const CHOSEN: &str = "SEDGE_RUNTIME_DIR";
const TMP: &str = "/tmp";
const CHOSEN_FOR_OVERLAYS: &str = "SEDGE_OVERLAY_DIR";
pub(super) const ON_DISK: &str = "/var/tmp";
/// A link to the instance's cgroup.
const CGROUP: &str = "cgroup";

pub struct InstanceDirectory {
    listed: Locked,
    /// `None` if the storage is in `listed`.
    storage: Option<Locked>,
    overlays: Vec<Locked>,
    pub id: [u8; 16],
    /// Whether dropping this removes the directories.
    is_owned: bool,
    listing: Option<Listing>,
    has_lost_storage: bool,
}

pub(super) struct Locked {
    pub path: PathBuf,
    pub lock: File,
}

/// A directory on a disk, for files that last a moment and may be large.
pub struct Scratch(Locked);

/// What `sedge ps` finds.
struct Listing {
    name: String,
    registry: PathBuf,
    file: Option<File>,
}

pub fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC)
}

fn is_usable(path: &Path) -> bool {
    is_in_memory(path) && rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok()
}

fn is_noexec(system: &StatVfs) -> bool {
    system.f_flag.contains(StatVfsMountFlags::NOEXEC)
}

fn own_directory_in(parent: &Path) -> PathBuf {
    parent.join(format!("sedge-{}", rustix::process::geteuid().as_raw()))
}

/// Where this user's instances are listed: in memory, and if possible where the host can map programs.
pub(super) fn base() -> PathBuf {
    let in_memory = || {
        let session = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let places = [Some("/dev/shm".into()), session, Some(TMP.into())];
        places.into_iter().flatten().filter(|path| is_usable(path))
    };
    let parent = (std::env::var_os(CHOSEN).map(PathBuf::from))
        .or_else(|| in_memory().find(|path| !statvfs(path).is_ok_and(|it| is_noexec(&it))))
        .or_else(|| in_memory().next())
        .unwrap_or_else(std::env::temp_dir);
    own_directory_in(&parent)
}

/// A place for the storage that outlasts a logout, if `base` does not and that place is no worse.
fn lasting_base(base: &Path) -> Option<PathBuf> {
    if base.starts_with(TMP) || std::env::var_os(CHOSEN).is_some() || !is_usable(TMP.as_ref()) {
        return None;
    }
    let (tmp, usual) = (statvfs(TMP).ok()?, statvfs(base).ok()?);
    // Two file systems of "half of the memory" differ a little. A size of 0 is no limit.
    let size = |it: &StatVfs| if it.f_blocks == 0 { u64::MAX } else { it.f_blocks };
    let is_no_worse = size(&tmp) >= size(&usual) / 10 * 9 && is_noexec(&tmp) <= is_noexec(&usual);
    is_no_worse.then(|| own_directory_in(TMP.as_ref()))
}

pub fn make_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)?;
    // The caller's umask may have taken rights from the owner too.
    fs::set_permissions(path, PermissionsExt::from_mode(0o700))
}

impl Locked {
    /// Another start may take it for a leftover before it is locked. That gives `NotFound`.
    pub fn make(path: PathBuf) -> io::Result<Self> {
        let lock = make_private(&path).and_then(|()| File::open(&path))?;
        lock.lock()?;
        let this = Self { path, lock };
        if this.is_removed() { Err(io::ErrorKind::NotFound.into()) } else { Ok(this) }
    }

    /// Makes one in `base`, which is named after the first bytes of a new id.
    fn make_unique(base: &Path) -> io::Result<(Self, [u8; 16])> {
        use io::ErrorKind::{AlreadyExists, NotFound};
        let base = prepare_base(base)?;
        loop {
            let mut id = [0; 16];
            rustix::rand::getrandom(&mut id, GetRandomFlags::empty())?;
            let name: String = id[..4].iter().map(|byte| format!("{byte:02x}")).collect();
            match Self::make(base.join(name)) {
                Err(error) if matches!(error.kind(), AlreadyExists | NotFound) && base.exists() => {
                }
                made => return Ok((made?, id)),
            }
        }
    }

    fn is_removed(&self) -> bool {
        self.lock.metadata().is_ok_and(|directory| directory.nlink() == 0)
    }
}

pub(super) fn is_private(path: &Path) -> bool {
    let is_own = |found: &fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
    path.symlink_metadata()
        .is_ok_and(|found| found.is_dir() && is_own(&found) && found.mode() & 0o077 == 0)
}

/// The directories in `base`, if that is this user's.
pub(super) fn entries(base: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = is_private(base).then(|| fs::read_dir(base)).into_iter().flatten();
    entries.flatten().flatten().map(|entry| entry.path())
}

/// Removes the directory unless its owner is alive.
pub(super) fn remove_if_left(path: &Path) {
    if let Some(_lock) = File::open(path).ok().filter(|directory| directory.try_lock().is_ok()) {
        remove(path);
    }
}

fn remove(directory: &Path) {
    let is_its = |cgroup: &PathBuf| {
        Some(cgroup.file_name()) == Some(Some(&*cgroup_name(directory)))
            && cgroup.starts_with("/sys/fs/cgroup")
    };
    if let Some(cgroup) = fs::read_link(directory.join(CGROUP)).ok().filter(is_its) {
        // Its last processes may still be ending.
        for _ in
            (0..1000).take_while(|_| rustix::fs::rmdir(&cgroup) == Err(rustix::io::Errno::BUSY))
        {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
    remove_tree(directory);
}

fn cgroup_name(directory: &Path) -> std::ffi::OsString {
    format!("sedge-{}", directory.file_name().unwrap_or_default().display()).into()
}

fn base_on_disk() -> PathBuf {
    own_directory_in(std::env::var_os(CHOSEN_FOR_OVERLAYS).unwrap_or(ON_DISK.into()).as_ref())
}

impl Scratch {
    pub fn create() -> Result<Self> {
        let on_disk = base_on_disk();
        let made = Locked::make_unique(&on_disk)
            .or_else(|error| Locked::make_unique(&base()).map_err(|_| error));
        made.map(|it| Self(it.0)).map_err(|error| cannot("make a directory in", &on_disk, error))
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_tree(self.path());
    }
}

/// Removes what killed instances have left.
pub(super) fn sweep() {
    let bases = BTreeSet::from([base(), own_directory_in(TMP.as_ref()), base_on_disk()]);
    bases.iter().flat_map(|base| entries(base)).for_each(|path| remove_if_left(&path));
}

pub(super) fn prepare_base(path: &Path) -> io::Result<PathBuf> {
    if path.symlink_metadata().is_err() {
        make_private(path).or_else(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })?;
    }
    if !is_private(path) {
        return Err(io::Error::other(
            "it is not a private directory of this user; set SEDGE_RUNTIME_DIR",
        ));
    }
    path.canonicalize()
}

impl InstanceDirectory {
    pub fn create() -> Result<Self> {
        let base = base();
        let failed = |error| cannot("make the instance's directory in", &base, error);
        let (listed, id) = Locked::make_unique(&base).map_err(failed)?;
        // Another user may have taken the name in /tmp.
        let storage = lasting_base(&base).and_then(|base| Some(Locked::make_unique(&base).ok()?.0));
        let this = Self {
            listed,
            storage,
            overlays: Vec::new(),
            id,
            is_owned: true,
            listing: None,
            has_lost_storage: false,
        };
        make_private(&this.shared_path()).map_err(failed).map(|()| this)
    }

    /// Where the instance is listed.
    pub fn path(&self) -> &Path {
        &self.listed.path
    }

    /// As `sedge ps` shows it.
    pub fn short_id(&self) -> String {
        self.listed.path.file_name().unwrap_or_default().display().to_string()
    }

    fn storage(&self) -> &Locked {
        self.storage.as_ref().unwrap_or(&self.listed)
    }

    /// Lists the instance for `sedge ps`, with the caller as its supervisor.
    pub fn announce(&mut self, manifest: &Manifest, registry: PathBuf) -> Result<()> {
        let name = listing::name_of(manifest);
        let base = self.listed.path.parent().filter(|_| manifest.sedge.name.is_some());
        let _turn = base.and_then(|base| File::open(base).ok()).filter(|base| base.lock().is_ok());
        if base
            .into_iter()
            .flat_map(entries)
            .filter_map(|path| listing::read(&path))
            .any(|(_, other)| other == name)
        {
            return Err(Error::NameTaken(name));
        }
        let file = listing::announce(&self.listed.path, &name, &registry).ok();
        self.listing = Some(Listing { name, registry, file });
        Ok(())
    }

    /// Lists it again if the directory is gone, as when systemd clears `/dev/shm` at a logout.
    /// Gives the storage's path the first time that it finds that gone.
    pub fn check(&mut self) -> Option<&Path> {
        let is_unlisted = self.listed.is_removed();
        let is_lost = self.storage.as_ref().map_or(is_unlisted, Locked::is_removed);
        if let Some(Listing { name, registry, file }) = &mut self.listing
            && is_unlisted
            && let Some(base) = self.listed.path.parent()
            && let Ok(new) = prepare_base(base).and_then(|_| Locked::make(self.listed.path.clone()))
        {
            *file = listing::announce(&new.path, name, registry).ok();
            self.listed = new;
        }
        let is_news = is_lost && !std::mem::replace(&mut self.has_lost_storage, true);
        is_news.then(|| &*self.storage().path)
    }

    /// Whether the user did not choose the place, and no file system in memory was found.
    pub fn is_on_disk(&self) -> bool {
        std::env::var_os(CHOSEN).is_none() && !is_in_memory(&self.storage().path)
    }

    /// For what the LibOS keeps between processes.
    pub fn shared_path(&self) -> PathBuf {
        self.storage().path.join("shared")
    }

    /// Makes the empty directory behind the `tmpfs` mount with this index.
    pub fn make_tmpfs(&self, index: usize) -> Result<PathBuf> {
        let path = self.storage().path.join(format!("tmpfs{index}"));
        let made = fs::create_dir(&path)
            .and_then(|()| fs::set_permissions(&path, PermissionsExt::from_mode(0o1777)));
        made.map_err(|error| cannot("make", &path, error)).map(|()| path)
    }

    /// The place for the changes of the overlay with this index. Each directory on a disk slows
    /// the start and the end, so none is made for the instance as a whole.
    pub fn overlay_path(&mut self, index: usize) -> Result<PathBuf> {
        let make = |parent: &Path| Locked::make_unique(&own_directory_in(parent)).map(|it| it.0);
        let made = match std::env::var_os(CHOSEN_FOR_OVERLAYS).map(PathBuf::from) {
            Some(chosen) => Some(make(&chosen).map_err(|error| {
                cannot(&format!("use {CHOSEN_FOR_OVERLAYS}, which is"), &chosen, error)
            })?),
            None => make(ON_DISK.as_ref()).ok(),
        };
        let in_storage = || self.storage().path.join(format!("overlay{index}"));
        let path = made.as_ref().map_or_else(in_storage, |made| made.path.clone());
        self.overlays.extend(made);
        Ok(path)
    }

    /// Where this user's instances keep such changes.
    pub fn overlay_base(&self) -> Option<&Path> {
        self.overlays.first()?.path.parent()
    }

    fn all(&self) -> impl Iterator<Item = &Locked> {
        self.overlays.iter().chain(&self.storage).chain([&self.listed])
    }

    /// Makes the instance's cgroup in `parent`. It is removed with the directories.
    pub fn make_cgroup(&self, parent: &Path) -> io::Result<PathBuf> {
        let path = parent.join(cgroup_name(self.path()));
        std::os::unix::fs::symlink(&path, self.path().join(CGROUP))?;
        fs::create_dir(&path).map(|()| path)
    }

    /// Leaves the removal to another process.
    pub fn disown(&mut self) {
        self.is_owned = false;
    }
}

impl Drop for InstanceDirectory {
    fn drop(&mut self) {
        if self.is_owned {
            listing::withdraw(&self.listed.path);
            self.all().for_each(|own| remove(&own.path));
        }
    }
}
