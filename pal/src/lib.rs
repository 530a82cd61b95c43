//! The host, as the LibOS sees it: a typed interface over Linux in direct mode.
//!
//! Everything here runs on the guest's threads with the guest's FS base and vector state still
//! loaded. So the crate is `no_std`, uses no thread-local storage, and calls no function of the C
//! library: `libc` gives constants and layouts only. Per-thread state hangs off the GS base.
//!
//! A call that can sleep says so. It returns [`Errno::ERESTARTNOINTR`] if the thread's attention
//! was wanted before it began, and [`Errno::ERESTARTSYS`] or `EINTR`, as Linux chose, after that.

#![no_std]

extern crate alloc;

#[macro_use]
mod host;

pub mod aio;
pub mod broker;
// libFuzzer has functions of the same names, through which it watches comparisons.
#[cfg(not(fuzzing))]
mod builtins;
pub mod channel;
pub mod clock;
pub mod control;
pub mod cpu;
pub mod debugger;
pub mod directory;
mod entry;
pub mod errno;
pub mod fd;
pub mod futex;
pub mod guest;
pub mod heap;
pub mod ioctl;
pub mod ipc;
pub mod kernel;
pub mod machine;
pub mod memory;
pub mod metadata;
pub mod path;
pub mod peer;
pub mod perf;
pub mod poll;
pub mod process;
pub mod revival;
pub mod schedule;
pub mod setting;
pub mod shared;
pub mod signal;
pub mod socket;
pub mod surface;
pub mod sync;
pub mod system;
pub mod thread;
pub mod timer;
pub mod transfer;
pub mod vdso;

pub use errno::{Errno, Result};
pub use fd::HostFd;
pub use guest::GuestAddr;
