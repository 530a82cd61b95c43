//! The parts of the cache that only its writers use, and how they keep out of each other's way.
//!
//! An image is made or removed in `tmp/ID`, under an exclusive `flock` on that directory, and enters
//! or leaves `images` by one rename. What is in `tmp` and not locked was left by a process that died.
//!
//! `blobs` has a hard link to each layer that an image has, for the next pull to find. Nothing
//! depends on it: one with no other link can go at any time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sedge_runtime::image::Digest;
use sedge_runtime::image::cache::{Cache, remove_tree};

use crate::error::{Context, if_there};
use crate::progress::Progress;

/// In an image's directory, its layers and its config by their digests.
pub const BLOBS: &str = "blobs";

pub fn scratch(cache: &Cache) -> PathBuf {
    cache.directory().join("tmp")
}

pub fn shared_blob(cache: &Cache, digest: &Digest) -> PathBuf {
    cache.directory().join(BLOBS).join(digest.hex())
}

/// Makes what is missing of the cache. Images can be private, so a new one is its user's alone.
pub fn create(cache: &Cache) -> io::Result<()> {
    let top = cache.directory();
    DirBuilder::new().recursive(true).mode(0o700).create(top).cannot("make", top)?;
    let all = [cache.images_directory(), cache.tags_directory(), top.join(BLOBS), scratch(cache)];
    all.iter().try_for_each(|path| fs::create_dir_all(path).cannot("make", path))
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// Whether the holder of the lock before has not removed the directory.
fn is_current(lock: &File, path: &Path) -> io::Result<bool> {
    Ok(if_there(fs::metadata(path))?.map(|it| it.ino()) == Some(lock.metadata()?.ino()))
}

/// Removes what killed processes have left.
pub fn remove_leftovers(cache: &Cache) {
    for path in entries(&scratch(cache)).map(|entry| entry.path()) {
        if let Ok(lock) = File::open(&path)
            && lock.try_lock().is_ok()
            && is_current(&lock, &path).unwrap_or(false)
        {
            remove_tree(&path);
        }
    }
}

/// Removes the layers that no image has. Until then, a pull that has failed can go on from them.
pub fn remove_unused_blobs(cache: &Cache) {
    for entry in entries(&cache.directory().join(BLOBS)) {
        if entry.metadata().is_ok_and(|status| status.nlink() == 1) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The right to make or remove one image, and an empty directory to do it in.
pub struct Work {
    pub directory: PathBuf,
    pub lock: File,
}

impl Work {
    pub fn claim(cache: &Cache, id: &Digest, progress: &Progress) -> io::Result<Self> {
        let directory = scratch(cache).join(id.hex());
        let attempt = || {
            match fs::create_dir(&directory) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
            let Some(lock) = if_there(File::open(&directory))? else { return Ok(None) };
            if let Err(TryLockError::WouldBlock) = lock.try_lock() {
                progress
                    .say(format_args!("waiting for another process that has image {}", id.short()));
            }
            lock.lock()?;
            if !is_current(&lock, &directory)? {
                return Ok(None);
            } else if fs::read_dir(&directory)?.next().is_none() {
                return Ok(Some(lock));
            }
            remove_tree(&directory);
            // It fails if something is left that cannot be removed.
            match is_current(&lock, &directory)? {
                true => fs::remove_dir(&directory).map(|()| None),
                false => Ok(None),
            }
        };
        loop {
            if let Some(lock) = attempt().cannot("make", &directory)? {
                return Ok(Self { directory, lock });
            }
        }
    }

    /// Takes the image out of the cache, if it is there. It is gone with the work.
    pub fn discard(&self, image: &Path) -> io::Result<()> {
        if_there(fs::rename(image, self.directory.join("old"))).map(drop).cannot("remove", image)
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        remove_tree(&self.directory);
    }
}
