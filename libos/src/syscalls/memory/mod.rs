//! The calls on memory.

pub(crate) mod barrier;
pub(crate) mod keys;
pub(crate) mod map;
pub(crate) mod numa;
pub(crate) mod residency;
