//! The two kinds of file behind an open encrypted file.

use core::ops::Range;

use sedge_pal::file::transfer::Flush;

use super::EncryptedState;
use super::{Ciphertext, EncryptedFile, io, mapping, sync};
use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::base::state::{Outcome, refuse};
use crate::process::Task;
use crate::vfs::{Executable, File, FileOperations, Location, Mapper, Operation, Transfer};

impl FileOperations for Ciphertext {
    fn name() -> &'static str {
        "ciphertext"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        refuse("an encrypted file cannot be saved")
    }
}

impl FileOperations for EncryptedFile {
    fn name() -> &'static str {
        "encrypted file"
    }

    /// A checkpoint gives every host fd one owner.
    fn duplicate(&self) -> Result<Self> {
        Ok(Self(Arc::new(self.0.duplicate()?)))
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        self.0.operations().save()
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        io::read(Task::of(caller), file, to, how)
    }

    fn write(
        &self,
        caller: &dyn Caller,
        file: &File,
        from: Buffers,
        how: Transfer,
    ) -> Result<usize> {
        io::write(Task::of(caller), file, from, how)
    }

    fn seek(&self, caller: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        file.seek_by_size(caller, offset, whence)
    }

    fn size(&self, caller: &dyn Caller, file: &File) -> Result<Option<i64>> {
        io::end(Task::of(caller), file).map(Some)
    }

    fn truncate(&self, caller: &dyn Caller, file: &File, len: i64) -> Result<()> {
        io::resize(Task::of(caller), file, len)
    }

    fn sync(&self, caller: &dyn Caller, _: &File, what: Flush) -> Result<()> {
        sync::flush(Task::of(caller), &self.0, what)
    }

    fn mmap(&self, caller: &dyn Caller, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        mapping::map(Task::of(caller), file, mapper)
    }

    fn delegate(&self, file: &File, operation: Operation) -> Result<()> {
        let refuse = |error| Err(unsupported(format_args!("call on an encrypted file"), error));
        match operation {
            Operation::Allocate | Operation::CacheStat => refuse(EOPNOTSUPP),
            Operation::SyncRange => refuse(ENOSYS),
            _ => operation.refuse_as_regular(file),
        }
    }

    fn read_bytes(
        &self,
        caller: &dyn Caller,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        io::fetch(Task::of(caller), file, offset, len)
    }

    fn write_bytes(&self, caller: &dyn Caller, file: &File, bytes: &[u8]) -> Result<usize> {
        match bytes {
            [] => Ok(0),
            _ => io::store(Task::of(caller), file, bytes).map(|()| bytes.len()),
        }
    }

    fn stage(&self, caller: &dyn Caller, _: &File, range: Range<u64>) -> Result<HostFd> {
        mapping::private_copy(Task::of(caller), &self.0, range)
    }

    fn executable(&self, caller: &dyn Caller, _: &File) -> Result<Executable> {
        mapping::copy_for_execution(Task::of(caller), &self.0).map(Executable::Replaced)
    }

    fn flush(&self, caller: &dyn Caller, _: &File) -> Result<()> {
        sync::let_go(Task::of(caller), &self.0)
    }

    fn location(&self) -> Location<'_> {
        Location::Behind(&self.0)
    }

    /// The process now has something to store when it ends.
    fn received(&self, caller: &dyn Caller, _: &Arc<File>) {
        Task::of(caller).subsystem::<EncryptedState>();
    }
}
