//! A directory that keeps the changes of overlays from run to run. docs/changes.md has its layout.
//!
//! While an instance runs, what its overlays mean is in its table of inodes, which then lies here.
//! Whoever next holds the store's lock turns that into each overlay's state, so a kill loses nothing.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::FallocateFlags;
use sedge_libos::InodeTable;
use sedge_libos::config::{Config, LowerSpec, MountSpec};
use sedge_libos::overlay::state::{STATE, State, UPPER, WORK};
use sedge_libos::overlay::{self, Lower};
use sedge_manifest::path::quote;
use serde::{Deserialize, Serialize};

use super::digests;
use crate::error::{Error, Result, cannot};
use crate::host::{io_error, pal_fd, path_bytes};
use crate::image::Image;
use crate::instance::{make_private, remove_tree};

const VERSION: u32 = 1;
const LIST: &str = "store.json";
const TABLE: &str = "inodes";
/// It is there from when `sedge apply` first changes the host until it is done.
pub(super) const JOURNAL: &str = "apply";
const LONGEST_LIST: u64 = 16 << 20;
const LONGEST_STATE: u64 = 1 << 30;

/// What lies beneath an overlay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Base {
    /// A directory of the host's.
    Directory {
        /// Canonical.
        path: PathBuf,
        /// Whether the caller's files in it are root's to the guest.
        is_roots: bool,
    },
    /// A container image.
    Image {
        /// Where it came from.
        reference: String,
        /// Which one it is.
        id: String,
    },
}

impl Base {
    /// The host's directory, unless it is an image.
    pub fn directory(&self) -> Option<&Path> {
        if let Self::Directory { path, .. } = self { Some(path) } else { None }
    }

    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Image { id, .. }, Self::Image { id: other, .. }) => id == other,
            _ => self == other,
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Directory { path, is_roots: true } => format!("the tree {}", quote(path)),
            Self::Directory { path, .. } => format!("the directory {}", quote(path)),
            Self::Image { reference, id } => format!("the image {reference:?} ({id:.19})"),
        }
    }

    /// With the image, which stays in the cache for as long as that lives.
    pub(crate) fn open(&self) -> Result<(LowerSpec, Option<Image>)> {
        Ok(match self {
            Self::Image { reference, id } => {
                Image::open(reference, Some(id)).map(|image| (image.lower(), Some(image)))?
            }
            &Self::Directory { ref path, is_roots } => {
                (LowerSpec { directory: path_bytes(path), index: None, is_roots }, None)
            }
        })
    }
}

/// One overlay of a store.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredOverlay {
    /// Where the guest saw it.
    pub path: PathBuf,
    /// What lies beneath it.
    pub base: Base,
    /// The user and group that the guest of its last run began as.
    ids: (u32, u32),
    #[serde(skip)]
    directory: PathBuf,
    #[serde(skip)]
    number: usize,
    #[serde(skip)]
    opened: std::sync::OnceLock<(LowerSpec, Option<Image>)>,
}

#[derive(Serialize, Deserialize)]
struct List<T> {
    version: u32,
    overlays: T,
}

/// A store, which nobody else can use while this lives.
#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    overlays: Vec<StoredOverlay>,
    is_list_stale: bool,
    lock: File,
}

/// A guest may have left anything under that name.
fn read_file(path: &Path, longest: u64) -> io::Result<Vec<u8>> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if !file.metadata().is_ok_and(|it| it.is_file() && it.len() <= longest) {
        return Err(io::Error::other("it is no regular file, or is too long"));
    }
    let mut bytes = Vec::new();
    file.take(longest).read_to_end(&mut bytes).map(|_| bytes)
}

impl StoredOverlay {
    /// Its upper tree on the host.
    pub fn upper(&self) -> PathBuf {
        self.directory.join(UPPER)
    }

