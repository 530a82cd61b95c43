//! Setting and disciplining clocks. The guest may look, as an unprivileged user may.

use sedge_pal::time::clock::{Timespec, Timeval};

use super::clock::TimeZone;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::clock::Clock;

const HOSTS: &str = "the clocks are the host's: a change gets EPERM";

syscalls! { Time:
    clock_settime(clock: Clock, time: In<Timespec>), partial(HOSTS);
    settimeofday(time: Option<In<Timeval>>, zone: Option<In<TimeZone>>), partial(HOSTS);
    adjtimex(state: InOut<Adjustment>), partial(HOSTS);
    clock_adjtime(clock: Clock, state: InOut<Adjustment>), partial(HOSTS);
}

flags! {
    Modes: u32 {
        ADJ_OFFSET_SS_READ, ADJ_OFFSET_SINGLESHOT, ADJ_OFFSET, ADJ_FREQUENCY, ADJ_MAXERROR,
        ADJ_ESTERROR, ADJ_STATUS, ADJ_TIMECONST, ADJ_TAI, ADJ_SETOFFSET, ADJ_MICRO, ADJ_NANO,
        ADJ_TICK,
    }
}

abi_struct! {
    /// `struct timex`.
    Adjustment {
        modes: Modes, _padding: u32, offset: i64, freq: i64, maxerror: i64, esterror: i64,
        _rest: [u64; 21],
    }
}

/// Linux leaves room for thirty years of uptime before its count of nanoseconds overflows.
const LATEST_SECOND: i64 = i64::MAX / 1_000_000_000 - 30 * 365 * 24 * 3600;

fn refuse_time(time: Timespec) -> Result<()> {
    Err(if time.is_valid() && time.seconds < LATEST_SECOND { EPERM } else { EINVAL })
}

fn clock_settime(task: &Task, clock: Clock, time: In<Timespec>) -> Result<()> {
    match clock.0 {
        libc::CLOCK_REALTIME => refuse_time(time.read()?),
        1.. => Err(EINVAL),
        _ => time
            .read()
            .and_then(|_| pal::time::timer::resolution(clock.host(task)?))
            .and(Err(EPERM)),
    }
}

fn settimeofday(_: &Task, time: Option<In<Timeval>>, zone: Option<In<TimeZone>>) -> Result<()> {
    let time = time.map(In::read).transpose()?.unwrap_or_default();
    zone.map(In::read).transpose()?;
    refuse_time(Timespec {
        seconds: time.seconds,
        nanoseconds: time.microseconds.saturating_mul(1000),
    })
}

fn adjtimex(task: &Task, state: InOut<Adjustment>) -> Result<u64> {
    clock_adjtime(task, Clock(libc::CLOCK_REALTIME), state)
}

fn clock_adjtime(task: &Task, clock: Clock, state: InOut<Adjustment>) -> Result<u64> {
    const LIKE_ADJTIME: u32 = 0x8000;
    let modes = state.read()?.modes;
    let is_one_shot = modes.0 & LIKE_ADJTIME != 0;
    let (status, words) = pal::time::timer::adjustment(clock.host(task)?, is_one_shot)?;
    if is_one_shot && !modes.contains(Modes::ADJ_OFFSET) {
        return Err(EINVAL);
    }
    let only_reads = modes.is_empty() || modes.contains(Modes::ADJ_OFFSET_SS_READ);
    if !only_reads || modes.contains(Modes::ADJ_SETOFFSET) {
        return Err(EPERM);
    }
    state.write(&Adjustment { modes, ..zerocopy::transmute!(words) }).map(|()| status)
}
