//! Memory barriers on other threads.

use crate::errno::Result;

/// `membarrier`, without flags.
pub fn barrier(command: u32) -> Result<u64> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_membarrier, command, 0, 0) }
}
