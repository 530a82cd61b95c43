//! Clock ids, and reading a clock.

use core::fmt::{self, Formatter};

use sedge_pal::time::clock::{Timespec, Timeval};

use crate::abi::Show;
use crate::prelude::*;

syscalls! { Time:
    clock_gettime(clock: Clock, time: Out<Timespec>);
    clock_getres(clock: Clock, resolution: Option<Out<Timespec>>);
    gettimeofday(time: Option<Out<Timeval>>, zone: Option<Out<TimeZone>>);
    time(seconds: Option<Out<i64>>);
}

constants! {
    FixedClock: i32 {
        CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID,
        CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME,
        CLOCK_REALTIME_ALARM, CLOCK_BOOTTIME_ALARM, CLOCK_TAI,
    }
}

abi_struct! { TimeZone { tz_minuteswest: i32, tz_dsttime: i32 } }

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

impl Clock {
    fn owner_and_kind(self) -> Option<(Pid, i32)> {
        (self.0 < 0).then_some((!(self.0 >> 3), self.0 & 7))
    }

    pub(super) fn is_device(self) -> bool {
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
    pub(super) fn lead(self, task: &Task) -> i64 {
        let (owner, kind) = match FixedClock(self.0) {
            FixedClock::CLOCK_PROCESS_CPUTIME_ID => (0, SCHEDULED_TIME),
            FixedClock::CLOCK_THREAD_CPUTIME_ID => (0, PER_THREAD | SCHEDULED_TIME),
            _ => match self.owner_and_kind() {
                Some(found) => found,
                None => return 0,
            },
        };
        let [user, system] = match (owner, kind & PER_THREAD) {
            (0, PER_THREAD) => task.thread.attributes.lock().used.times(),
            (_, PER_THREAD) => {
                let thread = task.process.threads.lock().get(&owner).cloned();
                thread.map_or([0; 2], |thread| thread.attributes.lock().used.times())
            }
            _ if owner == 0 || owner == task.pid() => task.process.attributes.lock().used.times(),
            _ => [0; 2],
        };
        if kind & !PER_THREAD == USER_TIME { user } else { user.saturating_add(system) }
    }

    /// Like [`Self::host`], but an id that means the same clock on every thread.
    pub(super) fn pinned(self, task: &Task) -> Result<i32> {
        let own = |kind| cpu_clock(pal::thread::host_tid(), kind);
        match self.owner_and_kind() {
            None if self.0 == libc::CLOCK_THREAD_CPUTIME_ID => Ok(own(PER_THREAD | SCHEDULED_TIME)),
            Some((0, kind)) if kind & PER_THREAD != 0 => Ok(own(kind)),
            _ => self.host(task),
        }
    }
}

/// The host clock on which a span of `clock` is measured: a step of the real time does not count.
pub(super) fn for_spans(clock: i32) -> i32 {
    if clock == libc::CLOCK_REALTIME { libc::CLOCK_MONOTONIC } else { clock }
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

fn clock_gettime(task: &Task, clock: Clock, time: Out<Timespec>) -> Result<()> {
    let now = pal::time::clock::now(clock.host(task)?)?.as_nanoseconds();
    time.write(&Timespec::from_nanoseconds(now.saturating_add(clock.lead(task))))
}

fn clock_getres(task: &Task, clock: Clock, resolution: Option<Out<Timespec>>) -> Result<()> {
    let found = pal::time::timer::resolution(clock.host(task)?)?;
    resolution.map_or(Ok(()), |resolution| resolution.write(&found))
}

fn gettimeofday(_: &Task, time: Option<Out<Timeval>>, zone: Option<Out<TimeZone>>) -> Result<()> {
    if let Some(time) = time {
        let now = pal::time::clock::now(libc::CLOCK_REALTIME)?;
        time.write(&Timeval { seconds: now.seconds, microseconds: now.nanoseconds / 1000 })?;
    }
    let Some(zone) = zone else { return Ok(()) };
    let [tz_minuteswest, tz_dsttime] = pal::time::timer::time_zone()?;
    zone.write(&TimeZone { tz_minuteswest, tz_dsttime })
}

fn time(_: &Task, seconds: Option<Out<i64>>) -> Result<i64> {
    let now = pal::time::clock::now(libc::CLOCK_REALTIME_COARSE)?.seconds;
    seconds.map_or(Ok(()), |seconds| seconds.write(&now)).map(|()| now)
}
