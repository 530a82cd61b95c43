//! The commands that review a store of changes, and make them on the host.

pub mod apply;
pub mod diff;
mod hunks;
pub mod listing;
mod patch;
mod text;
