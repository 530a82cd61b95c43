//! What a lower layer knows of the thread that it works for.

use core::any::Any;

use super::config::Config;
use super::credentials::Credentials;
use super::inode_table::InodeTable;
use super::ownership::Ownership;

/// A thread in a call. The layers above `process` get their `Task` back with `Task::of`.
pub(crate) trait Caller: Any {
    fn config(&self) -> &'static Config;

    fn ownership(&self) -> &'static Ownership;

    /// `None` outside an instance.
    fn inode_table(&self) -> Option<&'static InodeTable>;

    fn credentials(&self, look: &mut dyn FnMut(&Credentials));
}
