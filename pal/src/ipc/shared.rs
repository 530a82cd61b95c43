//! The memory that all processes of an instance share.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

use serde::{Deserialize, Serialize};
use zerocopy::FromBytes;

use crate::errno::{EINVAL, Result};
use crate::fd::HostFd;
use crate::layout::{self, PAGE, READ_WRITE};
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
    /// The file's identity, and the mapping's length with its protection.
    key: [AtomicU64; 3],
}

/// A guest's process has the registry, the table of inodes at each of its sizes, and an index for
/// each image. One that has used them all maps again on each call.
static ATTACHED: [Attached; 32] =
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
        if self.len < size_of::<T>() as u64 {
            return Err(EINVAL);
        }
        let start = self.map(size_of::<T>(), READ_WRITE)?;
        // SAFETY: the mapping is aligned, long enough and never unmapped, and any bytes are a valid
        // `T`, which others change only as they would change atomics.
        Ok(unsafe { &*(start as *const T) })
    }

    /// Like [`Self::attach`], for a file that grows. A word beyond its end faults.
    #[inline]
    pub fn words(&self, count: usize) -> Result<&'static [AtomicU64]> {
        let start = self.map(count.checked_mul(8).ok_or(EINVAL)?, READ_WRITE)?;
        // SAFETY: as for `attach`.
        Ok(unsafe { core::slice::from_raw_parts(start as *const AtomicU64, count) })
    }

    /// Like [`Self::attach`], for the whole of a file that is only read.
    #[inline]
    pub fn read_only(&self) -> Result<ReadOnly> {
        let len = self.len as usize;
        Ok(ReadOnly { start: self.map(len, libc::PROT_READ)? as usize, len })
    }

    fn map(&self, len: usize, protection: i32) -> Result<u64> {
        let key = [self.identity.0, self.identity.1, (len as u64) << 2 | protection as u64];
        for attached in ATTACHED.iter().take(USED.load(Relaxed)) {
            let start = attached.start.load(Acquire);
            let has = |index: usize| attached.key[index].load(Relaxed) == key[index];
            let is_it = has(1) && has(2) && has(0);
            if start != 0 && is_it && layout::is_guarded(start, len) {
                return Ok(start);
            }
        }
        let start = layout::map_guarded(len, protection, libc::MAP_SHARED, self.fd.0)? as u64;
        if let Some(attached) = ATTACHED.get(USED.fetch_add(1, Relaxed)) {
            attached.key.iter().zip(key).for_each(|(word, value)| word.store(value, Relaxed));
            attached.start.store(start, Release);
        }
        Ok(start)
    }
}

/// The words of a file, which is mapped for as long as this lives. One beyond the file's end faults.
pub struct MappedWords {
    start: usize,
    count: usize,
}

impl MappedWords {
    pub fn new(file: &HostFd, count: usize) -> Result<Self> {
        let len = count.checked_mul(8).ok_or(EINVAL)?;
        let start = layout::map_guarded(len, READ_WRITE, libc::MAP_SHARED, file.0)?;
        Ok(Self { start: start as usize, count })
    }
}

impl core::ops::Deref for MappedWords {
    type Target = [AtomicU64];

    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lasts as long as `self`, and others change it only as
        // they would change atomics.
        unsafe { core::slice::from_raw_parts(self.start as *const AtomicU64, self.count) }
    }
}

impl Drop for MappedWords {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing borrows from it any more.
        unsafe { layout::unmap_own(self.start as *mut u8, self.count * 8) }
    }
}

/// A mapped file that another process may write, and that is therefore only copied from.
#[derive(Clone, Copy)]
pub struct ReadOnly {
    start: usize,
    len: usize,
}

impl ReadOnly {
    /// `None` unless it lies inside, and is aligned.
    #[inline]
    pub fn get<T: FromBytes + Copy>(self, offset: usize) -> Option<T> {
        let fits = offset.checked_add(size_of::<T>())? <= self.len;
        let place = self.start.wrapping_add(offset) as *const T;
        // SAFETY: the mapping is never unmapped, and any bytes are a valid `T`.
        (fits && place.is_aligned()).then(|| unsafe { place.read_volatile() })
    }

    /// How the `len` bytes at `offset` sort against `other`.
    #[inline]
    pub fn compare(self, offset: usize, len: usize, other: &[u8]) -> Option<core::cmp::Ordering> {
        for (own, other) in self.bytes(offset, len)?.zip(other) {
            if own != *other {
                return Some(own.cmp(other));
            }
        }
        Some(len.cmp(&other.len()))
    }

    #[inline]
    pub fn bytes(self, offset: usize, len: usize) -> Option<impl Iterator<Item = u8>> {
        let end = offset.checked_add(len).filter(|&end| end <= self.len)?;
        // SAFETY: each lies in the mapping, which is never unmapped.
        Some(
            (offset..end)
                .map(move |at| unsafe { ((self.start + at) as *const u8).read_volatile() }),
        )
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
