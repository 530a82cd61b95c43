//! What a guest has changed in its overlays, where that is kept.
