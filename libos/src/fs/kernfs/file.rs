//! An open file of a made-up tree. Its host fd is a memfd, which holds the text that was read last.
//! epoll refuses a memfd, so a file that it is to accept has another host fd, and the memfd besides.

use core::any::Any;
use core::ops::Range;

use libc::{O_ACCMODE, O_APPEND, O_NONBLOCK, O_PATH, O_SYNC};
use sedge_pal::file::transfer::Flush;
use sedge_pal::guest::Source;

use super::Kernfs;
use super::held::Held;
use super::item::{ALWAYS_READY, Content, Item};
use super::watch::Witness;
use super::window::Window;
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode, quoted, refuse};
use crate::objects::host;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{File, FileOperations, Location, Mapper, Operation, Transfer, VirtualPath};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KernfsFile {
    at: VirtualPath,
    window: Option<Window>,
    /// The memfd, if that is not the host fd.
    text: Option<Held>,
    /// See [`Item::is_constant`].
    is_constant: bool,
    witness: Witness,
}

/// An open file goes missing only when its process has ended.
fn gone(error: Errno) -> Errno {
    if error == ENOENT { ESRCH } else { error }
}

fn new_text() -> Result<HostFd> {
    pal::fd::memfd(b"kernfs", libc::MFD_CLOEXEC)
}

fn replace_text(memfd: &HostFd, text: &[u8]) -> Result<()> {
    if memfd.write_at(Source::own(text), 0)? < text.len() {
        return Err(ENOMEM);
    }
    memfd.set_len(text.len() as i64)
}

impl KernfsFile {
    pub(super) fn open(task: &Task, at: &VirtualPath, flags: i32, item: Item<'_>) -> Result<File> {
        let kept = flags & (O_ACCMODE | O_PATH | O_APPEND | O_NONBLOCK | O_SYNC);
        let memfd = new_text()?;
        let window = match item.content {
            Content::Window(open) if flags & O_PATH == 0 => Some(open()?),
            Content::Text(read) if item.is_constant => {
                replace_text(&memfd, &read()?).map(|()| None)?
            }
            _ => None,
        };
        let polled = item.polls_as.filter(|_| flags & (O_ACCMODE | O_PATH) == libc::O_RDONLY);
        let (host, text) = match polled.map(|it| it.open(kept).or_else(|_| ALWAYS_READY.open(kept)))
        {
            Some(Ok(host)) => (host, Some(Held::new(memfd))),
            _ => (memfd.reopen_own(kept)?, None),
        };
        let witness = Witness::open(task, at, flags);
        Ok(File::at(
            host,
            at.origin,
            Self { at: at.clone(), window, text, is_constant: item.is_constant, witness },
        ))
    }

    /// The memfd, if that is not the host fd.
    fn separate_text(&self) -> Result<Option<Arc<HostFd>>> {
        let or_new = |text: &Held| text.get().cloned().map_or_else(|| new_text().map(Arc::new), Ok);
        self.text.as_ref().map(or_new).transpose()
    }

    /// What holds its locks, if its host fd is on a file that others have too.
    fn own_inode(&self) -> Option<&HostFd> {
        self.text.as_ref()?.get().map(|text| &**text)
    }

    fn filesystem(&self) -> Result<&'static Kernfs> {
        (vfs::filesystem_named(&self.at.filesystem)? as &dyn Any).downcast_ref().ok_or(EIO)
    }

    fn item<'a>(&'a self, caller: &'a dyn Caller) -> Result<Item<'a>> {
        self.filesystem()?.item(caller, &self.at).map_err(gone)
    }

    /// Brings the text up to date for a read at `offset`, or else at the file's own. A read that
    /// goes on from an earlier one sees the same text. `work` is given the memfd and the offset.
    fn with_text<T>(
        &self,
        caller: &dyn Caller,
        file: &File,
        offset: Option<u64>,
        work: impl FnOnce(&HostFd, u64) -> Result<T>,
    ) -> Result<T> {
        if !file.is_readable()? {
            return Err(EBADF);
        } else if self.at.is_directory() {
            return Err(EISDIR);
        }
        let offset = offset.map_or_else(|| file.host.seek(0, libc::SEEK_CUR as u32), Ok)?;
        let separate = self.separate_text()?;
        let memfd = separate.as_deref().unwrap_or(&file.host);
        if offset == 0 && !self.is_constant || memfd.stat()?.size == 0 {
            let Content::Text(read) = self.item(caller)?.content else { return Err(EINVAL) };
            let text = read().map_err(gone)?;
            match separate {
                Some(_) => replace_text(memfd, &text),
                None => replace_text(&memfd.reopen_own(libc::O_WRONLY)?, &text),
            }?;
        }
        work(memfd, offset)
    }
}

