//! Linux, as the guest sees it.
//!
//! This crate is safe Rust without `std`, and reaches the host only through the PAL. It runs with
//! the guest's vector state still loaded, so it uses no floating point; see
//! [`sedge_pal::cpu::with_vector_registers`]. docs/architecture.md is the guide to it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[macro_use]
mod abi;
#[macro_use]
mod syscall;

mod checkpoint;
pub mod config;
mod crash;
mod encrypted;
mod fd;
mod file;
mod futex;
mod ipc;
mod loader;
mod log;
mod memory;
mod net;
mod notes;
#[doc(hidden)]
pub mod parsers;
mod patch;
mod policy;
mod poll;
mod prelude;
mod process;
mod pseudo;
mod registry;
mod signal;
pub mod snapshot;
mod start;
mod system;
mod task;
mod time;
mod trace;
mod vfs;
mod world;

pub use abi::JsonArguments;
pub use crash::Crash;
pub use encrypted::format as encrypted_format;
pub use policy::table as policy_table;
pub use registry::Registry;
pub use snapshot::restore::Snapshot;
pub use start::{Resources, StartError, resume, start};
pub use syscall::{Support, SyscallInfo, syscalls};
pub use trace::{DIRECTORY_KEYS, Selection, SelectionError, parameter_names};
