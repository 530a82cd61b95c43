//! An open file of a made-up tree. Its host fd is a memfd, which holds the text that was read last.

use core::any::Any;
use core::ops::Range;

use libc::{O_ACCMODE, O_APPEND, O_NONBLOCK, O_PATH, O_SYNC};
use sedge_pal::file::transfer::Flush;
use sedge_pal::guest::Source;

use super::Kernfs;
use super::item::{Content, Item};
use super::window::Window;
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::state::{Outcome, decode, encode, quoted, refuse};
use crate::objects::host;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{File, FileOperations, Location, Mapper, Operation, Transfer, VirtualPath};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KernfsFile {
    at: VirtualPath,
    window: Option<Window>,
}

/// An open file goes missing only when its process has ended.
fn gone(error: Errno) -> Errno {
    if error == ENOENT { ESRCH } else { error }
}

impl KernfsFile {
    pub(super) fn open(at: &VirtualPath, flags: i32, window: Option<Window>) -> Result<File> {
        let kept = flags & (O_ACCMODE | O_PATH | O_APPEND | O_NONBLOCK | O_SYNC);
        let host = pal::fd::memfd(b"kernfs", libc::MFD_CLOEXEC)?.reopen_own(kept)?;
        Ok(File::at(host, at.origin, Self { at: at.clone(), window }))
    }

    fn filesystem(&self) -> Result<&'static Kernfs> {
        (vfs::filesystem_named(&self.at.filesystem)? as &dyn Any).downcast_ref().ok_or(EIO)
    }

    fn item<'a>(&'a self, caller: &'a dyn Caller) -> Result<Item<'a>> {
        self.filesystem()?.item(caller, &self.at).map_err(gone)
    }

    /// Brings the text up to date for a read at `offset`, or else at the file's own. A read that
    /// goes on from an earlier one sees the same text.
    fn refresh(&self, caller: &dyn Caller, file: &File, offset: Option<u64>) -> Result<()> {
        if !file.is_readable()? {
            return Err(EBADF);
        } else if self.at.is_directory() {
            return Err(EISDIR);
        }
        let offset = offset.map_or_else(|| file.host.seek(0, libc::SEEK_CUR as u32), Ok)?;
        if offset != 0 && file.host.stat()?.size != 0 {
            return Ok(());
        }
        let Content::Text(read) = self.item(caller)?.content else { return Err(EINVAL) };
        let (text, writable) = (read().map_err(gone)?, file.host.reopen_own(libc::O_WRONLY)?);
        if writable.write_at(Source::own(&text), 0)? < text.len() {
            return Err(ENOMEM);
        }
        writable.set_len(text.len() as i64)
    }

    fn refresh_for_splice(&self, caller: &dyn Caller, file: &File, offset: u64) -> Result<()> {
        self.refresh(caller, file, Some(offset))
            .map_err(|error| if error == EISDIR { EINVAL } else { error })
    }
}

impl FileOperations for KernfsFile {
    fn name() -> &'static str {
        "kernfs"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        if self.window.is_some() {
            return refuse(format_args!("{} cannot be saved", quoted(&self.at.path)));
        }
        Ok(Some(encode(&self.at.save())))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        decode(saved).map(VirtualPath::load).map(|at| Self { at, window: None })
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        how.check(TransferFlags::empty())?;
        let how = Transfer { flags: TransferFlags::empty(), ..how };
        if let Some(window) = &self.window
            && file.is_readable()?
        {
            return window.read(Task::of(caller), to, how);
        }
        self.refresh(caller, file, how.offset.map(|offset| offset as u64))?;
        host::io::read(Task::of(caller), &file.host, to, how)
    }

    fn write(
        &self,
        caller: &dyn Caller,
        file: &File,
        from: Buffers,
        how: Transfer,
    ) -> Result<usize> {
        const LONGEST: usize = 64 << 10;
        if !file.is_writable()? {
            return Err(EBADF);
        }
        how.check(TransferFlags::empty())?;
        if let Some(window) = &self.window {
            return window.write(Task::of(caller), from, how.offset);
        }
        let bytes = from.gather(LONGEST)?;
        self.item(caller)?.writer.ok_or(EINVAL)?(&bytes).map_err(gone)
    }

    fn seek(&self, _: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        match &self.window {
            Some(window) => window.seek(offset, whence),
            None => file.host.seek(offset, whence.0),
        }
    }

    fn size(&self, caller: &dyn Caller, _: &File) -> Result<Option<i64>> {
        Ok((!self.at.is_directory()).then(|| self.item(caller).map_or(0, |item| item.size)))
    }

    /// As on Linux, a file that is made up at each read has no length to set.
    fn truncate(&self, _: &dyn Caller, file: &File, _: i64) -> Result<()> {
        if file.is_writable()? {
            Ok(())
        } else {
            Err(file.refusal(EINVAL, "file is not open for writing"))
        }
    }

    fn sync(&self, _: &dyn Caller, file: &File, what: Flush) -> Result<()> {
        if self.filesystem()?.is_proc {
            Err(file.refusal(EINVAL, "file has nothing to sync"))
        } else {
            file.host.flush(what)
        }
    }

    fn mmap(&self, caller: &dyn Caller, file: &File, _: &Mapper<'_>) -> Result<u64> {
        let error = self.item(caller).map_or(ENODEV, |item| item.mmap_error);
        Err(file.refusal(error, "file cannot be mapped"))
    }

    fn ioctl(
        &self,
        caller: &dyn Caller,
        file: &Arc<File>,
        code: u32,
        argument: u64,
    ) -> Result<u64> {
        match self.item(caller).ok().and_then(|item| item.ioctl) {
            Some(ioctl) if !file.is_path()? => ioctl(code, argument),
            _ => Err(file.refusal(ENOTTY, "file takes no requests")),
        }
    }

    fn delegate(&self, file: &File, operation: Operation) -> Result<()> {
        match operation {
            Operation::Copy if self.at.is_directory() => Err(EISDIR),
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
        self.refresh_for_splice(caller, file, offset)?;
        host::read_bytes(&file.host, offset, len)
    }

    fn stage(&self, caller: &dyn Caller, file: &File, range: Range<u64>) -> Result<HostFd> {
        self.refresh_for_splice(caller, file, range.start)?;
        file.host.reopen_own(libc::O_RDONLY)
    }

    fn location(&self) -> Location<'_> {
        Location::Virtual(&self.at)
    }
}
