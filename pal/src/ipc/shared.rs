//! The memory that all processes of an instance share.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use serde::{Deserialize, Serialize};
use zerocopy::FromBytes;

use crate::errno::{EINVAL, Result};
use crate::fd::HostFd;
use crate::layout::{self, PAGE};
use crate::pid::AtomicHostPid;

/// What may lie in memory that other processes write at any time. [`crate::shareable`] implements it.
///
/// # Safety
/// The type must consist of atomics.
pub unsafe trait Shareable: FromBytes + Sync {}

macro_rules! atomics {
    ($($atomic:ty)*) => {$(
        // SAFETY: it is one atomic.
        unsafe impl Shareable for $atomic {}
    )*};
}
atomics!(AtomicI32 AtomicI64 AtomicU32 AtomicU64 AtomicHostPid);

// SAFETY: it holds nothing but its elements.
unsafe impl<T: Shareable, const N: usize> Shareable for [T; N] {}

/// Makes a struct [`Shareable`], if each of its fields is: `shareable!(Pair { first, second })`.
/// It does not compile unless every field is named. Those of a tuple struct are numbers.
#[macro_export]
macro_rules! shareable {
    ($name:ident { $($field:tt),* $(,)? }) => {
        // SAFETY: the function below compiles only if all the fields are shareable.
        unsafe impl $crate::ipc::shared::Shareable for $name {}

        const _: fn(&$name) = |value| {
            fn check(_: &impl $crate::ipc::shared::Shareable) {}
            let $name { $($field: _),* } = value;
            $(check(&value.$field);)*
        };
    };
}

/// A file that processes map to share it.
#[derive(Serialize, Deserialize)]
pub struct SharedFile {
    fd: HostFd,
    /// Kept here, so that a new process needs no host call to find its inherited mapping.
    identity: (u64, u64),
    len: u64,
}

/// A mapping that this process has made or inherited. It is written once, and `start` last.
struct Attached {
    start: AtomicU64,
    /// The file's identity, and the mapping's length.
    key: [AtomicU64; 3],
}

/// A guest's process has one. A process that has used them all maps again on each call.
static ATTACHED: [Attached; 8] =
    [const { Attached { start: AtomicU64::new(0), key: [const { AtomicU64::new(0) }; 3] } }; _];
static USED: AtomicUsize = AtomicUsize::new(0);

impl SharedFile {
    /// Nobody may shorten the file, or its mappings will fault.
    pub fn new(fd: HostFd) -> Result<Self> {
        let stat = fd.stat()?;
        Ok(Self { fd, identity: stat.identity(), len: stat.size as u64 })
    }

    pub fn fd(&self) -> &HostFd {
        &self.fd
    }

    /// Maps the start of the file for the rest of the process's life, or finds it mapped already.
    pub fn attach<T: Shareable>(&self) -> Result<&'static T> {
        const { assert!(size_of::<T>() > 0 && align_of::<T>() <= PAGE as usize) };
        let start = self.map(size_of::<T>())?;
        // SAFETY: the mapping is aligned, long enough and never unmapped, and any bytes are a valid
        // `T`, which others change only as they would change atomics.
        Ok(unsafe { &*(start as *const T) })
    }

    fn map(&self, len: usize) -> Result<u64> {
        if self.len < len as u64 {
            return Err(EINVAL);
        }
        let key = [self.identity.0, self.identity.1, len as u64];
        for attached in &ATTACHED {
            let start = attached.start.load(Acquire);
            let is_it = attached.key.each_ref().map(|word| word.load(Relaxed)) == key;
            if start != 0 && is_it && layout::is_guarded(start, len) {
                return Ok(start);
            }
        }
        let start = layout::map_guarded(len, libc::MAP_SHARED, self.fd.0)? as u64;
        if let Some(attached) = ATTACHED.get(USED.fetch_add(1, Relaxed)) {
            attached.key.iter().zip(key).for_each(|(word, value)| word.store(value, Relaxed));
            attached.start.store(start, Release);
        }
        Ok(start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(FromBytes)]
    #[repr(C)]
    struct Word(AtomicU32);
    shareable!(Word { 0 });

    fn holding(bytes: &[u8]) -> SharedFile {
        let fd = crate::fd::memfd(b"shared", 0).unwrap();
        fd.write_all(bytes).unwrap();
        SharedFile::new(fd).unwrap()
    }

    #[test]
    fn each_file_is_attached_once_and_shows_its_own_bytes() {
        let files = [1_u32, 2].map(|value| holding(&value.to_ne_bytes()));
        let words = files.each_ref().map(|file| file.attach::<Word>().unwrap());
        assert_eq!(words.map(|word| word.0.load(Relaxed)), [1, 2]);
        let again = SharedFile::new(files[0].fd.duplicate().unwrap()).unwrap();
        assert!(core::ptr::eq(again.attach::<Word>().unwrap(), words[0]));
        assert_eq!(holding(b"abc").attach::<Word>().err(), Some(EINVAL));
    }
}
