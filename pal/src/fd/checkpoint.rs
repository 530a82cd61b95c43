//! Host fds in checkpoints. One is written as its number, and can be read only where it has no owner.

use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::num::NonZeroUsize;

use lock_api::{GetThreadId, ReentrantMutex};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::HostFd;
use crate::context::fds::{FdScope, Unowned};
use crate::errno::Result;
use crate::sync::RawMutex;
use crate::{context, layout};

/// Tells the C library's threads apart.
struct ThreadPointer;

// SAFETY: in the x86-64 ABI, FS points at each thread's own control block, which starts with its address.
unsafe impl GetThreadId for ThreadPointer {
    const INIT: Self = Self;

    fn nonzero_thread_id(&self) -> NonZeroUsize {
        let address: usize;
        // SAFETY: only reads that word.
        unsafe { core::arch::asm!("mov {}, fs:[0]", out(reg) address, options(nostack, readonly)) };
        NonZeroUsize::new(address).expect("the C library has set the thread up")
    }
}

/// Lends the thread's scope. Threads that have no block take turns with one.
fn with_scope<T>(work: impl FnOnce(&FdScope) -> T) -> T {
    static COMMON: ReentrantMutex<RawMutex, ThreadPointer, FdScope> =
        ReentrantMutex::new(FdScope::new());
    let common = (!layout::is_guest_process()).then(|| COMMON.lock());
    work(common.as_deref().unwrap_or_else(|| &context::current().fds))
}

/// How a [`HostFd`] is written.
#[derive(Serialize, Deserialize)]
#[serde(rename = "HostFd")]
struct Written(i32);

fn note(number: i32) {
    with_scope(|FdScope { recorded, .. }| {
        let mut numbers = recorded.take();
        numbers.iter_mut().for_each(|numbers| numbers.push(number));
        recorded.set(numbers);
    })
}

fn claim(written: i32) -> Option<HostFd> {
    let (number, has_owner) = with_scope(|scope| {
        let mut unowned = scope.unowned.take();
        let taken = unowned.take(written);
        scope.unowned.set(unowned);
        taken
    })?;
    if !has_owner {
        return Some(HostFd(number));
    }
    // SAFETY: takes no pointer. The duplicate lies above, since a restore needs the low numbers.
    HostFd::opened(unsafe { host!(SYS_fcntl, number, libc::F_DUPFD_CLOEXEC, number) }).ok()
}

impl Serialize for HostFd {
    fn serialize<S: Serializer>(&self, serializer: S) -> core::result::Result<S::Ok, S::Error> {
        note(self.0);
        Written(self.0).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for HostFd {
    fn deserialize<D: Deserializer<'de>>(from: D) -> core::result::Result<Self, D::Error> {
        claim(Written::deserialize(from)?.0).ok_or_else(|| D::Error::custom("no such host fd"))
    }
}

fn with_unowned<T>(unowned: Unowned, decode: impl FnOnce() -> T) -> (T, Unowned) {
    with_scope(|scope| {
        let outer = scope.unowned.replace(unowned);
        (decode(), scope.unowned.replace(outer))
    })
}

/// Runs `decode`, in which a [`HostFd`] that was written as one of these numbers becomes the fd beside
/// it, and any other is an error. A number that comes twice gives a duplicate. The rest are closed.
pub fn decode_with<T>(
    fds: impl IntoIterator<Item = (i32, HostFd)>,
    decode: impl FnOnce() -> T,
) -> T {
    let fds = fds.into_iter().map(|(written, fd)| (written, (ManuallyDrop::new(fd).0, false)));
    let (decoded, left) = with_unowned(Unowned::Listed(fds.collect()), decode);
    if let Unowned::Listed(left) = left {
        left.into_values().filter(|(_, is_taken)| !is_taken).for_each(|(fd, _)| drop(HostFd(fd)));
    }
    decoded
}

/// Runs `restore`, in which each [`HostFd`] is the fd of the number that was written.
///
/// # Safety
/// The fds that it names must be open, and no owner that they had may be used or dropped again.
pub(crate) unsafe fn inheriting<T>(restore: impl FnOnce() -> T) -> T {
    with_unowned(Unowned::Inherited(Vec::new()), restore).0
}

/// The host fds that a checkpoint refers to, in order.
pub struct Inherited(Vec<i32>);

impl Inherited {
    /// Runs `serialize`, and collects every [`HostFd`] that it writes outside an inner `record`.
    pub fn record<T>(serialize: impl FnOnce() -> T) -> (T, Self) {
        with_scope(|FdScope { recorded, .. }| {
            let outer = recorded.replace(Some(Vec::new()));
            let result = serialize();
            let mut fds = recorded.replace(outer).unwrap_or_default();
            fds.sort_unstable();
            (result, Self(fds))
        })
    }

    pub fn numbers(&self) -> &[i32] {
        &self.0
    }

    /// Makes these fds, and no other that is open now, survive the host's `execve`.
    pub(crate) fn keep_across_exec(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) }?;
        // SAFETY: takes no pointer.
        self.0
            .iter()
            .try_for_each(|&fd| unsafe { host!(SYS_fcntl, fd, libc::F_SETFD, 0) }.map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fd::{memfd, own_pipe};

    fn decode<T: for<'a> Deserialize<'a>>(numbers: impl Serialize) -> Option<T> {
        postcard::from_bytes(&postcard::to_allocvec(&numbers).unwrap()).ok()
    }

    #[test]
    fn bytes_cannot_take_an_fd_from_its_owner() {
        let file = memfd(b"owned", 0).unwrap();
        assert!(decode::<HostFd>(file.number()).is_none());
        assert!(decode_with([], || decode::<HostFd>(file.number())).is_none());
        assert!(file.stat().is_ok());
    }

    #[test]
    fn a_written_number_becomes_the_fd_that_was_given_for_it() {
        let (file, (reader, writer)) = (memfd(b"given", 0).unwrap(), own_pipe().unwrap());
        let (number, identity) = (file.number(), file.stat().unwrap().identity());
        let [first, second] = decode_with([(900, file), (901, writer)], || {
            assert!(decode_with([], || decode::<HostFd>(900)).is_none());
            decode::<[HostFd; 2]>([900, 900]).unwrap()
        });
        assert!(first.number() == number && second.number() > number);
        assert_eq!(second.stat().unwrap().identity(), identity);
        // The writer was not named, so the pipe is at its end.
        assert_eq!(reader.is_readable_within(crate::abi::Timespec::ZERO), Ok(true));
    }

    #[test]
    fn records_nest() {
        let (outer, inner) = own_pipe().unwrap();
        let (within, around) = Inherited::record(|| {
            let (_, within) = Inherited::record(|| postcard::to_allocvec(&inner));
            postcard::to_allocvec(&outer).map(|_| within).unwrap()
        });
        assert_eq!([within.numbers(), around.numbers()], [[inner.number()], [outer.number()]]);
    }
}
