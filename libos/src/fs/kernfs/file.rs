//! An open file of a made-up tree. Its host fd is on a stand-in, and holds the offset and the status
//! flags. The text that was read last stays in the process, and a child gets a copy.

use core::any::Any;
use core::ops::Range;

use libc::{O_ACCMODE, O_APPEND, O_NONBLOCK, O_PATH, O_SYNC};
use once_cell::race::OnceBox;
use sedge_pal::file::transfer::Flush;
use serde::{Deserializer, Serializer};

use super::Kernfs;
use super::held::Held;
use super::item::{ALWAYS_READY, Content, Item};
use super::part::{Part, SavedPart};
use super::watch::Witness;
use super::window::Window;
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode, quoted, refuse};
use crate::process::Task;
use crate::vfs;
use crate::vfs::{File, FileOperations, Location, Mapper, Operation, Transfer, VirtualPath};

/// An empty file in the instance's directory, which epoll refuses.
const STAND_IN: &[u8] = b"kernfs";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KernfsFile {
    at: VirtualPath,
    window: Option<Window>,
    /// All fds on the open file have the same.
    buffer: Arc<Buffer>,
    /// See [`Item::is_constant`].
    is_constant: bool,
    /// Whether it is known to be open for reading. Otherwise the host is asked.
    is_readable: bool,
    witness: Witness,
}

#[derive(Default, Serialize, Deserialize)]
enum Text {
    #[default]
    Unread,
    Read(#[serde(with = "serde_bytes")] Vec<u8>),
    Part(Part),
    /// In a snapshot of state version 1, the host fd is on a file that holds it.
    OnHost,
}

#[derive(Default)]
struct Buffer {
    /// Its lock also keeps the offset between two threads that read.
    text: Mutex<Text>,
    /// What holds the file's locks, from the first one on, since others have the same stand-in.
    locked: OnceBox<Arc<HostFd>>,
}

impl Buffer {
    fn holding(text: Text) -> Arc<Self> {
        Arc::new(Self { text: Mutex::new(text), ..Self::default() })
    }
}

impl Serialize for Buffer {
    fn serialize<S: Serializer>(&self, to: S) -> core::result::Result<S::Ok, S::Error> {
        /// A longer text is made again, since it would not fit in a message to another process.
        const LONGEST: usize = 4096;
        let text = self.text.lock();
        let is_long = matches!(&*text, Text::Read(bytes) | Text::Part(Part { bytes, .. }) if bytes.len() > LONGEST);
        (if is_long { &Text::Unread } else { &*text }, Held::of(self.locked.get())).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Buffer {
    fn deserialize<D: Deserializer<'de>>(from: D) -> core::result::Result<Self, D::Error> {
        let (text, held): (_, Held) = Deserialize::deserialize(from)?;
        let locked =
            held.get().map_or_else(OnceBox::new, |it| OnceBox::with_value(it.clone().into()));
        Ok(Self { text: Mutex::new(text), locked })
    }
}

pub(crate) fn keeps_note(name: &[u8]) -> bool {
    name == STAND_IN
}

/// An open file goes missing only when its process has ended.
fn gone(error: Errno) -> Errno {
    if error == ENOENT { ESRCH } else { error }
}

/// A file in memory with these bytes at this offset, open for this access.
fn host_file(text: &[u8], offset: u64, access: i32) -> Result<HostFd> {
    let memfd = pal::fd::memfd(b"kernfs", libc::MFD_CLOEXEC)?;
    memfd.write_all_at(text, offset).and_then(|()| memfd.reopen_own(access))
}

impl KernfsFile {
    pub(super) fn open(task: &Task, at: &VirtualPath, flags: i32, item: Item<'_>) -> Result<File> {
        let kept = flags & (O_ACCMODE | O_PATH | O_APPEND | O_NONBLOCK | O_SYNC);
        let (window, text) = match item.content {
            Content::Window(open) if flags & O_PATH == 0 => (Some(open()?), Text::Unread),
            Content::Text(read) if item.is_constant => (None, Text::Read(read()?)),
            _ => (None, Text::Unread),
        };
        let is_readable = flags & (O_ACCMODE | O_PATH) == libc::O_RDONLY;
        let polled = item.polls_as.filter(|_| is_readable);
        let host = match polled.map(|it| it.open(kept).or_else(|_| ALWAYS_READY.open(kept))) {
            Some(Ok(host)) => host,
            _ => task.rundir().open_or_make_as(STAND_IN, libc::S_IFREG, kept)?,
        };
        let (buffer, witness) = (Buffer::holding(text), Witness::open(task, at, flags));
        let is_constant = item.is_constant;
        Ok(File::at(
            host,
            at.origin,
            Self { at: at.clone(), window, buffer, is_constant, is_readable, witness },
        ))
    }

    fn own_inode(&self, file: &File) -> Result<&HostFd> {
        let access = || Ok(file.host.status_flags()? as i32 & (O_ACCMODE | O_PATH));
        let make =
            || access().and_then(|it| host_file(b"", 0, it)).map(|it| Box::new(Arc::new(it)));
        self.buffer.locked.get_or_try_init(make).map(|host| &**host)
    }

    fn filesystem(&self) -> Result<&'static Kernfs> {
        (vfs::filesystem_named(&self.at.filesystem)? as &dyn Any).downcast_ref().ok_or(EIO)
    }

