//! The host, as the LibOS sees it: a typed interface over Linux in direct mode.
//!
//! Everything here runs on the guest's threads with the guest's FS base and vector state still
//! loaded. So the crate is `no_std`, uses no thread-local storage, and calls no function of the C
//! library: `libc` gives constants and layouts only. Per-thread state hangs off the GS base.
//!
//! A call that can sleep says so. It returns [`Errno::ERESTARTNOINTR`] if the thread's attention
//! was wanted before it began, and [`Errno::ERESTARTSYS`] or `EINTR`, as Linux chose, after that.
//! Only a guest's thread may make one, or use its registers and signals: any other faults.
//!
//! # Soundness
//!
//! A safe function is sound for every argument. None writes Sedge's memory through a [`GuestAddr`],
//! changes its mappings through [`memory::GuestPages`], or closes an fd that it is not given. What
//! a program as a whole must keep to is the contract of [`process::Takeover`].
//!
//! One condition cannot be carried: the guest shares the address space. What its memory holds is its
//! own doing, be that instructions or pointers that the host follows, as in an array of `struct
//! iovec`. By those, as by `/proc/self/mem`, it can damage Sedge. See docs/security.md.

#![no_std]

extern crate alloc;

// Each group imports only from those above it, and from earlier modules of its own.

// Host calls.
pub mod allowlist;
#[cfg(any(test, feature = "builtins"))]
mod builtins;
pub mod errno;
#[macro_use]
mod host;

// Plain values, and the process's own memory.
mod abi;
mod exit;
mod layout;
mod pid;
pub mod sync;

// Guest memory.
pub mod guest;

// A guest's thread.
mod context;
pub mod cpu;

// What every kind of object needs.
pub mod fd;

// Calls that the wall refuses.
pub mod broker;

// The kinds of object.
pub mod file;
pub mod memory;
pub mod thread;
pub mod time;

// Those that build on other kinds.
pub mod ipc;
pub mod signal;
pub mod socket;
pub mod system;

// Processes, which have all of these.
pub mod process;

pub use errno::{Errno, Result};
pub use fd::HostFd;
pub use guest::GuestAddr;
pub use pid::{AtomicHostPid, HostPid};
