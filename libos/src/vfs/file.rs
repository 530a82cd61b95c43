//! An open file, and the interface that each kind of file implements.
//!
//! Every open file has a host fd of its own. The host polls it, and it holds the offset, the status
//! flags and the locks, so that `dup`, fork and `SCM_RIGHTS` share them as on Linux. All else is up
//! to the file's kind, and what a kind does not implement fails as it does on Linux.

use alloc::borrow::Cow;
use core::any::Any;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::fd::Stat;
use sedge_pal::file::path::OpenHow;
use sedge_pal::file::transfer::Flush;
use serde::de::DeserializeOwned;

use super::copy::MemoryCopy;
use super::origin::{Origin, VirtualPath};
use super::saver::Saving;
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::caller::Caller;
use crate::base::owners::Owners;
use crate::base::prelude::*;
use crate::base::state::{Outcome, encode, refuse};
use crate::memory::{MapFlags, Protection};

/// What a kind of file can do. `file` is the open file that `self` belongs to.
#[allow(unused_variables, reason = "the names say what an implementation is given")]
pub(crate) trait FileOperations: Any + Send + Sync {
    /// What checkpoints and snapshots know the kind by.
    fn name() -> &'static str
    where
        Self: Sized;

    /// Whether reading and writing are the host's own, which handlers then inline.
    fn is_plain() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Claims a host fd that has come without a kind, as from the launcher.
    fn recognize(host: &Appearance<'_>) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// What a snapshot does with the host objects that [`Self::recognize`] claims.
    fn saving() -> Saving
    where
        Self: Sized,
    {
        Saving::Refused
    }

    /// The state for another fd on the same open file.
    fn duplicate(&self) -> Result<Self>
    where
        Self: Sized + Clone,
    {
        Ok(self.clone())
    }

    /// What a snapshot stores of it, as an encoded type of [`schema`], or `None` if
    /// [`Self::recognize`] will know it. There is no default: a kind says how it is saved, or why not.
    fn save(&self) -> Outcome<Option<Vec<u8>>>;

    /// The reverse of [`Self::save`].
    fn load(saved: &[u8]) -> Outcome<Self>
    where
        Self: Sized,
    {
        refuse(format_args!("a {} cannot be restored", Self::name()))
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        Err(file.refusal(EINVAL, "cannot be read"))
    }

    fn write(
        &self,
        caller: &dyn Caller,
        file: &File,
        from: Buffers,
        how: Transfer,
    ) -> Result<usize> {
        Err(file.refusal(EINVAL, "cannot be written"))
    }

    fn seek(&self, caller: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        Err(file.refusal(ESPIPE, "has no offset"))
    }

    /// Its host fd is about to be polled, or added to an epoll list.
    fn poll(&self, caller: &dyn Caller, file: &File) {}

    /// The size of its content, if the host fd does not have that.
    fn size(&self, caller: &dyn Caller, file: &File) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Its owners and mode, if the host fd has nothing to do with those.
    fn owners(&self, caller: &dyn Caller, file: &File) -> Result<Option<Owners>> {
        Ok(None)
    }

    /// `chmod` and `chown`, for a file that has [`Self::owners`].
    fn set_owners(&self, caller: &dyn Caller, file: &File, owners: Owners) -> Result<()> {
        Err(EPERM)
    }

    /// `len` is not negative.
    fn truncate(&self, caller: &dyn Caller, file: &File, len: i64) -> Result<()> {
        Err(file.refusal(EINVAL, "has no length"))
    }

    fn sync(&self, caller: &dyn Caller, file: &File, what: Flush) -> Result<()> {
        Err(file.refusal(EINVAL, "has nothing to sync"))
    }

    /// Returns the address that [`Mapper::map`] gave.
    fn mmap(&self, caller: &dyn Caller, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        Err(file.refusal(ENODEV, "cannot be mapped"))
    }

    fn ioctl(
        &self,
        caller: &dyn Caller,
        file: &Arc<File>,
        code: u32,
        argument: u64,
    ) -> Result<u64> {
        Err(file.refusal(ENOTTY, "does not know this request"))
    }

    /// Lets the host carry out `operation` on the host fd.
    fn delegate(&self, file: &File, operation: Operation) -> Result<()> {
        operation.refuse(file)
    }

    /// A host file that stands for its page cache, if its host fd is of a type that has none.
    fn page_cache(&self) -> Result<Option<HostFd>> {
        Ok(None)
    }

    /// For `splice` and `sendfile` where the host cannot do it: up to `len` bytes from `offset`.
    fn read_bytes(
        &self,
        caller: &dyn Caller,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        Err(file.refusal(EINVAL, "cannot be spliced from"))
    }

    /// The other side of [`Self::read_bytes`], at the file's own offset.
    fn write_bytes(&self, caller: &dyn Caller, file: &File, bytes: &[u8]) -> Result<usize> {
        Err(file.refusal(EINVAL, "cannot be spliced to"))
    }

    /// A host file with the bytes of `range` at their offsets, for an asynchronous read that
    /// cannot be delegated.
    fn stage(&self, caller: &dyn Caller, file: &File, range: Range<u64>) -> Result<HostFd> {
        Err(file.refusal(EINVAL, "has no asynchronous I/O"))
    }

    /// What to load of a regular file that the caller may execute.
    fn executable(&self, caller: &dyn Caller, file: &File) -> Result<Executable> {
        Err(file.refusal(EACCES, "cannot be executed"))
    }

    /// The host fd that holds its record locks, if its own does not.
    fn locked_file(&self, caller: &dyn Caller, file: &File) -> Result<Option<&HostFd>> {
        Ok(None)
    }

    /// `None` leaves `flock` to the host fd.
    fn flock(&self, caller: &dyn Caller, file: &File, operation: u32) -> Option<Result<()>> {
        None
    }

    /// One of its fds has just left the fd table.
    fn flush(&self, caller: &dyn Caller, file: &File) -> Result<()> {
        Ok(())
    }

    /// Opens it through `/proc/PID/fd`, or with `None` leaves that to the host.
    fn reopen(&self, file: &File, how: OpenHow) -> Result<Option<File>> {
        Err(ENXIO.because(format_args!("a {} cannot be opened again", file.kind_name())))
    }

    /// What calls on its path or its status are about.
    fn location(&self) -> Location<'_> {
        Location::Itself
    }

