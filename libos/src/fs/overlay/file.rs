//! An open lower file or directory. Its host fd holds the offset, also once a stub has the content.

use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use sedge_pal::file::transfer::Flush;

use super::lower::open_beneath;
use super::mount::{Mount, Node};
use super::records::{Flags, Id, Records};
use crate::base::abi::{Buffers, Whence};
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, decode, encode, refuse};
use crate::objects::host::{self, HostFile, io};
use crate::process::Task;
use crate::vfs::{
    Executable, File, FileOperations, Location, Mapper, Operation, Transfer, VirtualPath,
};

const SEEK_CUR: u32 = libc::SEEK_CUR as u32;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Image", into = "Image")]
pub(crate) struct LowerFile(Arc<Inner>);

struct Inner {
    place: VirtualPath,
    /// Its inode, if it is a regular file.
    content: Option<Id>,
    opener: Pid,
    /// Whether another fd of this process may be on the same open file without knowing `stub`.
    is_duplicated: AtomicBool,
    has_locked: AtomicBool,
    /// Open for reading, from the first call that needs it.
    stub: OnceBox<Arc<HostFd>>,
    /// Its overlay's. Until they are known, the calls that are given no task take the slower way.
    records: OnceBox<Records<'static>>,
}

#[derive(Serialize, Deserialize)]
struct Image {
    place: VirtualPath,
    content: Option<Id>,
    opener: Pid,
    is_duplicated: bool,
    has_locked: bool,
    stub: Option<Arc<HostFd>>,
}

impl From<Image> for LowerFile {
    fn from(Image { place, content, opener, is_duplicated, has_locked, stub }: Image) -> Self {
        Self(Arc::new(Inner {
            place,
            content,
            opener,
            is_duplicated: is_duplicated.into(),
            has_locked: has_locked.into(),
            stub: stub.map_or_else(OnceBox::new, |stub| OnceBox::with_value(Box::new(stub))),
            records: OnceBox::new(),
        }))
    }
}

impl From<LowerFile> for Image {
    fn from(LowerFile(it): LowerFile) -> Self {
        Self {
            is_duplicated: it.is_duplicated.load(Relaxed),
            has_locked: it.has_locked.load(Relaxed),
            stub: it.stub.get().cloned(),
            ..Self::new(it.place.clone(), it.content, it.opener)
        }
    }
}

impl Image {
    fn new(place: VirtualPath, content: Option<Id>, opener: Pid) -> Self {
        Self { place, content, opener, is_duplicated: false, has_locked: false, stub: None }
    }
}

impl Mount<'_> {
    /// `inode` is given for a regular file that is open for reading.
    pub fn lower_file(&self, host: HostFd, place: VirtualPath, inode: Option<Id>) -> File {
        let origin = place.origin;
        let kind = LowerFile::from(Image::new(place, inode, self.task.pid()));
        kind.0.records.get_or_init(|| Box::new(self.records));
        File::at(host, origin, kind)
    }
}

impl LowerFile {
    fn is_copied(&self, records: Records<'_>) -> Result<bool> {
        let inode = self.0.content.map(|id| records.inode(id)).transpose()?.flatten();
        Ok(inode.is_some_and(|inode| inode.has(Flags::HAS_CONTENT)))
    }

    /// The stub, if it has the content.
    fn copy(&self, caller: &dyn Caller) -> Result<Option<&HostFd>> {
        let task = Task::of(caller);
        let find = || Mount::of(task, self.0.place.origin).map(|mount| Box::new(mount.records));
        let is_copied = self.is_copied(*self.0.records.get_or_try_init(find)?)?;
        is_copied.then(|| self.stub(task)).transpose()
    }

    fn content<'a>(&'a self, caller: &dyn Caller, file: &'a File) -> Result<&'a HostFd> {
        Ok(self.copy(caller)?.unwrap_or(&file.host))
    }

    /// Opens the stub, which it makes and fills if need be.
    fn stub(&self, task: &Task) -> Result<&HostFd> {
        let open = || {
            let mount = Mount::of(task, self.0.place.origin)?;
            let stub = match mount.existing_node(&self.0.place.clone().into())? {
                Node::Upper(directory) => open_beneath(&directory.host, b"", libc::O_RDONLY)?,
                Node::Lower(path, libc::S_IFDIR) => {
                    open_beneath(&mount.stub_of(&path, true)?.1, b"", libc::O_RDONLY)?
                }
                Node::Lower(path, _) => {
                    let (inode, stub) = mount.stub_of(&path, false)?;
                    mount.take_content(inode, i64::MAX)?;
                    stub.reopen_own(libc::O_RDONLY)?
                }
            };
            Ok(Box::new(Arc::new(stub)))
        };
        self.0.stub.get_or_try_init(open).map(|stub| &**stub)
    }
}

