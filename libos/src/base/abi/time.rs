//! The settings of timers.

use sedge_pal::Result;
use sedge_pal::errno::EINVAL;
use sedge_pal::time::timer::{Itimerspec, Itimerval};

use super::In;

show_fields!(Itimerspec { interval as "it_interval", value as "it_value" });
show_fields!(Itimerval { interval as "it_interval", value as "it_value" });

flags! {
    /// Linux ignores the other bits.
    TimerFlags: u32 { TIMER_ABSTIME }
}

pub(crate) fn read_schedule(schedule: In<Itimerspec>) -> Result<Itimerspec> {
    Some(schedule.read()?)
        .filter(|new| new.value.is_valid() && new.interval.is_valid())
        .ok_or(EINVAL)
}

/// The host clock on which a span of `clock` is measured: a step of the real time does not count.
pub(crate) fn for_spans(clock: i32) -> i32 {
    if clock == libc::CLOCK_REALTIME { libc::CLOCK_MONOTONIC } else { clock }
}