    /// What its file system knows it by, if that is not its host fd.
    fn place(&self) -> Option<&VirtualPath> {
        None
    }

    /// What `/proc/PID/fd` shows, if its location does not say that.
    fn link_text(&self, caller: &dyn Caller) -> Option<Vec<u8>> {
        None
    }

    /// Whether the host fd alone is the same file to whoever gets it, as to a process of the host's.
    fn is_host_object(&self) -> bool {
        false
    }

    /// It has come from another process, and has just been given an fd.
    fn received(&self, caller: &dyn Caller, file: &Arc<File>) {}
}

/// Where and how a read or a write moves its bytes.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    /// `None` for the file's own.
    pub offset: Option<i64>,
    pub flags: TransferFlags,
}

impl Transfer {
    /// Linux's `kiocb_set_rw_flags`. `optional` has the flags that not every file supports.
    pub fn check(self, optional: TransferFlags) -> Result<Self> {
        use TransferFlags as F;
        let refused = (F::RWF_NOWAIT | F::RWF_ATOMIC | F::RWF_DONTCACHE) - optional;
        match self.flags.known() {
            Ok(flags) if flags.contains(F::RWF_APPEND | F::RWF_NOAPPEND) => Err(EINVAL),
            Ok(flags) if !flags.intersects(refused) => Ok(self),
            _ => Err(EOPNOTSUPP.because(format_args!("this file does not take {}", self.flags))),
        }
    }

    /// For a file that has no offset. Returns whether the call may wait.
    pub fn check_stream(self) -> Result<bool> {
        if self.offset.is_some() {
            return Err(ESPIPE);
        }
        self.check(TransferFlags::RWF_NOWAIT)
            .map(|_| !self.flags.contains(TransferFlags::RWF_NOWAIT))
    }
}

/// An `mmap` that waits for the host file to map.
pub(crate) struct Mapper<'a> {
    pub offset: u64,
    pub len: u64,
    pub protection: Protection,
    pub flags: MapFlags,
    pub map: &'a dyn Fn(&HostFd) -> Result<u64>,
}

impl Mapper<'_> {
    pub fn range(&self) -> Result<Range<u64>> {
        Ok(self.offset..self.offset.checked_add(self.len).ok_or(EOVERFLOW)?)
    }
}

