//! What a guest has changed in its overlays, where that is kept.

mod content;
mod differences;
mod digests;
mod tree;
mod view;

pub use differences::{Aspects, Change, differences};
pub use view::View;
