//! What Sedge's tests share: the `sedge` binary under test, and manifests to run it with.

mod binary;
pub mod conformance;
mod manifest;
mod namespaces;
pub mod workload;

pub use binary::{sedge_binary, try_sedge_binary};
pub use manifest::ManifestBuilder;
pub use namespaces::forbid_namespaces;
