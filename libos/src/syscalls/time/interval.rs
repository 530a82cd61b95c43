//! `alarm` and the interval timers. The host keeps them, across `execve` too, and raises their signals.

use sedge_pal::time::clock::Timeval;
use sedge_pal::time::timer::{self, Itimerval};

use crate::base::prelude::*;
use crate::process::Task;

syscalls! { Time:
    alarm(seconds: u32);
    getitimer(which: Which, schedule: Out<Itimerval>);
    setitimer(which: Which, new: Option<In<Itimerval>>, old: Option<Out<Itimerval>>);
}

constants! { Which: i32 { ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF } }

fn alarm(_: &Task, seconds: u32) -> Result<u32> {
    let value = Timeval { seconds: seconds.into(), microseconds: 0 };
    let new = Itimerval { value, ..Itimerval::default() };
    let left = timer::set_interval_timer(libc::ITIMER_REAL, &new)?.value;
    // To the nearest second, but a pending alarm never shows as none.
    let rounds_up = left.microseconds >= if left.seconds == 0 { 1 } else { 500_000 };
    Ok((left.seconds + i64::from(rounds_up)) as u32)
}

fn getitimer(_: &Task, which: Which, schedule: Out<Itimerval>) -> Result<()> {
    schedule.write(&timer::interval_timer(which.0)?)
}

fn setitimer(
    _: &Task,
    which: Which,
    new: Option<In<Itimerval>>,
    old: Option<Out<Itimerval>>,
) -> Result<()> {
    let new = new.map(In::read).transpose()?.unwrap_or_default();
    let previous = timer::set_interval_timer(which.0, &new)?;
    old.map_or(Ok(()), |old| old.write(&previous))
}
