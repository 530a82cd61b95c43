//! The three things that are [noted](super::notes) about a snapshot: which manifest belongs in a
//! file that its guest could rewrite, that its pages were sound, and that it may run once.

use std::fs::{self, File, FileTimes, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{StatVfsMountFlags, fstatfs, fstatvfs};
use sedge_manifest::path::quote;

use super::file::{Section, Snapshot};
use super::launch::{Source, exposes};
use super::notes::{self, Note, digest};
use crate::error::{Error, Result, cannot};

const MANIFEST: &str = "manifest";
const VERIFIED: &str = "verified";
const TICKET: &str = "ticket";

/// Fewer bytes of pages take less time to read than a note takes to write.
const WORTH_A_NOTE: u64 = 1 << 20;

/// `path` with none, one, two and so on of its first names resolved. A guest may have made a link
/// of any name that lies in its mounts.
fn spellings(path: &Path) -> Vec<PathBuf> {
    let path = std::path::absolute(path).unwrap_or_default();
    let resolved = |start: &Path| {
        let (start, rest) = (start.canonicalize().ok()?, path.strip_prefix(start).ok()?);
        Some(start.components().chain(rest.components()).collect())
    };
    let mut all: Vec<_> = path.ancestors().filter_map(resolved).collect();
    all.dedup();
    all
}

/// Where the manifest of the snapshots that go to one path is noted.
pub struct Seal {
    places: Vec<PathBuf>,
    names: Vec<PathBuf>,
    is_exposed: bool,
}

impl Seal {
    /// `target` is `path` with its directory resolved. Fails if a guest could go unnoticed.
    pub fn new(path: &Path, target: PathBuf, sources: &[Source]) -> Result<Self> {
        let is_exposed = exposes(sources, &target);
        let places = if is_exposed { notes::writable_places() } else { notes::places() };
        // A guest that can write everything has nothing to gain from another manifest.
        if is_exposed
            && places.iter().all(|place| exposes(sources, place))
            && !exposes(sources, Path::new("/"))
        {
            return Err(Error::SnapshotFile(format!(
                "{} lies in a writable mount, and there is no directory out of the guest's reach \
                 to note its manifest in; write it elsewhere, or set XDG_STATE_HOME",
                quote(path)
            )));
        }
        let mut names = spellings(path);
        names.extend((!names.contains(&target)).then_some(target));
        Ok(Self { places, names, is_exposed })
    }

    /// Call it just before a snapshot with this Launch section gets its name.
    pub fn set(&self, launch: &[u8]) -> Result<()> {
        self.note(launch, true)
    }

    /// Call it before the guest starts, which may write the file and never ask for a snapshot.
    pub fn reserve(&self, path: &Path, launch: &[u8]) -> Result<()> {
        match Snapshot::open(path).and_then(|older| older.read(Section::Launch)) {
            Ok(older) => self.note(&older, false),
            Err(_) => self.note(launch, true),
        }
    }

    fn note(&self, launch: &[u8], replaces: bool) -> Result<()> {
        let value = digest(launch);
        for place in &self.places {
            for name in &self.names {
                let note = Note::new(place, MANIFEST, name.as_os_str().as_bytes());
                match (self.is_exposed, note.says(&value)) {
                    (_, Some(true)) | (false, None) => {}
                    (_, Some(false)) if !replaces => {}
                    _ => note.write(&value, name).map_err(|it| cannot("write", &note.0, it))?,
                }
            }
            notes::prune(place);
        }
        Ok(())
    }
}

impl Snapshot {
    /// Refuses another manifest than the one that Sedge wrote to this path.
    pub fn check_seal(&self) -> Result<()> {
        let (value, mut broken) = (digest(&self.read(Section::Launch)?), Vec::new());
        for name in spellings(&self.path) {
            let note = |place: PathBuf| Note::new(&place, MANIFEST, name.as_os_str().as_bytes());
            let all = notes::places().into_iter().map(note);
            broken.extend(all.filter(|it| it.says(&value) == Some(false)).map(|it| quote(&it.0)));
        }
        if broken.is_empty() {
            return Ok(());
        }
        Err(Error::SnapshotFile(format!(
            "{} does not hold the manifest that Sedge saved there, and its guest could write it; if \
             you have put another snapshot there yourself, give that another name, or remove {}",
            quote(&self.path),
            broken.join(" and ")
        )))
    }

    /// Compares the checksum of the pages, unless that was done since the file last changed.
    pub fn verify_pages_once(&self, sources: &[Source]) -> Result<()> {
        let pages = self.extent(Section::Pages);
        let Some(path) = self.path.canonicalize().ok().filter(|_| pages.len >= WORTH_A_NOTE) else {
            return self.verify(Section::Pages);
        };
        let places = notes::writable_places();
        let is_believed = places.iter().any(|place| !exposes(sources, place));
        let note = |place: &PathBuf| Note::new(place, VERIFIED, path.as_os_str().as_bytes());
        let status = || self.file.metadata().map_err(|error| cannot("read", &self.path, error));
        let is_in_memory = fstatfs(&self.file).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC);
        // No call sets the time of change back.
        let stamp = |it: &Metadata| {
            let accessed = if is_in_memory { it.atime() } else { 0 };
            let times = (accessed, it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec());
            format!("{} {} {} {times:?} {}", it.dev(), it.ino(), it.len(), pages.checksum)
        };
        let value = stamp(&status()?);
        if is_believed && places.iter().all(|place| note(place).says(&value) == Some(true)) {
            return Ok(());
        }
        let can_be_noted = is_believed && show_stores(&self.file, is_in_memory).is_ok();
        let before = status()?;
        let (value, can_be_noted) = (stamp(&before), can_be_noted && outlast(&before));
        self.verify(Section::Pages)?;
        if can_be_noted && stamp(&status()?) == value {
            // Without the note, the next restore reads the pages too.
            places.iter().for_each(|place| drop(note(place).write(&value, &path)));
        }
        Ok(())
    }

    /// Lets it be restored once. Its original has ended.
    pub fn issue_ticket(&self) -> Result<()> {
        // There must be only one. The last place does not depend on the environment.
        let place = notes::writable_places().pop();
        let place = place.ok_or_else(|| {
            Error::SnapshotFile("there is no directory for notes; set XDG_STATE_HOME".into())
        })?;
        let note = Note::new(&place, TICKET, &self.read(Section::State)?);
        let path = fs::canonicalize(&self.path).unwrap_or_default();
        note.write(TICKET, &path).map_err(|error| cannot("write", &note.0, error))
    }

    /// The ticket, if it is unused. It is locked, and is used up by emptying it.
    pub fn take_ticket(&self) -> Result<Option<File>> {
        let state = self.read(Section::State)?;
        let take = |place: PathBuf| {
            let note = Note::new(&place, TICKET, &state);
            note.open(true)
                .filter(|file| file.try_lock().is_ok() && note.says(TICKET) == Some(true))
        };
        Ok(notes::places().into_iter().find_map(take))
    }
}

