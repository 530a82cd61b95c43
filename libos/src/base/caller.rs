//! What a lower layer knows of the thread that it works for.

use core::any::Any;

use super::config::Config;

/// A thread in a call. The layers above `process` get their `Task` back with `Task::of`.
pub(crate) trait Caller: Any {
    fn config(&self) -> &'static Config;
}
