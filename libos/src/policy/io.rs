//! The calls on an open trusted file with a hash. Its host fd is on the file itself, and holds the
//! offset, but the host never moves its bytes to the guest.

use core::ops::Range;

use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::pin::{Pin, check_limit};
use super::stamp;
use super::table::Stamp;
use crate::abi::Quoted;
use crate::file::Buffers;
use crate::memory::noexec::{CHECKED_COPY, Original};
use crate::prelude::*;
use crate::{notes, vfs};

const SEEK_CUR: u32 = libc::SEEK_CUR as u32;

impl Pin {
    #[cold]
    pub fn read_into(
        &self,
        task: &Task,
        file: &File,
        to: Buffers,
        offset: Option<i64>,
    ) -> Result<usize> {
        let parts = to.after(0)?;
        let len = parts.iter().map(|part| part.iov_len as u64).sum::<u64>().min(self.size);
        // The bytes are taken in one step, since other readers may share the offset.
        let start = match offset {
            Some(offset) => offset as u64,
            None => file.host.seek(len as i64, SEEK_CUR)? - len,
        };
        let (mut done, mut parts, mut room) = (0, parts.iter(), (GuestAddr::NULL, 0));
        let outcome = self.read(task, &file.host, start..start + len, |_, mut bytes| {
            while !bytes.is_empty() {
                if room.1 == 0 {
                    room = parts.next().map(|part| (part.iov_base, part.iov_len)).ok_or(EFAULT)?;
                }
                let piece;
                (piece, bytes) = bytes.split_at(bytes.len().min(room.1));
                pal::guest::write(room.0, piece)?;
                (room, done) = ((room.0 + piece.len(), room.1 - piece.len()), done + piece.len());
            }
            Ok(())
        });
        if offset.is_none() && done as u64 != len {
            file.host.seek(done as i64 - len as i64, SEEK_CUR)?;
        }
        if done == 0 { outcome.map(|()| 0) } else { Ok(done) }
    }

    /// Up to `len` bytes from `offset`.
    pub fn fetch(&self, task: &Task, file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        self.read(task, &file.host, offset..offset + len as u64, |_, bytes| {
            all.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(all)
    }

    /// A file in memory that holds `range` of the content at the same offsets, and ends there.
    #[cold]
    pub fn copy(&self, task: &Task, file: &File, range: Range<u64>) -> Result<HostFd> {
        let (path, end) = (file.host.host_name()?, range.end.min(self.size));
        if end.saturating_sub(range.start) > pal::system::machine::statistics()?.total_memory / 2 {
            tracing::error!(
                "cannot map {}: a checked copy would take more than half of the host's memory; \
                 read it, map it in parts, or list it in sgx.allowed_files",
                Quoted(&path)
            );
            return Err(ENOMEM);
        }
        check_limit(end)?;
        vfs::copy::make(&name_of_copy(file)?, |copy| {
            self.read(task, &file.host, range, |offset, bytes| copy.write_all_at(bytes, offset))?;
            copy.set_len(end as i64)
        })
    }

    /// What to map for `range`. A program or a library is mapped several times by each of many
    /// processes, so it is copied whole, and once.
    #[cold]
    pub fn for_mapping(&self, task: &Task, file: &File, range: Range<u64>) -> Result<Checked> {
        let note = self.note(&format!("{:x}.copy", notes::digest(&name_of_copy(file)?)));
        Ok(match Keeper::copy(task, &note) {
            Some(host) => Checked { host, note: None },
            None if is_program_or_library(&self.fetch(task, file, 0, 18)?) => {
                Checked { host: self.copy(task, file, 0..self.size)?, note: Some(note) }
            }
            None => Checked { host: self.copy(task, file, range)?, note: None },
        })
    }
}

/// A copy that is about to be mapped.
#[derive(Serialize, Deserialize)]
pub(crate) struct Checked {
    pub host: HostFd,
    /// Where others will look for it, if it is new and worth their while.
    note: Option<Vec<u8>>,
}

impl Checked {
    /// Lets other processes use it too. If that fails, they only make their own.
    pub fn share(&self, task: &Task) -> &HostFd {
        if let Some(note) = &self.note {
            let _ = Keeper::keep(task, note, &self.host);
        }
        &self.host
    }
}

fn name_of_copy(file: &File) -> Result<Vec<u8>> {
    Ok(Original::name_copy(CHECKED_COPY, file.host.stat()?.identity(), &file.host.host_name()?))
}

fn is_program_or_library(head: &[u8]) -> bool {
    use object::elf::{ELFMAG, ET_DYN, ET_EXEC};
    let kind = head.get(16..).and_then(|bytes| u16::read_from_bytes(bytes).ok());
    head.starts_with(&ELFMAG) && [Some(ET_EXEC.0), Some(ET_DYN.0)].contains(&kind)
}

/// Where a copy is open, until that process ends or executes a program.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Keeper {
    process: HostPid,
    fd: i32,
    stamp: Stamp,
}

impl Keeper {
    fn keep(task: &Task, note: &[u8], copy: &HostFd) -> Result<()> {
        let (kept, stamp) = (copy.reopen_own(libc::O_PATH)?, stamp(&copy.stat()?));
        let this = Self { process: pal::process::host_pid(), fd: kept.number(), stamp };
        notes::write(task, note, this.as_bytes()).map(|()| core::mem::forget(kept))
    }

    fn copy(task: &Task, note: &[u8]) -> Option<HostFd> {
        let this = Self::read_from_bytes(&notes::read(task, note).ok()?).ok()?;
        let keeper = HostTask::process(this.process);
        let found = Source::Fd(keeper, this.fd).open(libc::O_PATH).ok()?;
        (stamp(&found.stat().ok()?) == this.stamp).then(|| found.reopen_own(libc::O_RDONLY).ok())?
    }
}
