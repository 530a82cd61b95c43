//! What a thread that runs guest code has of its own, and how it starts, enters the LibOS and ends.

pub(crate) mod arena;
mod block;
pub(crate) mod callbacks;
pub(crate) mod entry;
pub(crate) mod fds;
pub(crate) mod inbox;
pub(crate) mod spawn;

pub use block::SYSCALL_ENTRY_SLOT;
pub(crate) use block::{Block, Event, RUNNING, VDSO_COUNT, VDSO_SLOTS, current};