fn for_splice(error: Errno) -> Errno {
    if error == EISDIR { EINVAL } else { error }
}

impl FileOperations for KernfsFile {
    fn name() -> &'static str {
        "kernfs"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        if self.window.is_some() {
            return refuse(format_args!("{} cannot be saved", quoted(&self.at.path)));
        }
        Ok(Some(match self.separate_text()? {
            Some(text) => encode(&(self.at.save(), text.read_all()?)),
            None => encode(&self.at.save()),
        }))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        let (at, text) = match decode::<(schema::VirtualPath, Vec<u8>)>(saved) {
            Ok((at, bytes)) => {
                let text = new_text()?;
                replace_text(&text, &bytes)?;
                (at, Some(Held::new(text)))
            }
            Err(_) => (decode(saved)?, None),
        };
        Ok(Self {
            at: VirtualPath::load(at),
            window: None,
            text,
            is_constant: false,
            witness: Witness::default(),
        })
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        how.check(TransferFlags::empty())?;
        let (task, how) = (Task::of(caller), Transfer { flags: TransferFlags::empty(), ..how });
        let from_text = |memfd: &HostFd, offset: u64| {
            if self.text.is_none() || how.offset.is_some() {
                return host::io::read(task, memfd, to, how);
            }
            let len =
                host::io::read(task, memfd, to, Transfer { offset: Some(offset as i64), ..how })?;
            if len > 0 {
                file.host.seek(offset as i64 + len as i64, libc::SEEK_SET as u32)?;
            }
            Ok(len)
        };
        match &self.window {
            Some(window) if file.is_readable()? => window.read(task, to, how),
            _ => self.with_text(caller, file, how.offset.map(|offset| offset as u64), from_text),
        }
        .inspect(|&len| self.witness.note_read(len))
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
        match &self.window {
            Some(window) => window.write(Task::of(caller), from, how.offset),
            None => self.item(caller)?.writer.ok_or(EINVAL)?(&from.gather(LONGEST)?).map_err(gone),
        }
        .inspect(|&len| self.witness.note_write(len))
    }

    fn seek(&self, caller: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        let is_sequence = || self.item(caller).map_or(!self.at.is_directory(), |it| it.is_sequence);
        match (&self.window, whence) {
            (Some(window), _) => window.seek(offset, whence),
            (_, Whence::SEEK_SET | Whence::SEEK_CUR) => file.host.seek(offset, whence.0),
            _ if is_sequence() => Err(file.refusal(EINVAL, "file has no end to seek to")),
            _ => file.seek_by_size(caller, offset, whence),
        }
    }

    fn locked_file(&self, _: &dyn Caller, _: &File) -> Result<Option<&HostFd>> {
        Ok(self.own_inode())
    }

    fn flock(&self, caller: &dyn Caller, _: &File, operation: u32) -> Option<Result<()>> {
        self.own_inode().map(|text| Task::of(caller).block(|| text.lock_whole(operation)))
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
        let read = |memfd: &HostFd, offset| host::read_bytes(memfd, offset, len);
        self.with_text(caller, file, Some(offset), read).map_err(for_splice)
    }

    fn stage(&self, caller: &dyn Caller, file: &File, range: Range<u64>) -> Result<HostFd> {
        let reopen = |memfd: &HostFd, _| memfd.reopen_own(libc::O_RDONLY);
        self.with_text(caller, file, Some(range.start), reopen).map_err(for_splice)
    }

    fn location(&self) -> Location<'_> {
        Location::Virtual(&self.at)
    }
}
