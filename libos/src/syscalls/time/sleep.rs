//! Sleeps. Each has a fixed end, so the interruptions that the guest does not see cost no time.

use sedge_pal::time::clock::{self, Timespec};

use crate::base::abi::time::{TimerFlags, for_spans};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::clock::{Clock, FixedClock};

syscalls! { Time:
    nanosleep(duration: In<Timespec>, left: Option<Out<Timespec>>), blocking;
    clock_nanosleep(clock: Clock, flags: TimerFlags, time: In<Timespec>, left: Option<Out<Timespec>>),
        blocking;
}

fn nanosleep(task: &Task, duration: In<Timespec>, left: Option<Out<Timespec>>) -> Result<()> {
    clock_nanosleep(task, Clock(libc::CLOCK_MONOTONIC), TimerFlags::empty(), duration, left)
}

fn check_can_sleep(clock: Clock) -> Result<()> {
    match FixedClock(clock.0) {
        FixedClock::CLOCK_THREAD_CPUTIME_ID
        | FixedClock::CLOCK_MONOTONIC_RAW
        | FixedClock::CLOCK_REALTIME_COARSE
        | FixedClock::CLOCK_MONOTONIC_COARSE => Err(EOPNOTSUPP),
        _ if clock.is_device() => Err(EOPNOTSUPP),
        fixed if clock.0 >= 0 && fixed.name().is_none() => Err(EINVAL),
        _ => Ok(()),
    }
}

fn clock_nanosleep(
    task: &Task,
    clock: Clock,
    flags: TimerFlags,
    time: In<Timespec>,
    left: Option<Out<Timespec>>,
) -> Result<()> {
    check_can_sleep(clock)?;
    let time = Some(time.read()?).filter(|time| time.is_valid()).ok_or(EINVAL)?;
    let (time, offset, clock) = (time.as_nanoseconds(), clock.offset(task), clock.host(task)?);
    let sleep_until = |clock, end: i64| {
        let end = Timespec::from_nanoseconds(end.saturating_sub(offset));
        task.block(|| clock::sleep_until(clock, &end))
    };
    if flags.contains(TimerFlags::TIMER_ABSTIME) {
        return sleep_until(clock, time);
    }

    // If the clock cannot be read, the host's sleep fails too, and has the right error.
    let clock = for_spans(clock);
    let now = || clock::now(clock).unwrap_or_default().as_nanoseconds().saturating_add(offset);
    let end = clock::end_of(clock, time.saturating_add(offset));
    match (sleep_until(clock, end), left) {
        (Err(EINTR), Some(left)) => match end.saturating_sub(now()) {
            ..=0 => Ok(()),
            rest => left.write(&Timespec::from_nanoseconds(rest)).and(Err(EINTR)),
        },
        (result, _) => result,
    }
}
