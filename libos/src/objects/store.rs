//! A value that the instance's processes share, in a file.
//!
//! The file's lock is the host's, so it ends with its holder. A new value is written beside the old
//! one, and takes effect with one small write of the file's head. Sleepers are woken before that
//! write: they then wait for the lock, and so cannot miss a change whose author is killed.

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::guest::{Sink, Source};
use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use serde::de::DeserializeOwned;
use zerocopy::{FromZeros, IntoBytes};

use crate::base::prelude::*;
use crate::base::schema::StoreHead as Head;
use crate::base::text::digest;
use crate::process::Task;

/// More than any value needs. A guest can write anything to the file.
const LONGEST: u64 = 256 << 20;
const FIRST_OFFSET: u64 = size_of::<Head>() as u64;

/// A locked file, and the value that it held.
struct LockedFile {
    file: HostFd,
    name: String,
    futex: &'static AtomicU32,
    offset: u64,
    bytes: Vec<u8>,
}

impl LockedFile {
    fn lock(task: &Task, file: HostFd, name: String) -> Result<Self> {
        pal::ipc::lock(&file)?;
        let ipc_futexes = &task.registry().ipc_futexes;
        let futex = &ipc_futexes[digest(name.as_bytes()) as usize % ipc_futexes.len()];
        let (mut locked, mut head) =
            (Self { file, name, futex, offset: 0, bytes: Vec::new() }, Head::new_zeroed());
        locked.file.read_at(Sink::own(head.as_mut_bytes()), 0)?;
        if head.len > LONGEST || head.offset > 2 * LONGEST {
            return Err(EIO);
        }
        (locked.offset, locked.bytes) = (head.offset, vec![0; head.len as usize]);
        locked.file.read_at(Sink::own(&mut locked.bytes), head.offset as i64)?;
        Ok(locked)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        match self.file.write_at(Source::own(bytes), offset as i64) {
            Ok(len) if len == bytes.len() => Ok(()),
            _ => Err(ENOMEM),
        }
    }

    fn replace(&mut self, bytes: Vec<u8>) -> Result<()> {
        let len = bytes.len() as u64;
        if len > LONGEST {
            return Err(ENOMEM);
        }
        let after_old = (self.offset + self.bytes.len() as u64).max(FIRST_OFFSET);
        let offset = if FIRST_OFFSET + len <= self.offset { FIRST_OFFSET } else { after_old };
        self.write(&bytes, offset)?;
        self.futex.fetch_add(1, SeqCst);
        Futex::own(self.futex, false).wake(i32::MAX as u32, ANY_BIT)?;
        self.write(Head { offset, len }.as_bytes(), 0)?;
        (self.offset, self.bytes) = (offset, bytes);
        Ok(())
    }
}

impl Drop for LockedFile {
    /// Closing is not enough: another thread's child may have a copy of the fd.
    fn drop(&mut self) {
        pal::ipc::unlock(&self.file);
    }
}

/// A shared value that nobody else can use while this lives. Changes are lost unless committed.
pub(super) struct Locked<T> {
    locked: LockedFile,
    value: T,
}

impl<T: Serialize + DeserializeOwned> Locked<T> {
    /// A value that is not there gives `EINVAL`.
    pub fn open(task: &Task, name: String) -> Result<Self> {
        let file = task.rundir().open(name.as_bytes(), libc::O_RDWR);
        let locked = LockedFile::lock(
            task,
            file.map_err(|error| if error == ENOENT { EINVAL } else { error })?,
            name,
        )?;
        Ok(Self { value: postcard::from_bytes(&locked.bytes).map_err(|_| EINVAL)?, locked })
    }

    /// Takes the place of whatever has this name, once it is committed.
    pub fn create(task: &Task, name: String, value: T) -> Result<Self> {
        let file = task.rundir().open_or_make(name.as_bytes(), libc::S_IFREG)?;
        Ok(Self { locked: LockedFile::lock(task, file, name)?, value })
    }

    pub fn open_or_default(task: &Task, name: String) -> Result<Self>
    where
        T: Default,
    {
        let mut this = Self::create(task, name, T::default())?;
        this.value = postcard::from_bytes(&this.locked.bytes).unwrap_or_default();
        Ok(this)
    }

    pub fn commit(&mut self) -> Result<()> {
        let bytes = postcard::to_allocvec(&self.value).map_err(|_| ENOMEM)?;
        if bytes == self.locked.bytes { Ok(()) } else { self.locked.replace(bytes) }
    }

    pub fn destroy(mut self, task: &Task) -> Result<()> {
        self.locked.replace(Vec::new())?;
        task.rundir().remove(self.locked.name.as_bytes());
        Ok(())
    }

    /// Unlocks the value and sleeps until it may have changed, or fails with `ETIMEDOUT`.
    pub fn wait_for_change(self, task: &Task, timeout: Option<&Timeout>) -> Result<()> {
        let (futex, seen) = (self.locked.futex, self.locked.futex.load(SeqCst));
        drop(self);
        match task.block(|| Futex::own(futex, false).wait(seen, ANY_BIT, timeout)) {
            Err(EAGAIN) => Ok(()),
            result => result,
        }
    }
}

impl<T> Deref for Locked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Locked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The futex gives `EINTR` when it has a timeout, but this one is absolute, so the call can restart.
pub(super) fn with_restart(error: Errno) -> Errno {
    if error == EINTR { Errno::ERESTARTSYS } else { error }
}
