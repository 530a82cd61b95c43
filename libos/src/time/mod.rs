//! Clocks, sleeps and timers. The clocks are the host's, and the guest cannot set them.

pub(crate) mod adjust;
pub(crate) mod clock;
pub(crate) mod interval;
pub(crate) mod posix;
pub(crate) mod sleep;
pub(crate) mod timerfd;
pub(crate) mod usage;

use sedge_pal::time::timer::{Itimerspec, Itimerval};

use crate::prelude::*;

show_fields!(Itimerspec { interval as "it_interval", value as "it_value" });
show_fields!(Itimerval { interval as "it_interval", value as "it_value" });

flags! {
    /// Linux ignores the other bits.
    TimerFlags: u32 { TIMER_ABSTIME }
}

fn read_schedule(schedule: In<Itimerspec>) -> Result<Itimerspec> {
    Some(schedule.read()?)
        .filter(|new| new.value.is_valid() && new.interval.is_valid())
        .ok_or(EINVAL)
}