    /// What that tree means.
    pub fn state(&self) -> Result<State> {
        let path = self.directory.join(STATE);
        match read_file(&path, LONGEST_STATE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(State::default()),
            Err(error) => Err(cannot("read", &path, error)),
            Ok(bytes) => State::from_bytes(&bytes)
                .ok_or_else(|| Error::Store(format!("{} is damaged", quote(&path)))),
        }
    }

    /// Its lower tree, with the owners that the guest saw.
    pub fn lower(&self) -> Result<Lower> {
        let lower = Lower::open(self.lower_spec()?, &self.config());
        lower.map_err(|error| self.failure("open", error))
    }

    fn lower_spec(&self) -> Result<&LowerSpec> {
        if self.opened.get().is_none() {
            let _ = self.opened.set(self.base.open()?);
        }
        Ok(&self.opened.get().expect("it has just been set").0)
    }

    fn failure(&self, verb: &str, error: sedge_pal::Errno) -> Error {
        Error::Host { action: format!("{verb} {}", self.base.name()), error: io_error(error) }
    }

    fn config(&self) -> Config {
        config_for(self.ids)
    }

    fn spec(&self) -> Result<MountSpec> {
        Ok(self.spec_over(self.lower_spec()?.clone()))
    }

    pub(crate) fn spec_over(&self, lower: LowerSpec) -> MountSpec {
        overlay_spec(&self.path, &self.directory, self.number, lower)
    }
}

