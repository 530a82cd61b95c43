//! What the registry has for each process.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use sedge_pal::process::Limit;
use zerocopy::FromBytes;

use crate::base::credentials::shown::SharedCredentials;
use crate::base::prelude::*;

pub(super) const MAX_PROCESSES: usize = 8192;

/// A process, group or session, by the guest's id and the host's.
#[derive(FromBytes)]
#[repr(transparent)]
pub(crate) struct IdPair(AtomicU64);

pub(super) fn pack(guest: Pid, host: HostPid) -> u64 {
    u64::from(guest as u32) << 32 | u64::from(host.raw() as u32)
}

impl IdPair {
    #[inline]
    pub fn get(&self) -> (Pid, HostPid) {
        let both = self.0.load(Acquire);
        ((both >> 32) as Pid, HostPid::from_raw(both as i32))
    }

    pub fn set(&self, (guest, host): (Pid, HostPid)) {
        self.0.store(pack(guest, host), Release);
    }

    pub(super) fn replace(&self, old: (Pid, HostPid), new: (Pid, HostPid)) -> bool {
        self.0.compare_exchange(pack(old.0, old.1), pack(new.0, new.1), SeqCst, Relaxed).is_ok()
    }
}

/// What other processes need to know about a process, from its fork until it is reaped.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct Record {
    /// Zero if the record is free. Until the fork has happened, the host's id is its creator's, negated.
    pub(super) ids: IdPair,
    pub group: IdPair,
    pub session: IdPair,
    pub parent: IdPair,
    /// The thread of its parent that made it.
    pub parent_thread: AtomicI32,
    /// Not zero once it has executed a program.
    pub has_executed: AtomicU32,
    pub is_undumpable: AtomicU32,
    /// Its wait status, if the LibOS has ended it by a signal. The host knows of no core file, and
    /// shows this only to the parent.
    pub fatal_status: AtomicU32,
    /// Its first thread's.
    pub credentials: SharedCredentials,
    /// How many threads it has besides.
    pub other_threads: AtomicU32,
    /// Not zero if their credentials may differ.
    pub has_unlike_threads: AtomicU32,
    /// A bit for each resource whose limit is in its annex.
    pub own_limits: AtomicU32,
    /// The soft and hard `RLIMIT_NOFILE`.
    pub open_files: [AtomicU64; 2],
    /// By [`GuestLimit`]. The words are inverted, so that zero is no limit.
    soft_limits: [AtomicU64; GuestLimit::ALL.len()],
    /// The device and inode of its program as guests see them, or zeros if nobody can write to that.
    pub(super) program: [AtomicU64; 2],
    /// The address of its `ProcInfo`, in its own memory.
    pub proc_info: AtomicU64,
    /// The first syscall sites at which it trapped before `execve`, for its parent to patch.
    pub trapped_at: [[AtomicU64; 2]; 4],
}

/// A soft limit that the host does not know, since it would count what is Sedge's own.
#[derive(Clone, Copy)]
pub(crate) enum GuestLimit {
    FileSize,
    Data,
    AddressSpace,
    Core,
}

impl GuestLimit {
    pub const ALL: [Self; 4] = [Self::FileSize, Self::Data, Self::AddressSpace, Self::Core];

    pub fn of(resource: u32) -> Option<Self> {
        match resource {
            libc::RLIMIT_FSIZE => Some(Self::FileSize),
            libc::RLIMIT_DATA => Some(Self::Data),
            libc::RLIMIT_AS => Some(Self::AddressSpace),
            libc::RLIMIT_CORE => Some(Self::Core),
            _ => None,
        }
    }
}

/// A process of the instance, as it was when it was looked up.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub pid: Pid,
    pub host: HostPid,
    pub index: usize,
    pub record: &'static Record,
}

impl Member {
    /// Whether it is pid 1 and runs no guest. Like a kernel thread, it has no memory and no files.
    pub fn is_reaper(&self) -> bool {
        self.index == MAX_PROCESSES
    }
}

impl Record {
    /// The process that is forking it, if that has yet to happen.
    pub(super) fn creator(&self) -> Option<HostPid> {
        let host = self.ids.get().1.raw();
        (host < 0).then(|| HostPid::from_raw(host.wrapping_neg()))
    }

    #[inline(always)]
    pub fn soft_limit(&self, which: GuestLimit) -> u64 {
        !self.soft_limits[which as usize].load(Relaxed)
    }

    #[inline]
    pub fn set_soft_limit(&self, which: GuestLimit, limit: u64) {
        self.soft_limits[which as usize].store(!limit, Relaxed);
    }

    /// `RLIMIT_NOFILE`.
    pub fn open_files_limit(&self) -> Limit {
        let [soft, hard] = self.open_files.each_ref().map(|bound| bound.load(Relaxed));
        Limit { soft, hard }
    }

    pub fn set_open_files_limit(&self, limit: Limit) {
        let [soft, hard] = &self.open_files;
        soft.store(limit.soft, Relaxed);
        hard.store(limit.hard, Relaxed);
    }
}

sedge_pal::shareable!(IdPair { 0 });
sedge_pal::shareable!(Record {
    ids,
    group,
    session,
    parent,
    parent_thread,
    has_executed,
    is_undumpable,
    fatal_status,
    credentials,
    other_threads,
    has_unlike_threads,
    own_limits,
    open_files,
    soft_limits,
    program,
    proc_info,
    trapped_at
});
