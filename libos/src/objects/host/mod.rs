//! Files that the host's own object stands for, wholly or nearly.

pub(crate) mod device;
mod fd_fields;
pub(crate) mod io;
pub(crate) mod ioctl;
pub(crate) mod owner;
pub(crate) mod size_limit;
pub(crate) mod terminal;
pub(crate) mod timeouts;

use sedge_pal::file::path::OpenHow;
use sedge_pal::file::transfer::Flush;
use sedge_pal::guest::{Sink, Source};
use serde::de::DeserializeOwned;

use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::state::Outcome;
use crate::process::Task;
use crate::vfs::saver::Saving;
use crate::vfs::{Appearance, Executable, File, FileOperations, Mapper, Operation, Transfer};

/// A short way to implement [`FileOperations`] for a kind whose host fd is the file itself. The host
/// then judges every operation, and refuses what its object cannot do.
#[allow(unused_variables, reason = "the names say what an implementation is given")]
pub(crate) trait HostObject:
    Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
    const NAME: &str;
    /// False for a kind that has a `read` or a `write` of its own.
    const IS_PLAIN: bool = true;

    /// See [`FileOperations::recognize`]. A snapshot and a socket rely on it.
    fn recognize(host: &Appearance<'_>) -> Option<Self>;

    /// See [`FileOperations::saving`].
    fn saving() -> Saving {
        Saving::Refused
    }

    fn read(&self, task: &Task, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        io::read(task, &file.host, to, how)
    }

    fn write(&self, task: &Task, file: &File, from: Buffers, how: Transfer) -> Result<usize> {
        io::write(task, &file.host, from, how)
    }

    fn ioctl(&self, task: &Task, file: &Arc<File>, code: u32, argument: u64) -> Result<u64> {
        ioctl::request(task, file, code, argument)
    }

    fn mmap(&self, task: &Task, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        (mapper.map)(&file.host)
    }

    /// See [`FileOperations::reopen`].
    fn reopen(&self, file: &File, how: OpenHow) -> Result<Option<File>> {
        Ok(None)
    }
}

/// What a path on the host leads to, and any host fd that no other kind recognizes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HostFile;

impl HostObject for HostFile {
    const NAME: &str = "host file";

    fn recognize(_: &Appearance<'_>) -> Option<Self> {
        None
    }
}

impl<K: HostObject> FileOperations for K {
    fn name() -> &'static str {
        K::NAME
    }

    fn is_plain() -> bool {
        K::IS_PLAIN
    }

    fn recognize(host: &Appearance<'_>) -> Option<Self> {
        <K as HostObject>::recognize(host)
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(None)
    }

    fn saving() -> Saving {
        <K as HostObject>::saving()
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        HostObject::read(self, Task::of(caller), file, to, how)
    }

    fn write(
        &self,
        caller: &dyn Caller,
        file: &File,
        from: Buffers,
        how: Transfer,
    ) -> Result<usize> {
        HostObject::write(self, Task::of(caller), file, from, how)
    }

    fn seek(&self, _: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        file.host.seek(offset, whence.0)
    }

    fn truncate(&self, _: &dyn Caller, file: &File, len: i64) -> Result<()> {
        file.host.set_len(len)
    }

    fn sync(&self, _: &dyn Caller, file: &File, what: Flush) -> Result<()> {
        file.host.flush(what)
    }

    fn mmap(&self, caller: &dyn Caller, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        HostObject::mmap(self, Task::of(caller), file, mapper)
    }

    fn ioctl(
        &self,
        caller: &dyn Caller,
        file: &Arc<File>,
        code: u32,
        argument: u64,
    ) -> Result<u64> {
        HostObject::ioctl(self, Task::of(caller), file, code, argument)
    }

    fn delegate(&self, _: &File, _: Operation) -> Result<()> {
        Ok(())
    }

    fn read_bytes(&self, _: &dyn Caller, file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
        read_bytes(&file.host, offset, len)
    }

    fn write_bytes(&self, caller: &dyn Caller, file: &File, bytes: &[u8]) -> Result<usize> {
        match bytes {
            [] => Ok(0),
            _ => Task::of(caller).block(|| file.host.write(Source::own(bytes))),
        }
    }

    fn executable(&self, caller: &dyn Caller, file: &File) -> Result<Executable> {
        check_not_written(caller, file).map(|()| Executable::Itself)
    }

    fn reopen(&self, file: &File, how: OpenHow) -> Result<Option<File>> {
        HostObject::reopen(self, file, how)
    }

    fn is_host_object(&self) -> bool {
        true
    }
}

/// Up to `len` bytes from `offset`.
pub(crate) fn read_bytes(host: &HostFd, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    let len = host.read_at(Sink::own(&mut bytes), offset as i64)?;
    bytes.truncate(len);
    Ok(bytes)
}

/// Linux executes no file that is open for writing.
pub(crate) fn check_not_written(caller: &dyn Caller, file: &File) -> Result<()> {
    let is_writable = file.origin.spec(caller.config()).is_some_and(|mount| !mount.read_only);
    if is_writable && file.host.is_being_written() { Err(ETXTBSY) } else { Ok(()) }
}
