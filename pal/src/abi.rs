//! Linux's structs that several kinds of object use. Each is public under the kind that it is about.

use serde::{Deserialize, Serialize};
use x86_64::registers::rflags::RFlags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Linux's `struct timespec`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Timespec {
    pub seconds: i64,
    pub nanoseconds: i64,
}

const BILLION: i64 = 1_000_000_000;

impl Timespec {
    pub const ZERO: Self = Self { seconds: 0, nanoseconds: 0 };

    /// Whether Linux accepts it as a timeout.
    pub fn is_valid(self) -> bool {
        self.seconds >= 0 && (0..BILLION).contains(&self.nanoseconds)
    }

    pub fn as_nanoseconds(self) -> i64 {
        self.seconds.saturating_mul(BILLION).saturating_add(self.nanoseconds)
    }

    /// Negative values become zero.
    pub fn from_nanoseconds(nanoseconds: i64) -> Self {
        let nanoseconds = nanoseconds.max(0);
        Self { seconds: nanoseconds / BILLION, nanoseconds: nanoseconds % BILLION }
    }
}

/// Linux's `struct timeval`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Timeval {
    pub seconds: i64,
    pub microseconds: i64,
}

/// The 48 bytes of `siginfo_t` that Linux uses. What `fields` means depends on the signal and code.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct SigInfo {
    pub signal: i32,
    pub errno: i32,
    pub code: i32,
    /// Padding to Linux. Between the instance's processes, 1 if the signal is for one thread.
    pub for_thread: i32,
    pub fields: [u64; 4],
}

/// Linux's `struct rusage`.
#[derive(
    Clone, Copy, Debug, Serialize, Deserialize, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Usage {
    pub user_time: Timeval,
    pub system_time: Timeval,
    pub counters: [i64; 14],
}

/// Linux's `struct rlimit`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// A thread's registration for restartable sequences.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Rseq {
    pub area: u64,
    pub len: u32,
    pub signature: u32,
}

/// The general registers, in the order of Linux's `struct sigcontext`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

impl Registers {
    /// Those of a syscall.
    pub fn arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }
}

/// All that a guest can set besides the arithmetic flags. They are clear while the LibOS runs.
pub(crate) const UNUSUAL_FLAGS: RFlags = RFlags::DIRECTION_FLAG
    .union(RFlags::TRAP_FLAG)
    .union(RFlags::ALIGNMENT_CHECK)
    .union(RFlags::NESTED_TASK)
    .union(RFlags::ID);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nanoseconds_saturate_and_never_go_below_zero() {
        let time = Timespec { seconds: 3, nanoseconds: BILLION - 1 };
        assert_eq!(Timespec::from_nanoseconds(time.as_nanoseconds()), time);
        assert_eq!(Timespec { seconds: i64::MAX, nanoseconds: 1 }.as_nanoseconds(), i64::MAX);
        assert_eq!(Timespec::from_nanoseconds(-1), Timespec::ZERO);
        assert!(time.is_valid() && !Timespec { nanoseconds: BILLION, ..time }.is_valid());
    }
}
