//! The calls on an open trusted file with a hash. Its host fd is on the file itself, and holds the
//! offset, but the host never moves its bytes to the guest.

use core::ops::Range;

use sedge_pal::file::path::OpenHow;
use sedge_pal::file::transfer::Flush;
use zerocopy::FromBytes;

use super::pin::Pin;
use crate::base::abi::{Buffers, Quoted, TransferFlags, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode};
use crate::base::text::digest;
use crate::memory::copies::{CHECKED_COPY, Original};
use crate::objects::host;
use crate::process::Task;
use crate::vfs;
use crate::vfs::copy::{MemoryCopy, check_limit};
use crate::vfs::{Executable, File, FileOperations, Mapper, Operation, Transfer};

const SEEK_CUR: u32 = libc::SEEK_CUR as u32;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TrustedFile(pub(super) Pin);

impl FileOperations for TrustedFile {
    fn name() -> &'static str {
        "trusted"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(Some(encode(&schema::TrustedFile { hash: self.0.hash, size: self.0.size })))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        decode(saved).map(|schema::TrustedFile { hash, size }| Self(Pin::new(hash, size)))
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        self.0.read_into(Task::of(caller), file, to, how.check(TransferFlags::RWF_NOWAIT)?.offset)
    }

    fn write(&self, _: &dyn Caller, _: &File, _: Buffers, _: Transfer) -> Result<usize> {
        Err(EBADF)
    }

    fn seek(&self, caller: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        file.seek_by_size(caller, offset, whence)
    }

    fn size(&self, _: &dyn Caller, _: &File) -> Result<Option<i64>> {
        Ok(Some(self.0.size as i64))
    }

    fn sync(&self, _: &dyn Caller, file: &File, what: Flush) -> Result<()> {
        file.host.flush(what)
    }

    fn mmap(&self, caller: &dyn Caller, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        let task = Task::of(caller);
        (mapper.map)(self.0.for_mapping(task, file, mapper.range()?)?.share(task.rundir()))
    }

    fn ioctl(
        &self,
        caller: &dyn Caller,
        file: &Arc<File>,
        code: u32,
        argument: u64,
    ) -> Result<u64> {
        host::ioctl::request(Task::of(caller), file, code, argument)
    }

    fn delegate(&self, file: &File, operation: Operation) -> Result<()> {
        operation.refuse_as_regular(file)
    }

    fn read_bytes(
        &self,
        caller: &dyn Caller,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        self.0.fetch(Task::of(caller), file, offset, len)
    }

    fn stage(&self, caller: &dyn Caller, file: &File, range: Range<u64>) -> Result<HostFd> {
        self.0.copy(Task::of(caller), file, range)
    }

    fn executable(&self, caller: &dyn Caller, file: &File) -> Result<Executable> {
        host::check_not_written(caller, file)?;
        self.0.for_mapping(Task::of(caller), file, 0..self.0.size).map(Executable::Copy)
    }

    fn reopen(&self, _: &File, _: OpenHow) -> Result<Option<File>> {
        Ok(None)
    }

    fn is_host_object(&self) -> bool {
        true
    }
}

impl Pin {
    #[cold]
    fn read_into(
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
    fn fetch(&self, task: &Task, file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
        let mut all = Vec::new();
        self.read(task, &file.host, offset..offset + len as u64, |_, bytes| {
            all.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(all)
    }

    /// A file in memory that holds `range` of the content at the same offsets, and ends there.
    #[cold]
    fn copy(&self, task: &Task, file: &File, range: Range<u64>) -> Result<HostFd> {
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
    fn for_mapping(&self, task: &Task, file: &File, range: Range<u64>) -> Result<MemoryCopy> {
        let note = self.note(&format!("{:x}.copy", digest(&name_of_copy(file)?)));
        Ok(match MemoryCopy::find(task.rundir(), &note) {
            Some(found) => found,
            None if is_program_or_library(&self.fetch(task, file, 0, 18)?) => {
                MemoryCopy { host: self.copy(task, file, 0..self.size)?, shared_as: Some(note) }
            }
            None => MemoryCopy { host: self.copy(task, file, range)?, shared_as: None },
        })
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
