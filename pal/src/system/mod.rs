//! The host as a whole: its machine, `/proc` and `/sys`, counters and random bytes.

pub mod machine;
pub mod perf;
pub mod procfs;
pub mod task;

use crate::errno::Result;
use crate::guest::Sink;
pub use crate::layout::{auxiliary, initialize};

/// `getrandom`. A large request comes back short when a signal arrives.
pub fn random(to: Sink<'_>, flags: u32) -> Result<usize> {
    // SAFETY: a sink may be written for its length.
    unsafe { host!(SYS_getrandom, to.start, to.len, flags) }.map(|len| len as usize)
}
