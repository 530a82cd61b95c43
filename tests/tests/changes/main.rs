//! Kept changes: what `sedge diff` shows of them, and what `sedge apply` makes of them.

mod apply;
mod diff;
mod model;
mod scene;
mod store;
