//! Reads and checks manifests.
