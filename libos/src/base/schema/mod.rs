//! Every type that a snapshot stores, as plain data.
//!
//! These types are the file format, and only a new state version with a migration may change them;
//! see docs/snapshots.md. Live types convert to and from them, and so are free to change. The types
//! that come from `abi` and the PAL have Linux's layout.

mod files;
mod instance;
mod ipc;
mod keys;
mod kinds;
mod memory;
mod process;
#[cfg(test)]
mod tests;
mod thread;
pub(crate) mod v1;

pub(crate) use self::files::*;
pub(crate) use self::instance::*;
pub(crate) use self::ipc::*;
pub(crate) use self::keys::*;
pub(crate) use self::kinds::*;
pub(crate) use self::memory::*;
pub(crate) use self::process::*;
pub(crate) use self::thread::*;

/// Changes with the layout of anything in this folder.
pub const STATE_VERSION: u32 = 2;
