//! A writable view of a tree that stays as it is. docs/overlays.md has the design.
//!
//! The upper tree holds no whiteout. A lower name shows until the upper tree takes it over, which a
//! record says, and from then on the host's own calls do the work there. An overlay's lock comes
//! after that of the address space.

mod copy_up;
mod entries;
mod export;
mod file;
mod filesystem;
mod import;
pub mod index;
mod known;
mod layers;
mod lower;
mod mappings;
mod mount;
mod open;
mod records;
pub mod state;
mod status;

pub use sedge_pal::fd::Stat;

pub use self::export::{clean, export, has_run};
pub(crate) use self::file::LowerFile;
pub(crate) use self::filesystem::OverlayFs;
pub use self::import::CONCEALED;
pub(crate) use self::import::{restore, save, start, states};
pub use self::layers::NUMBER;
pub(crate) use self::layers::upper_identity;
pub use self::lower::Lower;
pub(crate) use self::mappings::Remapped;
pub(crate) use self::mount::Superblock;
pub use crate::base::owners::Owners;
pub use crate::fs::host::guest_xattrs;
