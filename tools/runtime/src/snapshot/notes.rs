//! What Sedge remembers about a user's snapshots, where a guest that can write one cannot reach.
//!
//! A manifest may mount the home directory or `/var/tmp`, so each note is kept in both. It is a file
//! with a value on its first line, and then the path of the snapshot that it is about.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

const ENDING: &str = "snapshot-note";
/// How long a note outlives its snapshot, counted from when it was written.
const KEPT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The directories for notes, whether or not they exist.
pub fn places() -> Vec<PathBuf> {
    let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|it| it.is_absolute());
    let state = absolute("XDG_STATE_HOME").or_else(|| Some(absolute("HOME")?.join(".local/state")));
    let shared = format!("/var/tmp/sedge-state-{}", rustix::process::geteuid().as_raw());
    state.map(|state| state.join("sedge")).into_iter().chain([shared.into()]).collect()
}

fn is_private(place: &Path) -> bool {
    place.symlink_metadata().is_ok_and(|found| {
        found.is_dir()
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.mode() & 0o077 == 0
    })
}

/// Makes the places, and gives those that can be written, by their canonical paths.
pub fn writable_places() -> Vec<PathBuf> {
    let prepare = |place: PathBuf| {
        // Under `sudo`, the home directory may be another user's.
        let above = place.ancestors().find_map(|above| above.metadata().ok())?;
        if above.uid() == rustix::process::geteuid().as_raw() || above.mode() & libc::S_ISVTX != 0 {
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(&place);
        }
        rustix::fs::access(&place, rustix::fs::Access::WRITE_OK).ok()?;
        is_private(&place).then(|| place.canonicalize().ok())?
    };
    places().into_iter().filter_map(prepare).collect()
}

/// One note's file.
pub struct Note(pub PathBuf);

impl Note {
    /// The note of this kind on `subject`, in `place`.
    pub fn new(place: &Path, kind: &str, subject: &[u8]) -> Self {
        Self(place.join(format!("{kind}-{}.{ENDING}", digest(subject))))
    }

    /// Opens it, if it is a regular file in a private place.
    pub fn open(&self, writes: bool) -> Option<File> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = OpenOptions::new().read(true).write(writes).custom_flags(flags).open(&self.0);
        let is_sound = |file: &File| file.metadata().is_ok_and(|it| it.is_file());
        file.ok().filter(|file| is_sound(file) && self.0.parent().is_some_and(is_private))
    }

    fn read(&self) -> Option<(Vec<u8>, PathBuf)> {
        let mut bytes = Vec::new();
        self.open(false)?.take(2 * libc::PATH_MAX as u64).read_to_end(&mut bytes).ok()?;
        let mut parts = bytes.splitn(2, |&byte| byte == b'\n');
        let (value, path) = (parts.next()?, parts.next().unwrap_or_default());
        Some((value.into(), std::ffi::OsStr::from_bytes(path).into()))
    }

    /// `None` if there is no such note.
    pub fn says(&self, value: &str) -> Option<bool> {
        self.read().map(|(said, _)| said == value.as_bytes())
    }

    pub fn write(&self, value: &str, snapshot: &Path) -> io::Result<()> {
        let place = self.0.parent().ok_or(io::ErrorKind::NotFound)?;
        let mut draft = tempfile::NamedTempFile::new_in(place)?;
        draft.write_all(&[value.as_bytes(), b"\n", snapshot.as_os_str().as_bytes()].concat())?;
        draft.as_file().sync_all()?;
        draft.persist(&self.0)?;
        File::open(place)?.sync_all()
    }
}

/// Removes old notes on snapshots that are gone.
pub fn prune(place: &Path) {
    let is_old = |entry: &fs::DirEntry| {
        let written = entry.metadata().and_then(|it| it.modified());
        written.is_ok_and(|written| written.elapsed().is_ok_and(|age| age > KEPT))
    };
    for entry in fs::read_dir(place).into_iter().flatten().flatten().filter(is_old) {
        let note = Note(entry.path());
        if note.0.extension().is_some_and(|ending| ending == ENDING)
            && note.read().is_some_and(|(_, snapshot)| snapshot.symlink_metadata().is_err())
        {
            let _ = fs::remove_file(&note.0);
        }
    }
}
