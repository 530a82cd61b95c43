//! The lists of the file policy, as a hash table in a file.
//!
//! A manifest may list a hundred thousand files, which no checkpoint should have to carry.

use alloc::collections::BTreeMap;

use sedge_pal::guest::{Sink, Source};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::copy::Stamp;

/// The table's name in the instance's directory.
pub const FILE_NAME: &str = "file-policy";

pub type Hash = [u8; 32];

/// What the manifest says of a path.
#[derive(Clone, Copy)]
pub enum Listing {
    /// It and all beneath it may be read and changed.
    Allowed,
    /// All beneath it may be read.
    TrustedDirectory,
    /// It may be read, if its content has this hash.
    Trusted(Option<Hash>),
}

/// All zero is a free place.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Record {
    /// That of the file when its content last matched. It comes first, and alone is ever rewritten.
    pub verified: Stamp,
    path: Hash,
    pub content: Hash,
    pub marks: u64,
}

pub(super) const ALLOWED: u64 = 1;
pub(super) const TRUSTED_DIRECTORY: u64 = 2;
pub(super) const TRUSTED: u64 = 4;
pub(super) const HASHED: u64 = 8;

/// The places where `path` may be, in the order to try them.
fn places(path: &Hash, count: usize) -> impl Iterator<Item = usize> {
    let first = usize::read_from_prefix(path).map_or(0, |(word, _)| word) % count.max(1);
    (first..count).chain(0..first)
}

#[derive(Default)]
pub struct Builder(BTreeMap<Hash, Record>);

impl Builder {
    /// `path` is a canonical host path, except that its last name may be a link.
    pub fn add(&mut self, path: &[u8], listing: Listing) {
        let path = Sha256::digest(path).into();
        let record = self.0.entry(path).or_insert(Record { path, ..Record::new_zeroed() });
        record.marks |= match listing {
            Listing::Allowed => ALLOWED,
            Listing::TrustedDirectory => TRUSTED_DIRECTORY,
            Listing::Trusted(None) => TRUSTED,
            Listing::Trusted(Some(hash)) => {
                // No content has two hashes.
                let conflicts = record.marks & HASHED != 0 && record.content != hash;
                record.content = if conflicts { Hash::default() } else { hash };
                TRUSTED | HASHED
            }
        };
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut table = vec![Record::new_zeroed(); 2 * self.0.len() + 1];
        for record in self.0.values() {
            if let Some(free) = places(&record.path, table.len()).find(|&at| table[at].marks == 0) {
                table[free] = *record;
            }
        }
        table.as_bytes().to_vec()
    }
}

/// Its methods hash, so they must run where vector registers are free.
pub(crate) struct Table {
    file: HostFd,
    count: usize,
}

impl Table {
    pub fn open(task: &Task) -> Result<Self> {
        let file = task.rundir().open(FILE_NAME.as_bytes(), libc::O_RDWR)?;
        Ok(Self { count: file.stat()?.size as usize / size_of::<Record>(), file })
    }

    /// The record of exactly `path`, and its offset.
    pub fn find(&self, path: &[u8]) -> Result<Option<(Record, i64)>> {
        let (path, mut record) = (Sha256::digest(path).into(), Record::new_zeroed());
        for offset in places(&path, self.count).map(|at| (at * size_of::<Record>()) as i64) {
            self.file.read_at(Sink::own(record.as_mut_bytes()), offset)?;
            if record.marks == 0 {
                break;
            } else if record.path == path {
                return Ok(Some((record, offset)));
            }
        }
        Ok(None)
    }

    /// If this fails, the file is only hashed again.
    pub fn note_verified(&self, offset: i64, stamp: &Stamp) {
        let _ = self.file.write_at(Source::own(stamp.as_bytes()), offset);
    }
}
