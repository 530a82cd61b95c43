//! The lowest layer: Linux's ABI, errors, ids, and what is the same for a whole instance.

#[macro_use]
pub(crate) mod abi;
#[macro_use]
pub(crate) mod state;
pub(crate) mod accessor;
pub(crate) mod caller;
pub mod config;
pub(crate) mod credentials;
pub(crate) mod deadline;
pub mod devices;
pub(crate) mod error;
pub(crate) mod inode_table;
pub(crate) mod instance;
pub(crate) mod owners;
pub(crate) mod ownership;
pub(crate) mod path;
pub(crate) mod prelude;
pub(crate) mod registry;
pub(crate) mod rundir;
pub(crate) mod schema;
pub(crate) mod seccomp;
pub(crate) mod selection;
pub(crate) mod span;
pub(crate) mod text;
pub(crate) mod uts;
