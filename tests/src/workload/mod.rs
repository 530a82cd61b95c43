//! Runs real programs natively, under Sedge or under a peer, without privileges. The application
//! tests, the benchmarks and the outside suites are built from these parts.

mod cluster;
mod host;
mod job;
mod runner;
mod scale;
mod server;
mod stage;
mod terminal;
mod user;

pub use cluster::ClusterJob;
pub use host::Usage;
pub use job::{Finished, Job};
pub use runner::{Runner, SedgeCopy};
pub use scale::{build_scale, watch_scale};
pub use server::Server;
pub use stage::{Stage, repository, scratch_dir};
pub use terminal::{CTRL_C, CTRL_Z, Terminal};
pub use user::{Caller, NOBODY, give_away, isolated, unprivileged};

/// Whether `name` contains one of `filters`. No filters select everything.
pub fn selected(filters: &[String], name: &str) -> bool {
    filters.is_empty() || filters.iter().any(|filter| name.contains(filter))
}
