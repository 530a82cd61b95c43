//! A tar archive that holds images, whose files are read in place and in any order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::compression::Compression;
use crate::error::{Context, fail};
use crate::hashing::{CHUNK, Sparing};
use crate::limits::{Disk, Limits};
use crate::path::{clean, join, split};
use crate::tar::Reader;

const MAX_LINKS: usize = 8;
const LONGEST_NAME: usize = 512;

enum Entry {
    /// Its offset and its length.
    File(u64, u64),
    /// Docker writes one for a layer that an image has twice.
    Link(Vec<u8>),
}

pub struct Archive {
    file: File,
    entries: BTreeMap<Vec<u8>, Entry>,
}

/// The rest of a file from an offset on.
struct Part<'a>(&'a File, u64);

impl Read for Part<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(to, self.1).inspect(|&len| self.1 += len as u64)
    }
}

impl Archive {
    pub fn open(path: &Path, limits: Limits, scratch: &Path, disk: &Disk) -> io::Result<Self> {
        let mut input = BufReader::with_capacity(CHUNK, File::open(path).cannot("read", path)?);
        let compression = Compression::of(&mut input).cannot("read", path)?;
        let mut file = if compression == Compression::None && input.get_ref().metadata()?.is_file()
        {
            input.into_inner()
        } else {
            let copy = tempfile::tempfile_in(scratch).cannot("write to", scratch)?;
            let plain = compression.reader(input).take(limits.size.most.saturating_add(1));
            let len =
                io::copy(&mut BufReader::with_capacity(CHUNK, plain), &mut Sparing(&copy, disk))?;
            limits.size.check(len, "the archive").map(|()| copy)?
        };
        file.rewind()?;
        let (mut archive, mut entries) = (Reader::new(BufReader::new(&file)), BTreeMap::new());
        while let Some(member) = archive.next_member()? {
            let (path, target) = (clean(&member.path), &member.item.target);
            let (offset, len) = archive.skip()?;
            let entry = match member.file_type() {
                _ if path.len() + target.len() > LONGEST_NAME => continue,
                _ if member.is_hard_link => Entry::Link(clean(target)),
                libc::S_IFLNK => Entry::Link(clean(&join(split(&path).0, target))),
                libc::S_IFREG => Entry::File(offset, len),
                _ => continue,
            };
            entries.insert(path, entry);
            limits.entries.check(entries.len() as u64, "the archive")?;
        }
        Ok(Self { file, entries })
    }

    /// With its length.
    pub fn file(&self, name: &str) -> io::Result<(impl Read + use<'_>, u64)> {
        let mut path = &clean(name.as_bytes());
        for _ in 0..MAX_LINKS {
            match self.entries.get(path) {
                Some(&Entry::File(offset, len)) => {
                    return Ok((Part(&self.file, offset).take(len), len));
                }
                Some(Entry::Link(target)) => path = target,
                None => break,
            }
        }
        let has = |name: &str| self.entries.contains_key(name.as_bytes());
        let advice = match name {
            "index.json" if has("manifest.json") => "; write docker-archive: for this one",
            "manifest.json" if has("index.json") => "; write oci-archive: for this one",
            _ => "",
        };
        fail!("the archive has no file {name:?}{advice}")
    }
}
