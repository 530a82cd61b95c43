//! Futexes. Plain ones are the host's; those whose words hold thread ids are the LibOS's.

pub(crate) mod calls;
mod inherit;
mod owner;
pub(crate) mod robust;
pub(crate) mod sized;

use sedge_pal::ipc::futex::Timeout;
use sedge_pal::time::clock::{self, Timespec};

use crate::prelude::*;

/// The moment at which a guest's relative timeout ends.
#[inline]
pub(crate) fn timeout_after(duration: Timespec) -> Result<Timeout> {
    if !duration.is_valid() {
        return Err(EINVAL);
    }
    let at =
        Timespec::from_nanoseconds(clock::end_of(libc::CLOCK_MONOTONIC, duration.as_nanoseconds()));
    Ok(Timeout { at, realtime: false })
}
