//! Container images, as the cache holds them.
//!
//! To open a cached image takes a few small reads. All else is left to `sedge-image`.

pub mod cache;
mod digest;
mod reference;
pub mod tool;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;

use sedge_libos::config::LowerSpec;

use self::cache::{Cache, Record};
pub use self::cache::{Config, cache_directory};
pub use self::digest::Digest;
pub use self::reference::{DOCKER_HUB, Name, Reference, Version};
use self::tool::Request;
use crate::error::{Error, Result, cannot};
use crate::host::path_bytes;

/// An unpacked image. It cannot be removed while this, or a copy of its fd, is open.
#[derive(Debug)]
pub struct Image {
    id: Digest,
    reference: Reference,
    /// Canonical.
    directory: PathBuf,
    record: Record,
    lock: File,
}

impl Image {
    /// Finds an image in the cache, or else has `sedge-image` put it there, which shows its progress
    /// on stderr. With an `id` it is exactly that image, wherever `reference` leads now.
    pub fn open(reference: &str, id: Option<&str>) -> Result<Self> {
        if let Some(image) = Self::cached(reference, id)? {
            return Ok(image);
        }
        let id = id.map(str::parse).transpose().map_err(Error::Image)?;
        let id = Request::Pull { reference: reference.into(), id, is_quiet: false }.run()?;
        let removed =
            || Error::Image(format!("{reference:?} was removed as soon as it was pulled"));
        Self::cached(reference, Some(&id))?.ok_or_else(removed)
    }

    /// The same, but it never pulls or unpacks anything.
    pub fn cached(reference: &str, id: Option<&str>) -> Result<Option<Self>> {
        let (reference, cache) = (reference.parse::<Reference>()?, Cache::find()?);
        let id = match id {
            Some(id) => id.parse().map_err(Error::Image)?,
            None => match cache.tag(&reference.to_string())? {
                Some(tag) if tag.stamp.is_some() && tag.stamp == cache::stamp(&reference) => tag.id,
                _ => return Ok(None),
            },
        };
        let Some((record, lock)) = cache.hold(&id)? else { return Ok(None) };
        let path = cache.image_path(&id);
        let directory = path.canonicalize().map_err(|error| cannot("find", &path, error))?;
        Ok(Some(Self { id, reference, directory, record, lock }))
    }

    /// The digest of its config, as in `sha256:HEX`.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// Its text means the same in any working directory.
    pub fn reference(&self) -> &Reference {
        &self.reference
    }

    /// What an overlay needs to show it.
    pub fn lower(&self) -> LowerSpec {
        let path = |name| path_bytes(&self.directory.join(name));
        LowerSpec { directory: path(cache::TREE), index: Some(path(cache::INDEX)), is_roots: true }
    }

    /// How it wants to be run.
    pub fn config(&self) -> &Config {
        &self.record.config
    }

    /// All that the cache knows of it.
    pub fn record(&self) -> &Record {
        &self.record
    }
}

/// The fd that holds the lock. It is closed on `execve`.
impl AsFd for Image {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}
