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

pub mod allowlist;
pub mod broker;
// libFuzzer has functions of the same names, through which it watches comparisons.
#[cfg(not(fuzzing))]
mod builtins;
pub mod cpu;
mod entry;
pub mod errno;
pub mod fd;
pub mod file;
pub mod guest;
pub mod ipc;
pub mod memory;
mod pid;
pub mod process;
pub mod signal;
pub mod socket;
pub mod sync;
pub mod system;
pub mod thread;
pub mod time;

pub use errno::{Errno, Result};
pub use fd::HostFd;
pub use guest::GuestAddr;
pub use pid::{AtomicHostPid, HostPid};
