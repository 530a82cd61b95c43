//! The memory that all processes of an instance share.

use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use zerocopy::FromBytes;

use crate::errno::{EINVAL, Result};
use crate::fd::HostFd;

/// Maps a file of at least the size of `T` for the rest of the process's life.
///
/// Other processes write it at any time and may be killed at any time, so `T` consists of atomics.
pub fn map<T: FromBytes + Sync>(file: &HostFd) -> Result<&'static T> {
    if (file.stat()?.size as usize) < size_of::<T>() {
        return Err(EINVAL);
    }
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the host picks unused, page-aligned addresses, which are never unmapped, and any
    // bytes are a valid `T`.
    unsafe {
        let start = host!(SYS_mmap, 0, size_of::<T>(), protection, libc::MAP_SHARED, file, 0)?;
        Ok(&*(start as *const T))
    }
}

/// Like [`map`], for the process's own instance. A forked child finds the mapping already there.
pub fn attach<T: FromBytes + Sync>(file: &HostFd) -> Result<&'static T> {
    static START: AtomicPtr<()> = AtomicPtr::new(ptr::null_mut());
    static LEN: AtomicUsize = AtomicUsize::new(0);
    if LEN.load(Relaxed) != size_of::<T>() {
        START.store(ptr::from_ref(map::<T>(file)?).cast_mut().cast(), Relaxed);
        LEN.store(size_of::<T>(), Relaxed);
    }
    // SAFETY: `map` made a mapping of this size, and any bytes are a valid `T`.
    Ok(unsafe { &*START.load(Relaxed).cast() })
}
