//! The directory of one run: copies of the programs, and a scratch directory for each case.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use super::Options;

const PREFIX: &str = "sedge-conformance-";
/// Locked for as long as the run lives. A directory with an unlocked one belongs to a killed run.
const LOCK: &str = "lock";
const NOBODY: u32 = 65534;

/// Who runs the cases.
#[derive(Clone, Copy)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    /// Whether this is not the runner's own user.
    pub switched: bool,
}

impl User {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }
}

pub struct Stage {
    dir: PathBuf,
    pub runner: User,
    pub user: User,
    next_slot: AtomicUsize,
    _lock: File,
}

impl Stage {
    pub fn create(options: &Options) -> Result<Self> {
        // Not /tmp, which a tmpfs covers in the guest.
        let base = std::env::var_os("SEDGE_TEST_DIR").map_or("/var/tmp".into(), PathBuf::from);
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&base);
        let dir = dir.with_context(|| format!("cannot write to {base:?}; set SEDGE_TEST_DIR"))?;
        let lock = tempfile::NamedTempFile::new_in(&dir)?;
        lock.as_file().lock()?;
        let lock = lock.persist(dir.path().join(LOCK))?;

        let me = lock.metadata()?;
        sweep(&base, me.uid());
        // SAFETY: getegid takes no argument and cannot fail.
        let own_gid = unsafe { libc::getegid() };
        let runner = User { uid: me.uid(), gid: own_gid, switched: false };
        let user = match runner.is_root() && !options.stay_root {
            true => User { uid: NOBODY, gid: NOBODY, switched: true },
            false => runner,
        };
        let dir = dir.keep().canonicalize()?;
        let stage = Self { dir, runner, user, next_slot: 0.into(), _lock: lock };
        for dir in [&stage.dir, &stage.bin(), &stage.guest_root()] {
            create_public_dir(dir)?;
        }
        Ok(stage)
    }

    pub fn bin(&self) -> PathBuf {
        self.dir.join("bin")
    }

    /// An empty directory for the guest's `/`.
    pub fn guest_root(&self) -> PathBuf {
        self.dir.join("root")
    }

    /// Copies a program to where the user can run it, and where no rebuild replaces it.
    pub fn install(&self, program: &Path, name: &str) -> Result<PathBuf> {
        let copy = self.bin().join(name);
        fs::copy(program, &copy).with_context(|| format!("cannot copy {program:?}"))?;
        fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
        Ok(copy)
    }

    /// `dir` itself if the user can reach it, and else a copy.
    pub fn make_reachable(&self, dir: &Path) -> Result<PathBuf> {
        let open_to_all = |dir: &Path| dir.metadata().is_ok_and(|dir| dir.mode() & 0o005 == 0o005);
        if !self.user.switched || dir.ancestors().all(open_to_all) {
            return Ok(dir.to_owned());
        }
        let copy = self.dir.join("outside");
        copy_tree(dir, &copy).with_context(|| format!("cannot copy {dir:?}"))?;
        Ok(copy)
    }

    /// A place for the runs of one case.
    pub fn slot(&self) -> Result<Slot> {
        let dir = self.dir.join(self.next_slot.fetch_add(1, Ordering::Relaxed).to_string());
        create_public_dir(&dir)?;
        Ok(Slot { dir, user: self.user })
    }

    /// Leaves the directory behind, safe from later runs.
    pub fn keep(self) -> Result<PathBuf> {
        let dir = self.dir.clone();
        fs::remove_file(dir.join(LOCK))?;
        std::mem::forget(self);
        Ok(dir)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if let Err(error) = remove_tree(&self.dir) {
            eprintln!("cannot remove {}: {error:#}", self.dir.display());
        }
    }
}

/// Every run of a case gets the same paths, so that they may appear in its output.
pub struct Slot {
    dir: PathBuf,
    user: User,
}

impl Slot {
    pub fn manifest(&self) -> PathBuf {
        self.dir.join(format!("{}.manifest", self.instance()))
    }

    /// What `sedge ps` calls its runs, and no others.
    pub fn instance(&self) -> String {
        format!("case-{}-{}", std::process::id(), file_name(&self.dir))
    }

    /// A path that the user can write, and that the case does not see.
    pub fn fresh_snapshot(&self) -> Result<PathBuf> {
        let dir = self.dir.join("snapshot");
        create_public_dir(&dir)?;
        chown(&dir, Some(self.user.uid), Some(self.user.gid))?;
        Ok(dir.join("saved"))
    }

    pub fn fresh_scratch(&self, owner: User) -> Result<PathBuf> {
        let scratch = self.dir.join("scratch");
        if scratch.exists() {
            remove_tree(&scratch).with_context(|| format!("cannot empty {scratch:?}"))?;
        }
        create_public_dir(&scratch)?;
        chown(&scratch, Some(owner.uid), Some(owner.gid))?;
        Ok(scratch)
    }

    pub fn remove(self) -> Result<()> {
        remove_tree(&self.dir).with_context(|| format!("cannot remove {:?}", self.dir))
    }
}

/// The paths in a directory, sorted.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(dir).with_context(|| format!("cannot list {dir:?}"))?;
    let mut paths = listing.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn create_public_dir(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {dir:?}"))?;
    Ok(fs::set_permissions(dir, Permissions::from_mode(0o755))?)
}

/// Removes what the killed runs of user `uid` left behind.
fn sweep(base: &Path, uid: u32) {
    for dir in entries(base).unwrap_or_default() {
        let ours = file_name(&dir).starts_with(PREFIX)
            && dir.symlink_metadata().is_ok_and(|dir| dir.is_dir() && dir.uid() == uid);
        if ours && File::open(dir.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            // Another run may be sweeping too.
            let _ = remove_tree(&dir);
        }
    }
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let source = from.symlink_metadata()?;
    if source.is_dir() {
        create_public_dir(to)?;
        for child in entries(from)? {
            copy_tree(&child, &to.join(child.strip_prefix(from)?))?;
        }
    } else if source.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if source.is_file() {
        fs::copy(from, to)?;
        let mode = if source.mode() & 0o111 == 0 { 0o644 } else { 0o755 };
        fs::set_permissions(to, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Also removes directories whose permissions a case has taken away.
fn remove_tree(dir: &Path) -> Result<()> {
    fn open_up(dir: &Path) -> Result<()> {
        fs::set_permissions(dir, Permissions::from_mode(0o700))?;
        let is_dir = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|file| file.is_dir());
        entries(dir)?.iter().filter(is_dir).try_for_each(|child| open_up(child))
    }
    if fs::remove_dir_all(dir).is_err() {
        open_up(dir)?;
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}
