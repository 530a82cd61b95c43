//! Memory barriers on the other threads of the process.

use sedge_pal::memory::barrier;

use crate::base::prelude::*;

/// A private command of `membarrier`, for which the host may not have this process registered yet.
/// Each is followed by the one that registers for it.
pub(crate) fn private_barrier(command: u32) -> Result<u64> {
    barrier(command).or_else(|_| barrier(command << 1).and_then(|_| barrier(command)))
}
