//! Reading a clock.

use sedge_pal::time::clock::{Timespec, Timeval};

use crate::base::prelude::*;
use crate::process::Task;
use crate::process::clock::Clock;

syscalls! { Time:
    clock_gettime(clock: Clock, time: Out<Timespec>);
    clock_getres(clock: Clock, resolution: Option<Out<Timespec>>);
    gettimeofday(time: Option<Out<Timeval>>, zone: Option<Out<TimeZone>>);
    time(seconds: Option<Out<i64>>);
}

abi_struct! { TimeZone { tz_minuteswest: i32, tz_dsttime: i32 } }

fn clock_gettime(task: &Task, clock: Clock, time: Out<Timespec>) -> Result<()> {
    let now = pal::time::clock::now(clock.host(task)?)?.as_nanoseconds();
    time.write(&Timespec::from_nanoseconds(now.saturating_add(clock.offset(task))))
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
