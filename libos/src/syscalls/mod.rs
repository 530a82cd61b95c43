//! The handlers of the calls that belong to no one kind of file. Each decodes its arguments, checks
//! them in Linux's order, and delegates. They take locks in the order that [`crate::process`] gives.

pub(crate) mod attributes;
pub(crate) mod file;
pub(crate) mod futex;
pub(crate) mod handles;
pub(crate) mod kill;
pub(crate) mod memory;
pub(crate) mod mounts;
pub(crate) mod namespaces;
pub(crate) mod poll;
pub(crate) mod process;
pub(crate) mod refused;
pub(crate) mod select;
pub(crate) mod signal;
pub(crate) mod system;
pub(crate) mod time;
