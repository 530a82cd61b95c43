//! What Sedge's tests share: the `sedge` binary under test, and manifests to run it with.

mod binary;
pub mod conformance;
mod container;
mod manifest;
mod namespaces;
mod seccomp;
mod unjudged;
pub mod workload;

pub use binary::{cargo, sedge_binary, try_sedge_binary};
pub use container::{can_make_containers, in_container};
pub use manifest::ManifestBuilder;
pub use namespaces::{forbid_namespaces, without};
pub use unjudged::not_judged;
