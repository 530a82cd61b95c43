//! Container images, as the cache holds them.
