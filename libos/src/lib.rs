//! Linux, as the guest sees it.
//!
//! This crate is safe Rust without `std`, and reaches the host only through the PAL. It runs with
//! the guest's vector state still loaded, so it uses no floating point; see
//! [`sedge_pal::cpu::with_vector_registers`]. docs/architecture.md is the guide to it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[macro_use]
mod base;
#[macro_use]
mod process;
mod crash;
pub(crate) mod dispatch;
pub(crate) mod entry;
mod fs;
mod loader;
mod memory;
mod modules;
mod objects;
mod observe;
mod paging;
#[doc(hidden)]
pub mod parsers;
pub mod preview;
mod ptrace;
mod seccomp;
mod setup;
mod sharing;
mod signal;
pub mod snapshot;
mod start;
mod syscalls;
mod trace;
mod vfs;

pub use self::base::abi::JsonArguments;
pub use self::base::config;
pub use self::base::devices;
pub use self::base::inode_table::InodeTable;
pub use self::base::registry::{Board, Registry};
pub use self::base::selection::Selection;
pub use self::crash::Crash;
pub use self::dispatch::{SyscallInfo, syscalls};
pub use self::fs::encrypted::format as encrypted_format;
pub use self::fs::overlay;
pub use self::fs::trusted::table as policy_table;
pub use self::process::syscall::Support;
pub use self::snapshot::Snapshot;
pub use self::start::{Resources, StartError, Visitor, enter, resume, start};
pub use self::trace::{DIRECTORY_KEYS, SelectionError, parameter_names};