    fn item<'a>(&'a self, caller: &'a dyn Caller) -> Result<Item<'a>> {
        self.filesystem()?.item(caller, &self.at).map_err(gone)
    }

    /// Brings the text up to date for a read of `len` bytes at `offset`, or else at the file's own.
    /// A read that goes on from an earlier one sees the same text. `work` is given the offset, and
    /// what there is from it on.
    fn with_text<T>(
        &self,
        caller: &dyn Caller,
        file: &File,
        (offset, len): (Option<u64>, usize),
        work: impl FnOnce(u64, &[u8]) -> Result<T>,
    ) -> Result<T> {
        if !self.is_readable && !file.is_readable()? {
            return Err(EBADF);
        } else if self.at.is_directory() {
            return Err(EISDIR);
        }
        let position = || offset.map_or_else(|| file.host.seek(0, libc::SEEK_CUR as u32), Ok);
        let mut text = self.buffer.text.lock();
        let (mut at, mut is_fresh) = (position()?, self.is_constant);
        loop {
            let wanted = at..at.saturating_add(len as u64);
            let earlier = match &mut *text {
                Text::Read(bytes) if at > 0 || is_fresh => {
                    return work(at, bytes.get(at as usize..).unwrap_or_default());
                }
                Text::Part(part) if (at > 0 || is_fresh) && part.covers(&wanted) => {
                    return work(at, part.from(at));
                }
                Text::Part(part) if at > 0 => part.split_off(at),
                Text::OnHost if at > 0 && file.host.stat()?.size > 0 => {
                    *text = Text::Read(file.host.read_all()?);
                    continue;
                }
                _ => Part::first(),
            };
            // Making the text takes other locks, and may look at this very file.
            drop(text);
            let fresh = match self.item(caller)?.content {
                Content::Text(read) => read().map(Text::Read),
                Content::Parts(more) => earlier.extend(wanted.end, more).map(Text::Part),
                _ => Err(EINVAL),
            };
            let fresh = fresh.map_err(gone)?;
            text = self.buffer.text.lock();
            if Task::of(caller).has_other_threads() {
                at = position()?;
            }
            is_fresh = at == wanted.start;
            if is_fresh {
                *text = fresh;
            }
        }
    }
}

/// How much of a long text to make for a read. Linux makes no more than a page.
fn at_once(to: Buffers) -> usize {
    match to {
        Buffers::One(_, len) => len.min(32 << 10),
        Buffers::Many(..) => pal::memory::PAGE as usize,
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
        Ok(Some(match &*self.buffer.text.lock() {
            Text::Unread => encode(&(self.at.save(), &b""[..])),
            Text::Read(text) => encode(&(self.at.save(), text)),
            Text::Part(part) => encode(&(self.at.save(), part.save())),
            Text::OnHost => encode(&self.at.save()),
        }))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        let (at, text) = match decode::<(schema::VirtualPath, Vec<u8>)>(saved) {
            Ok((at, bytes)) if bytes.is_empty() => (at, Text::Unread),
            Ok((at, bytes)) => (at, Text::Read(bytes)),
            Err(_) => match decode::<(_, SavedPart)>(saved) {
                Ok((at, part)) => (at, Text::Part(Part::load(part))),
                Err(_) => (decode(saved)?, Text::OnHost),
            },
        };
        Ok(Self {
            at: VirtualPath::load(at),
            window: None,
            buffer: Buffer::holding(text),
            is_constant: false,
            is_readable: false,
            witness: Witness::default(),
        })
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        how.check(TransferFlags::empty())?;
        let (task, how) = (Task::of(caller), Transfer { flags: TransferFlags::empty(), ..how });
        let from_text = |offset: u64, text: &[u8]| {
            let len = to.scatter(text)?;
            if len > 0 && how.offset.is_none() {
                file.host.seek(offset as i64 + len as i64, libc::SEEK_SET as u32)?;
            }
            Ok(len)
        };
        match &self.window {
            Some(window) if file.is_readable()? => window.read(task, to, how),
            _ => {
                let wanted = (how.offset.map(|offset| offset as u64), at_once(to));
                self.with_text(caller, file, wanted, from_text)
            }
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

    fn locked_file(&self, _: &dyn Caller, file: &File) -> Result<Option<&HostFd>> {
        self.own_inode(file).map(Some)
    }

    fn flock(&self, caller: &dyn Caller, file: &File, operation: u32) -> Option<Result<()>> {
        Some(
            self.own_inode(file).and_then(|it| Task::of(caller).block(|| it.lock_whole(operation))),
        )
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
            // It would hold up all who open the stand-in.
            Operation::Lease => operation.refuse(file),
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
        let read = |_, text: &[u8]| Ok(text[..len.min(text.len())].to_vec());
        self.with_text(caller, file, (Some(offset), len), read).map_err(for_splice)
    }

    fn stage(&self, caller: &dyn Caller, file: &File, range: Range<u64>) -> Result<HostFd> {
        let copy = |offset, text: &[u8]| host_file(text, offset, libc::O_RDONLY);
        let len = range.end.saturating_sub(range.start) as usize;
        self.with_text(caller, file, (Some(range.start), len), copy).map_err(for_splice)
    }

    fn location(&self) -> Location<'_> {
        Location::Virtual(&self.at)
    }
}