/// The calls that only the host carries out, and only where its fd is the file itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operation {
    Advise,
    CacheStat,
    Allocate,
    SyncRange,
    ReadAhead,
    /// The size of a pipe, and `vmsplice`.
    Pipe,
    Splice,
    /// `copy_file_range` and `FICLONE`.
    Copy,
    Seals,
    Lease,
    Aio,
}

impl Operation {
    /// What Linux says of a file that has no such operation.
    pub fn refuse(self, file: &File) -> Result<()> {
        let (error, reason) = match self {
            Self::Advise | Self::CacheStat => return Ok(()),
            Self::Allocate => (ENODEV, "has no blocks"),
            Self::SyncRange => (ESPIPE, "has nothing to sync"),
            Self::ReadAhead => (EINVAL, "has no cache"),
            Self::Pipe => (EBADF, "is not a pipe"),
            Self::Splice => (EINVAL, "cannot be spliced"),
            Self::Copy => (EINVAL, "is not a regular file"),
            Self::Seals => (EINVAL, "has no seals"),
            Self::Lease => (EINVAL, "has no leases"),
            Self::Aio => (EINVAL, "has no asynchronous I/O"),
        };
        Err(file.refusal(error, reason))
    }

    /// The same for a regular file, whose cache, leases and ranges the host fd can stand for.
    pub fn refuse_as_regular(self, file: &File) -> Result<()> {
        match self {
            Self::Lease | Self::ReadAhead | Self::SyncRange => Ok(()),
            Self::Allocate if !file.is_writable()? => Err(EBADF),
            Self::Allocate => Err(file.refusal(EOPNOTSUPP, "has no blocks")),
            // Programs then copy by themselves.
            Self::Copy => Err(file.refusal(EXDEV, "cannot be copied by the host")),
            _ => self.refuse(file),
        }
    }
}

pub(crate) enum Executable {
    /// The host fd can be mapped.
    Itself,
    /// This is mapped in its place.
    Copy(MemoryCopy),
    /// This takes its place altogether, in `/proc/PID/exe` too.
    Replaced(File),
}

pub(crate) enum Location<'a> {
    Itself,
    Virtual(&'a VirtualPath),
    /// The host fd is only a stand-in for this file.
    Behind(&'a Arc<File>),
}

/// What can be seen of a host fd.
pub(crate) struct Appearance<'a> {
    pub host: &'a HostFd,
    pub stat: Stat,
    /// What follows `anon_inode:` in the host's name for it, if that is there.
    pub anon_inode: Vec<u8>,
}

/// A kind together with what can be derived for every kind.
pub(super) trait Erased: FileOperations {
    fn kind_name(&self) -> &'static str;
    fn encode(&self) -> Vec<u8>;
    fn duplicate_erased(&self) -> Result<Box<dyn Erased>>;
}

/// A checkpoint holds a kind's state by serializing it.
pub(crate) trait Kind: FileOperations + Clone + Serialize + DeserializeOwned {}

impl<K: FileOperations + Clone + Serialize + DeserializeOwned> Kind for K {}

impl<K: Kind> Erased for K {
    fn kind_name(&self) -> &'static str {
        K::name()
    }

    fn encode(&self) -> Vec<u8> {
        if size_of::<K>() == 0 { Vec::new() } else { encode(self) }
    }

    fn duplicate_erased(&self) -> Result<Box<dyn Erased>> {
        Ok(Box::new(self.duplicate()?))
    }
}

/// A file's kind with its state, ready to be given a host fd.
pub(crate) struct Operations {
    pub(super) kind: Box<dyn Erased>,
    /// The kind's name, and then a NUL and its state if it has any. Other processes read it.
    pub(super) description: Cow<'static, [u8]>,
    is_plain: bool,
    /// See [`File::is_lone`].
    is_lone: AtomicBool,
}

impl Operations {
    #[inline]
    pub fn new<K: Kind>(kind: K) -> Self {
        let description = match size_of::<K>() {
            0 => Cow::Borrowed(K::name().as_bytes()),
            _ => Cow::Owned([K::name().as_bytes(), b"\0", &encode(&kind)].concat()),
        };
        Self { kind: Box::new(kind), description, is_plain: K::is_plain(), is_lone: false.into() }
    }
}

/// What one guest fd refers to. Nothing in it changes, and its host fd is never renumbered.
pub(crate) struct File {
    pub host: HostFd,
    pub origin: Origin,
    pub(super) operations: Operations,
}

