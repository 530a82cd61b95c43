//! What a guest has changed in its overlays, where that is kept.

mod apply;
mod content;
mod differences;
mod digests;
mod overlay;
mod store;
#[cfg(test)]
mod tests;
mod tree;
mod view;

pub use apply::{Applied, Remark, apply};
pub use differences::{Aspects, Change, differences};
pub use overlay::ChangedOverlay;
pub use store::{Base, Store, StoredOverlay};
pub(crate) use store::{make_overlay_directory, overlay_spec};
pub use tree::{is_directory, join, split, within};
pub use view::View;
