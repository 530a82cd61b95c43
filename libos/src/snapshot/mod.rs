//! Snapshots: the checkpoints of all of an instance's processes, with the host's objects and memory.
//!
//! One process is the [`leader`]. It has every process halt, gathers what they have open, and
//! streams it to a recorder outside the instance, which writes the file. To [`restore`], a new
//! instance's first process builds every object again and forks the others. Both run confined, so a
//! snapshot can do nothing that its guest could not. It knows no kind of file by name: see
//! [`crate::vfs::saver`]. What is stored is in [`crate::base::schema`].

mod barrier;
mod contents;
mod cpu;
mod descriptions;
mod device;
mod fingerprints;
mod follower;
mod freezer;
mod inodes;
mod leader;
mod locks;
mod numbers;
mod owners;
mod process;
mod process_tree;
mod requests;
mod restore;
mod resume;
mod schedule;
mod thread;
mod trees;
pub mod wire;

pub(crate) use self::device::find;
pub(crate) use self::requests::Requests;
pub use self::restore::Snapshot;
pub(crate) use self::trees::{KeepsNote, register_notes};