/// How this process's files look to a guest that began as this user and group.
pub(super) fn config_for((uid, gid): (u32, u32)) -> Config {
    let (host_uid, host_gid) =
        (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    Config { uid, gid, host_uid, host_gid, ..Config::default() }
}

/// The mount at `path` of an overlay that keeps its changes in `directory`.
pub(crate) fn overlay_spec(
    path: &Path,
    directory: &Path,
    number: usize,
    lower: LowerSpec,
) -> MountSpec {
    MountSpec {
        lower: Some(lower),
        is_temporary: true,
        options: [(overlay::NUMBER.into(), number.to_string().into())].into(),
        ..MountSpec::new(path_bytes(path), "overlay", Some(path_bytes(directory)))
    }
}

/// Makes what is missing of an overlay's directory.
pub(crate) fn make_overlay_directory(directory: &Path) -> io::Result<()> {
    [directory.into(), directory.join(UPPER), directory.join(WORK)].iter().try_for_each(
        |path: &PathBuf| {
            make_private(path).or_else(|error| {
                if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
            })
        },
    )
}

impl Store {
    /// Refuses one that is in use, or whose changes are half applied.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_to_apply(path)?.check_whole()
    }

    /// Like [`Self::open`], for one who will finish what is half applied.
    pub fn open_to_apply(path: &Path) -> Result<Self> {
        let mut this = Self::lock(path)?;
        if !this.read_list()? {
            return Err(Error::Store(format!("{} is no store: it has no {LIST}", quote(path))));
        }
        this.settle().map(|()| this)
    }

    /// Like [`Self::open`], but a directory that is missing or empty becomes a store.
    pub(crate) fn open_or_create(path: &Path) -> Result<Self> {
        match make_private(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(cannot("make the store", path, error));
            }
            _ => {}
        }
        let mut this = Self::lock(path)?;
        let is_draft = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|it| it.file_name().as_encoded_bytes().starts_with(b".store."))
        };
        if !this.read_list()? && !fs::read_dir(path).is_ok_and(|mut all| all.all(is_draft)) {
            return Err(Error::Store(format!(
                "{} is no store, and is not empty; name a new directory for the changes",
                quote(path)
            )));
        }
        this.settle().and_then(|()| this.check_whole())
    }

    fn lock(path: &Path) -> Result<Self> {
        let failed = |error| cannot("open the store", path, error);
        let lock = File::options()
            .read(true)
            .custom_flags(libc::O_DIRECTORY)
            .open(path)
            .map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                path: path.canonicalize().map_err(failed)?,
                overlays: Vec::new(),
                is_list_stale: false,
                lock,
            }),
            Err(fs::TryLockError::Error(error)) => Err(failed(error)),
            Err(fs::TryLockError::WouldBlock) => Err(Error::Store(format!(
                "the store {} is in use; `sedge ps` lists your instances, and `sedge stop` ends one",
                quote(path)
            ))),
        }
    }

    fn check_whole(self) -> Result<Self> {
        match self.path.join(JOURNAL).symlink_metadata() {
            Err(_) => Ok(self),
            Ok(_) => Err(Error::Store(format!(
                "the changes in {} are half applied; run `sedge apply` on it again",
                quote(&self.path)
            ))),
        }
    }

    /// Tells whether there is one.
    fn read_list(&mut self) -> Result<bool> {
        let path = self.path.join(LIST);
        let bytes = match read_file(&path, LONGEST_LIST) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            bytes => bytes.map_err(|error| cannot("read", &path, error))?,
        };
        let damaged = |error| Error::Store(format!("{} is damaged: {error}", quote(&path)));
        let List::<serde_json::Value> { version, overlays } =
            serde_json::from_slice(&bytes).map_err(damaged)?;
        if version != VERSION {
            let path = quote(&self.path);
            return Err(Error::Store(format!(
                "the store {path} has version {version}, and this Sedge reads version {VERSION}"
            )));
        }
        self.overlays = serde_json::from_value(overlays).map_err(damaged)?;
        for (number, overlay) in self.overlays.iter_mut().enumerate() {
            (overlay.directory, overlay.number) = (self.path.join(number.to_string()), number);
        }
        Ok(true)
    }

    fn write_list(&self) -> Result<()> {
        let write = || -> io::Result<()> {
            let list = List { version: VERSION, overlays: &self.overlays };
            let mut draft = tempfile::Builder::new().prefix(".store.").tempfile_in(&self.path)?;
            draft.write_all(&[serde_json::to_vec_pretty(&list)?, b"\n".into()].concat())?;
            draft.as_file().sync_data()?;
            draft.persist(self.path.join(LIST)).map(drop).map_err(|failure| failure.error)
        };
        write().map_err(|error| cannot("write to the store", &self.path, error))
    }

    /// Canonical.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// In the order of their first runs.
    pub fn overlays(&self) -> &[StoredOverlay] {
        &self.overlays
    }

    /// Drops all the changes of one overlay, in one step.
    pub fn reset(&self, index: usize) -> Result<()> {
        let (directory, dropped) = (&self.overlays[index].directory, self.path.join("dropped"));
        remove_tree(&dropped);
        match fs::rename(directory, &dropped) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(cannot("remove", directory, error))
            }
            _ => {
                remove_tree(&dropped);
                Ok(())
            }
        }
    }

    /// The index of the overlay at `path`, which is added if it is new. A directory's changes follow
    /// it to another path, unless they are among those that the run has `taken` already.
    pub(crate) fn overlay_for(
        &mut self,
        path: &Path,
        base: Base,
        taken: &[usize],
    ) -> Result<usize> {
        let overlaps = |known: &StoredOverlay| {
            let both = known.base.directory().zip(base.directory());
            both.is_some_and(|(known, new)| known.starts_with(new) || new.starts_with(known))
        };
        let at_path = self.overlays.iter().position(|known| known.path == path);
        let Some(index) = at_path.or_else(|| self.overlays.iter().position(overlaps)) else {
            let number = self.overlays.len();
            let (directory, opened) = (self.path.join(number.to_string()), Default::default());
            let (path, ids) = (path.into(), (0, 0));
            self.overlays.push(StoredOverlay { path, base, ids, directory, number, opened });
            self.is_list_stale = true;
            return Ok(number);
        };
        if at_path.is_none() {
            let known = &mut self.overlays[index];
            if known.base != base || taken.contains(&index) {
                return Err(Error::Store(format!(
                    "the store {} has the changes to {}, and so cannot keep others to {}; lay one \
                     overlay over the first, or name another store",
                    quote(&self.path),
                    known.base.name(),
                    base.name()
                )));
            }
            (known.path, self.is_list_stale) = (path.into(), true);
        }
        let known = &self.overlays[index].base;
        if known.is_same_as(&base) {
            return Ok(index);
        }
        Err(Error::Store(format!(
            "at {}, the store {} has changes to {}, and not to {}; name another store",
            quote(path),
            quote(&self.path),
            known.name(),
            base.name()
        )))
    }

    /// Readies the overlays with these indexes for a guest that begins with `ids`. Gives its table of inodes.
    pub(crate) fn begin_run(&mut self, indexes: &[usize], ids: (u32, u32)) -> Result<File> {
        for &index in indexes {
            let overlay = &mut self.overlays[index];
            overlay.state()?;
            self.is_list_stale |= std::mem::replace(&mut overlay.ids, ids) != ids;
        }
        self.is_list_stale.then(|| self.write_list()).transpose()?;
        let begin = || {
            let mut directories = indexes.iter().map(|&index| &self.overlays[index].directory);
            directories.try_for_each(|it| make_overlay_directory(it))?;
            let mut options = File::options();
            let table = options
                .read(true)
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(self.path.join(TABLE))?;
            match rustix::fs::fallocate(&table, FallocateFlags::empty(), 0, InodeTable::EMPTY_LEN) {
                Err(rustix::io::Errno::OPNOTSUPP) => table.set_len(InodeTable::EMPTY_LEN)?,
                allocated => allocated?,
            }
            Ok(table)
        };
        begin().map_err(|error| cannot("write to the store", &self.path, error))
    }

    /// Takes in what the last run has left, of which no process lives.
    pub(crate) fn settle(&self) -> Result<()> {
        // The user may have removed or moved it, and another may have its name.
        let identity = |it: fs::Metadata| (it.dev(), it.ino());
        if self.path.metadata().map(identity).ok() != self.lock.metadata().map(identity).ok() {
            return Ok(());
        }
        let path = self.path.join(TABLE);
        let opened = fs::set_permissions(&path, PermissionsExt::from_mode(0o600))
            .and_then(|()| File::options().read(true).write(true).open(&path));
        let file = match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            file => file.map_err(|error| cannot("open", &path, error))?,
        };
        let mut used = Vec::new();
        let damaged = |_| {
            Error::Store(format!(
                "{} is damaged; without it, the store has the owners and the moved and removed names \
                 of the run before the last",
                quote(&path)
            ))
        };
        if file.metadata().is_ok_and(|it| it.len() >= InodeTable::EMPTY_LEN) {
            let table =
                InodeTable::new(pal_fd(file)).map_err(|it| cannot("open", &path, io_error(it)))?;
            for overlay in &self.overlays {
                if overlay::has_run(&table, overlay.number as u32).map_err(damaged)? {
                    used.push((overlay, self.export(overlay, &table)?));
                }
            }
        }
        fs::remove_file(&path).map_err(|error| cannot("remove", &path, error))?;
        for (overlay, state) in used {
            // The next run tries again.
            let _ = overlay::clean(&overlay.spec()?, &overlay.config(), &state);
            if let Base::Directory { .. } = overlay.base {
                digests::remember(&overlay.upper(), &overlay.lower()?, &state);
            }
        }
        Ok(())
    }

    fn export(&self, overlay: &StoredOverlay, table: &InodeTable) -> Result<State> {
        overlay::export(&overlay.spec()?, &overlay.config(), table).map_err(|error| match error {
            sedge_pal::errno::ESTALE => Error::Store(format!(
                "{} was copied while its instance ran, or after that was killed; run `sedge diff` on \
                 the original, and copy it again",
                quote(&self.path)
            )),
            sedge_pal::errno::ENAMETOOLONG => Error::Store(format!(
                "{} holds a path of more than 32 KiB; move that tree nearer to the top",
                quote(overlay.upper())
            )),
            error => overlay.failure("keep the changes to", error),
        })
    }
}
