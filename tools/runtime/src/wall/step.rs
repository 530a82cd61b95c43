//! The steps of making the namespaces. Which one has failed decides what is tried next.

use std::fmt::Display;
use std::io;

/// Steps that the other namespaces can do without.
pub const MAKE_PIDS: &str = "make a pid namespace";
pub const MOUNT_PROC: &str = "mount a new /proc";
pub const SPARE_NETWORK: &str = "make a network namespace for Unix sockets";

/// A step that less would not help.
pub const GATEWAY: &str = "set up the private network";

/// A step that failed.
pub struct StepError {
    pub step: String,
    pub error: io::Error,
}

/// Names the step that an error belongs to.
pub fn during<E: Into<io::Error>>(step: impl Display) -> impl FnOnce(E) -> StepError {
    move |error| StepError { step: step.to_string(), error: error.into() }
}
