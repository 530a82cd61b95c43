//! What a thread that runs guest code has of its own, and how it starts, enters the LibOS and ends.

pub(crate) mod arena;
mod block;
pub(crate) mod callbacks;
pub(crate) mod entry;
pub(crate) mod fds;
mod gs;
pub(crate) mod inbox;
pub(crate) mod spawn;

pub(crate) use block::{Block, Event, Inheritance, RUNNING, current};
pub use block::{MARK, MARK_SLOT, SYSCALL_ENTRY_SLOT};
