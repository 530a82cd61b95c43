//! A writable view of a tree that stays as it is.

pub mod index;
mod lower;
pub mod state;

pub use sedge_pal::fd::Stat;

pub use self::lower::Lower;
pub use crate::base::owners::Owners;
pub use crate::fs::host::guest_xattrs;
