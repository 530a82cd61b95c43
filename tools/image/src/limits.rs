//! How much an image may take, and the room that always stays free on the disk.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use indicatif::HumanBytes;
use sedge_manifest::path::quote;

use crate::error::{Context, fail};

#[derive(Clone, Copy)]
pub struct Limit {
    pub most: u64,
    variable: &'static str,
    is_size: bool,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// On all the layers of an image together, both packed and unpacked.
    pub size: Limit,
    /// On the entries in all its layers.
    pub entries: Limit,
    /// On each manifest, index and config.
    pub document: Limit,
}

impl Limit {
    fn read(variable: &'static str, default: u64, is_size: bool) -> io::Result<Self> {
        let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else {
            return Ok(Self { most: default, variable, is_size });
        };
        match text.to_str().and_then(sedge_manifest::parse_size) {
            Some(most) => Ok(Self { most, variable, is_size }),
            None => fail!("{variable} is {text:?}, and not a number with an optional K, M or G"),
        }
    }

    /// `what` is the subject of the complaint.
    pub fn check(&self, amount: u64, what: &str) -> io::Result<()> {
        let Self { most, variable, is_size } = *self;
        if amount > most {
            let most =
                if is_size { HumanBytes(most).to_string() } else { format!("{most} entries") };
            fail!("{what} has more than {most}; to allow more, set {variable}");
        }
        Ok(())
    }

    pub fn read_all(&self, input: impl Read, what: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        input.take(self.most.saturating_add(1)).read_to_end(&mut bytes)?;
        self.check(bytes.len() as u64, what).map(|()| bytes)
    }
}

impl Limits {
    pub fn from_environment() -> io::Result<Self> {
        Ok(Self {
            size: Limit::read("SEDGE_IMAGE_MAX_SIZE", 32 << 30, true)?,
            entries: Limit::read("SEDGE_IMAGE_MAX_ENTRIES", 2_000_000, false)?,
            document: Limit::read("SEDGE_IMAGE_MAX_MANIFEST", 4 << 20, true)?,
        })
    }
}

/// The file system that is being written to.
pub struct Disk {
    directory: PathBuf,
    /// The bytes that may be written before the next look at it.
    credit: AtomicU64,
}

impl Disk {
    /// What a name, or a piece of a file, is taken to cost besides its bytes.
    pub const BLOCK: u64 = 4096;
    const MOST_CREDIT: u64 = 8 << 20;

    pub fn under(directory: &Path) -> Self {
        Self { directory: directory.into(), credit: AtomicU64::new(0) }
    }

    /// Call it before writing so many bytes. It fails if they would leave too little free.
    pub fn take(&self, bytes: u64) -> io::Result<()> {
        if self.credit.try_update(Relaxed, Relaxed, |credit| credit.checked_sub(bytes)).is_ok() {
            return Ok(());
        }
        let status = rustix::fs::statvfs(&self.directory).cannot("examine", &self.directory)?;
        // A file system that has no fixed number of blocks or of inodes says that it has none.
        let spare = |all: u64, free: u64, unit: u64, reserve: u64| match all {
            0 => Some(u64::MAX),
            _ => {
                let reserve = reserve.min(all.saturating_mul(unit) / 20);
                free.saturating_mul(unit).checked_sub(reserve)
            }
        };
        let room = spare(status.f_blocks, status.f_bavail, status.f_frsize, 256 << 20);
        let inodes = spare(status.f_files, status.f_favail, 1, 10_000);
        let (Some(room), Some(inodes)) = (room.and_then(|it| it.checked_sub(bytes)), inodes) else {
            let free = HumanBytes(status.f_bavail.saturating_mul(status.f_frsize));
            let directory = quote(&self.directory);
            fail!(
                "it would fill the disk of {directory}, which has {free} and {} inodes free",
                status.f_favail
            );
        };
        let credit = room.min(inodes.saturating_mul(Self::BLOCK)).min(Self::MOST_CREDIT);
        self.credit.store(credit, Relaxed);
        Ok(())
    }
}
