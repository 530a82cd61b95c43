//! The `fcntl` commands and file locks that the host carries out.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::broker::{self, Duties, ProcessChange, Request};
use crate::errno::{EINVAL, Result};
use crate::fd::HostFd;
use crate::host::retry;
use crate::pid::HostPid;

/// A command whose argument and result are plain numbers.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Control {
    SetStatusFlags = libc::F_SETFL,
    SetSignal = 10,
    GetSignal = 11,
    SetLease = libc::F_SETLEASE,
    GetLease = libc::F_GETLEASE,
    Notify = libc::F_NOTIFY,
    WasCreated = 1028,
    SetPipeSize = libc::F_SETPIPE_SZ,
    GetPipeSize = libc::F_GETPIPE_SZ,
    AddSeals = libc::F_ADD_SEALS,
    GetSeals = libc::F_GET_SEALS,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum LockCommand {
    Test = libc::F_GETLK,
    Set = libc::F_SETLK,
    Wait = libc::F_SETLKW,
    TestOpenFile = libc::F_OFD_GETLK,
    SetOpenFile = libc::F_OFD_SETLK,
    WaitOpenFile = libc::F_OFD_SETLKW,
}

/// Linux's `struct flock`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RecordLock {
    pub kind: i16,
    pub whence: i16,
    pub padding: u32,
    pub start: i64,
    pub len: i64,
    pub pid: i32,
    pub end_padding: u32,
}

/// Linux's `struct f_owner_ex`: who is signalled when a file is ready.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Owner {
    pub kind: i32,
    pub pid: HostPid,
}

pub const F_SETOWN_EX: i32 = 15;
/// The kind of [`Owner`] that is a process group.
pub const F_OWNER_PGRP: i32 = 2;
const F_GETOWN_EX: i32 = 16;
const F_DUPFD_QUERY: i32 = 1027;
const F_GET_RW_HINT: i32 = 1035;
const F_SET_RW_HINT: i32 = 1036;

impl HostFd {
    pub fn control(&self, command: Control, value: u64) -> Result<u64> {
        // SAFETY: none of these commands takes a pointer.
        unsafe { host!(SYS_fcntl, self, command as i32, value) }
    }

    /// Whether both fds share one open file. A host before Linux 6.10 gives [`EINVAL`].
    pub fn is_duplicate_of(&self, other: &Self) -> Result<bool> {
        // SAFETY: takes no pointer.
        unsafe { host!(SYS_fcntl, self, F_DUPFD_QUERY, other) }.map(|same| same != 0)
    }

    /// May sleep.
    #[inline]
    pub fn lock_record(&self, command: LockCommand, lock: &mut RecordLock) -> Result<()> {
        // SAFETY: reads, and may write, a struct flock.
        unsafe { host_blocking!(SYS_fcntl, self, command as i32, &raw mut *lock) }.map(drop)
    }

    /// Like [`HostFd::lock_record`], for a lock of the LibOS's own: it is not interrupted.
    pub fn lock_own_record(&self, command: LockCommand, lock: &mut RecordLock) -> Result<()> {
        // SAFETY: reads, and may write, a struct flock.
        retry(|| unsafe { host!(SYS_fcntl, self, command as i32, &raw mut *lock) }).map(drop)
    }

    /// `flock`. May sleep.
    pub fn lock_whole(&self, operation: u32) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { host_blocking!(SYS_flock, self, operation) }.map(drop)
    }

    pub fn signal_owner(&self) -> Result<Owner> {
        let mut owner = Owner::default();
        // SAFETY: writes a struct f_owner_ex.
        unsafe { host!(SYS_fcntl, self, F_GETOWN_EX, &raw mut owner) }?;
        Ok(owner)
    }

    pub fn set_signal_owner(&self, owner: Owner) -> Result<()> {
        if owner.pid.raw() < 0 {
            return Err(EINVAL);
        } else if broker::has(Duties::SIGNALS) {
            let request = Request::Process(owner.pid, ProcessChange::Own(owner.kind));
            return broker::ask(request, &[self]);
        }
        // SAFETY: reads a struct f_owner_ex.
        unsafe { host!(SYS_fcntl, self, F_SETOWN_EX, &raw const owner) }.map(drop)
    }

    /// How long written data is expected to live.
    pub fn write_hint(&self) -> Result<u64> {
        let mut hint = 0u64;
        // SAFETY: writes a u64.
        unsafe { host!(SYS_fcntl, self, F_GET_RW_HINT, &raw mut hint) }?;
        Ok(hint)
    }

    pub fn set_write_hint(&self, hint: u64) -> Result<()> {
        // SAFETY: reads a u64.
        unsafe { host!(SYS_fcntl, self, F_SET_RW_HINT, &raw const hint) }.map(drop)
    }
}
