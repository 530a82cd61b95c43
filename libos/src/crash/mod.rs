//! What a process leaves when a signal ends it: a report for the user, and a core file.

mod halt;
mod report;

pub(crate) use self::halt::Halted;
pub use self::report::Crash;
pub(crate) use self::report::report;
