//! The host's ids of processes, threads, groups and sessions, which no guest's id can be mistaken for.

use core::fmt;
use core::num::ParseIntError;
use core::str::FromStr;
use core::sync::atomic::{AtomicI32, Ordering};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::host::Word;

/// The host's id for a process or thread, or for the group or session that a process leads.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[serde(transparent)]
#[repr(transparent)]
pub struct HostPid(i32);

impl HostPid {
    /// As an argument: the caller.
    pub const CURRENT: Self = Self(0);
    /// As an answer: nobody, or somebody outside the pid namespace.
    pub const NONE: Self = Self(0);

    /// For a number that the host has given, as in a `siginfo_t`.
    #[inline]
    pub const fn from_raw(number: i32) -> Self {
        Self(number)
    }

    #[inline]
    pub const fn raw(self) -> i32 {
        self.0
    }

    /// Whether it can be the id of a task.
    #[inline]
    pub const fn is_some(self) -> bool {
        self.0 > 0
    }

    #[inline]
    pub(crate) fn returned(register: u64) -> Self {
        Self(register as i32)
    }
}

impl fmt::Display for HostPid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for HostPid {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl Word for HostPid {
    #[inline(always)]
    fn word(self) -> u64 {
        self.0 as u64
    }
}

/// A [`HostPid`] that threads or processes share. It starts as [`HostPid::NONE`].
#[derive(Default, FromBytes)]
#[repr(transparent)]
pub struct AtomicHostPid(AtomicI32);

impl AtomicHostPid {
    #[inline]
    pub fn load(&self, order: Ordering) -> HostPid {
        HostPid(self.0.load(order))
    }

    #[inline]
    pub fn store(&self, pid: HostPid, order: Ordering) {
        self.0.store(pid.0, order);
    }
}

pub fn host_pid() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getpid) }.map_or(HostPid::NONE, HostPid::returned)
}

pub fn host_parent() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getppid) }.map_or(HostPid::NONE, HostPid::returned)
}

pub fn host_tid() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_gettid) }.map_or(HostPid::NONE, HostPid::returned)
}