impl File {
    /// A file that no path leads to, such as a pipe.
    #[inline]
    pub fn new(host: HostFd, kind: impl Kind) -> Self {
        Self::at(host, Origin::default(), kind)
    }

    #[inline]
    pub fn at(host: HostFd, origin: Origin, kind: impl Kind) -> Self {
        Self { host, origin, operations: Operations::new(kind) }
    }

    #[inline]
    pub fn operations(&self) -> &dyn FileOperations {
        &*self.operations.kind
    }

    pub fn kind_name(&self) -> &'static str {
        self.operations.kind.kind_name()
    }

    /// See [`FileOperations::is_plain`].
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.operations.is_plain
    }

    /// Whether it is known that this process has no other fd and no epoll entry for its open file.
    pub fn is_lone(&self) -> bool {
        self.operations.is_lone.load(Relaxed)
    }

    #[inline]
    pub fn set_lone(&self, is_lone: bool) {
        self.operations.is_lone.store(is_lone, Relaxed);
    }

    /// Asks for a kind.
    #[inline]
    pub fn downcast<K: FileOperations>(&self) -> Option<&K> {
        (self.operations() as &dyn Any).downcast_ref()
    }

    /// For a call that only one kind has. Any other gives `error`.
    #[inline]
    pub fn require<K: FileOperations>(&self, error: Errno) -> Result<&K> {
        self.downcast().ok_or_else(|| self.refusal(error, &format!("is not a {}", K::name())))
    }

    /// The host fd, if the host may carry out `operation` on it.
    pub fn delegate(&self, operation: Operation) -> Result<&HostFd> {
        self.operations().delegate(self, operation).map(|()| &self.host)
    }

    /// The host fd, ready to be polled.
    #[inline]
    pub fn for_polling(&self, caller: &dyn Caller) -> &HostFd {
        if !self.is_plain() {
            self.operations().poll(caller, self);
        }
        &self.host
    }

    /// Another fd on the same open file.
    pub fn duplicate(&self) -> Result<Self> {
        self.set_lone(false);
        let Operations { kind, description, is_plain, .. } = &self.operations;
        let (kind, description) = (kind.duplicate_erased()?, description.clone());
        let operations =
            Operations { kind, description, is_plain: *is_plain, is_lone: false.into() };
        Ok(Self { host: self.host.duplicate()?, origin: self.origin, operations })
    }

    /// `error` with its reason, unless the file is not open for anything.
    #[cold]
    pub fn refusal(&self, error: Errno, reason: &str) -> Errno {
        match self.is_path() {
            Ok(true) => EBADF.because("the fd is open with O_PATH"),
            _ => error.because(format_args!("this {} {reason}", self.kind_name())),
        }
    }

    pub fn is_path(&self) -> Result<bool> {
        self.host.is_path()
    }

    pub fn is_readable(&self) -> Result<bool> {
        let mode = self.host.status_flags()? as i32 & (libc::O_ACCMODE | libc::O_PATH);
        Ok(matches!(mode, libc::O_RDONLY | libc::O_RDWR))
    }

    pub fn is_writable(&self) -> Result<bool> {
        let mode = self.host.status_flags()? as i32 & libc::O_ACCMODE;
        Ok(matches!(mode, libc::O_WRONLY | libc::O_RDWR))
    }

    pub fn is_nonblocking(&self) -> Result<bool> {
        Ok(self.host.status_flags()? & libc::O_NONBLOCK as u32 != 0)
    }

    /// [`FileOperations::seek`] for a kind that has a [`FileOperations::size`] and no holes.
    pub fn seek_by_size(&self, caller: &dyn Caller, offset: i64, whence: Whence) -> Result<u64> {
        let needs_size = [Whence::SEEK_END, Whence::SEEK_DATA, Whence::SEEK_HOLE].contains(&whence);
        let size = if needs_size { self.operations().size(caller, self)? } else { None };
        let target = match (size, whence) {
            (None, _) => return self.host.seek(offset, whence.0),
            (Some(size), Whence::SEEK_END) => size.checked_add(offset).ok_or(EINVAL)?,
            (Some(size), _) if !(0..size).contains(&offset) => return Err(ENXIO),
            (Some(size), Whence::SEEK_HOLE) => size,
            _ => offset,
        };
        self.host.seek(target, Whence::SEEK_SET.0)
    }
}
