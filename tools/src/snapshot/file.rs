//! A snapshot's file: a header, the pages, and the sections. docs/snapshots.md has the layout.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use sedge_libos::snapshot::wire::{FIRST_PAGE, STATE_VERSION};
use sedge_manifest::path::quote;

use crate::output::{Outcome, cannot};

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
    checksum: u64,
}

/// A snapshot whose header, length and all sections but the pages are sound.
pub struct Snapshot {
    pub file: File,
    path: PathBuf,
    pub state_version: u64,
    pub fd_ceiling: u64,
    extents: [Extent; 4],
}

fn checksum(bytes: &[u8]) -> u64 {
    crc32fast::hash(bytes).into()
}

impl Snapshot {
    pub fn open(path: &Path) -> Outcome<Self> {
        let refuse = |reason: &str| Err(format!("{} {reason}", quote(path)).into());
        let failed = |error| cannot("read", path, &error);
        let (file, mut header) = (File::open(path).map_err(failed)?, Vec::new());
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

    pub fn verify(&self, section: Section) -> Outcome<()> {
        let (Extent { offset, len, checksum }, mut sum) =
            (self.extent(section), crc32fast::Hasher::new());
        let mut buffer = vec![0; len.min(1 << 17) as usize];
        for done in (0..len).step_by(1 << 17) {
            let piece = &mut buffer[..(len - done).min(1 << 17) as usize];
            self.file
                .read_exact_at(piece, offset + done)
                .map_err(|error| cannot("read", &self.path, &error))?;
            sum.update(piece);
        }
        if u64::from(sum.finalize()) == checksum {
            return Ok(());
        }
        let name = ["pages", "manifest", "list of contents", "state"][section as usize];
        Err(format!("{} is damaged in its {name}", quote(&self.path)).into())
    }

    pub fn read(&self, section: Section) -> Outcome<Vec<u8>> {
        let Extent { offset, len, .. } = self.extent(section);
        let mut bytes = vec![0; len as usize];
        self.file
            .read_exact_at(&mut bytes, offset)
            .map_err(|error| cannot("read", &self.path, &error))?;
        Ok(bytes)
    }
}

/// A snapshot that is being written. Until it is committed, the file that it replaces stays whole.
pub struct Draft {
    file: File,
    path: PathBuf,
    /// Its name on the way to `path`. Where the file system allows, it has none until then.
    passage: PathBuf,
    is_named: bool,
    pages: crc32fast::Hasher,
}

impl Draft {
    pub fn create(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        if path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
            return Err(io::Error::other("it exists, and is not a regular file"));
        }
        let directory = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
        let passage = directory.join(format!(".sedge-snapshot-{}.tmp", std::process::id()));
        let options = OpenOptions::new().write(true).mode(0o600).clone();
        let (mut file, is_named) =
            match options.clone().custom_flags(libc::O_TMPFILE).open(directory) {
                Ok(file) => (file, false),
                Err(_) => (options.clone().create_new(true).open(&passage)?, true),
            };
        file.set_permissions(PermissionsExt::from_mode(0o600))?;
        file.seek(SeekFrom::Start(FIRST_PAGE))?;
        Ok(Self { file, path, passage, is_named, pages: crc32fast::Hasher::new() })
    }

    pub fn add_pages(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.pages.update(bytes);
        self.file.write_all(bytes)
    }

    /// Adds the sections that follow the pages, and the header.
    pub fn finish(&mut self, fd_ceiling: u32, sections: [&[u8]; 3]) -> io::Result<()> {
        let mut end = self.file.stream_position()?;
        let mut words =
            vec![u64::from_le_bytes(MAGIC), VERSION, STATE_VERSION.into(), fd_ceiling.into()];
        words.extend([FIRST_PAGE, end - FIRST_PAGE, self.pages.clone().finalize().into()]);
        for section in sections {
            self.file.write_all(section)?;
            words.extend([end, section.len() as u64, checksum(section)]);
            end += section.len() as u64;
        }
        let mut header: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        header.extend(checksum(&header).to_le_bytes());
        self.file.write_all_at(&header, 0)
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.file.sync_all()?;
        if !self.is_named {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            rustix::fs::linkat(CWD, own, CWD, &self.passage, AtFlags::SYMLINK_FOLLOW)?;
            self.is_named = true;
        }
        fs::rename(&self.passage, &self.path)?;
        self.is_named = false;
        // A directory that cannot be read cannot be flushed, and the host does that in its own time.
        self.path
            .parent()
            .and_then(|directory| File::open(directory).ok())
            .map_or(Ok(()), |directory| directory.sync_all())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.is_named {
            let _ = fs::remove_file(&self.passage);
        }
    }
}
