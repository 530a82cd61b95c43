//! A snapshot's file: a header, the pages, and the sections. docs/snapshots.md has the layout.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use sedge_libos::snapshot::wire::STATE_VERSION;
use sedge_manifest::path::quote;

use super::launch::Launch;
use crate::error::{Error, Result, cannot};

const MAGIC: [u8; 8] = *b"SEDGSNAP";
pub const VERSION: u64 = 1;
/// The magic, three numbers, three for each section, and a checksum of all those.
const WORDS: usize = 4 + 3 * 4 + 1;

/// In the order of the file.
#[derive(Clone, Copy)]
pub enum Section {
    Pages,
    Launch,
    Contents,
    State,
}

#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
    pub checksum: u64,
}

/// A snapshot whose header, length and all sections but the pages are sound.
pub struct Snapshot {
    pub file: File,
    pub path: PathBuf,
    pub state_version: u64,
    pub fd_ceiling: u64,
    extents: [Extent; 4],
}

pub fn checksum(bytes: &[u8]) -> u64 {
    crc32fast::hash(bytes).into()
}

pub fn header(fd_ceiling: u32, extents: &[Extent]) -> Vec<u8> {
    let first = [u64::from_le_bytes(MAGIC), VERSION, STATE_VERSION.into(), fd_ceiling.into()];
    let rest = extents.iter().flat_map(|extent| [extent.offset, extent.len, extent.checksum]);
    let mut header: Vec<u8> = first.into_iter().chain(rest).flat_map(u64::to_le_bytes).collect();
    header.extend(checksum(&header).to_le_bytes());
    header
}

impl Snapshot {
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |reason: &str| Err(Error::SnapshotFile(format!("{} {reason}", quote(path))));
        let failed = |error| cannot("read", path, error);
        let (file, mut header) = (File::open(path).map_err(failed)?, Vec::new());
        // The time of access is to show what others do. Only the file's owner may ask for that.
        let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NOATIME);
        (&file).take(8 * WORDS as u64).read_to_end(&mut header).map_err(failed)?;
        let words: Vec<_> =
            header.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        match words[..] {
            _ if !header.starts_with(&MAGIC) => return refuse("is not a snapshot"),
            [_, version, ..] if version != VERSION => {
                return refuse(&format!(
                    "has format version {version}, and this Sedge reads version {VERSION}"
                ));
            }
            _ if words.len() < WORDS => return refuse("is truncated inside its header"),
            _ if words[WORDS - 1] != checksum(&header[..8 * (WORDS - 1)]) => {
                return refuse("is damaged in its header");
            }
            _ => {}
        }
        let extent = |at: usize| Extent {
            offset: words[4 + 3 * at],
            len: words[5 + 3 * at],
            checksum: words[6 + 3 * at],
        };
        let extents: [Extent; 4] = std::array::from_fn(extent);
        let whole = extents.iter().map(|extent| extent.offset.saturating_add(extent.len)).max();
        let (whole, len) = (whole.unwrap_or(0), file.metadata().map_err(failed)?.len());
        if len != whole {
            let how = if len < whole { "truncated" } else { "damaged" };
            return refuse(&format!("is {how}: it has {len} bytes, and should have {whole}"));
        }
        let this = Self {
            file,
            path: path.into(),
            state_version: words[2],
            fd_ceiling: words[3],
            extents,
        };
        [Section::Launch, Section::Contents, Section::State]
            .into_iter()
            .try_for_each(|section| this.verify(section))?;
        Ok(this)
    }

    pub fn extent(&self, section: Section) -> Extent {
        self.extents[section as usize]
    }

    pub fn verify(&self, section: Section) -> Result<()> {
        let (Extent { offset, len, checksum }, mut sum) =
            (self.extent(section), crc32fast::Hasher::new());
        let mut buffer = vec![0; len.min(1 << 17) as usize];
        for done in (0..len).step_by(1 << 17) {
            let piece = &mut buffer[..(len - done).min(1 << 17) as usize];
            self.file
                .read_exact_at(piece, offset + done)
                .map_err(|error| cannot("read", &self.path, error))?;
            sum.update(piece);
        }
        if u64::from(sum.finalize()) == checksum {
            return Ok(());
        }
        let name = ["pages", "manifest", "list of contents", "state"][section as usize];
        Err(Error::SnapshotFile(format!("{} is damaged in its {name}", quote(&self.path))))
    }

    /// `M` is the form in which the manifest is wanted.
    pub fn launch<M: serde::de::DeserializeOwned>(&self) -> Result<Launch<M>> {
        serde_json::from_slice(&self.read(Section::Launch)?)
            .map_err(|error| cannot("read the manifest in", &self.path, error.into()))
    }

    pub fn read(&self, section: Section) -> Result<Vec<u8>> {
        let Extent { offset, len, .. } = self.extent(section);
        let mut bytes = vec![0; len as usize];
        self.file
            .read_exact_at(&mut bytes, offset)
            .map_err(|error| cannot("read", &self.path, error))?;
        Ok(bytes)
    }
}
