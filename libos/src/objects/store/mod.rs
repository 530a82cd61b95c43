//! A value that the instance's processes share, in a file. Any of them may be stopped or killed at
//! any point, and holds up no other.
//!
//! A reader takes no lock. A writer stores a whole new value if the one that it has read is still
//! there, and otherwise starts again.

mod gate;
mod slots;
mod version;

use core::ops::{Deref, DerefMut};

use sedge_pal::ipc::futex::Timeout;
use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::slots::MappedValues;
pub(crate) use self::version::{CONFLICT, Version};
use crate::base::prelude::*;
use crate::base::schema::StoreHead as Head;
use crate::process::Task;

/// Repeats `attempt` until it meets no [`CONFLICT`]. Until it has committed, it must do nothing that
/// cannot be done again.
pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(CONFLICT) => {}
            result => return result,
        }
    }
}

/// Removes a value that was made in vain, and that nobody has been told of.
pub(crate) fn discard(task: &Task, name: String) {
    match Version::read(task, name.clone()) {
        Ok(version) => version.remove(task),
        Err(_) => task.rundir().remove(name.as_bytes()),
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (head, _) = Head::read_from_prefix(bytes).ok()?;
    postcard::from_bytes(bytes.get(head.offset as usize..)?.get(..head.len as usize)?).ok()
}

/// A copy of a shared value. Changes are lost unless committed.
pub(crate) struct Stored<T> {
    version: Version,
    value: T,
}

impl<T: Serialize + DeserializeOwned> Stored<T> {
    /// A value that is not there gives `EINVAL`.
    pub fn open(task: &Task, name: String) -> Result<Self> {
        let version = Version::read(task, name)?;
        Ok(Self { value: decode(version.bytes()).ok_or(EINVAL)?, version })
    }

    pub fn reopen(self, task: &Task) -> Result<Self> {
        Self::open(task, self.version.name)
    }

    /// Takes the place of whatever has this name, once it is committed.
    pub fn create(task: &Task, name: String, value: T) -> Result<Self> {
        Ok(Self { version: Version::read(task, name)?, value })
    }

    pub fn open_or_default(task: &Task, name: String) -> Result<Self>
    where
        T: Default,
    {
        let version = Version::read(task, name)?;
        Ok(Self { value: decode(version.bytes()).unwrap_or_default(), version })
    }

    fn encode(&self) -> Result<Vec<u8>> {
        const START: usize = size_of::<Head>();
        let mut bytes = Vec::with_capacity(self.version.bytes().len() + 256);
        bytes.resize(START, 0);
        let mut bytes = postcard::to_extend(&self.value, bytes).or(Err(ENOMEM))?;
        let head = Head { offset: START as u64, len: (bytes.len() - START) as u64 };
        bytes[..START].copy_from_slice(head.as_bytes());
        Ok(bytes)
    }

    /// Stores the value if it has changed. It may fail with [`CONFLICT`].
    pub fn commit(&mut self, task: &Task) -> Result<()> {
        let bytes = self.encode()?;
        if bytes == self.version.bytes() { Ok(()) } else { self.version.replace(task, bytes) }
    }

    /// Stores it even if it has not changed, so that all who have read it must start again.
    pub fn rewrite(&mut self, task: &Task) -> Result<()> {
        self.version.replace(task, self.encode()?)
    }

    /// It may fail with [`CONFLICT`]. The name must not be used again soon.
    pub fn destroy(mut self, task: &Task) -> Result<()> {
        self.version.replace(task, Vec::new())?;
        self.version.remove(task);
        Ok(())
    }

    /// Whether nobody has changed it since it was read or committed.
    pub fn is_current(&self, task: &Task) -> Result<bool> {
        self.version.is_current(task)
    }

    /// Sleeps until the value may have changed, or fails with `ETIMEDOUT`.
    pub fn wait_for_change(self, task: &Task, timeout: Option<&Timeout>) -> Result<()> {
        let Self { version, value } = self;
        drop(value);
        version.wait_for_change(task, timeout)
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The futex gives `EINTR` when it has a timeout, but this one is absolute, so the call can restart.
pub(super) fn with_restart(error: Errno) -> Errno {
    if error == EINTR { Errno::ERESTARTSYS } else { error }
}
