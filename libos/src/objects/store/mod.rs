//! A value that the instance's processes share, in a file. Any of them may be stopped or killed at
//! any point, and holds up no other.
//!
//! A reader takes no lock. A writer stores a whole new value if the one that it has read is still
//! there, and otherwise starts again. What is large in a value lies in its [`Words`], of which a call
//! pays only for those that it touches.

mod gate;
mod mapped;
mod slots;
mod version;
mod words;

use core::ops::{Deref, DerefMut};

use sedge_pal::ipc::futex::Timeout;
use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use self::mapped::MappedValues;
use self::version::Version;
pub(crate) use self::words::{CONFLICT, Words};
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
        Ok((version, _)) => version.remove(task),
        Err(_) => task.rundir().remove(name.as_bytes()),
    }
}

/// Removes a file that nobody else uses, and gives the bytes that it held, if any.
pub(crate) fn read_once(task: &Task, name: String) -> Result<Vec<u8>> {
    let (version, _) = Version::read(task, name)?;
    let bytes = version.bytes().to_vec();
    version.remove(task);
    Ok(bytes)
}

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    const START: usize = size_of::<Head>();
    /// Nearly every value fits into this, and is encoded faster than into a vector that grows.
    const USUAL: usize = 256;
    let mut bytes = vec![0; USUAL];
    match postcard::to_slice(value, &mut bytes[START..]).map(|encoded| encoded.len()) {
        Ok(len) => bytes.truncate(START + len),
        Err(_) => bytes = postcard::to_extend(value, vec![0; START]).or(Err(ENOMEM))?,
    }
    let head = Head { offset: START as u64, len: (bytes.len() - START) as u64 };
    bytes[..START].copy_from_slice(head.as_bytes());
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (head, _) = Head::read_from_prefix(bytes).ok()?;
    postcard::from_bytes(bytes.get(head.offset as usize..)?.get(..head.len as usize)?).ok()
}

/// What can be shared.
pub(crate) trait Value: Serialize + DeserializeOwned {
    /// A field that is not serialized, and that the store fills in.
    fn words(&mut self) -> Option<&mut Words> {
        None
    }
}

impl<T: Serialize + DeserializeOwned> Value for Vec<T> {}

/// A copy of a shared value. Changes are lost unless committed.
pub(crate) struct Stored<T> {
    version: Version,
    value: T,
}

impl<T: Value> Stored<T> {
    fn open_or(task: &Task, name: String, missing: fn() -> Result<T>) -> Result<Self> {
        let (version, words) = Version::read(task, name)?;
        let mut value: T = decode(version.bytes()).map_or_else(missing, Ok)?;
        if let Some(own) = value.words() {
            *own = words;
        }
        Ok(Self { version, value })
    }

    /// A value that is not there gives `EINVAL`.
    pub fn open(task: &Task, name: String) -> Result<Self> {
        Self::open_or(task, name, || Err(EINVAL))
    }

    pub fn open_or_default(task: &Task, name: String) -> Result<Self>
    where
        T: Default,
    {
        Self::open_or(task, name, || Ok(T::default()))
    }

    pub fn reopen(self, task: &Task) -> Result<Self> {
        Self::open(task, self.version.name)
    }

    /// Takes the place of whatever has this name, once it is committed.
    pub fn create(task: &Task, name: String, value: T) -> Result<Self> {
        Ok(Self { version: Version::read(task, name)?.0, value })
    }

    fn replace(&mut self, task: &Task, bytes: Vec<u8>) -> Result<()> {
        self.version.replace(task, bytes, self.value.words().unwrap_or(&mut Words::default()))
    }

    /// Stores the value if it has changed. It may fail with [`CONFLICT`].
    pub fn commit(&mut self, task: &Task) -> Result<()> {
        let bytes = encode(&self.value)?;
        let is_changed = self.value.words().is_some_and(|words| words.is_changed());
        if is_changed || bytes != self.version.bytes() { self.replace(task, bytes) } else { Ok(()) }
    }

    /// Stores it even if it has not changed, so that all who have read it must start again.
    pub fn rewrite(&mut self, task: &Task) -> Result<()> {
        self.replace(task, encode(&self.value)?)
    }

    /// Leaves a file without a value, which the next one of this name takes over. It may fail with
    /// [`CONFLICT`].
    pub fn clear(&mut self, task: &Task) -> Result<()> {
        self.version.replace(task, Vec::new(), &mut Words::default())
    }

    /// Like [`Self::clear`], but leaves no file. The name must not be used again soon.
    pub fn destroy(mut self, task: &Task) -> Result<()> {
        self.clear(task)?;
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
