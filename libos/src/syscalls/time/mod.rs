//! Clocks, sleeps and timers. The clocks are the host's, and the guest cannot set them.

pub(crate) mod adjust;
pub(crate) mod clock;
pub(crate) mod interval;
pub(crate) mod posix;
pub(crate) mod sleep;
pub(crate) mod usage;