/// Sees to it that a store through a mapping of the file will show in its times.
fn show_stores(file: &File, is_in_memory: bool) -> io::Result<()> {
    if !is_in_memory {
        // A store to a clean page does. A file system that is never written has no flush.
        return file.sync_data().or_else(|error| match error.raw_os_error() {
            Some(libc::EINVAL | libc::EROFS) => Ok(()),
            _ => Err(error),
        });
    }
    // On a tmpfs only making the mapping does, in an old time of access. Sedge's reads leave that.
    if fstatvfs(file)?.f_flag.contains(StatVfsMountFlags::NOATIME) {
        return Err(io::ErrorKind::Unsupported.into());
    } else if file.metadata()?.atime() != 0 {
        file.set_times(FileTimes::new().set_accessed(UNIX_EPOCH))?;
    }
    Ok(())
}

/// Waits briefly until a further change would give the file a later time, and says if it would.
fn outlast(file: &Metadata) -> bool {
    // Some file systems count in steps of two seconds.
    let step = if file.ctime_nsec() == 0 { 2_000_000_000 } else { 0 };
    let changed = i128::from(file.ctime()) * 1_000_000_000 + i128::from(file.ctime_nsec());
    (0..20).any(|turn| {
        std::thread::sleep(Duration::from_millis(turn.min(1)));
        let now = sedge_pal::time::clock::now(libc::CLOCK_REALTIME_COARSE).unwrap_or_default();
        i128::from(now.as_nanoseconds()) > changed + step
    })
}