impl FileOperations for LowerFile {
    fn name() -> &'static str {
        "lower file"
    }

    fn duplicate(&self) -> Result<Self> {
        let stub = self.0.stub.get().map(|stub| stub.duplicate()).transpose()?.map(Arc::new);
        self.0.is_duplicated.fetch_or(stub.is_none(), Relaxed);
        Ok(Image { stub, ..self.clone().into() }.into())
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        if self.0.has_locked.load(Relaxed) {
            return refuse("a file of an overlay has been locked through a read-only fd");
        }
        Ok(Some(encode(&(self.0.place.save(), self.0.content))))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        let (place, content): (schema::VirtualPath, _) = decode(saved)?;
        Ok(Image::new(VirtualPath::load(place), content, 0).into())
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        let task = Task::of(caller);
        match self.copy(caller)? {
            None => io::read(task, &file.host, to, how),
            Some(copy) if how.offset.is_some() => io::read(task, copy, to, how),
            Some(copy) => {
                let offset = Some(file.host.seek(0, SEEK_CUR)? as i64);
                let len = io::read(task, copy, to, Transfer { offset, ..how })?;
                file.host.seek(len as i64, SEEK_CUR).map(|_| len)
            }
        }
    }

    fn write(&self, _: &dyn Caller, _: &File, _: Buffers, _: Transfer) -> Result<usize> {
        Err(EBADF)
    }

    fn seek(&self, caller: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        match self.copy(caller)? {
            Some(copy) if whence.0 > SEEK_CUR => {
                file.host.seek(copy.seek(offset, whence.0)? as i64, libc::SEEK_SET as u32)
            }
            _ => file.host.seek(offset, whence.0),
        }
    }

    fn size(&self, caller: &dyn Caller, _: &File) -> Result<Option<i64>> {
        self.copy(caller)?.map(|copy| Ok(copy.stat()?.size)).transpose()
    }

    fn sync(&self, caller: &dyn Caller, file: &File, what: Flush) -> Result<()> {
        let mount = Mount::of(Task::of(caller), file.origin)?;
        let upper = match mount.node(&self.0.place.clone().into())? {
            _ if file.is_path()? => return Err(EBADF),
            Some(Node::Lower(path, libc::S_IFDIR)) => mount.upper_directory(&path)?,
            Some(Node::Upper(directory)) => Some(directory.host.duplicate()?),
            _ => return self.copy(caller)?.map_or(Ok(()), |copy| copy.flush(what)),
        };
        upper.map_or(Ok(()), |upper| open_beneath(&upper, b"", libc::O_RDONLY)?.flush(what))
    }

    fn mmap(&self, caller: &dyn Caller, file: &File, mapper: &Mapper<'_>) -> Result<u64> {
        match self.copy(caller)? {
            None if mapper.flags.is_shared() && self.0.content.is_some() => {
                let mount = Mount::of(Task::of(caller), file.origin)?;
                let inode = mount.before_mapping(&self.0.place.path)?;
                (mapper.map)(&file.host)
                    .and_then(|at| mount.after_mapping(inode, at..at + mapper.len).map(|()| at))
            }
            copy => (mapper.map)(copy.unwrap_or(&file.host)),
        }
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
        let is_untouched =
            self.0.records.get().is_some_and(|&records| self.is_copied(records) == Ok(false));
        if is_untouched || self.0.content.is_none() {
            Ok(())
        } else {
            operation.refuse_as_regular(file)
        }
    }

    fn read_bytes(
        &self,
        caller: &dyn Caller,
        file: &File,
        offset: u64,
        len: usize,
    ) -> Result<Vec<u8>> {
        host::read_bytes(self.content(caller, file)?, offset, len)
    }

    fn stage(&self, caller: &dyn Caller, file: &File, _: Range<u64>) -> Result<HostFd> {
        self.content(caller, file)?.duplicate()
    }

    fn executable(&self, caller: &dyn Caller, file: &File) -> Result<Executable> {
        let replace = |copy: &HostFd| Ok(File::at(copy.duplicate()?, file.origin, HostFile));
        let copy = self.copy(caller)?.map(replace).transpose()?;
        copy.as_ref().map(|copy| host::check_not_written(caller, copy)).transpose()?;
        Ok(copy.map_or(Executable::Itself, Executable::Replaced))
    }

    /// On the lower file they would bind other instances, and not those who open the stub.
    fn locked_file(&self, caller: &dyn Caller, file: &File) -> Result<Option<&HostFd>> {
        if file.is_path()? {
            return Ok(None);
        }
        self.0.has_locked.store(true, Relaxed);
        self.stub(Task::of(caller)).map(Some)
    }

    fn flock(&self, caller: &dyn Caller, file: &File, operation: u32) -> Option<Result<()>> {
        Some(self.lock_whole(caller, file, operation))
    }

    fn place(&self) -> Option<&VirtualPath> {
        Some(&self.0.place)
    }

    /// A regular file is known by its fd, since the host may give its path to another.
    fn location(&self) -> Location<'_> {
        if self.0.content.is_some() { Location::Itself } else { Location::Virtual(&self.0.place) }
    }
}

impl LowerFile {
    /// A lock belongs to the open file. Where others may share that and not the stub's fd, as after
    /// a shell's `exec 9<file`, only the lower file can hold it.
    fn lock_whole(&self, caller: &dyn Caller, file: &File, operation: u32) -> Result<()> {
        let task = Task::of(caller);
        let is_shared = self.0.stub.get().is_none()
            && (self.0.opener != task.pid() || self.0.is_duplicated.load(Relaxed));
        let stub = self.locked_file(caller, file)?.ok_or(EBADF)?;
        let mount = Mount::of(task, file.origin)?;
        let inode = match mount.node(&self.0.place.clone().into())? {
            Some(Node::Lower(path, _)) => Some(mount.record(&path)?),
            _ => None,
        };
        inode.filter(|_| is_shared).inspect(|inode| inode.set(Flags::LOCKED_BELOW));
        task.block(|| stub.lock_whole(operation))?;
        if inode.is_none_or(|inode| !inode.has(Flags::LOCKED_BELOW)) {
            return Ok(());
        }
        pal::ipc::unlock(stub);
        task.block(|| file.host.lock_whole(operation))
    }
}
