//! The guest's clock ids, which may name a process or a thread.

use core::fmt::{self, Formatter};

use sedge_pal::process::Usage;
use sedge_pal::time::clock::Timeval;

use super::task::Task;
use crate::base::abi::Show;
use crate::base::prelude::*;

constants! {
    FixedClock: i32 {
        CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID,
        CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME,
        CLOCK_REALTIME_ALARM, CLOCK_BOOTTIME_ALARM, CLOCK_TAI,
    }
}

/// A guest's `clockid_t`. A negative one holds the complement of a pid, a tid or an fd above three
/// bits that say which, and what is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Clock(pub i32);

const PER_THREAD: i32 = 4;
const USER_TIME: i32 = 1;
const SCHEDULED_TIME: i32 = 2;
const DEVICE: i32 = 3;

fn cpu_clock(owner: HostPid, kind: i32) -> i32 {
    !owner.raw() << 3 | kind
}

/// The times in the `struct rusage` of a host process.
pub(crate) fn usage_of(process: HostPid) -> Usage {
    let read = |kind| {
        pal::time::clock::now(cpu_clock(process, kind)).map_or(0, |it| it.as_nanoseconds() / 1000)
    };
    let (user, both) = (read(USER_TIME), read(0));
    let time =
        |micros: i64| Timeval { seconds: micros / 1_000_000, microseconds: micros % 1_000_000 };
    Usage { user_time: time(user), system_time: time((both - user).max(0)), counters: [0; _] }
}

impl Clock {
    fn owner_and_kind(self) -> Option<(Pid, i32)> {
        (self.0 < 0).then_some((!(self.0 >> 3), self.0 & 7))
    }

    pub(crate) fn is_device(self) -> bool {
        matches!(self.owner_and_kind(), Some((_, DEVICE)))
    }

    /// The host's id for the clock. The host judges whether it exists.
    #[inline]
    pub fn host(self, task: &Task) -> Result<i32> {
        match self.owner_and_kind() {
            Some((_, DEVICE)) => Err(EINVAL),
            None | Some((0, _)) => Ok(self.0),
            Some((owner, kind)) => {
                task.registry().thread(owner).map(|(_, host)| cpu_clock(host, kind)).or(Err(EINVAL))
            }
        }
    }

    /// How many nanoseconds a CPU clock of the caller's process is ahead of the host's, in a copy.
    pub(crate) fn offset(self, task: &Task) -> i64 {
        let (owner, kind) = match FixedClock(self.0) {
            FixedClock::CLOCK_PROCESS_CPUTIME_ID => (0, SCHEDULED_TIME),
            FixedClock::CLOCK_THREAD_CPUTIME_ID => (0, PER_THREAD | SCHEDULED_TIME),
            _ => match self.owner_and_kind() {
                Some(found) => found,
                None => return 0,
            },
        };
        let [user, system] = match (owner, kind & PER_THREAD) {
            (0, PER_THREAD) => task.thread().earlier_usage().times(),
            (_, PER_THREAD) => {
                let thread = task.threads().get(&owner).cloned();
                thread.map_or([0; 2], |thread| thread.earlier_usage().times())
            }
            _ if owner == 0 || owner == task.pid() => task.earlier_usage(libc::RUSAGE_SELF).times(),
            _ => [0; 2],
        };
        if kind & !PER_THREAD == USER_TIME { user } else { user.saturating_add(system) }
    }

    /// Like [`Self::host`], but an id that means the same clock on every thread.
    pub(crate) fn pinned(self, task: &Task) -> Result<i32> {
        let own = |kind| cpu_clock(pal::thread::host_tid(), kind);
        match self.owner_and_kind() {
            None if self.0 == libc::CLOCK_THREAD_CPUTIME_ID => Ok(own(PER_THREAD | SCHEDULED_TIME)),
            Some((0, kind)) if kind & PER_THREAD != 0 => Ok(own(kind)),
            _ => self.host(task),
        }
    }
}

impl Show for Clock {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Some((owner, kind)) = self.owner_and_kind() else { return FixedClock(self.0).show(f) };
        let scope = if kind & PER_THREAD == 0 { "PROCESS" } else { "THREAD" };
        match ["PROF", "VIRT", "SCHED"].get(kind as usize & 3) {
            Some(counted) => write!(f, "MAKE_{scope}_CPUCLOCK({owner}, CPUCLOCK_{counted})"),
            None if kind == DEVICE => write!(f, "FD_TO_CLOCKID({owner})"),
            None => self.0.show(f),
        }
    }
}
value_arg!(Clock, |register| Clock(register as i32));
